//! `mdos serve`. The server keeps no state of the root: each request reads it afresh, as a command would.

mod actions;
mod api;
mod guard;
mod http;
mod metrics;
mod routes;
mod views;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use mdos_ledger::text::plain;
use serde_json::json;

use guard::Guard;
use http::{Response, Status};

use super::exit::Exit;
use super::term;
use crate::app::SigningKey;
use crate::root::{Root, usage};

const MAX_CONNECTIONS: usize = 128;

struct Server {
    folder: PathBuf,
    guard: Guard,
    key: SigningKey,
    /// Allows one read of the root at a time, so that many tabs use no more memory than one.
    looking: Mutex<()>,
    /// Allows one action at a time. It is a separate lock, because signing may wait for a key's passphrase.
    acting: Mutex<()>,
}

pub struct Options {
    pub listen: SocketAddr,
    /// Further host names to answer to.
    pub hosts: Vec<String>,
    pub keep_token: bool,
    /// The key that signs decisions.
    pub key: Option<PathBuf>,
    /// Whether the address is printed as JSON.
    pub json: bool,
}

pub fn serve(root: &Root, options: Options) -> Result<Exit> {
    let listener = TcpListener::bind(options.listen).map_err(|error| {
        usage(format!("cannot listen on {}: {error}", options.listen), "name another with `--listen`; port 0 is any")
    })?;
    if let Some(key) = options.key.as_ref().filter(|key| !key.is_file()) {
        return Err(usage(format!("there is no key at {}", key.display()), "name the file of an SSH key"));
    }
    let kept = options.keep_token.then(|| root.layout.local.join("token"));
    let server = Server {
        folder: root.layout.root.clone(),
        guard: Guard::new(options.hosts, kept.as_deref())?,
        key: options.key.map(std::path::absolute).transpose()?.map_or(SigningKey::None, SigningKey::At),
        looking: Mutex::default(),
        acting: Mutex::default(),
    };
    announce(listener.local_addr()?, kept.map_or(Ok(server.guard.session()), Err), options.json);

    // Leave the current folder, so that a path in a request resolves in the workspace wherever the server was started.
    std::env::set_current_dir("/")?;
    let open = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        loop {
            // `accept` most likely fails for lack of file descriptors, so wait for other connections to close.
            let Ok((stream, _)) = listener.accept().inspect_err(|_| std::thread::sleep(Duration::from_millis(50)))
            else {
                continue;
            };
            if open.load(Ordering::Relaxed) >= MAX_CONNECTIONS {
                let busy = Response::refusal(Status::Unavailable, "too many connections are open", "try again");
                let _ = busy.write(&stream, true);
                continue;
            }
            let server = &server;
            let connection = OpenConnection::take(&open);
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                let _ = server.handle(&stream);
                drop(connection);
            });
        }
    })
}

/// Prints the address. For a persistent token only its file is printed, because a service manager would log the output.
fn announce(address: SocketAddr, token: Result<&str, PathBuf>, json: bool) {
    let ip = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
    let base = format!("http://{}", SocketAddr::new(ip, address.port()));
    let url = token.as_ref().map_or(format!("{base}/"), |token| format!("{base}/#token={token}"));
    if !address.ip().is_loopback() {
        term::warn("other machines can connect, and the token travels unencrypted; use an SSH tunnel or a TLS proxy");
    }
    match &token {
        _ if json => term::print(
            json!({"url": url, "base": base, "token": token.as_ref().ok(), "token_file": token.as_ref().err()}),
        ),
        Ok(_) => term::print(format!("Open {url}\nWhoever has that address can see and decide all. Ctrl-C stops.")),
        Err(file) => term::print(format!("Open {url}\nThe token is in {}", plain(&file.to_string_lossy()))),
    }
}

/// Counts one open connection. Dropping it lowers the count, even if the request panics.
struct OpenConnection<'a>(&'a AtomicUsize);

impl<'a> OpenConnection<'a> {
    fn take(open: &'a AtomicUsize) -> Self {
        open.fetch_add(1, Ordering::Relaxed);
        Self(open)
    }
}

impl Drop for OpenConnection<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Server {
    fn handle(&self, stream: &TcpStream) -> io::Result<()> {
        let local = stream.local_addr()?.ip();
        match http::read(stream)? {
            Ok(request) => routes::answer(self, &request, local).write(stream, request.method != "HEAD")?,
            Err(refusal) => refusal.write(stream, true)?,
        }
        http::close(stream)
    }

    fn look<T>(&self, look: impl FnOnce(&Root) -> Result<T>) -> Result<T> {
        let _turn = self.looking.lock().unwrap_or_else(PoisonError::into_inner);
        look(&Root::open(&self.folder, term::notify)?)
    }

    fn act<T>(&self, act: impl FnOnce(&Root) -> Result<T>) -> Result<T> {
        let _turn = self.acting.lock().unwrap_or_else(PoisonError::into_inner);
        act(&Root::open(&self.folder, term::notify)?)
    }
}
