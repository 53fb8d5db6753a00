//! Making, connecting and binding sockets, and listening on them.
//!
//! With root, Internet addresses are judged by the cgroup programs, whichever thread uses the
//! socket. Yet a call on such a socket resumes only if its caller is alone: another thread could put
//! a Unix socket behind the same descriptor.

use std::net::SocketAddr;

use cerco_core::event::Resource;
use cerco_core::{Action, Builtin, Protocol};
use rustix::io::Errno;
use rustix::net::{Shutdown, SocketType};

use super::reply::{DONE, Reply};
use super::socket::{Socket, read_address};
use super::unix;
use crate::caller::Call;
use crate::errno::Result;
use crate::internet::address;

/// Answers a request for a socket that the filter does not let through.
pub(super) fn refuse_kind(call: &Call) -> Result<Reply> {
    Err(match call.int(0) {
        libc::AF_PACKET => call.refuse_system("packet socket", Builtin::RawSocket, Errno::PERM),
        libc::AF_INET | libc::AF_INET6 => {
            call.refuse_system("raw socket", Builtin::RawSocket, Errno::PERM)
        }
        family => {
            let text = format!("socket of family {family}");
            call.refuse_system(&text, Builtin::Protocol, Errno::AFNOSUPPORT)
        }
    })
}

pub(super) fn connect(call: &Call) -> Result<Reply> {
    let socket = Socket::of(call)?;
    let given = || read_address(call, call.word(1), call.int(2));
    if let Some((internet, inet)) = socket.internet(call)? {
        let connect = |to| call.within_ruleset(|| socket.connect(&address::encode(to)));
        match (inet.protocol, address::parse(&given()?, inet.is_v6)?) {
            (Protocol::Tcp, Some(to)) => internet.connect_stream(inet, to, call.process, connect),
            (Protocol::Tcp, None) => rustix::net::connect_unspec(&socket.fd),
            (_, to) => internet.connect_datagrams(inet, to, call.process),
        }?;
        return Ok(DONE);
    }
    if socket.is_pinned && !socket.is_unix() {
        return Ok(Reply::Resume);
    }
    let peer = unix::Peer::permitted(call, &socket, given()?)?;
    peer.reach(call, || socket.connect(&peer.address)).map(|()| DONE)
}

pub(super) fn bind(call: &Call) -> Result<Reply> {
    let socket = Socket::of(call)?;
    let given = || read_address(call, call.word(1), call.int(2));
    if socket.is_unix() {
        return unix::bind(call, &socket, &given()?).map(|()| DONE);
    }
    match socket.internet(call)? {
        Some((internet, inet)) if inet.protocol == Protocol::Udp => {
            let given = given()?;
            let at = address::parse_loosely(&given, inet.is_v6)?.ok_or(Errno::AFNOSUPPORT)?;
            if at.port() != 0 {
                internet.permit_port(inet, at, call.process)?;
            }
            internet.serve(inet, call.process, || call.act(|| socket.bind(&given))).map(|()| DONE)
        }
        // Whatever is swapped in, Landlock lets the caller make no name, and eBPF judges a port.
        _ if socket.is_pinned || call.run.internet().is_none() => Ok(Reply::Resume),
        _ => given().and_then(|given| call.as_caller(|| socket.bind(&given))).map(|()| DONE),
    }
}

pub(super) fn listen(call: &Call) -> Result<Reply> {
    let socket = Socket::of(call)?;
    let listen = || rustix::net::listen(&socket.fd, call.int(1));
    let start = || match socket.internet(call)? {
        Some((internet, inet)) => internet.serve(inet, call.process, listen).map(|()| DONE),
        None => listen().map(|()| DONE),
    };
    if !socket.is_internet() {
        // Clients learn the credentials of whoever listens.
        return if socket.is_pinned { Ok(Reply::Resume) } else { start() };
    }
    if socket.kind != SocketType::STREAM {
        return Err(Errno::OPNOTSUPP);
    }
    let local = || SocketAddr::try_from(rustix::net::getsockname(&socket.fd)?);
    let mut judged = local()?;
    if judged.port() == 0 {
        // Takes the port that `listen` would pick, so that the real one is judged.
        let _ = rustix::net::bind(&socket.fd, &judged);
        judged = local()?;
    }
    permit_listening(call, judged)?;
    start()?;
    // A socket can lose its port, to another thread or to a failed connection, and get another.
    let actual = local()?;
    if actual != judged {
        permit_listening(call, actual).inspect_err(|_| {
            let _ = rustix::net::shutdown(&socket.fd, Shutdown::Both);
        })?;
    }
    Ok(DONE)
}

fn permit_listening(call: &Call, address: SocketAddr) -> Result<()> {
    let endpoint = Resource::Endpoint {
        host: String::new(),
        ip: address.ip().to_canonical(),
        port: address.port(),
        protocol: Protocol::Tcp,
        same_run: false,
    };
    call.enact(call.ask(Action::Listen, endpoint)?)
}
