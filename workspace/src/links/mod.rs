//! Links between notes: which file one leads to, and how to keep it leading there when files move.

mod mend;
mod parse;

use std::collections::BTreeMap;

use mdos_ledger::WorkPath;

pub use mend::{Mended, Moves};

use crate::glob::composed;
use crate::layout::Layout;
use crate::settings::Settings;
use crate::walk::{Visited, Walk};

/// The files of a workspace, by their names in lower case, since Obsidian ignores case in a link.
#[derive(Clone, Default)]
pub struct FileIndex(BTreeMap<String, Vec<WorkPath>>);

fn folded(text: &str) -> String {
    composed(text).to_lowercase()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The target of `[[Target#Heading|words]]`. `None` if `text` is not such a link.
pub fn wiki_target(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("[[")?.strip_suffix("]]").filter(|inside| !inside.contains(['[', ']']))?;
    inside.split(['|', '#']).next().map(str::trim).filter(|target| !target.is_empty())
}

/// `target` as a path from the top of the workspace, if it is read from the folder of `note`.
fn relative_to(note: &WorkPath, target: &str) -> Option<String> {
    let mut parts: Vec<_> = note.as_str().split('/').collect();
    parts.pop();
    for part in target.split('/') {
        match part {
            ".." => drop(parts.pop()?),
            "." => {}
            "" => return None,
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

impl FileIndex {
    pub fn of(layout: &Layout, settings: &Settings) -> Self {
        let mut index = Self::default();
        Walk { layout, ignore: &settings.ignore, skips: &|_| false }.run(&mut |path, visited| {
            if let (Visited::File, Ok(path)) = (visited, WorkPath::below(&layout.workspace, path)) {
                index.add(path);
            }
        });
        index
    }

    pub fn add(&mut self, path: WorkPath) {
        let namesakes = self.0.entry(folded(file_name(path.as_str()))).or_default();
        if !namesakes.contains(&path) {
            namesakes.push(path);
        }
    }

    pub fn remove(&mut self, path: &WorkPath) {
        self.0.entry(folded(file_name(path.as_str()))).or_default().retain(|known| known != path);
    }

    pub fn paths(&self) -> impl Iterator<Item = &WorkPath> {
        self.0.values().flatten()
    }

    /// The files whose paths end in `target`, with or without `.md`. One whose whole path it is hides the others.
    pub fn candidates(&self, target: &str) -> Vec<&WorkPath> {
        let target = folded(target.trim_start_matches('/'));
        for wanted in [format!("{target}.md"), target] {
            let namesakes = self.0.get(file_name(&wanted)).into_iter().flatten();
            let (whole, mut others): (Vec<_>, Vec<_>) = namesakes.partition(|path| folded(path.as_str()) == wanted);
            others.retain(|path| folded(path.as_str()).ends_with(&format!("/{wanted}")));
            if let Some(found) = [whole, others].into_iter().find(|found| !found.is_empty()) {
                return found;
            }
        }
        Vec::new()
    }

    /// The file that `target` names from the folder of `note`.
    fn beside(&self, note: &WorkPath, target: &str) -> Option<&WorkPath> {
        let path = relative_to(note, target)?;
        let depth = |path: &str| path.matches('/').count();
        self.candidates(&path).into_iter().find(|found| depth(found.as_str()) == depth(&path))
    }

    /// The file to which a link in `note` leads: one beside the note, or else the one nearest to the top.
    fn resolve(&self, note: &WorkPath, target: &str) -> Option<&WorkPath> {
        let nearest = || self.candidates(target).into_iter().min_by_key(|path| (path.as_str().len(), *path));
        self.beside(note, target).or_else(nearest)
    }
}
