//! Relays the bytes of a job's connections, and counts them.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mdos_ledger::event::{ConnectionOutcome, Connections};
use mdos_ledger::{Digest, Endpoint};

use super::dial::dial;
use super::request::{self, ProxyRequest};

/// The most connections open at once. Each takes two threads and two descriptors.
const MAX_OPEN: usize = 128;
/// Caps the refused hosts that are recorded. A job chooses those names, and could fill the ledger with them.
const MAX_REFUSED_TARGETS: usize = 50;
/// How long a new connection waits for a free slot.
const QUEUE_TIME: Duration = Duration::from_secs(30);
/// When all slots are taken, a connection that the job has half-closed gets this long to receive its response.
const LINGER_TIME: Duration = Duration::from_secs(5);
const TOKEN_TIME: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Relays {
    granted: Vec<Endpoint>,
    token: Option<Digest>,
    shared: Mutex<Shared>,
    changed: Condvar,
}

#[derive(Default)]
struct Shared {
    open: BTreeMap<u64, Link>,
    next: u64,
    /// The job is dead, so new connections do not wait for a slot.
    is_ending: bool,
    tally: BTreeMap<(String, ConnectionOutcome), Connections>,
}

struct Link {
    sockets: Vec<Arc<TcpStream>>,
    /// When the last of what the job sent was passed on.
    sent_all: Option<Instant>,
}

