//! Walks a workspace for its intents. Nothing that it meets can stop it: what cannot be used is reported.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use mdos_ledger::{Digest, IntentId, WorkPath, disk};
use walkdir::{DirEntry, WalkDir};

use crate::Diagnostic;
use crate::glob::Glob;
use crate::intent::{self, Broken, Context, Intent};
use crate::layout::{Layout, resolve};
use crate::manifest::{Manifest, RESERVED, SHELL};
use crate::note::{self, FrontMatter};
use crate::policy::Policy;
use crate::source::{MAX_FILE_BYTES, Source, lossy, unreadable};

/// Most notes show within this many bytes that they are no intent.
const PEEK_BYTES: u64 = 4096;

/// A workspace at one moment.
#[derive(Debug, Default)]
pub struct Workspace {
    pub intents: BTreeMap<IntentId, Arc<Intent>>,
    /// The same intents, each after those that it takes inputs from.
    pub order: Vec<IntentId>,
    pub broken: Vec<Broken>,
    pub policy: Policy,
    /// Other files that cannot be used.
    pub problems: Vec<Diagnostic>,
}

pub fn scan(layout: &Layout, ignore: &[Glob], is_known: &dyn Fn(Digest) -> bool) -> Workspace {
    let mut workspace = Workspace { policy: Policy::load(layout), ..Workspace::default() };
    let manifests = manifests(layout, &mut workspace.problems);
    let context = Context { workspace: &layout.workspace, manifests: &manifests, is_known };
    let name = |path: &Path| match path.strip_prefix(&layout.workspace).unwrap_or(path).to_string_lossy() {
        name if name.is_empty() => path.display().to_string(),
        name => name.into_owned(),
    };
    let wanted = |entry: &DirEntry| {
        let passed_over = is_hidden(entry.path())
            || entry.file_name() == "node_modules"
            || layout.is_own(entry.path())
            || entry.path() == layout.policies
            || ignore.iter().any(|glob| glob.matches(&name(entry.path())));
        entry.depth() == 0 || !passed_over
    };
    let mut found = Vec::new();
    for entry in WalkDir::new(&layout.workspace).sort_by_file_name().into_iter().filter_entry(wanted) {
        let entry = match entry {
            Ok(entry) if entry.file_type().is_dir() || !is_note(entry.path()) => continue,
            Ok(entry) => entry,
            Err(error) if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => continue,
            Err(error) => {
                workspace.problems.push(unreadable(&name(error.path().unwrap_or(&layout.workspace)), &error.into()));
                continue;
            }
        };
        let (path, name) = (entry.path(), name(entry.path()));
        // A link to a note of the workspace is that note, which runs under its own name and its own rows.
        if !path.is_file() || entry.path_is_symlink() && resolve(path).starts_with(&layout.workspace) {
            continue;
        }
        match (disk::optional(is_addressed(path)), WorkPath::below(&layout.workspace, path)) {
            (Ok(None | Some(false)), _) => {}
            (Err(error), _) => workspace.problems.push(unreadable(&name, &error)),
            (_, Err(cause)) => workspace.problems.push(Diagnostic::new(name, cause, "rename it")),
            _ if is_conflict_copy(path) => workspace.problems.push(Diagnostic::new(
                name,
                "this is a sync tool's conflict copy of an intent, so it does not run",
                "merge it, then delete it",
            )),
            (_, Ok(source)) => found.push(intent::read(&source, Source::read(path, &name), &context)),
        }
    }
    workspace.admit(found);
    workspace.link(layout);
    workspace
}

/// Reads a file that the scan did not take for an intent as if it were one, to say what it lacks.
pub fn examine(layout: &Layout, path: &Path, name: &str) -> Vec<Diagnostic> {
    let source = match Source::read(path, name) {
        Ok(source) if note::addresses_mdos(&source.text) => source,
        Ok(source) => {
            let fix = "an intent starts with a `---` line, then `mdos: intent`";
            return vec![source.explain(crate::diagnostic::fault(&(0..0), "this file is not an intent", fix))];
        }
        Err(diagnostic) => return vec![diagnostic],
    };
    let manifests = manifests(layout, &mut Vec::new());
    let context = Context { workspace: &layout.workspace, manifests: &manifests, is_known: &|_| false };
    match WorkPath::below(path.parent().unwrap_or(path), path) {
        Ok(file) => {
            intent::read(&file, Ok(source), &context).err().map(|broken| broken.diagnostics).unwrap_or_default()
        }
        Err(cause) => vec![Diagnostic::new(name, cause, "rename it")],
    }
}

impl Workspace {
    /// Sorts intents into sound and broken. All that share an id are broken.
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

impl Intent {
    /// Whether its file still says what it said at the scan.
    pub fn is_current(&self, layout: &Layout) -> bool {
        let source = Source::read(&layout.workspace.join(&self.source), self.source.as_str());
        source.is_ok_and(|source| Digest::of(source.text) == self.source_digest)
    }
}

fn is_addressed(path: &Path) -> io::Result<bool> {
    let (mut file, mut bytes) = (disk::open(path)?, Vec::with_capacity(PEEK_BYTES as usize));
    let whole = (file.by_ref().take(PEEK_BYTES).read_to_end(&mut bytes)? as u64) < PEEK_BYTES;
    let (mut text, _) = lossy(&bytes);
    if !whole && matches!(note::front_matter(&text), FrontMatter::Unclosed(_)) {
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        (text, _) = lossy(&bytes);
    }
    Ok(note::addresses_mdos(&text))
}

fn manifests(layout: &Layout, problems: &mut Vec<Diagnostic>) -> BTreeMap<String, Result<Manifest, Vec<Diagnostic>>> {
    let paths = disk::list(&layout.connectors).map_err(|error| problems.push(unreadable("connectors", &error)));
    let mut manifests = BTreeMap::new();
    for path in paths.unwrap_or_default().iter().filter(|path| is_note(path) && !is_hidden(path)) {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let file = format!("connectors/{}", path.file_name().unwrap_or_default().display());
        if name.eq_ignore_ascii_case("readme") {
            continue;
        }
        let manifest = if name == SHELL || RESERVED.contains(&name.as_str()) {
            Err(vec![Diagnostic::new(
                file,
                format!("the name `{name}` is kept for a built-in connector"),
                "rename the file",
            )])
        } else {
            Manifest::load(path, &file)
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

/// The names that Syncthing, Dropbox, Nextcloud and Obsidian Sync give to the losing side of a conflict.
pub fn is_conflict_copy(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.contains(".sync-conflict-") || name.split_once('(').is_some_and(|(_, rest)| rest.contains("conflicted copy"))
}
