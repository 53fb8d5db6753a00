//! `cerco setup` under a real systemd.

use std::path::Path;

use cerco_tests::Finish;

use super::systemd::Systemd;
use crate::setup::{Host, check_a_grant, helper, members, shows};

const SOCKET: &str = "/run/cerco/helper.sock";

/// Runs the host's commands under systemd from now on, for as long as the result lasts.
fn boot(host: &mut Host) -> Systemd {
    let systemd = Systemd::start(&host.scene);
    host.prefix = systemd.enter(&host.scene);
    systemd
}

#[test]
fn the_socket_is_installed_mended_and_removed() {
    let mut host = Host::new();
    host.setup("--yes").exited(0);
    assert_eq!(helper(), Some((0, 0o4755)));
    let _systemd = boot(&mut host);
    let ask = |script: &str| host.shell(script).finish().stdout;
    let state =
        || ask("for is in is-enabled is-active; do systemctl $is cerco-helper.socket; done");

    let plan = ["Update the helper", "| Accept=yes", "systemctl restart cerco-helper.socket"];
    shows(&host.setup("--yes").exited(0), &plan);
    assert_eq!((helper(), state().as_str()), (Some((0, 0o755)), "enabled\nactive\n"));
    assert_eq!(ask(&format!("stat -c '%a %U %F' {SOCKET}")), "666 root socket\n");
    shows(&host.setup("").exited(0), &["nothing to change"]);

    host.shell("systemctl stop cerco-helper.socket").succeed();
    let mended = host.setup("--yes").exited(0);
    assert!(!mended.stdout.contains("write "), "{}", mended.stdout);
    assert_eq!(state(), "enabled\nactive\n");

    let edit =
        "sed -i s/=1100/=1/ /etc/systemd/system/cerco-helper.socket; systemctl daemon-reload";
    host.shell(edit).succeed();
    shows(&host.setup("--yes").exited(0), &["Update the unit cerco-helper.socket"]);
    assert_eq!(ask("systemctl show --value -p MaxConnections cerco-helper.socket"), "1100\n");

    host.setup("--remove --yes").exited(0);
    assert_eq!((helper(), members()), (None, None));
    assert_eq!(ask("find /etc/systemd/system -name 'cerco*'"), "");
    assert_eq!(ask("systemctl is-active cerco-helper.socket"), "inactive\n");
    assert!(!Path::new(SOCKET).exists());
}

#[test]
fn a_granted_user_runs_without_sudo() {
    let mut host = Host::new();
    let _systemd = boot(&mut host);
    check_a_grant(&host);
}
