//! Connections that only a name permits.

use std::net::Shutdown;
use std::time::Duration;

use cerco_test_servers::Echo;

use crate::client::{Http, handshake};
use crate::fixture::{BY_NAME, Fixture};

const API: &str = "api.example.test";
const DOCS: &str = "docs.example.test";

const MARKS: &str = r#"
@id("docs") @mark("untrusted")
permit (principal, action == Action::"connect", resource)
when { resource.host == "docs.example.test" };

@id("customers") @mark("private")
permit (principal, action == Action::"read", resource in Path::"./customers");

@id("trifecta")
forbid (principal, action == Action::"connect", resource)
when { context.marks.containsAll(["private", "untrusted"]) }
unless { resource.host == "api.example.test" };
"#;

#[test]
fn tls_to_a_permitted_name_is_relayed_untouched() {
    let fixture = Fixture::new(&[BY_NAME]);
    assert!(fixture.network.ca_bundle().is_none());
    let answer = fixture.https(API).ask("GET /bytes/3000000", API, &[]);
    assert_eq!(answer.body.len(), 3_000_000);
    assert_eq!(fixture.proxy_events(), [""; 0]);
}

#[test]
fn tls_for_a_second_site_or_for_none_is_refused() {
    let fixture = Fixture::new(&[BY_NAME]);
    let refusal = handshake(fixture.trust(), "other.test", fixture.connect(API)).err().unwrap();
    assert!(refusal.to_string().contains("AccessDenied"), "{refusal}");
    let mut nameless = fixture.trust();
    nameless.enable_sni = false;
    assert!(handshake(nameless, "other.test", fixture.connect(API)).is_err());
    assert_eq!(
        fixture.proxy_events(),
        [r#"deny connect "other.test" []"#, r#"deny connect "" []"#]
    );
}

#[test]
fn a_hello_in_many_records_is_still_read() {
    let fixture = Fixture::new(&[BY_NAME]);
    for (name, first_reply) in [(API, 22), ("other.test", 21)] {
        let tls = rustls::ClientConnection::new(fixture.trust().into(), name.try_into().unwrap());
        let (mut hello, mut client) = (Vec::new(), fixture.http(API));
        tls.unwrap().write_tls(&mut hello).unwrap();
        for piece in hello[5..].chunks(7) {
            client.write([&[22, 3, 1, 0, piece.len() as u8], piece].concat());
        }
        assert_eq!(client.bytes(1), [first_reply]);
    }
}

const UNREADABLE: &str = r#"deny connect "api.example.test" [builtin:unreadable]"#;

#[test]
fn a_request_that_cannot_be_parsed_is_an_event() {
    let fixture = Fixture::new(&[BY_NAME]);
    let mut client = fixture.http(API);
    client.write("GET / HTTP/1.1\r\nno header\r\n\r\n");
    assert!(client.rest().starts_with("HTTP/1.1 400"));
    // The resolver is on the same thread, so by its answer the connection has been dealt with.
    fixture.look_up(API);
    assert_eq!(fixture.proxy_events(), [UNREADABLE]);
}

#[test]
fn blank_lines_may_fill_a_body_but_not_the_wait_for_a_request() {
    let (fixture, blank) = (Fixture::new(&[BY_NAME]), "\r\n".repeat(50_000));
    let mut client = fixture.http(API);
    client.write("\r\n");
    client.start("POST /", API, &["Content-Length: 100000"]);
    client.write(&blank);
    assert_eq!(client.answer().status, 200);
    client.write(&blank[..1000]);
    assert_eq!(client.rest(), "");
    assert_eq!(fixture.proxy_events(), [UNREADABLE]);
}

#[test]
fn every_request_on_a_plain_connection_is_checked() {
    let fixture = Fixture::new(&[BY_NAME]);
    let mut client = fixture.http(API);
    assert_eq!(client.ask("GET /a/../b", "API.example.test.:80", &[]).body, "ok");
    for host in ["other.test", "127.0.0.1"] {
        assert_eq!(client.ask("GET /", host, &[]).status, 403);
    }
    assert_eq!(client.ask("GET http://other.test/", API, &[]).status, 400);
    assert_eq!(client.ask("GET /", API, &["Host: other.test"]).status, 400);
    assert_eq!(client.ask("GET /", "other.test@api.example.test", &[]).status, 400);
    assert_eq!(client.ask("GET /", DOCS, &[]).status, 200);
    let targets = Vec::from_iter(fixture.web.seen().into_iter().map(|seen| seen.target));
    assert_eq!(targets, ["/a/../b", "/"]);
    let expected = [
        r#"deny connect "other.test" []"#,
        r#"deny connect "" []"#,
        UNREADABLE,
        UNREADABLE,
        UNREADABLE,
        r#"allow connect "docs.example.test" [sites]"#,
    ];
    assert_eq!(fixture.proxy_events(), expected);
}

#[test]
fn an_old_client_that_names_no_host_reaches_the_one_it_looked_up() {
    let fixture = Fixture::new(&[BY_NAME]);
    let mut client = fixture.http(API);
    client.write("GET / HTTP/1.0\r\n\r\n");
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert!(client.rest().ends_with("\r\n\r\nok"));
    assert_eq!(fixture.web.last().header("host"), API);
}

#[test]
fn no_request_is_smuggled_past_the_check() {
    let fixture = Fixture::new(&[BY_NAME]);
    let echo = Echo::start("127.0.0.1:0");
    let mut client = Http::new(fixture.connect_to(API, echo.address));
    let headers = [
        "Connection: Upgrade, Host, keep-alive",
        "Upgrade: h2c",
        "Content-Length: 3",
        "Transfer-Encoding: Chunked",
    ];
    client.start("POST /", API, &headers);
    client.write("0\r\n\r\n");
    client.rest();
    let sent = echo.received().to_ascii_lowercase();
    assert!(sent.contains("connection: keep-alive\r\n"), "{sent}");
    assert!(!sent.contains("upgrade") && !sent.contains("content-length"), "{sent}");
}

#[test]
fn other_protocols_pass_whoever_speaks_first() {
    let fixture = Fixture::new(&[BY_NAME]);
    let echo = Echo::greeting("127.0.0.1:0", "220 ready\r\n");
    let mut client = Http::new(fixture.connect_to(API, echo.address));
    assert_eq!(client.line(), "220 ready\r\n");
    let mut eager = Http::new(fixture.connect_to(API, echo.address));
    eager.write("SSH-2.0-client\r\nsee http://later.test\r\n");
    eager.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(eager.rest(), "220 ready\r\nSSH-2.0-client\r\nsee http://later.test\r\n");
    // Waiting for the greeting is no way round the check.
    client.start("GET /", "other.test", &[]);
    assert_eq!(client.rest(), "");
    assert!(!echo.received().contains("other.test"));
}

#[test]
fn what_a_client_sent_before_the_run_ended_still_arrives() {
    let (fixture, echo) = (Fixture::new(&[BY_NAME]), Echo::start("127.0.0.1:0"));
    // It could be the start of a request, so the proxy waits for more.
    let mut client = Http::new(fixture.connect_to(API, echo.address));
    client.write("BYE");
    fixture.look_up(API);
    drop(fixture);
    assert_eq!(client.bytes(3), b"BYE");
}

#[test]
fn http_in_disguise_is_not_relayed() {
    let fixture = Fixture::new(&[BY_NAME]);
    for start in ["\r\n\r\n", "get", "G"] {
        let mut client = fixture.http(API);
        client.write(start);
        std::thread::sleep(Duration::from_millis(50));
        client.write("ET / HTTP/1.1\r\nHost: other.test\r\nConnection: close\r\n\r\n");
        assert!(!client.rest().contains("200 OK"));
    }
    assert_eq!(fixture.web.seen().len(), 0);
    assert_eq!(fixture.proxy_events().len(), 3);
}

#[test]
fn a_server_name_gains_its_marks_and_is_cut_by_later_ones() {
    let fixture = Fixture::new(&[BY_NAME, MARKS]);
    // The kernel knows this connection as one to the API, which the marks never forbid.
    let mut docs = handshake(fixture.trust(), DOCS, fixture.connect(API)).unwrap();
    assert_eq!(docs.ask("GET /", DOCS, &[]).status, 200);
    let mut api = fixture.https(API);
    fixture.mark("private");
    docs.start("GET /leak", DOCS, &[]);
    assert_eq!(docs.rest(), "");
    assert_eq!(api.ask("GET /", API, &[]).status, 200);
    assert!(fixture.web.seen().iter().all(|seen| seen.target == "/"));
    assert_eq!(fixture.proxy_events()[1..], [r#"deny connect "docs.example.test" [trifecta]"#]);
    assert_eq!(fixture.look_up(DOCS).answers.len(), 0);
}

#[test]
fn audit_mode_lets_a_second_site_through() {
    let fixture = Fixture::new(&[BY_NAME]);
    fixture.kernel().audit = true;
    let mut client = handshake(fixture.trust(), "other.test", fixture.connect(API)).unwrap();
    assert_eq!(client.ask("GET /", "other.test", &[]).status, 200);
    assert_eq!(fixture.proxy_events(), [r#"would-deny connect "other.test" []"#]);
}
