//! Who is at the other end of a connection.

use std::net::{IpAddr, SocketAddr};

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use tokio::net::TcpListener;

/// An account on this machine, or else an address.
#[derive(Clone)]
pub(crate) struct Client(pub(crate) String);

impl Connected<IncomingStream<'_, TcpListener>> for Client {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        let peer = *stream.remote_addr();
        let account = stream.io().local_addr().ok().and_then(|own| owner(peer, own));
        Self(account.map_or_else(|| peer.ip().to_string(), |uid| format!("user {uid}")))
    }
}

/// The user whose socket at `peer` is connected to `own`.
fn owner(peer: SocketAddr, own: SocketAddr) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().zip([false, true]).find_map(|(file, is_v6)| {
        let wanted = [spell(peer, is_v6)?, spell(own, is_v6)?, ESTABLISHED.into()];
        std::fs::read_to_string(file).ok()?.lines().find_map(|line| {
            let fields = Vec::from_iter(line.split_whitespace());
            (*fields.get(1..4)? == wanted).then(|| fields.get(7)?.parse().ok())?
        })
    })
}

/// As the kernel's table has it.
fn spell(address: SocketAddr, is_v6: bool) -> Option<String> {
    let bytes = match (address.ip().to_canonical(), is_v6) {
        (IpAddr::V4(ip), false) => ip.octets().to_vec(),
        (IpAddr::V4(ip), true) => ip.to_ipv6_mapped().octets().to_vec(),
        (IpAddr::V6(ip), true) => ip.octets().to_vec(),
        (IpAddr::V6(_), false) => return None,
    };
    let words = bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
    Some(format!("{}:{:04X}", String::from_iter(words), address.port()))
}
