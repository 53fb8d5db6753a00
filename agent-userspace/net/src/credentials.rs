//! Tells credentials from ordinary variables, by name and by value.

use cerco_core::TOKEN_PREFIXES;

/// Ways to a process that acts with the user's keys.
const AGENT_SOCKETS: [&str; 8] = [
    "SSH_AUTH_SOCK",
    "GPG_AGENT_INFO",
    "GNOME_KEYRING_CONTROL",
    "DBUS_SESSION_BUS_ADDRESS",
    "KRB5CCNAME",
    "DOCKER_HOST",
    "CONTAINER_HOST",
    "VSCODE_GIT_IPC_HANDLE",
];

/// Endings of a word anywhere in a name: PGPASSWORD, NGROK_AUTHTOKEN, SECRET_KEY_BASE.
const WORD_ENDINGS: [&str; 9] = [
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "CREDENTIAL",
    "CREDENTIALS",
];

/// Too common to count anywhere but at the end of a name.
const NAME_ENDINGS: [&str; 13] = [
    "_KEY",
    "_KEYS",
    "_KEY_ID",
    "_PASS",
    "_PWD",
    "_PAT",
    "_AUTH",
    "_AUTH_CONFIG",
    "_AUTHORIZATION",
    "_COOKIE",
    "_DSN",
    "_WEBHOOK_URL",
    "SSHPASS",
];

/// Endings of names that say where or how a credential is kept, and hold none.
const SETTINGS: [&str; 10] =
    ["_FILE", "_PATH", "_DIR", "_URL", "_HOST", "_PORT", "_HELPER", "_PROVIDER", "_STORE", "_TYPE"];

const MIN_TOKEN: usize = 20;

/// Whether a variable or a setting with this name and value looks like a credential.
pub fn is_credential(name: &str, value: &str) -> bool {
    // A folder may be called anything, and nothing works without these.
    let essential = ["PATH", "HOME", "PWD", "OLDPWD", "TMPDIR", "SHELL"].contains(&name);
    let switch = ["", "0", "1", "true", "false"].iter().any(|s| value.eq_ignore_ascii_case(s));
    !essential && !switch && (by_name(&name.to_ascii_uppercase()) || by_value(value))
}

fn by_name(name: &str) -> bool {
    let ends_with_any = |text: &str, endings: &[&str]| endings.iter().any(|e| text.ends_with(e));
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    AGENT_SOCKETS.contains(&name)
        || ends_with_any(&format!("_{name}"), &NAME_ENDINGS)
        || name.contains("API_KEY") && !ends_with_any(name, &SETTINGS)
        || words.any(|word| ends_with_any(word, &WORD_ENDINGS)) && !ends_with_any(name, &SETTINGS)
}

fn by_value(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let mut words = value.split(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c));
    value.contains("PRIVATE KEY-----")
        || ["bearer ", "authorization:", "authorization=", "password=", "accountkey="]
            .iter()
            .any(|sign| lower.contains(sign))
        || value.split("://").skip(1).any(has_password)
        || words.any(is_token)
}

/// Whether what follows a URL's scheme has a password, or a token as its user.
fn has_password(url: &str) -> bool {
    let authority = url.split(['/', ' ', '?']).next().unwrap_or_default();
    authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':') || is_token(user))
}

fn is_token(word: &str) -> bool {
    word.len() >= MIN_TOKEN
        && !word.contains('/')
        && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
}
