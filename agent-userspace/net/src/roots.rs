//! The certificates that the user trusts.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};

use crate::variables::{Variables, value_of};

/// The variables through which common clients find their trusted certificates.
pub(crate) const TRUST_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

const SYSTEM_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
];

/// Root certificates, as DER. They are read for the proxy, which can open no file.
#[derive(Default, Serialize, Deserialize)]
pub struct Roots(Vec<Vec<u8>>);

impl Roots {
    /// Reads those in `SSL_CERT_FILE`, or else the system's, and any that other trust variables add.
    /// A company's authority is often named only in the variable of one tool.
    pub fn read(environment: &Variables) -> Result<Self> {
        let mut roots = named(environment, "SSL_CERT_FILE").unwrap_or_else(|| Ok(of_system()))?;
        let others = TRUST_VARIABLES.iter().filter_map(|name| named(environment, name)?.ok());
        roots.extend(others.flatten());
        let folders = value_of(environment, "SSL_CERT_DIR").into_iter();
        for folder in folders.flat_map(std::env::split_paths) {
            let found = rustls_native_certs::load_certs_from_paths(None, Some(&folder));
            roots.extend(found.certs.iter().map(|root| root.to_vec()));
        }
        ensure!(
            !roots.is_empty(),
            "cerco needs trusted certificates to check servers with, and none were found; install \
             ca-certificates, or point SSL_CERT_FILE at a PEM file"
        );
        let mut seen = HashSet::new();
        roots.retain(|root| seen.insert(root.clone()));
        Ok(Self(roots))
    }

    /// Each of them, as DER.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice)
    }

    /// Whether `environment` names any certificates of its own.
    pub(crate) fn are_named(environment: &Variables) -> bool {
        let mut names = TRUST_VARIABLES.iter().chain(&["SSL_CERT_DIR"]);
        names.any(|name| value_of(environment, name).is_some_and(|path| !path.is_empty()))
    }

    /// For connections to servers, which are checked against these.
    pub(crate) fn client(&self) -> Result<ClientConfig> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.iter().map(CertificateDer::from));
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange; docs/network.md says so"
        )]
        let provider = rustls::crypto::ring::default_provider();
        Ok(ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth())
    }

    /// These and `own`, as PEM. None if there is nothing to trust.
    pub(crate) fn bundle(&self, own: Option<&[u8]>) -> Option<Vec<u8>> {
        let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
        let encode = |der| pem::encode_config(&Pem::new("CERTIFICATE", der), config).into_bytes();
        let all = self.iter().chain(own);
        Some(Vec::from_iter(all.flat_map(encode))).filter(|bundle| !bundle.is_empty())
    }
}

fn parse(text: &[u8]) -> Vec<Vec<u8>> {
    CertificateDer::pem_slice_iter(text).flatten().map(|root| root.to_vec()).collect()
}

/// Reads the distribution's bundle where there is one: searching its folder takes tens of milliseconds.
fn of_system() -> Vec<Vec<u8>> {
    match SYSTEM_BUNDLES.iter().find_map(|path| std::fs::read(path).ok()) {
        Some(text) => parse(&text),
        None => {
            rustls_native_certs::load_native_certs().certs.iter().map(|it| it.to_vec()).collect()
        }
    }
}

/// The certificates in the file that `variable` names, if it is set.
fn named(environment: &Variables, variable: &str) -> Option<Result<Vec<Vec<u8>>>> {
    let path = Path::new(value_of(environment, variable).filter(|path| !path.is_empty())?);
    let text = std::fs::read(path)
        .with_context(|| format!("can't read {}, which {variable} names", path.display()));
    Some(text.map(|text| parse(&text)))
}
