//! Connections through a corporate proxy.

use std::net::{IpAddr, SocketAddr, TcpStream};

use cerco_net::{ResolvConf, Secrets, child_environment};
use cerco_test_servers::{Echo, Gateway};
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;

use crate::client::{Http, handshake};
use crate::fixture::{BY_NAME, Fixture, KEY, query, variables};

const API: &str = "api.example.test";
const DOCS: &str = "docs.example.test";
const FORGE: &str = "forge.example.test";
const BLOCKED: &str = "blocked.example.test";

const NO_DELETE: &str = r#"@id("no-delete") forbid (principal, action == Action::"http", resource)
when { resource.host == "forge.example.test" && resource.method == "DELETE" };"#;
const EVERYWHERE: &str = r#"permit (principal, action == Action::"connect", resource);"#;

/// A network in which only the proxy can look up outside names.
struct Office {
    run: Fixture,
    gateway: Gateway,
}

impl Office {
    fn new(rules: &[&str]) -> Self {
        Self::with(rules, &format!("http://{}", Gateway::LOGIN), "")
    }

    /// `start` is the proxy's URL up to the `@`. [`API`] has a secret.
    fn with(rules: &[&str], start: &str, no_proxy: &str) -> Self {
        let gateway = Gateway::start("127.0.0.1:0", "127.0.0.1");
        let url = format!("{start}@proxy.corp.test:{}", gateway.address.port());
        // A company's authority is often named for one tool only.
        let root = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&root, &gateway.root).unwrap();
        let root = root.path().to_str().unwrap();
        let caller = [("all_proxy", &*url), ("no_proxy", no_proxy), ("NODE_EXTRA_CA_CERTS", root)];
        let run = Fixture::start(rules, API, "", &["proxy.corp.test"], &caller);
        Self { run, gateway }
    }

    fn address_of(&self, name: &str) -> IpAddr {
        self.run.look_up(name).answers[0].data.ip_addr().unwrap()
    }

    fn connect(&self, name: &str, port: u16) -> TcpStream {
        self.run.connect_to(name, SocketAddr::new(self.address_of(name), port))
    }

    fn port(&self) -> u16 {
        self.run.web.address.port()
    }

    fn https(&self, name: &str) -> std::io::Result<Http<crate::client::Tls>> {
        handshake(self.run.trust(), name, self.connect(name, self.port()))
    }

    fn http(&self, name: &str) -> Http<TcpStream> {
        Http::new(self.connect(name, self.port()))
    }

    /// As a client whose settings name the proxy.
    fn to_proxy(&self) -> Http<TcpStream> {
        Http::new(self.run.connect_to("", self.gateway.address))
    }

    /// What the proxy was asked for, without the web server's port.
    fn asked(&self) -> Vec<String> {
        let port = format!(":{}", self.port());
        self.gateway.asked().iter().map(|line| line.replace(&port, "")).collect()
    }
}

#[test]
fn names_secrets_and_http_rules_work_through_each_kind_of_proxy() {
    for (scheme, verb) in [("http", "CONNECT"), ("https", "CONNECT"), ("socks5h", "SOCKS")] {
        let office =
            Office::with(&[BY_NAME, NO_DELETE], &format!("{scheme}://{}", Gateway::LOGIN), "");
        let key = format!("X-Api-Key: {}", office.run.placeholder);
        let download = office.https(DOCS).unwrap().ask("GET /bytes/300000", DOCS, &[]);
        assert_eq!(download.body.len(), 300_000);
        assert_eq!(office.https(API).unwrap().ask("GET /", API, &[&key]).status, 200);
        assert_eq!(office.run.web.last().header("x-api-key"), KEY);
        assert_eq!(office.https(FORGE).unwrap().ask("DELETE /", FORGE, &[]).status, 403);
        assert!(handshake(office.run.trust(), "other.test", office.connect(DOCS, 443)).is_err());
        assert_eq!(office.asked(), [DOCS, API, FORGE].map(|name| format!("{verb} {name}")));

        assert_eq!(office.http(DOCS).ask("GET /a?b", DOCS, &[]).body, "ok");
        let plain = if verb == "SOCKS" {
            "SOCKS docs.example.test"
        } else {
            "GET http://docs.example.test/a?b"
        };
        assert_eq!(office.asked(), [plain]);
        let expected = [
            "allow http GET https://api.example.test/ []",
            "deny http DELETE https://forge.example.test/ [no-delete]",
            r#"deny connect "other.test" []"#,
        ];
        assert_eq!(office.run.proxy_events(), expected);
    }
}

