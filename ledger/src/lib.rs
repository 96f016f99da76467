//! The source of truth: a hash-chained journal, the objects that it refers to, and the state folded from it.

pub mod cache;
pub mod census;
pub mod chain;
pub mod checkpoint;
mod digest;
pub mod disk;
mod endpoint;
pub mod event;
#[cfg(feature = "faults")]
pub mod faults;
pub mod inbox;
pub mod journal;
pub mod line;
mod names;
pub mod objects;
pub mod occasion;
pub mod operation;
pub mod parallel;
mod reason;
pub mod repair;
pub mod runs;
pub mod schema;
pub mod segment;
pub mod starts;
pub mod state;
pub mod text;
pub mod wording;
mod words;

pub use digest::{Digest, Hashing};
pub use endpoint::{Endpoint, split_port};
pub use names::{
    AgentName, BranchName, ChannelId, CommitId, IntentId, MemoId, OperationId, PoolName, SessionId, Ticket, WorkPath,
    WorkerName,
};
pub use reason::{Code, Reason};
