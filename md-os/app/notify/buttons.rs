//! Sends a request for approval with Approve and Reject buttons, and turns a press into a decision.

use anyhow::{Context, Result};
use mdos_connectors::notify::ntfy::{Button, MAX_BODY_BYTES};
use mdos_decide::notify::{Answer, Message, Outbox, Press};
use mdos_ledger::event::{Buttons, Event, Polled};
use mdos_ledger::operation::Operation;
use mdos_ledger::text::{escape_invisible, plain};
use mdos_ledger::{Digest, OperationId};

use super::sender::{ChannelFailure, Sender};
use super::{Exchange, has_buttons, root_name};
use crate::app::approvals::{self, RequestView, Section};
use crate::app::inbox::{Delivery, Submission};
use crate::root::random;

/// A request for approval, in words.
pub(super) struct RequestMessage {
    pub operation: OperationId,
    digest: Digest,
    pub title: String,
    body: String,
}

impl Exchange<'_> {
    /// `None` if the request cannot be read, since nobody should approve it unseen.
    pub(super) fn describe_request(&self, operation: &Operation) -> Option<RequestMessage> {
        let Operation { id, intent, .. } = operation;
        let view = RequestView::load(self.root, &self.cycle.recorder().state, intent, operation.terms()?);
        let view = view.inspect_err(|error| self.root.warn(&format!("`{intent}` gets no buttons: {error:#}"))).ok()?;
        let ending = format!("Operation {id}, digest {}", view.digest.short());
        let cut = format!("This is cut short. `mdos explain {id}` shows all of it.\n");
        let (body, is_whole) = shortened(view.all_sections(), MAX_BODY_BYTES - ending.len() - cut.len());
        Some(RequestMessage {
            operation: id.clone(),
            digest: view.digest,
            title: Message::title(&root_name(self.root), &format!("approve {intent}?")),
            body: if is_whole { body + &ending } else { cut + &body + &ending },
        })
    }

    /// Returns the id of the decision that the buttons make.
    pub(super) fn send_with_buttons(&self, sender: &Sender<'_>, message: &RequestMessage) -> Result<OperationId> {
        let ntfy = sender.ntfy().context("only ntfy has buttons")?;
        let [approve, reject] = [random()?, random()?].map(|token| token.to_string());
        let request = OperationId::new(format!("ntfy-{}", &random()?.to_string()[..24])).map_err(anyhow::Error::msg)?;
        self.record(Event::ButtonsMade(Buttons {
            channel: self.channel.id.clone(),
            operation: message.operation.clone(),
            digest: message.digest,
            request: request.clone(),
            approve: Digest::of(&approve),
            reject: Digest::of(&reject),
        }))?;
        // No promise rests on this sync, but after a power cut the buttons would silently do nothing.
        self.cycle.recorder().sync()?;
        let buttons = [Button { label: "Approve", body: &approve }, Button { label: "Reject", body: &reject }];
        sender.checked(ntfy.publish(&message.title, &message.body, true, &buttons))?;
        Ok(request)
    }

    /// Returns whether a decision is now in the inbox.
    pub(super) fn collect_replies(&self) -> Result<bool> {
        if self.look(|outbox| outbox.should_poll()) != Some(true) || !has_buttons(self.root, self.channel) {
            return Ok(false);
        }
        let replies = match self.poll() {
            Ok(replies) => replies,
            Err(failure) => return self.record_failure(true, &failure).map(|()| false),
        };
        if self.look(|outbox| outbox.has_polling_outage()) == Some(true) {
            self.record(Event::Polled(Polled { channel: self.channel.id.clone() }))?;
        }
        let mut recorder = self.cycle.recorder();
        let outbox = Outbox::of(self.channel, &recorder.state, self.cycle.context.clock.now());
        let mut refusals = Vec::new();
        let mut has_decided = false;
        for Press { request, answer } in outbox.map(|outbox| outbox.presses(&replies)).unwrap_or_default() {
            match answer {
                Answer::Refused(refused) => refusals.push((request, Event::Refused(refused))),
                Answer::Decided { operation, approves, seen } => {
                    let Some(action) = approvals::answer(operation, approves, "by a button")? else { continue };
                    let submission = Submission::new(action, seen, Delivery::ByCaller);
                    Submission { id: Some(request), ..submission }.submit(self.root, &recorder.state)?;
                    has_decided = true;
                }
            }
        }
        recorder.record(refusals)?;
        Ok(has_decided)
    }

    fn poll(&self) -> Result<Vec<String>, ChannelFailure> {
        let sender = Sender::open(self.root, self.channel)?;
        sender.ntfy().map_or(Ok(Vec::new()), |ntfy| sender.checked(ntfy.replies()))
    }
}

/// The sections within `max_bytes`, and whether they are whole. Each gets an equal share, so that long prose cannot
/// push the code or the grants out. A job may have written any line, so each stands behind a bar.
fn shortened(mut sections: Vec<Section>, max_bytes: usize) -> (String, bool) {
    const MARK: &str = " …\n";
    // A phone shows only the first lines until the message is opened, so what tells requests apart comes first.
    const FIRST: [&str; 6] =
        ["Called by", "Parameters", "The webhook's body", "What it would change", "Why it asks", "Grants"];
    sections.sort_by_key(|(title, _)| FIRST.iter().position(|first| first == title).unwrap_or(FIRST.len()));
    let text = |(title, lines): &Section| {
        let lines = lines.iter().map(|line| format!("| {}\n", escape_invisible(line)));
        format!("{}\n{}", plain(title), lines.collect::<String>())
    };
    let texts: Vec<_> = sections.iter().map(text).collect();
    let size = |share: usize| texts.iter().map(|text| text.len().min(share)).sum::<usize>();
    let share = (MARK.len()..=max_bytes).rev().find(|share| size(*share) <= max_bytes).unwrap_or(MARK.len());
    let cut = |text: &String| match text.len() > share {
        true => format!("{}{MARK}", &text[..text.floor_char_boundary(share - MARK.len())]),
        false => text.clone(),
    };
    (texts.iter().map(cut).collect(), texts.iter().all(|text| text.len() <= share))
}
