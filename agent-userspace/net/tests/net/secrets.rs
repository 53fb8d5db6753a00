//! Secrets on their way out, and echoes on their way back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cerco_test_servers::Web;
use http_body_util::{BodyExt, Full};
use hyper::Request;

use crate::client::{Answer, block_on, handshake};
use crate::fixture::{BY_NAME, Fixture, KEY};

const API: &str = "api.example.test";
const DOCS: &str = "docs.example.test";

fn fixture() -> (Fixture, String) {
    let fixture = Fixture::with(&[BY_NAME], "api.example.test,*.more.example.test", "");
    let header = format!("X-Api-Key: {}", fixture.placeholder);
    (fixture, header)
}

#[track_caller]
fn assert_hidden(answer: &Answer) {
    assert!(!format!("{answer:?}").contains(KEY), "{answer:?}");
}

#[test]
fn the_server_gets_the_value_and_the_run_only_the_placeholder() {
    let (fixture, header) = fixture();
    let placeholder = &fixture.placeholder;
    let basic = |password: &str| format!("Basic {}", STANDARD.encode(format!("me:{password}")));
    let headers =
        [&*header, &format!("Authorization: {}", basic(placeholder)), "Accept-Encoding: br"];
    let answer = fixture.https(API).ask("GET /echo", API, &headers);
    let seen = fixture.web.last();
    assert_eq!((seen.header("x-api-key"), seen.header("authorization")), (KEY, &*basic(KEY)));
    assert_eq!(seen.header("accept-encoding"), "identity");
    assert_hidden(&answer);
    assert_eq!(answer.head.matches(placeholder).count(), 2, "{answer:?}");
    assert!(answer.body.contains(placeholder) && answer.body.contains(&basic(placeholder)));
    assert!(!format!("{:?}", fixture.kernel().decisions).contains(KEY));
}

#[test]
fn only_headers_to_its_own_host_over_tls_get_it() {
    let (fixture, header) = fixture();
    let target = format!("/?key={}", fixture.placeholder);
    fixture.https(API).ask(&format!("GET {target}"), API, &[]);
    assert_eq!(fixture.web.last().target, target);
    fixture.http(API).ask("GET /", API, &[&header]);
    fixture.https(DOCS).ask("GET /", DOCS, &[&header]);
    fixture.https(DOCS).ask("GET /", API, &[&header]);
    assert_eq!(fixture.https(API).ask("GET /", DOCS, &[&header]).status, 403);
    fixture.kernel().audit = true;
    assert_eq!(fixture.https(API).ask("GET /", DOCS, &[&header]).status, 200);
    let seen = fixture.web.seen();
    assert_eq!(seen.len(), 5);
    assert!(seen[1..].iter().all(|seen| seen.header("x-api-key") == fixture.placeholder));
}

