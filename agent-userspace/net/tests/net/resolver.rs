//! Lookups.

use std::net::{IpAddr, TcpStream, UdpSocket};

use hickory_proto::op::{Edns, Message, Query, ResponseCode};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::rdata::opt::EdnsOption;
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};

use crate::client::Http;
use crate::fixture::{BY_NAME, Fixture, PATIENCE, connect, policy, query};

fn addresses(reply: &Message) -> Vec<IpAddr> {
    reply.answers.iter().filter_map(|record| record.data.ip_addr()).collect()
}

fn bound(fixture: &Fixture) -> Vec<String> {
    let kernel = fixture.kernel();
    kernel.bound.iter().map(|((ip, name), inspected)| format!("{ip} {name} {inspected}")).collect()
}

fn ask_over_tcp(fixture: &Fixture, queries: &[Message]) -> Vec<Message> {
    let mut stream = Http::new(connect(fixture.network.dns_port()));
    for bytes in queries.iter().map(|query| query.to_vec().unwrap()) {
        stream.write([&(bytes.len() as u16).to_be_bytes(), &bytes[..]].concat());
    }
    let read = |_| {
        let length = u16::from_be_bytes(stream.bytes(2).try_into().unwrap());
        Message::from_vec(&stream.bytes(length.into())).unwrap()
    };
    queries.iter().map(read).collect()
}

#[test]
fn a_permitted_name_is_bound_and_a_denied_one_never_leaves() {
    let fixture = Fixture::new(&[BY_NAME]);
    assert_eq!(addresses(&fixture.look_up("api.example.test")), [IpAddr::from([127, 0, 0, 1])]);
    assert_eq!(fixture.look_up("other.test").metadata.response_code, ResponseCode::NXDomain);
    let over_tcp = ask_over_tcp(&fixture, &[query("other.test", RecordType::TXT)]);
    assert_eq!(over_tcp[0].metadata.response_code, ResponseCode::NXDomain);
    assert!(fixture.resolver.heard("api") && !fixture.resolver.heard("other"));
    assert_eq!(bound(&fixture), ["127.0.0.1 api.example.test false"]);
    let denial = "deny resolve other.test [] []";
    assert_eq!(
        fixture.events(),
        ["allow resolve api.example.test [127.0.0.1] [sites]", denial, denial]
    );
}

#[test]
fn the_name_asked_for_is_bound_and_no_alias_or_stray_record() {
    let fixture = Fixture::new(&[BY_NAME]);
    for entry in [
        "www.example.test a.cdn.test",
        "a.cdn.test b.cdn.test",
        "b.cdn.test 192.0.2.1 2001:db8::1 ::ffff:192.0.2.2",
    ] {
        fixture.resolver.set(entry);
    }
    fixture.resolver.add_stray("victim.example.test", "192.0.2.66");
    let reply = fixture.look_up("www.example.test");
    assert_eq!((reply.answers.len(), reply.additionals.len()), (3, 0));
    fixture.ask(&query("www.example.test", RecordType::AAAA));
    let expected = ["192.0.2.1", "192.0.2.2", "2001:db8::1"];
    assert_eq!(bound(&fixture), expected.map(|ip| format!("{ip} www.example.test false")));
}

#[test]
fn only_the_name_and_type_reach_the_upstream() {
    let fixture = Fixture::new(&[BY_NAME]);
    fixture.look_up("api.example.test");
    let mut laden = query("aPi.ExAmPlE.tEsT", RecordType::A);
    let smuggled = RData::TXT(TXT::try_new([b"smuggled".to_vec()].into_iter()).unwrap());
    let record = Record::from_rdata(Name::from_ascii("smuggled.").unwrap(), 7, smuggled);
    laden.add_answer(record.clone()).add_authority(record.clone()).add_additional(record);
    let mut edns = Edns::new();
    edns.set_dnssec_ok(true).options_mut().insert(EdnsOption::Unknown(65001, b"smuggled".into()));
    laden.set_edns(edns).metadata.checking_disabled = true;
    let ids = [1, 2, 3].map(|id| {
        laden.metadata.id = id;
        let reply = fixture.ask(&laden);
        assert_eq!(reply.metadata.id, id);
        assert_eq!(reply.queries[0].name.to_ascii(), "aPi.ExAmPlE.tEsT.");
        assert_eq!(reply.answers[0].name.to_ascii(), "aPi.ExAmPlE.tEsT.");
        id.to_be_bytes()
    });
    let queries = fixture.resolver.queries();
    assert!(queries.iter().all(|query| query[2..] == queries[0][2..]));
    assert!(queries[1..].iter().zip(ids).any(|(query, id)| query[..2] != id));
}

#[test]
fn odd_questions_are_answered_here() {
    let fixture = Fixture::new(&[BY_NAME]);
    let code = |message: &Message| fixture.ask(message).metadata.response_code;
    for kind in [RecordType::HTTPS, RecordType::ANY, RecordType::AXFR, RecordType::Unknown(4242)] {
        assert_eq!(code(&query("api.example.test", kind)), ResponseCode::NoError);
    }
    let mut other_class = query("api.example.test", RecordType::A);
    other_class.queries[0].query_class = DNSClass::CH;
    assert_eq!(code(&other_class), ResponseCode::NotImp);
    let mut two = query("api.example.test", RecordType::A);
    two.add_queries(query("other.test", RecordType::A).queries);
    assert_eq!(code(&two), ResponseCode::FormErr);
    // As text this ends in ".example.test", but its zone is `test`.
    let dotted = Name::from_labels([&b"data.example"[..], b"test"]).unwrap();
    let mut disguised = Message::query();
    disguised.add_query(Query::query(dotted, RecordType::A));
    assert_eq!(code(&disguised), ResponseCode::NXDomain);
    assert_eq!(code(&query("other.test", RecordType::HTTPS)), ResponseCode::NXDomain);
    let socket = fixture.dns_socket();
    socket.send(b"no query").and_then(|_| socket.recv(&mut [0; 512])).unwrap();
    assert_eq!(fixture.resolver.queries().len(), 0);
    let unreadable = |name| format!("deny resolve {name} [] [builtin:unreadable]");
    let expected = [
        unreadable("api.example.test"),
        unreadable("api.example.test"),
        unreadable("data\\.example.test"),
        "deny resolve other.test [] []".into(),
        unreadable(""),
    ];
    assert_eq!(fixture.events(), expected);
}

