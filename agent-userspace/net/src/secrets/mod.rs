//! Values that a run may send to certain hosts, and never sees.

pub mod login;
mod scrub;
mod search;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::net::SocketAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::header::{self, HeaderMap, HeaderValue};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

pub(crate) use scrub::{Scrubber, Swap};

use self::login::{Keeper, Login};
use crate::host;
use crate::variables::{Variables, check_name, value_of};

/// A shorter value would turn up in responses by chance, and be replaced there.
const MIN_LENGTH: usize = 6;
const MAX_LENGTH: usize = 16 << 10;
/// The fewest random characters that a placeholder keeps after a prefix.
const MIN_RANDOM: usize = 12;

/// The value of `--secret`: `VAR=HOST[,HOST]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretSpec {
    variable: String,
    hosts: Vec<HostPattern>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct HostPattern {
    domain: String,
    /// Written `*.domain`: every name below the domain, and not the domain itself.
    below: bool,
}

impl FromStr for SecretSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (variable, hosts) = text
            .split_once('=')
            .context("name the variable and the hosts that may get it: API_KEY=api.example.com")?;
        check_name(variable)?;
        let hosts = hosts.split(',').map(HostPattern::parse).collect::<Option<_>>().context(
            "after `=` come host names such as api.example.com or *.example.com, with no scheme, \
             port or address; the value itself is taken from the environment",
        )?;
        Ok(Self { variable: variable.to_owned(), hosts })
    }
}

impl HostPattern {
    fn parse(text: &str) -> Option<Self> {
        let domain = host::from_url(text.strip_prefix("*.").unwrap_or(text))?;
        (!domain.is_empty()).then(|| Self { domain, below: text.starts_with("*.") })
    }

    /// An address and port that speak plain HTTP take the place of a name, which has no `:`.
    fn address(&self) -> Option<SocketAddr> {
        self.domain.parse().ok()
    }

    fn matches(&self, name: &str) -> bool {
        if self.below { host::is_below(name, &self.domain) } else { name == self.domain }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Secret {
    spec: SecretSpec,
    swap: Swap,
    /// The forms in which a response may echo the value.
    echoes: Vec<Swap>,
    /// If there is one, only requests that fetch something below this path get the value.
    fetches: Option<String>,
}

/// A run's secrets, each with its placeholder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    values: Vec<Secret>,
    logins: Vec<Login>,
    #[serde(skip)]
    keeper: Arc<OnceLock<Box<dyn Keeper>>>,
    /// Cloned for as long as a server may have issued tokens that are not saved yet.
    #[serde(skip)]
    pub(crate) unsaved: Arc<()>,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.values.iter().map(|secret| &secret.spec)).finish()
    }
}

impl Secrets {
    /// Takes each value from the caller's environment, and makes a placeholder for it.
    pub fn take(specs: &[SecretSpec], environment: &Variables) -> anyhow::Result<Self> {
        let mut secrets = Vec::<Secret>::new();
        for spec in specs {
            if let Some(known) = secrets.iter_mut().find(|s| s.spec.variable == spec.variable) {
                known.spec.hosts.extend_from_slice(&spec.hosts);
                continue;
            }
            let variable = &spec.variable;
            let Some(real) = value_of(environment, variable) else {
                bail!(
                    "--secret {variable}: that variable isn't set; export it before starting cerco"
                );
            };
            let (real, mut seed) = (checked_value(variable, real.as_bytes())?, [0; 32]);
            crate::fill_random(&mut seed)?;
            // Equal values share a placeholder, so that an echo has one meaning.
            let swap = match secrets.iter().find(|secret| secret.swap.real() == real) {
                Some(equal) => equal.swap.clone(),
                None => Swap::new(real, &placeholder(real.len(), &seed)),
            };
            let echoes = swap.with_encodings();
            secrets.push(Secret { spec: spec.clone(), echoes, swap, fetches: None });
        }
        let mut secrets = Self { values: secrets, ..Self::default() };
        secrets.sort();
        Ok(secrets)
    }

