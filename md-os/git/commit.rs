//! Commits what mdos wrote, and nothing of a person's: neither what they have staged nor what they have typed.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mdos_ledger::chain::Ledger;
use mdos_ledger::line::{Entry, Head};
use mdos_ledger::objects::is_pack;
use mdos_ledger::state::{Outcome, State};
use mdos_ledger::text::{clip, plain};
use mdos_ledger::{Code, disk, segment};
use mdos_workspace::layout::Layout;

use super::Repository;
use super::authorship::{Authorship, History};
use super::untrack::untrack;
use crate::root::machine;

const MAX_LISTED_OUTCOMES: usize = 50;

/// A file that differs from the last commit.
struct Change {
    is_untracked: bool,
    is_in_last_commit: bool,
    /// The index has a third version, which a commit of this file would lose.
    is_staged_otherwise: bool,
}

/// Commits mdos's own changes. They follow from the ledger and the last commit, so the next commit includes anything
/// from one that was postponed. Returns whether it made a commit. `ledger` is the layout's, perhaps known to be verified.
pub fn own_files(repository: &Repository, layout: &Layout, ledger: &Ledger) -> Result<bool> {
    let mut changes = changes(repository, layout)?;
    if changes.is_empty() {
        return Ok(false);
    }
    let committed = repository.committed(&layout.ledger.head_file());
    let since =
        committed.and_then(|text| String::from_utf8(text).ok()?.parse().ok()).or_else(|| last_trailer(repository));
    let since = since.unwrap_or(Head::NONE).seq;
    // Each repository has its own last commit, and so its own caches.
    let cache = |name| if layout.root.starts_with(&repository.top) { name } else { format!("{name}-workspace") };
    let fold = |history: &mut History, entry: &Entry| history.apply(entry, since);
    let authorship = Authorship::of(ledger.fold(&cache("authorship".into()), u64::MAX, fold)?.0, layout);
    let is_outgrown = |(path, change): &(&PathBuf, &Change)| {
        change.is_in_last_commit && !change.is_staged_otherwise && authorship.is_large_artifact(path)
    };
    let outgrown: Vec<_> = changes.iter().filter(is_outgrown).map(|(path, _)| path.clone()).collect();
    changes.retain(|path, change| {
        let is_own = || layout.status_note.as_ref() == Some(path) || authorship.is_own(path, repository);
        is_record(path, layout) || !change.is_staged_otherwise && is_own()
    });
    if changes.is_empty() && outgrown.is_empty() {
        return Ok(false);
    }
    let (state, outcomes) = outcomes_since(ledger, &cache("commit".into()), since)?;
    // On a machine that is not the runner, commit only the inbox: a sync tool may have brought the other changes.
    if machine::other_runner(&state).is_some() {
        changes.retain(|path, _| path.starts_with(layout.ledger.folder.join("inbox")));
    } else if !outgrown.is_empty() {
        untrack(repository, layout, &outgrown)?;
    }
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
    let paths: BTreeSet<_> = changes.keys().map(|path| pathspec(path, layout)).collect();
    let output = repository.for_paths(commit, paths.iter()).run()?;
    // Git lists a change of line endings alone as modified, and then finds nothing to commit.
    let is_empty = ["nothing to commit", "nothing added to commit", "no changes added to commit"]
        .iter()
        .any(|words| String::from_utf8_lossy(&output.stdout).contains(words));
    ensure!(output.code == Some(0) || is_empty, "`git commit` failed: {}", output.error_line);
    Ok(!is_empty)
}

/// The state, and the outcomes of the entries after `since`.
fn outcomes_since(ledger: &Ledger, cache: &str, since: u64) -> Result<(State, Vec<Outcome>)> {
    let mut outcomes = Vec::new();
    let (state, _) = ledger.fold(cache, since, |state: &mut State, entry| {
        if entry.head.seq == 1 {
            outcomes.clear();
        }
        outcomes.extend(state.apply(entry).filter(|_| entry.head.seq > since));
        state.drop_old_outcomes();
    })?;
    Ok((state, outcomes))
}

/// Git compares each path that it is given with each file that it tracks. Packing removes very many objects, so a folder
/// of them that is gone is named as a whole.
fn pathspec(path: &Path, layout: &Layout) -> PathBuf {
    let is_gone = |folder: &&Path| folder.parent() == Some(&layout.ledger.folder.join("objects")) && !folder.exists();
    path.parent().filter(is_gone).unwrap_or(path).to_owned()
}

fn changes(repository: &Repository, layout: &Layout) -> Result<BTreeMap<PathBuf, Change>> {
    let folders = [&layout.ledger.folder, &layout.reports, &layout.workspace]
        .into_iter()
        .filter(|folder| folder.starts_with(&repository.top));
    let status = repository.git("status").with(["--porcelain", "-z", "--untracked-files=all", "--no-renames", "--"]);
    let mut changes = BTreeMap::new();
    for row in status.with(folders.map(|folder| repository.literal(folder))).bytes()?.split(|byte| *byte == 0) {
        if let [index, tree, b' ', name @ ..] = row {
            // A file whose removal is staged has a second row, as an untracked one.
            let path = repository.place(name);
            let change = Change {
                is_untracked: *index == b'?',
                is_in_last_commit: changes.contains_key(&path) || !b"?A".contains(index) && *tree != b'A',
                is_staged_otherwise: !b" ?".contains(index) && *tree != b' ',
            };
            changes.insert(path, change);
        }
    }
    // Add ignored journal files and packs too: an ignore rule such as `*.gz` must not leave a clone with half a chain.
    if changes.keys().any(|path| is_record(path, layout)) && layout.ledger.folder.starts_with(&repository.top) {
        let listed =
            repository.git("ls-files").with(["-z", "--"]).with([repository.literal(&layout.ledger.folder)]).bytes()?;
        let tracked: HashSet<_> =
            listed.split(|byte| *byte == 0).map(|name| repository.place(name).into_os_string()).collect();
        let is_shared =
            tracked.contains(layout.ledger.head_file().as_os_str()) || changes.contains_key(&layout.ledger.head_file());
        let journal = disk::list(&layout.ledger.folder)?.into_iter().filter(|path| segment::is_segment(path));
        let folder = layout.ledger.packs_folder();
        let mut packs = disk::list(&folder)?;
        packs.retain(|path| is_pack(path) && !tracked.contains(path.as_os_str()) && !changes.contains_key(path));
        // A rule for the whole folder is meant to keep the objects out of Git.
        if !packs.is_empty()
            && repository.git("check-ignore").with(["-q", "--no-index", "--"]).with([folder]).succeeds()
        {
            packs.clear();
        }
        let ignored = journal.chain(packs).filter(|path| is_shared && !tracked.contains(path.as_os_str()));
        changes.extend(
            ignored.map(|path| {
                (path, Change { is_untracked: true, is_in_last_commit: false, is_staged_otherwise: false })
            }),
        );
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
        Some(["objects", "packs", _]) => is_pack(path),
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
