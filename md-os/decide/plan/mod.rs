//! The planner: from a scanned workspace and the ledger's state to what is due and what is to be recorded.

mod after_repair;
mod changes;
mod checkboxes;
mod decisions;
mod due;
mod edges;
mod observed;
mod open;
mod planner;
mod recovery;
mod repeats;
mod requests;
#[cfg(test)]
mod tests;
mod triggers;
mod undo;

use mdos_ledger::OperationId;
use mdos_ledger::event::Event;

pub use after_repair::{OffChainRuns, off_chain_runs, possibly_executed_if_unreadable};
pub use changes::{changes, problems};
pub use checkboxes::{AgendaView, ItemVerdict, Postponement};
pub use due::{CannotRepeat, Due, Purpose, slot_text};
pub use edges::{EdgeProblem, edge_commits};
pub use observed::{ObservedFiles, Unfinished, fingerprint, is_own_file};
pub use open::{is_abandoned, steps_for_unusable_intent};
pub use planner::{Plan, Planner};
pub use recovery::{RetryAdvice, cut_short, reconciled, recovery, repeated, retry_at};
pub use repeats::PossibleRepeat;
pub use requests::{RefusedRequest, calls, requested, take_in};
pub use triggers::{StopReached, TriggerContext};
pub use undo::{NothingToUndo, PastOperation};

/// An event, and the operation that it belongs to.
pub type Step = (OperationId, Event);
