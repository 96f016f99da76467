//! An intent: prose that says what is meant, and a contract that says what may be done about it.

mod blocks;
mod construct;
mod files;
mod fill;
mod needs;
mod params;
mod phrases;
mod read;
mod repo;
mod timing;
mod values;

use std::collections::BTreeMap;

use mdos_ledger::event::{Basis, Effect};
use mdos_ledger::{Digest, IntentId, PoolName, WorkPath};
use serde::Serialize;

pub use blocks::{Block, Blocks, Language};
pub(crate) use files::work_path;
pub use files::{Edge, Inputs, Output};
pub(crate) use fill::expand;
pub use fill::{FillError, Filled, any_filling, any_filling_of_glob};
pub use needs::Needs;
pub use params::{BindError, Parameters};
pub use phrases::Phrases;
pub use read::{Context, read_text};
pub(crate) use read::{is_variable_name, read};
pub use repo::Repo;
pub use timing::{Signature, Stop, Timing, Webhook};
pub use values::{ANY_VALUE, Values, VaultPaths};
#[cfg(test)]
pub(crate) use {needs::KEYS as OF_NEEDS, params::KEYS as OF_PARAMETER, read::KEYS};

use crate::Diagnostic;
use crate::agenda::Given;
use crate::budget::{Budget, Limit};
use crate::built_in::{BuiltIn, Profile};
use crate::manifest::Manifest;
use crate::models::Models;
use crate::pack::ContextSettings;
use crate::shell;

#[derive(Clone, Debug)]
pub struct Intent {
    pub id: IntentId,
    pub source: WorkPath,
    /// The digest of the file's text, to tell whether it changed since the scan.
    pub source_digest: Digest,
    pub title: String,
    pub enabled: bool,
    /// An intent with a higher priority runs first.
    pub priority: i32,
    pub project: Option<IntentId>,
    pub contract: Contract,
    /// The contract as canonical JSON: the object that `digest` names.
    pub canonical: Vec<u8>,
    pub digest: Digest,
    /// The digest of the contract without its prose.
    pub behaviour: Digest,
    /// `None` for the shell.
    pub manifest: Option<Manifest>,
    /// The parsed `with`, if the connector is built in.
    pub built_in: Option<Box<dyn BuiltIn>>,
    /// The entries that `needs.models` names, in the intent or in its connector's manifest.
    pub models: Models,
    /// The phrases that a model has resolved to this intent, with their parameters.
    pub readings: BTreeMap<String, Given>,
    /// Set if this file may be a sync tool's or an editor's copy of another intent: the path of that intent.
    pub copy_of: Option<WorkPath>,
    /// What its periodic notes and `[[links]]` stand for.
    pub vault: VaultPaths,
    /// Empty until [`Self::filled`].
    pub filled: Filled,
}

/// An intent that cannot run as it is written.
#[derive(Clone, Debug)]
pub struct Broken {
    pub id: IntentId,
    pub source: WorkPath,
    /// Never empty.
    pub diagnostics: Vec<Diagnostic>,
}

/// A key that is not set leaves no trace in the digest, so that a key added to mdos later changes no old digest.
#[derive(Clone, Debug, Serialize)]
pub struct Contract {
    /// The body of the note, less the blocks that have a role.
    pub text: String,
    #[serde(flatten)]
    pub timing: Timing,
    pub connector: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with: Option<serde_json::Map<String, serde_json::Value>>,
    #[serde(skip_serializing_if = "Parameters::is_empty")]
    pub params: Parameters,
    #[serde(skip_serializing_if = "Phrases::is_empty")]
    pub handles: Phrases,
    #[serde(skip_serializing_if = "Inputs::is_empty")]
    pub inputs: Inputs,
    /// The files that the job may change, create, move and delete.
    #[serde(skip_serializing_if = "Inputs::is_empty")]
    pub edits: Inputs,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Output>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<Repo>,
    #[serde(skip_serializing_if = "Needs::is_empty")]
    pub needs: Needs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub idempotent: bool,
    pub budget: Budget,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_approval: bool,
    /// `approval: result`
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approves_result: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trust_exit_code: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<ContextSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_on: Option<PoolName>,
    #[serde(flatten)]
    pub blocks: Blocks,
}

