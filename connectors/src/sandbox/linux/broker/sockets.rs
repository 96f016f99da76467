//! `connect`, `bind` and `listen`

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::sockopt::{socket_domain, socket_type};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, connect, connect_unspec, getsockname, listen};

use super::super::files::open;
use super::call::{Answer, Call, path_in};
use super::{Broker, Brokering, bound_files, descriptors, inet};
use crate::Blocked;

/// Each connection that is being made has a thread, since it may block.
const MAX_CONNECTING: usize = 512;
const MAX_ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();
/// The C library tries these before it looks in files or asks a name server.
const LOOKUP_SOCKETS: [&str; 6] =
    ["/run/nscd", "/var/run/nscd", "/run/systemd/userdb", "/run/systemd/resolve", "/var/lib/sss", "/run/avahi-daemon"];

/// An address as a job gave it.
enum Address {
    Internet(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
    /// `AF_UNSPEC`, which ends a socket's connection.
    None,
    Other,
}

/// An address that the broker has checked.
enum Destination {
    Internet(SocketAddr),
    /// The socket's file, so that no change of a name or a link can lead elsewhere.
    File(OwnedFd),
    Abstract(Vec<u8>),
    None,
}

impl Address {
    /// Reads the second and third argument of `connect` or `bind`.
    fn of(call: &Call) -> io::Result<Self> {
        let bytes = call.bytes(1, (call.int(2) as usize).min(MAX_ADDRESS_BYTES))?;
        Ok(Self::parse(&bytes).ok_or(Errno::INVAL)?)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (family, rest) = bytes.split_first_chunk()?;
        let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
        Some(match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => Self::Internet((Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?), port()?).into()),
            libc::AF_INET6 => {
                let address = Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?);
                let scope = rest.get(22..)?.first_chunk().copied().map_or(0, u32::from_ne_bytes);
                Self::Internet(SocketAddrV6::new(address, port()?, 0, scope).into())
            }
            libc::AF_UNIX => match rest.strip_prefix(&[0]) {
                Some(name) => Self::Abstract(name.to_vec()),
                None => Self::Path(path_in(rest)),
            },
            libc::AF_UNSPEC => Self::None,
            _ => Self::Other,
        })
    }
}

impl Broker {
    fn socket_of(&self, call: &Call) -> io::Result<OwnedFd> {
        if self.brokering == Brokering::MakesSockets { self.job().copies.find(call) } else { descriptors::take(call) }
    }

    pub(super) fn connect(self: &Arc<Self>, call: Call) {
        let destination = Address::of(&call).and_then(|address| self.destination(&call, address));
        if !self.brokering.connects() {
            return call.answer(Answer::Continue);
        }
        let (destination, socket) = match destination.and_then(|destination| Ok((destination, self.socket_of(&call)?)))
        {
            Ok(_) if Arc::strong_count(self) > MAX_CONNECTING => return call.answer(Answer::Fail(Errno::AGAIN)),
            Ok(both) => both,
            refused => return call.answer(refused.into()),
        };
        let broker = self.clone();
        // If no thread can be made, the call stays unanswered until the job's time is up.
        let _ = std::thread::Builder::new().spawn(move || {
            let result = broker.connect_to(&socket, destination);
            // A datagram socket may be connected again.
            if matches!(result, Ok(()) | Err(Errno::INPROGRESS)) && socket_type(&socket) != Ok(SocketType::DGRAM) {
                broker.job().copies.forget(&socket);
            }
            drop(socket);
            call.answer(result.map_err(io::Error::from).into());
        });
    }

    fn connect_to(&self, socket: &OwnedFd, destination: Destination) -> rustix::io::Result<()> {
        match destination {
            Destination::Internet(address) if self.profile.is_routed() => {
                let token = self.job().token_for(address);
                match (connect(socket, &inet::for_socket(socket, address)), token) {
                    (begun @ (Ok(()) | Err(Errno::INPROGRESS)), Some(token)) => {
                        inet::send_token(socket, token).and(begun)
                    }
                    (result, _) => result,
                }
            }
            Destination::Internet(address) => connect(socket, &address),
            Destination::File(file) => {
                connect(socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?)
            }
            Destination::Abstract(name) => connect(socket, &SocketAddrUnix::new_abstract_name(&name)?),
            Destination::None => connect_unspec(socket),
        }
    }

