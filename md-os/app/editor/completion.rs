//! What can stand at the cursor.

use std::cell::LazyCell;
use std::ops::{Deref, Range};
use std::path::Path;

use mdos_ledger::event::Access;
use mdos_workspace::agenda::{Field, Item};
use mdos_workspace::glob::{composed, escape};
use mdos_workspace::intent::Intent;
use mdos_workspace::manifest::SHELL;
use mdos_workspace::policy::{Capability, Decision, webhook_source};
use mdos_workspace::scan::Workspace;
use mdos_workspace::schedule::NICKNAMES;

use super::cursor::{Cursor, FieldPlace, Place};
use super::keys::Shapes;
use super::yaml_cursor::{WrittenKey, YamlPlace, written_keys};
use super::{Editor, Kind};

pub struct Choice {
    pub label: String,
    pub kind: ChoiceKind,
    pub detail: String,
    /// What is put in place of the word.
    pub text: String,
}

#[derive(Clone, Copy)]
pub enum ChoiceKind {
    Key,
    Value,
    Intent,
}

/// The workspace, which is scanned only if a name from it is needed.
pub(super) type Scanned<'a> = &'a dyn Deref<Target = Workspace>;

fn choice(kind: ChoiceKind, label: impl ToString, detail: impl ToString) -> Choice {
    Choice { label: label.to_string(), kind, detail: detail.to_string(), text: label.to_string() }
}

fn values<T: ToString>(all: impl IntoIterator<Item = T>) -> Vec<Choice> {
    all.into_iter().map(|value| choice(ChoiceKind::Value, value, "")).collect()
}

fn words<T>(all: &[(&str, T)]) -> Vec<Choice> {
    values(all.iter().map(|(word, _)| word))
}

fn intents(workspace: &Workspace) -> Vec<Choice> {
    let valid = workspace.intents.values().map(|intent| choice(ChoiceKind::Intent, &intent.id, &intent.title));
    valid
        .chain(workspace.broken.iter().map(|broken| choice(ChoiceKind::Intent, &broken.id, "It has a mistake")))
        .collect()
}

/// The intent that a checkbox names, or whose phrase it has.
pub(super) fn called<'a>(item: &Item, workspace: &'a Workspace) -> Option<&'a Intent> {
    let named = item.fields.run.as_ref().map(|name| composed(name));
    let mut intents = workspace.intents.values().map(|intent| &**intent);
    intents
        .clone()
        .find(|intent| Some(intent.id.as_str()) == named.as_deref())
        .or_else(|| intents.find(|intent| item.values_for(intent).is_some()))
}

/// Whether the value of the last of these keys is the id of an intent.
pub(super) fn names_intent(kind: Kind, keys: &[String]) -> bool {
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    kind == Kind::Intent && matches!(keys[..], ["on_failure" | "on_recovery"] | ["inputs", "from"])
}

