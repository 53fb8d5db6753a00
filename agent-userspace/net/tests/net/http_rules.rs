//! The `http` action.

use cerco_test_servers::{Echo, trusting};
use http_body_util::{BodyExt, Full};
use hyper::Request;

use crate::client::{Http, block_on, handshake};
use crate::fixture::{BY_NAME, Fixture, policy};

const FORGE: &str = "forge.example.test";
const DOCS: &str = "docs.example.test";

const RULES: &str = r#"
@id("read-only") @reason("The forge is for reading.")
forbid (principal, action == Action::"http", resource)
when { resource.host == "forge.example.test" && ["POST", "DELETE"].contains(resource.method) };

@id("no-admin")
forbid (principal, action == Action::"http", resource)
when { resource.host == "forge.example.test" && (resource.urlPath like "/admin*" || resource.query like "*sudo=*") };
"#;

#[test]
fn a_denied_request_gets_a_403_that_names_the_rule() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    let mut client = fixture.https(FORGE);
    client.start("POST /merge", FORGE, &["Content-Length: 500000"]);
    client.write(vec![0; 500_000]);
    let answer = client.answer();
    assert_eq!(answer.status, 403);
    assert_eq!(answer.body, "cerco: denied by read-only: The forge is for reading.\n");
    assert_eq!(client.ask("GET /issues", FORGE, &[]).body, "ok");
    assert_eq!(fixture.http(FORGE).ask("DELETE /x", FORGE, &[]).status, 403);
    assert_eq!(fixture.web.seen().len(), 1);
    let expected = [
        "deny http POST https://forge.example.test/merge [read-only]",
        "allow http GET https://forge.example.test/issues []",
        "deny http DELETE http://forge.example.test/x [read-only]",
    ];
    assert_eq!(fixture.proxy_events(), expected);
}

#[test]
fn no_spelling_of_a_request_dodges_a_rule() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    let mut client = fixture.https(FORGE);
    for line in [
        "GET //admin",
        "GET /x/../admin",
        "GET /%61dmin",
        "GET /x/%2e%2e/admin",
        "GET /x%2f..%2fadmin",
        "GET /x/..;/admin",
        "GET /?%73udo=1",
        "GET https://forge.example.test/admin",
        "post /",
    ] {
        assert_eq!(client.ask(line, FORGE, &[]).status, 403, "{line}");
    }
    assert_eq!(client.ask("GET /admin", "FORGE.example.test.:1", &[]).status, 403);
    assert_eq!(client.ask("PUT /", FORGE, &["X-HTTP-Method-Override: delete"]).status, 403);
    assert_eq!(fixture.web.seen().len(), 0);
    assert_eq!(client.ask("GET /admin/../a%2fb?q=%61", FORGE, &[]).status, 200);
    assert_eq!(fixture.web.last().target, "/a%2Fb?q=%61");
}

#[test]
fn no_other_name_dodges_a_rule() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    assert_eq!(fixture.https(FORGE).ask("POST /", DOCS, &[]).status, 403);
    // Permitted, but never seen to resolve to this address.
    assert!(handshake(fixture.trust(), DOCS, fixture.connect(FORGE)).is_err());
    assert_eq!(fixture.http(FORGE).ask("POST /", DOCS, &[]).status, 403);
    let proxy_only = r#"deny connect "docs.example.test" [builtin:proxy-only]"#;
    assert_eq!(fixture.proxy_events(), [proxy_only; 3]);

    let mut nameless = fixture.trust();
    nameless.enable_sni = false;
    let mut client = handshake(nameless, FORGE, fixture.connect(DOCS)).unwrap();
    assert_eq!(client.ask("POST /", FORGE, &[]).status, 403);
    let mut client = handshake(fixture.trust(), FORGE, fixture.connect(DOCS)).unwrap();
    assert_eq!(client.ask("POST /", FORGE, &[]).status, 403);
    assert_eq!(fixture.web.seen().len(), 0);
}

