//! Internet addresses, as system calls take and give them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use rustix::io::Errno;

use crate::errno::Result;

/// Reads an address for a socket of IPv6 if `is_v6`, in that socket's own form. `None` is
/// `AF_UNSPEC`. Only what [`encode`] makes of the result may reach the kernel.
pub(crate) fn parse(bytes: &[u8], is_v6: bool) -> Result<Option<SocketAddr>> {
    fn at<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
        bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
    }
    let port = at(bytes, 2).map(u16::from_be_bytes);
    Ok(Some(match i32::from(u16::from_ne_bytes(at(bytes, 0)?)) {
        libc::AF_UNSPEC => return Ok(None),
        libc::AF_INET if bytes.len() < 16 => return Err(Errno::INVAL),
        libc::AF_INET => {
            let ip = Ipv4Addr::from(at::<4>(bytes, 4)?);
            SocketAddr::new(if is_v6 { ip.to_ipv6_mapped().into() } else { ip.into() }, port?)
        }
        libc::AF_INET6 if is_v6 => {
            let (flow, scope) = (at(bytes, 4)?, at(bytes, 24).unwrap_or_default());
            let [flow, scope] = [flow, scope].map(u32::from_ne_bytes);
            SocketAddrV6::new(at::<16>(bytes, 8)?.into(), port?, flow, scope).into()
        }
        _ => return Err(Errno::AFNOSUPPORT),
    }))
}

/// The same, for `bind` and for sending, where IPv4 takes `AF_UNSPEC` as its own family.
pub(crate) fn parse_loosely(bytes: &[u8], is_v6: bool) -> Result<Option<SocketAddr>> {
    match parse(bytes, is_v6)? {
        None if !is_v6 => {
            parse(&[&(libc::AF_INET as u16).to_ne_bytes(), &bytes[2..]].concat(), false)
        }
        parsed => Ok(parsed),
    }
}

pub(crate) fn encode(address: SocketAddr) -> Vec<u8> {
    let start =
        |family: i32| [(family as u16).to_ne_bytes(), address.port().to_be_bytes()].concat();
    match address {
        SocketAddr::V4(v4) => [&start(libc::AF_INET)[..], &v4.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(v6) => {
            let [flow, scope] = [v6.flowinfo(), v6.scope_id()].map(u32::to_ne_bytes);
            [&start(libc::AF_INET6)[..], &flow, &v6.ip().octets(), &scope].concat()
        }
    }
}

/// With an IPv4 address in its own form, as rules see it.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// `to`, in the form that a socket takes which takes `like`.
pub(super) fn in_form_of(like: SocketAddr, to: SocketAddr) -> SocketAddr {
    match (like, to.ip()) {
        (SocketAddr::V6(_), IpAddr::V4(ip)) => {
            SocketAddr::new(ip.to_ipv6_mapped().into(), to.port())
        }
        _ => to,
    }
}

/// `port` on the loopback address of the same family.
pub(super) fn loopback_like(address: SocketAddr, port: u16) -> SocketAddr {
    let ip: IpAddr = match address.ip().to_canonical() {
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    };
    in_form_of(address, SocketAddr::new(ip, port))
}

/// Linux sends what is meant for 0.0.0.0 or :: to this machine.
pub(super) fn real_destination(address: SocketAddr) -> SocketAddr {
    let is_unspecified = address.ip().to_canonical().is_unspecified();
    if is_unspecified { loopback_like(address, address.port()) } else { address }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_the_kernel_reads_it() {
        let [v4, v6, mapped] = ["10.0.0.1:80", "[fe80::1%3]:80", "[::ffff:10.0.0.1]:80"]
            .map(|text| text.parse::<SocketAddr>().unwrap());
        assert_eq!(parse(&encode(v4), false), Ok(Some(v4)));
        assert_eq!(parse(&encode(v4), true), Ok(Some(mapped)));
        assert_eq!(parse(&encode(v6), true), Ok(Some(v6)));
        assert_eq!(parse(&encode(v6), false), Err(Errno::AFNOSUPPORT));
        assert_eq!(parse(&encode(v6)[..23], true), Err(Errno::INVAL));
        let unspecified = [&[0, 0], &encode(v4)[2..]].concat();
        assert_eq!(parse(&unspecified, false), Ok(None));
        assert_eq!(parse_loosely(&unspecified, false), Ok(Some(v4)));
        assert_eq!(parse_loosely(&unspecified, true), Ok(None));
    }
}
