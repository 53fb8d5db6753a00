//! Where models are served.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::Context;
use hyper::Uri;
use serde::{Deserialize, Serialize};

use crate::host;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelServer {
    /// A name or an address.
    pub host: String,
    pub port: u16,
    pub is_secure: bool,
    /// The path beneath which any request may cost something. The rest of the host is something else.
    pub(crate) folder: String,
    /// Whether its connections are brought to the proxy. Otherwise it is read only if they come anyway.
    pub is_sought: bool,
}

impl FromStr for ModelServer {
    type Err = anyhow::Error;

    /// From a base URL.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let read = || {
            let url: Uri = text.trim().parse().ok()?;
            let is_secure = match url.scheme_str()?.to_ascii_lowercase().as_str() {
                "https" | "wss" => true,
                "http" | "ws" => false,
                _ => return None,
            };
            let written = url.host()?.trim_matches(['[', ']']);
            let host = written.parse::<IpAddr>().ok().map(|it| host::reached(it).to_string());
            let path = url.path().trim_end_matches('/');
            Some(Self {
                host: host.or_else(|| host::normalise(written))?,
                port: url.port_u16().unwrap_or(if is_secure { 443 } else { 80 }),
                // A server's own API often lies beside the one that it copies.
                folder: path.strip_suffix("/v1").unwrap_or(path).into(),
                is_secure,
                is_sought: true,
            })
        };
        read().context(
            "write a base URL, such as https://llm.example.com/v1 or http://localhost:11434",
        )
    }
}

impl ModelServer {
    /// The run's authority signs for no address, and ending TLS for `localhost` would close loopback.
    pub fn can_be_read(&self) -> bool {
        !self.is_secure
            || (self.host.parse::<IpAddr>().is_err() && !self.host.ends_with("localhost"))
    }

    /// As `--allow-host` takes it.
    pub fn authority(&self) -> String {
        host::authority(&self.host, self.port)
    }
}
