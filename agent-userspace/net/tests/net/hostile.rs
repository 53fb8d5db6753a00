//! Malformed input and slow clients.

use std::io::{Read, Write};
use std::net::Shutdown;

use fastrand::Rng;
use hickory_proto::rr::RecordType;

use crate::client::Http;
use crate::fixture::{BY_NAME, Fixture, KEY, connect, query};
use crate::fuzzing::{pick, rounds};

const API: &str = "api.example.test";
const REQUEST: &str = "POST /a/%2e./echo?q=1 HTTP/1.1\r\nHost: api.example.test\r\n\
    Authorization: Basic bWU6eW91\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n";
const HTTP2: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\
    \0\0\x15\x01\x05\0\0\0\x01\x82\x86\x84\x01\x10api.example.test";

fn mutate(random: &mut Rng, valid: &[u8]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        match random.u8(..5) {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, random.u8(..)),
            2 => bytes.extend_from_within(at..),
            3 => bytes[at] = pick(random, &[0, 0x3f, 0xc0, 0xff, b'\n', b'%']),
            _ => bytes[at] = random.u8(..),
        }
    }
    bytes
}

/// A panic would end one task, and go unnoticed but for this.
fn watch_for_panics() -> std::sync::mpsc::Receiver<String> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let earlier = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() == Some("cerco-net") {
            let _ = sender.send(panic.to_string());
        }
        earlier(panic);
    }));
    receiver
}

fn assert_working(fixture: &Fixture) {
    let header = format!("X-Api-Key: {}", fixture.placeholder);
    assert_eq!(fixture.https(API).ask("GET /", API, &[&header]).body, "ok");
    assert!(fixture.web.seen().iter().any(|seen| seen.header("x-api-key") == KEY));
}

#[test]
fn fuzz_malformed_input_breaks_only_its_own_connection() {
    let (fixture, panics) = (Fixture::with(&[BY_NAME], API, ""), watch_for_panics());
    let lookup = query(API, RecordType::A).to_vec().unwrap();
    rounds(30, |random| {
        let socket = fixture.dns_socket();
        (0..30).for_each(|_| drop(socket.send(&mutate(random, &lookup))));
        assert_eq!(fixture.look_up(API).answers.len(), 1);
    });
    let framed = [&(lookup.len() as u16).to_be_bytes(), &lookup[..]].concat();
    let mut hello = Vec::new();
    let tls = rustls::ClientConnection::new(fixture.trust().into(), API.try_into().unwrap());
    tls.unwrap().write_tls(&mut hello).unwrap();
    rounds(100, |random| {
        let to_proxy =
            [&hello, REQUEST.as_bytes(), HTTP2].map(|valid| (fixture.connect(API), valid));
        let to_resolver = (connect(fixture.network.dns_port()), &framed[..]);
        for (mut stream, valid) in to_proxy.into_iter().chain([to_resolver]) {
            let _ = stream.write_all(&mutate(random, valid));
            let _ = stream.shutdown(Shutdown::Write);
            Http::new(stream).rest();
        }
        let mut within_tls = fixture.https(API);
        within_tls.write(mutate(random, REQUEST.as_bytes()));
        let _ = within_tls.0.get_ref().sock.shutdown(Shutdown::Write);
        within_tls.rest();
    });
    assert_eq!(panics.try_iter().collect::<Vec<_>>(), [""; 0]);
    assert_working(&fixture);
}

#[test]
fn an_endless_head_or_hello_is_cut_off() {
    let fixture = Fixture::with(&[BY_NAME], API, "");
    let record = [&[22, 3, 1, 0x40, 0, 1, 0, 0xff, 0xff], &[0; 0x4000 - 4][..]].concat();
    for (start, filler) in [(&b"GET / HTTP/1.1\r\nX: "[..], &[b'x'; 0x4000][..]), (b"", &record)] {
        let mut stream = fixture.connect(API);
        stream.write_all(start).unwrap();
        assert!((0..10_000).any(|_| stream.write_all(filler).is_err()));
    }
    assert_working(&fixture);
}

#[test]
fn slow_clients_hold_up_no_one() {
    let fixture = Fixture::with(&[BY_NAME], API, "");
    let mut stalled = Vec::new();
    for start in [&b""[..], b"\x16\x03\x01\x02", b"GET / HT"] {
        for mut stream in
            (0..30).flat_map(|_| [fixture.connect(API), connect(fixture.network.dns_port())])
        {
            let _ = stream.write_all(start);
            stalled.push(stream);
        }
    }
    let mut never_reads = fixture.https(API);
    never_reads.start("GET /bytes/1000000000000", API, &[]);
    never_reads.0.read_exact(&mut [0]).unwrap();
    assert_working(&fixture);
}
