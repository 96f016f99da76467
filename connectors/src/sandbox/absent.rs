//! The fallback for systems and CPUs without a sandbox, where mdos runs only `unconfined` jobs.

use std::env::consts::{ARCH, OS};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command};

use mdos_ledger::event::Enforced;

use crate::supervisor::NoSandbox;
use crate::{Blocked, Grants, Profile};

fn cause() -> String {
    match OS {
        "linux" => format!("the seccomp filter of mdos does not know the system calls of {ARCH}"),
        _ => format!("mdos has no sandbox for {OS}"),
    }
}

pub fn probe() -> Result<Enforced, NoSandbox> {
    Err(NoSandbox::Other(cause()))
}

pub enum Sandbox {}

impl Sandbox {
    pub fn set_up(_: Profile) -> io::Result<Self> {
        Err(io::Error::other(cause()))
    }

    pub fn lacks_broker(&self) -> Option<String> {
        match *self {}
    }

    pub fn listen(&self, _: SocketAddr) -> io::Result<TcpListener> {
        match *self {}
    }

    pub fn spawn(&self, _: Command, _: &Grants) -> io::Result<io::Result<Child>> {
        match *self {}
    }

    pub fn end_job(&self) -> Vec<(Blocked, u64)> {
        match *self {}
    }
}

/// Does nothing: every child here is unconfined, and mdos opens no descriptor that outlives `exec`.
pub fn bind_to_supervisor() -> io::Result<()> {
    Ok(())
}

/// Does nothing: every child here is unconfined, and could reach this process in other ways.
pub fn keep_private() -> io::Result<()> {
    Ok(())
}

/// File leases are not used here.
pub fn has_writer(_: &std::fs::File) -> Option<bool> {
    None
}
