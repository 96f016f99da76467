//! The model gateway. A job calls it with a placeholder key, and it calls the provider with the real one, counts what each
//! answer has used, and refuses calls once the budget is used up.
//!
//! It listens on the machine's loopback, so a job reaches it through the proxy as it would any granted host.

mod call;
mod forward;
mod meter;
mod refusal;
mod route;
mod server;
mod usage;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mdos_ledger::{Digest, Endpoint};
use mdos_workspace::built_in::Secrets;
use mdos_workspace::models::{Api, Model};

pub use meter::{Meter, UsedUp};

use crate::Redactor;

/// How long the answers that are still coming when a job ends are read, to learn what they cost.
const DRAIN_TIME: Duration = Duration::from_secs(10);
/// A shorter key is a dummy for a local server, such as `ollama`, and may be a word in an answer.
const MIN_SECRET_BYTES: usize = 12;

/// An entry of `models` that a job may call.
pub struct Provider {
    pub name: String,
    pub model: Model,
    /// The value of the entry's secret.
    pub key: Option<String>,
}

/// What the calls of one gateway share.
struct Shared {
    providers: Vec<Provider>,
    placeholder: String,
    meter: Arc<Meter>,
    /// A provider may quote the key, as in the error for a wrong one.
    redactor: Redactor,
    /// After this time no answer is waited for.
    deadline: Instant,
}

pub struct Gateway {
    address: SocketAddr,
    shared: Arc<Shared>,
    server: server::Server,
}

impl Gateway {
    /// `random` becomes the placeholder key. `time` is how long the job may run.
    pub fn open(providers: Vec<Provider>, meter: Arc<Meter>, random: Digest, time: Duration) -> io::Result<Self> {
        let keys = providers.iter().filter_map(|provider| provider.model.key.clone().zip(provider.key.clone()));
        let keys: Secrets = keys.filter(|(_, key)| key.len() >= MIN_SECRET_BYTES).collect();
        let shared = Arc::new(Shared {
            providers,
            placeholder: format!("mdos-placeholder-{random}"),
            meter,
            redactor: Redactor::new(&keys)?,
            deadline: Instant::now() + time + DRAIN_TIME,
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        shared.meter.resume();
        Ok(Self { address, server: server::Server::start(listener, shared.clone())?, shared })
    }

    /// What the job's proxy must admit.
    pub fn endpoint(&self) -> io::Result<Endpoint> {
        Endpoint::new(&self.address.to_string()).map_err(io::Error::other)
    }

    /// The variables from which the SDKs take the address and the key, for each API that the job may call.
    pub fn env(&self) -> BTreeMap<String, String> {
        let mut env = BTreeMap::new();
        for Provider { model, .. } in &self.shared.providers {
            let version = if model.api == Api::OpenAi { "/v1" } else { "" };
            let names = model.api.variables();
            for (name, value) in [
                (names.url, format!("http://{}{version}", self.address)),
                (names.key, self.shared.placeholder.clone()),
                (names.model, model.model.clone()),
            ] {
                env.entry(name.to_owned()).or_insert(value);
            }
        }
        env
    }

    /// Call this once the job is dead. Reads the answers that are still coming for a little while, as long as `may_wait`
    /// is true. Returns a line for each kind of call that was refused.
    pub fn close(self, may_wait: &dyn Fn() -> bool) -> Vec<String> {
        let end = Instant::now() + DRAIN_TIME;
        self.shared.meter.suspend(&|| Instant::now() < end && may_wait());
        self.server.stop()
    }
}
