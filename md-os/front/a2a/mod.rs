//! `mdos a2a`: serves a root to other agents, over the JSON-RPC binding of A2A 1.0. A task is an operation, so the
//! server keeps no state of its own.

mod card;
mod message;
mod methods;
mod routes;
mod rpc;
mod stream;
mod task;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use mdos_ledger::text::plain;
use mdos_ledger::{AgentName, Digest};
use mdos_workspace::listing::NoteFilter;
use serde_json::json;

use super::exit::Exit;
use super::http::guard::Guard;
use super::http::{base_url, bind, listener, warn_if_reachable};
use super::term;
use crate::app::agent::{AgentAccess, CycleStarter, with_access};
use crate::root::Root;

/// How often the server looks for an approval, or for anything else that lets a task go on.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Options {
    pub agent: AgentName,
    pub listen: SocketAddr,
    /// Further host names to answer to.
    pub hosts: Vec<String>,
    pub keep_token: bool,
    /// Whether the address is printed as JSON.
    pub json: bool,
}

struct Server {
    folder: PathBuf,
    agent: AgentName,
    guard: Arc<Guard>,
    /// One call reads the root at a time. That bounds memory, and two messages with one id cannot both be new.
    turn: Mutex<()>,
    cycles: Mutex<CycleStarter>,
}

pub fn serve(root: &Root, Options { agent, listen, hosts, keep_token, json }: Options) -> Result<Exit> {
    let socket = bind(listen, "--listen")?;
    // Each agent has its own token, and none of them opens the page of `mdos serve`, which can approve.
    let kept = keep_token.then(|| root.layout.local.join(format!("a2a-token-{}", Digest::of(agent.as_str()).short())));
    let guard = Arc::new(Guard::new(hosts, kept.as_deref())?);
    let server = Arc::new(Server {
        folder: root.layout.root.clone(),
        agent,
        guard,
        turn: Mutex::default(),
        cycles: Mutex::default(),
    });
    match server.with_access(|access| Ok(access.runnable().is_empty())) {
        Ok(false) => {}
        Ok(true) => term::warn(&format!("no `run` row lets {} run an intent yet", server.agent.source())),
        Err(error) => term::warn(&format!("calls are refused for now: {error:#}")),
    }
    announce(&server, socket.local_addr()?, kept.as_deref(), json);
    std::thread::spawn({
        let server = server.clone();
        move || server.keep_tasks_going()
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { match listener::accept(socket.try_into()?, routes::all(server)).await {} })
}

/// Prints the address. For a persistent token only its file is printed, because a service manager would log the output.
fn announce(server: &Server, address: SocketAddr, kept: Option<&Path>, json: bool) {
    warn_if_reachable(address);
    let base = base_url(address);
    let card = format!("{base}{}", card::PATH);
    let token = kept.is_none().then(|| server.guard.session());
    if json {
        return term::print(
            json!({"url": format!("{base}/"), "base": base, "card": card, "token": token, "token_file": kept}),
        );
    }
    term::print(format!("Serving {} at {base}/\nIts card is at {card}", server.agent.source()));
    token.inspect(|token| term::print(format!("The token is {token}")));
    kept.inspect(|file| term::print(format!("The token is in {}", plain(&file.to_string_lossy()))));
}

impl Server {
    fn root(&self) -> Result<Root> {
        Root::open(&self.folder, term::notify)
    }

    fn with_access<T>(&self, work: impl FnOnce(&AgentAccess<'_>) -> Result<T>) -> Result<T> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        with_access(&self.root()?, &self.agent, NoteFilter::Work, work)
    }

    fn start_cycle_if_needed(&self, root: &Root) -> Result<()> {
        self.cycles.lock().unwrap_or_else(PoisonError::into_inner).start_if_needed(root, &self.agent)
    }

    fn keep_tasks_going(&self) -> ! {
        let mut last_error = None;
        loop {
            let result = self.root().and_then(|root| self.start_cycle_if_needed(&root));
            let error = result.err().map(|error| format!("tasks cannot go on: {error:#}"));
            error.iter().filter(|_| error != last_error).for_each(|error| term::warn(error));
            last_error = error;
            std::thread::sleep(CHECK_INTERVAL);
        }
    }
}
