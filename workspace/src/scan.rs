//! Reads the intents and checkboxes of a workspace. A scan never fails: files that cannot be used are reported.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use jiff::civil::Date;
use mdos_ledger::event::Reading;
use mdos_ledger::state::Readings;
use mdos_ledger::{Digest, IntentId, WorkPath, disk, parallel};

use crate::Diagnostic;
use crate::agenda::{self, Agenda, MAX_NOTE_BYTES, Vault};
use crate::agents::{self, Agents};
use crate::copies::{is_conflict_copy, possible_originals};
use crate::intent::{self, Broken, Context, Contract, Intent};
use crate::layout::Layout;
use crate::links::{FileIndex, wiki_target};
use crate::listing::{Listing, Note, NoteFilter, Relevance};
use crate::manifest::{Manifest, Manifests, built_in_names};
use crate::note::{self, FrontMatter};
use crate::policy::Policy;
use crate::settings::Settings;
use crate::source::{MAX_FILE_BYTES, Source, lossy, unreadable};

/// Most notes show within this many bytes that they are no intent.
const PEEK_BYTES: usize = 4096;

/// A workspace at one moment.
#[derive(Debug, Default)]
pub struct Workspace {
    pub intents: BTreeMap<IntentId, Arc<Intent>>,
    /// The same intents, each after those that it takes inputs from.
    pub order: Vec<IntentId>,
    pub broken: Vec<Broken>,
    pub manifests: Manifests,
    pub agenda: Agenda,
    pub agents: Agents,
    pub policy: Policy,
    /// The targets of the links that bring in notes from elsewhere.
    pub linked: BTreeSet<PathBuf>,
    /// The files that intents name as schemas, whether or not they exist.
    pub schema_files: Vec<WorkPath>,
    /// The workspace folder is missing or not mounted, so this scan is empty.
    pub is_absent: bool,
    /// Other files that cannot be used.
    pub problems: Vec<Diagnostic>,
    /// See [`Listing::signature`].
    pub signature: Option<Digest>,
}

/// What one note holds.
#[derive(Default)]
struct Content {
    problems: Vec<Diagnostic>,
    items: Vec<agenda::Item>,
    intent: Option<Result<Intent, Broken>>,
    descriptor: Option<(WorkPath, Source)>,
}

/// What the ledger knows.
pub struct Known<'a> {
    /// Whether the ledger has this contract as valid, so that its schemas need not be compiled again.
    pub has_contract: &'a (dyn Fn(Digest) -> bool + Sync),
    /// Whether the ledger has an agenda item with this label.
    pub has_label: &'a dyn Fn(&str) -> bool,
    pub readings: &'a Readings,
}

impl Known<'_> {
    /// For a scan that runs nothing, and so needs no schema checked.
    pub const NOTHING: Known<'static> =
        Known { has_contract: &|_| true, has_label: &|_| false, readings: &Readings::new() };
}

pub fn scan(layout: &Layout, settings: &Settings, today: Date, known: &Known<'_>) -> Workspace {
    scan_listed(Listing::take(layout, settings, NoteFilter::Work), layout, settings, today, known)
}

