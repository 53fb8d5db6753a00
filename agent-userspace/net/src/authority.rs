//! The run's certificate authority, and the roots that servers are checked against.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::environment::{TRUST_VARIABLES, value_of};
use crate::{Config, host};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const PEM_LINE: usize = 64;
const SYSTEM_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
];

/// Its key exists only in this process's memory.
pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// What it may sign for, with all names below. None if that can't be bounded.
    domains: Option<Vec<String>>,
    /// All servers' certificates share a key, as they share a process.
    server_key: KeyPair,
    client: ClientConfig,
    bundle: Vec<u8>,
}

impl Authority {
    pub(crate) fn new(domains: Option<Vec<String>>, config: &Config<'_>) -> anyhow::Result<Self> {
        let issuer = issuer(domains.as_deref()).context("can't make the run's certificate")?;
        let trusted = roots(config)?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(trusted.iter().map(|root| CertificateDer::from(&**root)));
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange; docs/network.md says so"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let client = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth();
        // The bundle takes the place of whatever the caller's other trust variables named.
        let own = TRUST_VARIABLES.iter().filter_map(|name| named_roots(config, name)?.ok());
        let own: Vec<_> = own.flatten().collect();
        let bundle = pem(trusted.iter().chain(&own).chain([issuer.der()]));
        Ok(Self { issuer, domains, server_key: KeyPair::generate()?, client, bundle })
    }

    pub(crate) fn bundle(&self) -> &[u8] {
        &self.bundle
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
    let now = rcgen::date_time_ymd(1970, 1, 1) + crate::since_epoch();
    let mut params = CertificateParams::new(names)?;
    // Clients find an issuer by its subject, so that of each run must differ.
    params.distinguished_name.push(DnType::CommonName, format!("{subject} {serial:016x}"));
    params.serial_number = Some(serial.into());
    (params.not_before, params.not_after) = (now - DAY, now + DAY * days);
    Ok(params)
}

fn roots(config: &Config<'_>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let roots = named_roots(config, "SSL_CERT_FILE").unwrap_or_else(|| Ok(system_roots()))?;
    ensure!(
        !roots.is_empty(),
        "secrets and http rules need trusted certificates, and none were found; install \
         ca-certificates, or point SSL_CERT_FILE at a PEM file"
    );
    Ok(roots)
}

/// Reads the distribution's bundle where there is one: searching its folder takes tens of milliseconds.
fn system_roots() -> Vec<CertificateDer<'static>> {
    match SYSTEM_BUNDLES.iter().find_map(|path| std::fs::read(path).ok()) {
        Some(text) => CertificateDer::pem_slice_iter(&text).flatten().collect(),
        None => rustls_native_certs::load_native_certs().certs,
    }
}

/// The certificates in the file that `variable` names, if it is set.
fn named_roots(
    config: &Config<'_>,
    variable: &str,
) -> Option<anyhow::Result<Vec<CertificateDer<'static>>>> {
    let path = Path::new(value_of(config.environment, variable).filter(|path| !path.is_empty())?);
    let text = (config.read)(path)
        .with_context(|| format!("can't read {}, which {variable} names", path.display()));
    Some(text.map(|text| CertificateDer::pem_slice_iter(&text).flatten().collect()))
}

fn pem<'a>(certificates: impl Iterator<Item = &'a CertificateDer<'static>>) -> Vec<u8> {
    let (mut text, mut seen) = (Vec::new(), HashSet::new());
    for certificate in certificates.filter(|&certificate| seen.insert(&**certificate)) {
        text.extend(b"-----BEGIN CERTIFICATE-----\n");
        for line in STANDARD.encode(certificate).as_bytes().chunks(PEM_LINE) {
            text.extend(line);
            text.push(b'\n');
        }
        text.extend(b"-----END CERTIFICATE-----\n");
    }
    text
}
