//! A DNS server.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use crate::Shared;

const TTL: u32 = 1;
const MAX_DATAGRAM: usize = 512;

#[derive(Default)]
struct Zone {
    records: HashMap<Name, Vec<RData>>,
    strays: Vec<Record>,
    queries: Vec<Vec<u8>>,
}

/// Answers over UDP and TCP, with a TTL of one second.
pub struct Resolver {
    pub address: SocketAddr,
    zone: Shared<Zone>,
    _runtime: Runtime,
}

impl Resolver {
    /// Each entry is a name, then its addresses or the name that it is an alias of.
    pub fn start(entries: &[&str]) -> Self {
        Self::at("127.0.0.1:0", entries)
    }

    pub fn at(address: &str, entries: &[&str]) -> Self {
        let (runtime, zone) = (crate::runtime(), Shared::<Zone>::default());
        let (tcp, udp) = crate::bind_both(&runtime, address);
        let address = tcp.local_addr().unwrap();
        let shared = zone.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = tcp.accept().await {
                tokio::spawn(converse(stream, shared.clone()));
            }
        });
        let shared = zone.clone();
        runtime.spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok((length, peer)) = udp.recv_from(&mut buffer).await {
                let reply = shared.lock().unwrap().answer(&buffer[..length], MAX_DATAGRAM);
                udp.send_to(&reply, peer).await.unwrap();
            }
        });
        let resolver = Self { address, zone, _runtime: runtime };
        entries.iter().for_each(|entry| resolver.set(entry));
        resolver
    }

    /// Adds or replaces an entry.
    pub fn set(&self, entry: &str) {
        let (owner, values) = entry.split_once(' ').unwrap();
        self.zone
            .lock()
            .unwrap()
            .records
            .insert(name(owner), values.split(' ').map(data).collect());
    }

    /// Puts a record that nobody asked for in every reply.
    pub fn add_stray(&self, owner: &str, value: &str) {
        self.zone.lock().unwrap().strays.push(Record::from_rdata(name(owner), TTL, data(value)));
    }

    /// Every query so far, as it arrived.
    pub fn queries(&self) -> Vec<Vec<u8>> {
        self.zone.lock().unwrap().queries.clone()
    }

    /// Whether any query held `text`, in any case and any place.
    pub fn heard(&self, text: &str) -> bool {
        let holds =
            |query: &Vec<u8>| query.to_ascii_lowercase().escape_ascii().to_string().contains(text);
        self.queries().iter().any(holds)
    }
}

fn name(text: &str) -> Name {
    Name::from_ascii(format!("{text}.")).unwrap()
}

fn data(value: &str) -> RData {
    value.parse::<IpAddr>().map_or_else(|_| RData::CNAME(CNAME(name(value))), RData::from)
}

impl Zone {
    fn answer(&mut self, bytes: &[u8], room: usize) -> Vec<u8> {
        self.queries.push(bytes.to_vec());
        let query = Message::from_vec(bytes).unwrap();
        let question = &query.queries[0];
        let mut reply = Message::response(query.metadata.id, OpCode::Query);
        reply.metadata.recursion_available = true;
        reply.add_query(question.clone());
        let mut owner = &question.name;
        while let Some([alias @ RData::CNAME(target)]) = self.records.get(owner).map(Vec::as_slice)
        {
            reply.add_answer(Record::from_rdata(owner.clone(), TTL, alias.clone()));
            owner = &target.0;
        }
        if !self.records.contains_key(owner) {
            reply.metadata.response_code = ResponseCode::NXDomain;
        }
        let values = self.records.get(owner).into_iter().flatten();
        for value in values.filter(|value| value.record_type() == question.query_type) {
            reply.add_answer(Record::from_rdata(owner.clone(), TTL, value.clone()));
        }
        reply.add_answers(self.strays.clone()).add_additionals(self.strays.clone());
        let whole = reply.to_vec().unwrap();
        if whole.len() <= room { whole } else { reply.truncate().to_vec().unwrap() }
    }
}

async fn converse(mut stream: TcpStream, zone: Shared<Zone>) -> io::Result<()> {
    loop {
        let mut query = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut query).await?;
        let reply = zone.lock().unwrap().answer(&query, u16::MAX.into());
        stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
    }
}
