//! Adding `bpf` to the security modules of the next boot.

use std::fs;
use std::path::Path;

use anyhow::Result;
use cerco_linux::lsm::{has_bpf, last_list};

use super::change::{Action, Change, State, is_installed, output};

const WHAT: &str = "the boot option that turns BPF LSM on";
/// Sorts after the drop-ins of cloud images, which replace the whole line.
const DROP_IN: &str = "/etc/default/grub.d/zz-cerco.cfg";
/// Holds the `lsm=` that grubby replaced, or nothing if there was none.
const REPLACED: &str = "/etc/default/cerco-replaced-lsm";

/// The change that adds `bpf` to `modules`, if this host's boot loader is one that we know.
pub(super) fn option(modules: &str) -> Result<Option<Change>> {
    if Path::new("/etc/default/grub").exists() && is_installed("update-grub") {
        return Ok(Some(drop_in(modules)));
    }
    if !is_installed("grubby") {
        return Ok(None);
    }
    let entry = output(&["grubby", "--info=DEFAULT"])?;
    let named = entry.lines().find_map(|line| last_list(line.strip_prefix("args=")?));
    let mut change = through_grubby(named.unwrap_or(modules), named.unwrap_or_default());
    change.state = State::current_if(named.is_some_and(has_bpf));
    Ok(Some(change))
}

/// The changes that an earlier setup may have made. They serve only to be undone.
pub(super) fn earlier() -> Vec<Change> {
    let replaced = fs::read_to_string(REPLACED).map(|list| through_grubby("", list.trim()));
    let mut drop_in = drop_in("");
    // GRUB itself may have been removed since.
    drop_in
        .undo
        .retain(|action| matches!(action, Action::Delete(_)) || is_installed("update-grub"));
    [drop_in].into_iter().chain(replaced).collect()
}

/// It looks for an `lsm=` each time that GRUB reads it, so a later edit of that list still counts.
fn drop_in(modules: &str) -> Change {
    let text = format!(
        r#"# Adds bpf to the kernel's security modules. `cerco setup --remove` deletes this file.
cerco_lsm='{modules}'
for cerco_word in $GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT; do
    case $cerco_word in lsm=*) cerco_lsm=${{cerco_word#lsm=}} ;; esac
done
case ,$cerco_lsm, in
*,bpf,*) ;;
*) GRUB_CMDLINE_LINUX_DEFAULT="$GRUB_CMDLINE_LINUX_DEFAULT lsm=$cerco_lsm,bpf" ;;
esac
"#
    );
    Change::file(WHAT, DROP_IN, 0o644, text.into(), &["update-grub"])
}

fn through_grubby(modules: &str, replaced: &str) -> Change {
    let grubby = |edit: String| Action::run(&["grubby", "--update-kernel=ALL", &edit]);
    let mut change = Change::file(WHAT, REPLACED, 0o644, replaced.into(), &[]);
    change.apply.push(grubby(format!("--args=lsm={modules},bpf")));
    let restore = match replaced {
        "" => "--remove-args=lsm".to_owned(),
        list => format!("--args=lsm={list}"),
    };
    change.undo.insert(0, grubby(restore));
    change
}