/// Left alone, each 64 of them would hold it up for ten seconds, which is beyond its patience.
#[test]
fn idle_connections_make_room_for_a_query() {
    let fixture = Fixture::new(&[BY_NAME]);
    let _idle = Vec::from_iter((0..7 * 64).map(|_| connect(fixture.network.dns_port())));
    let replies = ask_over_tcp(&fixture, &[query("api.example.test", RecordType::A)]);
    assert_eq!(addresses(&replies[0]).len(), 1);
}

#[test]
fn a_reverse_lookup_of_a_bound_address_stays_here() {
    let fixture = Fixture::new(&[BY_NAME]);
    fixture.look_up("api.example.test");
    let reply = fixture.ask(&query("1.0.0.127.in-addr.arpa", RecordType::PTR));
    assert_eq!(reply.answers[0].data.to_string(), "api.example.test.");
    assert!(fixture.ask(&query("2.0.0.127.in-addr.arpa", RecordType::PTR)).answers.is_empty());
    assert!(!fixture.resolver.heard("arpa"));
}

#[test]
fn a_long_answer_goes_over_tcp_on_both_sides() {
    let fixture = Fixture::new(&[BY_NAME]);
    let many: String = (1..=200).map(|last| format!(" 192.0.2.{last}")).collect();
    fixture.resolver.set(&format!("big.example.test{many}"));
    assert!(fixture.look_up("big.example.test").metadata.truncation);
    let queries = ["big.example.test", "api.example.test"].map(|name| query(name, RecordType::A));
    let replies = ask_over_tcp(&fixture, &queries);
    assert_eq!((addresses(&replies[0]).len(), addresses(&replies[1]).len()), (200, 1));
    assert_eq!(bound(&fixture).len(), 201);
}

#[test]
fn an_address_that_cannot_be_bound_or_recorded_is_not_given_out() {
    let fixture = Fixture::new(&[BY_NAME]);
    fixture.kernel().room_for_bindings = 0;
    let reply = fixture.look_up("api.example.test");
    assert_eq!((reply.metadata.response_code, reply.answers.len()), (ResponseCode::ServFail, 0));
    assert_eq!(fixture.events(), ["deny resolve api.example.test [] [builtin:limit]"]);
    fixture.kernel().room_for_bindings = 9;
    fixture.kernel().trace_is_full = true;
    assert!(fixture.look_up("api.example.test").answers.is_empty());
}

#[test]
fn audit_mode_answers_and_records() {
    let fixture = Fixture::new(&[BY_NAME]);
    fixture.kernel().audit = true;
    assert_eq!(addresses(&fixture.look_up("other.test")).len(), 1);
    assert_eq!(fixture.events(), ["would-deny resolve other.test [127.0.0.1] []"]);
}

#[test]
fn both_address_families_are_served() {
    let fixture = Fixture::new(&[BY_NAME]);
    let socket = UdpSocket::bind("[::1]:0");
    for port in [fixture.network.dns_port(), fixture.network.proxy_port()] {
        assert_eq!(TcpStream::connect(("::1", port)).is_ok(), socket.is_ok());
    }
    for socket in socket.into_iter().chain([fixture.dns_socket()]) {
        let bytes = query("api.example.test", RecordType::A).to_vec().unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
            .send_to(&bytes, (socket.local_addr().unwrap().ip(), fixture.network.dns_port()))
            .unwrap();
        assert!(socket.recv(&mut [0; 512]).unwrap() > bytes.len());
    }
}

#[test]
fn strangers_are_dropped() {
    let fixture = Fixture::new(&[BY_NAME]);
    fixture.kernel().origin = None;
    for port in [fixture.network.dns_port(), fixture.network.proxy_port()] {
        assert_eq!(Http::new(connect(port)).rest(), "");
    }
}

#[test]
fn the_hosts_file_is_bound_and_a_reload_rebinds() {
    let rule = |host: &str| {
        format!(
            r#"forbid (principal, action == Action::"http", resource) when {{ resource.host == "{host}" }};"#
        )
    };
    let hosts = "# comment\n192.0.2.5 DB.lan. db # old\n0.0.0.0 blocked\n::1 localhost\nnonsense\n";
    let fixture = Fixture::with(&[BY_NAME, &rule("db.lan")], "", hosts);
    assert_eq!(
        bound(&fixture),
        ["192.0.2.5 db false", "192.0.2.5 db.lan true", "::1 localhost false"]
    );
    let refusal = fixture.network.check_policy(&policy(&[&rule("db")])).unwrap_err();
    assert!(refusal.to_string().contains("http rules for db,"));
    fixture.network.check_policy(&policy(&[&rule("admin.db.lan")])).unwrap();
    fixture.kernel().policy = policy(&[BY_NAME]).into();
    fixture.network.rebind().unwrap();
    assert_eq!(bound(&fixture)[1], "192.0.2.5 db.lan false");
}
