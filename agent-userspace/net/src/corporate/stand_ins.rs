//! Addresses for the names that can't be looked up here. No packet is ever sent to one.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

/// The upper half of the range for benchmarks, which is neither private nor routed. VPN clients
/// take their own stand-ins from the lower half.
const RANGE: [u8; 2] = [198, 19];
/// How long a name keeps getting its stand-in before this machine's DNS is asked again.
const FRESH: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct StandIns {
    by_name: HashMap<String, (IpAddr, Instant)>,
    given: HashSet<IpAddr>,
    last: u16,
}

impl StandIns {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.given.contains(&address)
    }

    pub(crate) fn count(&self) -> usize {
        self.given.len()
    }

    pub(crate) fn is_fresh(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|(_, since)| since.elapsed() < FRESH)
    }

    /// The same for the whole run, and for no other name. None once the range is used up.
    pub(crate) fn give(&mut self, name: &str, in_use: impl Fn(IpAddr) -> bool) -> Option<IpAddr> {
        if let Some((address, since)) = self.by_name.get_mut(name) {
            if since.elapsed() >= FRESH {
                *since = Instant::now();
            }
            return Some(*address);
        }
        loop {
            self.last = self.last.checked_add(1)?;
            let [high, low] = self.last.to_be_bytes();
            let address = Ipv4Addr::new(RANGE[0], RANGE[1], high, low).into();
            if !in_use(address) {
                self.by_name.insert(name.to_owned(), (address, Instant::now()));
                self.given.insert(address);
                return Some(address);
            }
        }
    }
}