    /// Where a connection to `address` leads. One that is refused is noted.
    fn destination(&self, call: &Call, address: Address) -> io::Result<Destination> {
        Ok(match address {
            Address::Internet(address) if self.profile.open_network => Destination::Internet(address),
            Address::Internet(address) => match self.route(address) {
                Some(real) if self.profile.is_routed() => Destination::Internet(real),
                // In a network namespace the kernel refuses it.
                _ if !self.profile.is_routed() => Destination::Internet(address),
                _ if address.ip().to_canonical().is_loopback() => return Err(Errno::CONNREFUSED.into()),
                _ => return Err(Errno::NETUNREACH.into()),
            },
            Address::Path(path) => Destination::File(self.socket_file(call, path)?),
            // Abstract names belong to the network namespace.
            Address::Abstract(name) if self.profile.has_own_network() => Destination::Abstract(name),
            Address::None => Destination::None,
            Address::Abstract(_) | Address::Other => return Err(Errno::ACCESS.into()),
        })
    }

    /// Opens a socket's file, if it is granted or is in one of the job's own folders.
    fn socket_file(&self, call: &Call, named: PathBuf) -> io::Result<OwnedFd> {
        let mut job = self.job();
        let place = job.locate(call, libc::AT_FDCWD, &named)?;
        let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|found| found.file_type().is_socket());
        let (own, outside): (Vec<_>, Vec<_>) =
            job.grants.write.iter().partition(|path| path.starts_with(&job.grants.jobs));
        let is_in = |granted: &PathBuf| place.path.starts_with(granted);
        let is_granted = job.grants.sockets.iter().any(is_in);
        let is_allowed = is_granted || own.into_iter().any(is_in);
        // Without mounts of its own, a job could move another program's socket from a granted folder into its own.
        let must_be_listened_on = !is_granted && !self.profile.namespaces && !outside.is_empty();
        let refused = if is_allowed { place.hidden } else { Some(place.path.clone()) };
        if let Some(refused) =
            refused.filter(is_socket).filter(|path| !LOOKUP_SOCKETS.iter().any(|known| path.starts_with(known)))
        {
            job.note(Blocked::Socket(refused.display().to_string()));
        }
        // This refuses links, so the file is at the very path that was checked.
        let file = open(&place.path)?;
        if !is_allowed {
            return Err(Errno::ACCESS.into());
        }
        if must_be_listened_on && !job.socket_files.contains(&(rustix::fs::fstat(&file)?.st_ino as u32)) {
            return Err(Errno::CONNREFUSED.into());
        }
        Ok(file)
    }

    /// Only for a job in the machine's network.
    pub(super) fn bind(&self, call: &Call) -> io::Result<Answer> {
        // Landlock judges the path of a Unix socket. A job that swaps in another address gains nothing, since `listen`
        // checks where the socket is bound.
        let Address::Internet(wanted) = Address::of(call)? else { return Ok(Answer::Continue) };
        let socket = self.socket_of(call)?;
        Ok(self.job().routes.bind(&socket, wanted.port()).into())
    }

    pub(super) fn listen(&self, call: &Call) -> io::Result<()> {
        let socket = self.socket_of(call)?;
        let mut job = self.job();
        if socket_domain(&socket)? == AddressFamily::UNIX {
            let has_path = SocketAddrUnix::try_from(getsockname(&socket)?)?.path().is_some();
            if !has_path && !self.profile.has_own_network() {
                return Err(Errno::ACCESS.into());
            }
            job.socket_files.extend(bound_files::inode_of(&socket));
        } else if self.profile.is_routed() {
            job.routes.add_server(&socket)?;
        }
        listen(&socket, call.int(1))?;
        job.copies.forget(&socket);
        Ok(())
    }
}
