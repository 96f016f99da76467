//! What an intent's own trigger makes due: a pure function of its contract, its record, what was observed, and now.

use std::collections::VecDeque;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use mdos_ledger::event::{Effect, FileDigest, Missed, When};
use mdos_ledger::occasion::{Alert, Cause, Facts, Occasion, Signal};
use mdos_ledger::operation::Operation;
use mdos_ledger::state::{Record, RunCounters};
use mdos_ledger::text::{count, duration};
use mdos_workspace::intent::Intent;
use mdos_workspace::schedule::Slots;

use super::ObservedFiles;
use crate::hold::Hold;

/// Under `catch_up: none`, a slot counts as on time for this long. Cron may start a cycle up to a minute or so late.
const GRACE_SECONDS: i64 = 120;
/// Missed slots are counted one by one, up to this many.
const MAX_COUNTED_SLOTS: usize = 100_000;

/// All that one intent is planned from.
#[derive(Clone, Copy)]
pub struct TriggerContext<'a> {
    pub intent: &'a Intent,
    pub record: &'a Record,
    /// The record's counters, plus the counted runs that are not in the ledger yet.
    pub counters: RunCounters,
    pub now: Timestamp,
    /// When this cycle began to keep the intent waiting. Time after that does not make a slot late.
    pub waiting_since: Timestamp,
    pub root_zone: &'a TimeZone,
}

/// Which part of `stop` keeps an intent from running by itself.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum StopReached {
    #[error("stopped after {}", count(*.0 as usize, "run"))]
    Runs(u32),
    #[error("stopped after {0}")]
    Date(Date),
    #[error("stopped after {} in a row, until it is edited or a run succeeds", count(*.0 as usize, "failure"))]
    Failures(u32),
}

