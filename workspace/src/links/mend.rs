//! Rewrites the links that moving files would break, in the style in which each was written.

use std::collections::{BTreeMap, BTreeSet};

use mdos_ledger::WorkPath;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::parse::{Link, Style, candidates, code_spans};
use super::{FileIndex, file_name, folded};
use crate::encoding::Decoded;

/// What would end or confuse a Markdown link.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#').add(b'(').add(b')').add(b'<').add(b'>');

/// The files of a workspace before and after some of them move.
pub struct Moves {
    before: FileIndex,
    after: FileIndex,
    new_paths: BTreeMap<WorkPath, WorkPath>,
    old_paths: BTreeMap<WorkPath, WorkPath>,
    deleted: BTreeSet<WorkPath>,
    /// The old and new file names. Only a link that ends in one can break, unless its own note has moved.
    names: BTreeSet<String>,
}

pub struct Mended {
    /// The note with its links rewritten.
    pub bytes: Vec<u8>,
    /// The targets, as they were written, of the links that the moves break.
    pub broken: Vec<String>,
    /// Those of `broken` that cannot be rewritten, since their file is deleted or no wiki link can spell its new name.
    pub unmendable: Vec<String>,
}

fn stem(path: &str) -> String {
    folded(file_name(path)).trim_end_matches(".md").to_owned()
}

impl Moves {
    /// `new_paths` has the new path of each file that moves.
    pub fn new(before: FileIndex, new_paths: BTreeMap<WorkPath, WorkPath>, deleted: BTreeSet<WorkPath>) -> Self {
        let mut after = before.clone();
        new_paths.keys().chain(&deleted).for_each(|old| after.remove(old));
        new_paths.values().for_each(|new| after.add(new));
        let names =
            new_paths.keys().chain(new_paths.values()).chain(&deleted).map(|path| stem(path.as_str())).collect();
        let old_paths = new_paths.iter().map(|(old, new)| (new.clone(), old.clone())).collect();
        Self { before, after, new_paths, old_paths, deleted, names }
    }

    /// The files as they are after the moves.
    pub fn paths(&self) -> impl Iterator<Item = &WorkPath> {
        self.after.paths()
    }

    pub fn old_path<'a>(&'a self, path: &'a WorkPath) -> &'a WorkPath {
        self.old_paths.get(path).unwrap_or(path)
    }

    /// `note` is the note's path after the moves. `None` if they break none of its links.
    pub fn mend(&self, note: &WorkPath, bytes: &[u8]) -> Option<Mended> {
        let decoded = Decoded::new(bytes);
        let former = self.old_path(note);
        let mut links = candidates(&decoded.text);
        links.retain(|link| former != note || self.names.contains(&stem(&link.target)));
        let with_file = |link: Link| {
            let file = self.before.resolve(former, &link.target)?;
            let file = self.new_paths.get(file).unwrap_or(file);
            // Outside Obsidian, a Markdown link is only ever read from its note's folder.
            let is_relative = link.style != Style::Wiki && self.before.beside(former, &link.target).is_some();
            let now = if is_relative {
                self.after.beside(note, &link.target)
            } else {
                self.after.resolve(note, &link.target)
            };
            (now != Some(file)).then_some((link, file, is_relative))
        };
        let broken: Vec<_> = links.into_iter().filter_map(with_file).collect();
        let code = if broken.is_empty() { Vec::new() } else { code_spans(&decoded.text) };
        let mut mended = Mended { bytes: Vec::new(), broken: Vec::new(), unmendable: Vec::new() };
        let mut edits: Vec<(std::ops::Range<usize>, String)> = Vec::new();
        for (link, file, is_relative) in broken {
            let is_code = code.get(code.partition_point(|span| span.end <= link.span.start));
            let is_overlapping = edits.last().is_some_and(|(last, _)| last.end > link.span.start);
            if is_code.is_some_and(|span| span.contains(&link.span.start)) || is_overlapping {
                continue;
            }
            match self.spell(note, file, &link, is_relative).filter(|_| !self.deleted.contains(file)) {
                Some(target) => edits.push((link.span, target)),
                None => mended.unmendable.push(link.target.clone()),
            }
            mended.broken.push(link.target);
        }
        let whole = 0..decoded.text.len();
        mended.bytes = decoded.with(whole.clone(), &decoded.edited(whole, &edits));
        (!mended.broken.is_empty()).then_some(mended)
    }

