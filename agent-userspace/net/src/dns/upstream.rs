//! Asks the host's resolver.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::framing::{MAX_DATAGRAM, read_framed, write_framed};

const PORT: u16 = 53;
/// As many as libc uses.
const MAX_SERVERS: usize = 3;
const REPLY_LIMIT: Duration = Duration::from_secs(2);
const ROUNDS: usize = 2;

pub(crate) struct Upstream(Vec<SocketAddr>);

impl Upstream {
    pub(crate) fn new(chosen: Option<SocketAddr>, resolv_conf: &str) -> Self {
        let mut servers: Vec<_> = match chosen {
            Some(server) => vec![server],
            None => resolv_conf.lines().filter_map(name_server).take(MAX_SERVERS).collect(),
        };
        if servers.is_empty() {
            servers.push((Ipv4Addr::LOCALHOST, PORT).into());
        }
        Self(servers)
    }

    /// Sends a message that holds `question` and nothing else of the run's choosing.
    pub(super) async fn ask(&self, question: &Query) -> Option<Message> {
        let mut failure = None;
        for _ in 0..ROUNDS {
            for &server in &self.0 {
                let Ok(reply) = exchange(server, question).await else { continue };
                match reply.metadata.response_code {
                    ResponseCode::NoError | ResponseCode::NXDomain => return Some(reply),
                    _ => failure = Some(reply),
                }
            }
            if failure.is_some() {
                break;
            }
        }
        failure
    }
}

fn name_server(line: &str) -> Option<SocketAddr> {
    let mut words = line.split(['#', ';']).next()?.split_whitespace();
    let address = words.next().filter(|&word| word == "nameserver").and(words.next())?;
    let Some((address, interface)) = address.split_once('%') else {
        return Some(SocketAddr::new(address.parse().ok()?, PORT));
    };
    let scope = interface.parse().ok().or_else(|| {
        let index = std::fs::read_to_string(format!("/sys/class/net/{interface}/ifindex"));
        index.ok()?.trim().parse().ok()
    })?;
    Some(SocketAddrV6::new(address.parse().ok()?, PORT, 0, scope).into())
}

async fn exchange(server: SocketAddr, question: &Query) -> io::Result<Message> {
    let mut id = [0; 2];
    crate::fill_random(&mut id)?;
    let mut query = Message::new(u16::from_be_bytes(id), MessageType::Query, OpCode::Query);
    query.metadata.recursion_desired = true;
    query.add_query(question.clone());
    let reply = timeout(REPLY_LIMIT, over_udp(server, &query)).await??;
    if !reply.metadata.truncation {
        return Ok(reply);
    }
    timeout(REPLY_LIMIT, over_tcp(server, &query)).await?
}

async fn over_udp(server: SocketAddr, query: &Message) -> io::Result<Message> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&query.to_vec().map_err(io::Error::other)?).await?;
    let mut buffer = vec![0; MAX_DATAGRAM];
    loop {
        let length = socket.recv(&mut buffer).await?;
        if let Some(reply) = reply_to(query, &buffer[..length]) {
            return Ok(reply);
        }
    }
}

async fn over_tcp(server: SocketAddr, query: &Message) -> io::Result<Message> {
    let mut stream = TcpStream::connect(server).await?;
    write_framed(&mut stream, &query.to_vec().map_err(io::Error::other)?).await?;
    let reply = read_framed(&mut stream, usize::from(u16::MAX)).await?;
    reply_to(query, &reply).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn reply_to(query: &Message, bytes: &[u8]) -> Option<Message> {
    Message::from_vec(bytes).ok().filter(|reply| {
        reply.metadata.id == query.metadata.id
            && reply.metadata.message_type == MessageType::Response
            && reply.queries == query.queries
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(resolv_conf: &str) -> Vec<String> {
        Upstream::new(None, resolv_conf).0.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn reads_resolv_conf_as_libc_does() {
        let text = "# nameserver 192.0.2.9\nsearch lan\nnameserver 192.0.2.1 # home\n\
                    nameserver nonsense\nnameserver\tfe80::1%7\nnameserver 2001:db8::1\n\
                    nameserver 192.0.2.4\n";
        assert_eq!(servers(text), ["192.0.2.1:53", "[fe80::1%7]:53", "[2001:db8::1]:53"]);
        assert_eq!(servers(""), ["127.0.0.1:53"]);
    }
}
