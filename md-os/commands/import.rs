//! `mdos import`

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use mdos_ledger::text::{count, plain};
use mdos_workspace::crontab;
use serde_json::json;

use super::init::write_new;
use crate::exit::{Exit, usage};
use crate::root::Root;
use crate::term::{self, Finding};

const MAX_CRONTAB_BYTES: u64 = 1 << 20;
const TABLE: &str = "| Decision | Source | Capability | Scope |\n|---|---|---|---|";
const ROW: &str = "| allow | `intents/cron-*.md` | connector | `shell` |";

pub fn crontab(root: &Root, file: &Path, json: bool) -> Result<Exit> {
    let (name, mut bytes) = (file.display().to_string(), Vec::new());
    let source = std::fs::File::open(if name == "-" { Path::new("/dev/stdin") } else { file });
    let read = source.and_then(|source| source.take(MAX_CRONTAB_BYTES + 1).read_to_end(&mut bytes));
    if read
        .map_err(|error| usage(format!("cannot read {name}: {error}"), "try `crontab -l | mdos import crontab -`"))?
        as u64
        > MAX_CRONTAB_BYTES
    {
        return Err(usage(format!("{name} is larger than 1 MiB"), "split it"));
    }
    let import = crontab::import(&name, &bytes)?;
    let mut rows = Vec::new();
    for intent in &import.intents {
        let source = format!("intents/{}.md", intent.id);
        let created = write_new(&root.layout.workspace.join(&source), &intent.text)?;
        if !json {
            term::say(plain(&format!("{name}:{}: {} {source}", intent.line, if created { "wrote" } else { "kept" })));
        }
        rows.push(json!({"intent": intent.id, "source": source, "line": intent.line, "created": created}));
    }
    if json {
        let diagnostics: Vec<_> = import.losses.iter().map(Finding::warning).collect();
        term::json(
            &json!({"intents": rows, "policy": Vec::from_iter(rows.first().map(|_| ROW)), "diagnostics": diagnostics}),
        );
        return Ok(Exit::Fine);
    }
    import.losses.iter().for_each(|loss| term::say(format!("\n{}", loss.render_warning())));
    term::say(format!(
        "\nImported {}, switched off. Unlike under cron, each has no network and a `budget.time`.",
        count(rows.len(), "job")
    ));
    if !rows.is_empty() {
        term::say(format!(
            "They need this under policies/, and a row for each of the `needs` that you add:\n\n{TABLE}\n{ROW}"
        ));
    }
    Ok(Exit::Fine)
}
