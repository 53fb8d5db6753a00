//! `cerco serve`, as a run sees it. `native::dashboard` has the tests in a browser.

use std::fs;

use cerco_tests::{Finish, Running, Scene, compare, eventually, refused};

/// `cerco serve`, without privileges unless the scene's user is root.
pub(crate) struct Server {
    /// `127.0.0.1:PORT`
    pub(crate) address: String,
    pub(crate) token: String,
    _process: Running,
}

impl Server {
    pub(crate) fn start(scene: &Scene) -> Self {
        let line = "exec cerco serve --listen 127.0.0.1:0 >~/url";
        let process = scene.unguarded(&["sh", "-c", line]).start();
        let printed = || fs::read_to_string(scene.path("~/url")).unwrap_or_default();
        eventually("the dashboard prints its address", || printed().ends_with('\n'));
        let url = printed();
        let (address, token) = url.trim()["http://".len()..].split_once("/?token=").unwrap();
        Self { address: address.into(), token: token.into(), _process: process }
    }
}

#[test]
fn no_run_can_connect_to_the_dashboard() {
    compare(|scene| {
        scene.option(&["--preset", "full-access"]);
        let server = Server::start(scene);
        let dial = format!("dial stream {}", server.address);
        scene.keep(server);
        vec![refused(dial, "builtin:dashboard")]
    });
}
