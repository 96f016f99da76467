//! Writes a new intent from the template, or the intents of a recipe.

mod recipes;

use std::collections::BTreeMap;

use anyhow::Result;
use mdos_ledger::{IntentId, WorkPath};
use mdos_workspace::policy::TABLE_HEAD;
use mdos_workspace::scan::{Workspace, is_note};
use serde::Serialize;

pub use recipes::{RECIPES, Recipe};

use super::files::write_new;
use super::lookup::scan_workspace;
use crate::observe::presence;
use crate::root::{Root, usage};

const TEMPLATE: &str = include_str!("../../starter/new.md");

#[derive(Serialize)]
pub struct NewIntent {
    pub intent: IntentId,
    pub source: WorkPath,
    /// The further intents of a recipe.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<WorkPath>,
    /// The policy rows that a recipe needs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<String>,
    /// The file to which those rows were written, if they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<WorkPath>,
}

pub struct FromRecipe<'a> {
    pub name: &'a str,
    pub values: BTreeMap<String, String>,
    /// Write the policy rows too.
    pub allow: bool,
}

impl NewIntent {
    pub fn policy_table(&self) -> String {
        TABLE_HEAD.to_owned() + &self.rows.join("\n")
    }
}

/// `name` is the new intent's id, or a path in the workspace.
pub fn new(root: &Root, name: &str, from: Option<&FromRecipe<'_>>) -> Result<NewIntent> {
    let refuse =
        |cause: &str| usage(format!("`{name}` cannot name an intent: {cause}"), "try a name such as `weekly-digest`");
    let file = if is_note(name.as_ref()) { name.to_owned() } else { format!("{name}.md") };
    let source = WorkPath::new(if name.contains('/') { file } else { format!("intents/{file}") }).map_err(refuse)?;
    let id = id_of(&source).map_err(refuse)?;
    if root.layout.workspace.join(&source).starts_with(&root.layout.policies) {
        return Err(refuse("files in policies/ are read as policy, not as intents"));
    }
    presence::require(root)?;
    let workspace = scan_workspace(root);
    // The name lands in YAML, in a path and in a script, so only its plain characters go into the template.
    let plain_name = id.as_str().replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
    let mut new = NewIntent { intent: id, source: source.clone(), others: Vec::new(), rows: Vec::new(), policy: None };
    let mut files = vec![(source.clone(), TEMPLATE.replace("NAME", &plain_name))];
    if let Some(from) = from {
        let recipe = Recipe::named(from.name)?;
        files = recipe.intents(&source, &plain_name, &from.values)?;
        new.others = files.iter().map(|(path, _)| path.clone()).filter(|path| *path != source).collect();
        new.rows = recipes::rows(root, &workspace, &files)?;
        new.rows.extend(recipe.delete_row(&source));
        for sample in recipe.samples_left(&from.values) {
            root.warn(&format!("it has the sample value {sample}; put your own in its files before it runs"));
        }
    }
    files.iter().try_for_each(|(path, _)| require_free_id(path, &workspace))?;
    if from.is_some_and(|from| from.allow) {
        let policy = WorkPath::new(format!("policies/{plain_name}.md")).map_err(refuse)?;
        files.push((policy.clone(), format!("# What `{plain_name}` may do\n\n{}\n", new.policy_table())));
        new.policy = Some(policy);
    }
    if let Some((taken, _)) = files.iter().find(|(path, _)| root.layout.workspace.join(path).symlink_metadata().is_ok())
    {
        return Err(already_there(taken));
    }
    for (path, text) in &files {
        write_new(&root.layout.workspace.join(path), text)?;
    }
    Ok(new)
}

fn id_of(source: &WorkPath) -> Result<IntentId, &'static str> {
    IntentId::new(source.as_ref().file_stem().unwrap_or_default().to_string_lossy())
}

fn require_free_id(source: &WorkPath, workspace: &Workspace) -> Result<()> {
    let id = id_of(source).map_err(anyhow::Error::msg)?;
    let broken = workspace.broken.iter().find(|broken| broken.id == id).map(|broken| &broken.source);
    workspace.intents.get(&id).map(|intent| &intent.source).or(broken).map_or(Ok(()), |taken| Err(already_there(taken)))
}

fn already_there(path: &WorkPath) -> anyhow::Error {
    usage(format!("{path} is there already"), "choose another name")
}
