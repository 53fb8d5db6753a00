//! The group whose members the helper serves.

use anyhow::{Context, Result};

use super::change::{Action, Change, State, output};

const GROUP: &str = "cerco";

/// The group's id and its members, if it exists.
fn entry() -> Option<(String, String)> {
    let line = output(&["getent", "group", GROUP]).ok()?;
    let mut fields = line.split(':').skip(2).map(str::to_owned);
    fields.next().zip(fields.next())
}

pub(super) fn group() -> Change {
    let members = entry().map(|(_, members)| members).filter(|members| !members.is_empty());
    Change {
        what: format!(
            "the group {GROUP}, whose members may run agents without sudo{}",
            members.map(|members| format!(" ({members})")).unwrap_or_default()
        ),
        state: State::current_if(entry().is_some()),
        apply: vec![Action::run(&["groupadd", "--system", GROUP])],
        undo: vec![Action::run(&["groupdel", GROUP])],
    }
}

/// Whether setup can have made the group: not if it is a directory service's, or an account's own.
pub(super) fn is_removable() -> bool {
    let Some((id, _)) = entry() else { return false };
    let accounts = output(&["getent", "--service=files", "passwd"]).unwrap_or_default();
    output(&["getent", "--service=files", "group", GROUP]).is_ok()
        && accounts.lines().all(|account| account.split(':').nth(3) != Some(&id))
}

/// The membership of `user`, which is a name or an id.
pub(super) fn grant(user: &str) -> Result<Change> {
    let name = output(&["id", "--user", "--name", "--", user]).ok();
    let name = name.with_context(|| format!("there is no user {user:?}"))?;
    let groups = output(&["id", "--groups", "--", &name])?;
    let is_member = entry().is_some_and(|(id, _)| groups.split(' ').any(|group| group == id));
    Ok(Change {
        what: format!("the grant to {name}"),
        state: State::current_if(is_member),
        apply: vec![Action::run(&["gpasswd", "--add", &name, GROUP])],
        undo: vec![Action::run(&["gpasswd", "--delete", &name, GROUP])],
    })
}
