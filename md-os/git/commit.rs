//! Commits what mdos wrote, and nothing of a person's: neither what they have staged nor what they have typed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mdos_ledger::line::Head;
use mdos_ledger::state::{Outcome, State};
use mdos_ledger::text::{clip, plain};
use mdos_ledger::{Code, disk, segment};
use mdos_workspace::layout::Layout;

use super::Repository;
use super::authorship::{Authorship, History};
use crate::root::machine;

const MAX_LISTED_OUTCOMES: usize = 50;

/// A file that differs from the last commit.
struct Change {
    is_untracked: bool,
    /// The index has a third version, which a commit of this file would lose.
    is_staged_otherwise: bool,
}

/// Commits mdos's own changes. They follow from the ledger and the last commit, so the next commit includes anything
/// from one that was postponed. Returns whether it made a commit.
pub fn own_files(repository: &Repository, layout: &Layout) -> Result<bool> {
    let mut changes = changes(repository, layout)?;
    if changes.is_empty() {
        return Ok(false);
    }
    let committed = repository.committed(&layout.ledger.head_file());
    let since =
        committed.and_then(|text| String::from_utf8(text).ok()?.parse().ok()).or_else(|| last_trailer(repository));
    let since = since.unwrap_or(Head::NONE).seq;
    let mut outcomes = Vec::new();
    let ((state, history), _) =
        layout.ledger.fold("commit", since, |(state, history): &mut (State, History), entry| {
            if entry.head.seq == 1 {
                outcomes.clear();
            }
            history.apply(entry);
            outcomes.extend(state.apply(entry).filter(|_| entry.head.seq > since));
            state.drop_old_outcomes();
        })?;
    let authorship = Authorship::of(history, &layout.workspace);
    // On a machine that is not the runner, commit only the inbox: a sync tool may have brought the other changes.
    changes.retain(|path, _| {
        machine::other_runner(&state).is_none() || path.starts_with(layout.ledger.folder.join("inbox"))
    });
    changes.retain(|path, change| {
        let is_own = || layout.status_note.as_ref() == Some(path) || authorship.is_own(path, repository);
        is_record(path, layout) || !change.is_staged_otherwise && is_own()
    });
    if changes.is_empty() {
        return Ok(false);
    }
    ensure!(repository.git("symbolic-ref").with(["-q", "HEAD"]).succeeds(), "no branch is checked out");
    let untracked: Vec<_> = changes.iter().filter(|(_, change)| change.is_untracked).map(|(path, _)| path).collect();
    if !untracked.is_empty() {
        let add = repository.git("add").with(["--intent-to-add", "--force"]);
        repository.for_paths(add, untracked.into_iter()).bytes()?;
    }
    let commit =
        repository.git_with_identity("commit").with(["--quiet", "--only", "-m", &message(&outcomes, state.head)]);
    let output = repository.for_paths(commit, changes.keys()).run()?;
    // Git lists a change of line endings alone as modified, and then finds nothing to commit.
    let is_empty = ["nothing to commit", "nothing added to commit", "no changes added to commit"]
        .iter()
        .any(|words| String::from_utf8_lossy(&output.stdout).contains(words));
    ensure!(output.code == Some(0) || is_empty, "`git commit` failed: {}", output.error_line);
    Ok(!is_empty)
}

