//! What the word at the cursor means, and where it is defined.

use std::ops::Range;
use std::path::{Path, PathBuf};

use mdos_ledger::state::WorkStatus;
use mdos_ledger::{IntentId, WorkPath};
use mdos_reports::markdown::{code, message, text};
use mdos_workspace::glob::composed;
use mdos_workspace::policy::Capability;
use mdos_workspace::scan::Workspace;
use mdos_workspace::{unlinked, word};

use super::completion::{called, names_intent, with_shapes};
use super::cursor::{Cursor, FieldPlace, Place};
use super::{Depth, Document, Editor, Kind};
use crate::app::status::{self, StatusRow};
use crate::cycle::DryRun;

const DECISIONS: &str = "`deny` beats `ask`, `ask` beats `allow`, and what no row matches is denied.";

/// The id and the file of the intent, valid or not, that `name` means.
fn find_intent(workspace: &Workspace, is_it: impl Fn(&IntentId, &WorkPath) -> bool) -> Option<(&IntentId, &WorkPath)> {
    let valid = workspace.intents.values().map(|intent| (&intent.id, &intent.source));
    valid
        .chain(workspace.broken.iter().map(|broken| (&broken.id, &broken.source)))
        .find(|(id, source)| is_it(id, source))
}

impl Cursor<'_> {
    fn may_name_intent(&self, kind: Kind) -> bool {
        match &self.place {
            Place::Yaml(place, _) => place.takes_value && names_intent(kind, &place.keys),
            Place::Cell { column, capability } => {
                column == "source"
                    || column == "scope"
                        && matches!(capability, Some(Capability::Run | Capability::Unconfined | Capability::Processes))
            }
            Place::Checkbox { item, .. } => item.fields.is_opted_in(),
        }
    }

    fn named_intent<'w>(
        &self,
        document: &Document<'_>,
        workspace: &'w Workspace,
    ) -> Option<(&'w IntentId, &'w WorkPath)> {
        let name = match &self.place {
            Place::Checkbox { item, .. } => match called(item, workspace) {
                Some(intent) => return Some((&intent.id, &intent.source)),
                None => item.fields.run.as_deref()?,
            },
            _ => document.text[self.word.clone()].trim_start_matches("[["),
        };
        let link = format!("[[{name}]]");
        find_intent(workspace, |id, source| {
            [id.as_str(), source.as_str()].iter().any(|own| *own == name || *own == composed(unlinked(&link)))
        })
    }
}