    /// Where one value contains another, the longer must be replaced first.
    fn sort(&mut self) {
        self.values.sort_by_key(|secret| std::cmp::Reverse(secret.swap.real().len()));
    }

    /// Adds a value that cerco found by itself, and gives its placeholder. That depends only on
    /// `name` and the length, so that files which hold it stay good for later runs.
    ///
    /// A host may be an address and a port, which then gets the value over plain HTTP.
    /// With `fetches`, only a `GET` or `HEAD` below that path gets the value. None if it can't go in
    /// a header, or is too short to be told from other text.
    pub fn add(
        &mut self,
        name: &str,
        real: &str,
        hosts: &[&str],
        fetches: Option<&str>,
    ) -> Option<String> {
        let real = checked_value(name, real.as_bytes()).ok()?;
        let pattern = |host: &&str| match host.parse::<SocketAddr>() {
            Ok(address) => Some(HostPattern { domain: address.to_string(), below: false }),
            Err(_) => HostPattern::parse(host),
        };
        let hosts = hosts.iter().filter_map(pattern).collect();
        let equal = self.values.iter().find(|secret| secret.swap.real() == real);
        let swap = equal.map_or_else(
            || Swap::new(real, &placeholder(real.len(), name.as_bytes())),
            |equal| equal.swap.clone(),
        );
        let (spec, echoes) = (SecretSpec { variable: name.into(), hosts }, swap.with_encodings());
        let mut shown = real.to_vec();
        swap.conceal(&mut shown);
        self.values.push(Secret { spec, swap, echoes, fetches: fetches.map(Into::into) });
        self.sort();
        String::from_utf8(shown).ok()
    }

    /// Has the proxy stand between an agent and its tokens.
    pub fn add_login(&mut self, login: Login) {
        self.logins.push(login);
    }

    /// Whether the proxy needs a [`Keeper`].
    pub fn has_logins(&self) -> bool {
        !self.logins.is_empty()
    }

    /// Gives these secrets, and every clone of them, the way to the logins' files.
    pub fn keep_logins_with(&self, keeper: impl Keeper + 'static) {
        let _ = self.keeper.set(Box::new(keeper));
    }

    pub(crate) fn keeper(&self) -> anyhow::Result<&dyn Keeper> {
        self.keeper.get().map(Box::as_ref).context("nobody keeps this run's logins")
    }

    pub(crate) fn logins_at(&self, host: &str) -> impl Iterator<Item = &Login> {
        self.logins.iter().filter(move |login| login.hosts.iter().any(|it| it == host))
    }

    /// The real values, for the trace to redact.
    pub fn values(&self) -> Vec<Vec<u8>> {
        self.values.iter().map(|secret| secret.swap.real().to_vec()).collect()
    }

    /// `text` with placeholders in place of real values.
    pub fn conceal(&self, text: &OsStr) -> OsString {
        let mut bytes = text.as_bytes().to_vec();
        self.values.iter().for_each(|secret| secret.swap.conceal(&mut bytes));
        OsString::from_vec(bytes)
    }

    /// Whether the variable `name` holds a secret.
    pub fn is_variable(&self, name: &OsStr) -> bool {
        self.values.iter().any(|secret| name == secret.spec.variable.as_str())
    }

    /// The domains at or below which all the secrets' hosts lie.
    pub(crate) fn domains(&self) -> impl Iterator<Item = &str> {
        let hosts = self.hosts().filter(|host| host.address().is_none()).map(|host| &host.domain);
        hosts.chain(self.logins.iter().flat_map(|login| &login.hosts)).map(String::as_str)
    }