fn changes(repository: &Repository, layout: &Layout) -> Result<BTreeMap<PathBuf, Change>> {
    let folders = [&layout.ledger.folder, &layout.reports, &layout.workspace]
        .into_iter()
        .filter(|folder| folder.starts_with(&repository.top));
    let status = repository.git("status").with(["--porcelain", "-z", "--untracked-files=all", "--no-renames", "--"]);
    let mut changes = BTreeMap::new();
    for row in status.with(folders.map(|folder| repository.literal(folder))).bytes()?.split(|byte| *byte == 0) {
        if let [index, tree, b' ', name @ ..] = row {
            let change =
                Change { is_untracked: *index == b'?', is_staged_otherwise: !b" ?".contains(index) && *tree != b' ' };
            changes.insert(repository.place(name), change);
        }
    }
    // Add ignored journal files too: an ignore rule such as `*.gz` must not leave a clone with half a chain.
    if changes.keys().any(|path| is_record(path, layout)) && layout.ledger.folder.starts_with(&repository.top) {
        let listed =
            repository.git("ls-files").with(["-z", "--"]).with([repository.literal(&layout.ledger.folder)]).bytes()?;
        let tracked: BTreeSet<_> = listed.split(|byte| *byte == 0).map(|name| repository.place(name)).collect();
        let is_shared =
            tracked.contains(&layout.ledger.head_file()) || changes.contains_key(&layout.ledger.head_file());
        let journal =
            disk::list(&layout.ledger.folder)?.into_iter().filter(|path| is_shared && segment::is_segment(path));
        let ignored = journal.filter(|path| !tracked.contains(path));
        changes.extend(ignored.map(|path| (path, Change { is_untracked: true, is_staged_otherwise: false })));
    }
    Ok(changes)
}

/// Whether `path` is a ledger file or a report that belongs in Git.
fn is_record(path: &Path, layout: &Layout) -> bool {
    let ledger = &layout.ledger;
    let ending = path.extension().unwrap_or_default();
    let parts = |folder| {
        path.strip_prefix(folder).ok().and_then(Path::to_str).map(|below| below.split('/').collect::<Vec<_>>())
    };
    match parts(&ledger.folder).as_deref() {
        Some([_]) => {
            segment::is_segment(path) || [ledger.head_file(), ledger.checkpoint_file()].contains(&path.to_owned())
        }
        Some(["objects", folder, name]) => folder.len() == 2 && name.parse::<mdos_ledger::Digest>().is_ok(),
        Some(["inbox", _]) => ending == "json" || ending == "sig",
        _ => parts(&layout.reports).is_some_and(|parts| mdos_reports::is_report(&parts)),
    }
}

/// The head in the latest `Ledger-Head` commit trailer. A vault's own repository has no `HEAD` file of the ledger.
fn last_trailer(repository: &Repository) -> Option<Head> {
    let log =
        repository.git("log").with(["-1", "--grep=^Ledger-Head: ", "--format=%(trailers:key=Ledger-Head,valueonly)"]);
    log.line().ok()?.parse().ok()
}

/// The state `idle` would say nothing of an undo or a repair, so those are named by their code.
fn name(outcome: &Outcome) -> String {
    let event = match outcome.code {
        Code::Undone => "undone",
        Code::Repaired => "it was repaired",
        Code::TakenOver => "taken over",
        Code::SlotsMissed => "runs were missed",
        Code::ApprovalsWithdrawn => "its approvals are withdrawn",
        Code::ItemMoved => "an item has moved",
        Code::NothingToDo => "nothing to do",
        _ => return format!("{} {}", outcome.subject, outcome.state),
    };
    format!("{} ({event})", outcome.subject)
}

fn message(outcomes: &[Outcome], head: Head) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    outcomes.iter().for_each(|outcome| *counts.entry(outcome.state).or_default() += 1);
    let named: Vec<_> = outcomes.iter().take(9).map(name).collect();
    let subject = match named.join(", ") {
        _ if outcomes.is_empty() => format!("ledger up to entry {}", head.seq),
        named if named.len() <= 60 && outcomes.len() < 9 => named,
        _ => counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", "),
    };
    let row = |outcome: &Outcome| {
        plain(&clip(&format!("- {} {}: {}", outcome.subject, outcome.state, outcome.reason), 300)) + "\n"
    };
    let mut body: String = outcomes.iter().take(MAX_LISTED_OUTCOMES).map(row).collect();
    body.extend(
        (outcomes.len() > MAX_LISTED_OUTCOMES)
            .then(|| format!("- and {} more\n", outcomes.len() - MAX_LISTED_OUTCOMES)),
    );
    format!("mdos: {}\n\n{body}\nLedger-Head: {head}\n", plain(&subject))
}
