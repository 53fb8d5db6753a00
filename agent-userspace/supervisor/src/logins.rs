//! Carries the proxy's errands to the files that hold logins, since it can open none itself.

use std::os::fd::OwnedFd;

use anyhow::Result;
use cerco_linux::{Answer, Channel};
use cerco_net::login::{Errand, Keeper, Tokens};

/// The proxy's end.
pub(crate) struct RemoteKeeper(pub(crate) Channel);

impl Keeper for RemoteKeeper {
    fn ask(&self, agent: &str, errand: Errand) -> Result<Option<Tokens>> {
        self.0.ask(&(agent, errand))
    }
}

/// Gives the proxy's end of a channel that `keeper` answers until it is closed.
pub(crate) fn serve(keeper: impl Keeper + 'static) -> Result<OwnedFd> {
    let (ours, theirs) = Channel::pair()?;
    std::thread::Builder::new().name("cerco-logins".into()).spawn(move || {
        let answer = |(agent, errand): (String, Errand), _| Answer::of(keeper.ask(&agent, errand)?);
        while ours.serve(answer).is_ok() {}
    })?;
    Ok(theirs)
}
