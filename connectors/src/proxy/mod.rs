//! A job's only way out. It listens inside the job's network namespace, and connects from mdos's own.
//!
//! It answers in two ways: as an HTTP proxy, and in the place of each granted host, for programs that know of no proxy.

mod dial;
mod relay;
mod request;

use std::collections::BTreeMap;
use std::io::{self, PipeWriter};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;

use mdos_ledger::Endpoint;
use mdos_ledger::event::Connections;
use rustix::event::{PollFd, PollFlags, poll};

use relay::Relays;

use crate::supervisor::Supervisor;

/// Where it stands in for a host that is granted without a port: SSH, mail and the web.
const USUAL_PORTS: [u16; 8] = [22, 25, 80, 443, 465, 587, 993, 995];
/// Granted names get addresses from here on. All of 127/8 is on the loopback.
const FIRST_STAND_IN: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
const OWN_LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

pub struct Proxy {
    /// The variables that send programs to it.
    pub env: BTreeMap<String, String>,
    /// The job's `/etc/hosts`.
    pub hosts: String,
    relays: Arc<Relays>,
    /// Closing it ends the accepting.
    stop: PipeWriter,
    acceptor: JoinHandle<()>,
}

/// With the host that it stands in for, unless it is the HTTP proxy.
type Listener = (TcpListener, Option<Endpoint>);

impl Proxy {
    pub fn open(supervisor: &mut Supervisor, granted: &[Endpoint]) -> io::Result<Self> {
        let mut doors = Vec::<Listener>::new();
        let mut stand_ins = BTreeMap::from([("localhost", IpAddr::from(Ipv4Addr::LOCALHOST))]);
        for endpoint in granted {
            let next = Ipv4Addr::from_bits(FIRST_STAND_IN.to_bits() + stand_ins.len() as u32).into();
            let address = endpoint.address().unwrap_or_else(|| *stand_ins.entry(endpoint.host()).or_insert(next));
            for &port in endpoint.port.as_ref().map_or(&USUAL_PORTS[..], std::slice::from_ref) {
                // Where it cannot stand in, as for most IPv6 addresses, the HTTP proxy still serves.
                doors.extend(
                    supervisor.listen(SocketAddr::new(address, port))?.map(|door| (door, Some(endpoint.on(port)))),
                );
            }
        }
        let front = supervisor
            .listen((FIRST_STAND_IN, 0).into())?
            .ok_or_else(|| io::Error::other("the proxy cannot listen"))?;
        let url = format!("http://{}", front.local_addr()?);
        doors.push((front, None));

        // The loopback is the job's own, unless it is granted the machine's on every port.
        let is_own = |host: &&str| granted.iter().all(|grant| grant.host() != *host || grant.port.is_some());
        let own = OWN_LOOPBACK.into_iter().filter(is_own).collect::<Vec<_>>().join(",");
        let variables = [("http_proxy", &url), ("https_proxy", &url), ("all_proxy", &url), ("no_proxy", &own)];
        let env = variables
            .into_iter()
            .flat_map(|(name, value)| [(name.to_owned(), value.clone()), (name.to_uppercase(), value.clone())]);

        let relays = Arc::new(Relays::new(granted));
        let (stopped, stop) = io::pipe()?;
        doors.iter().try_for_each(|(door, _)| door.set_nonblocking(true))?;
        let serving = relays.clone();
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        stand_ins.entry(&machine).or_insert(Ipv4Addr::LOCALHOST.into());
        Ok(Self {
            env: env.collect(),
            hosts: stand_ins.iter().map(|(name, address)| format!("{address} {name}\n")).collect(),
            acceptor: std::thread::Builder::new().spawn(move || accept(&doors, &stopped, &serving))?,
            relays,
            stop,
        })
    }

    /// For when the job is dead. What it had sent is passed on for as long as `may_wait`, and nothing is after this
    /// returns. The second result says whether that was all of it.
    pub fn close(self, may_wait: &dyn Fn() -> bool) -> (Vec<Connections>, bool) {
        self.relays.end();
        drop(self.stop);
        let _ = self.acceptor.join();
        self.relays.close(may_wait)
    }
}

fn accept(doors: &[Listener], stopped: &io::PipeReader, relays: &Arc<Relays>) {
    loop {
        let mut polled: Vec<_> = doors.iter().map(|(door, _)| PollFd::new(door, PollFlags::IN)).collect();
        polled.push(PollFd::new(stopped, PollFlags::IN));
        let _ = poll(&mut polled, None);
        for ((door, target), _) in doors.iter().zip(&polled).filter(|(_, polled)| !polled.revents().is_empty()) {
            door.incoming().map_while(Result::ok).for_each(|client| relays.start(client, target.clone()));
        }
        if polled.last().is_some_and(|stopped| !stopped.revents().is_empty()) {
            return;
        }
    }
}
