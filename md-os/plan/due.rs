//! Which operations of one intent are due, and with which values.

use std::collections::BTreeMap;
use std::sync::Arc;

use mdos_ledger::event::{Check, Ended, Event, FileOf, Missed, When, WorkState};
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Marks, Record, State};
use mdos_ledger::{Digest, IntentId, OperationId};
use mdos_workspace::intent::{Intent, Values};

use super::{Hold, Outlook, Sight, Step, edges};

/// An operation that should start, if the gate lets it.
#[derive(Clone, Debug)]
pub struct Due {
    /// With its values filled in.
    pub intent: Arc<Intent>,
    pub operation: OperationId,
    pub occasion: Occasion,
    pub values: Values,
    pub once_key: Option<Digest>,
    /// What its `from` edges hand it, or why it has to wait.
    pub handed: Result<Vec<edges::Handed>, String>,
    /// Slots that it passes over, recorded when it starts: while it is held, they must not be news in every cycle.
    pub missed: Option<Missed>,
    /// It is a retry, and a later slot is due.
    pub is_overtaken: bool,
}

impl Due {
    /// The entry for a hold. A retry that cannot start must not keep its schedule waiting for ever, so it ends.
    pub fn held(&self, hold: Hold, state: &State) -> Option<Step> {
        if !self.is_overtaken {
            return hold.step(&self.intent.id, &self.operation, &self.occasion, state);
        }
        let reason = format!("its next attempt could not start before the next slot: {}", hold.reason);
        Some((self.operation.clone(), Event::Failed(Ended::because(&self.intent.id, reason))))
    }

    /// Whether a producer has ended again since this was planned.
    pub fn has_stale_edges(&self, state: &State) -> bool {
        self.handed.iter().flatten().any(|handed| {
            state.artifacts.get(&handed.file.path).is_none_or(|made| made.sha256 != handed.file.sha256)
                || state.intents.get(&handed.from).is_some_and(|producer| producer.setback.is_some())
        })
    }
}

#[derive(Default)]
pub struct Plan {
    /// Entries that belong to no operation.
    pub notes: Vec<Event>,
    /// Holds and withdrawals.
    pub steps: Vec<Step>,
    /// In the order in which to start them, one at a time.
    pub due: Vec<Due>,
}

/// What a plan may consult beyond the intent's own record.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub outlook: Outlook<'a>,
    pub intent: &'a Arc<Intent>,
    pub state: &'a State,
    pub marks_of: &'a dyn Fn(&IntentId) -> Marks,
}