impl Editor<'_> {
    pub fn definition(&self, path: &Path, at: usize) -> Option<PathBuf> {
        let document = self.document(path)?;
        let cursor = document.cursor(at)?;
        let layout = &self.root.layout;
        match &cursor.place {
            Place::Yaml(place, _) if place.keys == ["connector"] || place.keys == ["with", "server"] => {
                let manifest = layout.connectors.join(format!("{}.md", &document.text[cursor.word.clone()]));
                manifest.is_file().then_some(manifest)
            }
            _ if cursor.may_name_intent(document.kind) => {
                cursor.named_intent(&document, &self.scan()).map(|(_, source)| layout.workspace.join(source))
            }
            _ => None,
        }
    }

    /// Markdown, and the word that it is about.
    pub fn hover(&self, path: &Path, at: usize) -> Option<(Range<usize>, String)> {
        let document = self.document(path)?;
        let cursor = document.cursor(at)?;
        let written = &document.text[cursor.word.clone()];
        let about = |look: &dyn Fn(&DryRun<'_>, &[StatusRow]) -> Vec<String>| {
            self.with_dry_run(Depth::Quick, None, |dry_run| look(dry_run, &status::rows(dry_run))).unwrap_or_default()
        };
        let paragraphs = match &cursor.place {
            Place::Checkbox { item, field: FieldPlace::Key, .. } if item.fields.is_opted_in() && written != "run" => {
                let workspace = self.scan();
                let known = called(item, &workspace)?.contract.params.fields().find(|known| known.name == written)?;
                let need = if known.is_required { "It must be given" } else { "It may be left out" };
                [format!("{}: {}. {need}.", code(known.name), text(&known.hint))]
                    .into_iter()
                    .chain(known.description.map(text))
                    .collect()
            }
            place if cursor.may_name_intent(document.kind) => about(&|dry_run, rows| {
                let named = cursor.named_intent(&document, &dry_run.scan.workspace);
                let is_own = |row: &&StatusRow| {
                    matches!(place, Place::Checkbox { line, .. } if row.line == Some(*line))
                        && row.source.as_ref().is_some_and(|note| note.as_str() == document.name)
                };
                let of_item = rows
                    .iter()
                    .find(is_own)
                    .map(|row| format!("This checkbox is {}: {}", code(&row.state.to_string()), message(&row.reason)));
                named.into_iter().flat_map(|(id, _)| about_intent(id, dry_run, rows)).chain(of_item).collect()
            }),
            Place::Yaml(place, yaml) => {
                let is_key = place.takes_key && document.text[cursor.word.end..].starts_with(':');
                let keys: Vec<_> = place.keys.iter().cloned().chain(is_key.then(|| written.to_lowercase())).collect();
                let workspace = &self.lazy_scan();
                let meaning = |keys: &[String]| {
                    with_shapes(document.kind, keys, yaml, workspace, |shapes| shapes.meaning().map(message))
                };
                let whole_file = || super::keys::Shapes::of_file(document.kind).below(&keys).meaning().map(message);
                let meaning = whole_file()
                    .or_else(|| meaning(&keys))
                    .filter(|_| !keys.is_empty() && (is_key || place.takes_value))?;
                let mut paragraphs = vec![format!("{}: {meaning}", code(&keys.join(".")))];
                if document.kind == Kind::Intent && matches!(&*keys.join("."), "mdos" | "id" | "when" | "schedule") {
                    paragraphs.extend(about(&|dry_run, rows| {
                        let own = find_intent(&dry_run.scan.workspace, |_, source| source.as_str() == document.name);
                        own.into_iter().flat_map(|(id, _)| about_intent(id, dry_run, rows)).collect()
                    }));
                }
                paragraphs
            }
            Place::Cell { column, .. } if column == "decision" => vec![DECISIONS.to_owned()],
            Place::Cell { column, .. } if column == "capability" => {
                let capability = word(written, Capability::WORDS).ok()?;
                vec![format!("`{capability}`: {}.", capability.meaning())]
            }
            _ => Vec::new(),
        };
        (!paragraphs.is_empty()).then(|| (cursor.word, paragraphs.join("\n\n")))
    }
}

fn about_intent(id: &IntentId, dry_run: &DryRun<'_>, rows: &[StatusRow]) -> Vec<String> {
    let Some(row) = rows.iter().find(|row| row.intent.as_ref() == Some(id) && row.line.is_none()) else {
        return Vec::new();
    };
    let title =
        dry_run.scan.workspace.intents.get(id).map(|intent| &intent.title).filter(|title| *title != id.as_str());
    let title = title.map(|title| format!(" ({})", text(title))).unwrap_or_default();
    let mut paragraphs =
        vec![format!("{}{title} is {}: {}", code(id.as_str()), code(&row.state.to_string()), message(&row.reason))];
    if let Some(last) = dry_run.recorder.state.intents.get(id).and_then(|record| record.last_run.as_ref()) {
        let at = last.updated.to_zoned_datetime(dry_run.context.clock.zone.clone()).strftime("%a %Y-%m-%d %H:%M %Z");
        let WorkStatus { state, reason, .. } = last.into();
        let reason = if row.reason.starts_with(&reason) { String::new() } else { format!(": {}", message(&reason)) };
        paragraphs.push(format!("Its last run ended `{state}` on {at}{reason}"));
    }
    let upcoming: Vec<_> = row.upcoming.iter().map(|time| format!("- {time}")).collect();
    paragraphs.extend((!upcoming.is_empty()).then(|| format!("Next runs:\n\n{}", upcoming.join("\n"))));
    paragraphs
}
