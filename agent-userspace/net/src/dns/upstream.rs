//! Asks the host's resolver.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::framing::{MAX_DATAGRAM, read_framed, write_framed};
use super::resolv_conf::{PORT, ResolvConf};
use crate::lock;

const REPLY_LIMIT: Duration = Duration::from_secs(2);
/// For a lookup that can be done without. It gives a second server a chance, and ends before libc
/// gives up.
pub(super) const SHORT_WAIT: Duration = Duration::from_millis(2500);
const ROUNDS: usize = 2;
const MAX_ALIASES: usize = 16;
/// How long the addresses that cerco looks up for itself are used.
const KEPT: Duration = Duration::from_secs(60);

pub(crate) struct Upstream {
    chosen: Option<SocketAddr>,
    conf: Mutex<Arc<ResolvConf>>,
    /// Only for the few names that the policy and the proxy variables hold.
    kept: Mutex<HashMap<String, (Instant, Vec<IpAddr>)>>,
}

/// What a reply says about the name that was asked for.
pub(super) struct Found {
    pub(super) code: ResponseCode,
    /// The CNAME chain from that name.
    pub(super) aliases: Vec<Record>,
    /// Those of the wanted type at its end.
    pub(super) records: Vec<Record>,
    /// Says how long a negative answer may be cached.
    pub(super) zone: Option<Record>,
}

impl Upstream {
    /// `chosen` takes the place of the servers in `conf`.
    pub(crate) fn new(chosen: Option<SocketAddr>, conf: ResolvConf) -> Self {
        Self { chosen, conf: Mutex::new(conf.into()), kept: Mutex::default() }
    }

    pub(crate) fn conf(&self) -> Arc<ResolvConf> {
        lock(&self.conf).clone()
    }

    pub(crate) fn follow(&self, conf: ResolvConf) {
        *lock(&self.conf) = conf.into();
        lock(&self.kept).clear();
    }

    fn servers(&self) -> Vec<SocketAddr> {
        match (self.chosen, &self.conf().servers[..]) {
            (Some(server), _) => vec![server],
            (None, []) => vec![(Ipv4Addr::LOCALHOST, PORT).into()],
            (None, servers) => servers.to_vec(),
        }
    }

    /// Sends a message that holds the name, the type and nothing else of the run's choosing.
    pub(super) async fn ask(&self, host: &str, kind: RecordType) -> Option<Found> {
        let (question, mut failure) = (Query::query(absolute(host)?, kind), None);
        for _ in 0..ROUNDS {
            for server in self.servers() {
                let Ok(reply) = exchange(server, &question).await else { continue };
                let found = Found::of(&question, reply);
                match found.code {
                    ResponseCode::NoError | ResponseCode::NXDomain => return Some(found),
                    _ => failure = Some(found),
                }
            }
            if failure.is_some() {
                break;
            }
        }
        failure
    }

    /// Looks `host` up for cerco itself. If that fails, the addresses that it last had still serve.
    pub(crate) async fn addresses(&self, host: &str) -> Vec<IpAddr> {
        let last = lock(&self.kept).get(host).cloned();
        if let Some((since, addresses)) = &last
            && since.elapsed() < if addresses.is_empty() { KEPT / 6 } else { KEPT }
        {
            return addresses.clone();
        }
        let names = self.conf().candidates(host);
        let of_kind = async |kind| {
            for name in &names {
                let found = timeout(SHORT_WAIT, self.ask(name, kind)).await.ok()??;
                if found.code == ResponseCode::NoError {
                    return Some(found.addresses());
                }
            }
            None
        };
        let (four, six) = tokio::join!(of_kind(RecordType::A), of_kind(RecordType::AAAA));
        let mut addresses = Vec::from_iter(four.into_iter().chain(six).flatten());
        if addresses.is_empty() {
            addresses = last.map(|(_, addresses)| addresses).unwrap_or_default();
        }
        lock(&self.kept).insert(host.to_owned(), (Instant::now(), addresses.clone()));
        addresses
    }
}

impl Found {
    pub(super) fn nothing(code: ResponseCode) -> Self {
        Self { code, aliases: Vec::new(), records: Vec::new(), zone: None }
    }

    /// Any other records in `reply` are about names that the run did not ask for.
    fn of(question: &Query, reply: Message) -> Self {
        let (mut name, wanted, mut aliases) = (&question.name, question.query_type, Vec::new());
        while wanted != RecordType::CNAME && aliases.len() < MAX_ALIASES {
            let next = reply.answers.iter().find_map(|record| match &record.data {
                RData::CNAME(target) if record.name == *name => Some((record, &target.0)),
                _ => None,
            });
            let Some((alias, target)) = next else { break };
            aliases.push(alias.clone());
            name = target;
        }
        let at_end = |record: &&Record| record.name == *name && record.record_type() == wanted;
        let records = reply.answers.iter().filter(at_end).cloned().collect();
        let zone = reply.authorities.into_iter().find(|it| it.record_type() == RecordType::SOA);
        Self { code: reply.metadata.response_code, aliases, records, zone }
    }

    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        self.records.iter().filter_map(address).collect()
    }
}

pub(super) fn address(record: &Record) -> Option<IpAddr> {
    record.data.ip_addr().map(|address| address.to_canonical())
}

pub(super) fn absolute(host: &str) -> Option<Name> {
    Name::from_labels(host.split('.').map(str::as_bytes)).ok()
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

    #[test]
    fn without_a_server_this_machine_is_asked() {
        let servers = Upstream::new(None, ResolvConf::parse("")).servers();
        assert_eq!(servers, [(Ipv4Addr::LOCALHOST, 53).into()]);
    }
}
