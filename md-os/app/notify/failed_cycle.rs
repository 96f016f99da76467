//! Tells the channels when cycles cannot run at all, as with a broken ledger, and when they can again. The ledger
//! cannot record that, so an empty file for each channel says that it has been told.
#![expect(clippy::disallowed_methods, reason = "a lost marker only repeats a message")]

use std::fs;

use mdos_decide::notify::Message;
use mdos_ledger::state::State;
use mdos_ledger::text::plain;

use super::root_name;
use super::sender::Sender;
use crate::root::{Root, machine};

/// `error` is what ended the cycle, if anything did.
pub fn tell(root: &Root, error: Option<&anyhow::Error>) {
    // A clone that is not the runner is refused as a matter of course.
    let is_runner =
        || !State::load(&root.layout.ledger).is_ok_and(|(state, _)| machine::other_runner(&state).is_some());
    for channel in &root.settings.notify {
        let marker = root.layout.local.join(format!("told-{}", channel.id));
        let message = match (error, marker.exists()) {
            (Some(error), false) if is_runner() => {
                Message::single(&root_name(root), "cycles cannot run", &plain(&format!("{error:#}")), true)
            }
            (None, true) => Message::single(&root_name(root), "recovered cycles", "they run again", false),
            _ => continue,
        };
        match Sender::open(root, channel).and_then(|sender| sender.send(&message)) {
            Ok(()) if message.is_alert => drop(fs::write(marker, "")),
            Ok(()) => drop(fs::remove_file(marker)),
            Err(failure) => {
                root.warn(&format!("a notification by {} will be sent later: {failure}", channel.transport.describe()))
            }
        }
    }
}
