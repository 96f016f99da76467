//! `mdos connectors`

use anyhow::Result;
use mdos_ledger::text::plain;
use serde_json::json;

use super::args;
use super::run::pairs;
use crate::app::connectors::{self, ConnectorInfo, Sample, Tool};
use crate::front::exit::Exit;
use crate::front::term::{self, BOLD, DIM};
use crate::root::Root;

pub fn list(root: &Root, json: bool) -> Result<Exit> {
    let rows = connectors::list(root)?;
    let models = root.settings.models.iter();
    if json {
        let models = models.map(
            |(name, model)| json!({"name": name, "api": model.api, "model": model.model, "host": model.url.endpoint()}),
        );
        term::json(&json!({"connectors": rows, "models": models.collect::<Vec<_>>()}));
    } else {
        rows.iter().for_each(print);
        term::print(if models.len() == 0 {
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

fn detail(name: &str, text: &str) {
    term::print(format!("  {:12} {}", plain(name), plain(text)));
}

fn print(row: &ConnectorInfo) {
    let kind = row.kind.unwrap_or("broken");
    let summary = row.error.as_ref().unwrap_or(&row.summary);
    term::print(format!("{BOLD}{}{BOLD:#} {DIM}({kind}){DIM:#}  {}", plain(&row.name), plain(summary)));
    if let Some(((needs, effect), basis)) = row.needs.as_ref().zip(row.effect).zip(row.basis) {
        let needs = if needs.is_empty() { "nothing".to_owned() } else { json!(needs).to_string() };
        term::print(format!("  {DIM}effect {effect}, basis {basis}, needs {}{DIM:#}", plain(&needs)));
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
    term::print("");
}

pub fn test(root: &Root, asked: &args::ConnectorTest, json: bool) -> Result<Exit> {
    let tested = connectors::test(
        root,
        Sample { connector: &asked.name, intent: asked.intent.as_deref(), params: pairs(&asked.params)? },
    )?;
    let ok = tested.checks.iter().all(|check| check.ok);
    if json {
        term::json(&json!({"ok": ok, "connector": asked.name, "intent": tested.source, "checks": tested.checks}));
    } else {
        for result in &tested.checks {
            let (style, word) = if result.ok { (term::GREEN, "passed") } else { (term::RED, "failed") };
            term::print(term::labelled(style, word, result.check, 13, &result.reason.text));
        }
        term::print(format!(
            "It was tried as {}, with no network, secrets or outside paths.",
            plain(tested.source.as_str())
        ));
    }
    Ok(Exit::trouble_if(!ok))
}
