//! Intents that no file holds, such as the call of an agent's model or the test of a connector.

use std::collections::BTreeMap;

use mdos_ledger::event::When;
use mdos_ledger::{Digest, IntentId, WorkPath};

use super::read::canonical;
use super::{Blocks, Contract, Filled, Inputs, Intent, Needs, Output, Parameters, Phrases, Timing, VaultPaths};
use crate::budget::Budget;
use crate::built_in::BuiltIn;
use crate::manifest::Manifest;
use crate::models::Models;

impl Contract {
    /// A contract that runs `connector` on request, and needs, reads and writes nothing.
    pub fn new(connector: &str, text: &str) -> Self {
        Self {
            text: text.to_owned(),
            timing: Timing {
                when: When::Manual,
                schedule: None,
                timezone: None,
                catch_up: None,
                each: Inputs::default(),
                move_to: None,
                settle: None,
                lock: None,
                notifies_when_done: false,
                webhook: None,
                once_per: Vec::new(),
                stop: None,
                on_failure: None,
                on_recovery: None,
                overdue: None,
                record_changes: false,
            },
            connector: connector.to_owned(),
            with: None,
            params: Parameters::default(),
            handles: Phrases::default(),
            inputs: Inputs::default(),
            edits: Inputs::default(),
            outputs: Vec::new(),
            repo: None,
            needs: Needs::default(),
            effect: None,
            idempotent: false,
            budget: Budget::default(),
            needs_approval: false,
            approves_result: false,
            trust_exit_code: false,
            env: BTreeMap::new(),
            context: None,
            runs_on: None,
            blocks: Blocks::default(),
        }
    }
}

impl Output {
    pub fn file(path: WorkPath) -> Self {
        Self { path, tree: false, schema: None, append: None, creates: false, optional: false, schema_span: 0..0 }
    }
}

impl Intent {
    /// `source` is what policy rows are matched against.
    pub fn new(
        id: IntentId,
        source: WorkPath,
        contract: Contract,
        manifest: Manifest,
        built_in: Option<Box<dyn BuiltIn>>,
    ) -> Self {
        let canonical = canonical(&contract);
        let digest = Digest::of(&canonical);
        Self {
            title: id.to_string(),
            id,
            source,
            source_digest: digest,
            enabled: true,
            priority: 0,
            project: None,
            contract,
            canonical,
            digest,
            behaviour: digest,
            manifest: Some(manifest),
            built_in,
            models: Models::new(),
            readings: BTreeMap::new(),
            copy_of: None,
            vault: VaultPaths::default(),
            filled: Filled::default(),
        }
    }
}
