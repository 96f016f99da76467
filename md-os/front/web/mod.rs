//! `mdos serve`. The server keeps no state of the root: each request reads it afresh, as a command would.

mod actions;
mod api;
mod hooks;
mod metrics;
mod query;
mod routes;
mod views;

use std::net::{SocketAddr, TcpListener};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use mdos_ledger::text::plain;
use serde_json::json;

use super::exit::Exit;
use super::http::guard::Guard;
use super::http::{base_url, bind, blocking, listener, warn_if_reachable};
use super::term;
use crate::app::SigningKey;
use crate::root::{Root, usage};

#[derive(Clone)]
struct Server(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    guard: Arc<Guard>,
    key: SigningKey,
    /// Allows one read of the root at a time, so that many tabs use no more memory than one.
    looking: Mutex<()>,
    /// Allows one action at a time. It is a separate lock, because signing may wait for a key's passphrase.
    acting: Mutex<()>,
    delivering: Mutex<()>,
    admission: Mutex<hooks::Admission>,
}

pub struct Options {
    pub listen: SocketAddr,
    /// Where webhooks are served, if not with the rest.
    pub hooks: Option<SocketAddr>,
    /// Further host names to answer to.
    pub hosts: Vec<String>,
    pub keep_token: bool,
    /// The key that signs decisions.
    pub key: Option<PathBuf>,
    /// Whether the address is printed as JSON.
    pub json: bool,
}

pub fn serve(root: &Root, options: Options) -> Result<Exit> {
    let site = bind(options.listen, "--listen")?;
    let hooks = options.hooks.map(|address| bind(address, "--hooks")).transpose()?;
    if let Some(key) = options.key.as_ref().filter(|key| !key.is_file()) {
        return Err(usage(format!("there is no key at {}", key.display()), "name the file of an SSH key"));
    }
    let kept = options.keep_token.then(|| root.layout.local.join("token"));
    let server = Server(Arc::new(Shared {
        folder: root.layout.root.clone(),
        guard: Arc::new(Guard::new(options.hosts, kept.as_deref())?),
        key: options.key.map(std::path::absolute).transpose()?.map_or(SigningKey::None, SigningKey::At),
        looking: Mutex::default(),
        acting: Mutex::default(),
        delivering: Mutex::default(),
        admission: Mutex::default(),
    }));
    let hooks_address = hooks.as_ref().map(TcpListener::local_addr).transpose()?;
    announce(site.local_addr()?, hooks_address, kept.map_or(Ok(server.guard.session()), Err), options.json);
    // Leave the current folder, so that a path in a request resolves in the workspace wherever the server was started.
    std::env::set_current_dir("/")?;
    // This thread only moves bytes. Whatever reads the root runs on a thread of its own.
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut router = routes::site(&server);
        match hooks {
            Some(hooks) => drop(tokio::spawn(listener::accept(
                hooks.try_into()?,
                routes::hooks(&server).fallback(routes::no_hook),
            ))),
            None => router = router.merge(routes::hooks(&server)),
        }
        match listener::accept(site.try_into()?, router).await {}
    })
}

/// Prints the address. For a persistent token only its file is printed, because a service manager would log the output.
fn announce(address: SocketAddr, hooks: Option<SocketAddr>, token: Result<&str, PathBuf>, json: bool) {
    let base = base_url(address);
    let hooks_base = base_url(hooks.unwrap_or(address));
    let url = token.as_ref().map_or(format!("{base}/"), |token| format!("{base}/#token={token}"));
    warn_if_reachable(address);
    match &token {
        _ if json => term::print(
            json!({"url": url, "base": base, "hooks": hooks_base, "token": token.as_ref().ok(), "token_file": token.as_ref().err()}),
        ),
        Ok(_) => term::print(format!(
            "Open {url}\nAnyone who has that address can see everything, and approve jobs. Ctrl-C stops."
        )),
        Err(file) => term::print(format!("Open {url}\nThe token is in {}", plain(&file.to_string_lossy()))),
    }
    if hooks.is_some() && !json {
        term::print(format!("Webhooks are at {hooks_base}/hooks/ID"));
    }
}

impl Deref for Server {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Server {
    async fn look<T: Send + 'static>(&self, look: impl FnOnce(&Root) -> Result<T> + Send + 'static) -> Result<T> {
        self.in_turn(|server| &server.looking, look).await
    }

    async fn act<T: Send + 'static>(&self, act: impl FnOnce(&Root) -> Result<T> + Send + 'static) -> Result<T> {
        self.in_turn(|server| &server.acting, act).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        lock: fn(&Shared) -> &Mutex<()>,
        work: impl FnOnce(&Root) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let server = self.clone();
        blocking(move || {
            let _turn = lock(&server).lock().unwrap_or_else(PoisonError::into_inner);
            work(&Root::open(&server.folder, term::notify)?)
        })
        .await
    }
}
