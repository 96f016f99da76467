//! Says how each channel stands, and tries each.

use anyhow::Result;
use jiff::Timestamp;
use mdos_decide::notify::Message;
use mdos_ledger::ChannelId;
use mdos_ledger::state::State;
use mdos_workspace::notify::Channel;
use serde::Serialize;

use super::sender::{ChannelFailure, Sender};
use super::{has_buttons, root_name};
use crate::root::{Root, random, usage};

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

/// With `test`, sends a message to each channel now. That is not recorded.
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
    Ok(root.settings.notify.iter().map(describe).collect())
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
    let lost =
        || explained("replies are lost", ChannelFailure("the server must keep messages in its cache".to_owned()));
    replies.contains(&text).then_some(()).ok_or_else(lost)
}