/// Calls `look` with what may stand below `keys`. The keys of `with` are those of the intent's connector.
pub(super) fn with_shapes<T>(
    kind: Kind,
    keys: &[String],
    yaml: &str,
    workspace: Scanned<'_>,
    look: impl FnOnce(&Shapes<'_>) -> T,
) -> T {
    let written = written_keys(yaml);
    let connector = written.iter().find(|key| key.parents.is_empty() && key.name.eq_ignore_ascii_case("connector"));
    let connector = connector.and_then(|key| key.rest.split([' ', '"', '\'']).find(|word| !word.is_empty()));
    let of_with =
        connector.filter(|_| kind == Kind::Intent && keys.first().is_some_and(|key| key == "with")).and_then(|name| {
            let of_manifest = || Some(Shapes::of(workspace.manifests.get(name)?.as_ref().ok()?.with.as_ref()?.json()));
            Shapes::of_built_in_with(&name.to_lowercase()).or_else(of_manifest)
        });
    look(&of_with.map_or_else(|| Shapes::of_file(kind).below(keys), |with| with.below(&keys[1..])))
}

impl Editor<'_> {
    pub(super) fn lazy_scan(&self) -> impl Deref<Target = Workspace> {
        LazyCell::new(|| self.scan())
    }

    /// The choices, and the text that one would replace.
    pub fn complete(&self, path: &Path, at: usize) -> Option<(Range<usize>, Vec<Choice>)> {
        let document = self.document(path)?;
        let Cursor { place, word } = document.cursor(at)?;
        let text = document.text;
        let typed = &text[word.start..at];
        let workspace = &self.lazy_scan();
        let is_new = !text[word.end..].starts_with(':');
        let mut choices = match place {
            Place::Yaml(place, yaml) => {
                if let Some((_, name)) = typed.rsplit_once("${").filter(|(_, name)| !name.contains('}')) {
                    let placeholders = self.placeholders(&written_keys(yaml));
                    return Some((
                        at - name.len()..at,
                        if document.kind == Kind::Intent { placeholders } else { Vec::new() },
                    ));
                }
                let is_quoted = text[..word.start].ends_with(['"', '\'']);
                let mut choices = self.in_yaml(document.kind, &place, yaml, &text[word.clone()], workspace);
                for Choice { kind, text: put, .. } in &mut choices {
                    match kind {
                        ChoiceKind::Key => put.push_str(if is_new { ": " } else { "" }),
                        _ if !is_quoted && put.contains(['@', '*', ':', '#', ',', '[', '{', '!', '&']) => {
                            *put = serde_json::json!(put).to_string()
                        }
                        _ => {}
                    }
                }
                choices
            }
            Place::Cell { column, capability } => {
                let mut choices = self.in_cell(&column, capability, workspace);
                let is_bare = ["source", "scope"].contains(&&*column) && !text[..word.start].ends_with('`');
                choices.iter_mut().filter(|_| is_bare).for_each(|choice| choice.text = format!("`{}`", choice.text));
                choices
            }
            Place::Checkbox { item, field, .. } => {
                let mut choices = in_checkbox(&item, &field, typed, workspace);
                choices
                    .iter_mut()
                    .filter(|_| is_new && matches!(field, FieldPlace::Key))
                    .for_each(|choice| choice.text += ":: ");
                choices
            }
        };
        choices.iter_mut().filter(|_| text[..word.start].ends_with(':')).for_each(|choice| choice.text.insert(0, ' '));
        Some((word, choices))
    }

    fn placeholders(&self, written: &[WrittenKey<'_>]) -> Vec<Choice> {
        let has = |name: &str| written.iter().any(|key| key.parents.is_empty() && key.name.eq_ignore_ascii_case(name));
        let by_trigger =
            [("slot", "schedule"), ("item", "each")].into_iter().filter(|(_, key)| has(key)).map(|(name, _)| name);
        let fixed = ["date", "daily", "weekly", "monthly"].into_iter().chain(by_trigger).map(str::to_owned);
        let params = parameters(written).map(|name| format!("params.{name}"));
        let secrets = self.root.settings.secrets.keys().filter(|_| has("with")).map(|name| format!("secrets.{name}"));
        values(params.chain(fixed).chain(secrets))
    }

    fn in_yaml(&self, kind: Kind, place: &YamlPlace, yaml: &str, word: &str, workspace: Scanned<'_>) -> Vec<Choice> {
        let written = written_keys(yaml);
        let mut choices = with_shapes(kind, &place.keys, yaml, workspace, |shapes| {
            // Each item of a list has the same keys again, so only those at the top are left out once they are written.
            let is_taken = |name: &str| {
                name != word
                    && place.keys.is_empty()
                    && written.iter().any(|key| key.parents.is_empty() && key.name == name)
            };
            let keys = shapes.keys().into_iter().filter(|(name, _)| place.takes_key && !is_taken(name));
            let keys = keys.map(|(name, meaning)| choice(ChoiceKind::Key, name, meaning));
            keys.chain(values(shapes.values().into_iter().filter(|_| place.takes_value))).collect::<Vec<_>>()
        });
        let settings = &self.root.settings;
        let keys: Vec<_> = place.keys.iter().map(String::as_str).collect();
        choices.extend(match (kind, &keys[..]) {
            _ if !place.takes_value => Vec::new(),
            _ if names_intent(kind, &place.keys) => intents(workspace),
            (Kind::Intent, ["connector"]) => self.connectors(workspace),
            (Kind::Intent, ["schedule"]) => {
                let nicknames = NICKNAMES.iter().map(|(name, fields)| choice(ChoiceKind::Value, name, fields));
                nicknames.chain(values(["every 15m", "0 7 * * 1-5"])).collect()
            }
            (Kind::Intent, ["once_per"]) => values(parameters(&written)),
            (_, ["needs", "secrets"] | ["webhook", "secret"] | ["models", _, "key"]) => values(settings.secrets.keys()),
            (_, ["needs", "models"] | ["with", "model"]) | (Kind::Agent, ["model"]) => values(settings.models.keys()),
            (Kind::Agent, ["parent"]) => values(workspace.agents.descriptors().map(|agent| &agent.name)),
            (_, ["timezone"]) => values(jiff::tz::db().available()),
            _ => Vec::new(),
        });
        choices
    }

    fn connectors(&self, workspace: &Workspace) -> Vec<Choice> {
        let built_in =
            self.root.layout.built_ins.iter().map(|known| choice(ChoiceKind::Value, known.name, known.summary));
        let outside = workspace
            .manifests
            .iter()
            .filter(|(_, manifest)| !manifest.as_ref().is_ok_and(|manifest| manifest.server.is_some()));
        let shell = choice(ChoiceKind::Value, SHELL, "Runs the `run` block");
        [shell].into_iter().chain(built_in).chain(values(outside.map(|(name, _)| name))).collect()
    }

    fn in_cell(&self, column: &str, capability: Option<Capability>, workspace: Scanned<'_>) -> Vec<Choice> {
        use Capability::{Connector, Inferred, Memory, Model, Processes, Run, Secret, Unconfined};
        let settings = &self.root.settings;
        match (column, capability) {
            ("decision", _) => words(Decision::WORDS),
            ("capability", _) => {
                Capability::WORDS.iter().map(|(name, known)| choice(ChoiceKind::Value, name, known.meaning())).collect()
            }
            ("source", _) => {
                let intents = workspace.intents.values().map(|intent| intent.source.clone());
                let agents = workspace.agents.descriptors().map(|agent| agent.name.source());
                let notes = workspace.agenda.all_calls().map(|(_, call)| call.item.note.clone());
                let sources: std::collections::BTreeSet<_> =
                    intents.chain(agents).chain(notes).chain([webhook_source()]).collect();
                let usual = ["**", "intents/**", "agent:*"].map(str::to_owned);
                values(sources.iter().map(|source| escape(source.as_str())).chain(usual))
            }
            ("scope", Some(Run | Unconfined | Processes | Inferred)) => intents(workspace),
            ("scope", Some(Connector)) => self.connectors(workspace),
            ("scope", Some(Secret)) => values(settings.secrets.keys()),
            ("scope", Some(Model)) => values(settings.models.keys()),
            ("scope", Some(Memory)) => words(Access::WORDS),
            _ => Vec::new(),
        }
    }
}

/// The intent may be invalid while it is typed, so its parameters are taken from the text.
fn parameters<'a>(written: &[WrittenKey<'a>]) -> impl Iterator<Item = &'a str> {
    written.iter().filter(|key| key.parents == ["params"]).map(|key| key.name)
}

