//! The tools with which a model searches, lists and reads notes, and reads the agenda. They show only the files that
//! the agent's `input` rows allow.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;
use mdos_connectors::built_in::Tool;
use mdos_ledger::event::SourceKind;
use mdos_ledger::text::{clip, count};
use mdos_ledger::{Digest, IntentId, WorkPath};
use mdos_workspace::agenda::{AgendaEntry, Field, Item, Vault, day_in_path, entries};
use mdos_workspace::calendar::Period;
use mdos_workspace::glob::composed;
use mdos_workspace::labelled::Part;
use mdos_workspace::listing::{Listing, NoteFilter};
use mdos_workspace::pack::{self, PackRequest, PackSources};
use mdos_workspace::policy::{Capability, NotAllowed, PolicyRequest, Reader};
use mdos_workspace::scan::{Known, Workspace, scan_listed};
use serde::Deserialize;
use serde_json::{Value as Json, json};

pub const NAMES: [&str; 4] = ["search_notes", "list_notes", "read_note", "read_agenda"];
/// The most text that one lookup gives. `read_note` can go on from where it stopped.
const MAX_BYTES: usize = 16 << 10;
const MAX_LINE_BYTES: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Lookup {
    SearchNotes { query: String },
    ListNotes { folder: Option<String>, from: Option<String>, to: Option<String> },
    ReadNote { path: Option<String>, date: Option<String>, offset: Option<usize> },
    ReadAgenda { done_on: Option<String> },
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("the arguments are not valid: {0}")]
    Arguments(String),
    #[error(transparent)]
    NotAllowed(#[from] NotAllowed),
    #[error("there is no note `{0}` that you may read; `list_notes` names those that there are")]
    NoNote(String),
    #[error("several notes have that name; give one of their paths: {}", clip(&.0.join(", "), MAX_LINE_BYTES))]
    Ambiguous(Vec<String>),
    #[error("there is no note for {0} that you may read")]
    NoDailyNote(Date),
    #[error("`{0}` is not a note or a text that can be read")]
    Unreadable(WorkPath),
}

pub struct Found {
    /// What was read, for the ledger and for the person.
    pub summary: String,
    pub parts: Vec<Part>,
}

pub struct Lookups<'a> {
    pub sources: PackSources<'a>,
    pub reader: &'a Reader<'a>,
    pub today: Date,
}

pub fn tools() -> impl Iterator<Item = Tool> {
    let text = |description: &str| json!({"type": "string", "description": description});
    let day = text("YYYY-MM-DD, today or yesterday");
    let offset = json!({"type": "integer", "description": "To go on in a long note"});
    let forms = [
        ("Finds the passages of the user's notes that have these words.", json!({"query": text("A few words")})),
        (
            "Lists the user's notes. With from or to, only the notes that are named after a day in that range.",
            json!({"folder": text("Default: all"), "from": day, "to": day}),
        ),
        (
            "Reads one of the user's notes by its path, or the daily note of a date.",
            json!({"path": text("Its path or its name"), "date": day, "offset": offset}),
        ),
        ("Lists the user's open tasks, or those that were ticked on a day.", json!({"done_on": day})),
    ];
    NAMES.into_iter().zip(forms).map(|(name, (description, properties))| {
        let required: Vec<_> = properties.get("query").map(|_| "query").into_iter().collect();
        let schema = json!({"type": "object", "properties": properties, "required": required});
        Tool { name: name.into(), description: description.into(), schema }
    })
}

/// The agenda's items that are `wanted`, from the notes that `reader` may see.
pub fn visible_agenda(
    workspace: &Workspace,
    reader: &Reader<'_>,
    today: Date,
    wanted: impl Fn(&Item) -> bool,
) -> Vec<AgendaEntry> {
    let mut visible = BTreeMap::new();
    let mut admits = |item: &Item, _: Option<&IntentId>| {
        wanted(item) && *visible.entry(item.note.clone()).or_insert_with(|| reader.sees(&item.note))
    };
    let (mut items, _) = entries(workspace, today, &mut admits);
    // Replace each error's text, because it may quote notes that the agent cannot see.
    for item in items.iter_mut().filter(|item| item.error.is_some()) {
        item.error = Some("it cannot be used as it is written".to_owned());
    }
    items
}

