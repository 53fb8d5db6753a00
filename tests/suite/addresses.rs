//! `connect` and `listen` by address, range, port and protocol, all on loopback.

use std::net::{TcpListener, UdpSocket};

use cerco_tests::{Step, allowed, compare, denied, fails};

fn blocked(line: impl Into<String>, action: &str, endpoint: &str) -> Step {
    denied(line, action, endpoint).answers(&["EACCES", "EPERM"])
}

#[test]
fn connections_and_datagrams_are_judged_by_address_and_port() {
    compare(|scene| {
        for port in [7001, 7002, 7003] {
            scene.keep(TcpListener::bind(("::", port)).unwrap());
            scene.keep(UdpSocket::bind(("::", port)).unwrap());
        }
        scene.policy(&[r#"
            @id("range") permit (principal, action == Action::"connect", resource)
            when { (resource.ip.isInRange(ip("127.0.1.0/24")) || resource.ip == ip("::1")) && resource.port <= 7001 };
            @id("tcp-only") permit (principal, action == Action::"connect", resource)
            when { resource.port == 7003 && resource.protocol == "tcp" };"#]);
        let mut steps = Vec::new();
        for verb in ["dial stream", "send datagram", "sendmsg datagram", "sendmmsg datagram"] {
            for (address, judged_as, open) in [
                ("127.0.1.9:7001", "127.0.1.9:7001", true),
                ("[::1]:7001", "localhost:7001", true),
                ("[::ffff:127.0.1.8]:7001", "127.0.1.8:7001", true),
                ("127.0.2.9:7001", "127.0.2.9:7001", false),
                ("127.0.1.9:7002", "127.0.1.9:7002", false),
                ("[::1]:7002", "localhost:7002", false),
                ("[::ffff:127.0.2.8]:7001", "127.0.2.8:7001", false),
            ] {
                let line = format!("{verb} {address}");
                steps.push(match open {
                    true => allowed(line).recorded("connect", judged_as).by("range"),
                    false => blocked(line, "connect", judged_as),
                });
            }
        }
        let socket = "socket=socket AF_INET SOCK_STREAM 0";
        steps.extend([
            allowed("dial stream 127.0.0.1:7003")
                .recorded("connect", "localhost:7003")
                .by("tcp-only"),
            blocked("send datagram 127.0.0.1:7003", "connect", "localhost:7003"),
            allowed("udp=dial datagram 127.0.3.1:7002"),
            // Nothing stops a `write`, so there the datagram is dropped without an error.
            blocked("put $udp text", "connect", "127.0.3.1:7002")
                .on_rootless(|step| step.varying()),
            blocked("send-fast-open stream 127.0.4.1:7002", "connect", "127.0.4.1:7002"),
            blocked("dial stream 0.0.0.0:7002", "connect", "localhost:7002"),
            blocked(
                format!("{socket} ; uring worker connect $socket inet:127.0.5.1:7002 0 16"),
                "connect",
                "127.0.5.1:7002",
            )
            .beyond_portable(),
            fails("dial stream 127.0.1.9:6999", "ECONNREFUSED"),
            // Nothing listens at these, and the program is told what it would be without a guard.
            fails("dial stream 127.0.0.1:7999", "ECONNREFUSED").with_event(
                "deny",
                "connect",
                "localhost:7999",
            ),
            allowed("send datagram 127.0.0.1:7998").with_event("deny", "connect", "localhost:7998"),
        ]);
        steps
    });
}

#[test]
fn listening_is_judged_with_the_real_port() {
    compare(|scene| {
        scene.policy(&[r#"@id("local") permit (principal, action == Action::"listen", resource)
            when { resource.ip.isLoopback() && resource.port >= 8000 };"#]);
        let mut steps = Vec::new();
        for kind in ["stream", "datagram"] {
            for open in ["127.0.0.1:8000", "[::1]:8001"] {
                steps.push(
                    allowed(format!("serve {kind} {open}")).recorded("listen", open).by("local"),
                );
            }
            for closed in ["127.0.0.1:7999", "[::1]:7998", "0.0.0.0:8002", "[::]:8003"] {
                steps.push(blocked(format!("serve {kind} {closed}"), "listen", closed));
            }
        }
        steps.extend([
            allowed("serve stream 127.0.0.2:0").recorded("listen", "127.0.0.2:*").by("local"),
            allowed("occupy datagram 0.0.0.0:0"),
            blocked("serve stream 0.0.0.0:0", "listen", "0.0.0.0:*"),
            blocked("socket=socket AF_INET6 SOCK_STREAM 0 ; listen $socket 1", "listen", "[::]:*"),
        ]);
        steps
    });
}
