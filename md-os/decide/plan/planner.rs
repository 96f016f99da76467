//! Which operations of one intent are due, and with which values.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use mdos_ledger::WorkPath;
use mdos_ledger::event::FileDigest;
use mdos_ledger::event::{CheckboxOf, Ended, Event, FileOf, Params, When};
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Record, RunCounters, State};
use mdos_ledger::{Digest, IntentId, OperationId};
use mdos_workspace::agenda::Call;
use mdos_workspace::intent::{ANY_VALUE, BindError, Edge, Intent, Values};

use super::open::{Withdrawal, covers_occasion, superseded};
use super::{
    AgendaView, CannotRepeat, Due, ItemVerdict, ObservedFiles, Purpose, Step, TriggerContext, checkboxes, edges,
    reconciled, slot_text,
};
use crate::hold::Hold;

#[derive(Default)]
pub struct Plan {
    /// Entries that belong to no operation.
    pub notes: Vec<Event>,
    /// Holds and withdrawals.
    pub steps: Vec<Step>,
    /// The due operations, in the order in which to start them, one at a time.
    pub due: Vec<Due>,
}

/// What a plan may consult beyond the intent's own record.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub trigger: TriggerContext<'a>,
    pub intent: &'a Arc<Intent>,
    pub state: &'a State,
    pub counters_of: &'a dyn Fn(&IntentId) -> RunCounters,
}

/// An operation that may become due: an open one, or a new one for an occasion.
struct Candidate {
    operation: OperationId,
    occasion: Occasion,
    is_retry_past_next_slot: bool,
}