impl Link {
    fn cut(&self) {
        self.sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

fn begins_with(mut client: &TcpStream, token: Digest) -> std::io::Result<bool> {
    let token = token.to_string().into_bytes();
    let mut sent = vec![0; token.len()];
    client.set_read_timeout(Some(TOKEN_TIME))?;
    client.read_exact(&mut sent)?;
    client.set_read_timeout(None)?;
    // Digests are compared, so that the time taken tells nothing of the token.
    Ok(Digest::of(sent) == Digest::of(token))
}

impl Relays {
    pub fn new(granted: &[Endpoint], token: Option<Digest>) -> Self {
        Self { granted: granted.to_vec(), token, shared: Mutex::default(), changed: Condvar::new() }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn count(&self, target: &str, outcome: ConnectionOutcome, add: impl FnOnce(&mut Connections)) {
        let tally = &mut self.shared().tally;
        let is_one_too_many = outcome != ConnectionOutcome::Connected
            && tally.len() >= MAX_REFUSED_TARGETS
            && !tally.contains_key(&(target.to_owned(), outcome));
        let to = if is_one_too_many { "others" } else { target }.to_owned();
        add(tally.entry((to.clone(), outcome)).or_insert(Connections { to, outcome, count: 0, sent: 0, received: 0 }));
    }

    fn wait_for_slot(&self) -> MutexGuard<'_, Shared> {
        let mut shared = self.shared();
        let began = Instant::now();
        while shared.open.len() >= MAX_OPEN && !shared.is_ending && began.elapsed() < QUEUE_TIME {
            shared
                .open
                .values()
                .filter(|link| link.sent_all.is_some_and(|at| at.elapsed() > LINGER_TIME))
                .for_each(Link::cut);
            shared = self.changed.wait_timeout(shared, POLL_INTERVAL).unwrap_or_else(PoisonError::into_inner).0;
        }
        shared
    }

    /// Relays `client` on a new thread. `target` is the host that its listener stands in for, if any.
    pub fn start(self: &Arc<Self>, client: TcpStream, target: Option<Endpoint>) {
        let client = Arc::new(client);
        let relays = self.clone();
        let mut shared = self.wait_for_slot();
        let id = shared.next;
        if shared.open.len() >= MAX_OPEN || client.set_nonblocking(false).is_err() {
            drop(shared);
            return self.count(
                &target.map_or("the proxy".to_owned(), String::from),
                ConnectionOutcome::TooMany,
                |tally| tally.count += 1,
            );
        }
        shared.next += 1;
        shared.open.insert(id, Link { sockets: vec![client.clone()], sent_all: None });
        let serve = move || {
            if relays.token.is_none_or(|token| begins_with(&client, token).unwrap_or(false)) {
                relays.serve(id, &client, target);
            }
            relays.shared().open.remove(&id);
            relays.changed.notify_all();
        };
        if std::thread::Builder::new().spawn(serve).is_err() {
            shared.open.remove(&id);
        }
    }

    fn serve(&self, id: u64, mut client: &TcpStream, standing_for: Option<Endpoint>) {
        let direct = standing_for.map(|target| ProxyRequest {
            target: target.into(),
            is_tunnel: false,
            is_single: false,
            opening: Vec::new(),
        });
        let is_http = direct.is_none();
        let Some(ProxyRequest { target, is_tunnel, is_single, opening }) = direct.or_else(|| request::read(client))
        else {
            return refuse(client, "400 Bad Request", "this is the HTTP proxy of mdos");
        };
        let endpoint = Endpoint::new(&target)
            .ok()
            .filter(|asked| asked.port.is_some() && self.granted.iter().any(|grant| grant.admits(asked)));
        // A refused name is kept whole and in its own case, so that a secret in it can be found.
        let name = endpoint.as_ref().map_or(target, Endpoint::to_string);
        let dialled = endpoint.as_ref().ok_or(ConnectionOutcome::NotGranted).and_then(dial).map(Arc::new);
        self.count(&name, dialled.as_ref().err().copied().unwrap_or(ConnectionOutcome::Connected), |tally| {
            tally.count += 1
        });
        let server = match dialled {
            Ok(server) => server,
            Err(_) if !is_http => return,
            Err(ConnectionOutcome::Unreachable) => {
                return refuse(client, "502 Bad Gateway", &format!("{name} cannot be reached"));
            }
            Err(passage) => {
                return refuse(client, "403 Forbidden", &format!("{name} is refused, as {}", passage.cause()));
            }
        };
        // The job may have ended while the name was being resolved.
        let is_wanted = self.shared().open.get_mut(&id).map(|link| link.sockets.push(server.clone())).is_some();
        if !is_wanted || is_tunnel && client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").is_err() {
            return;
        }
        let _ = client.set_nodelay(true);
        let _ = server.set_nodelay(true);
        std::thread::scope(|scope| {
            let back = || {
                carry(request::answer(&*server, is_single), client, |bytes| {
                    self.count(&name, ConnectionOutcome::Connected, |tally| tally.received += bytes)
                })
            };
            if std::thread::Builder::new().spawn_scoped(scope, back).is_ok() {
                carry(opening.as_slice().chain(client), &server, |bytes| {
                    self.count(&name, ConnectionOutcome::Connected, |tally| tally.sent += bytes)
                });
            }
            self.shared().open.entry(id).and_modify(|link| link.sent_all = Some(Instant::now()));
            self.changed.notify_all();
        });
    }

    pub fn end(&self) {
        self.shared().is_ending = true;
    }

    /// Forwards what the job already sent while `may_wait` is true, and then closes every connection. Returns the
    /// counts, and whether everything was forwarded.
    pub fn close(&self, may_wait: &dyn Fn() -> bool) -> (Vec<Connections>, bool) {
        let is_sending = |shared: &Shared| shared.open.values().any(|link| link.sent_all.is_none());
        while is_sending(&self.shared()) && may_wait() {
            drop(self.changed.wait_timeout_while(self.shared(), POLL_INTERVAL, |shared| is_sending(shared)));
        }
        let mut shared = self.shared();
        let is_whole = !is_sending(&shared);
        std::mem::take(&mut shared.open).values().for_each(Link::cut);
        (shared.tally.values().cloned().collect(), is_whole)
    }
}

/// Copies until `from` ends, and then ends `to` in the same way: a reset must not pass for the end of a download.
fn carry(mut from: impl Read, mut to: &TcpStream, count: impl Fn(u64)) {
    let mut buffer = vec![0; 1 << 16];
    let how = loop {
        match from.read(&mut buffer) {
            Ok(length) if length > 0 && to.write_all(&buffer[..length]).is_ok() => count(length as u64),
            Ok(_) => break Shutdown::Write,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // Shutting down reads wakes the opposite direction's thread. With no linger, the later close sends a reset.
            Err(_) => {
                let _ = rustix::net::sockopt::set_socket_linger(to, Some(Duration::ZERO));
                break Shutdown::Read;
            }
        }
    };
    let _ = to.shutdown(how);
}

fn refuse(mut client: &TcpStream, status: &str, why: &str) {
    let _ = write!(
        client,
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\nmdos: {why}\n",
        why.len() + 7
    );
}
