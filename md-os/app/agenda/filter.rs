//! Selects the items that `agenda` lists. An item must match every kind of filter given, and any one value of each.

use std::collections::BTreeMap;

use anyhow::Result;
use mdos_ledger::{IntentId, WorkPath, disk};
use mdos_workspace::agenda::{Item, MAX_NOTE_BYTES, projects_of_note};
use mdos_workspace::glob::{Glob, composed, escape};

use crate::root::{Root, usage};

#[derive(Default)]
pub struct Criteria {
    /// Also the items that are ticked or cancelled.
    pub all: bool,
    pub project: Vec<String>,
    /// Notes, folders and globs.
    pub path: Vec<String>,
    pub tag: Vec<String>,
}

pub struct Filter<'a> {
    root: &'a Root,
    paths: Vec<Glob>,
    tags: Vec<String>,
    projects: Vec<String>,
    /// A cache of the projects that each note's front matter names.
    of_notes: BTreeMap<WorkPath, Vec<String>>,
}

fn folded(text: &str) -> String {
    composed(text.trim_start_matches('#')).to_lowercase()
}

impl<'a> Filter<'a> {
    pub fn new(root: &'a Root, criteria: &Criteria) -> Result<Self> {
        let workspace = &root.layout.workspace;
        let glob = |text: &String| {
            // Shell completion gives paths relative to the current folder, so try that after the workspace.
            let found = [workspace.join(text), std::path::absolute(text)?]
                .into_iter()
                .find_map(|path| Some(escape(path.strip_prefix(workspace).ok().filter(|_| path.exists())?.to_str()?)));
            Glob::new(found.as_ref().unwrap_or(text))
                .map_err(|cause| usage(format!("`{text}` is not a glob: {cause}"), "name a note or a folder"))
        };
        let fold = |texts: &[String]| texts.iter().map(|text| folded(text)).collect();
        let paths = criteria.path.iter().map(glob).collect::<Result<_>>()?;
        Ok(Self {
            root,
            paths,
            tags: fold(&criteria.tag),
            projects: fold(&criteria.project),
            of_notes: BTreeMap::new(),
        })
    }

    /// `of_intent` is the project of the intent that the item calls.
    pub fn admits(&mut self, item: &Item, of_intent: Option<&IntentId>) -> bool {
        let has_tag =
            |wanted: &String| item.fields.tags.iter().any(|tag| (folded(tag) + "/").starts_with(&format!("{wanted}/")));
        (self.paths.is_empty() || self.paths.iter().any(|glob| glob.matches_at_or_above(item.note.as_str())))
            && (self.tags.is_empty() || self.tags.iter().any(has_tag))
            && (self.projects.is_empty() || self.is_of_project(item, of_intent))
    }

    fn is_of_project(&mut self, item: &Item, of_intent: Option<&IntentId>) -> bool {
        let of_note = self.of_notes.entry(item.note.clone()).or_insert_with(|| {
            projects_of_note(
                &disk::read(&self.root.layout.workspace.join(&item.note), MAX_NOTE_BYTES).unwrap_or_default(),
            )
        });
        let mut projects =
            item.fields.projects().chain(of_note.iter().map(String::as_str)).chain(of_intent.map(IntentId::as_str));
        projects.any(|project| self.projects.contains(&folded(project)))
    }
}
