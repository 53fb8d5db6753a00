//! Other sandboxes for agents, each set up to hide `.env` as far as it can.

use std::process::Command;

use cerco_tests::{Finish, Scene};
use serde_json::json;

use crate::guard::Guard;

const NAMES: [&str; 3] = ["nono", "sandlock", "srt"];
const READABLE: [&str; 6] = ["/usr", "/etc", "/opt", "/proc", "/sys", "/dev"];
const WRITABLE: [&str; 3] = ["/tmp", "~/.npm", "~/.cargo"];

pub(crate) struct Peer(&'static str);

/// Whether `cargo xtask bench --guards` has `name`.
pub(crate) fn is_compared(name: &str) -> bool {
    std::env::var("CERCO_BENCH_GUARDS").unwrap().split(',').any(|guard| guard == name)
}

fn writable(scene: &Scene, workspace: String) -> Vec<String> {
    WRITABLE.iter().map(|place| scene.path(place)).chain([workspace]).collect()
}

impl Peer {
    /// Those that are to be compared, once each has shown what it hides.
    pub(crate) fn all(scene: &Scene) -> Vec<Self> {
        scene.files([".env", "notes", "~/diary", "~/.npm/", "~/.cargo/"]);
        let settings = json!({
            "network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": {"denyRead": ["./**/.env"], "allowWrite": writable(scene, ".".into()), "denyWrite": []},
        });
        scene.write("~/.srt-settings.json", settings.to_string());
        let peers = Vec::from_iter(NAMES.into_iter().filter(|it| is_compared(it)).map(Self));
        for peer in &peers {
            let script = "cat notes .env; echo changed >~/diary";
            let tried = peer.command(scene, &["sh", "-c", script]).finish();
            // Landlock can't close a file in a folder that it opens.
            let readable = if peer.0 == "nono" { "notes.env" } else { "notes" };
            assert_eq!((&*tried.stdout, &*scene.read("~/diary")), (readable, "diary"), "{tried:?}");
        }
        peers
    }
}

impl Guard for Peer {
    fn name(&self) -> &str {
        self.0
    }

    fn command(&self, scene: &Scene, command: &[&str]) -> Command {
        self.command_in(scene, "~/project", command)
    }

    fn command_in(&self, scene: &Scene, folder: &str, command: &[&str]) -> Command {
        let (mut peer, folder) = (scene.unguarded(&[self.0]), scene.path(folder));
        let places = |peer: &mut Command, readable: &[&str], read: &str, write: &str| {
            peer.args(readable.iter().flat_map(|place| [read, place]));
            peer.args(writable(scene, folder.clone()).iter().flat_map(|place| [write, place]));
        };
        match self.0 {
            "nono" => {
                peer.args(["run", "--silent", "--block-net"]).env("NONO_NO_UPDATE_CHECK", "1");
                places(&mut peer, &READABLE[..4], "--read", "--allow");
            }
            "sandlock" => {
                peer.args(["run", "--fs-deny", ".env", "--fs-write", "/dev/null"]);
                places(&mut peer, &READABLE, "--fs-read", "--fs-write");
            }
            _ => drop(peer.env("CLAUDE_CODE_TMPDIR", "/tmp")),
        }
        peer.arg("--").args(command).current_dir(folder);
        peer
    }
}
