//! Links between notes: which file one leads to, and how to keep it leading there when files move.

mod mend;
mod parse;

use std::collections::{BTreeMap, BTreeSet};

use mdos_ledger::WorkPath;

pub use mend::{Mended, Moves};

use crate::glob::composed;
use crate::layout::Layout;
use crate::settings::Settings;
use crate::walk::{Visited, Walk};

/// The files of a workspace. Paths are compared in lower case, since Obsidian ignores case in a link.
#[derive(Clone, Default)]
pub struct FileIndex {
    by_path: BTreeMap<String, Namesakes>,
    /// `a/b/c.md` is under `b/c.md` and `c.md`.
    by_ending: BTreeMap<String, Namesakes>,
}

/// Files with the length of their paths, so that the one nearest to the top comes first.
type Namesakes = BTreeSet<(usize, WorkPath)>;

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
                index.add(&path);
            }
        });
        index
    }

    /// Calls `change` with each set that `path` belongs in.
    fn update(&mut self, path: &WorkPath, change: impl Fn(&mut Namesakes, (usize, WorkPath)) -> bool) {
        let whole = folded(path.as_str());
        let entry = || (path.as_str().len(), path.clone());
        for (slash, _) in whole.match_indices('/') {
            change(self.by_ending.entry(whole[slash + 1..].to_owned()).or_default(), entry());
        }
        change(self.by_path.entry(whole).or_default(), entry());
    }

    pub fn add(&mut self, path: &WorkPath) {
        self.update(path, Namesakes::insert);
    }

    pub fn remove(&mut self, path: &WorkPath) {
        self.update(path, |namesakes, entry| namesakes.remove(&entry));
    }

    pub fn paths(&self) -> impl Iterator<Item = &WorkPath> {
        self.by_path.values().flatten().map(|(_, path)| path)
    }

    /// The files whose paths end in `target`, with or without `.md`. One whose whole path it is hides the others.
    pub fn candidates(&self, target: &str) -> impl Iterator<Item = &WorkPath> + use<'_> {
        Self::first_in(&[&self.by_path, &self.by_ending], target)
    }

    fn first_in<'a>(
        maps: &[&'a BTreeMap<String, Namesakes>],
        target: &str,
    ) -> impl Iterator<Item = &'a WorkPath> + use<'a> {
        let target = folded(target.trim_start_matches('/'));
        let spellings = [format!("{target}.md"), target];
        let mut sets = spellings.iter().flat_map(|wanted| maps.iter().filter_map(move |map| map.get(wanted)));
        sets.find(|found| !found.is_empty()).into_iter().flatten().map(|(_, path)| path)
    }

    /// The file that `target` names from the folder of `note`.
    fn beside(&self, note: &WorkPath, target: &str) -> Option<&WorkPath> {
        Self::first_in(&[&self.by_path], &relative_to(note, target)?).next()
    }

    /// The file to which a link in `note` leads: one beside the note, or else the one nearest to the top.
    fn resolve(&self, note: &WorkPath, target: &str) -> Option<&WorkPath> {
        self.beside(note, target).or_else(|| self.candidates(target).next())
    }
}