impl Planner<'_> {
    pub fn plan(&self, sight: &Sight) -> Plan {
        let (id, record) = (&self.intent.id, self.outlook.record);
        let (mut occasions, mut missed) = self.outlook.occasions(sight, &self.state.alerts);
        let mut plan = Plan::default();
        let present: BTreeMap<_, _> = sight.items.iter().map(|item| (&item.path, item)).collect();
        let is_unsure =
            |operation: &Operation| operation.occasion.item().is_some_and(|item| sight.unsettled.contains(&item.path));
        let is_gone = |operation: &Operation| {
            !is_unsure(operation)
                && operation.occasion.item().is_some_and(|item| present.get(&item.path) != Some(&item))
        };
        let gone = record.bad_items.iter().filter(|(_, failed)| is_gone(failed));
        plan.notes.extend(gone.map(|(path, _)| Event::ItemGone(FileOf { intent: id.clone(), path: path.clone() })));
        if occasions.is_empty() {
            plan.notes.extend(missed.take().map(Event::Missed));
        }

        let (mut operations, mut overtaken) = (Vec::new(), Vec::new());
        for open in &record.open {
            // An open operation stands for the trigger's occasion: for an `each`, the one with its file.
            let standing_for = occasions.iter().position(|occasion| match occasion.cause {
                Cause::Item => occasion.file == open.occasion.file,
                Cause::Once => true,
                cause => cause == open.occasion.cause,
            });
            let occasion = standing_for.map(|index| occasions.remove(index));
            let is_fresh = open.started.is_none() && !open.occasion.cause.is_asked();
            overtaken.extend(occasion.as_ref().filter(|next| !is_fresh && next.slot.is_some()).map(|_| &open.id));
            let withdrawal = match &open.phase {
                _ if !is_pending(open) || is_unsure(open) => continue,
                _ if is_fresh && occasion.is_none() => Some("it is no longer due"),
                _ if is_gone(open) && open.occasion.cause == Cause::Item => Some("its file is gone or changed"),
                _ => superseded(open, record),
            };
            if let Some(reason) = withdrawal {
                plan.steps.push((open.id.clone(), Event::Cancelled(Ended::because(id, reason))));
            } else if open.retry_at().is_none_or(|at| at <= self.outlook.now || self.outlook.is_edited_since(open)) {
                operations
                    .push((open.id.clone(), occasion.filter(|_| is_fresh).unwrap_or_else(|| open.occasion.clone())));
            }
        }
        if record.unknown().is_none() {
            operations.extend(occasions.into_iter().map(|occasion| (next_id(id, record, &occasion), occasion)));
        }

        for (operation, occasion) in operations {
            let unlisted = sight.fault.as_ref().filter(|_| occasion.cause == Cause::Item && occasion.file.is_none());
            let unlisted = unlisted.map(|fault| Hold::new(WorkState::Invalid, Check::State, fault));
            match unlisted.map_or_else(|| self.prepare(&operation, &occasion), Err) {
                Ok(due) => {
                    match due.once_key.and_then(|key| record.done_keys.get(&key)).filter(|_| occasion.cause.is_asked())
                    {
                        Some(done) => {
                            let reason = format!("operation {done} has done this already, and `once_per` allows one");
                            plan.steps.push((operation, Event::Cancelled(Ended::because(id, reason))));
                        }
                        None if due.once_key.is_some_and(|key| record.done_keys.contains_key(&key)) => {}
                        None => plan.due.push(Due {
                            missed: missed.take_if(|missed| Some(missed.last) < occasion.slot),
                            is_overtaken: overtaken.contains(&&operation),
                            ..due
                        }),
                    }
                }
                Err(hold) => plan.steps.extend(hold.step(id, &operation, &occasion, self.state)),
            }
        }
        plan
    }

    /// The operation that its trigger would make now. It serves to look at the inputs, and to try the gate.
    pub fn probe(&self) -> Result<Due, Hold> {
        let occasion = Cause::Change.into();
        self.prepare(&next_id(&self.intent.id, self.outlook.record, &occasion), &occasion)
    }

    /// An operation without its caller's values, if its paths need none.
    pub fn unfilled(&self) -> Option<Due> {
        let occasion = Occasion::from(Cause::Request);
        let date = self.outlook.zone().to_datetime(self.outlook.now).date();
        let values = Values { date, slot: None, item: None, params: BTreeMap::new() };
        let (intent, operation) =
            (Arc::new(self.intent.filled(&values).ok()?), next_id(&self.intent.id, self.outlook.record, &occasion));
        Some(Due {
            intent,
            operation,
            occasion,
            values,
            once_key: None,
            handed: Ok(Vec::new()),
            missed: None,
            is_overtaken: false,
        })
    }

    fn prepare(&self, operation: &OperationId, occasion: &Occasion) -> Result<Due, Hold> {
        let invalid = |reason: String| Hold::new(WorkState::Invalid, Check::Semantic, reason);
        let (contract, Outlook { record, now, .. }) = (&self.intent.contract, self.outlook);
        if !self.intent.enabled {
            return Err(Hold::waiting(Check::State, "paused by `enabled: false`"));
        }
        if let Some(Operation { id, .. }) = record.unknown() {
            return Err(Hold::waiting(
                Check::State,
                format!("operation {id} is unknown, and nothing else starts before `mdos resolve {id}`"),
            ));
        }
        // It would read a cursor that the unpublished run has moved on from.
        if occasion.item().is_none() && record.open.iter().any(Operation::is_unpublished) {
            return Err(Hold::waiting(Check::State, "its last result is not published yet"));
        }
        let is_accept = occasion.cause == Cause::Accept;
        let values = self.values(operation, occasion).map_err(invalid)?;
        if contract.timing.when == When::Each && values.item.is_none() && !is_accept {
            return Err(invalid("an `each` needs a file; pass `item=PATH`".into()));
        }
        let intent = if contract.templates().is_empty() {
            self.intent.clone()
        } else {
            Arc::new(self.intent.filled(&values).map_err(invalid)?)
        };
        let key: Vec<_> = contract.timing.once_per.iter().map(|name| (name, values.params.get(name))).collect();
        Ok(Due {
            once_key: (!key.is_empty() && !is_accept).then(|| Digest::of(serde_json::json!(key).to_string())),
            handed: edges::handed(&intent, self.state, self.marks_of, now),
            operation: operation.clone(),
            occasion: occasion.clone(),
            missed: None,
            is_overtaken: false,
            intent,
            values,
        })
    }

    fn values(&self, operation: &OperationId, occasion: &Occasion) -> Result<Values, String> {
        let (zone, contract) = (self.outlook.zone(), &self.intent.contract);
        // An edit is verified with the values of the run that made the file.
        let maker = occasion.accepted().and_then(|file| self.state.artifacts.get(&file.path)).map(|made| &made.started);
        let earlier = self.state.open_operation(&self.intent.id, operation).and_then(|open| open.started.as_ref());
        let occasion = maker.map_or(occasion, |maker| &maker.occasion);
        // A run by hand takes its own time for a slot, so that a path with `${slot}` still has a name.
        let slot = occasion.slot.or(contract.timing.schedule.as_ref().map(|_| self.outlook.now));
        Ok(Values {
            date: maker
                .or(earlier)
                .map_or_else(|| zone.to_datetime(slot.unwrap_or(self.outlook.now)).date(), |started| started.date),
            slot: maker
                .or(earlier)
                .map_or_else(|| slot.map(|slot| crate::clock::rfc3339(slot, zone)), |started| started.slot.clone()),
            item: occasion.item().map(|item| item.path.clone()),
            params: maker.map_or_else(|| contract.params.bind(&occasion.params), |maker| Ok(maker.params.clone()))?,
        })
    }
}

