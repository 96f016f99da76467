//! `mdos connectors`

mod test;

use anyhow::Result;
use mdos_ledger::Digest;
use mdos_ledger::event::{Basis, Effect};
use mdos_ledger::state::State;
use mdos_ledger::text::plain;
use mdos_workspace::built_in::Name;
use mdos_workspace::intent::Needs;
use mdos_workspace::manifest::{Manifest, SHELL};
use mdos_workspace::scan::manifests;
use serde::Serialize;
use serde_json::{Value as Json, json};

pub use test::test;

use crate::exit::Exit;
use crate::root::Root;
use crate::term::{self, BOLD, DIM};

#[derive(Default, Serialize)]
struct Row {
    name: String,
    /// `built-in`, `outside` or `mcp`; null for one that cannot be read.
    kind: Option<&'static str>,
    summary: String,
    settings: Vec<Setting>,
    needs: Option<Needs>,
    effect: Option<Effect>,
    basis: Option<Basis>,
    tools: Vec<Tool>,
    error: Option<String>,
}

#[derive(Serialize)]
struct Setting {
    name: String,
    meaning: String,
}

#[derive(Serialize)]
struct Tool {
    name: String,
    sha256: Digest,
    changed: bool,
}

pub fn list(root: &Root, json: bool) -> Result<Exit> {
    let state = State::load(&root.layout.ledger)?.0;
    let built_in = |name: &str, summary: &str, settings: &[(&str, &str)]| Row {
        name: name.into(),
        kind: Some("built-in"),
        summary: summary.into(),
        settings: settings
            .iter()
            .map(|&(name, meaning)| Setting { name: name.into(), meaning: meaning.into() })
            .collect(),
        ..Row::default()
    };
    let mut rows = vec![built_in(SHELL, "Runs the intent's `run` block", &[])];
    rows.extend(Name::WORDS.iter().map(|(word, name)| built_in(word, name.summary(), name.settings())));
    for (name, manifest) in manifests(&root.layout, &mut Vec::new()) {
        rows.push(match manifest {
            Ok(manifest) => declared(name, manifest, &state),
            Err(faults) => Row { name, error: faults.first().map(ToString::to_string), ..Row::default() },
        });
    }
    let models = root.settings.models.iter();
    if json {
        let models = models.map(
            |(name, model)| json!({"name": name, "api": model.api, "model": model.model, "host": model.url.endpoint()}),
        );
        term::json(&json!({"connectors": rows, "models": models.collect::<Vec<_>>()}));
    } else {
        rows.iter().for_each(print);
        term::say(if models.len() == 0 {
            "No model is configured.".to_owned()
        } else {
            format!("{BOLD}Models{BOLD:#}")
        });
        for (name, model) in models {
            detail(name, &format!("{} at {}, by the `{}` API", model.model, model.url.origin(), model.api));
        }
    }
    Ok(Exit::trouble_if(rows.iter().any(|row| row.error.is_some())))
}

fn declared(name: String, manifest: Manifest, state: &State) -> Row {
    let schema = manifest.with.as_ref().map_or(&Json::Null, |schema| schema.json());
    let required: Vec<_> = schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str).collect();
    let described = schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let names: std::collections::BTreeSet<_> = described.chain(required.iter().copied()).collect();
    let setting = |name: &str| {
        let part = &schema["properties"][name];
        let facts =
            [part["description"].as_str(), part["type"].as_str(), required.contains(&name).then_some("required")];
        Setting { name: name.into(), meaning: facts.into_iter().flatten().collect::<Vec<_>>().join("; ") }
    };
    let tools = state.tools.of(&name).map(|pin| Tool {
        name: pin.pinned.tool.clone(),
        sha256: pin.pinned.sha256,
        changed: pin.offered.is_some(),
    });
    Row {
        kind: Some(if manifest.server.is_some() { "mcp" } else { "outside" }),
        summary: if manifest.command.is_empty() { "Over HTTP".to_owned() } else { manifest.command.join(" ") },
        settings: names.into_iter().map(setting).collect(),
        effect: Some(manifest.effect()),
        basis: Some(manifest.basis),
        tools: tools.collect(),
        needs: Some(manifest.needs),
        error: None,
        name,
    }
}

fn detail(name: &str, text: &str) {
    term::say(format!("  {:12} {}", plain(name), plain(text)));
}

fn print(row: &Row) {
    let (kind, summary) = (row.kind.unwrap_or("broken"), row.error.as_ref().unwrap_or(&row.summary));
    term::say(format!("{BOLD}{}{BOLD:#} {DIM}({kind}){DIM:#}  {}", plain(&row.name), plain(summary)));
    if let Some(((needs, effect), basis)) = row.needs.as_ref().zip(row.effect).zip(row.basis) {
        let needs = if needs.is_empty() { "nothing".to_owned() } else { json!(needs).to_string() };
        term::say(format!("  {DIM}effect {effect}, basis {basis}, needs {}{DIM:#}", plain(&needs)));
    }
    row.settings.iter().for_each(|setting| detail(&setting.name, &setting.meaning));
    for Tool { name, sha256, changed } in &row.tools {
        detail(
            name,
            &format!(
                "pinned as {}{}",
                sha256.short(),
                if *changed { "; it has changed since, and is held" } else { "" }
            ),
        );
    }
    term::say("");
}
