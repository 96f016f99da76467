//! Says how each channel stands, and tries each.

use anyhow::Result;
use jiff::Timestamp;
use mdos_decide::notify::Message;
use mdos_ledger::ChannelId;
use mdos_ledger::event::{Event, Notified};
use mdos_ledger::state::State;
use mdos_workspace::notify::Channel;
use serde::Serialize;

use super::sender::{ChannelFailure, Sender};
use super::{has_buttons, root_name};
use crate::app::cycle_options;
use crate::cycle::{self, Recorder};
use crate::observe::RunContext;
use crate::root::{Lock, Root, machine, random, usage};

#[derive(Serialize)]
pub struct ChannelStatus {
    pub id: ChannelId,
    pub kind: &'static str,
    pub description: String,
    /// How many notices wait to be sent.
    pub queued: usize,
    /// Why the last try, or the test, failed.
    pub error: Option<String>,
    pub retry_at: Option<Timestamp>,
}

/// With `test`, sends a message to each channel now.
pub fn status(root: &Root, test: bool) -> Result<Vec<ChannelStatus>> {
    if root.settings.notify.is_empty() {
        return Err(usage(
            "there is no channel",
            "add one to mdos.yaml, such as `notify: [{ntfy: \"https://ntfy.sh/TOPIC\"}]`",
        ));
    }
    let (state, _) = State::load(&root.layout.ledger)?;
    let describe = |channel: &Channel| {
        let known = state.channels.all.get(&channel.id);
        let outage = known.and_then(|known| known.sending.as_ref().or(known.polling.as_ref())).filter(|_| !test);
        let error = if test {
            try_out(root, channel).err().map(|failure| failure.0)
        } else {
            outage.map(|outage| outage.reason.clone())
        };
        ChannelStatus {
            id: channel.id.clone(),
            kind: channel.transport.kind(),
            description: channel.transport.describe(),
            queued: known.map_or(0, |known| known.queue.len() + known.dropped),
            error,
            retry_at: outage.map(|outage| outage.retry_at),
        }
    };
    let channels: Vec<_> = root.settings.notify.iter().map(describe).collect();
    if test {
        end_outages(root, &state, &channels)?;
    }
    Ok(channels)
}

/// Records a test that reached a channel which was failing, so that the next cycle does not wait out its pause.
fn end_outages(root: &Root, state: &State, tested: &[ChannelStatus]) -> Result<()> {
    let was_failing = |id: &ChannelId| state.channels.all.get(id).is_some_and(|known| known.sending.is_some());
    let mended: Vec<_> = tested.iter().filter(|channel| channel.error.is_none() && was_failing(&channel.id)).collect();
    if mended.is_empty() || machine::other_runner(state).is_some() {
        return Ok(());
    }
    let Some(lock) = Lock::try_take(root)? else { return Ok(()) };
    let record = |recorder: &mut Recorder| {
        for channel in mended {
            let sent = Notified {
                channel: channel.id.clone(),
                title: "test".to_owned(),
                through: None,
                reminder: false,
                buttons: None,
            };
            recorder.record_session_event(Event::Notified(sent))?;
        }
        Ok(())
    };
    cycle::run_without_jobs(&RunContext::new(root, None), &cycle_options(root), &lock, record)?.notify_errors(root);
    Ok(())
}

fn try_out(root: &Root, channel: &Channel) -> Result<(), ChannelFailure> {
    let sender = Sender::open(root, channel)?;
    sender.send(&Message::single(&root_name(root), "test", "this channel works", false))?;
    let Some(ntfy) = sender.ntfy().filter(|_| has_buttons(root, channel)) else { return Ok(()) };
    let explained =
        |what: &str, ChannelFailure(cause)| ChannelFailure(format!("it takes messages, but {what}: {cause}"));
    let text = format!("test {}", sender.checked(random())?.short());
    let advice = "a button cannot post to the reply topic, which must be open for writing or have a `reply_token`";
    sender.checked(ntfy.press(&text)).map_err(|failure| explained(advice, failure))?;
    let replies =
        sender.checked(ntfy.replies()).map_err(|failure| explained("its reply topic cannot be read", failure))?;
    let lost = || explained("replies are lost", ChannelFailure("turn on the ntfy server's message cache".to_owned()));
    replies.contains(&text).then_some(()).ok_or_else(lost)
}
