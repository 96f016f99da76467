//! Which operations of one intent are due, and with which values.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use mdos_ledger::event::{Check, CheckboxOf, Ended, Event, FileOf, Missed, Started, When, WorkState};
use mdos_ledger::occasion::{Cause, ItemKey, Occasion};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Marks, Record, State};
use mdos_ledger::{AgentName, Digest, IntentId, OperationId, PoolName};
use mdos_workspace::agenda::{Call, Item};
use mdos_workspace::intent::{Edge, Intent, Values};

use super::open::{cancellation, stands_for, superseded};
use super::{Hold, Items, Outlook, PossibleRepeat, Sight, Step, Verdict, checkboxes, edges, reconciled};
use crate::clock::Clock;

/// An operation that should start, if the gate lets it.
#[derive(Clone, Debug)]
pub struct Due {
    /// With its values filled in.
    pub intent: Arc<Intent>,
    pub operation: OperationId,
    pub purpose: Purpose,
    pub occasion: Occasion,
    pub values: Values,
    /// A path in its `needs` has a date, a slot or a file in it.
    pub has_filled_needs: bool,
    pub once_key: Option<Digest>,
    /// The line of its agenda item.
    pub item: Option<Arc<Item>>,
    /// The item that ticking that will add.
    pub successor: Option<ItemKey>,
    /// Why it may have run already, so that a person must be asked.
    pub doubt: Option<PossibleRepeat>,
    /// What its `from` edges hand it, or why it has to wait.
    pub handed: Result<Vec<edges::Handed>, String>,
    /// Slots that it passes over, recorded when it starts: while it is held, they must not be news in every cycle.
    pub missed: Option<Missed>,
    /// It is a retry, and a later slot is due.
    pub is_overtaken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Run,
    /// To ask its `reconcile` block how its last attempt went.
    Reconcile,
    /// To go on following an attempt that an earlier cycle started on a worker.
    Follow,
    /// To see whether it gives the same bytes again. Nothing is kept.
    Rerun,
    /// To call the model of an agent. That is no operation: its entries are those of a conversation.
    Talk,
}