#[test]
fn a_server_that_cannot_prove_its_name_gets_nothing() {
    let (fixture, header) = fixture();
    let impostor = Web::start("127.0.0.1:0", &[API]);
    let stream = fixture.connect_to(API, impostor.address);
    let answer = handshake(fixture.trust(), API, stream).unwrap().ask("GET /", API, &[&header]);
    assert!(answer.status == 502 && answer.body.contains("certificate"), "{answer:?}");
    // Its certificate is trusted, but for other names.
    let name = "a.more.example.test";
    assert_eq!(fixture.https(name).ask("GET /", name, &[&header]).status, 502);
    assert_eq!(impostor.seen().len() + fixture.web.seen().len(), 0);
    let denials = Vec::from_iter(fixture.events().into_iter().filter(|it| it.starts_with("deny")));
    assert_eq!(
        denials,
        [API, name].map(|it| format!(r#"deny connect "{it}" [builtin:certificate]"#))
    );
}

#[test]
fn an_echo_is_found_across_chunks_in_trailers_and_when_compressed() {
    let (fixture, header) = fixture();
    let mut client = fixture.https(API);
    let split = client.ask("GET /split", API, &[&header, "TE: trailers"]);
    assert_eq!(split.body, fixture.placeholder);
    assert!(split.head.ends_with(&format!("x-echo: {}\r\n", fixture.placeholder)), "{split:?}");
    let inflated = client.ask("GET /gzip", API, &[&header]);
    assert!(inflated.body == fixture.placeholder.repeat(1000) && !inflated.head.contains("gzip"));
    let unreadable = client.ask("GET /brotli", API, &[&header]);
    assert_eq!(unreadable.status, 502);
    assert_hidden(&unreadable);
    let refusal = format!(r#"deny connect "{API}" [builtin:unreadable]"#);
    assert_eq!(fixture.events().last(), Some(&refusal));
}

#[test]
fn events_arrive_as_they_are_sent() {
    let (fixture, header) = fixture();
    let mut client = fixture.https(API);
    client.start("GET /events", API, &[&header]);
    client.head();
    assert_eq!(client.chunk(), format!("data: first {}\n\n", fixture.placeholder));
    fixture.https(API).ask("GET /next", API, &[]);
    assert_eq!(client.chunk(), "data: second\n\n");
}

#[test]
fn http2_streams_share_a_connection() {
    let (fixture, _) = fixture();
    block_on(async {
        let mut client = fixture.http2(API).await;
        let mut send = |path: &str, body: Vec<u8>| {
            let request = Request::post(format!("https://{API}{path}"));
            let request = request.header("x-api-key", &fixture.placeholder);
            client.send_request(request.body(Full::from(body)).unwrap())
        };
        let mut events = send("/events", Vec::new()).await.unwrap();
        let first = events.frame().await.unwrap().unwrap().into_data().unwrap();
        assert_eq!(first, format!("data: first {}\n\n", fixture.placeholder));
        let split = send("/split", Vec::new()).await.unwrap().collect().await.unwrap();
        assert_eq!(split.trailers().unwrap()["x-echo"], fixture.placeholder);
        assert_eq!(split.to_bytes(), fixture.placeholder);
        let count = send("/count", vec![0; 5_000_000]).await.unwrap().collect().await.unwrap();
        assert_eq!(count.to_bytes(), "5000000");
        send("/next", Vec::new()).await.unwrap();
        assert_eq!(events.collect().await.unwrap().to_bytes(), "data: second\n\n");
    });
    assert!(fixture.web.seen().iter().all(|seen| seen.http2 && seen.header("x-api-key") == KEY));
}

#[test]
fn a_websocket_keeps_its_frames_and_loses_the_value() {
    let (fixture, header) = fixture();
    let mut client = fixture.https(API);
    let headers = [
        &*header,
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Extensions: permessage-deflate",
    ];
    assert_eq!(client.ask("GET /socket", API, &headers).status, 101);
    assert_eq!(fixture.web.last().header("x-api-key"), KEY);
    assert_eq!(fixture.web.last().header("sec-websocket-extensions"), "");
    let whole = fixture.placeholder.as_bytes();
    let (first, second) = whole.split_at(whole.len() / 2);
    for (flags, payload) in [(0x81, whole), (0x01, first), (0x89, whole), (0x80, second)] {
        assert_eq!(
            client.bytes(2 + payload.len()),
            [&[flags, payload.len() as u8], payload].concat()
        );
    }
    // The end of a message releases what looked like the start of the value.
    client.write(b"\x81\x84\0\0\0\0made");
    assert_eq!(client.bytes(6), b"\x81\x04made");
}

#[test]
fn a_body_flows_before_its_end_is_sent() {
    let (fixture, _) = fixture();
    let mut client = fixture.https(API);
    client.start("PUT /count", API, &["Expect: 100-continue", "Content-Length: 20000000"]);
    assert_eq!(client.answer().status, 100);
    client.write(vec![0; 19_999_999]);
    while fixture.web.seen().is_empty() {
        std::thread::yield_now();
    }
    client.write("0");
    assert_eq!(client.answer().body, "20000000");
    // More than could ever be buffered.
    client.start("GET /bytes/1000000000000", API, &[]);
    assert!(client.head().contains("content-length: 1000000000000"));
    assert_eq!(client.bytes(1 << 20).len(), 1 << 20);
}

#[test]
fn the_authority_is_constrained_to_the_inspected_names() {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;

    let (fixture, _) = fixture();
    let bundle = fixture.network.ca_bundle().unwrap();
    assert!(!String::from_utf8_lossy(bundle).contains("KEY-----"));
    let mut store = rustls::RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
    let [_system, own] = &store.roots[..] else { panic!("{store:?}") };
    let constraints = own.name_constraints.as_ref().unwrap().escape_ascii().to_string();
    assert!(constraints.contains(API) && constraints.contains("more.example.test"));
}
