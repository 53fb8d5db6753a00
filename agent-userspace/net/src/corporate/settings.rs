//! The proxies that the caller's variables name.

use std::ffi::OsStr;
use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::no_proxy::{NoProxy, unquoted};
use crate::host;
use crate::variables::{Variables, value_of};

/// How variables of single tools end, such as `npm_config_https_proxy` and `CARGO_HTTP_PROXY`.
const VARIABLE_ENDINGS: [&str; 9] = [
    "http_proxy",
    "https_proxy",
    "ftp_proxy",
    "grpc_proxy",
    "all_proxy",
    "no_proxy",
    "npm_config_proxy",
    "npm_config_noproxy",
    "pip_proxy",
];

/// What a proxy speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheme {
    Http,
    /// HTTP, within TLS to the proxy itself.
    Https,
    Socks5,
}

/// One proxy. It is shown as `host:port`, without its password.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxy {
    pub scheme: Scheme,
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
    /// The user and the password, unescaped.
    pub login: Option<(String, String)>,
    /// The variable that names it.
    pub variable: String,
}

impl Proxy {
    fn read(environment: &Variables, name: &str) -> Result<Option<Self>> {
        let Some((variable, value)) = in_either_case(environment, name) else { return Ok(None) };
        let proxy = Self::parse(&variable, &value);
        proxy.map(Some).with_context(|| format!("can't use the proxy in {variable}"))
    }

    /// No message quotes `text`, any part of which may be a password.
    fn parse(variable: &str, text: &str) -> Result<Self> {
        let has_scheme = |(scheme, _): &(&str, &str)| scheme.chars().all(char::is_alphanumeric);
        let (scheme, rest) = text.split_once("://").filter(has_scheme).unwrap_or(("http", text));
        let (scheme, usual_port) = match &*scheme.to_ascii_lowercase() {
            "http" => (Scheme::Http, 80),
            "https" => (Scheme::Https, 443),
            "socks" | "socks5" | "socks5h" => (Scheme::Socks5, 1080),
            _ => bail!("cerco speaks only to http://, https:// and socks5:// proxies"),
        };
        // People leave `@`, `/` and `#` in a password unescaped.
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (place, path) = place.split_once('/').unwrap_or((place, ""));
        ensure!(
            !path.ends_with(".pac") && !path.ends_with(".dat"),
            "that is a script for choosing a proxy; name the proxy itself"
        );
        let example =
            "write it as http://proxy.example.com:3128, or http://USER:PASSWORD@HOST:PORT";
        let (host, port) = host::with_port(place).context(example)?;
        let host = match host.parse::<IpAddr>() {
            // Connecting there means connecting to this machine.
            Ok(address) => host::reached(address).to_string(),
            Err(_) => host::normalise(host).filter(|it| !host::is_numeric(it)).context(example)?,
        };
        let unescaped = |text| percent_decode_str(text).decode_utf8().map(String::from);
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (Ok(user), Ok(password)) = (unescaped(user), unescaped(password)) else {
            bail!("the user or the password is not UTF-8; write a `%` in either as %25");
        };
        let login = (!login.is_empty()).then_some((user, password));
        Ok(Self {
            scheme,
            host,
            port: port.unwrap_or(usual_port),
            login,
            variable: variable.into(),
        })
    }

    /// The user and the password, as Basic authentication encodes them.
    pub(crate) fn token(&self) -> Option<String> {
        self.login.as_ref().map(|(user, password)| STANDARD.encode(format!("{user}:{password}")))
    }

    /// Whether it is on this machine, by its own word.
    pub fn is_on_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&host::authority(&self.host, self.port))
    }
}

/// The way out that `https_proxy` and its kin describe. By default there is none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Proxies {
    /// For plain HTTP.
    pub(super) plain: Option<Proxy>,
    /// For everything else.
    pub(super) secure: Option<Proxy>,
    pub(super) no_proxy: NoProxy,
    /// Bare addresses that go through it on every port, and not only on 80 and 443.
    pub(crate) addresses: Vec<IpAddr>,
}

impl Proxies {
    /// Fails for a proxy that can't be used, since going round it is not what the user asked for.
    pub fn read(environment: &Variables) -> Result<Self> {
        let for_scheme = |name| match Proxy::read(environment, name)? {
            None => Proxy::read(environment, "all_proxy"),
            proxy => Ok(proxy),
        };
        let (plain, secure) = (for_scheme("http_proxy")?, for_scheme("https_proxy")?);
        let list = in_either_case(environment, "no_proxy");
        let list = list.filter(|_| plain.is_some() || secure.is_some());
        let no_proxy = list.map(|(name, list)| NoProxy::parse(&name, &list)).unwrap_or_default();
        Ok(Self { plain, secure, no_proxy, addresses: Vec::new() })
    }

    /// Takes note of the single addresses among `hosts`, each of which is `HOST[:PORT]`. No lookup
    /// will tell the kernel to hand their connections over.
    pub fn expect_connections_to(&mut self, hosts: &[String]) {
        if !self.is_empty() {
            let addresses =
                hosts.iter().filter_map(|it| host::with_port(it.trim())?.0.parse().ok());
            self.addresses
                .extend(addresses.filter(|&it| !self.no_proxy.covers("", Some(it), None)));
        }
    }

