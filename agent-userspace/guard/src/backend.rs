//! The ways to enforce file rules, and which of them this host allows.

use std::fmt;
use std::fs::read_to_string;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::load::btf::Btf;
use crate::load::hooks::Attachment;
use crate::preemption::{self, Skipped};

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

    /// Checks the host's settings, which is quick and needs no root.
    pub fn check_settings(self) -> Result<()> {
        let check = || {
            ensure!(
                !setting("lockdown").is_some_and(|modes| modes.contains("[confidentiality]")),
                "the kernel's lockdown keeps eBPF from reading its memory; boot with lockdown=integrity"
            );
            match self {
                Self::Lsm => ensure!(
                    modules_without_bpf().is_none(),
                    "bpf isn't among the active security modules"
                ),
                Self::FmodRet => ensure!(
                    preemption::can_be_off(),
                    "this kernel always preempts its own code, and can skip these programs when it does"
                ),
                Self::Portable => crate::portable::check()?,
            }
            Ok(())
        };
        check().context(Unavailable)
    }

    /// Asks whether the kernel takes this backend's kind of program. Only root gets a full answer.
    pub fn check_kernel(self) -> Result<()> {
        let Some(attachment) = self.attachment() else { return Ok(()) };
        attachment.probe(&Btf::of_kernel()?).map_err(|error| {
            let option = if self == Self::Lsm { "CONFIG_BPF_LSM" } else { "CONFIG_FUNCTION_TRACER" };
            anyhow::anyhow!("{error:#}; it takes a kernel with {option}=y and CONFIG_SECURITY_PATH=y that permits them")
        })
    }

    /// Shows that the kernel runs the loaded programs for every operation.
    pub(crate) fn prove_never_skipped(self) -> Result<()> {
        if self == Self::FmodRet { preemption::prove_off() } else { Ok(()) }
    }

    /// What to add to the kernel's command line so that `problem` goes away. It holds only for a
    /// kernel that passes [`Self::check_kernel`].
    pub fn boot_option(self, problem: &anyhow::Error) -> Option<String> {
        match self {
            Self::Lsm => modules_without_bpf().map(|list| format!("lsm={list},bpf")),
            Self::FmodRet if problem.is::<Skipped>() => Some("preempt=voluntary".to_owned()),
            _ => None,
        }
    }
}

fn setting(name: &str) -> Option<String> {
    read_to_string(format!("/sys/kernel/security/{name}")).ok()
}

/// The active security modules, if `bpf` isn't one. Where they can't be read, the start-up proof
/// will tell.
fn modules_without_bpf() -> Option<String> {
    let list = setting("lsm")?.trim().to_owned();
    list.split(',').all(|module| module != "bpf").then_some(list)
}
