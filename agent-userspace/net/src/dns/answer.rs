//! Turns one query into its reply.

use std::net::IpAddr;

use cerco_core::event::{Resource, Verdict};
use cerco_core::{Action, Builtin, Protocol};
use hickory_proto::op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::PTR;
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};

use super::framing::MAX_DATAGRAM;
use crate::run::{Pending, Run};
use crate::{Origin, host};

/// Other types get an empty reply. HTTPS and SVCB are among them: they carry addresses that would
/// not be bound, and keys with which a client hides its server name.
const FORWARDED: [RecordType; 13] = [
    RecordType::A,
    RecordType::AAAA,
    RecordType::CAA,
    RecordType::CNAME,
    RecordType::MX,
    RecordType::NAPTR,
    RecordType::NS,
    RecordType::PTR,
    RecordType::SOA,
    RecordType::SRV,
    RecordType::SSHFP,
    RecordType::TLSA,
    RecordType::TXT,
];
const MAX_ALIASES: usize = 16;

/// None if `bytes` deserve no reply.
pub(super) async fn answer(
    run: &Run,
    origin: &Origin,
    bytes: &[u8],
    protocol: Protocol,
) -> Option<Vec<u8>> {
    let Ok(query) = Message::from_vec(bytes) else {
        record_unreadable(run, origin, None);
        let id = u16::from_be_bytes(*bytes.first_chunk()?);
        return Message::error_msg(id, OpCode::Query, ResponseCode::FormErr).to_vec().ok();
    };
    if query.metadata.message_type != MessageType::Query {
        record_unreadable(run, origin, query.queries.first());
        return None;
    }
    let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
    reply.metadata = Metadata::response_from_request(&query.metadata);
    reply.metadata.recursion_available = true;
    if query.edns.is_some() {
        reply.edns.get_or_insert_with(Edns::new).set_max_payload(MAX_DATAGRAM as u16);
    }
    reply.metadata.response_code = match &query.queries[..] {
        [question] => {
            reply.add_query(question.clone());
            if query.metadata.op_code == OpCode::Query && question.query_class == DNSClass::IN {
                look_up(run, origin, question, &mut reply).await
            } else {
                record_unreadable(run, origin, Some(question));
                ResponseCode::NotImp
            }
        }
        questions => {
            record_unreadable(run, origin, questions.first());
            ResponseCode::FormErr
        }
    };
    let encoded = reply.to_vec().ok()?;
    let room = usize::from(query.max_payload()).min(MAX_DATAGRAM);
    if protocol == Protocol::Udp && encoded.len() > room {
        return reply.truncate().to_vec().ok();
    }
    Some(encoded)
}

async fn look_up(
    run: &Run,
    origin: &Origin,
    question: &Query,
    reply: &mut Message,
) -> ResponseCode {
    if let Some(record) = known_address(run, question) {
        reply.add_answer(record);
        return ResponseCode::NoError;
    }
    let name = question.name.to_lowercase();
    let host = &host_of(question);
    let resource = |addresses| Resource::Name { host: host.to_owned(), addresses };
    let mut pending = run.decide(origin, Action::Resolve, resource(Vec::new()));
    // A label can hold any byte, even a dot, and so pass for a name that a rule permits.
    if name.is_root() || !name.iter().all(host::is_label) {
        pending = pending.by_builtin(Builtin::Unreadable, Verdict::Deny);
    }
    if pending.decision.verdict == Verdict::Deny {
        return record_failure(run, &pending, ResponseCode::NXDomain);
    }
    if !FORWARDED.contains(&question.query_type) {
        return ResponseCode::NoError;
    }
    let Some(found) = run.upstream.ask(&Query::query(name.clone(), question.query_type)).await
    else {
        return record_failure(run, &pending, ResponseCode::ServFail);
    };
    let (aliases, mut records) = follow_aliases(&name, question.query_type, &found.answers);
    let any_found = !records.is_empty();
    records.retain(|record| address(record).is_none_or(|ip| run.bind(ip, host).is_ok()));
    pending.decision.resource = resource(records.iter().filter_map(address).collect());
    if any_found && records.is_empty() {
        let full = pending.by_builtin(Builtin::Limit, Verdict::Deny);
        return record_failure(run, &full, ResponseCode::ServFail);
    }
    if run.enact(&pending).is_err() {
        return ResponseCode::ServFail;
    }
    for mut record in aliases.into_iter().chain(records) {
        if record.name == name {
            // Some clients vary the case of a name, and expect it back.
            record.name = question.name.clone();
        }
        reply.add_answer(record);
    }
    // Says how long a negative answer may be cached.
    let zone = found.authorities.into_iter().find(|record| record.record_type() == RecordType::SOA);
    reply.add_authorities(zone);
    found.metadata.response_code
}

fn host_of(question: &Query) -> String {
    let text = question.name.to_lowercase().to_ascii();
    text.strip_suffix('.').unwrap_or(&text).to_owned()
}

/// Records the refusal of a message that is no ordinary query.
pub(super) fn record_unreadable(run: &Run, origin: &Origin, question: Option<&Query>) {
    let host = question.map(host_of).unwrap_or_default();
    let pending = run.decide(origin, Action::Resolve, Resource::Name { host, addresses: vec![] });
    let _ = run.enact(&pending.by_builtin(Builtin::Unreadable, Verdict::Deny));
}

/// Records a lookup that fails whether or not it can be recorded.
fn record_failure(run: &Run, pending: &Pending, code: ResponseCode) -> ResponseCode {
    let _ = run.enact(pending);
    code
}

/// Answers a reverse lookup of a bound address, which many tools make only to print it.
fn known_address(run: &Run, question: &Query) -> Option<Record> {
    let network = question.name.parse_arpa_name().ok()?;
    if question.query_type != RecordType::PTR || network.prefix_len() != network.max_prefix_len() {
        return None;
    }
    let name = Name::from_ascii(format!("{}.", run.names_of(network.addr()).last()?)).ok()?;
    Some(Record::from_rdata(question.name.clone(), 0, RData::PTR(PTR(name))))
}

/// The CNAME chain from `name`, and the records of type `wanted` at its end. Any others in
/// `answers` are about names that the run did not ask for.
fn follow_aliases<'a>(
    mut name: &'a Name,
    wanted: RecordType,
    answers: &'a [Record],
) -> (Vec<Record>, Vec<Record>) {
    let mut aliases = Vec::new();
    while wanted != RecordType::CNAME && aliases.len() < MAX_ALIASES {
        let next = answers.iter().find_map(|record| match &record.data {
            RData::CNAME(target) if record.name == *name => Some((record, &target.0)),
            _ => None,
        });
        let Some((alias, target)) = next else { break };
        aliases.push(alias.clone());
        name = target;
    }
    let at_end = |record: &&Record| record.name == *name && record.record_type() == wanted;
    (aliases, answers.iter().filter(at_end).cloned().collect())
}

fn address(record: &Record) -> Option<IpAddr> {
    record.data.ip_addr().map(|address| address.to_canonical())
}
