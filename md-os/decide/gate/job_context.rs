//! What a job is told beyond its input files: its context pack, the memory, and the order of its inputs.

use std::collections::BTreeMap;

use mdos_connectors::built_in::Input;
use mdos_ledger::event::{Access, Basis, Excerpt, Packed, SourceKind};
use mdos_ledger::state::Recalled;
use mdos_ledger::{Digest, WorkPath};
use serde::{Deserialize, Serialize};

use super::GateInput;

/// The scope by which an `inferred` policy row refers to the memory.
const MEMORY: &str = "memory";

/// What a job is told beyond its input files. Only the root knows this, so it is sent along with a job to a worker.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JobContext {
    pub context: Option<String>,
    /// The memory, as one JSON entry per line.
    pub memory: Option<String>,
    /// The inputs of a built-in connector, in the order in which the intent names them.
    pub inputs: Vec<Input>,
}

impl JobContext {
    pub fn memory_sha256(&self) -> Option<Digest> {
        self.memory.as_ref().map(Digest::of)
    }
}

impl GateInput<'_> {
    pub(super) fn job_context(&self) -> JobContext {
        let as_lines = |entries: Vec<Recalled<'_>>| {
            entries.iter().map(|entry| format!("{}\n", serde_json::json!(entry))).collect()
        };
        JobContext {
            context: self.resolved.pack.get().map(|pack| pack.text.clone()),
            memory: self.readable_memory().map(as_lines),
            inputs: if self.due.intent.built_in.is_some() { self.ranked_inputs() } else { Vec::new() },
        }
    }

    pub(super) fn context(&self) -> Option<Packed> {
        self.resolved.pack.get().map(|pack| pack.record.clone())
    }

    pub(super) fn context_parts(&self) -> impl Iterator<Item = &Excerpt> {
        self.resolved.pack.get().into_iter().flat_map(|pack| &pack.record.parts)
    }

    /// Where each part of the briefing comes from. Text that a model wrote is `inferred` however a job reads it.
    pub(super) fn job_context_sources(&self) -> impl Iterator<Item = (WorkPath, Basis)> {
        let parts = self
            .context_parts()
            .map(|part| (if part.from == SourceKind::Memory { MEMORY } else { &part.source }, part.basis));
        let memory = self
            .readable_memory()
            .map(|entries| (MEMORY, entries.iter().map(|entry| entry.kept.memo.basis).max().unwrap_or(Basis::Stated)));
        parts.chain(memory).filter_map(|(source, basis)| Some((WorkPath::new(source).ok()?, basis)))
    }

    fn readable_memory(&self) -> Option<Vec<Recalled<'_>>> {
        self.needs().memory.contains(&Access::Read).then(|| self.state.memory.at(self.time.now))
    }

    fn ranked_inputs(&self) -> Vec<Input> {
        let input =
            |path: &WorkPath| Input { path: path.clone(), basis: self.state.basis_of(path).unwrap_or(Basis::Stated) };
        let producers: BTreeMap<_, _> =
            self.due.edge_files.iter().flatten().map(|taken| (&taken.file.path, &taken.from)).collect();
        let mut inputs: Vec<_> = self.resolved.inputs.keys().map(input).collect();
        inputs.sort_by_cached_key(|input| {
            self.due.intent.contract.inputs.rank(&input.path, producers.get(&input.path).copied())
        });
        inputs
    }
}
