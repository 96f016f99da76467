//! Which requests get Approve and Reject buttons, and what a press of one means.

use jiff::SignedDuration;
use mdos_ledger::event::Refused;
use mdos_ledger::line::Head;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::IssuedButtons;
use mdos_ledger::{Code, Digest, OperationId};

use super::Outbox;

/// A cycle sends no more requests than this to one channel, and leaves the rest to the next.
const MAX_PER_CYCLE: usize = 10;
/// A request whose inputs keep changing gets new buttons at once this often, and after that only once an hour.
const PROMPT_RENEWALS: usize = 5;
const RENEWAL_PAUSE: SignedDuration = SignedDuration::from_hours(1);

pub struct Press<'a> {
    /// The id of the decision.
    pub request: OperationId,
    pub answer: Answer<'a>,
}

pub enum Answer<'a> {
    /// `seen` is the entry that made the buttons, and so the latest that the person can have known of.
    Decided {
        operation: &'a Operation,
        approves: bool,
        seen: Head,
    },
    Refused(Refused),
}

impl<'a> Outbox<'a> {
    fn buttons(&self) -> impl DoubleEndedIterator<Item = &'a IssuedButtons> {
        self.state.channels.buttons.iter().filter(|issued| issued.buttons.channel == self.channel.id)
    }

    /// The operation, if it still waits for an answer to the very request that the buttons were sent with.
    fn still_asked(&self, IssuedButtons { buttons, .. }: &IssuedButtons) -> Option<&'a Operation> {
        let mut asking = self.state.awaiting_answer(self.now);
        asking.find(|open| {
            open.id == buttons.operation && open.terms().is_some_and(|terms| terms.digest == buttons.digest)
        })
    }

    fn is_used(&self, issued: &IssuedButtons) -> bool {
        self.state.requests.contains(&issued.buttons.request)
    }

    /// The requests for which the channel has no buttons that work. For a reminder, none counts as having any.
    pub fn lacking_buttons(&self, is_reminder: bool) -> Vec<&'a Operation> {
        let lacks = |open: &&Operation| {
            let sent: Vec<_> =
                self.buttons().filter(|issued| issued.is_sent && issued.buttons.operation == open.id).collect();
            let Some(last) = sent.last().filter(|_| !is_reminder) else { return true };
            let is_outdated = open.terms().is_some_and(|terms| terms.digest != last.buttons.digest);
            let may_renew = sent.len() <= PROMPT_RENEWALS || self.now.duration_since(last.at).abs() >= RENEWAL_PAUSE;
            self.is_used(last) || is_outdated && may_renew
        };
        self.state.awaiting_answer(self.now).filter(lacks).take(MAX_PER_CYCLE).collect()
    }

    /// Whether a request waits that a person may have buttons for.
    pub(super) fn awaits_reply(&self) -> bool {
        // A crash may have come between a message and its entry, so buttons that are not recorded as sent count too.
        let may_have_arrived = |issued: &&IssuedButtons| issued.is_sent || self.known.sending.is_none();
        let has_buttons = |open: &Operation| {
            self.buttons().filter(may_have_arrived).any(|issued| issued.buttons.operation == open.id)
        };
        self.state.awaiting_answer(self.now).any(has_buttons)
    }

    pub fn has_polling_outage(&self) -> bool {
        self.known.polling.is_some()
    }

    pub fn should_poll(&self) -> bool {
        self.awaits_reply() && self.next_try(self.known.polling.as_ref()) <= self.now
    }

    /// What the messages of the reply topic add to the ledger. The server returns old messages again, and anybody may
    /// post there, so each pair of buttons gives at most one decision and one refusal, and other text gives nothing.
    pub fn presses(&self, replies: &[String]) -> Vec<Press<'a>> {
        let tokens: Vec<_> = replies.iter().map(|reply| Digest::of(reply.trim())).collect();
        let mut presses = Vec::new();
        for issued in self.buttons() {
            let buttons = &issued.buttons;
            let times = |token: Digest| tokens.iter().filter(|posted| **posted == token).count();
            let count = times(buttons.approve) + times(buttons.reject);
            let refused = |request: OperationId, what: &str| {
                let reason = format!("a button for operation {} {what}", buttons.operation);
                Press {
                    request: request.clone(),
                    answer: Answer::Refused(Refused { request, reason, code: Code::DecisionRefused }),
                }
            };
            if count > 0 && !self.is_used(issued) {
                let request = buttons.request.clone();
                presses.push(match self.still_asked(issued) {
                    // If both buttons were pressed, the careful one counts.
                    Some(operation) => {
                        let approves = times(buttons.reject) == 0;
                        Press { request, answer: Answer::Decided { operation, approves, seen: issued.head } }
                    }
                    None => refused(request, "is out of date, since that request has changed or has been answered"),
                });
            }
            let repeat = OperationId::from(Digest::of_json(&(&buttons.request, "repeat")));
            if count > 1 && !self.state.requests.contains(&repeat) {
                presses.push(refused(repeat, "was used already"));
            }
        }
        presses
    }
}
