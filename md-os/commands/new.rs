//! `mdos new`

use anyhow::Result;
use mdos_ledger::text::{plain, shell_word};
use mdos_ledger::{IntentId, WorkPath};
use mdos_workspace::scan::{Known, is_note, scan};
use serde_json::json;

use super::init::write_new;
use crate::exit::{Exit, usage};
use crate::root::Root;
use crate::{presence, term};

const TEMPLATE: &str = include_str!("../starter/new.md");

pub fn new(root: &Root, name: &str, json: bool) -> Result<Exit> {
    let refuse =
        |cause: &str| usage(format!("`{name}` cannot name an intent: {cause}"), "try a name such as `weekly-digest`");
    let file = if is_note(name.as_ref()) { name.to_owned() } else { format!("{name}.md") };
    let source = WorkPath::new(if name.contains('/') { file } else { format!("intents/{file}") }).map_err(refuse)?;
    let id = IntentId::new(source.as_ref().file_stem().unwrap_or_default().to_string_lossy()).map_err(refuse)?;
    let path = root.layout.workspace.join(&source);
    if path.starts_with(&root.layout.policies) {
        return Err(refuse("policies/ holds only policy"));
    }
    presence::require(root)?;
    let workspace = scan(&root.layout, &root.settings, root.clock(None).local().date(), &Known::GLANCE);
    let broken = workspace.broken.iter().find(|broken| broken.id == id).map(|broken| &broken.source);
    let taken = workspace.intents.get(&id).map(|intent| &intent.source).or(broken);
    // The name lands in YAML, in a path and in a script, so only its plain characters go into the template.
    let plain_name = id.as_str().replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
    if taken.is_some() || !write_new(&path, &TEMPLATE.replace("NAME", &plain_name))? {
        return Err(usage(format!("{} is there already", taken.unwrap_or(&source)), "choose another name"));
    }
    if json {
        term::json(&json!({"intent": id, "source": source}));
    } else {
        term::say(plain(&format!(
            "Wrote {}. Edit it, then: mdos run {}",
            root.layout.show(&path),
            shell_word(id.as_str())
        )));
    }
    Ok(Exit::Fine)
}
