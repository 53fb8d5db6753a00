//! Asking Podman and Docker. An engine may be on another machine, where a pid means something else.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use cerco_linux::User;

/// How long `docker info` may take. It calls on every plugin and runtime.
const INFO_TIME: Duration = Duration::from_secs(10);

/// A container, as its engine describes it.
pub(super) struct Running {
    pub(super) engine: &'static str,
    pub(super) id: String,
    pub(super) pid: u32,
}

/// What `engine` answers the user, whose settings may choose another one, and then root.
fn ask(
    engine: &str,
    words: &[&str],
    user: &User,
    patience: Duration,
) -> impl Iterator<Item = String> {
    [true, false].into_iter().skip(usize::from(user.uid == 0)).filter_map(move |as_user| {
        let mut command = Command::new(engine);
        if as_user {
            command.uid(user.uid).gid(user.gid).env_clear().envs(user.environment.iter().cloned());
        }
        command.args(words).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, start) = (command.spawn().ok()?, Instant::now());
        while child.try_wait().ok()?.is_none() {
            if start.elapsed() > patience {
                log::warn!("`{engine} {}` took too long, so cerco goes on without it", words[0]);
                let _ = child.kill().and_then(|()| child.wait());
                return None;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let output = child.wait_with_output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    })
}

/// The one running container that `name` means.
pub(super) fn find(name: &str, user: &User) -> Result<Running> {
    let words = ["container", "inspect", "--format", "{{.Id}} {{.State.Pid}}", "--", name];
    let mut found: Vec<Running> = Vec::new();
    for engine in ["podman", "docker"] {
        found.extend(ask(engine, &words, user, Duration::MAX).filter_map(|answer| {
            let (id, pid) = answer.split_once(' ')?;
            let is_id = id.len() >= 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
            is_id.then_some(Running { engine, id: id.to_owned(), pid: pid.parse().ok()? })
        }));
    }
    ensure!(!found.is_empty(), "neither podman nor docker knows a container {name}");
    let mut running = found.into_iter().filter(|container| container.pid != 0);
    let Some(first) = running.next() else {
        bail!("the container {name} isn't running; start it first");
    };
    if let Some(other) = running.find(|other| other.id != first.id) {
        bail!(
            "{name} is both {}'s {:.12} and {}'s {:.12}; give the id instead",
            first.engine,
            first.id,
            other.engine,
            other.id
        );
    }
    Ok(first)
}

/// Refuses a `--cgroup-parent` that Docker would put somewhere else, where nothing guards it.
pub(super) fn check_docker_uses(is_slice: bool, user: &User) -> Result<()> {
    let words = ["info", "--format", "{{.CgroupDriver}}|{{.KernelVersion}}|{{.SecurityOptions}}"];
    // The daemon may have yet to start.
    let answer = ask("docker", &words, user, INFO_TIME).next().unwrap_or_default();
    let [driver @ ("systemd" | "cgroupfs" | "none"), kernel, security] =
        answer.split('|').collect::<Vec<_>>()[..]
    else {
        return Ok(());
    };
    ensure!(
        kernel.as_bytes() == rustix::system::uname().release().to_bytes(),
        "docker's containers run on another machine or in a virtual one; run cerco there"
    );
    ensure!(
        !security.contains("rootless"),
        "rootless Docker keeps its cgroups elsewhere; start the container, and attach with --container"
    );
    ensure!(
        is_slice == (driver == "systemd"),
        "with Docker's {driver} driver, give --cgroup-parent {} in both commands",
        if is_slice { "a path such as /agent" } else { "a slice such as agent.slice" }
    );
    Ok(())
}
