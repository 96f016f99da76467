//! The socket between a job thread and its supervisor. It carries lines of JSON and file descriptors.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const SPACE_BYTES: usize = rustix::cmsg_space!(ScmRights(1));
#[cfg(target_os = "linux")]
const CLOSE_ON_EXEC: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const CLOSE_ON_EXEC: RecvFlags = RecvFlags::empty();

pub struct Channel(BufReader<UnixStream>);

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_ref().write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    /// `None` once the other side is gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        Ok((&mut self.0).lines().next().transpose()?.map(|line| serde_json::from_str(&line)).transpose()?)
    }

    pub fn has_more(&self) -> bool {
        !self.0.buffer().is_empty()
    }

    /// Waits up to 100 ms for the socket to become readable.
    pub fn is_ready_soon(&self) -> bool {
        let moment = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        !matches!(poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&moment)), Ok(0) | Err(Errno::INTR))
    }

    pub fn close(&self) {
        let _ = self.0.get_ref().shutdown(std::net::Shutdown::Both);
    }

    pub fn send_descriptor(&self, descriptor: Option<OwnedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); SPACE_BYTES];
        let descriptors = Vec::from_iter(descriptor.as_ref().map(AsFd::as_fd));
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        Ok(sendmsg(self, &[IoSlice::new(b".")], &mut control, SendFlags::empty()).map(drop)?)
    }

    /// Bypasses the read buffer. That is safe because a descriptor is only sent as a reply, when the buffer is empty.
    pub fn receive_descriptor(&self) -> io::Result<Option<OwnedFd>> {
        let mut space = [MaybeUninit::uninit(); SPACE_BYTES];
        let mut byte = [0];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        if retry_on_intr(|| recvmsg(self, &mut [IoSliceMut::new(&mut byte)], &mut control, CLOSE_ON_EXEC))?.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        }))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}
