//! Answers an editor's questions about text that may not be saved. Each answer comes from the usual scan and dry run, with
//! that text as an overlay. Places are byte offsets.

mod completion;
mod cursor;
mod findings;
mod hover;
mod keys;
mod yaml_cursor;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Instant;

use anyhow::Result;
use mdos_connectors::supervisor::{self, NoSandbox, SandboxSupport};
use mdos_ledger::WorkPath;
use mdos_ledger::state::State;
use mdos_workspace::agenda::{Item, Vault, items};
use mdos_workspace::layout::{Layout, resolve};
use mdos_workspace::listing::{NoteFilter, Relevance, relevance};
use mdos_workspace::overlay::{Overlay, Replacement};
use mdos_workspace::scan::{Known, Workspace, is_hidden, is_note, scan_listed};
use mdos_workspace::{Diagnostic, agents, note, settings};

pub use completion::{Choice, ChoiceKind};
pub use findings::{FileEdit, Finding, Fix};

use crate::cycle::{DryRun, Snapshot};
use crate::observe::RunContext;
use crate::root::{BadSettings, Notify, Root};

static SANDBOX: LazyLock<Result<SandboxSupport, NoSandbox>> = LazyLock::new(supervisor::probe);

/// The text of each open file, with `\n` for every line ending.
pub type OpenFiles = BTreeMap<PathBuf, Arc<str>>;

/// The ledger's state and the list of notes. They take as long to read as a whole idle cycle, so they are read on first
/// use, and serve many keystrokes.
#[derive(Clone, Default)]
pub struct Baseline(Arc<OnceLock<ReadBaseline>>);

struct ReadBaseline {
    snapshot: Snapshot,
    /// Why the ledger could not be read, in which case the state is empty.
    ledger_error: Option<String>,
    at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// See [`RunContext::quick`].
    Quick,
    Full,
}

pub struct Editor<'a> {
    root: Root,
    /// While there are any, `root` has the default settings.
    settings_faults: Vec<Diagnostic>,
    files: &'a OpenFiles,
    baseline: &'a Baseline,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Settings,
    Policy,
    Manifest,
    Intent,
    Agent,
    /// Any other note of the workspace.
    Note,
}

/// An open file that mdos reads.
struct Document<'a> {
    kind: Kind,
    /// What a diagnostic calls it.
    name: String,
    /// Its path as a scan comes to it.
    path: PathBuf,
    text: &'a str,
}

impl Baseline {
    pub fn is_older_than(&self, age: std::time::Duration) -> bool {
        self.0.get().is_some_and(|read| read.at.elapsed() > age)
    }
}

/// The path of a file below the workspace, through any link in the workspace that the editor has opened it by.
fn scanned_path(path: &Path, layout: &Layout) -> PathBuf {
    let real = resolve(path);
    let through_link = || {
        let top = path.ancestors().find(|above| resolve(above) == layout.workspace)?;
        Some(layout.workspace.join(path.strip_prefix(top).ok()?))
    };
    match real.strip_prefix(&layout.policies) {
        Ok(below) => layout.workspace.join("policies").join(below),
        Err(_) => through_link()
            .filter(|linked| {
                !real.starts_with(&layout.workspace) || linked.starts_with(layout.workspace.join("policies"))
            })
            .unwrap_or(real),
    }
}

impl<'a> Editor<'a> {
    pub fn open(folder: &Path, files: &'a OpenFiles, baseline: &'a Baseline, notify: Notify) -> Self {
        let overlay = |places: &dyn Fn(&Path) -> Vec<PathBuf>| {
            let bytes = |text: &Arc<str>| Replacement::Bytes(text.clone().into());
            files
                .iter()
                .flat_map(|(path, text)| places(path).into_iter().map(move |place| (place, bytes(text))))
                .collect::<Overlay>()
        };
        let mut settings_faults = Vec::new();
        let mut root =
            Root::open_through(overlay(&|path| vec![resolve(path)]), folder, notify).unwrap_or_else(|error| {
                let unusable = || vec![Diagnostic::new(settings::FILE_NAME, &error, "correct that")];
                settings_faults = error.downcast_ref::<BadSettings>().map_or_else(unusable, |faults| faults.0.clone());
                Root::open_for_audit(folder, notify)
            });
        root.layout.overlay = overlay(&|path| vec![resolve(path), scanned_path(path, &root.layout)]);
        Self { root, settings_faults, files, baseline }
    }

    /// Whether what is typed in this file can change any finding.
    pub fn is_concerned_with(&self, path: &Path) -> bool {
        !is_note(path) || self.document(path).is_some_and(|document| document.is_checked())
    }

    fn document(&self, opened: &Path) -> Option<Document<'a>> {
        let layout = &self.root.layout;
        let text = &**self.files.get(opened)?;
        let real = resolve(opened);
        let path = scanned_path(opened, layout);
        let file_name = path.file_name()?.to_str()?;
        let (kind, name) = if real == resolve(&layout.root.join(settings::FILE_NAME)) {
            (Kind::Settings, settings::FILE_NAME.to_owned())
        } else if !is_note(&path) || is_hidden(&path) {
            return None;
        } else if real.parent() == Some(&layout.connectors) {
            (Kind::Manifest, format!("connectors/{file_name}"))
        } else {
            let name = WorkPath::below(&layout.workspace, &path).ok()?;
            let kind = match note::addresses_mdos(text) {
                _ if name.as_ref().starts_with("policies") => Kind::Policy,
                true if agents::is_descriptor(text) => Kind::Agent,
                true => Kind::Intent,
                false => Kind::Note,
            };
            (kind, name.to_string())
        };
        Some(Document { kind, name, path, text })
    }

    fn read_baseline(&self) -> &ReadBaseline {
        self.baseline.0.get_or_init(|| {
            let at = Instant::now();
            match Snapshot::take(&self.root, NoteFilter::Work) {
                Ok(snapshot) => ReadBaseline { snapshot, ledger_error: None, at },
                Err(error) => {
                    let snapshot = Snapshot::with_state(&self.root, State::default());
                    ReadBaseline { snapshot, ledger_error: Some(format!("{error:#}")), at }
                }
            }
        })
    }

    fn scan(&self) -> Workspace {
        let Root { layout, settings, .. } = &self.root;
        let listing = self.read_baseline().snapshot.listing.clone();
        scan_listed(listing, layout, settings, self.root.clock(None).local().date(), &Known::NOTHING)
    }

    /// `focus` is as for [`DryRun::from_snapshot`].
    fn with_dry_run<T>(&self, depth: Depth, focus: Option<&str>, look: impl FnOnce(&DryRun<'_>) -> T) -> Result<T> {
        let context = match depth {
            Depth::Quick => RunContext::quick(&self.root, SANDBOX.clone()),
            Depth::Full => RunContext::new(&self.root, None),
        };
        Ok(look(&DryRun::from_snapshot(&context, self.read_baseline().snapshot.clone(), focus)?))
    }
}

impl Document<'_> {
    /// An ordinary note is not.
    fn is_checked(&self) -> bool {
        let may_opt_in = || ["run", "mdos"].iter().any(|word| self.text.to_ascii_lowercase().contains(word));
        self.kind != Kind::Note
            || relevance(self.text.as_bytes()) == Relevance::Work
            || may_opt_in() && self.items_in(self.text).iter().any(Item::is_near_miss)
    }

    fn items_in(&self, text: &str) -> Vec<Item> {
        WorkPath::new(&self.name).map(|note| items(&note, text.as_bytes(), &Vault::default())).unwrap_or_default()
    }
}
