//! The only truth: a hash-chained journal, the objects that it names, and the state that folds from it.

pub mod chain;
mod digest;
pub mod disk;
mod endpoint;
pub mod event;
#[cfg(feature = "faults")]
mod faults;
pub mod inbox;
pub mod journal;
pub mod line;
mod names;
pub mod objects;
pub mod occasion;
pub mod operation;
pub mod state;
pub mod text;
mod words;

pub use digest::{Digest, Hashing};
pub use endpoint::{Endpoint, split_port};
pub use names::{IntentId, OperationId, SessionId, WorkPath};
