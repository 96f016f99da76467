//! What needs a person now. When something begins or ceases to, each channel gets a notice of it.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;

use super::{Outcome, State, Subject};
use crate::cache::foreign;
use crate::event::{Event, Problem, WorkState};
use crate::line::Entry;
use crate::occasion::{Cause, ItemKey};
use crate::operation::{Operation, Phase};
use crate::{ChannelId, Code, Digest, IntentId, OperationId, WorkPath};

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Notices {
    /// The alerts that have had no recovery.
    pub open: BTreeMap<Topic, Notice>,
    /// Operations that were approved, and whose end is still to be told.
    approved: BTreeMap<OperationId, Topic>,
}

/// What an alert and its recovery are both about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct Topic {
    pub subject: Subject,
    matter: Matter,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
enum Matter {
    /// How the intent's runs go. This is the first variant, so a range of topics can start at it.
    Runs,
    /// One file of an `each`.
    Item(WorkPath),
    Checkbox(ItemKey),
    Approval(OperationId),
    Overdue,
    Invalid,
    Problem {
        item: Option<Digest>,
        operation: Option<OperationId>,
    },
    /// Something that happened once, and has no recovery.
    Incident,
}

#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum NoticeKind {
    Alert,
    /// `from` is the state of the alert that has ended.
    Recovery {
        from: WorkState,
    },
    /// The result of an intent with `notify: done`.
    Result,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Notice {
    pub seq: u64,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub at: Timestamp,
    pub kind: NoticeKind,
    pub topic: Topic,
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub code: Code,
    pub reason: String,
    /// The notice tells of a run that is done, under `notify: done`. It may be a recovery too.
    pub is_result: bool,
    /// What that run wrote to `$MDOS_RESULT`.
    pub result: Option<String>,
}

impl Topic {
    fn of_intent(intent: &IntentId, matter: Matter) -> Self {
        Self { subject: Subject::Intent(intent.clone()), matter }
    }

    fn of_problem(Problem { file, item, operation, .. }: &Problem) -> Self {
        Self {
            subject: Subject::File(file.clone()),
            matter: Matter::Problem { item: *item, operation: operation.clone() },
        }
    }

    fn of_run(operation: &Operation) -> Self {
        let item = operation.occasion.item().map(|item| Matter::Item(item.path.clone()));
        let checkbox = operation.occasion.key().cloned().map(Matter::Checkbox);
        Self::of_intent(&operation.intent, item.or(checkbox).unwrap_or(Matter::Runs))
    }

    pub(super) fn can_recover(&self) -> bool {
        self.matter != Matter::Incident
    }
}

impl Notice {
    /// Whether the notice says that this channel fails, or has failed.
    pub fn is_about(&self, channel: &ChannelId) -> bool {
        matches!(&self.topic.subject, Subject::File(file) if *file == Problem::file_of(channel))
    }
}

/// The person who accepts a file is there to see how that goes, and an intent that is invalid has an alert of its own.
fn is_news(operation: &Operation) -> bool {
    operation.occasion.cause != Cause::Accept && operation.code() != Code::IntentInvalid
}

fn is_dropped(operation: &Operation) -> bool {
    matches!(&operation.phase, Phase::Held(held) if held.closed)
}

impl State {
    /// Follows an entry that is not an operation's, once it has been folded. `outcome` is what the fold returned.
    pub(super) fn note_for_channels(&mut self, entry: &Entry, event: &Event, outcome: Option<&Outcome>) {
        self.channels.apply(entry, event);
        let of = Topic::of_intent;
        let matter = match event {
            Event::SessionStart(start) => {
                return self.channels.configure(&start.channels, self.notices.open.values(), entry.timestamp);
            }
            Event::IntentSeen(seen) => {
                seen.renamed_from.iter().for_each(|former| self.rename_topics(former, &seen.intent));
                self.recover(&of(&seen.intent, Matter::Invalid), "it is valid again");
                let is_stopped = |topic: &Topic, notice: &Notice| {
                    !matches!(topic.matter, Matter::Approval(_)) && notice.state != WorkState::Unknown
                };
                return match seen.enabled {
                    true => self.raise_standing(&seen.intent),
                    false => self.recover_all(&seen.intent, is_stopped, "it is paused"),
                };
            }
            Event::IntentRemoved(removed) => {
                return self.recover_all(
                    &removed.intent,
                    |_, notice| notice.state != WorkState::Unknown,
                    "its file is gone",
                );
            }
            Event::ItemGone(gone) => {
                return self.recover(
                    &of(&gone.intent, Matter::Item(gone.path.clone())),
                    &format!("{} is gone or changed", gone.path),
                );
            }
            Event::CheckboxGone(gone) => {
                let reason = format!("its item in {} is no longer open", gone.checkbox.key.note);
                return self.recover(&of(&gone.intent, Matter::Checkbox(gone.checkbox.key.clone())), &reason);
            }
            Event::Approved(approved) => return self.note_approved(&approved.intent, &entry.trace),
            Event::Undone(undone) if undone.left.is_empty() => {
                let is_undone = |_: &Topic, notice: &Notice| notice.operation.as_ref() == Some(&entry.trace);
                return self.recover_all(&undone.intent, is_undone, "it was undone");
            }
            Event::ProblemCleared(problem) => return self.recover(&Topic::of_problem(problem), "it is in order again"),
            Event::ProblemFound(problem) => Topic::of_problem(problem).matter,
            Event::IntentInvalid(_) => Matter::Invalid,
            Event::IntentOverdue(_) => Matter::Overdue,
            _ => Matter::Incident,
        };
        if let Some(outcome) = outcome.filter(|outcome| outcome.needs_person) {
            let topic = Topic { subject: outcome.subject.clone(), matter };
            let reason = match event {
                Event::IntentOverdue(overdue) => self.with_cause_of_wait(&overdue.intent, &outcome.reason),
                _ => outcome.reason.clone(),
            };
            let alert = self.notice(NoticeKind::Alert, topic, outcome.state, reason);
            self.raise(Notice { operation: outcome.operation.clone(), code: outcome.code, ..alert });
        }
    }

