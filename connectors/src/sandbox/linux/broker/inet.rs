//! Which internet addresses lead somewhere: those of the proxy, and the job's own servers.
//!
//! Without a network namespace, each of these is really a free port of the machine's loopback. So a job neither takes a port
//! from another program nor reaches one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use mdos_ledger::{Digest, Endpoint};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt::{set_ipv6_v6only, set_socket_reuseport, socket_domain};
use rustix::net::{AddressFamily, SendFlags, bind, getsockname, send};

use super::{Broker, Job};
use crate::Blocked;

/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";
const CONNECTING_TIME: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

#[derive(Default)]
pub struct Routes {
    to_proxy: BTreeMap<SocketAddr, SocketAddr>,
    /// The addresses of the proxy that the job has connected to.
    used: BTreeSet<SocketAddr>,
    /// For each port that the broker has bound, the one that the job asked for.
    bound: BTreeMap<u16, u16>,
    /// By the port that it asked for, and by the real one.
    servers: BTreeMap<u16, Server>,
}

#[derive(Clone, Copy)]
struct Server {
    port: u16,
    inode: u64,
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// An IPv4 address in the form that `socket` takes.
pub fn for_socket(socket: &OwnedFd, address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if socket_domain(socket) == Ok(AddressFamily::INET6) => {
            let _ = set_ipv6_v6only(socket, false);
            (ip.to_ipv6_mapped(), address.port()).into()
        }
        _ => address,
    }
}

/// Waits until the socket is connected to the proxy, and tells that the connection is the job's.
pub fn send_token(socket: &OwnedFd, token: Digest) -> rustix::io::Result<()> {
    poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&CONNECTING_TIME))?;
    send(socket, token.to_string().as_bytes(), SendFlags::NOSIGNAL).map(drop)
}

/// The TCP sockets that listen in this network.
fn listeners() -> impl Iterator<Item = Server> {
    let parse = |line: String| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let port = u16::from_str_radix(fields.get(1)?.rsplit(':').next()?, 16).ok()?;
        Some(Server { port, inode: fields.get(9)?.parse().ok()? }).filter(|_| fields[3] == LISTENING)
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    // The kernel lists those that listen first.
    tables.flat_map(move |table| BufReader::new(table).lines().skip(1).map_while(Result::ok).map_while(parse))
}

impl Routes {
    pub fn add(&mut self, address: SocketAddr, real: SocketAddr) {
        self.to_proxy.entry(address).or_insert(real);
    }

    /// Binds the socket to a free port in place of `wanted`, and returns that.
    pub fn bind(&mut self, socket: &OwnedFd, wanted: u16) -> io::Result<u16> {
        set_socket_reuseport(socket, false)?;
        bind(socket, &for_socket(socket, loopback(0)))?;
        let real = SocketAddr::try_from(getsockname(socket)?)?.port();
        self.bound.insert(real, if wanted == 0 { real } else { wanted });
        Ok(real)
    }

    /// Fails unless the broker has bound the socket itself.
    pub fn add_server(&mut self, socket: &OwnedFd) -> io::Result<()> {
        let port = match SocketAddr::try_from(getsockname(socket)?)? {
            address if address.port() == 0 => self.bind(socket, 0)?,
            address if address.ip().to_canonical() == Ipv4Addr::LOCALHOST => address.port(),
            _ => return Err(Errno::ACCESS.into()),
        };
        let wanted = *self.bound.get(&port).ok_or(Errno::ACCESS)?;
        let server = Server { port, inode: rustix::fs::fstat(socket)?.st_ino };
        self.servers.extend([(wanted, server), (port, server)]);
        Ok(())
    }
}

impl Broker {
    /// The real address for one that a job connects to. If there is none, that is noted.
    pub(super) fn route(&self, address: SocketAddr) -> Option<SocketAddr> {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let mut job = self.job();
        if let Some(&real) = job.routes.to_proxy.get(&address) {
            job.routes.used.insert(address);
            return Some(real);
        } else if let Some(real) = self.name_server.route(address) {
            return Some(real);
        }
        let endpoint = Endpoint::new(&address.to_string()).ok();
        let endpoint = job.name_at(address.ip()).map(|name| name.on(address.port())).or(endpoint);
        let own_port = match job.routes.servers.get(&address.port()) {
            _ if !address.ip().is_loopback() && !address.ip().is_unspecified() => None,
            _ if !self.profile.is_routed() => listeners().map(|found| found.port).find(|port| *port == address.port()),
            // The job may have closed its server, and another program may have that port by now.
            Some(own) => listeners().any(|found| found.inode == own.inode).then_some(own.port),
            None => None,
        };
        match (endpoint.filter(|_| address.port() != 0).map(Blocked::Network), own_port) {
            (Some(blocked), None) => job.note(blocked),
            // It was only waiting for its own server to start.
            (Some(blocked), Some(_)) => job.blocked.retain(|other, _| *other != blocked),
            (None, _) => {}
        }
        own_port.map(loopback)
    }
}

impl Job {
    pub(super) fn token_for(&self, real: SocketAddr) -> Option<Digest> {
        self.grants.proxy_token.filter(|_| self.routes.to_proxy.values().any(|proxy| *proxy == real))
    }

    /// Drops the refusals that are only a step on the way to another connection.
    pub(super) fn drop_redundant_hosts(&mut self) {
        let hosts: Vec<_> = self
            .blocked
            .keys()
            .filter_map(|blocked| match blocked {
                Blocked::Network(endpoint) => Some(endpoint.clone()),
                _ => None,
            })
            .collect();
        let is_redundant = |endpoint: &Endpoint| match endpoint.port {
            // Clients try both addresses of `localhost`.
            Some(port) if endpoint.host() == "::1" => {
                self.routes.used.contains(&loopback(port))
                    || hosts.iter().any(|other| other.to_string() == loopback(port).to_string())
            }
            Some(_) => false,
            // A name is looked up before it is connected to, and also with each search domain.
            None => hosts.iter().filter(|other| *other != endpoint).any(|other| {
                endpoint.host().strip_prefix(other.host()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            }),
        };
        let redundant: Vec<_> = hosts.iter().filter(|endpoint| is_redundant(endpoint)).cloned().collect();
        self.blocked
            .retain(|blocked, _| !matches!(blocked, Blocked::Network(endpoint) if redundant.contains(endpoint)));
    }
}
