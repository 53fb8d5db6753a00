//! The ways to enforce file rules, and which of them this host allows.

use std::fmt;
use std::fs::read_to_string;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::load::btf::Btf;
use crate::load::hooks::Attachment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Lsm,
    FmodRet,
    Portable,
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Lsm => "lsm",
            Self::FmodRet => "fmod-ret",
            Self::Portable => "portable",
        })
    }
}

/// In an error's chain, it means that the backend is at fault, and a weaker one may work.
#[derive(Debug)]
pub struct Unavailable;

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("unavailable")
    }
}

impl Backend {
    /// Strongest first.
    pub const ALL: [Self; 3] = [Self::Lsm, Self::FmodRet, Self::Portable];

    /// Whether the kernel itself judges files, so that a running workload can be guarded too.
    pub fn in_kernel(self) -> bool {
        self.attachment().is_some()
    }

    pub(crate) fn attachment(self) -> Option<Attachment> {
        match self {
            Self::Lsm => Some(Attachment::Lsm),
            Self::FmodRet => Some(Attachment::ModifyReturn),
            Self::Portable => None,
        }
    }

    /// Checks the host's settings, which is quick and needs no root. An error says what to change.
    pub fn check_settings(self) -> Result<()> {
        match self {
            Self::Lsm => {
                check_active_modules(read_to_string("/sys/kernel/security/lsm").ok().as_deref())
            }
            Self::FmodRet => check_preemption(&preemption_model()),
            Self::Portable => crate::portable::check(),
        }
        .context(Unavailable)
    }

    /// Asks the kernel whether it takes this backend's kind of program.
    pub(crate) fn check_kernel(self) -> Result<()> {
        let Some(attachment) = self.attachment() else { return Ok(()) };
        attachment.probe(&Btf::of_kernel()?).map_err(|error| {
            let option = if self == Self::Lsm { "CONFIG_BPF_LSM" } else { "CONFIG_FUNCTION_TRACER" };
            anyhow::anyhow!("{error:#}; it takes a kernel with {option}=y and CONFIG_SECURITY_PATH=y that permits them")
        })
    }
}

/// Where the list can't be read, the start-up proof will tell.
fn check_active_modules(list: Option<&str>) -> Result<()> {
    let Some(list) = list.map(str::trim) else { return Ok(()) };
    ensure!(
        list.split(',').any(|module| module == "bpf"),
        "bpf isn't among the active security modules; add lsm={list},bpf to the kernel's command line and reboot"
    );
    Ok(())
}

/// The kernel skips a `BPF_MODIFY_RETURN` program while another task on the same CPU is inside it.
/// That can happen only if tasks are preempted in the kernel, and then a denial could be missed.
fn check_preemption(model: &str) -> Result<()> {
    if !matches!(model, "none" | "voluntary") {
        bail!(
            "the kernel's preemption model is {model}, under which it can skip these programs; \
             boot with preempt=voluntary, or enable the lsm backend"
        );
    }
    Ok(())
}

fn preemption_model() -> String {
    let system = rustix::system::uname();
    let (version, release) =
        (system.version().to_string_lossy(), system.release().to_string_lossy());
    if !version.contains("PREEMPT_DYNAMIC") {
        return if version.contains("PREEMPT") { "full" } else { "none" }.to_owned();
    }
    let current = || {
        Some(
            read_to_string("/sys/kernel/debug/sched/preempt")
                .ok()?
                .split(['(', ')'])
                .nth(1)?
                .to_owned(),
        )
    };
    let at_boot = || {
        let line = read_to_string("/proc/cmdline").ok()?;
        line.split_whitespace()
            .filter_map(|word| word.strip_prefix("preempt="))
            .next_back()
            .map(str::to_owned)
    };
    let built_in = || {
        let unpacked = || {
            let output = std::process::Command::new("/bin/gzip")
                .args(["-dc", "/proc/config.gz"])
                .env_clear()
                .output();
            String::from_utf8(output.ok()?.stdout).ok()
        };
        let config = read_to_string(format!("/boot/config-{release}")).ok().or_else(unpacked)?;
        let models =
            [("_NONE", "none"), ("_VOLUNTARY", "voluntary"), ("_LAZY", "lazy"), ("", "full")];
        let chosen = models
            .iter()
            .find(|(option, _)| config.contains(&format!("\nCONFIG_PREEMPT{option}=y")));
        chosen.map(|(_, model)| (*model).to_owned())
    };
    current().or_else(at_boot).or_else(built_in).unwrap_or_else(|| "unknown".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inactive_module_gets_the_exact_boot_line() {
        assert!(check_active_modules(Some("lockdown,bpf,yama\n")).is_ok());
        let error = check_active_modules(Some("lockdown,apparmor\n")).unwrap_err().to_string();
        assert!(error.contains("lsm=lockdown,apparmor,bpf "), "{error}");
    }

    #[test]
    fn only_a_kernel_known_not_to_preempt_passes() {
        let passes = |model| check_preemption(model).is_ok();
        assert_eq!(
            ["none", "voluntary", "full", "lazy", "unknown"].map(passes),
            [true, true, false, false, false]
        );
    }
}
