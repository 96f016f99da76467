//! What `mdos run --trace` reports.

use std::path::Path;

use mdos_ledger::event::{Refusable, Refusal};
use mdos_ledger::operation::Operation;
use mdos_workspace::intent::Needs;
use serde::Serialize;
use serde_json::json;

use super::lookup::scan_workspace;
use crate::execute::needs_for;
use crate::root::Root;

/// What the sandbox refused a run.
#[derive(Serialize)]
pub struct Trace {
    pub blocked: Vec<Refusal>,
    /// The intent's whole `needs` with those grants added, as YAML. Empty if it lacks none.
    pub needs: String,
}

impl Trace {
    pub(super) fn of(root: &Root, operation: &Operation) -> Option<Self> {
        let run = operation.run().filter(|_| operation.occasion.trace)?;
        let spell = |path: &Path| root.layout.from_home(path);
        let mut trace = Self { blocked: run.blocked.clone(), needs: String::new() };
        if needs_for(&run.blocked, spell).is_empty() {
            return Some(trace);
        }
        let workspace = scan_workspace(root);
        let own =
            workspace.intents.get(&operation.intent).map(|intent| intent.contract.needs.clone()).unwrap_or_default();
        let Needs { read, write, network, sockets, processes, .. } = own.clone();
        let hosts = network.iter().map(ToString::to_string).collect();
        let granted = [
            (Refusable::Read, read),
            (Refusable::Write, write),
            (Refusable::Network, hosts),
            (Refusable::Socket, sockets),
        ];
        let granted = granted.into_iter().chain(processes.then(|| (Refusable::Processes, vec![String::new()])));
        let granted =
            granted.flat_map(|(capability, scopes)| scopes.into_iter().map(move |scope| Refusal { capability, scope }));
        let mut keys = needs_for(&granted.chain(run.blocked.clone()).collect::<Vec<_>>(), spell);
        let rest = json!(Needs { secrets: own.secrets, memory: own.memory, home: own.home, ..Needs::default() });
        keys.extend(rest.as_object().into_iter().flatten().map(|(key, value)| format!("{key}: {value}")));
        trace.needs = format!("needs:\n  {}\n", keys.join("\n  "));
        Some(trace)
    }
}
