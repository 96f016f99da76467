//! What mdos must know of a connector that is inside the binary. The connectors themselves are in the crate
//! `mdos-connectors`, each in one folder.

mod address;
mod text;
mod values;
pub mod web;

use std::fmt::Debug;

use mdos_ledger::WorkPath;
use serde::Serialize;

pub use address::Address;
pub use text::{Data, Placeholders, Secrets, Text, fixed, percent_encoded};
pub use values::{NamedFile, lacks_prompt, one_file_at_most, path, refuse_prompt, small_count, unfilled_prose};
pub use web::UrlError;

use crate::ValueError;
pub use crate::diagnostic::{Fault, suggest};
pub use crate::fields::{Fields, Keys};
use crate::glob::{Glob, escape};
use crate::intent::{Context, Contract, FillError, Needs, Values, expand};
use crate::manifest::Manifest;
use crate::models::Model;
pub use crate::yaml::{Node, Value};

/// One entry of the list of built-in connectors.
#[derive(Debug)]
pub struct Definition {
    /// What an intent writes after `connector:`.
    pub name: &'static str,
    pub summary: &'static str,
    /// Each key of `with`, and what `mdos connectors` says of it.
    pub settings: &'static [(&'static str, &'static str)],
    pub read: ReadSettings,
}

pub type ReadSettings = fn(&Node, &Context<'_>) -> Result<Box<dyn BuiltIn>, Fault>;

/// The `with` of one intent, read into its connector's own type. Each default is the strictest choice, so a connector
/// that declares nothing has the effect `write`, makes `inferred` files, and is exempt from no check.
pub trait BuiltIn: Debug + Send + Sync + Boxable {
    /// The hosts and secrets that the connector needs, its effect, and the basis of its outputs. `own` is what the
    /// intent lists under `needs`.
    fn manifest(&self, _own: &Needs) -> Result<Manifest, UrlError> {
        Ok(Manifest::strictest())
    }

    fn profile(&self) -> Profile<'_> {
        Profile::default()
    }

    /// The settings into which `${…}` is filled.
    fn templates(&mut self) -> Templates<'_> {
        Templates::default()
    }

    /// A conflict between `with` and another key of the intent.
    fn mismatch(&self, _contract: &Contract) -> Option<Mismatch> {
        None
    }

    /// A warning about settings that are valid but probably a mistake.
    fn warning(&self, _contract: &Contract) -> Option<ValueError> {
        None
    }
}

/// What the gate and the runner must know of a connector beyond its manifest.
#[derive(Clone, Debug, Default)]
pub struct Profile<'a> {
    /// At the address of a configured model, the connector can only query that model. So access to such a host does not
    /// count as an outside effect.
    pub only_asks_models: bool,
    /// The connector reaches the hosts in the intent's own `needs.network` only by a redirect, which sends the same
    /// request. So those hosts do not raise its effect.
    pub uses_listed_hosts_for_redirects: bool,
    /// The connector cannot incur costs without a network, so an offline run reserves nothing from a daily total.
    pub is_free_offline: bool,
    /// The prose is a prompt, and `persona.md` is an input.
    pub calls_model: bool,
    /// The entry of `models` that the connector calls.
    pub model: Option<&'a Model>,
    /// The connector edits its output folders, so their files are staged. A run that changes none is `unverified`.
    pub edits_outputs: bool,
    /// The output that holds only the connector's final message, and so is no evidence that work was done.
    pub reply: Option<&'a WorkPath>,
    /// The host depends on values that are filled in for each run.
    pub has_variable_host: bool,
    /// The file in `connectors/` that describes the connector's MCP server, without `.md`.
    pub server: Option<&'a str>,
    /// The tool of that server, whose definition is pinned.
    pub tool: Option<&'a str>,
    /// What `connector` policy rows are matched against. `None` for the connector's name.
    pub scope: Option<String>,
}

#[derive(Default)]
pub struct Templates<'a> {
    pub texts: Vec<&'a mut Text>,
    /// These files are inputs without being listed.
    pub inputs: Vec<&'a mut WorkPath>,
    pub other_paths: Vec<&'a mut WorkPath>,
}

pub struct Mismatch {
    /// The key of the intent at which the error is shown.
    pub key: &'static str,
    pub error: ValueError,
}

impl Mismatch {
    pub fn new(key: &'static str, cause: impl ToString, fix: &str) -> Self {
        Self { key, error: ValueError::new(cause, fix) }
    }
}

/// Lets a [`BuiltIn`] be copied and sent to the sandbox through a `dyn` reference.
pub trait Boxable {
    fn boxed(&self) -> Box<dyn BuiltIn>;

    fn to_json(&self) -> serde_json::Value;
}

impl<T: BuiltIn + Clone + Serialize + 'static> Boxable for T {
    fn boxed(&self) -> Box<dyn BuiltIn> {
        Box::new(self.clone())
    }

    fn to_json(&self) -> serde_json::Value {
        serde_json::json!(self)
    }
}

impl Clone for Box<dyn BuiltIn> {
    fn clone(&self) -> Self {
        self.boxed()
    }
}

impl dyn BuiltIn {
    pub(crate) fn inputs(&mut self) -> Vec<Glob> {
        let glob = |path: &str| match expand(path, |_| Ok("*".into())) {
            Ok(unfilled) if path.contains("${") => Glob::new(&unfilled).map(|glob| glob.written_as(path)),
            _ => Glob::new(&escape(path)),
        };
        self.templates().inputs.into_iter().filter_map(|path| glob(path.as_str()).ok()).collect()
    }

    pub(crate) fn fill(&mut self, values: &Values) -> Result<(), FillError> {
        let Templates { texts, inputs, other_paths } = self.templates();
        texts.into_iter().try_for_each(|text| text.fill(values))?;
        inputs.into_iter().chain(other_paths).try_for_each(|path| values.path(path))
    }

    /// The connector's manifest plus the secrets that its settings name, minus what the intent already lists in `own`.
    pub fn full_manifest(&mut self, own: &Needs) -> Result<Manifest, UrlError> {
        let mut manifest = self.manifest(own)?;
        let needs = &mut manifest.needs;
        needs.secrets.extend(self.templates().texts.iter().flat_map(|text| text.secrets()).cloned());
        needs.secrets.sort();
        needs.secrets.dedup();
        needs.secrets.retain(|name| !own.secrets.contains(name));
        needs.network.retain(|endpoint| !own.network.iter().any(|granted| granted.admits(endpoint)));
        Ok(manifest)
    }
}