impl Intent {
    /// Warnings about what is valid but probably a mistake.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let misspellings = self
            .contract
            .outputs
            .iter()
            .filter_map(|output| Some((&output.path, output.schema.as_ref()?.misspelt_keyword()?)));
        let warnings = misspellings.map(|(path, (key, meant))| {
            Diagnostic::new(
                &self.source,
                format!("`{key}` in the schema of `{path}` checks nothing"),
                format!("did you mean `{meant}`?"),
            )
        });
        let schedule = self.contract.timing.schedule.as_ref().and_then(|schedule| schedule.warning());
        let with = self.built_in.as_ref().and_then(|built_in| built_in.warning(&self.contract));
        let with = with.map(|warning| Diagnostic::new(&self.source, warning.cause, warning.fix));
        let acts_first = (self.contract.approves_result && self.effect() == Effect::Write).then(|| {
            let cause =
                "`approval: result` holds back only its files, and its outside effects happen before anyone is asked";
            Diagnostic::new(&self.source, cause, "say `effect: read` if it only reads, or use `approval: required`")
        });
        let schedule = schedule.map(|(cause, fix)| Diagnostic::new(&self.source, cause, fix));
        let others = [schedule, with, acts_first, self.blind_to_processes(), self.recorded_anyway()];
        warnings.chain(others.into_iter().flatten()).collect()
    }

    /// A warning if a limit on cost holds for the intent, and the gateway cannot tell what a call costs.
    pub fn unpriced_model(&self, policy: &crate::policy::Policy) -> Option<Diagnostic> {
        let (name, _) = self.models.iter().find(|(_, model)| model.price.is_none())?;
        let costs = [Limit::Cost, Limit::DailyCost];
        let own = costs.iter().find(|limit| self.contract.budget.get(**limit).is_some());
        let of_policy = [("limits", &policy.front.limits), ("daily", &policy.front.daily)]
            .into_iter()
            .find_map(|(key, ceilings)| Some((key, costs.iter().find(|limit| ceilings.get(limit).is_some())?)));
        let (key, limit) = own.map(|limit| ("budget", limit)).or(of_policy)?;
        let cause = format!("`{key}.{limit}` cannot be enforced for the model `{name}`, which has no `price`");
        Some(Diagnostic::new(&self.source, cause, "give it one in mdos.yaml"))
    }

    /// A job that runs each minute would fill the ledger and Git, though it asks not to.
    fn recorded_anyway(&self) -> Option<Diagnostic> {
        let (why, fix) = match self.contract.effect {
            _ if !self.contract.timing.record_changes || self.effect() != Effect::Write => return None,
            None if self.manifest.as_ref().is_none_or(|manifest| manifest.effect() != Effect::Write) => {
                ("its `needs` let it change things outside", "if it only reads, add `effect: read`")
            }
            _ => ("its effect is `write`", "remove `record: changes`"),
        };
        let cause = format!("every run of this job is recorded in spite of `record: changes`, because {why}");
        Some(Diagnostic::new(&self.source, cause, fix))
    }

    /// `pgrep x || alert` would raise a false alarm, and still end `done`.
    fn blind_to_processes(&self) -> Option<Diagnostic> {
        let Needs { processes, unconfined, .. } = self.needs();
        let Blocks { run, verify, check, reconcile } = &self.contract.blocks;
        let mut blocks = [run, verify, check, reconcile].into_iter().flatten().filter(|_| !processes && !unconfined);
        let program = blocks.find_map(|block| shell::process_lister(&block.code))?;
        let cause = format!("`{program}` sees only the job's own processes");
        Some(Diagnostic::new(&self.source, cause, "add `processes: true` to `needs`"))
    }

    pub fn script(&self) -> Option<Digest> {
        self.contract.blocks.run.as_ref().map(|run| Digest::of(&run.code))
    }

    /// The combined needs of the intent and its connector.
    pub fn needs(&self) -> Needs {
        let mut needs = self.contract.needs.clone();
        self.manifest.iter().for_each(|manifest| needs.add(&manifest.needs));
        needs
    }

    /// The greater of the intent's effect and its connector's: an intent cannot lower its connector's effect.
    pub fn effect(&self) -> Effect {
        let of_connector = self.manifest.as_ref().map(Manifest::effect);
        let own = match self.profile().uses_listed_hosts_for_redirects {
            true => Needs { network: Vec::new(), ..self.contract.needs.clone() }.effect(),
            false => self.contract.needs.effect(),
        };
        // A branch is published like an output, so only reading the repository counts here.
        let of_repo = self.contract.repo.as_ref().map(|_| Effect::Read);
        self.contract.effect.unwrap_or(own).max(of_connector.max(of_repo).unwrap_or(Effect::None))
    }

    /// The basis of the intent's outputs, unless an input has a less certain one.
    pub fn basis(&self) -> Basis {
        match &self.manifest {
            _ if !self.models.is_empty() => Basis::Inferred,
            Some(manifest) => manifest.basis,
            None => Basis::Observed,
        }
    }

    /// The connector's profile. A script or an outside connector is judged by the `needs` that a person wrote for it.
    pub fn profile(&self) -> Profile<'_> {
        match &self.built_in {
            Some(built_in) => built_in.profile(),
            None => Profile { only_asks_models: true, ..Profile::default() },
        }
    }

    /// What the rows for `connector` are matched against.
    pub fn connector_scope(&self) -> String {
        self.profile().scope.unwrap_or_else(|| self.contract.connector.clone())
    }
}
