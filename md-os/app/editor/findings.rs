//! The diagnostics of `check` for open files, each with its place in the text and what would fix it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use mdos_ledger::text::split_rows;
use mdos_workspace::policy::Policy;
use mdos_workspace::{Diagnostic, Excerpt, note};

use super::{Depth, Document, Editor, Kind};
use crate::app::allow::{POLICY_FILE, with_rows};
use crate::app::check::Findings;
use crate::app::status;
use crate::cycle::DryRun;

#[derive(Clone, PartialEq)]
pub struct Finding {
    pub span: Range<usize>,
    pub is_error: bool,
    pub message: String,
    pub fix: Option<Fix>,
}

#[derive(Clone, PartialEq)]
pub enum Fix {
    Replace { span: Range<usize>, text: String },
    AddRows(Vec<String>),
}

/// Text to put at the end of a file, in place of `old[from..]`.
pub struct FileEdit {
    pub path: PathBuf,
    /// `None` if the file has to be made.
    pub old: Option<String>,
    pub from: usize,
    pub text: String,
}

impl Editor<'_> {
    /// The findings for each of these open files, in the same order.
    pub fn findings(&self, paths: &[&Path], depth: Depth) -> Vec<Vec<Finding>> {
        let documents: Vec<_> =
            paths.iter().map(|path| self.document(path).filter(|document| self.is_read(document))).collect();
        let names: Vec<_> = documents.iter().flatten().map(|document| document.name.as_str()).collect();
        let Findings { errors, warnings } =
            if names.is_empty() { Findings::default() } else { self.check(&names, depth) };
        let of_document = |document: &Document<'_>| {
            let all = errors.iter().map(|error| (error, true)).chain(warnings.iter().map(|warning| (warning, false)));
            let own = all.filter(|(diagnostic, _)| diagnostic.file == document.name);
            let lines: Vec<_> = note::lines(document.text).collect();
            own.map(|(diagnostic, is_error)| Finding::of(diagnostic, is_error, document.text, &lines)).collect()
        };
        documents.iter().map(|document| document.as_ref().map(of_document).unwrap_or_default()).collect()
    }

    /// A template, or a note in an ignored folder, is not read however it looks.
    fn is_read(&self, document: &Document<'_>) -> bool {
        let is_scanned =
            || self.read_baseline().snapshot.listing.reaches(&document.path, &self.root.layout, &self.root.settings);
        matches!(document.kind, Kind::Settings | Kind::Policy | Kind::Manifest) || document.is_checked() && is_scanned()
    }

    fn check(&self, names: &[&str], depth: Depth) -> Findings {
        let for_each = |cause: String, fix: &str| {
            let others = names.iter().filter(|name| **name != mdos_workspace::settings::FILE_NAME);
            others.map(|name| Diagnostic::new(name, &cause, fix)).collect::<Vec<_>>()
        };
        if let Some(first) = self.settings_faults.first() {
            let cause = format!("this file is not checked while {} has a mistake: {}", first.place(), first.cause);
            return Findings { errors: self.settings_faults.clone(), warnings: for_each(cause, "correct that first") };
        }
        let find = |dry_run: &DryRun<'_>| {
            let rows = status::rows(dry_run);
            let mut found = Findings::of_reading(dry_run, &rows);
            let Findings { errors, warnings } = Findings::of_gate(dry_run, &rows, &|file| names.contains(&file));
            found.errors.extend(errors);
            found.warnings.extend(warnings);
            found
        };
        let focus = names.first().copied().filter(|_| names.len() == 1 && depth == Depth::Quick);
        let mut found = self.with_dry_run(depth, focus, find).unwrap_or_else(|error| Findings {
            warnings: for_each(format!("this file cannot be checked: {error:#}"), "see `mdos check`"),
            ..Findings::default()
        });
        let ledger_error = self.read_baseline().ledger_error.iter();
        found.warnings.extend(
            ledger_error.flat_map(|error| for_each(format!("nothing runs, since {error}"), "see `mdos verify`")),
        );
        found
    }

    /// Where `mdos allow` would add the rows. Unless the editor `can_create` a file, any policy file will do.
    pub fn edit_for_rows(&self, rows: &[String], can_create: bool) -> Option<FileEdit> {
        let layout = &self.root.layout;
        let read = |path: &Path| String::from_utf8(layout.overlay.read(path, u64::from(u32::MAX)).ok()?).ok();
        let usual = layout.workspace.join(POLICY_FILE);
        let is_usable = can_create && !usual.exists() || read(&usual).is_some();
        let path =
            if is_usable { usual } else { Policy::load(layout).files.into_iter().find(|file| read(file).is_some())? };
        let old = read(&path);
        let new = with_rows(old.as_deref().unwrap_or_default(), rows, layout)?;
        let from = old.as_ref().map_or(0, |old| old.trim_end().len());
        Some(FileEdit { path, old, from, text: new[from..].replace("\r\n", "\n") })
    }
}

