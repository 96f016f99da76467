//! An operation that is due, with all that the planner has worked out about it.

use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use mdos_ledger::event::{Ended, Event, Missed, Started};
use mdos_ledger::occasion::{Cause, ItemKey, Occasion};
use mdos_ledger::operation::Operation;
use mdos_ledger::state::State;
use mdos_ledger::{AgentName, Code, Digest, IntentId, OperationId, PoolName, Reason, WorkPath};
use mdos_workspace::agenda::Item;
use mdos_workspace::glob::Glob;
use mdos_workspace::intent::{FillError, Intent, Values};

use super::{EdgeProblem, PossibleRepeat, Step, edges};
use crate::hold::Hold;

/// An operation that should start, if the gate lets it.
#[derive(Clone, Debug)]
pub struct Due {
    /// The intent, with `values` filled in.
    pub intent: Arc<Intent>,
    pub operation: OperationId,
    pub purpose: Purpose,
    pub occasion: Occasion,
    pub values: Values,
    /// Whether a path in `needs` contains a value that varies by run, such as a date, a slot or a file.
    pub has_filled_needs: bool,
    pub once_key: Option<Digest>,
    /// The agenda item that calls the intent.
    pub item: Option<Arc<Item>>,
    /// The next occurrence that ticking a repeating `item` will add.
    pub successor: Option<ItemKey>,
    /// Why the work may have run already, in which case a person must be asked.
    pub possible_repeat: Option<PossibleRepeat>,
    /// The files that the `from` edges supply, or why the operation must wait.
    pub edge_files: Result<Vec<edges::EdgeFile>, EdgeProblem>,
    /// The slots that this operation skips. They are recorded when it starts, so that a held operation does not report
    /// them in every cycle.
    pub missed: Option<Missed>,
    /// Whether this is a retry and a later slot is already due.
    pub is_retry_past_next_slot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Run,
    /// Run the `reconcile` block to learn whether the last attempt had its effect.
    Reconcile,
    /// Keep following an attempt that an earlier cycle started on a worker.
    Follow,
    /// Run again to check that the outputs are reproducible. Nothing is kept.
    Rerun,
    /// Call an agent's model. This is recorded as a conversation, not as an operation.
    Conversation,
}

/// Why a past operation cannot be repeated with the current version of its intent.
#[derive(Debug, thiserror::Error)]
pub enum CannotRepeat {
    #[error("its intent has been edited since")]
    Edited,
    #[error("its intent is paused")]
    Paused,
    #[error("its intent is invalid or gone")]
    Unusable,
    #[error(transparent)]
    Values(#[from] FillError),
}

impl CannotRepeat {
    pub fn reason(&self) -> Reason {
        Reason::new(Code::NotRepeatable, self)
    }
}

/// The value of `${slot}`: RFC 3339 to the second, in local time.
pub fn slot_text(time: Timestamp, zone: &TimeZone) -> String {
    time.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string().replace("+00:00", "Z")
}

impl Due {
    /// A `Due` with no agenda item, no edges and no `once_per`.
    pub fn plain(intent: Arc<Intent>, operation: OperationId, occasion: Occasion, values: Values) -> Self {
        Self {
            intent,
            operation,
            purpose: Purpose::Run,
            occasion,
            values,
            once_key: None,
            item: None,
            successor: None,
            possible_repeat: None,
            has_filled_needs: false,
            edge_files: Ok(Vec::new()),
            missed: None,
            is_retry_past_next_slot: false,
        }
    }

    /// An operation that has run, with the values that it had.
    pub fn again(intent: &Intent, operation: &Operation, purpose: Purpose) -> Result<Self, CannotRepeat> {
        let started = operation.started.as_ref().filter(|started| started.contract == intent.digest);
        let Started { date, slot, params, occasion, .. } = &**started.ok_or(CannotRepeat::Edited)?;
        let values =
            Values { slot: slot.clone(), params: params.clone(), ..Values::on(*date, intent).for_occasion(occasion) };
        let filled = Arc::new(intent.filled(&values)?);
        Ok(Self { purpose, ..Self::plain(filled, operation.id.clone(), operation.occasion.clone(), values) })
    }

