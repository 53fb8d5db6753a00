//! A web server. `pages.rs` lists what it serves.

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use crate::state::{Seen, State};
use crate::tls::certify;

const TLS_HANDSHAKE: u8 = 22;

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// Speaks HTTP/1.1 and HTTP/2, with TLS and without, on one port.
pub struct Web {
    pub address: SocketAddr,
    /// The certificate that vouches for it, as PEM.
    pub root: String,
    state: Arc<State>,
    _runtime: Runtime,
}

impl Web {
    /// Its certificate is valid for `names`.
    pub fn start(address: &str, names: &[&str]) -> Self {
        let (runtime, state) = (crate::runtime(), Arc::<State>::default());
        let listener = runtime.block_on(TcpListener::bind(address)).unwrap();
        let address = listener.local_addr().unwrap();
        let (root, acceptor) = certify(names);
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(greet(stream, acceptor.clone(), shared.clone()));
            }
        });
        Self { address, root, state, _runtime: runtime }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn last(&self) -> Seen {
        self.state.seen.lock().unwrap().last().unwrap().clone()
    }

    /// Has `handler` answer first for the paths that have no page of their own. It may block.
    pub fn handle(
        &self,
        handler: impl Fn(&Seen, &str) -> Option<(u16, String)> + Send + Sync + 'static,
    ) {
        assert!(self.state.handler.set(Box::new(handler)).is_ok());
    }

    /// Serves the git repositories in `folder`, for fetching and pushing.
    pub fn serve_repositories(&self, folder: impl Into<PathBuf>) {
        self.state.repositories.set(folder.into()).unwrap();
    }
}

async fn greet(stream: TcpStream, acceptor: TlsAcceptor, state: Arc<State>) -> Outcome {
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    match first {
        [TLS_HANDSHAKE] => serve(acceptor.accept(stream).await?, state).await,
        _ => serve(stream, state).await,
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    state: Arc<State>,
) -> Outcome {
    let service = service_fn(move |request: Request<Incoming>| {
        let seen = Seen {
            method: request.method().to_string(),
            target: request.uri().path_and_query().map(ToString::to_string).unwrap_or_default(),
            http2: request.version() == Version::HTTP_2,
            headers: request.headers().clone(),
        };
        state.seen.lock().unwrap().push(seen.clone());
        crate::pages::respond(request, seen, state.clone())
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().half_close(true);
    builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await
}
