//! Chooses the servers whose traffic is read as a model's.

use anyhow::{Result, ensure};
use cerco_catalog::{Catalog, Fact};
use cerco_home::BaseUrls;
use cerco_net::ModelServer;
use cerco_policy::Policy;

use crate::request::Request;

/// A known agent's servers are always read, since it trusts the run's authority. Another program
/// may not, so TLS is ended for it only where a budget, a rule or a secret needs that.
///
/// There are no `urls` for a workload that cerco didn't start, and so couldn't lead to the authority.
pub(crate) fn choose_servers(
    request: &mut Request,
    urls: Option<&BaseUrls>,
    policy: &Policy,
) -> Result<()> {
    let Request { options, selection, setting, .. } = request;
    let (must_read, models) = (options.models.must_read(policy), &mut options.models);
    let is_own = |tool: &String| {
        urls.is_some() && (*tool == setting.agent || selection.presets.contains(tool))
    };
    let hosts = Catalog::get()
        .all(Fact::Models)
        .iter()
        .map(|it| (format!("https://{}", it.text()), is_own(&it.tool)));
    let own = urls.iter().flat_map(|it| &it.own).map(|url| (url.clone(), true));
    let usual = urls.iter().flat_map(|it| &it.usual).map(|url| (url.clone(), false));
    let found = hosts.chain(own).chain(usual).filter_map(|(url, is_own)| {
        let mut server: ModelServer = url.parse().ok()?;
        server.is_sought = is_own || must_read || !server.is_secure;
        Some(server)
    });
    models.servers.extend(found);
    for ModelServer { host, .. } in models.servers.extract_if(.., |server| !server.can_be_read()) {
        ensure!(
            !must_read,
            "nothing was run, because a budget or a rule on tools needs the model's traffic, and HTTPS to \
             {host} can't be read; give that server a name, or use plain HTTP"
        );
        log::warn!("the model's traffic isn't recorded, since HTTPS to {host} can't be read");
    }
    models.agent.clone_from(&setting.agent);
    Ok(())
}