/// For an intent that cannot run at all: what is to become of its open operations.
pub fn stranded(id: &IntentId, record: &Record, state: &State) -> Vec<Step> {
    let step = |open: &Operation| match record.removed {
        true => Some((open.id.clone(), Event::Cancelled(Ended::because(id, "its intent is gone")))),
        false if open.retry_at().is_some() => None,
        false => Hold::new(WorkState::Invalid, Check::Semantic, "its intent is invalid").step(
            id,
            &open.id,
            &open.occasion,
            state,
        ),
    };
    record.open.iter().filter(|open| is_pending(open)).filter_map(step).collect()
}

fn is_pending(operation: &Operation) -> bool {
    matches!(operation.phase, Phase::Queued(_) | Phase::Held(_)) || operation.retry_at().is_some()
}

/// Why a later operation makes this one needless.
fn superseded(open: &Operation, record: &Record) -> Option<&'static str> {
    let caller = |operation: &Operation| {
        operation.occasion.facts.as_ref().map(|facts| (facts.event, facts.first.intent.clone()))
    };
    let replaces = |later: &Operation| {
        let (mine, theirs) = (&open.occasion, &later.occasion);
        let is_same = if mine.cause.is_asked() {
            mine.cause == theirs.cause
        } else {
            matches!(mine.cause, Cause::Once | Cause::Item) && theirs.cause == Cause::Request
        };
        later.head.seq > open.head.seq
            && is_same
            && (&mine.params, &mine.file) == (&theirs.params, &theirs.file)
            && caller(open) == caller(later)
    };
    let is_waiting = matches!(open.phase, Phase::Held(_)) && open.started.is_none() || open.retry_at().is_some();
    (is_waiting && record.open.iter().any(replaces)).then_some("a later request took its place")
}

/// The same in `status`, in a dry run and in the cycle, and never used twice: it follows from the intent's past.
fn next_id(intent: &IntentId, record: &Record, occasion: &Occasion) -> OperationId {
    let contract = record.seen.as_ref().map(|seen| seen.contract);
    Digest::of(serde_json::json!([intent, record.since, record.last_closed, contract, occasion]).to_string()).into()
}
