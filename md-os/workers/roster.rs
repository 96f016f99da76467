//! The workers that have recently announced themselves to the server.

use serde::Serialize;

use super::wire::{self, WorkerInfo};
use crate::root::Root;

#[derive(Serialize)]
pub struct Roster {
    pub online: Vec<WorkerInfo>,
    /// Why the server could not be asked.
    pub error: Option<String>,
}

/// `None` for a root that names no server.
pub fn roster(root: &Root) -> Option<Roster> {
    root.settings.nats.as_ref()?;
    let heard = super::connect(root).and_then(|broker| Ok(broker.announced()?));
    let mut online: Vec<WorkerInfo> = heard.iter().flatten().filter_map(|value| wire::read(value)).collect();
    online.sort_by(|one, other| (&one.pool, &one.name).cmp(&(&other.pool, &other.name)));
    Some(Roster { online, error: heard.err().map(|error| error.to_string()) })
}
