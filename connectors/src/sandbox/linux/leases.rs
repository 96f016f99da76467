//! Finds out whether any process has a file open for writing. The kernel grants a read lease only if none has.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// From `asm-generic/fcntl.h`. The `libc` crate does not have it for every target.
const F_SETSIG: libc::c_int = 10;
/// NFS, CIFS and SMB2 also refuse a lease whenever their server has not delegated the file.
const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

/// `None` if the kernel does not say: the file is another user's, or its file system has no leases. `file` must be
/// open only for reading.
pub fn has_writer(file: &File) -> Option<bool> {
    if NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(file).ok()?.f_type as u32)) {
        return None;
    }
    // Opening a leased file sends a signal to the lease holder. The default, SIGIO, would kill this process.
    control(file, F_SETSIG, libc::SIGURG).ok()?;
    match control(file, libc::F_SETLEASE, libc::F_RDLCK) {
        // Unlock explicitly. Closing is not enough, since a child that another thread just forked shares the file.
        Ok(()) => control(file, libc::F_SETLEASE, libc::F_UNLCK).ok().map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

fn control(file: &File, command: libc::c_int, argument: libc::c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open for the call, and both commands take an integer, so no memory is touched.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