impl Finding {
    fn of(diagnostic: &Diagnostic, is_error: bool, text: &str, lines: &[(usize, &str)]) -> Self {
        let span = diagnostic
            .excerpt
            .as_deref()
            .and_then(|excerpt| marked(excerpt, lines))
            .unwrap_or_else(|| quoted(diagnostic, text));
        // A long list of rows is cut, and the next check names the rest.
        let (_, mut rows) = split_rows(&diagnostic.fix);
        rows.retain(|row| row.ends_with("` |"));
        let replacement = diagnostic.suggestion().and_then(|(meant, wrong)| {
            let span = wrong.map_or(Some(span.clone()), |wrong| find_word(text, wrong, &span))?;
            Some(Fix::Replace { span, text: meant.to_owned() })
        });
        let fix = if rows.is_empty() { replacement } else { Some(Fix::AddRows(rows)) };
        // The misspelt word says more than the key that it belongs to.
        let span = if let Some(Fix::Replace { span, .. }) = &fix { span.clone() } else { span };
        Self { span, is_error, message: format!("{}; {}", diagnostic.cause, diagnostic.fix), fix }
    }
}

fn marked(excerpt: &Excerpt, lines: &[(usize, &str)]) -> Option<Range<usize>> {
    let &(start, line) = lines.get(excerpt.line.checked_sub(1)?)?;
    // A reader drops a byte order mark before it counts.
    let skipped = excerpt.column - 1 + usize::from(start == 0 && line.starts_with('\u{feff}'));
    let offset = |characters: usize| start + line.char_indices().nth(characters).map_or(line.len(), |(at, _)| at);
    Some(offset(skipped)..offset(skipped.saturating_add(excerpt.length.max(1))))
}

/// For a diagnostic about a whole file: the last thing that it quotes from the front matter, or else the line with `mdos`.
fn quoted(diagnostic: &Diagnostic, text: &str) -> Range<usize> {
    let front = match note::front_matter(text) {
        note::FrontMatter::Closed { yaml, .. } => &text[..yaml.end],
        _ => text,
    };
    let words: Vec<_> = diagnostic.cause.split('`').skip(1).step_by(2).collect();
    let by_word = words.iter().rev().find_map(|word| find_word(front, word, &(0..0)));
    let lines = || note::lines(front).map(|(start, line)| start..start + line.len());
    by_word
        .or_else(|| lines().find(|line| front[line.clone()].starts_with("mdos")))
        .or_else(|| lines().next())
        .unwrap_or_default()
}

/// The last place within `near` at which `word` stands on its own, or else the first after it.
fn find_word(text: &str, word: &str, near: &Range<usize>) -> Option<Range<usize>> {
    let is_part = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let is_word = |place: &Range<usize>| {
        text.get(place.clone()).is_some_and(|found| !found.is_empty() && found.eq_ignore_ascii_case(word))
            && !text[..place.start].ends_with(is_part)
            && !text[place.end..].starts_with(is_part)
    };
    let up_to = |end: usize| (near.start..end).map(|at| at..at + word.len()).filter(move |place| place.end <= end);
    up_to(near.end).rfind(is_word).or_else(|| up_to(text.len()).find(is_word))
}
