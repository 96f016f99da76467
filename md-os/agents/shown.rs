//! What an operation is shown beyond its inputs: its context pack, and the memory.

use std::sync::Arc;

use mdos_ledger::event::{Access, Basis, Excerpt, Packed, Shelf};
use mdos_ledger::state::State;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::pack::{Order, Pack};
use mdos_workspace::policy::{Policy, Reader};

use crate::cycle::{Applicant, Setting};

/// What a row for `inferred` calls the memory.
const MEMORY: &str = "memory";

#[derive(Clone, Default)]
pub struct Shown {
    pub pack: Option<Arc<Pack>>,
    /// An entry on each line, and the least sure basis among them.
    pub memory: Option<(String, Basis)>,
}

impl Shown {
    pub fn to(
        Applicant { due, resolved, .. }: Applicant<'_>,
        policy: &Policy,
        setting: &Setting<'_>,
        state: &State,
    ) -> Self {
        let (contract, layout) = (&due.intent.contract, &setting.root.layout);
        let pack = contract.context.as_ref().map(|wish| {
            let omits = |path: &WorkPath| {
                resolved.inputs.contains_key(path) || contract.outputs.iter().any(|output| output.holds(path))
            };
            let query = wish.query.as_ref().unwrap_or(&contract.text);
            let order = Order { query, budget: wish.budget, from: &wish.from, omits: &omits, is_conversation: false };
            let reader = Reader::intent(&due.intent.source, policy, layout, setting.clock.expiry().1);
            resolved.pack.get_or_init(|| Arc::new(setting.library(state).pack(&reader, &order))).clone()
        });
        let memory = due.intent.needs().memory.contains(&Access::Read).then(|| {
            let entries = state.memory.at(setting.clock.now());
            let basis = entries.iter().map(|entry| entry.kept.memo.basis).max().unwrap_or(Basis::Stated);
            (entries.iter().map(|entry| format!("{}\n", serde_json::json!(entry))).collect(), basis)
        });
        Self { pack, memory }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Excerpt> {
        self.pack.iter().flat_map(|pack| &pack.record.parts)
    }

    /// A basis stays with its text, however that is read.
    pub fn sources(&self) -> impl Iterator<Item = (WorkPath, Basis)> {
        let parts =
            self.parts().map(|part| (if part.from == Shelf::Memory { MEMORY } else { &part.source }, part.basis));
        let all = parts.chain(self.memory.iter().map(|(_, basis)| (MEMORY, *basis)));
        all.filter_map(|(source, basis)| Some((WorkPath::new(source).ok()?, basis)))
    }

    pub fn context(&self) -> Option<Packed> {
        self.pack.as_ref().map(|pack| pack.record.clone())
    }

    pub fn memory_sha256(&self) -> Option<Digest> {
        self.memory.as_ref().map(|(lines, _)| Digest::of(lines))
    }
}
