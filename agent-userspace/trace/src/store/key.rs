//! The host's Ed25519 signing key.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{Ed25519KeyPair, KeyPair};
use tempfile::NamedTempFile;

use super::run_signatures::RunSignatures;
use super::signer::{PRIVATE, PUBLIC, PublicKey, Signer};
use crate::location::make_folder;
use crate::text::{from_hex, hex};
use crate::{Error, Result};

/// The host's private key. As a [`Signer`] it signs anything.
pub struct Key {
    pair: Ed25519KeyPair,
    runs: Mutex<HashMap<String, RunSignatures>>,
}

impl Key {
    /// Reads the key in the folder `state`, making it on first use.
    pub fn load(state: &Path) -> Result<Self> {
        let path = state.join(PRIVATE);
        if !path.exists() {
            make_folder(state, 0o755)?;
            let mut seed = [0; 32];
            let random = SystemRandom::new().fill(&mut seed);
            random.map_err(|_| Error::file(&path)(io::Error::other("no random numbers")))?;
            publish(state, &path, &hex(&seed), 0o600).map_err(Error::file(&path))?;
        }
        let seed = from_hex::<32>(fs::read(&path).map_err(Error::file(&path))?.trim_ascii());
        let pair = seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok());
        let invalid =
            || Error::file(&path)(io::Error::other("it is not a key; restore or remove it"));
        let key = Self { pair: pair.ok_or_else(invalid)?, runs: Mutex::default() };
        if PublicKey::of_host(state) != Some(key.public()) {
            let path = state.join(PUBLIC);
            let _ = fs::remove_file(&path);
            publish(state, &path, &key.public().to_string(), 0o644).map_err(Error::file(&path))?;
        }
        Ok(key)
    }

    /// Signs `message` for a recorder that isn't trusted, if recording the run `run_id` needs it.
    ///
    /// What it accepts depends on what it signed before, so one `Key` must serve a recorder from
    /// [`Store::open`](crate::Store::open) to its end.
    pub fn sign_for_run(&self, run_id: &str, message: &[u8]) -> Result<Vec<u8>> {
        let mut runs = self.runs.lock().unwrap_or_else(PoisonError::into_inner);
        let signed = runs.entry(run_id.to_owned()).or_default();
        signed.admit(run_id, self.public(), message).ok_or(Error::NotForRun(run_id.to_owned()))?;
        self.sign(message)
    }
}

impl Signer for Key {
    fn public(&self) -> PublicKey {
        PublicKey(self.pair.public_key().as_ref().try_into().unwrap_or_default())
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        Ok(self.pair.sign(message).as_ref().to_vec())
    }
}

/// Makes a file in `folder` appear whole, unless another process makes it first.
fn publish(folder: &Path, path: &Path, line: &str, mode: u32) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(folder)?;
    writeln!(draft, "{line}")?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
