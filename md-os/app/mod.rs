//! Each use case, once. A function here takes plain arguments and returns data, which `front/` renders.

pub mod agenda;
pub mod agent;
pub mod allow;
pub mod approvals;
pub mod ask;
pub mod bundle;
pub mod check;
pub mod connectors;
pub mod context;
mod descriptions;
pub mod diff;
pub mod editor;
pub mod explain;
pub mod export;
mod files;
pub mod gc;
pub mod health;
pub mod history;
pub mod import;
mod inbox;
pub mod init;
pub mod lineage;
pub mod logs;
mod lookup;
pub mod made;
pub mod memory;
mod named_note;
pub mod new;
pub mod next_cycle;
pub mod not_found;
pub mod notify;
pub mod overview;
pub mod refusals;
pub mod repair;
pub mod replay;
pub mod resolve;
pub mod run;
pub mod run_once;
pub mod start;
pub mod status;
mod status_note;
pub mod stored;
pub mod switch;
pub mod sync;
pub mod undo;
pub mod verify;
pub mod webhooks;
pub mod worker;

pub use descriptions::{describe_basis, describe_cause};
pub use files::locate;
pub use inbox::{Pending, Receipt, SigningKey};
pub use lookup::{find_intent, later_operation};

use crate::agents::ModelItemInterpreter;
use crate::cycle::{Audience, CycleOptions};
use crate::root::Root;
use crate::workers::Workers;

/// The options of a plain cycle. This is where a cycle gets its agents, its workers and its channels.
pub fn cycle_options(root: &Root) -> CycleOptions {
    CycleOptions {
        jobs: root.jobs(None),
        audience: Audience::Nobody,
        takes_over: false,
        sharing: None,
        rescan: None,
        only: None,
        progress: None,
        remote: Box::new(Workers::default()),
        interpreter: Box::new(ModelItemInterpreter),
        status_note: Box::new(status_note::StatusNote),
        notifier: Box::new(notify::ChannelNotifier),
    }
}