pub fn scan_listed(
    listing: Listing,
    layout: &Layout,
    settings: &Settings,
    today: Date,
    known: &Known<'_>,
) -> Workspace {
    let listing = listing.with_overlay(layout, settings);
    let mut workspace = Workspace { policy: Policy::load(layout), ..Workspace::default() };
    let manifests = manifests(layout, &mut workspace.problems);
    let schema_files = Mutex::new(Vec::new());
    let note_schema = |schema: &WorkPath| {
        schema_files.lock().unwrap_or_else(PoisonError::into_inner).push(schema.clone());
        true
    };
    let context =
        Context { is_known: known.has_contract, may_read: &note_schema, ..Context::new(layout, settings, &manifests) };
    workspace.signature = listing.signature();
    let is_missing = layout.is_workspace_chosen() && !layout.workspace.is_dir();
    workspace.problems.extend(is_missing.then(|| missing_workspace(layout)));
    workspace.problems.extend(listing.vault.fault.clone());
    workspace.agenda.vault = Arc::new(listing.vault);
    listing.unreadable.iter().for_each(|(path, error)| workspace.miss(path, error, &context));
    let (work, ids): (Vec<_>, Vec<_>) = listing.notes.into_iter().partition(|note| note.relevance == Relevance::Work);
    let found = workspace.take_notes(&work, &context);
    let waits = |fields: &agenda::Fields| !fields.depends_on.is_empty() || fields.after_ids.is_some();
    if workspace.agenda.items.iter().any(|item| item.asks() && waits(&item.fields)) {
        workspace.take_notes(&ids, &context);
    }
    workspace.linked = listing.linked.into_iter().filter(|real| real.is_dir() || is_note(real)).collect();
    workspace.manifests = manifests;
    workspace.schema_files = schema_files.into_inner().unwrap_or_else(PoisonError::into_inner);
    workspace.problems.extend(workspace.agents.loops());
    let readings = Some(known.readings).filter(|_| settings.resolve_items.is_some()).unwrap_or(Known::NOTHING.readings);
    workspace.admit(found);
    workspace.mark_copies();
    workspace.add_vault_paths(|| listing.files.get_or_init(|| FileIndex::of(layout, settings)));
    for (phrase, interpretation) in readings {
        if let Reading::Chosen { intent, params } = &interpretation.reading
            && let Some(intent) = workspace.intents.get_mut(intent)
        {
            Arc::make_mut(intent).readings.insert(phrase.clone(), params.clone());
        }
    }
    workspace.link(layout);
    workspace.agenda.items.sort_by(|one, other| one.note.cmp(&other.note));
    workspace.agenda.keep_former_identities(known.has_label);
    workspace.agenda.link(&workspace.intents, &workspace.broken, readings, today);
    workspace
}

pub fn missing_workspace(layout: &Layout) -> Diagnostic {
    let fix = "mount it, or correct `workspace` in mdos.yaml";
    Diagnostic::new(layout.show(&layout.workspace), "the workspace is not there", fix)
}

/// Reads a file that the scan did not take for an intent as if it were one, to say what it lacks.
pub fn examine(layout: &Layout, settings: &Settings, path: &Path, name: &str) -> Vec<Diagnostic> {
    let source = match Source::read(&layout.overlay, path, name) {
        Ok(source) if note::addresses_mdos(&source.text) => source,
        Ok(source) => {
            let fix = "an intent starts with a `---` line, then `mdos: intent`";
            return vec![source.explain(crate::diagnostic::fault(&(0..0), "this file is not an intent", fix))];
        }
        Err(diagnostic) => return vec![diagnostic],
    };
    let manifests = manifests(layout, &mut Vec::new());
    let context = Context::new(layout, settings, &manifests);
    match WorkPath::below(path.parent().unwrap_or(path), path) {
        Ok(file) => {
            intent::read(&file, Ok(source), &context).err().map(|broken| broken.diagnostics).unwrap_or_default()
        }
        Err(cause) => vec![Diagnostic::new(name, cause, "rename it")],
    }
}

impl Workspace {
    fn miss(&mut self, path: &Path, error: &io::Error, context: &Context<'_>) {
        let below = path.strip_prefix(context.workspace).ok().filter(|below| *below != Path::new(""));
        self.problems.push(unreadable(&below.unwrap_or(path).to_string_lossy(), error));
        self.agenda.is_partial = true;
    }

