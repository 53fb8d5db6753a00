//! The `http` action.

use cerco_test_servers::{Echo, trusting};
use http_body_util::{BodyExt, Full};
use hyper::Request;

use crate::client::{Http, block_on, handshake};
use crate::fixture::{BY_NAME, Fixture};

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
fn a_neighbour_on_the_same_address_is_not_inspected() {
    let fixture = Fixture::new(&[BY_NAME, RULES]);
    fixture.look_up(FORGE);
    let only_the_real_root = || trusting(fixture.web.root.as_bytes());
    let mut client = handshake(only_the_real_root(), DOCS, fixture.connect(DOCS)).unwrap();
    assert_eq!(client.ask("POST /", DOCS, &[]).status, 200);
    assert!(handshake(only_the_real_root(), FORGE, fixture.connect(FORGE)).is_err());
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
