//! The event types. They are the ledger's payloads, so a released name or meaning never changes.

mod agent;
mod branch;
mod changes;
mod cycle;
mod decision;
mod memory;
mod notification;
mod operation;
mod spending;
mod tool;
mod undo;
mod upkeep;
mod worker;

use schemars::{Schema, SchemaGenerator};
use serde::Serialize;

pub use agent::*;
pub use branch::*;
pub use changes::*;
pub use cycle::*;
pub use decision::*;
pub use memory::*;
pub use notification::*;
pub use operation::*;
pub use spending::*;
pub use tool::*;
pub use undo::*;
pub use upkeep::*;
pub use worker::*;

use crate::IntentId;
pub use crate::words::{Basis, Check, ConnectionOutcome, Effect, Evidence, When, WorkState};

macro_rules! events {
    ($($(#[$doc:meta])* $name:literal => $variant:ident($payload:ty),)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Event {
            $($(#[$doc])* $variant($payload),)*
        }

        impl Event {
            pub const TYPES: &[&str] = &[$($name),*];

            pub(crate) fn payload_schemas(generator: &mut SchemaGenerator) -> Vec<(&'static str, Schema)> {
                vec![$(($name, generator.subschema_for::<$payload>())),*]
            }

            pub fn event_type(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)*
                }
            }

            /// `None` for a type that this version does not know. A type that is unsafe to skip needs a newer `v`.
            pub fn parse(event_type: &str, payload: &str) -> serde_json::Result<Option<Self>> {
                match event_type {
                    $($name => serde_json::from_str(payload).map(Self::$variant).map(Some),)*
                    _ => Ok(None),
                }
            }
        }
    };
}

events! {
    "session.start" => SessionStart(SessionStart),
    "session.end" => SessionEnd(SessionEnd),
    "ledger.tail_set_aside" => TailSetAside(TailSetAside),
    /// A placeholder for an entry that could not be read, so that later entries keep their numbers.
    "ledger.gap" => Gap(Gap),
    "ledger.repaired" => Repaired(Repaired),
    "ledger.taken_over" => TakenOver(TakenOver),
    /// Durable before the objects are removed.
    "objects.collected" => Collected(Collected),
    /// Work may have run in entries that a repair could not keep in the chain.
    "work.doubted" => Doubted(Doubted),
    /// A file that is not an intent cannot be used.
    "problem.found" => ProblemFound(Problem),
    "problem.cleared" => ProblemCleared(Problem),
    /// An intent is new, changed or valid again.
    "intent.seen" => IntentSeen(Seen),
    "intent.invalid" => IntentInvalid(Invalid),
    "intent.removed" => IntentRemoved(Removed),
    "intent.overdue" => IntentOverdue(Overdue),
    "slots.missed" => Missed(Missed),
    /// A count of runs under `record: changes` that had the same result as the run before them.
    "runs.counted" => Counted(Counted),
    /// A file on which an `each` failed was taken away or changed.
    "item.gone" => ItemGone(FileOf),
    /// The line of an item that is done has been ticked, by mdos or by a person.
    "checkbox.ticked" => Ticked(Ticked),
    /// The line of an item that is done, and was never ticked, is in another note.
    "checkbox.moved" => Moved(Moved),
    /// The line of an item that did not get done is no longer open.
    "checkbox.gone" => CheckboxGone(CheckboxOf),
    /// A tool was called with this definition: its first, or one that a person approved.
    "tool.pinned" => ToolPinned(ToolSeen),
    /// A tool's definition differed from the pinned one, so the tool was not called.
    "tool.changed" => ToolChanged(ToolSeen),
    "operation.requested" => Requested(Requested),
    "operation.held" => Held(Held),
    /// Durable before the connector starts.
    "operation.started" => Started(Box<Started>),
    /// The job's work is verified, and waits for a person's approval.
    "operation.result_held" => ResultHeld(Box<HeldResult>),
    /// Durable before anything is published.
    "operation.committed" => Committed(Committed),
    /// Text has been appended to a note, and must not be appended again.
    "operation.appended" => Appended(Appended),
    /// No file of a change set conflicts. Durable before the first is touched.
    "changes.begun" => ChangesBegun(ChangesBegun),
    /// The next step of a change set is made, and must not be made again.
    "changes.applied" => ChangeApplied(ChangeApplied),
    /// The next step cannot be made, so those before it are to be taken back.
    "changes.conflicted" => ChangeConflicted(ChangeConflicted),
    "operation.published" => Published(Published),
    "operation.skipped" => Skipped(Ended),
    "operation.failed" => Failed(Ended),
    "operation.unverified" => Unverified(Ended),
    "operation.unknown" => Unknown(Ended),
    "operation.cancelled" => Cancelled(Ended),
    /// An attempt was cut short, and is safe to repeat.
    "operation.interrupted" => Interrupted(Ended),
    /// An attempt at a `write` was interrupted, and its `reconcile` block must determine whether it took effect.
    "operation.reconciling" => Reconciling(Ended),
    /// Durable before a file is touched.
    "operation.undoing" => Undoing(Undoing),
    /// An undo has taken appended text out of a note, and must not take out another copy of it.
    "operation.text_removed" => TextRemoved(TextRemoved),
    "operation.undone" => Undone(Undone),
    /// A person said how an `unknown` operation went.
    "operation.resolved" => Resolved(Resolved),
    /// A person has asked to cancel the operation.
    "operation.cancelling" => Cancelling(Decided),
    "memory.written" => Remembered(Remembered),
    "memory.retired" => Retired(Retired),
    /// A context pack was made for a reader outside any operation or conversation.
    "context.packed" => Packed(Packed),
    /// Durable before a model is called.
    "user.message" => Asked(Box<Asked>),
    "agent.reply" => Replied(Replied),
    "item.resolved" => Interpreted(Interpreted),
    "proposal.written" => Drafted(Drafted),
    /// A person has accepted an agent's proposal.
    "proposal.accepted" => Adopted(FileDigest),
    "approval.granted" => Approved(Approved),
    "approval.rejected" => Rejected(Rejected),
    /// All of an intent's approvals are revoked.
    "approval.withdrawn" => Withdrawn(Decided),
    /// The decision that follows has a valid signature.
    "request.signed" => Signed(Signed),
    /// A decision came too late, or without the signature that it needs.
    "request.refused" => Refused(Refused),
    /// A channel has taken a message.
    "notification.sent" => Notified(Notified),
    "notification.failed" => NotifyFailed(NotifyFailed),
    /// Durable before the buttons are sent.
    "notification.buttons" => ButtonsMade(Buttons),
    /// A channel's replies can be read again.
    "notification.polled" => Polled(Polled),
}

impl Event {
    pub fn intent(&self) -> Option<&IntentId> {
        use Event::*;
        match self {
            SessionStart(_) | SessionEnd(_) | TailSetAside(_) | ProblemFound(_) | ProblemCleared(_) | Signed(_)
            | Refused(_) | Gap(_) | Repaired(_) | TakenOver(_) | Collected(_) | ToolPinned(_) | ToolChanged(_)
            | Retired(_) | Packed(_) | Asked(_) | Replied(_) | Interpreted(_) | Drafted(_) | Adopted(_)
            | Notified(_) | NotifyFailed(_) | ButtonsMade(_) | Polled(_) => None,
            Remembered(e) => e.intent.as_ref(),
            Doubted(e) => Some(&e.intent),
            Undoing(e) => Some(&e.intent),
            TextRemoved(e) => Some(&e.intent),
            Undone(e) => Some(&e.intent),
            IntentSeen(e) => Some(&e.intent),
            IntentInvalid(e) => Some(&e.intent),
            IntentRemoved(e) => Some(&e.intent),
            IntentOverdue(e) => Some(&e.intent),
            Missed(e) => Some(&e.intent),
            Counted(e) => Some(&e.intent),
            ItemGone(e) => Some(&e.intent),
            Appended(e) => Some(&e.intent),
            Ticked(e) => Some(&e.intent),
            CheckboxGone(e) => Some(&e.intent),
            Moved(e) => Some(&e.intent),
            Requested(e) => Some(&e.intent),
            Held(e) => Some(&e.intent),
            Started(e) => Some(&e.intent),
            Committed(e) => Some(&e.intent),
            ResultHeld(e) => Some(&e.intent),
            ChangesBegun(e) => Some(&e.intent),
            ChangeApplied(e) => Some(&e.intent),
            ChangeConflicted(e) => Some(&e.intent),
            Published(e) => Some(&e.intent),
            Skipped(e) | Failed(e) | Unverified(e) | Unknown(e) | Cancelled(e) | Interrupted(e) | Reconciling(e) => {
                Some(&e.intent)
            }
            Resolved(e) => Some(&e.intent),
            Approved(e) => Some(&e.intent),
            Rejected(e) => Some(&e.intent),
            Cancelling(e) | Withdrawn(e) => Some(&e.intent),
        }
    }
}
