//! Sending a datagram for a process of the run, so that its receiver sees the real sender.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use cerco_enforce::Datagram;
use cerco_linux::User;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, UCred,
    sendmsg, sendmsg_addr, sockopt,
};
use rustix::process::{Gid, Pid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// Sends with the user's rights, and the one capability that naming a sender takes. The bytes are
/// only copied. Gives the error number, or 0.
pub(crate) fn send(user: &User, datagram: &Datagram, descriptors: &[OwnedFd]) -> Result<i32> {
    let (socket, rest) = descriptors.split_first().context("the socket is missing")?;
    let (file, passed) =
        rest.split_at_checked(datagram.to_file.into()).context("the socket file is missing")?;
    // To any other family, the capability would mean more.
    ensure!(sockopt::socket_domain(socket)? == AddressFamily::UNIX, "that is no Unix socket");
    let address = match (file, &datagram.name) {
        ([file], _) => Some(SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?),
        (_, name) => name.as_deref().map(SocketAddrUnix::new_abstract_name).transpose()?,
    };
    let pid = Pid::from_raw(datagram.sender as i32).context("there is no such process")?;
    let sender = UCred { pid, uid: Uid::from_raw(user.uid), gid: Gid::from_raw(user.gid) };
    let passed = Vec::from_iter(passed.iter().map(AsFd::as_fd));
    let sent = user.does(|| {
        let effective = CapabilitySet::SYS_ADMIN;
        if user.uid != 0 {
            set_capabilities(None, CapabilitySets { effective, ..capabilities(None)? })?;
        }
        let mut space =
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(253), ScmCredentials(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmCredentials(sender));
        control.push(SendAncillaryMessage::ScmRights(&passed));
        let (data, flags) =
            ([IoSlice::new(&datagram.data)], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        match &address {
            Some(address) => sendmsg_addr(socket, address, &data, &mut control, flags),
            None => sendmsg(socket, &data, &mut control, flags),
        }
    })?;
    Ok(sent.err().map_or(0, rustix::io::Errno::raw_os_error))
}