#[test]
fn other_protocols_are_tunnelled_whoever_speaks_first() {
    let (office, echo) = (Office::new(&[BY_NAME]), Echo::greeting("127.0.0.1:0", "220 ready\r\n"));
    let port = echo.address.port();
    assert_eq!(Http::new(office.connect(DOCS, port)).line(), "220 ready\r\n");
    let mut eager = Http::new(office.connect(DOCS, port));
    eager.write("\0 mongodb://db\n");
    assert_eq!([eager.line(), eager.line()], ["220 ready\r\n", "\0 mongodb://db\n"]);
    assert_eq!(office.asked(), vec![format!("CONNECT {DOCS}:{port}"); 2]);
}

#[test]
fn a_stand_in_is_given_only_where_this_machine_knows_no_address() {
    let office = Office::with(&[EVERYWHERE], "http://", "inside.example.test");
    let (run, code) = (&office.run, |name| office.run.look_up(name).metadata.response_code);
    let [api, docs, again] = [API, DOCS, API].map(|name| office.address_of(name).to_string());
    assert_eq!([&*api, &docs, &again], ["198.19.0.1", "198.19.0.2", "198.19.0.1"]);
    let six = run.ask(&query(API, RecordType::AAAA));
    assert_eq!((six.metadata.response_code, six.answers.len()), (ResponseCode::NoError, 0));

    // Rules on addresses get to see these.
    run.resolver.set("wiki.example.test 10.0.0.7");
    run.resolver.set("six.example.test fd00::7");
    assert_eq!(office.address_of("wiki.example.test").to_string(), "10.0.0.7");
    assert!(run.look_up("six.example.test").answers.is_empty());
    // A proxy would take these for its own places.
    for name in ["a.inside.example.test", "wiki", "a.localhost", "10.0.0.7", "0xa.7"] {
        assert_eq!(code(name), ResponseCode::NXDomain, "{name}");
    }
    run.resolver.set("db.inside.example.test 10.0.0.8");
    run.look_up("db.inside.example.test");
    let bound = run.kernel().bound.clone();
    let unsteered =
        bound.iter().filter(|(_, is_steered)| !**is_steered).map(|((_, name), _)| &**name);
    assert_eq!(Vec::from_iter(unsteered), ["db.inside.example.test"]);
    assert!(bound[&(office.gateway.address.ip(), String::new())]);
}

#[test]
fn no_stand_in_cuts_a_search_short() {
    let office = Office::new(&[EVERYWHERE]);
    office.run.network.follow(ResolvConf::parse("search a.test b.test"));
    office.run.resolver.set("db.b.test 10.0.0.7");
    for name in ["db.a.test", "api.example.test.a.test"] {
        assert_eq!(office.run.look_up(name).metadata.response_code, ResponseCode::NXDomain);
    }
    assert_eq!(office.address_of("www.a.test").to_string(), "198.19.0.1");
}

#[test]
fn no_proxy_is_followed_by_name_address_and_port() {
    let start = format!("http://{}", Gateway::LOGIN);
    for (list, is_direct) in [
        (".example.test", true),
        ("127.0.0.0/8", true),
        ("*", true),
        ("docs.example.test:1", false),
    ] {
        let office = Office::with(&[BY_NAME], &start, list);
        office.run.resolver.set("docs.example.test 127.0.0.1");
        assert_eq!(office.https(DOCS).unwrap().ask("GET /", DOCS, &[]).status, 200);
        assert_eq!(office.asked().is_empty(), is_direct, "{list}");
    }
}

#[test]
fn the_proxy_is_asked_only_for_where_the_client_was_going() {
    let office = Office::new(&[EVERYWHERE, NO_DELETE]);
    let bare = SocketAddr::new([192, 0, 2, 7].into(), office.port());
    handshake(office.run.trust(), DOCS, office.run.connect_to("", bare)).unwrap();
    handshake(office.run.trust(), "other.test", office.connect(DOCS, office.port())).unwrap();
    assert_eq!(office.http(DOCS).ask("GET /", "10.0.0.7", &[]).status, 200);
    // The proxy would deliver this to the forge, whatever `Host` says.
    assert_eq!(office.http(FORGE).ask("DELETE /", DOCS, &[]).status, 403);
    let expected =
        ["CONNECT 192.0.2.7", "CONNECT docs.example.test", "GET http://docs.example.test/"];
    assert_eq!(office.asked(), expected);
}

