//! The agenda: every checkbox of the workspace, and what those that opt in ask for.

mod boxes;
mod call;
mod comments;
mod entries;
mod fields;
mod item;
mod marks;
mod note_date;
mod outline;
mod parsed_note;
mod plugin_dates;
mod recurrence;
mod result;
mod tick;
mod timing;
mod unread;
mod vault;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::civil::Date;
use mdos_ledger::IntentId;
use mdos_ledger::event::Reading;
use mdos_ledger::occasion::{Checkbox, ItemKey};
use mdos_ledger::state::Readings;

pub use call::{Given, identity};
pub use entries::{AgendaEntry, Group, entries};
pub use fields::{Fields, Priority};
pub use item::{Item, Signature, items, requests_in};
pub use marks::Field;
pub use note_date::day_in_path;
pub use parsed_note::ParsedNote;
pub use unread::malformed_requests;
pub use vault::Vault;

use crate::Diagnostic;
use crate::diagnostic::fault;
use crate::intent::{Broken, Intent};

pub const MAX_NOTE_BYTES: u64 = 32 << 20;

#[derive(Debug, Default)]
pub struct Agenda {
    /// By note, then by line.
    pub items: Vec<Arc<Item>>,
    pub vault: Arc<Vault>,
    /// Some note could not be read.
    pub is_partial: bool,
    /// The open items that call each intent.
    pub calls: BTreeMap<IntentId, Vec<Call>>,
    /// Open items that opt in, and cannot run as they are written.
    pub invalid: Vec<Invalid>,
    /// The invalid items that match no `handles` phrase.
    pub unmatched: Vec<Arc<Item>>,
    lines: BTreeMap<(IntentId, ItemKey), Lines>,
    /// For each `🆔`, an item that has it, preferring an open one.
    ids: BTreeMap<String, Arc<Item>>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub item: Arc<Item>,
    pub given: Given,
    pub checkbox: Checkbox,
}

#[derive(Debug)]
pub struct Invalid {
    pub item: Arc<Item>,
    /// The intent that the item calls, if that is known.
    pub intent: Option<IntentId>,
    pub diagnostic: Diagnostic,
}

/// The lines of a note that share one item identity.
#[derive(Debug, Default)]
pub struct Lines {
    /// The numbers of the open lines.
    pub open: Vec<usize>,
    pub closed: u32,
}

type Intents = BTreeMap<IntentId, Arc<Intent>>;

impl Agenda {
    pub fn lines(&self, intent: &IntentId, key: &ItemKey) -> &Lines {
        static NONE: Lines = Lines { open: Vec::new(), closed: 0 };
        self.lines.get(&(intent.clone(), key.clone())).unwrap_or(&NONE)
    }

    pub fn all_calls(&self) -> impl Iterator<Item = (&IntentId, &Call)> {
        self.calls.iter().flat_map(|(intent, calls)| calls.iter().map(move |call| (intent, call)))
    }

    pub fn with_id(&self, id: &str) -> Option<&Item> {
        self.ids.get(id).map(|item| &**item)
    }

    /// The ids of items that can never run, because they are in a dependency cycle or depend on one.
    pub fn deadlocked(&self) -> BTreeSet<&str> {
        let is_open = |id: &&String| self.ids.get(*id).is_some_and(|item| item.is_open);
        let mut blockers = BTreeMap::new();
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        for id in self.ids.keys().filter(is_open) {
            let own: Vec<_> = self.ids[id].fields.depends_on.iter().filter(is_open).collect();
            own.iter().for_each(|blocker| waiting.entry(blocker.as_str()).or_default().push(id.as_str()));
            blockers.insert(id.as_str(), own.len());
        }
        let mut free: Vec<_> = blockers.iter().filter(|(_, count)| **count == 0).map(|(id, _)| *id).collect();
        while let Some(id) = free.pop() {
            for next in waiting.remove(id).unwrap_or_default() {
                let count = blockers.entry(next).and_modify(|count| *count -= 1).or_default();
                free.extend((*count == 0).then_some(next));
            }
        }
        blockers.into_iter().filter(|(_, count)| *count > 0).map(|(id, _)| id).collect()
    }

