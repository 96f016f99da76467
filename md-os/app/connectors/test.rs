//! Tests an outside connector against the protocol.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use mdos_decide::plan::Due;
use mdos_ledger::event::{Amount, FileDigest};
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::{Digest, IntentId, WorkPath};
use mdos_workspace::budget::Limit;
use mdos_workspace::intent::{Contract, Intent, Needs, Output};
use mdos_workspace::manifest::{Manifest, built_in_name};
use serde_json::json;

use crate::cycle::DryRun;
use crate::execute::Host;
use crate::execute::conformance::{self, TestResult};
use crate::observe::RunContext;
use crate::root::{Lock, Root, shutdown, usage};

/// The time limit of each test run. It is short because a person is waiting, and the connector may hang.
const TIME: Duration = Duration::from_secs(20);

pub struct Sample<'a> {
    pub connector: &'a str,
    /// The intent whose settings, inputs and outputs are used. `None` for the first that uses the connector.
    pub intent: Option<&'a str>,
    pub params: BTreeMap<String, String>,
}

pub struct Tested {
    /// The file of the intent that the connector was tested with.
    pub source: WorkPath,
    pub checks: Vec<TestResult>,
}

pub fn test(root: &Root, sample: Sample<'_>) -> Result<Tested> {
    let lock = Lock::wait_for(root)?;
    let context = RunContext::new(root, None);
    let dry_run = DryRun::of(&context)?;
    let name = sample.connector;
    let due = sample_operation(&dry_run, sample)?;
    shutdown::listen(|| ())?;
    let checks = conformance::test(&Host::new(&context, &lock), &dry_run, &due);
    Ok(Tested {
        checks: checks.map_err(|cause| anyhow!("`{name}` cannot be tried: {cause}"))?,
        source: due.intent.source.clone(),
    })
}

/// An intent that has only the connector and one output.
fn bare_intent(name: &str, manifest: &Manifest) -> Result<Intent> {
    // A connector that needs settings cannot be tested without an intent that gives them.
    if let Some(schema) = &manifest.with {
        let checked = schema.compile().and_then(|schema| schema.check(&json!({})));
        let fix = "write an intent that uses it, and the test takes its settings from there";
        checked.map_err(|cause| usage(format!("`with` does not fit the connector `{name}`: {cause}"), fix))?;
    }
    let path = |text: String| WorkPath::new(text).map_err(anyhow::Error::msg);
    let contract =
        Contract { outputs: vec![Output::file(path("out/test.txt".to_owned())?)], ..Contract::new(name, "A test.") };
    Ok(Intent::new(IntentId::nearest(name), path(format!("intents/{name}.md"))?, contract, manifest.clone(), None))
}

/// An operation of an intent that uses the connector, with all its grants taken away.
fn sample_operation(dry_run: &DryRun<'_>, asked: Sample<'_>) -> Result<Due> {
    let root = dry_run.context.root;
    let workspace = &dry_run.scan.workspace;
    let name = asked.connector;
    let listed = "`mdos connectors` lists them";
    let manifest = match workspace.manifests.get(name) {
        _ if built_in_name(root.layout.built_ins, name).is_some() => {
            return Err(usage(format!("`{name}` is built in"), "name an outside connector"));
        }
        None => return Err(usage(format!("there is no connector `{name}`"), listed)),
        Some(Err(faults)) => return Err(faults[0].clone().into()),
        Some(Ok(Manifest { server: Some(_), .. })) => {
            return Err(usage(
                format!("`{name}` is an MCP server"),
                "an `mcp` intent without a `tool` lists its tools",
            ));
        }
        Some(Ok(manifest)) => manifest,
    };
    let is_wanted =
        |intent: &&Intent| intent.contract.connector == *name && asked.intent.is_none_or(|id| intent.id.as_str() == id);
    let mut intent = match (workspace.intents.values().map(|intent| &**intent).find(is_wanted), &asked.intent) {
        (Some(intent), _) => intent.clone(),
        (None, Some(id)) => return Err(usage(format!("no valid intent `{id}` uses `{name}`"), "see `mdos check`")),
        (None, None) => bare_intent(name, manifest)?,
    };
    let contract = &mut intent.contract;
    contract.needs = Needs::default();
    contract.repo = None;
    contract.budget.0.insert(Limit::Time, Amount::whole(contract.budget.time().min(TIME).as_millis() as u64));
    intent.manifest.iter_mut().for_each(|manifest| manifest.needs = Needs::default());
    let mut params = asked.params;
    let item = params.remove("item").map(|path| {
        let path = WorkPath::new(path).map_err(|cause| usage(cause, "name a workspace path"))?;
        anyhow::Ok(FileDigest { sha256: Digest::of_file(&root.layout.workspace.join(&path))?, path })
    });
    let occasion = Occasion { params, file: item.transpose()?, ..Cause::Request.into() };
    let due = Due::sample(&intent, occasion, &dry_run.recorder.state, &dry_run.context.clock.local());
    due.map_err(|cause| usage(cause, "values go after the connector's name, as NAME=VALUE"))
}
