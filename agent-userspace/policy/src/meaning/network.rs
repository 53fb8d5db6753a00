//! Addresses and ranges.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

/// A Cedar `ip` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Network {
    pub(crate) v6: bool,
    /// An IPv4 address fills the top 32 bits.
    bits: u128,
    prefix: u32,
}

impl Network {
    pub(super) const V4: Self = Self { v6: false, bits: 0, prefix: 0 };
    pub(super) const V6: Self = Self { v6: true, bits: 0, prefix: 0 };
    const MAPPED: Self = Self { v6: true, bits: 0xffff << 32, prefix: 96 };
    pub(super) const LOOPBACK: [Self; 2] =
        [Self { v6: false, bits: 127 << 120, prefix: 8 }, Self { v6: true, bits: 1, prefix: 128 }];
    pub(super) const MULTICAST: [Self; 2] = [
        Self { v6: false, bits: 224 << 120, prefix: 4 },
        Self { v6: true, bits: 255 << 120, prefix: 8 },
    ];

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
        let (v6, bits, width) = match address.parse().ok()? {
            IpAddr::V4(address) => (false, u128::from(address.to_bits()) << 96, 32),
            IpAddr::V6(address) => (true, address.to_bits(), 128),
        };
        let prefix = prefix.map_or(Some(width), |prefix| prefix.parse().ok())?;
        (prefix <= width).then_some(Self { v6, bits, prefix })
    }

    pub(crate) fn is_mapped(self) -> bool {
        self.is_within(Self::MAPPED)
    }

    pub(super) fn is_single(self) -> bool {
        self.prefix == if self.v6 { 128 } else { 32 }
    }

    /// Its first and last addresses, with IPv4 padded by zeros and by ones.
    pub(crate) fn bounds(self) -> (u128, u128) {
        let free = u128::MAX.checked_shr(self.prefix).unwrap_or(0);
        (self.bits & !free, self.bits | free)
    }

    pub(super) fn is_within(self, outer: Self) -> bool {
        let (inner_bounds, outer_bounds) = (self.bounds(), outer.bounds());
        self.v6 == outer.v6 && outer_bounds.0 <= inner_bounds.0 && inner_bounds.1 <= outer_bounds.1
    }
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.v6 {
            true => write!(out, "{}/{}", Ipv6Addr::from_bits(self.bits), self.prefix),
            false => {
                write!(out, "{}/{}", Ipv4Addr::from_bits((self.bits >> 96) as u32), self.prefix)
            }
        }
    }
}
