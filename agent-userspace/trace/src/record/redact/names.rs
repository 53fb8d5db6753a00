//! Tells the names of credentials from other names.

use super::bytes::is_among;

const LONGEST: usize = 128;

/// Endings of a part, as in PGPASSWORD and `_authToken`, that leave no doubt.
#[rustfmt::skip]
const CREDENTIALS: [&str; 24] = [
    "password", "passwd", "passphrase", "secret", "token", "credential", "credentials",
    "authorization", "cookie", "apikey", "accesskey", "secretkey", "privatekey", "authkey",
    "masterkey", "licensekey", "encryptionkey", "sshpass", "requirepass", "storepass", "keypass",
    "dbpass", "passcode", "mnemonic",
];

/// Parts that name a credential when another says whose it is: STRIPE_KEY, DB_PASS.
const WITH_AN_OWNER: [&str; 12] =
    ["key", "keys", "pass", "pwd", "pw", "pat", "psk", "auth", "creds", "jwt", "bearer", "secrets"];

const DOUBTFUL: [&str; 3] = ["tokens", "salt", "session"];

/// Parameters that hold a credential in a URL, and other things elsewhere.
const IN_A_QUERY: [&str; 4] = ["sig", "signature", "code", "sessionid"];

/// Last parts of names that say something about a credential, and hold none.
#[rustfmt::skip]
const SETTINGS: [&str; 45] = [
    "file", "files", "path", "dir", "fd", "stdin", "env", "var", "cmd", "command", "url", "uri",
    "endpoint", "host", "port", "helper", "provider", "store", "backend", "jar", "type", "kind",
    "mode", "method", "format", "algorithm", "name", "user", "username", "ref", "arn", "prefix",
    "scope", "policy", "limit", "count", "length", "size", "ttl", "timeout", "expiry", "enabled",
    "required", "prompt", "scanning",
];

/// Parts that make a switch or something else of what follows: `--no-password`, `eos_token`.
#[rustfmt::skip]
const DISCLAIMERS: [&str; 25] = [
    "no", "with", "without", "use", "ask", "prompt", "show", "print", "skip", "enable", "disable",
    "require", "is", "has", "get", "set", "max", "min", "num", "eos", "bos", "pad", "unk", "public",
    "pub",
];

/// Kinds of key that data has.
#[rustfmt::skip]
const ORDINARY_KEYS: [&str; 17] = [
    "sort", "primary", "foreign", "unique", "partition", "hash", "range", "row", "index", "lookup",
    "group", "cache", "object", "s3", "host", "recv", "idempotency",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// A variable, a flag or a quoted key.
    Setting,
    /// Before a colon, as in a header or a sentence.
    Label,
    Query,
}

/// Which values of a name are credentials.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Values {
    #[default]
    All,
    AllButNumbers,
    Random,
}

pub(super) fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

pub(super) fn credentials(name: &[u8], place: Place) -> Option<Values> {
    let parts = parts(name.get(..).filter(|name| name.len() <= LONGEST)?);
    let is_sure = |part: &[u8]| {
        let ending = |length| &part[part.len().saturating_sub(length)..];
        CREDENTIALS.iter().any(|word| ending(word.len()).eq_ignore_ascii_case(word.as_bytes()))
    };
    if place == Place::Query && is_among(parts.last()?, &IN_A_QUERY) {
        return Some(Values::All);
    }
    let at = parts.iter().rposition(|part| {
        is_sure(part) || is_among(part, &WITH_AN_OWNER) || is_among(part, &DOUBTFUL)
    })?;
    let (word, owner, last) = (parts[at], parts[..at].last(), parts[at + 1..].last());
    if owner.is_some_and(|owner| is_among(owner, &DISCLAIMERS))
        || last.is_some_and(|last| is_among(last, &SETTINGS))
    {
        return None;
    }
    let is_credential = match owner {
        _ if is_sure(word) => true,
        _ if is_among(word, &DOUBTFUL) => false,
        Some(owner) => !(is_among(word, &["key", "keys"]) && is_among(owner, &ORDINARY_KEYS)),
        None if last.is_some() || place == Place::Label => false,
        None if name == b"PWD" => return None,
        None => place == Place::Query || !is_among(word, &["key", "keys", "pat", "secrets"]),
    };
    Some(match last {
        _ if !is_credential => Values::Random,
        None => Values::All,
        // The second is most likely a file's name.
        Some(last)
            if is_among(last, &["id"]) || (place == Place::Label && name.contains(&b'.')) =>
        {
            Values::Random
        }
        Some(_) => Values::AllButNumbers,
    })
}

/// The words of `SECRET_KEY_2` or `secretKey2`, without the numbers.
fn parts(name: &[u8]) -> Vec<&[u8]> {
    let together = |a: &u8, b: &u8| a.is_ascii_uppercase() || !b.is_ascii_uppercase();
    name.split(|byte| !byte.is_ascii_alphanumeric())
        .flat_map(|part| part.chunk_by(together))
        .filter_map(|part| match part.iter().rposition(u8::is_ascii_alphabetic)? {
            0 => Some(part),
            last => Some(&part[..=last]),
        })
        .collect()
}
