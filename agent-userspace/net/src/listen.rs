//! The loopback sockets to which the kernel steers a run's traffic.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use cerco_core::Protocol;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use crate::kernel::Origin;
use crate::run::Run;

/// A port that is free for one socket may be taken for another.
const ATTEMPTS: usize = 32;
const BACKLOG: u32 = 4096;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// One port number, on IPv4 and, where the host has it, IPv6.
#[derive(Default)]
pub(crate) struct Port {
    pub(crate) number: u16,
    pub(crate) tcp: Vec<TcpListener>,
    pub(crate) udp: Vec<UdpSocket>,
}

impl Port {
    /// Must be called within the runtime.
    pub(crate) fn open(with_udp: bool) -> io::Result<Self> {
        let taken = |result: &io::Result<Self>| {
            result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
        };
        (0..ATTEMPTS)
            .map(|_| Self::try_open(with_udp))
            .find(|result| !taken(result))
            .unwrap_or_else(|| Err(io::ErrorKind::AddrInUse.into()))
    }

    fn try_open(with_udp: bool) -> io::Result<Self> {
        let mut port = Self::default();
        port.add(Ipv4Addr::LOCALHOST.into(), with_udp)?;
        match port.add(Ipv6Addr::LOCALHOST.into(), with_udp) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            // Any other failure means that IPv6 is missing or switched off.
            _ => Ok(port),
        }
    }

    fn add(&mut self, address: IpAddr, with_udp: bool) -> io::Result<()> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.bind((address, self.number).into())?;
        self.number = socket.local_addr()?.port();
        let listener = socket.listen(BACKLOG)?;
        if with_udp {
            let socket = std::net::UdpSocket::bind((address, self.number))?;
            socket.set_nonblocking(true)?;
            self.udp.push(UdpSocket::from_std(socket)?);
        }
        self.tcp.push(listener);
        Ok(())
    }
}

/// Handles as many of the run's connections as there are `slots`. Further ones wait in the backlog.
pub(crate) async fn serve<F>(
    run: Arc<Run>,
    listener: TcpListener,
    slots: Arc<Semaphore>,
    handle: impl Fn(Arc<Run>, TcpStream, Origin) -> F,
) where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            // Most likely out of descriptors, which an immediate retry won't cure.
            tokio::time::sleep(RETRY_PAUSE).await;
            continue;
        };
        let Some(origin) = run.kernel.origin(Protocol::Tcp, peer) else { continue };
        let connection = handle(run.clone(), stream, origin);
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                log::debug!("connection from {peer}: {}", error.kind());
            }
            drop(slot);
        });
    }
}
