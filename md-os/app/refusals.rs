//! What `mdos run --trace` reports.

use std::path::Path;

use mdos_ledger::event::{Refusable, Refusal};
use mdos_ledger::operation::Operation;
use mdos_workspace::intent::Needs;
use mdos_workspace::layout::resolve;
use serde::Serialize;
use serde_json::json;

use super::lookup::scan_workspace;
use crate::execute::{covers, needs_for};
use crate::root::Root;

/// What the sandbox refused a run.
#[derive(Default, Serialize)]
pub struct Refusals {
    pub blocked: Vec<Refusal>,
    /// The intent's whole `needs` with those grants added, as YAML. Empty if it lacks none.
    pub needs: String,
    /// Those of `blocked` that the intent has a grant for. Only its `check` or `verify` block can have been refused them.
    #[serde(skip)]
    pub granted_already: Vec<Refusal>,
}

impl Refusals {
    pub(super) fn of(root: &Root, operation: &Operation) -> Option<Self> {
        let run = operation.run().filter(|_| operation.occasion.trace)?;
        if run.blocked.is_empty() {
            return Some(Self::default());
        }
        let spell = |path: &Path| root.layout.from_home(path);
        let workspace = scan_workspace(root);
        let own =
            workspace.intents.get(&operation.intent).map(|intent| intent.contract.needs.clone()).unwrap_or_default();
        let is_granted = |refusal: &Refusal| {
            let holds = |folder: &String| Path::new(&refusal.scope).starts_with(resolve(&root.layout.place(folder)));
            refusal.capability == Refusable::Write && own.write.iter().any(holds)
        };
        let (granted_already, lacking): (Vec<_>, Vec<_>) = run.blocked.iter().cloned().partition(is_granted);
        let mut refusals = Self { blocked: run.blocked.clone(), needs: String::new(), granted_already };
        if needs_for(&lacking, spell).is_empty() {
            return Some(refusals);
        }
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
        let is_superseded = |own: &Refusal| {
            let scope = resolve(&root.layout.place(&own.scope)).to_string_lossy().into_owned();
            let is_path = matches!(own.capability, Refusable::Read | Refusable::Write);
            is_path
                && lacking.iter().any(|new| covers(new, &Refusal { capability: own.capability, scope: scope.clone() }))
        };
        let kept = granted.filter(|own| !is_superseded(own));
        let mut keys = needs_for(&kept.chain(lacking.iter().cloned()).collect::<Vec<_>>(), spell);
        let Needs { secrets, models, memory, home, .. } = own;
        let rest = json!(Needs { secrets, models, memory, home, ..Needs::default() });
        keys.extend(rest.as_object().into_iter().flatten().map(|(key, value)| format!("{key}: {value}")));
        refusals.needs = format!("needs:\n  {}\n", keys.join("\n  "));
        Some(refusals)
    }
}
