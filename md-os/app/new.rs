//! Writes a new intent from a template.

use anyhow::Result;
use mdos_ledger::{IntentId, WorkPath};
use mdos_workspace::scan::{Known, is_note, scan};
use serde::Serialize;

use super::files::write_new;
use crate::observe::presence;
use crate::root::{Root, usage};

const TEMPLATE: &str = include_str!("../starter/new.md");

#[derive(Serialize)]
pub struct NewIntent {
    pub intent: IntentId,
    pub source: WorkPath,
}

/// `name` is the new intent's id, or a path in the workspace.
pub fn new(root: &Root, name: &str) -> Result<NewIntent> {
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
    let workspace = scan(&root.layout, &root.settings, root.clock(None).local().date(), &Known::NOTHING);
    let broken = workspace.broken.iter().find(|broken| broken.id == id).map(|broken| &broken.source);
    let taken = workspace.intents.get(&id).map(|intent| &intent.source).or(broken);
    // The name lands in YAML, in a path and in a script, so only its plain characters go into the template.
    let plain_name = id.as_str().replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
    if taken.is_some() || !write_new(&path, &TEMPLATE.replace("NAME", &plain_name))? {
        return Err(usage(format!("{} is there already", taken.unwrap_or(&source)), "choose another name"));
    }
    Ok(NewIntent { intent: id, source })
}
