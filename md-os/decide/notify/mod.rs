//! What each channel of `notify` is to be sent, and when.

mod buttons;
mod message;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use mdos_ledger::Code;
use mdos_ledger::event::{Event, NotifyFailed, Problem};
use mdos_ledger::state::{self, Notice, Outage, State};
use mdos_ledger::text::clip;
use mdos_workspace::notify::Channel;

pub use buttons::{Answer, Press};
pub use message::Message;

const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(1);
/// A channel needs a person once it has failed this often, over at least this long.
const FAILURES_FOR_PROBLEM: u32 = 3;
const TIME_FOR_PROBLEM: SignedDuration = SignedDuration::from_mins(10);

/// One channel, as the settings and the ledger have it.
pub struct Outbox<'a> {
    channel: &'a Channel,
    known: &'a state::Channel,
    state: &'a State,
    now: Timestamp,
}

/// What a channel is told in one message.
pub struct Batch {
    pub message: Message,
    /// See [`Notified::through`](mdos_ledger::event::Notified::through).
    pub through: u64,
    pub is_reminder: bool,
}

impl<'a> Outbox<'a> {
    /// `None` if no session has recorded the channel yet.
    pub fn of(channel: &'a Channel, state: &'a State, now: Timestamp) -> Option<Self> {
        Some(Self { channel, known: state.channels.all.get(&channel.id)?, state, now })
    }

    /// When the next try may be made. A failure that lies in the future came from a wrong clock, and delays nothing.
    fn next_try(&self, outage: Option<&Outage>) -> Timestamp {
        let is_current = |outage: &&Outage| outage.last.duration_since(self.now) < FIRST_PAUSE;
        outage.filter(is_current).map_or(self.now, |outage| outage.retry_at.max(self.now))
    }

    pub fn may_send(&self) -> bool {
        self.next_try(self.known.sending.as_ref()) <= self.now
    }

    fn open(&self) -> impl Iterator<Item = &'a Notice> {
        self.state.notices.open.values().filter(|notice| !notice.is_about(&self.channel.id))
    }

    fn next_reminder(&self) -> Option<Timestamp> {
        let oldest = self.open().map(|notice| notice.at).min()?;
        oldest.max(self.known.reminded).checked_add(self.channel.remind?).ok()
    }

    /// When there is next something to send, apart from buttons.
    fn next_message(&self) -> Option<Timestamp> {
        let due = if self.known.queue.is_empty() { self.next_reminder()? } else { self.now };
        Some(due.max(self.next_try(self.known.sending.as_ref())))
    }

    /// The message that is due now. `root` is the name by which a reader tells one root from another.
    pub fn batch(&self, root: &str) -> Option<Batch> {
        self.next_message().filter(|due| *due <= self.now)?;
        let is_reminder = self.next_reminder().is_some_and(|due| due <= self.now);
        let news: Vec<_> = self.known.queue.iter().collect();
        let told: BTreeSet<_> = news.iter().map(|notice| &notice.topic).collect();
        let repeats: Vec<_> = self.open().filter(|notice| is_reminder && !told.contains(&notice.topic)).collect();
        let message = Message::of(root, &news, &repeats, self.known.dropped);
        Some(Batch { message, through: self.state.head.seq, is_reminder })
    }

    /// The entry for a failed try. The pause doubles with each failure.
    pub fn failure(&self, polling: bool, reason: &str) -> NotifyFailed {
        let outage = if polling { &self.known.polling } else { &self.known.sending };
        let doublings = outage.as_ref().map_or(0, |outage| outage.failures.min(16));
        let retry_at = self.now.checked_add((FIRST_PAUSE * (1 << doublings)).min(LONGEST_PAUSE)).unwrap_or(self.now);
        NotifyFailed { channel: self.channel.id.clone(), polling, reason: clip(reason, 300), retry_at }
    }

    /// Why the channel needs a person, if it does. An outage counts only while something depends on the channel.
    fn lasting_failure(&self) -> Option<String> {
        let is_lasting = |outage: &&Outage| {
            outage.failures >= FAILURES_FOR_PROBLEM && outage.last.duration_since(outage.first) >= TIME_FOR_PROBLEM
        };
        let has_work = !self.known.queue.is_empty() || self.open().next().is_some();
        let sending = self
            .known
            .sending
            .as_ref()
            .filter(|_| has_work)
            .filter(is_lasting)
            .map(|outage| ("takes no messages", outage));
        let polling = self.known.polling.as_ref().filter(|_| self.awaits_reply()).filter(is_lasting);
        let (what, outage) = sending.or(polling.map(|outage| ("has a reply topic that cannot be read", outage)))?;
        Some(format!(
            "{} {what}: {}; try it with `mdos notify --test`",
            self.channel.transport.describe(),
            outage.reason
        ))
    }
}

/// When a cycle next has a message to send, if nothing else happens.
pub fn next_message(channels: &[Channel], state: &State, now: Timestamp) -> Option<Timestamp> {
    channels.iter().filter_map(|channel| Outbox::of(channel, state, now)?.next_message()).min()
}

/// Whether something is open that a new channel should be told of. The start of a session records the channel.
pub fn has_uninformed_channel(channels: &[Channel], state: &State) -> bool {
    !state.notices.open.is_empty() && channels.iter().any(|channel| !state.channels.all.contains_key(&channel.id))
}

/// The events for channels that have begun or ceased to need a person.
pub fn problems(channels: &[Channel], state: &State, now: Timestamp) -> Vec<Event> {
    let problem = |channel: &Channel| {
        let reason = Outbox::of(channel, state, now)?.lasting_failure()?;
        Some(Problem {
            file: Problem::file_of(&channel.id),
            reason,
            code: Code::ChannelFailing,
            item: None,
            operation: None,
        })
    };
    let failing: Vec<_> = channels.iter().filter_map(problem).collect();
    let known: Vec<_> = state.problems.iter().filter(|known| known.code == Code::ChannelFailing).cloned().collect();
    let lacks = |problems: &[Problem], wanted: &Problem| problems.iter().all(|other| other.file != wanted.file);
    let cleared = known.iter().filter(|problem| lacks(&failing, problem)).cloned().map(Event::ProblemCleared);
    cleared.chain(failing.iter().filter(|problem| lacks(&known, problem)).cloned().map(Event::ProblemFound)).collect()
}
