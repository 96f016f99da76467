//! Jobs on other machines. `dispatch/` is the root's side, `serve/` is the worker's, and `wire.rs` has their messages.
//!
//! The server may deliver a job twice, or lose a claim. Neither can start a job. Only the root's signed `Go` can: it
//! names one claim's token, and is sent only after `operation.started` has recorded that token.

mod dispatch;
mod link;
mod roster;
mod serve;
mod wire;

use std::io;
use std::sync::Arc;

use mdos_connectors::broker::{self, Access, Broker, Login};
use mdos_decide::hold::Hold;
use mdos_ledger::event::{Lease, WorkState};
use mdos_ledger::{Code, PoolName, Reason, Ticket};
use mdos_workspace::intent::Intent;
use mdos_workspace::layout::expand;
use mdos_workspace::workers::{self, Nats};

pub use dispatch::Workers;
pub use roster::{Roster, roster};
pub use serve::{Worker, WorkerEvent};

use crate::execute::{SourceError, fetch_secret};
use crate::root::Root;

/// Why the server cannot be used, or no job can go to a pool.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ServerError {
    #[error("mdos.yaml names no server; add `nats: {{url: …}}`")]
    NotConfigured,
    #[error("the login under `nats` cannot be had: {0}")]
    Login(Arc<SourceError>),
    #[error("the NATS server cannot be used: {cause}, at {}", .urls.join(", "))]
    Connect { cause: Arc<io::Error>, urls: Vec<String> },
    #[error("the NATS server cannot be used: {0}")]
    Unreachable(Arc<io::Error>),
    #[error("a worker takes only signed jobs; add `signing_key` to mdos.yaml")]
    NoSigningKey,
    #[error("{0:#}")]
    Signing(Arc<anyhow::Error>),
    #[error("no worker serves the pool `{0}`; start `mdos worker --pool {0}`")]
    NoWorker(PoolName),
}

impl From<io::Error> for ServerError {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(Arc::new(error))
    }
}

impl From<ServerError> for Hold {
    fn from(error: ServerError) -> Self {
        waiting(Code::WorkerUnavailable, error)
    }
}

fn waiting(code: Code, cause: impl ToString) -> Hold {
    Hold::Remote { state: WorkState::Waiting, reason: Reason::new(code, cause) }
}

/// The `verify` block runs at the root, unless the job needs what is only where it ran.
fn verifies_on_worker(intent: &Intent) -> bool {
    let needs = intent.needs();
    intent.contract.blocks.verify.is_some()
        && (needs.acts()
            || !needs.read.is_empty()
            || !needs.secrets.is_empty()
            || !needs.models.is_empty()
            || needs.processes)
}

fn settings(root: &Root) -> Result<&Nats, ServerError> {
    root.settings.nats.as_ref().ok_or(ServerError::NotConfigured)
}

fn connect(root: &Root) -> Result<Arc<dyn Broker>, ServerError> {
    let Nats { urls, login, ca, cert_and_key, .. } = settings(root)?;
    let value = |secret| fetch_secret(root, secret).map_err(|cause| ServerError::Login(Arc::new(cause)));
    let login = login.as_ref().map(|login| match login {
        workers::Login::Password(user, secret) => value(secret).map(|password| Login::Password(user.clone(), password)),
        workers::Login::Token(secret) => value(secret).map(Login::Token),
        workers::Login::Credentials(secret) => value(secret).map(Login::Credentials),
    });
    let place = |path: &String| expand(path, &root.layout.root, &root.layout.home);
    let access = Access {
        urls: urls.clone(),
        login: login.transpose()?,
        authority: ca.as_ref().map(place),
        identity: cert_and_key.as_ref().map(|(cert, key)| (place(cert), place(key))),
    };
    broker::connect(access).map_err(|error| ServerError::Connect { cause: Arc::new(error), urls: urls.clone() })
}

/// Tells the worker that holds `offer` to kill the job, if it is still running, and to drop its claim.
fn stop(broker: &dyn Broker, offer: &Ticket) -> io::Result<()> {
    broker.put(&wire::stop_key(offer), b"stop")
}

/// Like [`stop`], but from outside a cycle. Returns whether the server received the message.
pub fn stop_job(root: &Root, lease: &Lease) -> bool {
    connect(root).is_ok_and(|broker| stop(&*broker, &lease.offer).is_ok())
}
