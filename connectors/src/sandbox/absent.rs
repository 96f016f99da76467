//! The fallback for systems without a sandbox, where mdos runs only `unconfined` jobs.

use std::io;
use std::net::IpAddr;
use std::process::Command;

use mdos_ledger::event::Enforced;

use crate::supervisor::NoSandbox;
use crate::{Grants, Isolation};

fn cause() -> String {
    format!("mdos has no sandbox for {}", std::env::consts::OS)
}

pub fn probe() -> Result<Enforced, NoSandbox> {
    Err(NoSandbox::Other(cause()))
}

pub fn confine(_: &mut Command, _: &Grants, _: Isolation) -> io::Result<()> {
    Err(io::Error::other(cause()))
}

pub fn isolate(_: Isolation) -> io::Result<()> {
    Err(io::Error::other(cause()))
}

pub fn add_loopback_address(_: IpAddr) -> io::Result<()> {
    Err(io::Error::other(cause()))
}

/// Does nothing: this system has no parent-death signal, and mdos opens no descriptor that outlives `exec`.
pub fn bind_to_supervisor() -> io::Result<()> {
    Ok(())
}

/// Does nothing: every child here is unconfined, and could reach this process in other ways.
pub fn keep_private() -> io::Result<()> {
    Ok(())
}

/// Only Linux has file leases.
pub fn has_writer(_: &std::fs::File) -> Option<bool> {
    None
}