#[test]
fn a_neighbour_is_no_front_for_a_host_with_rules_even_if_that_is_never_looked_up() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    let mut client = fixture.https(DOCS);
    assert_eq!(client.ask("POST /", DOCS, &[]).status, 200);
    for host in [FORGE, "other.test"] {
        assert_eq!(client.ask("POST /", host, &[]).status, 403);
    }
    let denials =
        [FORGE, "other.test"].map(|it| format!(r#"deny connect "{it}" [builtin:proxy-only]"#));
    assert_eq!((fixture.proxy_events(), fixture.web.seen().len()), (denials.into(), 1));
}

#[test]
fn a_neighbour_that_the_authority_was_not_made_for_is_refused() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    let later = r#"permit (principal, action == Action::"connect", resource) when { resource.host == "other.test" };"#;
    fixture.kernel().policy = policy(&[BY_NAME, RULES, later]).into();
    assert!(handshake(fixture.trust(), "other.test", fixture.connect("other.test")).is_err());
    assert_eq!(fixture.proxy_events(), [r#"deny connect "other.test" [builtin:proxy-only]"#]);
}

#[test]
fn a_host_on_another_address_is_not_inspected() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    fixture.resolver.set("forge.example.test 127.0.0.2");
    let only_the_real_root = || trusting(fixture.web.root.as_bytes());
    let mut client = handshake(only_the_real_root(), DOCS, fixture.connect(DOCS)).unwrap();
    assert_eq!(client.ask("POST /", DOCS, &[]).status, 200);
    assert!(handshake(only_the_real_root(), FORGE, fixture.connect(FORGE)).is_err());
    let refusal = format!(r#"deny connect "{FORGE}" [builtin:certificate]"#);
    assert_eq!(fixture.final_events().last(), Some(&refusal));
}

#[test]
fn malformed_http2_is_an_event() {
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    // Headers that hold only a method end their stream, and data on stream 0 the connection.
    let (headers, data) = ([0, 0, 1, 1, 5, 0, 0, 0, 1, 0x82], [0, 0, 1, 0, 0, 0, 0, 0, 0, 7]);
    let (reset, go_away) = (3, 7);
    for (frame, reaction) in [(headers, reset), (data, go_away)] {
        let fixture = Fixture::new(&[BY_NAME, RULES]);
        let mut config = fixture.trust();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let mut client = handshake(config, FORGE, fixture.connect(FORGE)).unwrap();
        client.write([PREFACE, &frame].concat());
        let mut next_kind = || {
            let header = client.bytes(9);
            client.bytes(header[2].into());
            header[3]
        };
        while next_kind() != reaction {}
        let refusal = format!(r#"deny connect "{FORGE}" [builtin:unreadable]"#);
        assert_eq!(fixture.final_events()[1..], [refusal]);
    }
}

#[test]
fn other_protocols_are_refused_unless_auditing() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    let echo = Echo::start("127.0.0.1:0");
    let ssh = || {
        let mut client = Http::new(fixture.connect_to(FORGE, echo.address));
        client.write("SSH-2.0-client\r\n");
        client
    };
    assert_eq!(ssh().rest(), "");
    let mut config = fixture.trust();
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    assert!(handshake(config, FORGE, fixture.connect(FORGE)).is_err());
    let mut within_tls = fixture.https(FORGE);
    within_tls.write("\0\0\0\x08binary\r\n\r\n");
    assert!(within_tls.rest().starts_with("HTTP/1.1 400"));
    assert_eq!(
        fixture
            .https(FORGE)
            .ask("CONNECT forge.example.test:22", "forge.example.test:22", &[])
            .status,
        400
    );
    assert_eq!(echo.received(), "");
    let rules = ["proxy-only", "proxy-only", "proxy-only", "unreadable"];
    let denials = rules.map(|rule| format!(r#"deny connect "{FORGE}" [builtin:{rule}]"#));
    assert_eq!(fixture.proxy_events(), denials);

    fixture.kernel().audit = true;
    assert_eq!(ssh().line(), "SSH-2.0-client\r\n");
    assert_eq!(fixture.https(FORGE).ask("POST /", FORGE, &[]).status, 200);
    let expected = [
        r#"would-deny connect "forge.example.test" [builtin:proxy-only]"#,
        "would-deny http POST https://forge.example.test/ [read-only]",
    ];
    assert_eq!(fixture.proxy_events(), expected);
}

#[test]
fn each_stream_of_http2_is_judged() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    block_on(async {
        let mut client = fixture.http2(FORGE).await;
        for (method, host, status) in
            [("GET", FORGE, 200), ("POST", FORGE, 403), ("POST", DOCS, 403)]
        {
            let request = Request::builder().method(method).uri(format!("https://{host}/"));
            let response =
                client.send_request(request.body(Full::default()).unwrap()).await.unwrap();
            assert_eq!(response.status(), status);
            assert!(!response.collect().await.unwrap().to_bytes().is_empty());
        }
    });
    assert!(fixture.web.seen().len() == 1 && fixture.web.last().http2);
}

#[test]
fn a_run_has_only_so_many_http2_requests_in_progress() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    block_on(async {
        // A client that takes no bytes keeps each response waiting, even the proxy's own.
        let mut waiting = Vec::new();
        for _ in 0..9 {
            let mut client = fixture.http2_with_window(FORGE, 0).await;
            for _ in 0..120 {
                let request = Request::post(format!("https://{FORGE}/")).body(Full::default());
                waiting.push(client.send_request(request.unwrap()).await.unwrap());
            }
        }
        let refused = waiting.iter().filter(|response| response.status() == 503).count();
        let events = fixture.events();
        assert_eq!(events.iter().filter(|it| it.ends_with("[builtin:limit]")).count(), refused);
        assert_eq!(waiting.len() - refused, 1024);
    });
}

#[test]
fn a_rule_for_every_host_covers_bare_addresses() {
    let everywhere = r#"
        permit (principal, action == Action::"connect", resource);
        @id("no-post") forbid (principal, action == Action::"http", resource) when { resource.method == "POST" };"#;
    let fixture = Fixture::new(&[everywhere]);
    assert_eq!(fixture.http("").ask("POST /", "127.0.0.1", &[]).status, 403);
    let mut client = handshake(fixture.trust(), "127.0.0.1", fixture.connect("")).unwrap();
    assert_eq!(client.ask("POST /", "127.0.0.1", &[]).status, 403);
    assert_eq!(fixture.https("other.test").ask("GET /", "other.test", &[]).status, 200);
}

#[test]
fn a_request_that_cannot_be_recorded_is_not_sent() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    let mut client = fixture.https(FORGE);
    fixture.kernel().trace_is_full = true;
    assert_eq!(client.ask("GET /", FORGE, &[]).status, 403);
    assert_eq!(fixture.web.seen().len(), 0);
}
