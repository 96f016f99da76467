//! How a cycle is to run, and the traits through which it reaches the layers above it.

use std::io;
use std::path::Path;
use std::time::Duration;

use mdos_connectors::supervisor::Supervisors;
use mdos_decide::plan::Due;
use mdos_ledger::event::Lease;
use mdos_ledger::occasion::Occasion;
use mdos_ledger::state::Outcome;
use mdos_ledger::{AgentName, IntentId, OperationId, PoolName, Reason};

use super::{AttemptResult, Cycle};
use crate::execute::JobRunner;
use crate::git;
use crate::root::Root;

pub struct CycleOptions {
    /// How many jobs may run at once.
    pub jobs: usize,
    pub audience: Audience,
    /// Whether this machine takes over as the runner of a ledger that another machine wrote.
    pub takes_over: bool,
    pub sharing: Option<git::Sharing>,
    /// How often the cycle rescans while jobs run, even without a rescan signal.
    pub rescan: Option<Duration>,
    /// The only work to run. All other work is left to the next cycle.
    pub only: Option<Selection>,
    /// With `None`, outcomes are only returned at the end.
    pub progress: Option<Box<dyn Progress>>,
    pub remote: Box<dyn RemoteRunner>,
    pub interpreter: Box<dyn ItemInterpreter>,
    pub status_note: Box<dyn StatusNoteKeeper>,
    pub notifier: Box<dyn Notifier>,
}

/// Some of the open operations.
pub enum Selection {
    Operation(OperationId),
    /// What this agent has asked for, even after the cycle has begun.
    RequestsOf(AgentName),
}

impl Selection {
    pub(super) fn has(&self, operation: &OperationId, occasion: &Occasion) -> bool {
        match self {
            Self::Operation(selected) => selected == operation,
            Self::RequestsOf(agent) => occasion.agent.as_ref() == Some(agent),
        }
    }
}

/// Who reads what a command prints of its cycle.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Audience {
    /// The output may go unread.
    #[default]
    Nobody,
    /// A person who waits for this operation, and may overlook the rest.
    Requester(OperationId),
    /// Whoever reads the output of `run-once` or `watch`. They are also told what other commands have recorded.
    Operator,
}

/// Shows a cycle while it runs.
pub trait Progress: Sync {
    fn outcome(&self, outcome: &Outcome);

    /// Called several times a second while jobs run. `activity` takes time in proportion to the queue.
    fn busy(&self, activity: &dyn Fn() -> Activity);

    fn idle(&self);
}

pub struct Activity {
    /// Each intent that is running, and for how long it has been.
    pub running: Vec<(IntentId, Duration)>,
    pub queued: usize,
}

/// Runs the attempts of intents that have `runs_on`. Each `io::Error` is a ledger error, and ends the cycle.
pub trait RemoteRunner: Sync {
    /// Makes an attempt on a worker of `pool`.
    fn send(
        &self,
        cycle: &Cycle<'_>,
        due: &Due,
        pool: &PoolName,
        supervisors: &mut Supervisors,
    ) -> io::Result<AttemptResult>;

    /// Goes on with an attempt that an earlier cycle started.
    fn follow(&self, cycle: &Cycle<'_>, due: &Due, supervisors: &mut Supervisors) -> io::Result<AttemptResult>;

    /// Has the worker that held `lease` run the `reconcile` block. `None` while that worker cannot be asked.
    fn reconcile(&self, cycle: &Cycle<'_>, runner: &mut JobRunner<'_>, lease: &Lease) -> Option<Result<bool, Reason>>;

    /// Tells the worker to kill its job, if it can be reached.
    fn stop(&self, root: &Root, lease: &Lease);
}

/// Asks a model which intent an agenda item means, and records the answer.
pub trait ItemInterpreter: Sync {
    fn interpret(&self, cycle: &Cycle<'_>, agent: &AgentName) -> io::Result<()>;
}

/// Reads and writes the status note, at the start and at the end of a cycle.
pub trait StatusNoteKeeper: Sync {
    /// Puts a request in the inbox for each box that a person has ticked.
    fn submit_ticks(&self, cycle: &Cycle<'_>, note: &Path) -> anyhow::Result<()>;

    fn refresh(&self, cycle: &Cycle<'_>, note: &Path) -> anyhow::Result<()>;
}

/// Talks to the channels of `notify`. A channel's failure is recorded, so each error is the ledger's.
pub trait Notifier: Sync {
    /// Puts a request in the inbox for each button that a person has pressed. Returns whether there was any.
    fn collect_replies(&self, cycle: &Cycle<'_>) -> anyhow::Result<bool>;
    /// Sends what is due.
    fn deliver(&self, cycle: &Cycle<'_>) -> anyhow::Result<()>;
}
