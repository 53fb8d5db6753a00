//! The addresses of Unix sockets, and which of them belong to the run.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{MutexGuard, PoisonError};

use cerco_core::Action;
use cerco_core::event::Resource;
use rustix::fs::{Access, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::{SocketAddrUnix, SocketType};

use super::names::vacancy;
use super::socket::Socket;
use crate::caller::Call;
use crate::domains::Inner;
use crate::errno::{Result, checked};
use crate::memory::Bound;
use crate::object::{Facts, Object};
use crate::procfs;

const FAMILY: [u8; 2] = (libc::AF_UNIX as u16).to_ne_bytes();
/// Past this many, the run's earlier sockets count as another's.
const MAX_REMEMBERED: usize = 1 << 16;

enum Address<'a> {
    Path(&'a [u8]),
    Abstract(&'a [u8]),
    /// It names nothing, and the kernel will say what it makes of that.
    Other,
}

impl<'a> Address<'a> {
    fn parse(bytes: &'a [u8]) -> Self {
        match bytes.strip_prefix(&FAMILY) {
            _ if bytes.len() > size_of::<libc::sockaddr_un>() => Self::Other,
            None | Some([]) => Self::Other,
            Some([0, name @ ..]) => Self::Abstract(name),
            Some(path) => Self::Path(path.split(|&byte| byte == 0).next().unwrap_or(path)),
        }
    }
}

fn bound<'a>(call: &Call<'a>) -> MutexGuard<'a, Bound> {
    call.run.memory.bound.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Abstract names are apart in each network namespace.
fn key(socket: &Socket, name: &[u8]) -> Result<(u64, Vec<u8>, SocketType)> {
    const SO_NETNS_COOKIE: i32 = 71;
    let (mut cookie, mut length) = (0_u64, size_of::<u64>() as libc::socklen_t);
    let (fd, value) = (socket.fd.as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the call writes at most `length` bytes.
    checked(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, SO_NETNS_COOKIE, value, &mut length)
    })?;
    Ok((cookie, name.to_vec(), socket.kind))
}

/// The domain in which the run bound `name`, if it did.
fn binder_of_name(call: &Call, socket: &Socket, name: &[u8]) -> Result<Option<Inner>> {
    let bound = bound(call);
    let lists = |viewer: u32, inode: u64| {
        let sockets = procfs::read(format!("/proc/{viewer}/net/unix")).unwrap_or_default();
        sockets.split(|&byte| byte == b'\n').any(|line| {
            let mut fields = line.split(|&byte| byte == b' ').filter(|field| !field.is_empty());
            fields.nth(6).and_then(procfs::parse) == Some(inode)
        })
    };
    let is_open = |inode| lists(call.tid, inode) || lists(std::process::id(), inode);
    let known = bound.names.get(&key(socket, name)?).filter(|_| !bound.names_unreliable);
    Ok(known.filter(|known| is_open(known.0)).map(|known| known.1.clone()))
}

/// Where to connect or send.
pub(super) struct Peer {
    pub(super) address: Vec<u8>,
    /// The file that `address` leads to.
    pub(super) file: Option<Object>,
    /// The Landlock domain in which the run bound it, if the run did.
    binder: Option<Inner>,
}

impl Peer {
    /// Its name, if that is an abstract one.
    pub(super) fn abstract_name(&self) -> Option<Vec<u8>> {
        if let Address::Abstract(name) = Address::parse(&self.address) {
            Some(name.into())
        } else {
            None
        }
    }

    /// Connects or sends to it with the caller's rights.
    pub(super) fn reach<T: Send>(
        &self,
        call: &Call,
        work: impl Fn() -> Result<T> + Sync,
    ) -> Result<T> {
        match (call.domain()?, &self.binder) {
            // Landlock lets a domain reach its own sockets, but to our copy they are another's.
            (Some(own), Some(Some(binder))) if binder.is_within(&own) => work(),
            _ => call.act(work),
        }
    }