    /// Follows an operation that an entry has just advanced. `is_trouble` says that the entry made it need a person.
    pub(super) fn note_operation(&mut self, operation: &Operation, is_trouble: bool) {
        let runs = Topic::of_run(operation);
        let state = operation.state();
        let is_held_by =
            |alert: &Notice| alert.state == WorkState::Denied && alert.operation.as_ref() == Some(&operation.id);
        if matches!(operation.phase, Phase::Held(_))
            && !state.is_trouble()
            && self.notices.open.get(&runs).is_some_and(is_held_by)
        {
            self.recover(&runs, "it is no longer denied");
        }
        if state == WorkState::AwaitingApproval {
            self.notices.approved.remove(&operation.id);
            return self
                .raise_for(Topic::of_intent(&operation.intent, Matter::Approval(operation.id.clone())), operation);
        }
        self.note_approved(&operation.intent, &operation.id);
        if is_trouble && is_news(operation) {
            // Whoever has approved a run is told how it ended, even if it failed as the last one did.
            if self.notices.approved.remove(&operation.id).is_some() {
                self.notices.open.remove(&runs);
            }
            // A request that is dropped leaves nothing that could recover.
            let topic =
                if is_dropped(operation) { Topic::of_intent(&operation.intent, Matter::Incident) } else { runs };
            self.raise_for(topic, operation);
        } else if !operation.is_open() || operation.code() == Code::Rejected {
            self.note_end(operation);
        }
    }

    /// A job that waits sends no alert of its own, so its overdue alert says what it waits for.
    fn with_cause_of_wait(&self, intent: &IntentId, reason: &str) -> String {
        let mut open = self.intents.get(intent).into_iter().flat_map(|record| &record.open);
        let waiting = open.find(|operation| operation.state() == WorkState::Waiting);
        waiting.map_or_else(|| reason.to_owned(), |operation| format!("{reason}; {}", operation.reason()))
    }

    /// Raises again what still needs a person, for an intent that may have been paused or gone.
    fn raise_standing(&mut self, intent: &IntentId) {
        let Some(record) = self.intents.get(intent) else { return };
        let standing = record.latest().into_iter().chain(record.bad_items.values()).chain(record.troubled_checkboxes());
        let standing =
            standing.filter(|operation| operation.state().is_trouble() && is_news(operation) && !is_dropped(operation));
        let standing: Vec<_> =
            standing.filter(|operation| !self.notices.open.contains_key(&Topic::of_run(operation))).cloned().collect();
        let overdue = record.overdue.clone();
        standing.iter().for_each(|operation| self.raise_for(Topic::of_run(operation), operation));
        if let Some(reason) = overdue {
            let alert =
                self.notice(NoticeKind::Alert, Topic::of_intent(intent, Matter::Overdue), WorkState::Waiting, reason);
            self.raise(Notice { code: Code::Overdue, ..alert });
        }
    }

    fn raise_for(&mut self, topic: Topic, operation: &Operation) {
        let alert = self.notice(NoticeKind::Alert, topic, operation.state(), operation.reason());
        self.raise(Notice { operation: Some(operation.id.clone()), code: operation.code(), ..alert });
    }

