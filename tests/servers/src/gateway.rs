//! A corporate proxy.
//!
//! It wants [`Gateway::LOGIN`], finds every name at one address, and refuses names that start with
//! `blocked`. As many do, it refuses a tunnel to port 80, and repeats a request in its error page.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use crate::Shared;
use crate::tls::certify;

const TLS_HANDSHAKE: u8 = 22;
const SOCKS: u8 = 5;

/// Speaks HTTP, HTTP within TLS, and SOCKS 5, on one port.
pub struct Gateway {
    pub address: SocketAddr,
    /// The certificate that vouches for it as `proxy.corp.test`, as PEM.
    pub root: String,
    log: Shared<Vec<String>>,
    _runtime: Runtime,
}

struct Setting {
    servers: IpAddr,
    acceptor: TlsAcceptor,
    log: Shared<Vec<String>>,
}

impl Gateway {
    /// The user and the password, as a URL has them.
    pub const LOGIN: &str = "me:made-up%40pass%3Aword";
    const UNESCAPED: &str = "me:made-up@pass:word";

    /// Every name leads to `servers`.
    pub fn start(address: &str, servers: &str) -> Self {
        let (runtime, log) = (crate::runtime(), Shared::default());
        let listener = runtime.block_on(TcpListener::bind(address)).unwrap();
        let (address, (root, acceptor)) =
            (listener.local_addr().unwrap(), certify(&["proxy.corp.test"]));
        let setting =
            Arc::new(Setting { servers: servers.parse().unwrap(), acceptor, log: log.clone() });
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(setting.clone().greet(stream));
            }
        });
        Self { address, root, log, _runtime: runtime }
    }

    /// Takes what it was asked for so far, as in `CONNECT a.test:443` and `GET http://a.test/`.
    pub fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap())
    }

    /// The login, as Basic authentication sends it.
    pub fn token() -> String {
        STANDARD.encode(Self::UNESCAPED)
    }
}

impl Setting {
    async fn greet(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut first = [0];
        stream.peek(&mut first).await?;
        match first {
            [TLS_HANDSHAKE] => self.http(self.acceptor.accept(stream).await?).await,
            [SOCKS] => self.socks(stream).await,
            _ => self.http(stream).await,
        }
    }

    async fn http(&self, client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        let Some((line, headers)) = head.split_once(" HTTP/1.1\r\n") else { return Ok(()) };
        self.log.lock().unwrap().push(line.into());
        let (method, target) = line.split_once(' ').unwrap();
        let url = target.trim_start_matches("http://");
        let (server, path) = url.split_once('/').unwrap_or((url, ""));
        let port = server.rsplit_once(':').map_or(80, |(_, port)| port.parse().unwrap());
        let refusal = if !headers.contains(&format!(": Basic {}\r\n", Gateway::token())) {
            "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic"
        } else if server.starts_with("blocked") || (method, port) == ("CONNECT", 80) {
            "403 Forbidden"
        } else {
            let mut server = TcpStream::connect((self.servers, port)).await?;
            if method == "CONNECT" {
                client.write_all(b"HTTP/1.0 200 OK\r\nVia: test\r\n\r\n").await?;
            } else {
                let kept = headers.split_inclusive('\n');
                let kept: String =
                    kept.filter(|it| !it.to_lowercase().starts_with("proxy-")).collect();
                let request = format!("{method} /{path} HTTP/1.1\r\nConnection: close\r\n{kept}");
                server.write_all(request.as_bytes()).await?;
            }
            return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
        };
        let page = format!("HTTP/1.1 {refusal}\r\nContent-Length: {}\r\n\r\n{head}", head.len());
        client.write_all(page.as_bytes()).await?;
        client.shutdown().await
    }

    async fn socks(&self, mut client: TcpStream) -> io::Result<()> {
        async fn counted(client: &mut TcpStream) -> io::Result<String> {
            let mut bytes = vec![0; client.read_u8().await?.into()];
            client.read_exact(&mut bytes).await?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        }
        client.read_u8().await?;
        if !counted(&mut client).await?.contains('\x02') {
            return client.write_all(&[SOCKS, 0xff]).await;
        }
        client.write_all(&[SOCKS, 2]).await?;
        client.read_u8().await?;
        let login = [counted(&mut client).await?, counted(&mut client).await?].join(":");
        client.write_all(&[1, u8::from(login != Gateway::UNESCAPED)]).await?;
        assert_eq!(client.read_u32().await?.to_be_bytes(), [SOCKS, 1, 0, 3]);
        let (name, port) = (counted(&mut client).await?, client.read_u16().await?);
        self.log.lock().unwrap().push(format!("SOCKS {name}:{port}"));
        let mut server = TcpStream::connect((self.servers, port)).await?;
        client.write_all(&[SOCKS, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}
