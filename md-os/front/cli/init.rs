//! `mdos init` and `mdos new`

use std::path::Path;

use anyhow::Result;
use mdos_ledger::text::{count, plain, shell_word};
use serde_json::json;

use super::args;
use crate::app::init::{self, Initialised};
use crate::app::new::FromRecipe;
use crate::app::{self, cycle_options};
use crate::cycle::{Audience, CycleOptions, Summary};
use crate::front::exit::Exit;
use crate::front::json::OutcomeJson;
use crate::front::term::{self, BOLD};
use crate::root::{Root, shutdown};

pub fn init(base: Option<&Path>, arguments: &args::Init, json: bool) -> Result<Exit> {
    let named = base.unwrap_or(Path::new("")).join(&arguments.dir);
    let Initialised { root, is_new, created, warnings } =
        init::init(&named, arguments.workspace.as_deref(), term::notify)?;
    if !json {
        let what = if is_new { "Made the root" } else { "Kept the root" };
        term::print(format!(
            "{what} {BOLD}{}{BOLD:#}, and wrote {}.\n",
            plain(&named.to_string_lossy()),
            count(created.len(), "file")
        ));
    }
    warnings.iter().for_each(|warning| term::warn(warning));
    let mut summary = Summary::default();
    if arguments.run {
        shutdown::listen(|| ())?;
        let options = |root: &Root| CycleOptions {
            audience: Audience::Operator,
            progress: term::progress(json),
            ..cycle_options(root)
        };
        summary = app::run_once::run_once(&root, None, options)?.unwrap_or_default();
    }
    summary.notify_errors(&root);
    if json {
        let workspace = root.layout.workspace.to_string_lossy();
        term::json(
            &json!({"root": root.layout.root, "workspace": workspace, "created": created, "outcomes": OutcomeJson::list(&summary.outcomes)}),
        );
    } else {
        print_next_steps(&named, &root, &summary);
    }
    Ok(Exit::trouble_if(summary.has_trouble()))
}

fn print_next_steps(named: &Path, root: &Root, summary: &Summary) {
    let place = |path: &Path| {
        path.strip_prefix(&root.layout.root).map_or(path.to_owned(), |below| named.join(below)).display().to_string()
    };
    let mdos = format!("mdos -C {}", shell_word(&named.to_string_lossy()));
    let mut lines = vec![
        ("The jobs", place(&root.layout.workspace.join("intents"))),
        ("What they may do", place(&root.layout.policies)),
    ];
    lines.extend(root.layout.status_note.as_ref().map(|note| ("Their status", place(note) + ", after the first run")));
    if summary.outcomes.is_empty() {
        lines.push(("Run them", format!("{mdos} run-once")));
    } else {
        term::print("");
        lines.push(("What they made", place(&root.layout.workspace.join("out"))));
        lines.push(("What happened", place(&root.layout.reports.join("README.md"))));
        lines.push(("Their state now", format!("{mdos} status")));
    }
    lines.iter().for_each(|(label, text)| term::print(format!("{BOLD}{label:>17}{BOLD:#}  {}", plain(text))));
}

pub fn new(root: &Root, arguments: &args::New, json: bool) -> Result<Exit> {
    let values = super::run::pairs(&arguments.values)?;
    let recipe = arguments.from.as_deref().map(|name| FromRecipe { name, values, allow: arguments.allow });
    let new = app::new::new(root, &arguments.name, recipe.as_ref())?;
    let show = |path| root.layout.show(&root.layout.workspace.join(path));
    let files: Vec<_> = [&new.source].into_iter().chain(&new.others).chain(&new.policy).map(show).collect();
    let files = files.join(", ");
    if json {
        term::json(&new);
    } else if recipe.is_none() {
        term::print(plain(&format!("Wrote {files}. Edit it, then: mdos run {}", shell_word(new.intent.as_str()))));
    } else {
        let rows =
            if new.policy.is_some() { "It may do this:" } else { "It runs once a file in policies/ has these rows:" };
        term::print(plain(&format!("Wrote {files}. {rows}")) + "\n");
        new.policy_table().lines().for_each(|row| term::print(plain(row)));
    }
    Ok(Exit::Success)
}