    /// Sends one notice for an operation that has ended without needing a person, if its end is news.
    fn note_end(&mut self, operation: &Operation) {
        let seen = self.intents.get(&operation.intent).and_then(|record| record.seen.as_ref());
        let notifies = seen.is_some_and(|seen| seen.notifies_when_done);
        if !notifies && self.notices.open.is_empty() && self.notices.approved.is_empty() {
            return;
        }
        let state = operation.state();
        let is_run = operation.occasion.cause != Cause::Accept;
        let has_worked = is_run && operation.started.is_some() && matches!(state, WorkState::Done | WorkState::Idle);
        let runs = Topic::of_run(operation);
        let is_over = |alert: &Notice| has_worked || alert.operation.as_ref() == Some(&operation.id);
        let mut ended = Vec::new();
        if self.notices.open.get(&runs).is_some_and(is_over) {
            ended.extend(self.notices.open.remove(&runs).map(|alert| (alert.topic, alert.state)));
        }
        if is_run && state == WorkState::Done {
            let overdue = self.notices.open.remove(&Topic::of_intent(&operation.intent, Matter::Overdue));
            ended.extend(overdue.map(|alert| (alert.topic, alert.state)));
        }
        ended.extend(self.notices.approved.remove(&operation.id).map(|topic| (topic, WorkState::AwaitingApproval)));
        let has_result = notifies && is_run && state == WorkState::Done;
        let (topic, kind) = match ended.into_iter().next() {
            Some((topic, from)) => (topic, NoticeKind::Recovery { from }),
            None if has_result => (runs, NoticeKind::Result),
            None => return,
        };
        let result = operation.committed().filter(|_| has_result).and_then(|committed| committed.result.clone());
        let notice = self.notice(kind, topic, state, operation.reason());
        self.channels.push(&Notice {
            operation: Some(operation.id.clone()),
            code: operation.code(),
            is_result: has_result,
            result,
            ..notice
        });
    }

    /// The operation no longer waits for a person. Its end tells them so.
    fn note_approved(&mut self, intent: &IntentId, operation: &OperationId) {
        let Some(alert) = self.notices.open.remove(&Topic::of_intent(intent, Matter::Approval(operation.clone())))
        else {
            return;
        };
        self.channels.retract(&alert.topic);
        self.notices.approved.insert(operation.clone(), alert.topic);
        // Replies are read only while a request waits, so no later success would end this outage.
        let is_request = |topic: &Topic| matches!(topic.matter, Matter::Approval(_));
        for channel in self.channels.all.values_mut().filter(|channel| channel.polling.is_some()) {
            channel.polling.take_if(|_| !self.notices.open.keys().any(is_request));
        }
    }

    fn notice(&self, kind: NoticeKind, topic: Topic, state: WorkState, reason: String) -> Notice {
        Notice {
            seq: self.head.seq,
            at: self.time,
            kind,
            topic,
            operation: None,
            state,
            code: Code::Unspecified,
            reason,
            is_result: false,
            result: None,
        }
    }

    /// Trouble that goes on in the same state is no news.
    fn raise(&mut self, alert: Notice) {
        let topic = alert.topic.clone();
        match self.notices.open.get_mut(&topic) {
            Some(open) if open.state == alert.state => *open = Notice { seq: open.seq, at: open.at, ..alert },
            _ => {
                self.channels.push(&alert);
                if topic.can_recover() {
                    self.notices.open.insert(topic, alert);
                }
            }
        }
    }

    fn recover(&mut self, topic: &Topic, reason: &str) {
        if let Some(alert) = self.notices.open.remove(topic) {
            let kind = NoticeKind::Recovery { from: alert.state };
            self.channels.push(&self.notice(kind, alert.topic, WorkState::Idle, reason.to_owned()));
        }
    }

    fn topics_of(&self, intent: &IntentId) -> impl Iterator<Item = (&Topic, &Notice)> {
        let first = Topic::of_intent(intent, Matter::Runs);
        self.notices.open.range(first.clone()..).take_while(move |(topic, _)| topic.subject == first.subject)
    }

    fn recover_all(&mut self, intent: &IntentId, is_over: impl Fn(&Topic, &Notice) -> bool, reason: &str) {
        let over = self.topics_of(intent).filter(|(topic, notice)| is_over(topic, notice));
        let over: Vec<_> = over.map(|(topic, _)| topic.clone()).collect();
        over.iter().for_each(|topic| self.recover(topic, reason));
    }

    fn rename_topics(&mut self, former: &IntentId, intent: &IntentId) {
        let moved: Vec<_> = self.topics_of(former).map(|(_, notice)| notice.clone()).collect();
        for notice in moved {
            self.notices.open.remove(&notice.topic);
            let topic = Topic::of_intent(intent, notice.topic.matter.clone());
            self.notices.open.insert(topic.clone(), Notice { topic, ..notice });
        }
    }
}