    /// Reads `notes`, adding their items, descriptors and problems to the workspace. Returns their intents.
    fn take_notes(&mut self, notes: &[Note], context: &Context<'_>) -> Vec<Result<Intent, Broken>> {
        let vault = self.agenda.vault.clone();
        let mut found = Vec::new();
        for (note, read) in notes.iter().zip(parallel::map(notes, |note| Content::read(&note.path, &vault, context))) {
            let read = disk::optional(read).inspect_err(|error| self.miss(&note.path, error, context));
            let Content { problems, items, intent, descriptor } = read.ok().flatten().unwrap_or_default();
            self.problems.extend(problems);
            self.problems.extend(
                descriptor.into_iter().flat_map(|(path, source)| self.agents.add(&path, &source, context.models)),
            );
            self.agenda.items.extend(items.into_iter().map(Arc::new));
            found.extend(intent);
        }
        found
    }

    /// Tells each intent where the periodic notes are, and where its `[[links]]` lead.
    fn add_vault_paths<'a>(&mut self, files: impl Fn() -> &'a FileIndex) {
        for intent in self.intents.values_mut().map(Arc::make_mut) {
            intent.vault.calendar = self.agenda.vault.calendar.clone();
            let Contract { inputs, edits, .. } = &intent.contract;
            for glob in [inputs, edits].into_iter().flat_map(|globs| globs.include.iter().chain(&globs.exclude)) {
                if let Some(target) = wiki_target(glob.as_str()) {
                    let mut found: Vec<_> = files().candidates(target).cloned().collect();
                    found.sort();
                    intent.vault.links.insert(glob.as_str().to_owned(), found);
                }
            }
        }
    }

    /// Sets `copy_of` on each intent that is named like a copy of another. Unless the suffix is a number or "copy", the
    /// two must also have the same `behaviour` digest.
    fn mark_copies(&mut self) {
        let behaviours: BTreeMap<_, _> =
            self.intents.values().map(|intent| (intent.source.to_string(), intent.behaviour)).collect();
        for intent in self.intents.values_mut() {
            let is_original = |(path, is_usual): &(String, bool)| {
                behaviours.get(path).is_some_and(|behaviour| *is_usual || *behaviour == intent.behaviour)
            };
            if let Some((original, _)) = possible_originals(&intent.source).into_iter().find(is_original) {
                Arc::make_mut(intent).copy_of = WorkPath::new(original).ok();
            }
        }
    }

    /// Sorts intents into `intents` and `broken`. All that share an id are broken.
    fn admit(&mut self, found: Vec<Result<Intent, Broken>>) {
        let names = |one: &Result<Intent, Broken>| match one {
            Ok(Intent { id, source, .. }) | Err(Broken { id, source, .. }) => (id.clone(), source.clone()),
        };
        let mut sources = BTreeMap::<IntentId, Vec<WorkPath>>::new();
        for (id, source) in found.iter().map(names) {
            sources.entry(id).or_default().push(source);
        }
        for one in found {
            let (id, source) = names(&one);
            match (sources[&id].iter().find(|other| **other != source), one) {
                (None, Ok(intent)) => drop(self.intents.insert(id, Arc::new(intent))),
                (None, Err(broken)) => self.broken.push(broken),
                (Some(other), one) => {
                    let cause = format!("the id `{id}` is also that of {other}");
                    let mut diagnostics = vec![Diagnostic::new(&source, cause, "rename one, or give it another `id`")];
                    diagnostics.extend(one.err().into_iter().flat_map(|broken| broken.diagnostics));
                    self.broken.push(Broken { id, source, diagnostics });
                }
            }
        }
    }
}

