//! The run's certificate authority.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ServerConfig};

use crate::host;
use crate::roots::Roots;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Its key exists only in this process's memory.
pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// What it may sign for, with all names below. None if that can't be bounded.
    domains: Option<Vec<String>>,
    /// All servers' certificates share a key, as they share a process.
    server_key: KeyPair,
    client: ClientConfig,
}

impl Authority {
    pub(crate) fn new(domains: Option<Vec<String>>, roots: &Roots) -> anyhow::Result<Self> {
        let issuer = issuer(domains.as_deref()).context("can't make the run's certificate")?;
        Ok(Self { issuer, domains, server_key: KeyPair::generate()?, client: roots.client()? })
    }

    /// As DER.
    pub(crate) fn certificate(&self) -> &[u8] {
        self.issuer.der()
    }

    /// Whether it may sign for `domain` and all below it, or with None for every name.
    pub(crate) fn covers(&self, domain: Option<&str>) -> bool {
        self.domains.as_ref().is_none_or(|known| {
            domain.is_some_and(|name| known.iter().any(|d| name == d || host::is_below(name, d)))
        })
    }

    /// For the proxy's side towards a server.
    pub(crate) fn client(&self, protocols: Vec<Vec<u8>>) -> Arc<ClientConfig> {
        let mut config = self.client.clone();
        config.alpn_protocols = protocols;
        config.into()
    }

    /// For the proxy's side towards the run, as `name`.
    pub(crate) fn server(&self, name: &str, protocol: Option<&[u8]>) -> io::Result<ServerConfig> {
        let certificate = self.sign(name).map_err(io::Error::other)?;
        let key = PrivateKeyDer::Pkcs8(self.server_key.serialize_der().into());
        let mut config = ServerConfig::builder_with_provider(self.client.crypto_provider().clone())
            .with_safe_default_protocol_versions()
            .and_then(|next| next.with_no_client_auth().with_single_cert(vec![certificate], key))
            .map_err(io::Error::other)?;
        config.alpn_protocols.extend(protocol.map(<[u8]>::to_vec));
        // No session outlives its connection.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn sign(&self, name: &str) -> anyhow::Result<CertificateDer<'static>> {
        let mut params = params(vec![name.to_owned()], "cerco proxy", 30)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(&self.server_key, &self.issuer)?.into())
    }
}

fn issuer(domains: Option<&[String]>) -> anyhow::Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = params(Vec::new(), "cerco run", 3650)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params.name_constraints = domains.map(|domains| NameConstraints {
        permitted_subtrees: domains.iter().cloned().map(GeneralSubtree::DnsName).collect(),
        // A kind of name that the constraints don't mention would be unconstrained.
        excluded_subtrees: vec![
            GeneralSubtree::IpAddress(CidrSubnet::V4([0; 4], [0; 4])),
            GeneralSubtree::IpAddress(CidrSubnet::V6([0; 16], [0; 16])),
        ],
    });
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

fn params(names: Vec<String>, subject: &str, days: u32) -> anyhow::Result<CertificateParams> {
    let mut serial = [0; 8];
    crate::fill_random(&mut serial)?;
    let serial = u64::from_be_bytes(serial);
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
    let mut params = CertificateParams::new(names)?;
    // Clients find an issuer by its subject, so that of each run must differ.
    params.distinguished_name.push(DnType::CommonName, format!("{subject} {serial:016x}"));
    params.serial_number = Some(serial.into());
    (params.not_before, params.not_after) = (now - DAY, now + DAY * days);
    Ok(params)
}
