//! `mdos connectors test`

use std::time::Duration;

use anyhow::{Result, anyhow};
use mdos_connectors::warden::Wardens;
use mdos_ledger::event::{Amount, FileDigest};
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::budget::Limit;
use mdos_workspace::intent::{Intent, Needs};
use mdos_workspace::manifest::{Manifest, built_in};
use serde_json::json;

use crate::cli::ConnectorTest;
use crate::commands::request::pairs;
use crate::commands::wait_for_lock;
use crate::cycle::{self, Cycle, Rehearsal, Setting};
use crate::exit::{Exit, usage};
use crate::plan::Due;
use crate::root::Root;
use crate::{attempt, halt, term};

/// For each run, so that a connector which hangs is found out while a person still waits.
const TIME: Duration = Duration::from_secs(20);

pub fn test(root: &Root, asked: &ConnectorTest, json: bool) -> Result<Exit> {
    let (lock, setting) = (wait_for_lock(root)?, Setting::new(root, None, None));
    let rehearsal = cycle::rehearse(&setting)?;
    let due = sample(&setting, &rehearsal, asked)?;
    let cycle = Cycle::unrecorded(&setting, &lock, rehearsal.recorder);
    halt::listen(|| ())?;
    let findings = attempt::trial(&cycle, &due, &mut Wardens::default());
    let findings = findings.map_err(|cause| anyhow!("`{}` cannot be tried: {cause}", asked.name))?;
    let ok = findings.iter().all(|finding| finding.ok);
    if json {
        term::json(&json!({"ok": ok, "connector": asked.name, "intent": due.intent.source, "checks": findings}));
    } else {
        for finding in &findings {
            let (style, word) = if finding.ok { (term::GREEN, "passed") } else { (term::RED, "failed") };
            term::say(term::labelled(style, word, finding.check, 13, &finding.reason));
        }
        let source = mdos_ledger::text::plain(due.intent.source.as_str());
        term::say(format!("It was tried as {source}, with no network, secrets or outside paths."));
    }
    Ok(Exit::trouble_if(!ok))
}

/// An operation of an intent that uses the connector, or else of a bare one, with all its grants taken away.
fn sample(setting: &Setting<'_>, rehearsal: &Rehearsal, asked: &ConnectorTest) -> Result<Due> {
    let (root, workspace, name) = (setting.root, &rehearsal.survey.workspace, &asked.name);
    let listed = "`mdos connectors` lists them";
    match workspace.manifests.get(name) {
        _ if built_in(name).is_some() => {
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
        Some(Ok(_)) => {}
    }
    let is_wanted = |intent: &&Intent| {
        intent.contract.connector == *name && asked.intent.as_ref().is_none_or(|id| intent.id.as_str() == id)
    };
    let mut intent = match (workspace.intents.values().map(|intent| &**intent).find(is_wanted), &asked.intent) {
        (Some(intent), _) => intent.clone(),
        (None, Some(id)) => return Err(usage(format!("no valid intent `{id}` uses `{name}`"), "see `mdos check`")),
        (None, None) => {
            let path = WorkPath::new(format!("intents/{name}.md")).map_err(|cause| anyhow!(cause))?;
            let keys = json!({"mdos": "intent", "connector": name, "outputs": ["out/test.txt"]});
            let imagined = workspace.imagine(
                (&root.layout, &root.settings),
                &|_| false,
                &path,
                &format!("---\n{keys}\n---\nA test.\n"),
            );
            let fix = "write an intent that uses it, and that is taken as the sample";
            imagined.map_err(|broken| usage(broken.diagnostics[0].cause.clone(), fix))?
        }
    };
    let contract = &mut intent.contract;
    contract.needs = Needs::default();
    contract.budget.0.insert(Limit::Time, Amount::whole(contract.budget.time().min(TIME).as_millis() as u64));
    intent.manifest.iter_mut().for_each(|manifest| manifest.needs = Needs::default());
    let mut params = pairs(&asked.params)?;
    let item = params.remove("item").map(|path| {
        let path = WorkPath::new(path).map_err(|cause| usage(cause, "name a workspace path"))?;
        anyhow::Ok(FileDigest { sha256: Digest::of_file(&root.layout.workspace.join(&path))?, path })
    });
    let occasion = Occasion { params, file: item.transpose()?, ..Cause::Request.into() };
    let due = Due::sample(&intent, occasion, &rehearsal.recorder.state, &setting.clock);
    due.map_err(|cause| usage(cause, "values go after the connector's name, as NAME=VALUE"))
}