    /// If the ledger knows an item by the label that release c9971ab gives it, keeps that identity, so that the item
    /// keeps its approval, pending tick and history.
    pub(crate) fn keep_former_identities(&mut self, is_known: &dyn Fn(&str) -> bool) {
        for item in self.items.iter_mut().filter(|item| item.fields.is_opted_in()) {
            if let Some(former) = item.as_formerly_read().filter(|former| is_known(&former.label())) {
                *item = Arc::new(former);
            }
        }
    }

    /// Works out what each item calls.
    pub(crate) fn link(&mut self, intents: &Intents, broken: &[Broken], readings: &Readings, today: Date) {
        let by_name = intents.values().map(|intent| (Some(intent.id.as_str().to_lowercase()), intent));
        let by_phrase = intents
            .values()
            .filter(|intent| !intent.contract.handles.is_empty() || !intent.readings.is_empty())
            .map(|intent| (None, intent));
        let mut callable = BTreeMap::<_, Vec<_>>::new();
        by_name.chain(by_phrase).for_each(|(name, intent)| callable.entry(name).or_default().push(intent));

        let mut sound = Vec::new();
        for item in &self.items {
            if let Some(id) = item.fields.id.as_ref().filter(|id| !self.ids.get(*id).is_some_and(|other| other.is_open))
            {
                self.ids.insert(id.clone(), item.clone());
            }
        }
        for item in self.items.iter().filter(|item| item.fields.is_opted_in()) {
            let name = item.fields.run.as_ref().map(|name| crate::glob::composed(name).to_lowercase());
            let candidates = callable.get(&name).into_iter().flatten();
            let mut matches: Vec<_> =
                candidates.filter_map(|intent| Some((&***intent, item.values_for(intent)?))).collect();
            let key = |intent: &Intent, given: &Given| {
                (intent.id.clone(), ItemKey { what: identity(given, &item.fields), note: item.note.clone() })
            };
            for (intent, given) in &matches {
                let lines = self.lines.entry(key(intent, given)).or_default();
                lines.open.extend(item.is_open.then_some(item.line));
                lines.closed += u32::from(!item.is_open);
            }
            if !item.is_open {
                continue;
            }
            if let Some(exact) =
                matches.iter().position(|(intent, _)| item.fields.run.as_deref() == Some(intent.id.as_str()))
            {
                matches = vec![matches.swap_remove(exact)];
            }
            if matches.iter().any(|(intent, _)| !item.is_interpreted(intent)) {
                matches.retain(|(intent, _)| !item.is_interpreted(intent));
            }
            let stray = item.fields.after_ids.as_ref().filter(|word| self.ids.contains_key(*word));
            let stray = stray.map(|id| {
                fault(&(0..item.text.len()), format!("it does not wait for `{id}`"), "put a comma before that id")
            });
            let unclear = item.fields.error.clone().or(item.fields.ambiguity.clone()).or(stray);
            let is_unmatched = unclear.is_none()
                && item.fields.run.is_none()
                && matches.iter().all(|(intent, _)| item.is_interpreted(intent));
            let (intent, mut diagnostic) = match &matches[..] {
                [(intent, given)] => match unclear.or_else(|| item.flaw(intent, given, today)) {
                    Some(fault) => (Some(intent.id.clone()), item.explain(fault)),
                    None => {
                        sound.push((key(intent, given), item.clone(), given.clone()));
                        continue;
                    }
                },
                _ => unmatched(item, &matches, intents, broken),
            };
            if let Some(Reading::None { reason } | Reading::Failed { reason } | Reading::Refused { reason }) =
                readings.get(&item.fields.phrase).filter(|_| is_unmatched).map(|known| &known.reading)
            {
                diagnostic.cause += &format!(", and no model has resolved it ({reason})");
            }
            self.unmatched.extend(is_unmatched.then(|| item.clone()));
            self.invalid.push(Invalid { item: item.clone(), intent, diagnostic });
        }
        sound.into_iter().for_each(|((intent, key), item, given)| self.admit(intent, key, item, given));
        self.invalid.sort_by(|one, other| (&one.item.note, one.item.line).cmp(&(&other.item.note, other.item.line)));
        for calls in self.calls.values_mut() {
            let mut notes = BTreeMap::<_, Vec<_>>::new();
            calls.iter().for_each(|Call { checkbox, .. }| {
                notes.entry(checkbox.key.what).or_default().push(checkbox.key.note.clone())
            });
            for Checkbox { key, also_in, .. } in calls.iter_mut().map(|call| &mut call.checkbox) {
                also_in.extend(
                    notes[&key.what].iter().filter(|note| **note != key.note).take(Checkbox::MAX_ALSO_IN).cloned(),
                );
            }
            calls.sort_by_cached_key(|Call { item, .. }| {
                // Without the extension, a note's name sorts before those of its copies.
                let name = item.note.as_str().rsplit_once('.').map(|(name, _)| name.to_owned());
                (item.fields.priority.unwrap_or(Priority::Normal), item.due_from(today), name, item.line)
            });
        }
    }