impl Lookups<'_> {
    pub fn run(&self, name: &str, arguments: &Json) -> Result<Found, LookupError> {
        let mut arguments = if arguments.is_null() { json!({}) } else { arguments.clone() };
        if !arguments.is_object() {
            return Err(LookupError::Arguments("they are not one JSON object".into()));
        }
        // Some models fill in every argument, with an empty text for those that they do not mean.
        arguments.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| *value != ""));
        let lookup = serde_json::from_value(json!({name: arguments}));
        let day = |text: Option<String>| text.map(|text| self.day(&text)).transpose();
        match lookup.map_err(|error| LookupError::Arguments(error.to_string()))? {
            Lookup::SearchNotes { query } => Ok(self.search(&query)),
            Lookup::ListNotes { folder, from, to } => Ok(self.list(folder.as_deref(), day(from)?, day(to)?)),
            Lookup::ReadNote { path: Some(path), offset, .. } => self.read(&[self.named(&path)?], offset),
            Lookup::ReadNote { date: Some(date), offset, .. } => self.read(&self.of_day(self.day(&date)?)?, offset),
            Lookup::ReadNote { .. } => Err(LookupError::Arguments("give `path` or `date`".into())),
            Lookup::ReadAgenda { done_on } => Ok(self.agenda(day(done_on)?)),
        }
    }

    fn day(&self, text: &str) -> Result<Date, LookupError> {
        let day = match text.trim().to_lowercase().as_str() {
            "today" => Ok(self.today),
            "yesterday" => self.today.checked_sub(1.day()),
            "tomorrow" => self.today.checked_add(1.day()),
            _ => text.trim().parse(),
        };
        day.map_err(|_| LookupError::Arguments(format!("`{}` is not a date as YYYY-MM-DD", clip(text, 40))))
    }

    fn visible(&self) -> impl Iterator<Item = WorkPath> {
        self.sources.notes_and_artifacts().map(|(path, _)| path).filter(|path| self.reader.sees(path))
    }

    /// Tells a note's day from its path: by the vault's settings for daily notes, or else by a date in the path.
    fn dating(&self, days: impl Iterator<Item = Date>) -> impl Fn(&WorkPath) -> Option<Date> {
        let calendar = Vault::around(&self.sources.layout.workspace).calendar;
        let daily: BTreeMap<_, _> =
            days.filter_map(|day| Some((calendar.note(Period::Daily, day).ok()?.path, day))).collect();
        move |path| daily.get(path).copied().or_else(|| day_in_path(path))
    }

    fn of_day(&self, day: Date) -> Result<Vec<WorkPath>, LookupError> {
        let day_of = self.dating([day].into_iter());
        let notes: Vec<_> = self.visible().filter(|path| day_of(path) == Some(day)).collect();
        if notes.is_empty() { Err(LookupError::NoDailyNote(day)) } else { Ok(notes) }
    }

    /// The note with this path, or else with this name, as a wiki link gives it.
    fn named(&self, given: &str) -> Result<WorkPath, LookupError> {
        let name = composed(given.trim().trim_start_matches("[[").trim_end_matches("]]").trim_start_matches("./"));
        let endings = [format!("/{name}").to_lowercase(), format!("/{name}.md").to_lowercase()];
        let fits = |path: &WorkPath| {
            let path = format!("/{}", composed(path.as_str())).to_lowercase();
            endings.iter().any(|ending| path.ends_with(ending))
        };
        let mut notes: Vec<_> = self.visible().filter(fits).collect();
        let is_exact = |path: &WorkPath| [&*name, &format!("{name}.md")].contains(&&*composed(path.as_str()));
        if notes.iter().any(is_exact) {
            notes.retain(is_exact);
        }
        if let ([], Ok(path)) = (&notes[..], WorkPath::new(&*name)) {
            // The answer does not depend on whether the file exists, so it gives away no name.
            self.reader.require(&PolicyRequest::new(Capability::Input, path, false))?;
        }
        match &notes[..] {
            [] => Err(LookupError::NoNote(clip(given, 200))),
            [note] => Ok(note.clone()),
            _ => Err(LookupError::Ambiguous(notes.iter().map(WorkPath::to_string).collect())),
        }
    }

    fn search(&self, query: &str) -> Found {
        let from = [SourceKind::Notes, SourceKind::Artifacts];
        let request =
            PackRequest { query, budget: pack::USUAL_TOKENS, from: &from, omits: &|_| false, is_conversation: false };
        let pack = self.sources.pack(self.reader, &request);
        let names: Vec<_> = pack.record.parts.iter().map(ToString::to_string).collect();
        let summary = if names.is_empty() { "found nothing".to_owned() } else { format!("found {}", names.join(", ")) };
        let parts = pack.record.parts.iter().zip(&pack.texts).map(|(excerpt, text)| pack::file_part(excerpt, text));
        Found { summary, parts: parts.collect() }
    }

    fn list(&self, folder: Option<&str>, from: Option<Date>, to: Option<Date>) -> Found {
        const MAX_DAYS: usize = 4000;
        let folder = folder.unwrap_or_default().trim_start_matches("./").trim_matches('/');
        let start = format!("{}/", composed(folder)).to_lowercase();
        let is_inside =
            |path: &WorkPath| matches!(folder, "" | ".") || composed(path.as_str()).to_lowercase().starts_with(&start);
        let range = from.unwrap_or(Date::MIN)..=to.unwrap_or(Date::MAX);
        let last = to.unwrap_or(self.today.max(*range.start()));
        let day_of = self.dating(last.series(-1.day()).take(MAX_DAYS).take_while(|day| range.contains(day)));
        let mut notes: Vec<_> = self.visible().filter(is_inside).map(|path| (day_of(&path), path)).collect();
        notes.retain(|(day, _)| from.or(to).is_none() || day.is_some_and(|day| range.contains(&day)));
        // Undated notes come first and then the latest, so that years of daily notes crowd out only the oldest.
        notes.sort_by_key(|(day, _)| day.map(std::cmp::Reverse));
        as_list(notes.iter().map(|(_, path)| path.to_string()).collect(), "note")
    }

    fn read(&self, notes: &[WorkPath], offset: Option<usize>) -> Result<Found, LookupError> {
        let mut found = Found { summary: "read".to_owned(), parts: Vec::new() };
        let mut room = MAX_BYTES;
        for path in notes {
            let (text, basis) = self.sources.text_of(path).ok_or_else(|| LookupError::Unreadable(path.clone()))?;
            let start = text.floor_char_boundary(offset.unwrap_or_default());
            let end = text.floor_char_boundary(start + room);
            let mut part = Part::new("source", path, &text[start..end]);
            part.labels.push(("basis", basis.to_string()));
            room = room.saturating_sub(end - start);
            found.summary += &format!(" {path} ({})", Digest::of(&text).short());
            if end < text.len() {
                found.summary += &format!(", which goes on at offset {end}");
            }
            found.parts.push(part);
        }
        Ok(found)
    }

    fn agenda(&self, done_on: Option<Date>) -> Found {
        let PackSources { layout, settings, state, .. } = self.sources;
        let listing = Listing::take(layout, settings, NoteFilter::All);
        let workspace =
            scan_listed(listing, layout, settings, self.today, &Known { readings: &state.readings, ..Known::NOTHING });
        let day_of = self.dating(done_on.into_iter());
        let wanted = |item: &Item| match done_on {
            // An item without a date of completion counts for the day of its note.
            Some(day) => {
                let done = item.fields.dates.get(&Field::Done).copied().or_else(|| day_of(&item.note));
                !item.is_open && item.status != '-' && done == Some(day)
            }
            None => item.is_open,
        };
        let line = |entry: AgendaEntry| {
            let day = entry.day.map(|day| format!(" {day}")).unwrap_or_default();
            let when = if entry.open { format!("{}{day}, ", entry.group) } else { String::new() };
            format!("- [{}] {} ({when}in {}:{})", entry.status, entry.text, entry.source, entry.line)
        };
        as_list(visible_agenda(&workspace, self.reader, self.today, wanted).into_iter().map(line).collect(), "item")
    }
}

fn as_list(lines: Vec<String>, noun: &'static str) -> Found {
    let lines: Vec<_> = lines.iter().map(|line| clip(line, MAX_LINE_BYTES)).collect();
    let mut used = 0;
    let fits = |line: &&String| {
        used += line.len() + 1;
        used <= MAX_BYTES
    };
    let shown = lines.iter().take_while(fits).count();
    let rest = if shown < lines.len() { format!(", of which the first {shown} are shown") } else { String::new() };
    let part = Part::new("list", noun, lines[..shown].join("\n"));
    Found { summary: format!("listed {}{rest}", count(lines.len(), noun)), parts: vec![part] }
}
