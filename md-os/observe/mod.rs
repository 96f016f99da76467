//! Reads the disk and the machine into the facts from which `decide/` plans and gates.

pub mod arrival;
mod debouncer;
mod dependencies;
mod digests;
mod gate;
mod item_lines;
mod near_misses;
pub mod presence;
pub mod repo;
mod resolve;
mod triggers;
pub mod writers;

use std::path::PathBuf;
use std::sync::OnceLock;

use jiff::Timestamp;
use mdos_connectors::supervisor::{self, NoSandbox, SandboxSupport};
use mdos_ledger::WorkPath;
use mdos_ledger::state::State;
use mdos_workspace::intent::Intent;
use mdos_workspace::layout::Layout;
use mdos_workspace::pack::PackSources;

pub use debouncer::{DEBOUNCE_PERIOD, Debouncer, FileVersion};
use dependencies::Dependencies;
use digests::DigestCache;
pub use gate::{Gate, LedgerView, ScanFacts};
pub use item_lines::ItemLines;
pub use near_misses::near_misses;
pub use resolve::{link_on_the_way, matching_files, resolve, resolve_with_inputs};
pub use triggers::TriggerFiles;

use crate::root::{Clock, Root};

const MAX_WALKED_QUICKLY: usize = 100;
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The root, the clock, and what one command has found out about the disk and the machine.
pub struct RunContext<'a> {
    pub root: &'a Root,
    pub clock: Clock,
    /// Only `watch` has one.
    pub debouncer: Option<&'a Debouncer>,
    pub digests: DigestCache,
    pub dependencies: Dependencies,
    /// The paths that no operation may change.
    guarded: Vec<PathBuf>,
    sandbox: OnceLock<Result<SandboxSupport, NoSandbox>>,
    /// See [`Self::quick`].
    is_quick: bool,
}

impl<'a> RunContext<'a> {
    /// `now` is the command's `--now`.
    pub fn new(root: &'a Root, now: Option<Timestamp>) -> Self {
        Self {
            root,
            clock: root.clock(now),
            debouncer: None,
            digests: DigestCache::new(&root.layout.ledger.cache),
            dependencies: Dependencies::default(),
            guarded: root.layout.guarded(),
            sandbox: OnceLock::new(),
            is_quick: false,
        }
    }

    /// For a dry run that must keep up with typing. It looks at only the first files of each glob, and makes no context
    /// pack. `sandbox` is what an earlier context has found out.
    pub fn quick(root: &'a Root, sandbox: Result<SandboxSupport, NoSandbox>) -> Self {
        Self { is_quick: true, sandbox: sandbox.into(), ..Self::new(root, None) }
    }

    /// How many entries a walk for one glob may take.
    fn max_walked(&self) -> usize {
        if self.is_quick { MAX_WALKED_QUICKLY } else { usize::MAX }
    }

    /// What this machine can enforce. Finding out starts a process, so an idle cycle does not ask.
    pub fn sandbox(&self) -> &Result<SandboxSupport, NoSandbox> {
        self.sandbox.get_or_init(supervisor::probe)
    }

    pub fn pack_sources<'s>(&'s self, state: &'s State) -> PackSources<'s> {
        PackSources { layout: &self.root.layout, settings: &self.root.settings, state, now: self.clock.now() }
    }

    /// Whether someone may still be typing in a file.
    pub fn is_settling(&self, path: &WorkPath) -> bool {
        self.debouncer.is_some_and(|debouncer| debouncer.is_settling(&self.root.layout.workspace.join(path)))
    }

    /// Tells `watch` that the changes which `write` makes to `paths` are mdos's own.
    pub fn writing<'p, T>(&self, paths: impl IntoIterator<Item = &'p WorkPath>, write: impl FnOnce() -> T) -> T {
        match self.debouncer {
            Some(debouncer) => {
                debouncer.writing(paths.into_iter().map(|path| self.root.layout.workspace.join(path)).collect(), write)
            }
            None => write(),
        }
    }
}

/// The `PATH` of a job whose intent sets none.
pub fn default_search_path(layout: &Layout) -> String {
    layout.tools.iter().map(|tool| format!("{}:", tool.display())).collect::<String>() + SYSTEM_PATH
}

pub fn search_path(layout: &Layout, intent: &Intent) -> String {
    intent.contract.env.get("PATH").cloned().unwrap_or_else(|| default_search_path(layout))
}
