//! How this machine reaches others: its name servers, and any corporate proxy.

use std::fs::File;
use std::io::Read;

use anyhow::Result;
use cerco_net::{Proxies, ResolvConf, Variables};
use cerco_policy::Selection;
use rustix::fs::{Mode, OFlags};

const MAX_RESOLV_CONF: u64 = 64 << 10;

/// The host's, as libc would read it now. None while the file is missing, as it is when replaced.
pub(crate) fn resolv_conf() -> Option<ResolvConf> {
    // A run that may write there could leave a FIFO.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open("/etc/resolv.conf", flags, Mode::empty()).ok()?);
    let mut text = Vec::new();
    file.take(MAX_RESOLV_CONF).read_to_end(&mut text).ok()?;
    // Without a search list, libc searches the domain of the machine's own name.
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let domain = machine.split_once('.').map_or("", |(_, domain)| domain);
    Some(ResolvConf::parse(&format!("domain {domain}\n{}", String::from_utf8_lossy(&text))))
}

/// Reads the caller's proxies, and adds the rules that let cerco answer in their place. Tools have
/// the proxy in their own settings too, and would fail if it were simply out of reach.
pub(crate) fn add_proxies(caller: &Variables, selection: &mut Selection) -> Result<Proxies> {
    let mut proxies = Proxies::read(caller)?;
    proxies.expect_connections_to(&selection.allow_hosts);
    selection.allow_hosts.extend(proxies.all().map(ToString::to_string));
    for proxy in proxies.all().filter(|proxy| proxy.is_on_loopback()) {
        let own = if proxy.host == "localhost" { "127.0.0.1" } else { &proxy.host };
        let (id, port) = (format!("only-one-way-to:{proxy}"), proxy.port);
        let rule = format!(
            r#"@id("{id}")
@reason("The proxy may listen here too, and would lead past the rules on hosts. Use {proxy}.")
forbid (principal, action == Action::"connect", resource)
when {{ resource.ip.isLoopback() && resource.port == {port} }}
unless {{
  context.sameRun || resource.ip == ip("{own}") ||
  resource.ip == ip("127.0.0.1") || resource.ip == ip("::1")
}};"#
        );
        selection.texts.push((id, rule));
    }
    Ok(proxies)
}
