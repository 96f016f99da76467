//! What each channel of `notify` has yet to be told, and how its deliveries have gone.

use std::collections::{BTreeMap, VecDeque};

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;

use super::notices::{Notice, NoticeKind, Topic};
use crate::ChannelId;
use crate::cache::foreign;
use crate::event::{Buttons, Event, NotifyFailed};
use crate::line::{Entry, Head};

/// Past this many, the oldest notices of a channel are only counted.
const MAX_QUEUED: usize = 500;
/// Older buttons are forgotten, and then do nothing.
const MAX_BUTTONS: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Channels {
    pub all: BTreeMap<ChannelId, Channel>,
    /// Oldest first.
    pub buttons: VecDeque<IssuedButtons>,
}

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Channel {
    /// Oldest first.
    pub queue: VecDeque<Notice>,
    /// How many notices did not fit the queue.
    pub dropped: usize,
    /// When the channel was last told of all that is open.
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub reminded: Timestamp,
    pub sending: Option<Outage>,
    pub polling: Option<Outage>,
}

/// The failures since the last success.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Outage {
    pub failures: u32,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub first: Timestamp,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub last: Timestamp,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub retry_at: Timestamp,
    /// The reason of the last failure.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct IssuedButtons {
    pub buttons: Buttons,
    pub head: Head,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub at: Timestamp,
    pub is_sent: bool,
}

impl Channels {
    /// A new channel starts with all that is `open`. A channel that is not among `ids` loses its queue.
    pub(super) fn configure<'a>(
        &mut self,
        ids: &[ChannelId],
        open: impl Iterator<Item = &'a Notice> + Clone,
        at: Timestamp,
    ) {
        self.all.retain(|id, _| ids.contains(id));
        for id in ids {
            self.all.entry(id.clone()).or_insert_with(|| {
                let mut channel = Channel { reminded: at, ..Channel::default() };
                let mut notices: Vec<_> = open.clone().collect();
                notices.sort_by_key(|notice| notice.seq);
                notices.into_iter().for_each(|notice| channel.push(id, notice));
                channel
            });
        }
    }

    pub(super) fn push(&mut self, notice: &Notice) {
        self.all.iter_mut().for_each(|(id, channel)| channel.push(id, notice));
    }

    /// Takes back what is queued on a topic, since it is no longer true.
    pub(super) fn retract(&mut self, topic: &Topic) {
        self.all.values_mut().for_each(|channel| channel.queue.retain(|queued| queued.topic != *topic));
    }

    pub(super) fn apply(&mut self, entry: &Entry, event: &Event) {
        match event {
            Event::Notified(sent) => {
                let shown =
                    self.buttons.iter_mut().filter(|issued| Some(&issued.buttons.request) == sent.buttons.as_ref());
                shown.for_each(|issued| issued.is_sent = true);
                let Some(channel) = self.all.get_mut(&sent.channel) else { return };
                channel.sending = None;
                if let Some(through) = sent.through {
                    channel.queue.retain(|notice| notice.seq > through);
                    channel.dropped = 0;
                }
                if sent.reminder {
                    channel.reminded = entry.timestamp;
                }
            }
            Event::NotifyFailed(NotifyFailed { channel, polling, reason, retry_at }) => {
                let Some(channel) = self.all.get_mut(channel) else { return };
                let outage = if *polling { &mut channel.polling } else { &mut channel.sending };
                let last = entry.timestamp;
                *outage = Some(Outage {
                    failures: outage.as_ref().map_or(1, |earlier| earlier.failures.saturating_add(1)),
                    first: outage.as_ref().map_or(last, |earlier| earlier.first.min(last)),
                    last,
                    retry_at: *retry_at,
                    reason: reason.clone(),
                });
            }
            Event::Polled(polled) => {
                self.all.get_mut(&polled.channel).into_iter().for_each(|channel| channel.polling = None)
            }
            Event::ButtonsMade(buttons) => {
                if self.buttons.len() == MAX_BUTTONS {
                    // A channel that is down makes buttons with each try, and those must not push out good ones.
                    self.buttons.remove(self.buttons.iter().position(|issued| !issued.is_sent).unwrap_or_default());
                }
                self.buttons.push_back(IssuedButtons {
                    buttons: buttons.clone(),
                    head: entry.head,
                    at: entry.timestamp,
                    is_sent: false,
                });
            }
            _ => {}
        }
    }
}

impl Channel {
    fn push(&mut self, id: &ChannelId, notice: &Notice) {
        if notice.is_about(id) {
            return;
        }
        // An alert outdates what is queued on its topic. It is queued itself all the same, since those may be on their way.
        if notice.kind == NoticeKind::Alert && notice.topic.can_recover() {
            self.queue.retain(|queued| queued.topic != notice.topic || queued.is_result);
        }
        if self.queue.len() == MAX_QUEUED {
            self.queue
                .remove(self.queue.iter().position(|queued| queued.kind != NoticeKind::Alert).unwrap_or_default());
            self.dropped += 1;
        }
        self.queue.push_back(notice.clone());
    }
}
