//! Who signs a trace, and the public half of their Ed25519 key.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use ring::signature::{ED25519, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::text::{from_hex, hex};
use crate::{Error, Result};

/// The files of the key, in the state folder.
pub(crate) const PRIVATE: &str = "key";
pub(crate) const PUBLIC: &str = "key.pub";

/// A key, or a way to reach the process that holds one.
pub trait Signer: Send {
    /// The key that checks its signatures.
    fn public(&self) -> PublicKey;

    /// The Ed25519 signature of `message`.
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>>;
}

/// The key that checks a trace. As text it is 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PublicKey(pub(super) [u8; 32]);

impl PublicKey {
    /// The key of the host whose state folder is `state`, if it has one.
    pub(crate) fn of_host(state: &Path) -> Option<Self> {
        fs::read_to_string(state.join(PUBLIC)).ok()?.parse().ok()
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.write_str(&hex(&self.0))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        from_hex(text.trim().as_bytes()).map(Self).ok_or(Error::BadKey)
    }
}

impl TryFrom<String> for PublicKey {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}