    /// How `note` must write `link` for it to lead to `file`.
    fn spell(&self, note: &WorkPath, file: &WorkPath, link: &Link, is_relative: bool) -> Option<String> {
        let name = file_name(file.as_str());
        let is_unique = || self.after.candidates(name).nth(1).is_none() && self.after.resolve(note, name) == Some(file);
        let path = match link.target.contains('/') {
            _ if is_relative => path_from(note, file),
            false if is_unique() => name.to_owned(),
            _ => file.to_string(),
        };
        let path =
            if folded(&link.target).ends_with(".md") { &path } else { path.strip_suffix(".md").unwrap_or(&path) };
        match link.style {
            Style::Wiki if path.contains(['[', ']', '|', '#', '^', '\n']) => None,
            Style::Wiki => Some(path.to_owned()),
            Style::Bracketed if !path.contains(['<', '>', '%', '#', '\n']) => Some(path.to_owned()),
            Style::Markdown | Style::Bracketed => Some(encoded(path)),
        }
    }
}

/// Letters outside ASCII stay as they are, as Obsidian writes them.
fn encoded(path: &str) -> String {
    let encode =
        |c: char| if c.is_ascii() { utf8_percent_encode(&c.to_string(), ENCODED).to_string() } else { c.into() };
    path.chars().map(encode).collect()
}

/// The path of `file` from the folder of `note`.
fn path_from(note: &WorkPath, file: &WorkPath) -> String {
    let folders: Vec<_> = note.as_str().split('/').collect();
    let folders = &folders[..folders.len() - 1];
    let shared = folders.iter().zip(file.as_str().split('/')).take_while(|(one, other)| *one == other).count();
    let up = std::iter::repeat_n("..", folders.len() - shared);
    up.chain(file.as_str().split('/').skip(shared)).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_follows_its_file_in_its_own_style() {
        let path = |text: &str| WorkPath::new(text).unwrap();
        let mut files = FileIndex::default();
        for file in ["in/Old.md", "in/Same.md", "in/pic.png", "in/n.md", "Twin.md", "in/Lone.md"] {
            files.add(&path(file));
        }
        let moved = [("in/Old.md", "done/New one.md"), ("in/Same.md", "done/Same.md"), ("in/Lone.md", "done/Twin.md")];
        let moves = Moves::new(files, moved.map(|(old, new)| (path(old), path(new))).into(), BTreeSet::new());
        for (note, before, after) in [
            ("in/n.md", "[[Old]] ![[old#H|words]]", "[[New one]] ![[New one#H|words]]"),
            ("in/n.md", "| [[in/Old\\|x]] |", "| [[done/New one\\|x]] |"),
            ("in/n.md", "[a](Old.md#h) [b](<Old.md>)", "[a](../done/New%20one.md#h) [b](<../done/New one.md>)"),
            (
                "in/n.md",
                "[a](in/Old.md \"t\")\n\n[r]: Old.md",
                "[a](done/New%20one.md \"t\")\n\n[r]: ../done/New%20one.md",
            ),
            ("in/n.md", "[[Lone]]", "[[done/Twin]]"),
            ("done/Same.md", "![](pic.png) [[n]]", "![](../in/pic.png) [[n]]"),
            ("in/n.md", "[[Same]] [[Nowhere]] `[[Old]]`\n```\n[[Old]]\n```\n[x](https://a.example/Old.md)", ""),
        ] {
            let mended = moves.mend(&path(note), before.as_bytes()).map(|mended| mended.bytes).unwrap_or_default();
            assert_eq!(String::from_utf8(mended).unwrap(), after, "{before}");
        }
    }
}
