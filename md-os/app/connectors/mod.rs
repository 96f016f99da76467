//! Lists the connectors, with their settings.

mod test;

use anyhow::Result;
use mdos_ledger::Digest;
use mdos_ledger::event::{Basis, Effect};
use mdos_ledger::state::State;
use mdos_workspace::intent::Needs;
use mdos_workspace::manifest::{Manifest, SHELL};
use mdos_workspace::scan::manifests;
use serde::Serialize;
use serde_json::Value as Json;

pub use test::{Sample, test};

use crate::root::Root;

#[derive(Default, Serialize)]
pub struct ConnectorInfo {
    pub name: String,
    /// `built-in`, `outside` or `mcp`; null for one that cannot be read.
    pub kind: Option<&'static str>,
    pub summary: String,
    pub settings: Vec<Setting>,
    pub needs: Option<Needs>,
    pub effect: Option<Effect>,
    pub basis: Option<Basis>,
    pub tools: Vec<Tool>,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Setting {
    pub name: String,
    pub meaning: String,
}

#[derive(Serialize)]
pub struct Tool {
    pub name: String,
    pub sha256: Digest,
    pub changed: bool,
}

pub fn list(root: &Root) -> Result<Vec<ConnectorInfo>> {
    let state = State::load(&root.layout.ledger)?.0;
    let built_in = |name: &str, summary: &str, settings: &[(&str, &str)]| ConnectorInfo {
        name: name.into(),
        kind: Some("built-in"),
        summary: summary.into(),
        settings: settings
            .iter()
            .map(|&(name, meaning)| Setting { name: name.into(), meaning: meaning.into() })
            .collect(),
        ..ConnectorInfo::default()
    };
    let mut rows = vec![built_in(SHELL, "Runs the intent's `run` block", &[])];
    rows.extend(root.layout.built_ins.iter().map(|known| built_in(known.name, known.summary, known.settings)));
    for (name, manifest) in manifests(&root.layout, &mut Vec::new()) {
        rows.push(match manifest {
            Ok(manifest) => declared(name, manifest, &state),
            Err(faults) => {
                ConnectorInfo { name, error: faults.first().map(ToString::to_string), ..ConnectorInfo::default() }
            }
        });
    }
    Ok(rows)
}

fn declared(name: String, manifest: Manifest, state: &State) -> ConnectorInfo {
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
    ConnectorInfo {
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
