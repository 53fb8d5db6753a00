//! Turns one query into its reply.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use cerco_core::event::{Resource, Verdict};
use cerco_core::{Action, Builtin, Protocol};
use hickory_proto::op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::PTR;
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};

use super::find::Finder;
use super::framing::MAX_DATAGRAM;
use super::searches::{self, Lookup};
use super::upstream::{Found, absolute, address};
use crate::run::{Pending, Refusal, Run};
use crate::{Origin, host, lock};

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

/// None if `bytes` deserve no reply.
pub(super) async fn answer(
    run: &Arc<Run>,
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
    run: &Arc<Run>,
    origin: &Origin,
    question: &Query,
    reply: &mut Message,
) -> ResponseCode {
    if let Some(record) = known_address(run, question) {
        reply.add_answer(record);
        return ResponseCode::NoError;
    }
    // A label can hold any byte, even a dot, and so pass for a name that a rule permits.
    if question.name.is_root() || !question.name.iter().all(host::is_label) {
        record_unreadable(run, origin, Some(question));
        return ResponseCode::NXDomain;
    }
    let (host, kind) = (host_of(question), question.query_type);
    let found = match (Finder { run, origin }).stand_in(&host, kind) {
        Some((found, denial)) => {
            record_soon(run, &host, denial);
            found
        }
        None => resolve(run, origin, &host, kind).await,
    };
    for mut record in found.aliases.into_iter().chain(found.records) {
        if record.name == question.name {
            // Some clients vary the case of a name, and expect it back.
            record.name = question.name.clone();
        }
        reply.add_answer(record);
    }
    reply.add_authorities(found.zone);
    found.code
}

/// Looks `host` up for a client that leaves that to a proxy, just as if it had asked.
pub(crate) async fn addresses_for(
    run: &Arc<Run>,
    origin: &Origin,
    host: &str,
) -> Result<Vec<IpAddr>, Refusal> {
    let pending = Finder { run, origin }.decide(host);
    if pending.decision.verdict == Verdict::Deny {
        run.enact(&pending)?;
    }
    let addresses = resolve(run, origin, host, RecordType::A).await.addresses();
    if !addresses.is_empty() {
        return Ok(addresses);
    }
    Ok(resolve(run, origin, host, RecordType::AAAA).await.addresses())
}

/// Judges, makes and records one lookup, and binds what it finds.
async fn resolve(run: &Arc<Run>, origin: &Origin, host: &str, kind: RecordType) -> Found {
    let (finder, conf) = (Finder { run, origin }, run.upstream.conf());
    let (mut name, mut pending) = (host.to_owned(), finder.decide(host));
    // Enforcing would have taken libc on to the short name, so that is what an audit judges.
    if pending.decision.verdict == Verdict::WouldDeny && pending.lacks_only_a_permit() {
        let short = conf.stems(host).into_iter().filter(|stem| conf.is_short(stem));
        let mut judged = short.map(|stem| (finder.decide(&stem), stem));
        if let Some(permitted) = judged.find(|(pending, _)| pending.allowed()) {
            (pending, name) = permitted;
        }
    }
    let fail = |pending, code| {
        record_failure(run, &name, pending);
        Found::nothing(code)
    };
    if pending.decision.verdict == Verdict::Deny {
        return fail(pending, ResponseCode::NXDomain);
    }
    if !FORWARDED.contains(&kind) {
        return Found::nothing(ResponseCode::NoError);
    }
    let Some(mut found) = finder.find(host, kind).await else {
        return fail(pending, ResponseCode::ServFail);
    };
    if found.code == ResponseCode::NXDomain {
        record_failure(run, &name, pending);
        return Found { records: Vec::new(), ..found };
    }
    let any_found = !found.records.is_empty();
    found.records.retain(|record| address(record).is_none_or(|ip| run.bind(ip, &name).is_ok()));
    pending.decision.resource = Resource::Name { host: name.clone(), addresses: found.addresses() };
    if any_found && found.records.is_empty() {
        return fail(pending.by_builtin(Builtin::Limit, Verdict::Deny), ResponseCode::ServFail);
    }
    match record(run, &name, pending) {
        Ok(()) => found,
        Err(_) => Found::nothing(ResponseCode::ServFail),
    }
}

fn lookup(run: &Run, name: &str, pending: Pending) -> Lookup {
    let (stems, decision) = (run.upstream.conf().stems(name), pending.decision);
    Lookup { name: name.to_owned(), stems, decision, at: Instant::now() }
}

fn record(run: &Run, name: &str, pending: Pending) -> Result<(), Refusal> {
    let recorded = run.enact(&pending);
    lock(&run.searches).note(lookup(run, name, pending));
    recorded
}

/// Records a lookup that fails whether or not it can be recorded.
fn record_failure(run: &Arc<Run>, name: &str, pending: Pending) {
    let may_be_a_step = !pending.allowed() && !run.upstream.conf().stems(name).is_empty();
    if may_be_a_step {
        record_soon(run, name, pending);
    } else {
        let _ = record(run, name, pending);
    }
}

/// Records a denial, unless what the process does in the next moment says as much.
fn record_soon(run: &Arc<Run>, name: &str, pending: Pending) {
    if !lock(&run.searches).has_room() {
        let _ = record(run, name, pending);
    } else if lock(&run.searches).hold(lookup(run, name, pending)) {
        let run = run.clone();
        tokio::spawn(async move {
            tokio::time::sleep(searches::WAIT).await;
            run.record_unexplained(searches::WAIT);
        });
    }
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

/// Answers a reverse lookup of a bound address, which many tools make only to print it.
fn known_address(run: &Run, question: &Query) -> Option<Record> {
    let network = question.name.parse_arpa_name().ok()?;
    if question.query_type != RecordType::PTR || network.prefix_len() != network.max_prefix_len() {
        return None;
    }
    let name = absolute(run.names_of(network.addr()).last()?)?;
    Some(Record::from_rdata(question.name.clone(), 0, RData::PTR(PTR(name))))
}