    /// Adds a valid item to `calls`. If another open line has the same identity, neither runs, since mdos could not
    /// tell which to tick.
    fn admit(&mut self, intent: IntentId, key: ItemKey, item: Arc<Item>, given: Given) {
        let Lines { open, closed } = self.lines(&intent, &key);
        if let Some(twin) = open.iter().find(|line| **line != item.line) {
            let cause = format!("{}:{twin} asks for the same run", item.note);
            let diagnostic = item.remark(cause, "remove one, or give it another date or parameter");
            return self.invalid.push(Invalid { item, intent: Some(intent), diagnostic });
        }
        let checkbox = Checkbox { key, line: item.line, text: item.label(), closed: *closed, also_in: Vec::new() };
        self.calls.entry(intent).or_default().push(Call { item, given, checkbox });
    }
}

/// The values of `project` in a note's front matter.
pub fn projects_of_note(bytes: &[u8]) -> Vec<String> {
    let node = crate::note::split(&crate::source::lossy(bytes)).ok().and_then(|(node, _)| node);
    let mut pairs = node.iter().flat_map(|node| node.pairs().unwrap_or_default());
    let named = pairs.find(|(key, _)| key.name.eq_ignore_ascii_case("project"));
    named
        .and_then(|(_, node)| node.each(|name| Ok(crate::fields::unlinked(name.text()?).to_owned())).ok())
        .unwrap_or_default()
}

/// Why an item calls no intent, or several.
fn unmatched(
    item: &Item,
    matches: &[(&Intent, Given)],
    intents: &Intents,
    broken: &[Broken],
) -> (Option<IntentId>, Diagnostic) {
    const MAX_NAMED: usize = 10;
    let listed = |names: Vec<String>| {
        names[..names.len().min(MAX_NAMED)].join(", ") + if names.len() > MAX_NAMED { ", …" } else { "" }
    };
    let Some(name) = item.fields.run.as_ref().filter(|_| matches.is_empty()) else {
        let phrases = intents
            .values()
            .flat_map(|intent| intent.contract.handles.texts().map(|phrase| format!("`{phrase}` ({})", intent.id)));
        let named = listed(matches.iter().map(|(intent, _)| format!("`{}`", intent.id)).collect());
        let diagnostic = match (matches, listed(phrases.collect())) {
            ([], phrases) if phrases.is_empty() => item.remark("no intent has `handles`", "name one with `[run:: ID]`"),
            ([], phrases) => item.remark("no intent handles this phrase", format!("use one of {phrases}")),
            _ => item.remark(format!("it fits each of {named}"), "name one with `[run:: ID]`"),
        };
        return (None, diagnostic);
    };
    let diagnostic = match broken.iter().find(|broken| broken.id.as_str().to_lowercase() == name.to_lowercase()) {
        Some(broken) => item.remark(format!("the intent `{name}` is invalid"), format!("correct {}", broken.source)),
        None => {
            let near = crate::nearest(name, intents.keys().map(IntentId::as_str));
            let fix =
                near.map_or("`mdos status` lists the intents".to_owned(), |near| format!("did you mean `{near}`?"));
            item.remark(format!("there is no intent `{name}`"), fix)
        }
    };
    (IntentId::new(name).ok(), diagnostic)
}
