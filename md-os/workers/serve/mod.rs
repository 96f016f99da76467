//! A worker: takes the offers of one pool, from the roots that it trusts. It keeps no ledger.

#![expect(clippy::disallowed_methods, reason = "a worker keeps no ledger")]

mod cache;
mod claim;
mod job;
mod lease;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use mdos_connectors::broker::{Message, Source};
use mdos_connectors::supervisor::Supervisors;
use mdos_ledger::{IntentId, OperationId, PoolName, Ticket, WorkPath, WorkerName, disk};
use serde::Serialize;

use cache::Cache;

use super::wire::{self, Offer, RemoteJob, Signed, WorkerInfo};
use super::{ServerError, connect};
use crate::execute::remove_tree;
use crate::observe::RunContext;
use crate::root::{Lock, random, shutdown, usage};

const PAUSE: Duration = Duration::from_millis(200);
/// How long a worker remembers that it started an attempt, and so can reconcile it.
const STARTED_RETENTION: Duration = Duration::from_hours(90 * 24);
const ANNOUNCE: Duration = Duration::from_secs(2);

pub struct Worker<'a> {
    context: &'a RunContext<'a>,
    pool: PoolName,
    name: WorkerName,
    /// Stored in the worker's folder, so it survives a restart. The folder's lock shows that earlier jobs are dead.
    id: Ticket,
    folder: PathBuf,
    lock: Lock,
    trusts: &'a BTreeSet<String>,
    cache: Cache,
    running: Mutex<BTreeMap<Ticket, (OperationId, IntentId)>>,
    jobs: usize,
    on_event: fn(&WorkerEvent<'_>),
}

/// One line of a worker's log.
#[derive(Serialize)]
pub struct WorkerEvent<'a> {
    pub worker: &'a WorkerName,
    pub event: &'a str,
    pub source: Option<&'a WorkPath>,
    pub operation: Option<&'a OperationId>,
    pub detail: &'a str,
}

fn own_id(file: &Path) -> Result<Ticket> {
    let known = disk::read(file, 1024).ok().and_then(|bytes| Ticket::new(String::from_utf8(bytes).ok()?).ok());
    let id = known.unwrap_or(Ticket::from(random()?));
    fs::write(file, id.as_str())?;
    Ok(id)
}

impl<'a> Worker<'a> {
    pub fn new(
        context: &'a RunContext<'a>,
        pool: PoolName,
        name: WorkerName,
        jobs: usize,
        on_event: fn(&WorkerEvent<'_>),
    ) -> Result<Self> {
        let fix = "add `worker: {trusts: [KEY]}`, with the public half of a root's `signing_key`";
        let root = context.root;
        let own = root.settings.worker.as_ref().filter(|own| !own.trusts.is_empty());
        let own = own.ok_or_else(|| usage("mdos.yaml names no root to work for", fix))?;
        mdos_ledger::cache::make_local(&root.layout.local)?;
        let folder = root.layout.local.join("workers").join(format!("{name}@{pool}"));
        let taken =
            || usage(format!("the worker `{name}` is serving this pool already"), "give this one another `--name`");
        fs::create_dir_all(&folder).map_err(|error| disk::failed("make", &folder, &error))?;
        let lock = Lock::try_take_in(&folder)?.ok_or_else(taken)?;
        remove_tree(&folder.join("stages"));
        let is_old = |note: &PathBuf| {
            note.metadata()
                .and_then(|note| note.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > STARTED_RETENTION))
        };
        disk::list(&folder.join("started"))?.into_iter().filter(is_old).try_for_each(fs::remove_file)?;
        let id = own_id(&folder.join("id"))?;
        let cache = Cache::open(folder.join("cache"), own.cache_bytes)?;
        Ok(Self {
            context,
            pool,
            name,
            id,
            folder,
            lock,
            trusts: &own.trusts,
            cache,
            running: Mutex::default(),
            jobs,
            on_event,
        })
    }

    /// Serves until a signal requests shutdown. After the first connection, it survives any outage of the server.
    pub fn serve(&self) -> Result<()> {
        let broker = &connect(self.context.root)?;
        let pool = wire::pool_address(&self.pool);
        let own = wire::worker_address(&self.id);
        let mut inbox = broker.listen(&[Source::Address(&pool), Source::Address(&own)])?;
        let mut announced = Instant::now();
        let mut is_online = true;
        broker.announce(self.id.as_str(), &self.presence())?;
        self.log(None, "serving", &format!("the pool `{}`, {} at once", self.pool, self.jobs));
        std::thread::scope(|scope| {
            for _ in 0..self.jobs {
                scope.spawn(|| {
                    let mut supervisors = Supervisors::default();
                    while !shutdown::is_requested() {
                        match broker.take(&self.pool) {
                            Ok(offer) => offer.iter().for_each(|offer| self.take(broker, offer, &mut supervisors)),
                            Err(_) => std::thread::sleep(PAUSE),
                        }
                    }
                });
            }
            while !shutdown::is_requested() {
                // A message without a body is a pool check. Any other is an offer to reconcile an attempt.
                let is_for_it = |message: &Message| message.body.is_empty() || self.has_had(&message.body);
                if let Some(message) = inbox.next(PAUSE).filter(is_for_it)
                    && broker.answer(&message, b"here").is_ok()
                    && !message.body.is_empty()
                {
                    scope.spawn(move || self.take(broker, &message.body, &mut Supervisors::default()));
                }
                if announced.elapsed() > ANNOUNCE {
                    let said = broker.announce(self.id.as_str(), &self.presence());
                    if std::mem::replace(&mut is_online, said.is_ok()) != is_online {
                        self.log(
                            None,
                            if is_online { "serving" } else { "offline" },
                            &said.err().map_or("again".into(), |error| ServerError::from(error).to_string()),
                        );
                    }
                    announced = Instant::now();
                }
            }
            drop(inbox);
            let _ = broker.announce(self.id.as_str(), b"");
        });
        Ok(())
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<Ticket, (OperationId, IntentId)>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn presence(&self) -> Vec<u8> {
        let name = self.name.clone();
        let pool = self.pool.clone();
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let running = self.running().values().map(|(_, intent)| intent.clone()).collect();
        wire::bytes(&WorkerInfo { name, pool, version, jobs: self.jobs, running })
    }

    fn log(&self, job: Option<&RemoteJob>, event: &str, detail: &str) {
        let source = job.map(|job| &job.source);
        (self.on_event)(&WorkerEvent {
            worker: &self.name,
            event,
            source,
            operation: job.map(|job| &job.operation),
            detail,
        });
    }

    /// Whether `message` is an offer to reconcile an attempt that started in this folder, and not in a copy of it.
    fn has_had(&self, message: &[u8]) -> bool {
        let about = wire::read::<Signed>(message).and_then(|signed| signed.read::<Offer>()?.about);
        about.is_some_and(|token| self.folder.join("started").join(token.as_str()).exists())
    }
}
