//! Loading a run's policy.

use std::sync::Arc;

use anyhow::Result;
use cerco_helper::protocol::{AGENT_SOCKET, CERTIFICATES};
use cerco_policy::{Policy, TableCache};

use crate::connection::Connection;
use crate::request::Request;
use crate::way_out;

/// Loads the policy, with the run's own files in reach.
pub(crate) fn load_policy(connection: &Connection, request: &mut Request) -> Result<Arc<Policy>> {
    request.options.proxies =
        way_out::add_proxies(&connection.user.environment, &mut request.selection)?;
    let (setting, folder) = (&mut request.setting, connection.helper.folder());
    setting.protected.extend(connection.protected());
    setting.protected.sort();
    setting.protected.dedup();
    setting.own_socket = Some(folder.join(AGENT_SOCKET));
    setting.own_bundle = Some(folder.join(CERTIFICATES));
    setting.own_binary = std::env::current_exe().ok();
    // Of the user's folders, only the account's is closed to every run, whatever its variables.
    let [.., usual, account] = connection.user.record_folders();
    let cache = TableCache { folder: account.join("tables"), run: connection.id().into() };
    setting.cache = (usual == account).then_some(cache);
    let policy =
        Policy::load(&request.selection, setting).map_err(|it| request.project.locate(it))?;
    setting.marks = policy.marks().to_vec();
    Ok(policy.into())
}