impl Content {
    fn read(path: &Path, vault: &Vault, context: &Context<'_>) -> io::Result<Self> {
        let mut bytes = context.overlay.read(path, MAX_NOTE_BYTES)?;
        let mut content = Self::default();
        // UTF-16 without a byte order mark is decoded roughly, only to tell whether the file must be reported.
        let is_unmarked = bytes.starts_with(b"\0") || bytes.get(1) == Some(&0);
        if is_unmarked {
            bytes.retain(|byte| *byte != 0);
        }
        let name = path.strip_prefix(context.workspace).unwrap_or(path).to_string_lossy();
        let is_intent = is_addressed(&bytes);
        let note = WorkPath::below(context.workspace, path);
        let items = match note.clone().or_else(|_| WorkPath::new("?")) {
            Ok(note) if !vault.seems_template(&name) => agenda::items(&note, &bytes, vault),
            _ => Vec::new(),
        };
        let (cause, fix) = match note {
            Err(cause) => (cause, "rename it"),
            _ if is_conflict_copy(Path::new(&*name)) => {
                ("this is a sync tool's conflict copy, so nothing in it runs", "merge it, then delete it")
            }
            _ if is_unmarked => ("the file is not UTF-8 text", "save it as UTF-8"),
            Ok(note) => {
                if !vault.seems_template(&name) {
                    content.problems.extend(agenda::malformed_requests(&note, &bytes, vault));
                }
                match is_intent.then(|| Source::limited(&name, &bytes)) {
                    Some(Ok(source)) if agents::is_descriptor(&source.text) => {
                        content.descriptor = Some((note, source))
                    }
                    source => content.intent = source.map(|source| intent::read(&note, source, context)),
                }
                return Ok(Self { items, ..content });
            }
        };
        if is_intent || items.iter().any(agenda::Item::asks) {
            content.problems.push(Diagnostic::new(name, cause, fix));
        }
        Ok(content)
    }
}

impl Intent {
    /// Whether the intent's file is unchanged since the scan.
    pub fn is_current(&self, layout: &Layout) -> bool {
        let source = Source::read(&layout.overlay, &layout.workspace.join(&self.source), self.source.as_str());
        source.is_ok_and(|source| Digest::of(source.text) == self.source_digest)
    }
}

/// Whether a note is an intent or a descriptor.
pub fn is_addressed(bytes: &[u8]) -> bool {
    let start = |length: usize| lossy(&bytes[..length.min(bytes.len())]);
    match start(PEEK_BYTES) {
        text if bytes.len() > PEEK_BYTES && matches!(note::front_matter(&text), FrontMatter::Unclosed(_)) => {
            note::addresses_mdos(&start(MAX_FILE_BYTES as usize))
        }
        text => note::addresses_mdos(&text),
    }
}

pub fn manifests(layout: &Layout, problems: &mut Vec<Diagnostic>) -> Manifests {
    let paths = disk::list(&layout.connectors).map_err(|error| problems.push(unreadable("connectors", &error)));
    let overlaid = layout.overlay.files_in(&layout.connectors).into_iter();
    let overlaid = overlaid.filter(|path| path.parent() == Some(&layout.connectors));
    let paths: BTreeSet<_> = paths.unwrap_or_default().into_iter().chain(overlaid).collect();
    let mut manifests = BTreeMap::new();
    for path in paths.iter().filter(|path| is_note(path) && !is_hidden(path) && !layout.overlay.hides(path)) {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let file = format!("connectors/{}", path.file_name().unwrap_or_default().display());
        if name.eq_ignore_ascii_case("readme") {
            continue;
        }
        let refuse = |cause: String| Err(vec![Diagnostic::new(&file, cause, "rename the file")]);
        let manifest = match Manifest::load(&layout.overlay, path, &file) {
            _ if built_in_names(layout.built_ins).any(|known| known == name) => {
                refuse(format!("the name `{name}` is kept for a built-in connector"))
            }
            Ok(Manifest { server: Some(_), .. }) if name.contains(':') => refuse(
                "the name of a server cannot contain `:`, which separates the server from the tool in a policy row"
                    .into(),
            ),
            manifest => manifest,
        };
        problems.extend(manifest.as_ref().err().into_iter().flatten().cloned());
        manifests.insert(name, manifest);
    }
    manifests
}

pub fn is_note(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("md") || extension.eq_ignore_ascii_case("markdown"))
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
