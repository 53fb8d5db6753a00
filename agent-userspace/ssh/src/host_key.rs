//! Whether a known host has signed a session's identifier.

use std::time::{SystemTime, UNIX_EPOCH};

use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::wire::{self, Reader};

const CERTIFICATE: &[u8] = b"-cert-v01@openssh.com";
const FOR_A_HOST: u32 = 2;

/// What `known_hosts` says of one host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct KnownKeys {
    /// What a certificate must name.
    pub(crate) principal: String,
    pub(crate) keys: Vec<Vec<u8>>,
    pub(crate) authorities: Vec<Vec<u8>>,
    pub(crate) revoked: Vec<Vec<u8>>,
}

/// How many strings follow the type in a key, if its signatures can be checked here.
fn parts_of(kind: &[u8]) -> Option<usize> {
    match kind {
        b"ssh-ed25519" => Some(1),
        b"ssh-rsa" | b"ecdsa-sha2-nistp256" | b"ecdsa-sha2-nistp384" => Some(2),
        _ => None,
    }
}

impl KnownKeys {
    /// Takes a line of `known_hosts`. False if it is of no use.
    pub(crate) fn add(&mut self, line: &str) -> bool {
        let mut words = line.split_whitespace().peekable();
        let list = match words.next_if(|word| word.starts_with(['@', '#'])) {
            None => &mut self.keys,
            Some("@cert-authority") => &mut self.authorities,
            Some("@revoked") => &mut self.revoked,
            Some(_) => return false,
        };
        let key = wire::public_key(&Vec::from_iter(words.skip(1)).join(" "));
        let key = key.filter(|key| Reader(key).string().and_then(parts_of).is_some());
        key.map(|key| list.push(key)).is_some()
    }

    /// Whether `shown`, a key or a certificate, is this host's and has signed `message`.
    pub(crate) fn has_signed(&self, shown: &[u8], message: &[u8], signature: &[u8]) -> bool {
        let (key, is_certified) = self.open_certificate(shown).unwrap_or((shown.into(), false));
        (is_certified || self.keys.contains(&key))
            && !self.revoked.contains(&key)
            && verify(&key, message, signature).is_some()
    }

    /// The key in it, and whether an authority vouches for that as this host's, now.
    fn open_certificate(&self, certificate: &[u8]) -> Option<(Vec<u8>, bool)> {
        let mut reader = Reader(certificate);
        let [kind, _nonce] = reader.strings()?;
        let kind = kind.strip_suffix(CERTIFICATE)?;
        let mut key = wire::strings(&[kind]);
        for _ in 0..parts_of(kind)? {
            key.extend(wire::strings(&[reader.string()?]));
        }
        let (_serial, role) = (reader.long_number()?, reader.number()?);
        let [_id, principals] = reader.strings()?;
        let validity = reader.long_number()?..reader.long_number()?;
        let [critical, _extensions, _reserved, authority] = reader.strings()?;
        let signed = &certificate[..certificate.len() - reader.0.len()];
        let signature = reader.string()?;
        reader.end()?;

        let (mut principals, authority) = (Reader(principals), authority.to_vec());
        let is_for_any = principals.0.is_empty();
        let mut principals = std::iter::from_fn(|| principals.string());
        let is_certified = role == FOR_A_HOST
            && critical.is_empty()
            && validity.contains(&SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs())
            && (is_for_any || principals.any(|name| name == self.principal.as_bytes()))
            && self.authorities.contains(&authority)
            && !self.revoked.contains(&authority)
            && verify(&authority, signed, signature).is_some();
        Some((key, is_certified))
    }
}

fn verify(key: &[u8], message: &[u8], signature: &[u8]) -> Option<()> {
    let (mut key, [method, value]) = (Reader(key), Reader(signature).strings()?);
    let kind = key.string()?;
    let on_curve = |curve, width, mut key: Reader<'_>| {
        let ([_curve, point], halves) = (key.strings()?, Reader(value).strings::<2>()?);
        let value = halves.map(|half| padded(half, width)).concat();
        UnparsedPublicKey::new(curve, point).verify(message, &value).ok()
    };
    let by_rsa = |hash, mut key: Reader<'_>| {
        let [e, n] = key.strings()?.map(unpadded);
        RsaPublicKeyComponents { n, e }.verify(hash, message, &padded(value, n.len())).ok()
    };
    match (kind, method) {
        (b"ssh-rsa", b"rsa-sha2-256") => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA256, key),
        (b"ssh-rsa", b"rsa-sha2-512") => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA512, key),
        _ if kind != method => None,
        (b"ssh-ed25519", _) => {
            UnparsedPublicKey::new(&signature::ED25519, key.string()?).verify(message, value).ok()
        }
        (b"ecdsa-sha2-nistp256", _) => on_curve(&signature::ECDSA_P256_SHA256_FIXED, 32, key),
        (b"ecdsa-sha2-nistp384", _) => on_curve(&signature::ECDSA_P384_SHA384_FIXED, 48, key),
        _ => None,
    }
}

fn unpadded(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|byte| **byte == 0).count()..]
}

fn padded(number: &[u8], width: usize) -> Vec<u8> {
    let number = unpadded(number);
    [&vec![0; width.saturating_sub(number.len())], number].concat()
}
