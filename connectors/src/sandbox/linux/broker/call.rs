//! A system call that seccomp has passed to the broker. The thread that made it waits until it is answered.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;

use super::super::checked;

pub struct Call {
    listener: Arc<OwnedFd>,
    id: u64,
    /// The calling thread.
    pub thread: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub enum Answer {
    /// The kernel makes the call. Another thread can change what its pointers and descriptors mean after the broker has
    /// looked, so this is only for a call that would do no harm with any of those.
    Continue,
    Succeed,
    Fail(Errno),
    /// The call returns a copy of this descriptor.
    Give {
        file: OwnedFd,
        closes_on_exec: bool,
    },
}

impl<T> From<io::Result<T>> for Answer {
    fn from(result: io::Result<T>) -> Self {
        result.map_or_else(|error| Self::Fail(Errno::from_io_error(&error).unwrap_or(Errno::ACCESS)), |_| Self::Succeed)
    }
}

/// # Safety
/// `T` must be the type that the kernel reads and writes for `request`.
unsafe fn control<T>(listener: &OwnedFd, request: libc::Ioctl, data: &mut T) -> io::Result<libc::c_long> {
    // SAFETY: the caller vouches for the type, and the reference lasts for the whole call.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(data)) }.into())
}

impl Call {
    /// Waits for the next call. Fails if that was interrupted before it could be taken.
    pub fn receive(listener: &Arc<OwnedFd>) -> io::Result<Self> {
        // SAFETY: `seccomp_notif` is plain data, and the kernel wants it all zeros.
        let mut taken: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills one `seccomp_notif`.
        unsafe { control(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut taken) }?;
        let libc::seccomp_notif { id, pid, data, .. } = taken;
        Ok(Self { listener: listener.clone(), id, thread: pid, number: data.nr.into(), arguments: data.args })
    }

    /// An argument of C's type `int`.
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// A file in the calling thread's folder of `/proc`.
    pub fn proc_file(&self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    /// The number on the line of `/proc/…/file` that begins with `label`.
    pub fn proc_number(&self, file: &str, label: &str) -> io::Result<i32> {
        let bytes = fs::read(self.proc_file(file))?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok()).ok_or(Errno::NOTTY)?)
    }

    /// Fails if the thread no longer waits, since its id may then name another process.
    pub fn require_waiting(&self) -> io::Result<()> {
        // SAFETY: this request reads one 64-bit id.
        unsafe { control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.id }) }.map(drop)
    }

    /// Copies up to `length` bytes from where an argument points.
    pub fn bytes(&self, index: usize, length: usize) -> io::Result<Vec<u8>> {
        let memory = File::open(self.proc_file("mem"))?;
        self.require_waiting()?;
        let mut bytes = vec![0; length];
        let count = memory.read_at(&mut bytes, self.arguments[index]).map_err(|_| Errno::FAULT)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    pub fn path(&self, index: usize) -> io::Result<PathBuf> {
        Ok(path_in(&self.bytes(index, libc::PATH_MAX as usize)?))
    }

    /// An answer to a thread that has been killed meanwhile is dropped.
    pub fn answer(self, answer: Answer) {
        let mut response = libc::seccomp_notif_resp { id: self.id, val: 0, error: 0, flags: 0 };
        match answer {
            Answer::Continue => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Answer::Succeed => {}
            Answer::Fail(errno) => response.error = -errno.raw_os_error(),
            Answer::Give { file, closes_on_exec } => match self.give(&file, closes_on_exec) {
                Ok(descriptor) => response.val = descriptor,
                Err(error) => response.error = -error.raw_os_error().unwrap_or(libc::EMFILE),
            },
        }
        // SAFETY: this request reads one `seccomp_notif_resp`.
        let _ = unsafe { control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    fn give(&self, file: &OwnedFd, closes_on_exec: bool) -> io::Result<libc::c_long> {
        let newfd_flags = if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let mut gift =
            libc::seccomp_notif_addfd { id: self.id, flags: 0, srcfd: file.as_raw_fd() as u32, newfd: 0, newfd_flags };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        unsafe { control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut gift) }
    }
}

/// The path that ends at the first zero byte.
pub fn path_in(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}
