//! The certificates that the user trusts.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::environment::TRUST_VARIABLES;
use crate::variables::{Variables, value_of};

const SYSTEM_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
];

/// Root certificates, as DER. They are read for the proxy, which can open no file.
#[derive(Default, Serialize, Deserialize)]
pub struct Roots {
    /// What servers are checked against.
    pub(crate) trusted: Vec<Vec<u8>>,
    /// What the user's other trust variables name. The run's bundle takes their place.
    pub(crate) others: Vec<Vec<u8>>,
}

impl Roots {
    /// Reads those that `environment` names, or else the system's.
    pub fn read(environment: &Variables) -> Result<Self> {
        let trusted = named(environment, "SSL_CERT_FILE").unwrap_or_else(|| Ok(of_system()))?;
        ensure!(
            !trusted.is_empty(),
            "secrets and http rules need trusted certificates, and none were found; install \
             ca-certificates, or point SSL_CERT_FILE at a PEM file"
        );
        let others = TRUST_VARIABLES.iter().filter_map(|name| named(environment, name)?.ok());
        Ok(Self { trusted, others: others.flatten().collect() })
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