    /// Each place at which there is one.
    pub fn all(&self) -> impl Iterator<Item = &Proxy> {
        let is_second = |plain: &&Proxy| {
            self.secure.as_ref().is_none_or(|it| (&it.host, it.port) != (&plain.host, plain.port))
        };
        self.secure.iter().chain(self.plain.iter().filter(is_second))
    }

    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// The one for a URL with this `host`, which is a name or an address.
    pub fn for_url(&self, is_https: bool, host: &str, port: u16) -> Option<&Proxy> {
        let (name, address) = (host::from_url(host)?, host.trim_matches(['[', ']']).parse().ok());
        let proxy = if is_https { &self.secure } else { &self.plain };
        proxy.as_ref().filter(|_| !self.no_proxy.covers(&name, address, Some(port)))
    }
}

/// Lower case wins, as it does for most tools. An empty variable counts as unset.
fn in_either_case(environment: &Variables, name: &str) -> Option<(String, String)> {
    [name.to_owned(), name.to_ascii_uppercase()].into_iter().find_map(|name| {
        let value = unquoted(&value_of(environment, &name)?.to_string_lossy()).to_owned();
        (!value.is_empty()).then_some((name, value))
    })
}

/// Tells which of the caller's variables are about cerco's way out, and so not for the run.
pub(crate) fn proxy_variables(caller: &Variables) -> impl Fn(&str, &OsStr) -> bool {
    let named = ["http_proxy", "https_proxy", "all_proxy"].map(|name| Proxy::read(caller, name));
    let proxies = Vec::from_iter(named.into_iter().flatten().flatten());
    move |name, value| {
        let (name, value) = (name.to_ascii_lowercase(), value.to_string_lossy().to_lowercase());
        proxies.iter().any(|proxy| {
            VARIABLE_ENDINGS.iter().any(|ending| name.ends_with(ending))
                || name.contains("proxy") && value.contains(&proxy.to_string())
                // git refuses to start without this one, and the credential filter empties it.
                || proxy.login.is_some()
                    && value.contains(&format!("@{proxy}"))
                    && !name.starts_with("git_config_value_")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Proxies> {
        Proxies::read(&Vec::from_iter(pairs.iter().map(|&(name, it)| (name.into(), it.into()))))
    }

    #[test]
    fn a_proxy_is_read_as_people_write_it() {
        for (written, expected) in [
            ("proxy.test:3128", "Http proxy.test:3128"),
            (" \"HTTP://Proxy.Test.:3128/\"\r", "Http proxy.test:3128"),
            ("http://proxy.test", "Http proxy.test:80"),
            ("https://[2001:db8::1]", "Https [2001:db8::1]:443"),
            ("socks5h://0.0.0.0", "Socks5 127.0.0.1:1080"),
            ("me:p%40ss%3A%25@proxy.test:1", "Http proxy.test:1 me p@ss:%"),
            (
                r"http://CORP\me:a@b/c#d:e 100%@proxy.test:1/",
                r"Http proxy.test:1 CORP\me a@b/c#d:e 100%",
            ),
            ("me:a://b@proxy.test:1", "Http proxy.test:1 me a://b"),
        ] {
            let proxy = read(&[("HTTPS_PROXY", written)]).unwrap().secure.unwrap();
            let login = proxy.login.clone().map(|(user, password)| format!(" {user} {password}"));
            assert_eq!(
                format!("{:?} {proxy}{}", proxy.scheme, login.unwrap_or_default()),
                expected
            );
        }
    }

    #[test]
    fn one_that_cannot_be_used_is_refused_without_its_password() {
        for (written, why) in [
            ("socks4://me:hunter2@proxy.test", "only to http://"),
            ("http://me:hunter2@proxy.test:99999", "write it as"),
            ("http://me:hunter2", "write it as"),
            ("http://me:hunter2@10.1:80", "write it as"),
            ("http://me:hunter2%ff@proxy.test", "%25"),
            ("http://wpad.test/proxy.pac", "script"),
        ] {
            let error = format!("{:#}", read(&[("all_proxy", written)]).err().unwrap());
            assert!(error.contains("in all_proxy") && error.contains(why), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn each_scheme_has_its_own_variable_before_all_proxy() {
        let pairs = [
            ("HTTPS_PROXY", "upper:1"),
            ("https_proxy", "lower:1"),
            ("http_proxy", " "),
            ("ALL_PROXY", "all:1"),
            ("NO_PROXY", "inside.test"),
        ];
        let proxies = read(&pairs).unwrap();
        let host = |is_https, host| proxies.for_url(is_https, host, 1).map(|it| &*it.host);
        assert_eq!([host(true, "a.test"), host(false, "a.test")], [Some("lower"), Some("all")]);
        assert_eq!([host(true, "a.inside.test"), host(true, "[::1]")], [None; 2]);
        assert!(read(&[("no_proxy", "a.test")]).unwrap().is_empty());
    }
}