    /// Those that get a secret over plain HTTP.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.hosts().filter_map(HostPattern::address)
    }

    fn hosts(&self) -> impl Iterator<Item = &HostPattern> {
        self.values.iter().flat_map(|secret| &secret.spec.hosts)
    }

    pub(crate) fn names(&self, host: &str) -> bool {
        self.for_host(host).next().is_some() || self.logins_at(host).next().is_some()
    }

    fn for_host(&self, host: &str) -> impl Iterator<Item = &Secret> {
        self.values.iter().filter(|secret| secret.spec.hosts.iter().any(|name| name.matches(host)))
    }

    /// What hides the secrets of `host` in a response, if it has any.
    pub(crate) fn scrubber(&self, host: &str) -> Option<Scrubber> {
        let swaps: Vec<_> = self.for_host(host).flat_map(|secret| secret.echoes.clone()).collect();
        self.names(host).then(|| Scrubber::new(swaps))
    }

    /// Puts the real values for `host` into a request's headers. `fetched` has each reading of its
    /// path, unless it may do more than fetch.
    pub(crate) fn reveal(
        &self,
        host: &str,
        fetched: Option<&[&str]>,
        headers: &mut HeaderMap,
        scrubber: &mut Scrubber,
    ) {
        if let Ok(keeper) = self.keeper() {
            self.logins_at(host).for_each(|login| login.reveal(keeper, headers, scrubber));
        }
        let is_due = |secret: &&Secret| {
            secret.fetches.as_ref().is_none_or(|start| {
                fetched.is_some_and(|paths| paths.iter().all(|path| path.starts_with(start)))
            })
        };
        let reveal = |bytes: &mut [u8]| {
            self.for_host(host).filter(is_due).for_each(|secret| secret.swap.reveal(bytes));
        };
        // A request has one set of credentials, and each that is revealed is one more search.
        let mut has_credentials = false;
        for (name, value) in headers.iter_mut().filter(|(name, _)| *name != header::HOST) {
            let mut bytes = value.as_bytes().to_vec();
            reveal(&mut bytes);
            if name == header::AUTHORIZATION
                && !has_credentials
                && let Some(swap) = basic_credentials(&bytes, reveal)
            {
                swap.reveal(&mut bytes);
                scrubber.prefer(swap);
                has_credentials = true;
            }
            if bytes != value.as_bytes()
                && let Ok(mut revealed) = HeaderValue::from_bytes(&bytes)
            {
                // Keeps it out of HTTP/2's compression table, whose hits show in sizes.
                revealed.set_sensitive(true);
                *value = revealed;
            }
        }
    }
}

/// The encoded credentials of a Basic header, with and without the real values.
fn basic_credentials(header: &[u8], reveal: impl Fn(&mut [u8])) -> Option<Swap> {
    let (scheme, rest) = header.split_at_checked("Basic ".len())?;
    let encoded = scheme.eq_ignore_ascii_case(b"Basic ").then(|| rest.trim_ascii())?;
    let unpadded = encoded.split(|&byte| byte == b'=').next()?;
    let mut credentials = STANDARD_NO_PAD.decode(unpadded).ok()?;
    reveal(&mut credentials);
    let revealed = STANDARD.encode(credentials);
    let revealed = revealed.as_bytes().get(..encoded.len())?;
    (revealed != encoded).then(|| Swap::new(revealed, encoded))
}

fn checked_value<'a>(variable: &str, value: &'a [u8]) -> anyhow::Result<&'a [u8]> {
    ensure!(
        (MIN_LENGTH..=MAX_LENGTH).contains(&value.len()),
        "--secret {variable}: a secret must have {MIN_LENGTH} to {MAX_LENGTH} bytes; \
         pass any other value with --env"
    );
    ensure!(
        HeaderValue::from_bytes(value).is_ok() && value.trim_ascii() == value,
        "--secret {variable}: the value has a line break, a control character or a space at one \
         end, so it can't go in an HTTP header"
    );
    Ok(value)
}

/// As long as the real value, so that a swap changes no length field in any protocol.
fn placeholder(length: usize, seed: &[u8]) -> Vec<u8> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let prefix = ["cerco-placeholder-", "cerco-"]
        .into_iter()
        .find(|prefix| prefix.len() + MIN_RANDOM <= length)
        .unwrap_or_default();
    let block = |number: u32| digest(&SHA256, &[seed, &number.to_le_bytes()].concat());
    let bytes = (0..).flat_map(|number| block(number).as_ref().to_vec());
    let letters = bytes.map(|byte| ALPHABET[usize::from(byte) % ALPHABET.len()]);
    prefix.bytes().chain(letters).take(length).collect()
}
