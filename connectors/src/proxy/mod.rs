//! A job's only route to the network. It listens where the job's supervisor leads its connections, and connects from mdos's own network.
//!
//! It acts as an HTTP proxy, and also stands in for each granted host, for programs that ignore proxy settings.

mod dial;
mod relay;
mod request;

use std::collections::BTreeMap;
use std::io::{self, PipeWriter};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;

use mdos_ledger::event::Connections;
use mdos_ledger::{Digest, Endpoint};
use rustix::event::{PollFd, PollFlags, poll};

use relay::Relays;

use crate::supervisor::Supervisor;

/// The ports to listen on for a host that is granted without a port: SSH, mail and the web.
const USUAL_PORTS: [u16; 8] = [22, 25, 80, 443, 465, 587, 993, 995];
/// Granted host names get consecutive loopback addresses after this one. All of 127/8 is loopback.
const FIRST_STAND_IN: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
const OWN_LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

pub struct Proxy {
    /// The environment variables that point programs at the proxy.
    pub env: BTreeMap<String, String>,
    /// The job's `/etc/hosts`.
    pub hosts: String,
    /// The granted name for each address that stands in for one.
    pub names: BTreeMap<IpAddr, Endpoint>,
    relays: Arc<Relays>,
    /// Closing this pipe stops the accept loop.
    stop: PipeWriter,
    acceptor: JoinHandle<()>,
}

/// A socket and the host that it stands in for. The host is `None` for the HTTP proxy.
type Listener = (TcpListener, Option<Endpoint>);

impl Proxy {
    /// With a `token`, it serves only connections that begin with that.
    pub fn open(supervisor: &mut Supervisor, granted: &[Endpoint], token: Option<Digest>) -> io::Result<Self> {
        let mut listeners = Vec::<Listener>::new();
        let mut stand_ins = BTreeMap::from([("localhost", IpAddr::from(Ipv4Addr::LOCALHOST))]);
        for endpoint in granted {
            let next = Ipv4Addr::from_bits(FIRST_STAND_IN.to_bits() + stand_ins.len() as u32).into();
            let address = endpoint.address().unwrap_or_else(|| *stand_ins.entry(endpoint.host()).or_insert(next));
            for &port in endpoint.port.as_ref().map_or(&USUAL_PORTS[..], std::slice::from_ref) {
                // If the address cannot be bound, as for most IPv6 addresses, the job can still use the HTTP proxy.
                listeners.extend(
                    supervisor
                        .listen(SocketAddr::new(address, port))?
                        .map(|listener| (listener, Some(endpoint.on(port)))),
                );
            }
        }
        let front = supervisor
            .listen((FIRST_STAND_IN, 0).into())?
            .ok_or_else(|| io::Error::other("the proxy cannot listen"))?;
        let url = format!("http://{}", front.local_addr()?);
        listeners.push((front, None));

        // Loopback names bypass the proxy, unless the job is granted the machine's loopback on every port.
        let is_own = |host: &&str| granted.iter().all(|grant| grant.host() != *host || grant.port.is_some());
        let own = OWN_LOOPBACK.into_iter().filter(is_own).collect::<Vec<_>>().join(",");
        let variables = [("http_proxy", &url), ("https_proxy", &url), ("all_proxy", &url), ("no_proxy", &own)];
        let env = variables
            .into_iter()
            .flat_map(|(name, value)| [(name.to_owned(), value.clone()), (name.to_uppercase(), value.clone())]);

        let relays = Arc::new(Relays::new(granted, token));
        let (stopped, stop) = io::pipe()?;
        listeners.iter().try_for_each(|(listener, _)| listener.set_nonblocking(true))?;
        let serving = relays.clone();
        let is_stand_in = |address: &IpAddr| *address != Ipv4Addr::LOCALHOST;
        let names = granted
            .iter()
            .filter_map(|host| Some((stand_ins.get(host.host()).copied().filter(is_stand_in)?, host.clone())))
            .collect();
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        stand_ins.entry(&machine).or_insert(Ipv4Addr::LOCALHOST.into());
        Ok(Self {
            env: env.collect(),
            hosts: stand_ins.iter().map(|(name, address)| format!("{address} {name}\n")).collect(),
            acceptor: std::thread::Builder::new().spawn(move || accept(&listeners, &stopped, &serving))?,
            names,
            relays,
            stop,
        })
    }

    /// Call this once the job is dead. Forwards what the job already sent while `may_wait` is true, and nothing after
    /// returning. Returns the connection counts, and whether everything was forwarded.
    pub fn close(self, may_wait: &dyn Fn() -> bool) -> (Vec<Connections>, bool) {
        self.relays.end();
        drop(self.stop);
        let _ = self.acceptor.join();
        self.relays.close(may_wait)
    }
}

fn accept(listeners: &[Listener], stopped: &io::PipeReader, relays: &Arc<Relays>) {
    loop {
        let mut polled: Vec<_> = listeners.iter().map(|(listener, _)| PollFd::new(listener, PollFlags::IN)).collect();
        polled.push(PollFd::new(stopped, PollFlags::IN));
        let _ = poll(&mut polled, None);
        for ((listener, target), _) in listeners.iter().zip(&polled).filter(|(_, polled)| !polled.revents().is_empty())
        {
            listener.incoming().map_while(Result::ok).for_each(|client| relays.start(client, target.clone()));
        }
        if polled.last().is_some_and(|stopped| !stopped.revents().is_empty()) {
            return;
        }
    }
}