impl Due {
    /// One with no agenda item, no edges and no `once_per`.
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
            doubt: None,
            has_filled_needs: false,
            handed: Ok(Vec::new()),
            missed: None,
            is_overtaken: false,
        }
    }

    /// An operation that has run, with the values that it had. An error says why `intent` cannot stand for it.
    pub fn again(intent: &Intent, operation: &Operation, purpose: Purpose) -> Result<Self, String> {
        let started = operation.started.as_ref().filter(|started| started.contract == intent.digest);
        let Started { date, slot, params, occasion, .. } = &**started.ok_or("its intent has been edited since")?;
        let item = occasion.item().map(|item| item.path.clone());
        let values =
            Values { date: *date, slot: slot.clone(), item, params: params.clone(), facts: occasion.facts.clone() };
        let filled = Arc::new(intent.filled(&values)?);
        Ok(Self { purpose, ..Self::plain(filled, operation.id.clone(), operation.occasion.clone(), values) })
    }

    pub fn talk(intent: Intent, agent: &AgentName, id: OperationId, clock: &Clock) -> Self {
        let values =
            Values { date: clock.local().date(), slot: None, item: None, params: BTreeMap::new(), facts: None };
        let occasion = Occasion { agent: Some(agent.clone()), ..Cause::Request.into() };
        Self { purpose: Purpose::Talk, ..Self::plain(Arc::new(intent), id, occasion, values) }
    }

    /// A run that is only tried, of an intent that the ledger need not know.
    pub fn sample(intent: &Intent, occasion: Occasion, state: &State, clock: &Clock) -> Result<Self, String> {
        let slot = intent.contract.timing.schedule.as_ref().map(|_| crate::clock::rfc3339(clock.now(), &clock.zone));
        let (item, params) =
            (occasion.item().map(|item| item.path.clone()), intent.contract.params.bind(&occasion.params)?);
        let values = Values { date: clock.local().date(), slot, item, params, facts: None };
        let marks_of = |id: &IntentId| state.intents.get(id).map(|record| record.marks).unwrap_or_default();
        let filled = Arc::new(intent.filled(&values)?);
        let handed = edges::handed(&filled, state, &marks_of, clock.now());
        Ok(Self { purpose: Purpose::Rerun, handed, ..Self::plain(filled, intent.digest.into(), occasion, values) })
    }

    /// The entry for a hold. A retry that cannot start must not keep its schedule waiting for ever, so it ends.
    pub fn held(&self, hold: Hold, state: &State) -> Option<Step> {
        if !self.is_overtaken {
            return hold.step(&self.intent.id, &self.operation, &self.occasion, state);
        }
        let reason = format!("its next attempt could not start before the next slot: {}", hold.reason);
        Some((self.operation.clone(), Event::Failed(Ended::because(&self.intent.id, reason))))
    }

    /// Where it is to run, if not here.
    pub fn pool(&self) -> Option<&PoolName> {
        let is_run = matches!(self.purpose, Purpose::Run | Purpose::Reconcile | Purpose::Follow);
        self.intent.contract.runs_on.as_ref().filter(|_| is_run && self.occasion.cause != Cause::Accept)
    }

    /// A file of an `each`, or an agenda item: those are planned together, and looked at again when their turn comes.
    pub fn is_one_of_many(&self) -> bool {
        matches!(self.occasion.cause, Cause::Item | Cause::Checkbox)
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

/// An operation that is open or could be, and what it is for.
struct Candidate {
    operation: OperationId,
    occasion: Occasion,
    is_overtaken: bool,
}

impl Planner<'_> {
    pub fn plan(&self, sight: &Sight, items: &Items<'_>) -> Plan {
        let (id, record) = (&self.intent.id, self.outlook.record);
        if let Some(open) = record.open.iter().find(|open| open.is_on_worker()) {
            // One whose intent was edited is still to be stopped.
            let edited = || Due::plain(self.intent.clone(), open.id.clone(), open.occasion.clone(), self.bare_values());
            let due = Due::again(self.intent, open, Purpose::Follow).unwrap_or_else(|_| edited());
            return Plan { due: vec![Due { purpose: Purpose::Follow, ..due }], ..Plan::default() };
        }
        if let Some(open) = record.open.iter().find(|open| matches!(open.phase, Phase::Reconciling(_))) {
            return match Due::again(self.intent, open, Purpose::Reconcile) {
                Ok(due) if self.intent.enabled => Plan { due: vec![due], ..Plan::default() },
                other => {
                    let cause = other.err().unwrap_or("its intent is paused".into());
                    Plan { steps: Vec::from_iter(reconciled(open, Err(cause), &Default::default())), ..Plan::default() }
                }
            };
        }
        let (mut occasions, mut missed) = self.outlook.occasions(sight, &self.state.alerts);
        let mut plan = Plan { notes: self.forgotten(sight, items), ..Plan::default() };
        if occasions.is_empty() {
            plan.notes.extend(missed.take().map(Event::Missed));
        }
        let mut calls = BTreeMap::new();
        for call in items.calls(id) {
            let verdict = self.outlook.verdict(call, items);
            occasions.extend(matches!(verdict, Verdict::Due | Verdict::Held(_)).then(|| checkboxes::occasion(call)));
            calls.insert(&call.checkbox.key, (call, verdict));
        }

        let mut candidates = self.carry_on(&mut occasions, sight, items, &mut plan.steps);
        let fresh = |occasion| Candidate { operation: next_id(id, record, &occasion), occasion, is_overtaken: false };
        candidates.extend(occasions.into_iter().filter(|_| record.unknown().is_none()).map(fresh));

        for Candidate { operation, occasion, is_overtaken } in candidates {
            let call = occasion.key().and_then(|key| calls.get(key));
            let prepared = match (occasion.cause, call, &sight.fault) {
                (Cause::Item, _, Some(fault)) if occasion.file.is_none() => {
                    Err(Hold::new(WorkState::Invalid, Check::State, fault))
                }
                (Cause::Checkbox, Some((_, Verdict::Held(hold))), _) => Err(hold.clone()),
                _ => match self.outlook.wait_for(&occasion) {
                    None => self.prepare(&operation, &occasion, call.map(|(call, _)| *call)),
                    Some(hold) if occasion.cause.is_asked() => Err(hold),
                    // The failure has told of the wait. A hold for each file would bury it, in every wait anew.
                    Some(_) => continue,
                },
            };
            let done = prepared.as_ref().ok().and_then(|due| record.done_keys.get(&due.once_key?));
            match (prepared, done.map(once_per)) {
                (Err(hold), _) => plan.steps.extend(hold.step(id, &operation, &occasion, self.state)),
                (Ok(due), None) => plan.due.push(Due {
                    missed: missed.take_if(|missed| Some(missed.last) < occasion.slot),
                    is_overtaken,
                    ..due
                }),
                (_, Some(reason)) if occasion.cause.is_asked() => {
                    plan.steps.push((operation, Event::Cancelled(Ended::because(id, reason))))
                }
                (_, Some(reason)) if occasion.cause == Cause::Checkbox => plan.steps.extend(
                    Hold::new(WorkState::Idle, Check::State, reason).step(id, &operation, &occasion, self.state),
                ),
                _ => {}
            }
        }
        plan
    }

    /// The files and lines that it failed on, and that are no longer there.
    fn forgotten(&self, sight: &Sight, items: &Items<'_>) -> Vec<Event> {
        let (id, record) = (&self.intent.id, self.outlook.record);
        let files = record.bad_items.iter().filter(|(_, failed)| sight.lacks(&failed.occasion));
        let files = files.map(|(path, _)| Event::ItemGone(FileOf { intent: id.clone(), path: path.clone() }));
        let lines =
            record.checkboxes.resting.values().filter(|last| last.head.seq <= items.seq && !items.agenda.is_partial);
        let lines = lines.filter_map(|last| last.occasion.checkbox.as_deref()).filter(|checkbox| {
            items.agenda.lines(id, &checkbox.key).open.is_empty() && !items.unsettled.contains(&checkbox.key.note)
        });
        files
            .chain(
                lines
                    .map(|checkbox| Event::CheckboxGone(CheckboxOf { intent: id.clone(), checkbox: checkbox.clone() })),
            )
            .collect()
    }

    /// The open operations that are to go on. Each takes its occasion out of `occasions`, or is withdrawn in `steps`.
    fn carry_on(
        &self,
        occasions: &mut Vec<Occasion>,
        sight: &Sight,
        items: &Items<'_>,
        steps: &mut Vec<Step>,
    ) -> Vec<Candidate> {
        let (record, mut candidates) = (self.outlook.record, Vec::new());
        for open in &record.open {
            let occasion =
                occasions.iter().position(|occasion| stands_for(open, occasion)).map(|index| occasions.remove(index));
            let (cause, is_fresh) = (open.occasion.cause, open.started.is_none() && !open.occasion.cause.is_asked());
            let is_unsure = sight.is_unsure(&open.occasion)
                || open.occasion.key().is_some_and(|key| items.unsettled.contains(&key.note));
            let withdrawal = match cause {
                _ if !open.is_pending() || is_unsure => continue,
                _ if open.is_cancelled => Some(cancellation(open)),
                _ if (is_fresh || cause == Cause::Checkbox) && occasion.is_none() => Some("it is no longer due"),
                Cause::Item if sight.lacks(&open.occasion) => Some("its file is gone or changed"),
                _ => superseded(open, record),
            };
            if let Some(reason) = withdrawal {
                steps.push((open.id.clone(), Event::Cancelled(Ended::because(&self.intent.id, reason))));
            } else if open.retry_at().is_none_or(|at| at <= self.outlook.now || self.outlook.is_edited_since(open)) {
                candidates.push(Candidate {
                    operation: open.id.clone(),
                    is_overtaken: !is_fresh && occasion.as_ref().is_some_and(|next| next.slot.is_some()),
                    occasion: occasion
                        .filter(|_| is_fresh || cause == Cause::Checkbox)
                        .unwrap_or_else(|| open.occasion.clone()),
                });
            }
        }
        candidates
    }

    /// The first time at which its plan could differ though nothing else has changed, the turn of a day aside.
    pub fn next_change(&self, items: &Items<'_>) -> Option<Timestamp> {
        let Self { outlook, intent, .. } = self;
        let (contract, ages) = (&intent.contract, |edge: &Edge| edge.max_age.is_some());
        let has_slot = || contract.templates().iter().any(|(_, text)| text.contains("${slot"));
        let drifts = contract.timing.when == When::Changed && (contract.inputs.edges.iter().any(ages) || has_slot());
        let times = outlook.next_runs().chain(self.item_times(items)).chain(outlook.deadline());
        let times = times.chain(outlook.not_before());
        times.chain(drifts.then_some(outlook.now)).min()
    }

    /// When its agenda items fall due.
    pub fn item_times<'s>(&'s self, items: &'s Items<'_>) -> impl Iterator<Item = Timestamp> {
        items.calls(&self.intent.id).iter().filter_map(|call| match self.outlook.verdict(call, items) {
            Verdict::Later(_, time) => time,
            _ => None,
        })
    }

    /// The operation for an agenda item, were it due.
    pub fn for_call(&self, call: &Call) -> Result<Due, Hold> {
        let occasion = checkboxes::occasion(call);
        let due = self.prepare(&next_id(&self.intent.id, self.outlook.record, &occasion), &occasion, Some(call))?;
        self.outlook.wait_for(&occasion).map_or(Ok(due), Err)
    }

    /// The operation that its trigger would make now. It serves to look at the inputs, and to try the gate.
    pub fn probe(&self) -> Result<Due, Hold> {
        let occasion = Cause::Change.into();
        self.prepare(&next_id(&self.intent.id, self.outlook.record, &occasion), &occasion, None)
    }

    /// An operation without its caller's values, if its paths need none.
    pub fn unfilled(&self) -> Option<Due> {
        let (occasion, values) = (Occasion::from(Cause::Request), self.bare_values());
        let (intent, operation) =
            (Arc::new(self.intent.filled(&values).ok()?), next_id(&self.intent.id, self.outlook.record, &occasion));
        Some(Due::plain(intent, operation, occasion, values))
    }

    fn bare_values(&self) -> Values {
        let date = self.outlook.zone().to_datetime(self.outlook.now).date();
        Values { date, slot: None, item: None, params: BTreeMap::new(), facts: None }
    }

    fn prepare(&self, operation: &OperationId, occasion: &Occasion, call: Option<&Call>) -> Result<Due, Hold> {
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
        let templates = contract.templates();
        let intent = if templates.is_empty() {
            self.intent.clone()
        } else {
            Arc::new(self.intent.filled(&values).map_err(invalid)?)
        };
        let key: Vec<_> = contract.timing.once_per.iter().map(|name| (name, values.params.get(name))).collect();
        let of_item = call.and_then(|call| self.outlook.doubt_about_item(&call.item, &call.checkbox));
        Ok(Due {
            once_key: (!key.is_empty() && !is_accept).then(|| Digest::of_json(&key)),
            handed: edges::handed(&intent, self.state, self.marks_of, now),
            item: call.map(|call| call.item.clone()),
            successor: call.and_then(|call| self.outlook.successor(call)),
            has_filled_needs: templates
                .iter()
                .any(|(key, text)| *key == "needs" && text.replace("${params.", "").contains("${")),
            doubt: of_item.or_else(|| self.outlook.doubt_about_intent()),
            ..Due::plain(intent, operation.clone(), occasion.clone(), values)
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
            facts: occasion.facts.clone(),
            params: maker.map_or_else(|| contract.params.bind(&occasion.params), |maker| Ok(maker.params.clone()))?,
        })
    }
}

fn once_per(done: &OperationId) -> String {
    format!("operation {done} has done this already, and `once_per` allows one")
}

/// The same in `status`, in a dry run and in the cycle, and never used twice: it follows from the intent's past.
fn next_id(intent: &IntentId, record: &Record, occasion: &Occasion) -> OperationId {
    let contract = record.seen.as_ref().map(|seen| seen.contract);
    Digest::of_json(&(intent, &record.since, record.last_closed, contract, occasion)).into()
}
