//! Keeps a link that an agent or a cloned repository could have made from widening a grant.

use std::collections::HashSet;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cerco_core::moves::UNMENTIONED_NAME;
use cerco_core::table::{Table, header, leaf, node, slot};
use cerco_core::{Action, Request};

use crate::Error;

/// A link that a granting literal crosses.
pub(super) struct Grant {
    pub(super) link: PathBuf,
    /// Where the whole literal leads.
    pub(super) target: PathBuf,
    pub(super) span: Range<usize>,
}

impl Grant {
    fn folder(&self) -> &Path {
        self.link.parent().unwrap_or(&self.link)
    }

    pub(super) fn refusal(&self, id: &str) -> Error {
        let (link, target) = (self.link.display(), self.target.display());
        Error::new(format!(
            "rule `{id}` would grant {target} through the link {link}, which a run could have made"
        ))
        .hint(format!("if you mean to grant {target}, name it instead; else remove the link"))
    }
}

/// The first of `grants` whose link is in the workspace, or where the run can write, and that
/// leads out of there.
pub(super) fn first_escape(grants: &[&Grant], table: &[u32], workspace: &Path) -> Option<usize> {
    let leaves_folder = |grant: &Grant| !grant.target.starts_with(grant.folder());
    let suspects: HashSet<&Path> = (grants.iter())
        .filter(|grant| leaves_folder(grant) && is_writable(table, grant.folder()))
        .map(|grant| grant.target.as_path())
        .collect();
    // What is writable through a suspect link can't vouch for one.
    let vouches = |folder: &&Path| {
        is_writable(table, folder) && !folder.ancestors().any(|it| suspects.contains(it))
    };
    grants.iter().position(|grant| {
        let in_workspace = grant.link.starts_with(workspace);
        let stays = (in_workspace && grant.target.starts_with(workspace))
            || grant
                .folder()
                .ancestors()
                .take_while(vouches)
                .any(|it| grant.target.starts_with(it));
        leaves_folder(grant) && !stays && (in_workspace || is_writable(table, grant.folder()))
    })
}

/// Whether any program, with any marks, may make a new name in `folder`.
fn is_writable(table: &[u32], folder: &Path) -> bool {
    let mut request = Request::default();
    let folder = folder.as_os_str().as_bytes();
    let folder = folder.strip_suffix(b"/").unwrap_or(folder);
    request.set_path(table, &[folder, &[b'/', UNMENTIONED_NAME]].concat());
    let mut at = table.word(header::RIGHTS as u32 + Action::Create as u32);
    loop {
        let [test, operand, if_false, if_true] = table.node(at);
        if test & node::LEAF != 0 {
            return operand == leaf::PERMIT;
        }
        // What cerco puts in place for git is no link of a run's choosing.
        if slot::group(test as usize) & slot::PATH_GROUPS == 0
            && test as usize != slot::HARMLESS_CONFIG
        {
            return true;
        }
        at = if request.values[test as usize] >= operand { if_true } else { if_false };
    }
}