/// In a checkbox that does not opt in, only the start of `[run::` gets an answer.
fn in_checkbox(item: &Item, field: &FieldPlace<'_>, typed: &str, workspace: Scanned<'_>) -> Vec<Choice> {
    let parameters = || called(item, workspace).into_iter().flat_map(|intent| intent.contract.params.fields());
    match field {
        FieldPlace::Value(key) if Field::named(key) == Some(Field::Run) => intents(workspace),
        FieldPlace::Key if !item.fields.is_opted_in() && !typed.is_empty() && "run".starts_with(typed) => {
            vec![choice(ChoiceKind::Key, Field::Run, "The intent that this checkbox calls")]
        }
        _ if !item.fields.is_opted_in() => Vec::new(),
        FieldPlace::Outside => Vec::new(),
        FieldPlace::Value(key) => {
            values(parameters().filter(|known| known.name.eq_ignore_ascii_case(key)).flat_map(|known| known.choices))
        }
        FieldPlace::Key => {
            let is_given =
                |name: &str| name != typed && item.fields.inline.iter().any(|(key, ..)| key.eq_ignore_ascii_case(name));
            let open = parameters().filter(|known| !is_given(known.name));
            let own = open.map(|known| choice(ChoiceKind::Key, known.name, known.description.unwrap_or(&known.hint)));
            own.chain([Field::Due, Field::At, Field::Repeat].map(|field| choice(ChoiceKind::Key, field, ""))).collect()
        }
    }
}
