//! Moves a supervisor into its own namespaces. Its jobs use them one at a time, and no process outlives its job.

#![expect(clippy::disallowed_methods, reason = "it writes only to /proc")]

use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::{fs, io};

use rustix::mount::{MountFlags, mount};
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{Pid, WaitOptions, getegid, geteuid, waitpid};

use super::mounts::set_attributes;
use super::{checked, system_copies};
use crate::Profile;

fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: the call takes a number. No flag that is passed here unshares the table of descriptors.
    checked(unsafe { libc::unshare(flags) }.into()).map(drop)
}

/// With a PID namespace, this forks and returns only in the child, which is process 1 there: when it ends, the kernel
/// kills all its jobs. The parent waits for it, keeping its own descriptors open until those jobs are gone, and then exits.
/// The caller must have only one thread.
pub fn isolate(profile: Profile) -> io::Result<()> {
    let network = if profile.has_own_network() { libc::CLONE_NEWNET } else { 0 };
    let pids = if profile.has_own_pids() { libc::CLONE_NEWPID } else { 0 };
    let flags = libc::CLONE_NEWNS | libc::CLONE_NEWIPC | pids | network;
    let user = geteuid();
    let group = getegid();
    // Try without a user namespace first: root needs none, and inside one would lose access to other users' files.
    if unshare(flags).is_err() {
        unshare(flags | libc::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("{0} {0} 1", group.as_raw()))?;
    }
    // A disk that is mounted later still appears here, and nothing that is mounted here appears outside.
    set_attributes(0, libc::MS_SLAVE)?;
    // Without the copies only `ssh` is hindered, and it says why.
    let _ = system_copies::mount();
    if profile.has_own_pids() {
        // SAFETY: with one thread, the child is a whole copy in which no lock is held.
        if let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() }.into())? as i32) {
            let _ = waitpid(Some(child), WaitOptions::empty());
            std::process::exit(0);
        }
        mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?;
    }
    if profile.has_own_network() {
        // Disable TIME_WAIT, which would keep the next job from listening on the same port for a minute.
        let _ = fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");
        configure("lo", libc::SIOCSIFFLAGS, |request| request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short)?;
    }
    Ok(())
}

/// Gives this mount namespace pseudo-terminals of its own, among which are none of the user's.
pub fn mount_terminals() -> io::Result<()> {
    let options = c"newinstance,ptmxmode=0666,mode=0600";
    Ok(mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID | MountFlags::NOEXEC, options)?)
}

/// Adds `address` to this namespace's loopback interface, so that the proxy can listen on it.
pub fn add_loopback_address(address: IpAddr) -> io::Result<()> {
    let IpAddr::V4(address) = address else { return Ok(()) };
    if address.is_loopback() {
        return Ok(());
    }
    let alias = format!("lo:{:x}", address.to_bits());
    let mut place = [0; 14];
    // In a `sockaddr_in` the address follows two bytes of port.
    place[2..6].iter_mut().zip(address.octets()).for_each(|(byte, octet)| *byte = octet as libc::c_char);
    let as_socket = |sa_data| libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data };
    configure(&alias, libc::SIOCSIFADDR, |request| request.ifr_ifru.ifru_addr = as_socket(place))?;
    place[2..6].fill(!0);
    configure(&alias, libc::SIOCSIFNETMASK, |request| request.ifr_ifru.ifru_addr = as_socket(place))
}

fn configure(interface: &str, call: libc::c_ulong, fill: impl FnOnce(&mut libc::ifreq)) -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: `ifreq` is plain data, for which all zeros is a value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(interface.bytes()).for_each(|(place, byte)| *place = byte as libc::c_char);
    fill(&mut request);
    // SAFETY: each of these calls only reads one `ifreq`, whose name is shorter than its field and so ends in a zero.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), call as _, &raw const request) }.into()).map(drop)
}
