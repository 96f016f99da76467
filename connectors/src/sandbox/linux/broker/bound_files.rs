//! Asks the kernel which file a Unix socket is bound to, as sock_diag(7) describes. The socket's path does not tell, since
//! another file may have been moved there.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

const SOCK_DIAG_BY_FAMILY: u32 = 20;
const UDIAG_SHOW_VFS: u32 = 2;
const UNIX_DIAG_VFS: u32 = 1;
const REQUEST_BYTES: u32 = 40;
/// In words of 32 bits, after `nlmsghdr` and `unix_diag_msg`.
const FIRST_ATTRIBUTE: usize = 8;

/// The low half of the file's inode number, which is all that the kernel tells. Both supported CPUs are little-endian.
pub fn inode_of(socket: &OwnedFd) -> io::Result<u32> {
    let inode = rustix::fs::fstat(socket)?.st_ino as u32;
    let header = [REQUEST_BYTES, SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
    // `unix_diag_req`: the family, any state, the socket, what to show, and no cookie.
    let request = [libc::AF_UNIX as u32, !0, inode, UDIAG_SHOW_VFS, !0, !0];
    let bytes: Vec<_> = header.into_iter().chain(request).flat_map(u32::to_ne_bytes).collect();
    let kernel = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    send(&kernel, &bytes, SendFlags::empty())?;

    let mut answer = [0; 256];
    recv(&kernel, &mut answer, RecvFlags::DONTWAIT)?;
    let word = |index: usize| u32::from_ne_bytes(answer.as_chunks().0[index]);
    let has_file = word(1) & 0xffff == SOCK_DIAG_BY_FAMILY && word(FIRST_ATTRIBUTE) >> 16 == UNIX_DIAG_VFS;
    if has_file { Ok(word(FIRST_ATTRIBUTE + 1)) } else { Err(Errno::NOENT.into()) }
}