#[test]
fn a_refusal_is_explained_and_recorded_and_shows_no_password() {
    let office = Office::with(&[BY_NAME], "http://me:wrong", "");
    for answer in
        [office.https(API).unwrap().ask("GET /", API, &[]), office.http(API).ask("GET /", API, &[])]
    {
        let said =
            "407 Proxy Authentication Required: check the user and the password in all_proxy";
        assert!(answer.status == 502 && answer.body.contains(said), "{answer:?}");
    }

    let office = Office::new(&[BY_NAME]);
    office.run.resolver.set("blocked.example.test 127.0.0.1");
    assert!(office.https(BLOCKED).err().unwrap().to_string().contains("AccessDenied"));
    let refusal = r#"deny connect "blocked.example.test" [builtin:proxy-refused]"#;
    assert_eq!(office.run.proxy_events(), [refusal]);
    let page = office.http(BLOCKED).ask("GET /", BLOCKED, &[]);
    assert!(page.status == 403 && page.body.contains("Basic ____"), "{page:?}");
    assert!(!page.body.contains(&Gateway::token()[..12]) && office.run.web.seen().is_empty());

    // A client that would never have used the proxy still gets where it could without cerco.
    let echo = Echo::greeting("127.0.0.1:0", "220 ready\r\n");
    assert_eq!(Http::new(office.connect(BLOCKED, echo.address.port())).line(), "220 ready\r\n");
}

#[test]
fn a_client_that_names_the_proxy_gets_only_what_the_policy_permits() {
    let office = Office::new(&[BY_NAME, NO_DELETE]);
    let port = office.port();
    let tunnel = |server: &str| {
        let mut client = office.to_proxy();
        (client.ask(&format!("CONNECT {server}"), server, &[]).status, client.0.into_inner())
    };
    let open = |name: &str, server_name| {
        let (status, stream) = tunnel(&format!("{name}:{port}"));
        assert_eq!(status, 200);
        handshake(office.run.trust(), server_name, stream)
    };
    assert_eq!(open(DOCS, DOCS).unwrap().ask("GET /", DOCS, &[]).status, 200);
    assert_eq!(open(FORGE, FORGE).unwrap().ask("DELETE /", FORGE, &[]).status, 403);
    assert!(open(DOCS, "other.test").is_err());
    let (docs, login) = (format!("{DOCS}:{port}"), "Proxy-Authorization: Basic b3du");
    let page = office.to_proxy().ask(&format!("GET http://{docs}/"), &docs, &[login]);
    assert!(
        page.body == "ok" && page.head.to_lowercase().contains("connection: close"),
        "{page:?}"
    );
    let expected = [
        "CONNECT docs.example.test",
        "CONNECT forge.example.test",
        "GET http://docs.example.test/",
    ];
    assert_eq!(office.asked(), expected);
    assert!(office.run.proxy_events().contains(&format!(r#"allow connect "{DOCS}" [sites]"#)));

    for server in ["other.test:443", "192.0.2.7:443", "127.0.0.1:80", "docs.example.test:53"] {
        assert_eq!(tunnel(server).0, 403, "{server}");
    }
    assert_eq!(office.to_proxy().ask("GET http://other.test/", "other.test", &[]).status, 403);
    let mut socks = office.to_proxy();
    socks.write([5, 1, 0]);
    assert!(socks.rest().starts_with("HTTP/1.1 403"));
    assert_eq!(office.asked(), [""; 0]);
    let expected = [
        "deny resolve other.test [] []",
        r#"deny connect "" []"#,
        r#"deny connect "" [builtin:proxy-only]"#,
        r#"deny connect "docs.example.test" [builtin:proxy-only]"#,
        "deny resolve other.test [] []",
        r#"deny connect "" [builtin:proxy-only]"#,
    ];
    assert_eq!(office.run.proxy_events(), expected);
}

#[test]
fn the_run_gets_none_of_the_proxys_variables_unless_asked() {
    let caller = variables(&[
        ("HTTPS_PROXY", "me:word@proxy.test:3128"),
        ("no_proxy", "a.test"),
        ("npm_config_proxy", "http://other.test:1"),
        ("npm_config_https_proxy", "http://proxy.test:3128"),
        ("MY_PROXY_URL", "proxy.test:3128"),
        ("COPY", "-x me:word@proxy.test:3128"),
        ("GOPROXY", "https://go.test"),
        ("TRUST_PROXY", "1"),
    ]);
    let names = |caller, pass| {
        let given = child_environment(caller, pass, false, &Secrets::default()).variables;
        Vec::from_iter(given.into_iter().map(|(name, _)| name))
    };
    assert_eq!(names(&caller, &[]), ["GOPROXY", "TRUST_PROXY"]);
    let pass = ["no_proxy".parse().unwrap()];
    assert_eq!(names(&caller, &pass), ["no_proxy", "GOPROXY", "TRUST_PROXY"]);
    assert_eq!(names(&caller[1..3], &[]), ["no_proxy", "npm_config_proxy"]);
}
