//! Sockets, by kind (`stream`, `datagram`, `seqpacket`) and address (`IP:PORT`, a path, `@NAME`).

use std::io;
use std::net::SocketAddr;

use crate::raw::{call, keep};

/// The family and the `sockaddr`.
pub(crate) fn address(word: &[u8]) -> (i32, Vec<u8>) {
    let (family, rest) = match String::from_utf8_lossy(word).parse() {
        Ok(SocketAddr::V4(v4)) => {
            (libc::AF_INET, [&v4.port().to_be_bytes()[..], &v4.ip().octets(), &[0; 8]].concat())
        }
        Ok(SocketAddr::V6(v6)) => {
            let parts = [&v6.port().to_be_bytes()[..], &[0; 4], &v6.ip().octets(), &[0; 4]];
            (libc::AF_INET6, parts.concat())
        }
        Err(_) => match word.strip_prefix(b"@") {
            Some(name) => (libc::AF_UNIX, [b"\0", name].concat()),
            None => (libc::AF_UNIX, word.to_vec()),
        },
    };
    (family, [&(family as u16).to_ne_bytes(), &rest[..]].concat())
}

/// Makes a socket, and does `verb` with it and the address.
pub(crate) fn perform(verb: &str, kind: &[u8], place: &[u8]) -> io::Result<i64> {
    let kind = match kind {
        b"stream" => libc::SOCK_STREAM,
        b"datagram" => libc::SOCK_DGRAM,
        b"seqpacket" => libc::SOCK_SEQPACKET,
        _ => panic!("no such kind of socket"),
    };
    let (family, address) = address(place);
    let (address, length) = (keep(&address), address.len() as i64);
    let socket = call(libc::SYS_socket, &[family.into(), (kind | libc::SOCK_CLOEXEC).into()])?;
    let words =
        |words: &[i64]| keep(&words.iter().flat_map(|w| w.to_ne_bytes()).collect::<Vec<_>>());
    let data = keep(b"x");
    let message = words(&[address, length, words(&[data, 1]), 1, 0, 0, 0, 0]);
    match verb {
        "dial" => call(libc::SYS_connect, &[socket, address, length])?,
        "send" => call(libc::SYS_sendto, &[socket, data, 1, 0, address, length])?,
        "send-fast-open" => {
            call(libc::SYS_sendto, &[socket, data, 1, libc::MSG_FASTOPEN.into(), address, length])?
        }
        "sendmsg" => call(libc::SYS_sendmsg, &[socket, message])?,
        "sendmmsg" => call(libc::SYS_sendmmsg, &[socket, message, 1])?,
        _ => call(libc::SYS_bind, &[socket, address, length])?,
    };
    if verb == "serve" && kind != libc::SOCK_DGRAM {
        call(libc::SYS_listen, &[socket, 64])?;
    }
    Ok(socket)
}