    /// Judges `address` if it is a Unix socket's. The result leads to the very one that was judged.
    pub(super) fn permitted(call: &Call, socket: &Socket, address: Vec<u8>) -> Result<Self> {
        let permit = |path, same_run| {
            call.enact(call.ask(Action::ConnectUnix, Resource::Socket { path, same_run })?)
        };
        match Address::parse(&address) {
            Address::Abstract(name) if socket.is_unix() => {
                let binder = binder_of_name(call, socket, name)?;
                permit([b"@", name].concat(), binder.is_some())?;
                return Ok(Self { address, file: None, binder });
            }
            Address::Path(path) if socket.is_unix() => {
                let file = call.find_at(libc::AT_FDCWD, path.to_vec(), 0)?;
                file.check_access(Access::WRITE_OK).or_else(|errno| match errno {
                    Errno::ROFS => Ok(()),
                    _ => Err(errno),
                })?;
                if file.facts.kind != FileType::Socket {
                    return Err(Errno::CONNREFUSED);
                }
                let key = (file.facts.id, file.facts.born);
                let binder = bound(call).files.get(&key).map(|known| known.1.clone());
                let name = call.run.namer.name(&file)?;
                permit(call.judged_path(Action::ConnectUnix, &name)?, binder.is_some())?;
                let address = [&FAMILY, procfs::path_to(&file).as_bytes()].concat();
                return Ok(Self { address, file: Some(file), binder });
            }
            _ => {}
        }
        Ok(Self { address, file: None, binder: None })
    }
}

pub(super) fn bind(call: &Call, socket: &Socket, address: &[u8]) -> Result<()> {
    if let Address::Path(path) = Address::parse(address) {
        return bind_path(call, socket, path);
    }
    let inode = Facts::at(&socket.fd, b"")?.id.2;
    // Held throughout, so that nobody finds the name bound and not yet noted.
    let mut bound = bound(call);
    socket.bind(address)?;
    // The kernel picks a name if the caller gave none.
    let taken = SocketAddrUnix::try_from(rustix::net::getsockname(&socket.fd)?)?;
    if let Some(name) = taken.abstract_name() {
        if bound.names.len() >= MAX_REMEMBERED {
            bound.names.clear();
        }
        bound.names_unreliable |= name.contains(&b'\n');
        bound.names.insert(key(socket, name)?, (inode, call.domain()?));
    }
    Ok(())
}

fn bind_path(call: &Call, socket: &Socket, path: &[u8]) -> Result<()> {
    let location = call.place(libc::AT_FDCWD, path.to_vec(), ResolveFlags::empty())?;
    // As everywhere, before the names.
    call.rights.reserve_umask();
    // The kernel walks the path again, and the run must not change it meanwhile.
    let _binding = call.run.memory.names.write();
    let (entry, name) = vacancy(call, &location, false)
        .map_err(|errno| if errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })?;
    call.permit(Action::Create, &name)?;
    call.adopt_umask()?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let bind = || {
        if let Some(start) = &location.start {
            rustix::process::fchdir(start)?;
        }
        // A socket reports the path that it was bound by, so the caller's spelling is kept unless
        // it means something else to us.
        let folder = [&path[..path.len() - entry.name().len()], b"."].concat();
        let ours =
            rustix::fs::openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS);
        let spelling = match ours.and_then(Object::new) {
            Ok(ours) if ours.facts.is_at(&entry.folder.facts) => Ok(path),
            _ => rustix::process::fchdir(&entry.folder).map(|()| entry.name()),
        };
        let result = spelling.and_then(|spelling| socket.bind(&[&FAMILY, spelling].concat()));
        // Staying would keep the folder's filesystem busy.
        let _ = rustix::process::chdir("/");
        result
    };
    let mut bound = bound(call);
    call.note((&entry, &name), || match call.root()? {
        Some(root) => {
            let stand_in = call.stand_in(&[], Some(root))?;
            call.within_ruleset(|| stand_in.run(bind))
        }
        None => call.act(bind),
    })?;
    let made =
        rustix::fs::openat(&entry.folder, entry.name(), flags | OFlags::NOFOLLOW, Mode::empty());
    if let Ok(Object { fd, facts }) = made.and_then(Object::new) {
        if bound.files.len() >= MAX_REMEMBERED {
            bound.files.clear();
        }
        let is_linked = |fd: &OwnedFd| rustix::fs::fstat(fd).is_ok_and(|stat| stat.st_nlink > 0);
        bound.files.retain(|_, (held, _)| held.as_ref().is_none_or(is_linked));
        bound
            .files
            .insert((facts.id, facts.born), (facts.born.is_none().then_some(fd), call.domain()?));
    }
    Ok(())
}