    /// The call of an agent's model.
    pub fn conversation(intent: Intent, agent: &AgentName, id: OperationId, now: &ZonedDateTime) -> Self {
        let values = Values::on(now.date(), &intent);
        let occasion = Occasion { agent: Some(agent.clone()), ..Cause::Request.into() };
        Self { purpose: Purpose::Conversation, ..Self::plain(Arc::new(intent), id, occasion, values) }
    }

    /// A trial run that is not recorded. The ledger need not know the intent.
    pub fn sample(intent: &Intent, occasion: Occasion, state: &State, now: &ZonedDateTime) -> Result<Self, FillError> {
        let slot = intent.contract.timing.schedule.as_ref().map(|_| slot_text(now.timestamp(), now.time_zone()));
        let params = intent.contract.params.bind(&occasion.params)?;
        let values = Values { slot, params, ..Values::on(now.date(), intent).for_occasion(&occasion) };
        let counters_of = |id: &IntentId| state.intents.get(id).map(|record| record.counters).unwrap_or_default();
        let filled = Arc::new(intent.filled(&values)?);
        let edge_files = edges::edge_files(&filled, state, &counters_of, now.timestamp());
        Ok(Self { purpose: Purpose::Rerun, edge_files, ..Self::plain(filled, intent.digest.into(), occasion, values) })
    }

    /// The entry that records `hold`. A retry that is still held when the next slot is due fails instead, so that it
    /// does not block the schedule for ever.
    pub fn held(&self, hold: &Hold, state: &State) -> Option<Step> {
        if !self.is_retry_past_next_slot {
            return hold.step(&self.intent.id, &self.operation, &self.occasion, state);
        }
        let reason =
            Reason::new(Code::Overtaken, format!("its retry could not start before its next scheduled run: {hold}"));
        Some((self.operation.clone(), Event::Failed(Ended::because(&self.intent.id, reason))))
    }

    /// The worker pool that runs the operation, or `None` if it runs on this machine.
    pub fn pool(&self) -> Option<&PoolName> {
        let is_run = matches!(self.purpose, Purpose::Run | Purpose::Reconcile | Purpose::Follow);
        self.intent.contract.runs_on.as_ref().filter(|_| is_run && self.occasion.cause != Cause::Accept)
    }

    /// Whether this is for an `each` file or an agenda item. These are queued together, and each is checked again just
    /// before it starts.
    pub fn is_one_of_many(&self) -> bool {
        matches!(self.occasion.cause, Cause::Item | Cause::Checkbox)
    }

    /// Whether the two must not run at once, because they have the same `lock`, or one may edit a file that the other changes.
    pub fn takes_turns_with(&self, other: &Self) -> bool {
        let lock = &self.intent.contract.timing.lock;
        lock.is_some() && *lock == other.intent.contract.timing.lock
            || self.edits_files_of(other)
            || other.edits_files_of(self)
    }

    fn edits_files_of(&self, other: &Self) -> bool {
        let theirs = &other.intent.contract;
        let of_outputs = || theirs.outputs.iter().map(|output| output.path.as_str());
        let single =
            || other.occasion.key().map(|key| &key.note).into_iter().chain(&other.values.item).map(WorkPath::as_str);
        self.intent.contract.edits.include.iter().any(|own| {
            let mut places = theirs.edits.include.iter().map(Glob::fixed_part).chain(of_outputs()).chain(single());
            places.any(|place| own.matches_at_or_above(place) || own.reaches_into(place))
        })
    }

    /// Whether a producer has ended again since this was planned.
    pub fn has_stale_edges(&self, state: &State) -> bool {
        self.edge_files.iter().flatten().any(|taken| {
            state.artifacts.get(&taken.file.path).is_none_or(|made| made.sha256 != taken.file.sha256)
                || state.intents.get(&taken.from).is_some_and(|producer| producer.last_failure.is_some())
        })
    }
}
