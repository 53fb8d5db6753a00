//! A way to guard or record a command, and cerco as one.

use std::process::Command;

use cerco_tests::{Finish, Scene};

pub(crate) trait Guard {
    fn name(&self) -> &str;

    fn command(&self, scene: &Scene, command: &[&str]) -> Command;

    /// The same, with `folder` as the workspace.
    fn command_in(&self, scene: &Scene, folder: &str, command: &[&str]) -> Command {
        let mut command = self.command(scene, command);
        command.current_dir(scene.path(folder));
        command
    }

    /// Whether it leaves work to be done after an operation, or when the command has ended.
    fn defers_work(&self) -> bool {
        false
    }

    /// Waits until what the last command did is stored.
    fn settle(&self, _: &Scene) {}

    /// Asserts that the last command's operations were all recorded, if this guard records.
    fn prove(&self, _: &Scene, _operations: u64) {}
}

pub(crate) struct Bare;

impl Guard for Bare {
    fn name(&self) -> &str {
        "no guard"
    }

    fn command(&self, scene: &Scene, command: &[&str]) -> Command {
        scene.unguarded(command)
    }
}

/// The default preset, with everything recorded.
pub(crate) struct Cerco {
    pub(crate) backend: &'static str,
    pub(crate) policy: Option<String>,
}

impl Cerco {
    pub(crate) const fn on(backend: &'static str) -> Self {
        Self { backend, policy: None }
    }

    fn cerco(&self, scene: &Scene, arguments: &[&str]) -> Command {
        if self.backend != "rootless" || scene.has_no_root() {
            return scene.cerco(arguments);
        }
        let mut cerco = scene.unguarded(&[&["cerco"], arguments].concat());
        cerco.env_remove("CERCO_DB").env_remove("CERCO_STATE_DIR");
        cerco
    }
}

impl Guard for Cerco {
    fn name(&self) -> &str {
        self.backend
    }

    fn command(&self, scene: &Scene, command: &[&str]) -> Command {
        let mut cerco = self.cerco(scene, &["run", "--backend", self.backend]);
        cerco
            .args(self.policy.iter().flat_map(|policy| ["--policy", policy]))
            .arg("--")
            .args(command);
        cerco
    }

    fn defers_work(&self) -> bool {
        true
    }

    fn prove(&self, scene: &Scene, operations: u64) {
        let runs = self.cerco(scene, &["runs", "--json", "--limit", "1"]).succeed();
        let run = &serde_json::from_str::<serde_json::Value>(&runs).unwrap()[0];
        assert!(run["lost"] == 0 && run["operations"].as_u64().unwrap() >= operations, "{run}");
    }
}