impl Planner<'_> {
    pub fn plan(&self, observed: &ObservedFiles, items: &AgendaView<'_>) -> Plan {
        let id = &self.intent.id;
        let record = self.trigger.record;
        if let Some(open) = record.open.iter().find(|open| open.is_on_worker()) {
            // If the intent was edited, the attempt must still be followed so that it can be stopped.
            let edited = || Due::plain(self.intent.clone(), open.id.clone(), open.occasion.clone(), self.bare_values());
            let due = Due::again(self.intent, open, Purpose::Follow).unwrap_or_else(|_| edited());
            return Plan { due: vec![Due { purpose: Purpose::Follow, ..due }], ..Plan::default() };
        }
        if let Some(open) = record.open.iter().find(|open| matches!(open.phase, Phase::Reconciling(_))) {
            return match Due::again(self.intent, open, Purpose::Reconcile) {
                Ok(due) if self.intent.enabled => Plan { due: vec![due], ..Plan::default() },
                other => {
                    let cause = other.err().unwrap_or(CannotRepeat::Paused).reason();
                    Plan { steps: Vec::from_iter(reconciled(open, Err(cause), &Default::default())), ..Plan::default() }
                }
            };
        }
        let (mut occasions, mut missed) = self.trigger.occasions(observed, &self.state.alerts);
        let mut plan = Plan { notes: self.forgotten(observed, items), ..Plan::default() };
        if occasions.is_empty() {
            plan.notes.extend(missed.take().map(Event::Missed));
        }
        let mut calls = BTreeMap::new();
        for call in items.calls(id) {
            let verdict = self.trigger.verdict(call, items);
            occasions
                .extend(matches!(verdict, ItemVerdict::Due | ItemVerdict::Held(_)).then(|| checkboxes::occasion(call)));
            calls.insert(&call.checkbox.key, (call, verdict));
        }

        let mut candidates = self.continue_open(&mut occasions, observed, items, &mut plan.steps);
        let fresh = |occasion| Candidate {
            operation: next_id(id, record, &occasion),
            occasion,
            is_retry_past_next_slot: false,
        };
        candidates.extend(occasions.into_iter().filter(|_| record.unknown().is_none()).map(fresh));

        for Candidate { operation, occasion, is_retry_past_next_slot } in candidates {
            let call = occasion.key().and_then(|key| calls.get(key));
            let prepared = match (occasion.cause, call, &observed.listing_error) {
                (Cause::Item, _, Some(fault)) if occasion.file.is_none() => Err(Hold::EachUnlisted(fault.clone())),
                (Cause::Checkbox, Some((_, ItemVerdict::Held(hold))), _) => Err(hold.clone()),
                _ => match self.trigger.wait_for(&occasion) {
                    None => self.prepare(&operation, &occasion, call.map(|(call, _)| *call)),
                    Some(hold) if occasion.cause.is_asked() => Err(hold),
                    // The failure already reported the wait. Recording a hold for every file in every wait would bury
                    // it.
                    Some(_) => continue,
                },
            };
            let done = prepared.as_ref().ok().and_then(|due| record.done_keys.get(&due.once_key?));
            match (prepared, done.cloned().map(Hold::DoneOnce)) {
                (Err(hold), _) => plan.steps.extend(hold.step(id, &operation, &occasion, self.state)),
                (Ok(due), None) => plan.due.push(Due {
                    missed: missed.take_if(|missed| Some(missed.last) < occasion.slot),
                    is_retry_past_next_slot,
                    ..due
                }),
                (_, Some(hold)) if occasion.cause.is_asked() => {
                    plan.steps.push((operation, Event::Cancelled(Ended::because(id, hold.reason()))))
                }
                (_, Some(hold)) if occasion.cause == Cause::Checkbox => {
                    plan.steps.extend(hold.step(id, &operation, &occasion, self.state))
                }
                _ => {}
            }
        }
        plan
    }

    /// Events for the failed `each` files and the tried agenda lines that no longer exist.
    fn forgotten(&self, observed: &ObservedFiles, items: &AgendaView<'_>) -> Vec<Event> {
        let id = &self.intent.id;
        let record = self.trigger.record;
        let files = record.bad_items.iter().filter(|(_, failed)| observed.lacks(&failed.occasion));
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

    /// Returns the open operations that continue, and adds withdrawals to `steps`. Removes from `occasions` each one
    /// that an open operation already covers.
    fn continue_open(
        &self,
        occasions: &mut Vec<Occasion>,
        observed: &ObservedFiles,
        items: &AgendaView<'_>,
        steps: &mut Vec<Step>,
    ) -> Vec<Candidate> {
        let record = self.trigger.record;
        let mut candidates = Vec::new();
        for open in &record.open {
            let occasion = occasions
                .iter()
                .position(|occasion| covers_occasion(open, occasion))
                .map(|index| occasions.remove(index));
            let cause = open.occasion.cause;
            let is_fresh = open.started.is_none() && !open.occasion.cause.is_asked();
            let is_item_unsettled = observed.is_item_unsettled(&open.occasion)
                || open.occasion.key().is_some_and(|key| items.unsettled.contains(&key.note));
            let withdrawal = match cause {
                _ if !open.is_pending() || is_item_unsettled => continue,
                _ if open.is_cancelled => Some(Withdrawal::on_request(open)),
                _ if (is_fresh || cause == Cause::Checkbox) && occasion.is_none() => Some(Withdrawal::NoLongerDue),
                Cause::Item if observed.lacks(&open.occasion) => Some(Withdrawal::FileGone),
                _ => superseded(open, record),
            };
            if let Some(withdrawal) = withdrawal {
                steps.push(withdrawal.step(&self.intent.id, open));
            } else if open.retry_at().is_none_or(|at| at <= self.trigger.now || self.trigger.is_edited_since(open)) {
                candidates.push(Candidate {
                    operation: open.id.clone(),
                    is_retry_past_next_slot: !is_fresh && occasion.as_ref().is_some_and(|next| next.slot.is_some()),
                    occasion: occasion
                        .filter(|_| is_fresh || cause == Cause::Checkbox)
                        .unwrap_or_else(|| open.occasion.clone()),
                });
            }
        }
        candidates
    }

    /// The earliest time at which the passage of time alone could change the plan, not counting a change of date.
    pub fn next_change(&self, items: &AgendaView<'_>) -> Option<Timestamp> {
        let Self { trigger, intent, .. } = self;
        let contract = &intent.contract;
        let ages = |edge: &Edge| edge.max_age.is_some();
        let has_slot = || contract.templates().iter().any(|(_, text)| text.contains("${slot"));
        // A note of the same name may appear in any folder, and no file stamp would show that.
        let has_link = !intent.vault.links.is_empty();
        let drifts =
            contract.timing.when == When::Changed && (contract.inputs.edges.iter().any(ages) || has_slot() || has_link);
        let times = trigger.next_runs().chain(self.item_times(items)).chain(trigger.deadline());
        let times = times.chain(trigger.not_before());
        times.chain(drifts.then_some(trigger.now)).min()
    }

    /// The times at which the intent's agenda items become due.
    pub fn item_times<'s>(&'s self, items: &'s AgendaView<'_>) -> impl Iterator<Item = Timestamp> {
        items.calls(&self.intent.id).iter().filter_map(|call| match self.trigger.verdict(call, items) {
            ItemVerdict::Later(postponement) => postponement.end(),
            _ => None,
        })
    }

    /// The operation for an agenda item, were it due.
    pub fn for_call(&self, call: &Call) -> Result<Due, Hold> {
        let occasion = checkboxes::occasion(call);
        let due = self.prepare(&next_id(&self.intent.id, self.trigger.record, &occasion), &occasion, Some(call))?;
        self.trigger.wait_for(&occasion).map_or(Ok(due), Err)
    }

    /// The operation that the intent's trigger would create now. Used to inspect the inputs and to try the gate.
    pub fn probe(&self) -> Result<Due, Hold> {
        let occasion = Cause::Change.into();
        self.prepare(&next_id(&self.intent.id, self.trigger.record, &occasion), &occasion, None)
    }

    /// An operation that stands for any run of the intent. What a caller or a file would give is `ANY_VALUE` in it.
    pub fn sample(&self) -> Option<Due> {
        self.sample_for(Cause::Request.into(), Params::new())
    }

    /// Like [`Self::sample`], with what the occasion and `params` give.
    pub fn sample_for(&self, occasion: Occasion, params: Params) -> Option<Due> {
        let contract = &self.intent.contract;
        let item = contract.timing.each.include.first().and_then(|glob| {
            let path = glob.example(&ANY_VALUE);
            let path = if glob.matches(&path) { path } else { format!("{}{}", glob.fixed_part(), *ANY_VALUE) };
            Some(FileDigest { path: WorkPath::new(path).ok()?, sha256: Digest::default() })
        });
        let occasion = Occasion { file: occasion.file.clone().or(item), ..occasion };
        let values = Values {
            params: contract.params.defaults().into_iter().chain(params).collect(),
            is_sample: true,
            ..self.bare_values().for_occasion(&occasion)
        };
        let intent = Arc::new(self.intent.filled(&values).ok()?);
        let operation = next_id(&self.intent.id, self.trigger.record, &occasion);
        let edge_files = edges::edge_files(&intent, self.state, self.counters_of, self.trigger.now).or(Ok(Vec::new()));
        Some(Due {
            edge_files,
            has_filled_needs: self.has_filled_needs(),
            ..Due::plain(intent, operation, occasion, values)
        })
    }

    fn has_filled_needs(&self) -> bool {
        let templates = self.intent.contract.templates();
        templates.iter().any(|(key, text)| *key == "needs" && text.replace("${params.", "").contains("${"))
    }

    fn bare_values(&self) -> Values {
        Values::on(self.trigger.zone().to_datetime(self.trigger.now).date(), self.intent)
    }

    fn prepare(&self, operation: &OperationId, occasion: &Occasion, call: Option<&Call>) -> Result<Due, Hold> {
        let contract = &self.intent.contract;
        let TriggerContext { record, now, .. } = self.trigger;
        // A person tries a job out before they enable it.
        if !self.intent.enabled && !occasion.trace {
            return Err(Hold::Paused);
        }
        if let Some(Operation { id, .. }) = record.unknown() {
            return Err(Hold::EarlierUnknown(id.clone()));
        }
        // A new run would read a stale cursor, which the unpublished run has already advanced.
        if occasion.item().is_none() && record.open.iter().any(Operation::is_unpublished) {
            return Err(Hold::LastResultUnpublished);
        }
        let unapproved = record.open.iter().find(|open| open.held_result().is_some());
        if let Some(open) = unapproved.filter(|_| occasion.item().is_none() && occasion.key().is_none()) {
            return Err(Hold::LastResultUnapproved(open.id.clone()));
        }
        let is_accept = occasion.cause == Cause::Accept;
        let values = self.values(operation, occasion).map_err(|error| Hold::BadValues(error.into()))?;
        if contract.timing.when == When::Each && values.item.is_none() && !is_accept {
            return Err(Hold::EachLacksFile);
        }
        let has_templates = !contract.templates().is_empty();
        let intent = if !has_templates {
            self.intent.clone()
        } else {
            Arc::new(self.intent.filled(&values).map_err(Hold::BadValues)?)
        };
        let key: Vec<_> = contract.timing.once_per.iter().map(|name| (name, values.params.get(name))).collect();
        let of_item = call.and_then(|call| self.trigger.possible_repeat_of_item(&call.item, &call.checkbox));
        Ok(Due {
            once_key: (!key.is_empty() && !is_accept).then(|| Digest::of_json(&key)),
            edge_files: edges::edge_files(&intent, self.state, self.counters_of, now),
            item: call.map(|call| call.item.clone()),
            successor: call.and_then(|call| self.trigger.successor(call)),
            has_filled_needs: has_templates && self.has_filled_needs(),
            possible_repeat: of_item.or_else(|| self.trigger.possible_repeat_of_intent()),
            ..Due::plain(intent, operation.clone(), occasion.clone(), values)
        })
    }

    fn values(&self, operation: &OperationId, occasion: &Occasion) -> Result<Values, BindError> {
        let zone = self.trigger.zone();
        let contract = &self.intent.contract;
        // An accepted edit is verified with the values of the run that made the file.
        let maker = occasion.accepted().and_then(|file| self.state.artifacts.get(&file.path)).map(|made| &made.started);
        let earlier = self.state.open_operation(&self.intent.id, operation).and_then(|open| open.started.as_ref());
        let occasion = maker.map_or(occasion, |maker| &maker.occasion);
        // A manual run uses the current time as its slot, so that `${slot}` in a path still has a value.
        let slot = occasion.slot.or(contract.timing.schedule.as_ref().map(|_| self.trigger.now));
        Ok(Values {
            date: maker
                .or(earlier)
                .map_or_else(|| zone.to_datetime(slot.unwrap_or(self.trigger.now)).date(), |started| started.date),
            slot: maker
                .or(earlier)
                .map_or_else(|| slot.map(|slot| slot_text(slot, zone)), |started| started.slot.clone()),
            params: maker.map_or_else(|| contract.params.bind(&occasion.params), |maker| Ok(maker.params.clone()))?,
            ..self.bare_values().for_occasion(occasion)
        })
    }
}

/// The id of the next operation. It is derived from the intent's history, so `status`, a dry run and the cycle agree on
/// it, and it is never reused.
fn next_id(intent: &IntentId, record: &Record, occasion: &Occasion) -> OperationId {
    let contract = record.seen.as_ref().map(|seen| seen.contract);
    Digest::of_json(&(intent, &record.since, record.last_closed, contract, occasion)).into()
}