impl<'a> TriggerContext<'a> {
    pub fn zone(&self) -> &'a TimeZone {
        self.intent.contract.timing.timezone.as_ref().unwrap_or(self.root_zone)
    }

    fn slots(&self) -> Option<Slots<'a>> {
        Some(Slots {
            schedule: self.intent.contract.timing.schedule.as_ref()?,
            zone: self.zone(),
            origin: self.record.scheduled_at,
        })
    }

    pub fn stopped(&self) -> Option<StopReached> {
        let stop = self.intent.contract.timing.stop?;
        if let Some(after) = stop.after.filter(|after| self.counters.runs >= u64::from(*after)) {
            Some(StopReached::Runs(after))
        } else if let Some(until) = stop.until.filter(|until| self.zone().to_datetime(self.now).date() > *until) {
            Some(StopReached::Date(until))
        } else {
            let is_edited = self.record.last_run.as_ref().is_some_and(|last| self.is_edited_since(last));
            let failures =
                stop.failures.filter(|failures| self.counters.streak >= u64::from(*failures) && !is_edited)?;
            Some(StopReached::Failures(failures))
        }
    }

    pub fn is_active(&self) -> bool {
        self.intent.enabled && self.stopped().is_none()
    }

    pub fn is_edited_since(&self, operation: &Operation) -> bool {
        operation.started.as_ref().is_some_and(|started| started.contract != self.intent.digest)
    }

    /// The end of a wait that the connector asked for. It applies to the whole intent, since a server that refuses one
    /// file would refuse the next.
    pub fn not_before(&self) -> Option<Timestamp> {
        let wait = self.record.wait.filter(|wait| wait.contract == self.intent.digest)?;
        (wait.until > self.now).then_some(wait.until)
    }

    /// The hold that [`Self::not_before`] puts on `occasion`. A person's own request is exempt.
    pub fn wait_for(&self, occasion: &Occasion) -> Option<Hold> {
        let end = self.not_before().filter(|_| !occasion.cause.is_persons() || occasion.agent.is_some())?;
        Some(Hold::ConnectorAskedToWait(end))
    }

    /// Whether the intent's next `each` file or agenda item may start, given how the earlier ones ended.
    pub fn may_start_next(&self) -> bool {
        self.is_active() && self.record.unknown().is_none()
    }

    /// The occasions that are due, and the slots that are skipped to reach them.
    pub fn occasions(&self, observed: &ObservedFiles, alerts: &VecDeque<Alert>) -> (Vec<Occasion>, Option<Missed>) {
        let last = self.record.last_run.as_ref();
        let worth_another_try = |last: &Operation| {
            last.state().is_trouble() && !last.may_have_half_happened() && self.is_edited_since(last)
        };
        let only_if = |due: bool, cause: Cause| Vec::from_iter(due.then(|| cause.into()));
        let occasions = match self.intent.contract.timing.when {
            _ if !self.is_active() => Vec::new(),
            When::Schedule => return self.due_slot(),
            When::Manual => Vec::new(),
            When::Once => {
                let is_owed = last.is_none_or(|last| !last.may_have_half_happened() && self.is_edited_since(last));
                only_if(self.counters.last_done.is_none() && is_owed, Cause::Once)
            }
            When::Changed => {
                let is_stale = |last: &Operation| {
                    let left = last.committed().and_then(|committed| Some(committed.edits.as_ref()?.inputs_after));
                    last.started.as_ref().map(|started| started.inputs.digest) != observed.inputs
                        && left.is_none_or(|left| Some(left) != observed.inputs)
                        || self.is_edited_since(last) && self.intent.effect() != Effect::Write
                        || worth_another_try(last)
                };
                only_if(last.is_none_or(is_stale), Cause::Change)
            }
            When::Each => {
                let is_new = |item: &&FileDigest| {
                    let failed =
                        self.record.bad_items.get(&item.path).filter(|failed| failed.occasion.item() == Some(item));
                    !self.record.items.contains(&(item.path.clone(), item.sha256))
                        && failed.is_none_or(worth_another_try)
                };
                // A listing error becomes an occasion without a file, which the planner then holds as invalid.
                let files = observed
                    .items
                    .iter()
                    .filter(is_new)
                    .cloned()
                    .map(Some)
                    .chain(observed.listing_error.as_ref().map(|_| None));
                files.map(|file| Occasion { file, ..Cause::Item.into() }).collect()
            }
            When::Attention => {
                let mut news = alerts.iter().filter(|alert| alert.seq > self.record.last_alert_seq).cloned();
                let facts =
                    news.next().map(|first| Facts { event: Signal::Attention, first, more: news.collect(), depth: 1 });
                Vec::from_iter(facts.map(|facts| Occasion { facts: Some(Box::new(facts)), ..Cause::Attention.into() }))
            }
        };
        (occasions, None)
    }

    /// The oldest slot that `catch_up` still runs.
    fn due_slot(&self) -> (Vec<Occasion>, Option<Missed>) {
        let Some(slots) = self.slots() else { return (Vec::new(), None) };
        let catch_up = self.intent.contract.timing.catch_up.unwrap_or(1) as usize;
        let mut recent = slots.last(catch_up.max(1) + 1, self.counters.last_slot, self.now);
        let is_late = |slot: &Timestamp| self.waiting_since.as_second() - slot.as_second() >= GRACE_SECONDS;
        let passed_over = if catch_up == 0 && recent.back().is_some_and(is_late) {
            recent.len()
        } else {
            recent.len().saturating_sub(catch_up.max(1))
        };
        let missed = recent.drain(..passed_over).next_back().map(|last| {
            let mut all = slots
                .after(self.counters.last_slot)
                .take_while(|slot| *slot <= last)
                .take(MAX_COUNTED_SLOTS)
                .peekable();
            let first = all.peek().copied().unwrap_or(last);
            Missed { intent: self.intent.id.clone(), count: all.count() as u64, first, last }
        });
        (Vec::from_iter(recent.front().map(|slot| Occasion { slot: Some(*slot), ..Cause::Slot.into() })), missed)
    }

    /// The upcoming run times, starting with any pending retry or slot.
    pub fn next_runs(&self) -> impl Iterator<Item = Timestamp> + use<> {
        let Some(end) = self.not_before() else { return self.owed().into_iter() };
        let mut times = Self { now: end, waiting_since: end, ..*self }.owed();
        times.iter_mut().for_each(|time| *time = end.max(*time));
        times.dedup();
        times.into_iter()
    }

    fn owed(&self) -> Vec<Timestamp> {
        let mut times: Vec<_> = self.record.open.iter().filter_map(Operation::retry_at).min().into_iter().collect();
        if let Some(slots) = self.slots().filter(|_| self.is_active() && self.record.unknown().is_none()) {
            let from = self.due_slot().0.first().and_then(|due| due.slot);
            let until = self.intent.contract.timing.stop.and_then(|stop| stop.until);
            let later = slots.after(self.counters.last_slot.max(Some(self.now))).take(3);
            times.extend(
                from.into_iter()
                    .chain(later)
                    .filter(|slot| until.is_none_or(|until| slots.zone.to_datetime(*slot).date() <= until)),
            );
        }
        times
    }

    /// The reason to report if the intent has just become overdue.
    pub fn newly_overdue(&self) -> Option<String> {
        let limit =
            self.intent.contract.timing.overdue.filter(|_| self.deadline().is_some_and(|time| self.now > time))?;
        Some(format!("overdue: it has not been done for {}", duration(limit.as_millis() as u64)))
    }

    /// The time after which the intent is overdue. `None` if it has no deadline or is already overdue.
    pub fn deadline(&self) -> Option<Timestamp> {
        let limit = self
            .intent
            .contract
            .timing
            .overdue
            .filter(|_| self.is_active_or_failing() && self.record.overdue.is_none())?;
        self.counters.last_done.unwrap_or_default().max(self.record.enabled_at).checked_add(limit).ok()
    }

    /// An intent that reached its `stop` count or date cannot be overdue, but one that stopped after failures can.
    fn is_active_or_failing(&self) -> bool {
        self.is_active() || self.intent.enabled && self.counters.streak > 0
    }
}
