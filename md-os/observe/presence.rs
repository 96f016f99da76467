//! Distinguishes an absent workspace from one whose intents were deleted. If a vault is unmounted, or a file sync has
//! emptied it, its intents must stay in the ledger and nothing may be published into it.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use mdos_ledger::state::{Record, State};
use mdos_ledger::{WorkPath, disk};
use mdos_workspace::Diagnostic;
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::Policy;
use mdos_workspace::scan::{is_hidden, missing_workspace};

use crate::root::Root;

/// Why the workspace is considered absent, if it is. A remaining policy shows that intents were deleted on purpose.
pub fn absence(layout: &Layout, state: &State) -> Option<Diagnostic> {
    if !layout.workspace.is_dir() {
        let is_expected = layout.is_workspace_chosen() || !state.intents.is_empty();
        return is_expected.then(|| missing_workspace(layout));
    }
    let sources = || state.intents.values().filter(|record| !record.removed).filter_map(Record::source);
    if sources().any(|source| layout.workspace.join(source).exists()) {
        return None;
    }
    // Nothing starts without a policy, so a start shows that there was one.
    let had_policy = state.intents.values().any(|record| record.last_run.is_some())
        || state.open_operations().any(|open| open.started.is_some());
    let is_emptied = || sources().next().is_some() && is_bare(&layout.workspace);
    let is_absent = (had_policy || is_emptied()) && Policy::load(layout).files.is_empty();
    is_absent.then(|| {
        let cause = "the workspace is not there: the folder has no policy and none of its intents";
        let fix = "mount it, or correct `workspace`; if you emptied it on purpose, put a policy file in policies/";
        Diagnostic::new(layout.show(&layout.workspace), cause, fix)
    })
}

/// Fails if the workspace is absent. Call this before writing into it.
pub fn require(root: &Root) -> Result<()> {
    let (state, _) = State::load(&root.layout.ledger)?;
    absence(&root.layout, &state).map_or(Ok(()), |absence| Err(absence.into()))
}

/// Why a scan has missed an intent's file that may well exist: it is behind a link to nowhere, or cannot be read.
pub fn unreachable_source(layout: &Layout, source: &WorkPath) -> Option<Diagnostic> {
    let path = layout.workspace.join(source);
    let mut way = path.ancestors().take_while(|part| *part != layout.workspace);
    if let Some(link) = way.find(|part| part.is_symlink() && !part.exists()) {
        let name = link.strip_prefix(&layout.workspace).unwrap_or(link).display();
        let cause = "this link leads nowhere, so the intents behind it do not run";
        return Some(Diagnostic::new(name, cause, "mount what it leads to, or remove the link"));
    }
    let is_gone = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
    let tried = path.parent().map(std::fs::read_dir).transpose().and_then(|_| path.metadata());
    let error = tried.err().filter(|error| !is_gone(error.kind()))?;
    Some(Diagnostic::new(source, format!("it cannot be reached: {error}"), "make it readable, or mount it again"))
}

/// Whether a folder is missing, or has only hidden files.
pub fn is_bare(folder: &Path) -> bool {
    disk::list(folder).is_ok_and(|paths| paths.iter().all(|path| is_hidden(path)))
}
