//! Asks a proxy for a connection to a server.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use hyper::StatusCode;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use super::settings::{Proxy, Scheme};
use crate::host;
use crate::stream::Stream;

const MAX_HEAD: u64 = 64 << 10;

const SOCKS: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD_LOGIN: u8 = 2;
const CONNECT: u8 = 1;
const NOT_ALLOWED: u8 = 2;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

/// Leaves `stream` connected to `host`, a name or an address. A refusal is `PermissionDenied`.
pub(crate) async fn open(
    stream: &mut Stream,
    proxy: &Proxy,
    host: &str,
    port: u16,
) -> io::Result<()> {
    match proxy.scheme {
        Scheme::Http | Scheme::Https => {
            with_http(stream, proxy, &host::authority(host, port)).await
        }
        Scheme::Socks5 => with_socks(stream, proxy, host, port).await,
    }
}

async fn send(stream: &mut Stream, message: &[u8]) -> io::Result<()> {
    stream.write_all(message).await?;
    stream.flush().await
}

async fn with_http(stream: &mut Stream, proxy: &Proxy, target: &str) -> io::Result<()> {
    let login = proxy.token().map(|token| format!("Proxy-Authorization: Basic {token}\r\n"));
    let login = login.unwrap_or_default();
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
    send(stream, request.as_bytes()).await?;

    let mut head = stream.take(MAX_HEAD);
    let mut next_line = async || {
        let mut line = Vec::new();
        match head.read_until(b'\n', &mut line).await? {
            0 => Err(io::Error::other("it hung up without an answer")),
            _ => Ok(String::from_utf8_lossy(line.trim_ascii()).into_owned()),
        }
    };
    let first = next_line().await?;
    let code = first.strip_prefix("HTTP/1.").and_then(|rest| rest.split_whitespace().nth(1));
    let status: StatusCode = code
        .and_then(|code| code.parse().ok())
        .ok_or_else(|| io::Error::other("its answer is not HTTP"))?;
    let mut challenges = Vec::new();
    while let Some(line) = Some(next_line().await?).filter(|line| !line.is_empty()) {
        let header = line.split_once(':');
        let challenge = header.filter(|(name, _)| name.eq_ignore_ascii_case("proxy-authenticate"));
        challenges.extend(challenge.map(|(_, value)| value.to_owned()));
    }
    match status {
        _ if status.is_success() => Ok(()),
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => Err(login_refused(proxy, &challenges)),
        _ if status.is_server_error() => Err(io::Error::other(format!("it answered {status}"))),
        _ => Err(refused(format!("it answered {status}"))),
    }
}

/// Says what to do about a 407 with these `Proxy-Authenticate` headers.
pub(crate) fn login_refused(proxy: &Proxy, challenges: &[String]) -> io::Error {
    let takes_basic = challenges.iter().any(|it| it.to_ascii_lowercase().contains("basic"));
    let advice = match takes_basic || challenges.is_empty() {
        true => login_advice(proxy),
        false => "it doesn't take a plain password, and cerco speaks neither NTLM nor Kerberos; \
                  name a local proxy that does, such as cntlm or px"
            .into(),
    };
    refused(format!("it answered {}: {advice}", StatusCode::PROXY_AUTHENTICATION_REQUIRED))
}

fn login_advice(proxy: &Proxy) -> String {
    match proxy.login {
        Some(_) => format!("check the user and the password in {}", proxy.variable),
        None => format!("put USER:PASSWORD@ before the host in {}", proxy.variable),
    }
}

fn refused(why: String) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, why)
}

/// RFC 1928, with the login of RFC 1929.
async fn with_socks(stream: &mut Stream, proxy: &Proxy, host: &str, port: u16) -> io::Result<()> {
    let counted = |text: &str| match u8::try_from(text.len()) {
        Ok(length) => Ok([&[length], text.as_bytes()].concat()),
        Err(_) => Err(io::Error::other("SOCKS takes a user and a password of up to 255 bytes")),
    };
    let no_login = || refused(format!("it refused the login: {}", login_advice(proxy)));
    match proxy.login {
        Some(_) => send(stream, &[SOCKS, 2, NO_LOGIN, PASSWORD_LOGIN]).await?,
        None => send(stream, &[SOCKS, 1, NO_LOGIN]).await?,
    }
    match (stream.read_u16().await?.to_be_bytes(), &proxy.login) {
        ([SOCKS, NO_LOGIN], _) => {}
        ([SOCKS, PASSWORD_LOGIN], Some((user, password))) => {
            send(stream, &[vec![1], counted(user)?, counted(password)?].concat()).await?;
            let [_, 0] = stream.read_u16().await?.to_be_bytes() else { return Err(no_login()) };
        }
        ([SOCKS, _], _) => return Err(no_login()),
        _ => return Err(io::Error::other("its answer is not SOCKS 5")),
    }
    let (kind, place) = match host.parse() {
        Ok(IpAddr::V4(address)) => (IPV4, address.octets().to_vec()),
        Ok(IpAddr::V6(address)) => (IPV6, address.octets().to_vec()),
        Err(_) => (NAME, counted(host)?),
    };
    send(stream, &[&[SOCKS, CONNECT, 0, kind][..], &place, &port.to_be_bytes()].concat()).await?;
    let length = match stream.read_u32().await?.to_be_bytes() {
        [_, 0, _, IPV4] => 4,
        [_, 0, _, IPV6] => 16,
        [_, 0, _, _] => stream.read_u8().await?.into(),
        [_, NOT_ALLOWED, ..] => return Err(refused("its rules don't allow that".into())),
        [_, code, ..] => return Err(io::Error::other(format!("it gave SOCKS error {code}"))),
    };
    stream.read_exact(&mut vec![0; length + size_of::<u16>()]).await.map(drop)
}
