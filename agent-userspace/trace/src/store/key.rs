//! The host's Ed25519 signing key.

use std::fmt;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::str::FromStr;

use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::location::make_folder;
use crate::text::{from_hex, hex};
use crate::{Error, Result};

const PRIVATE: &str = "key";
const PUBLIC: &str = "key.pub";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PublicKey([u8; 32]);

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
        from_hex(text.trim()).map(Self).ok_or(Error::BadKey)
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

pub(crate) struct Key(Ed25519KeyPair);

impl Key {
    /// Reads the key in the folder `state`, making it on first use.
    pub(crate) fn load(state: &Path) -> Result<Self> {
        let path = state.join(PRIVATE);
        if !path.exists() {
            make_folder(state, 0o755)?;
            let mut seed = [0; 32];
            let random = SystemRandom::new().fill(&mut seed);
            random.map_err(|_| Error::file(&path)(io::Error::other("no random numbers")))?;
            publish(&path, &hex(&seed), 0o600).map_err(Error::file(&path))?;
        }
        let seed = from_hex::<32>(fs::read_to_string(&path).map_err(Error::file(&path))?.trim());
        let pair = seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok());
        let invalid =
            || Error::file(&path)(io::Error::other("it is not a key; restore or remove it"));
        let key = Self(pair.ok_or_else(invalid)?);
        if PublicKey::of_host(state) != Some(key.public()) {
            let path = state.join(PUBLIC);
            let _ = fs::remove_file(&path);
            publish(&path, &key.public().to_string(), 0o644).map_err(Error::file(&path))?;
        }
        Ok(key)
    }

    pub(crate) fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().unwrap_or_default())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> impl AsRef<[u8]> + use<> {
        self.0.sign(message)
    }
}

/// Makes a file appear whole, unless another process makes it first.
fn publish(path: &Path, line: &str, mode: u32) -> io::Result<()> {
    let draft = path.with_extension(crate::new_run_id());
    let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
    let linked = writeln!(file, "{line}")
        .and_then(|()| file.set_permissions(Permissions::from_mode(mode)))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    linked
        .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
