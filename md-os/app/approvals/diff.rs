//! What a result would change in the workspace, as the lines of a unified diff.

use std::time::Duration;

use mdos_decide::gate::ResultToApprove;
use mdos_ledger::event::{Artifact, Branch, Change, FileAction};
use mdos_ledger::objects::{MAX_KEPT_BYTES, Objects};
use mdos_ledger::text::count;
use mdos_ledger::{Digest, WorkPath, disk};
use mdos_workspace::scan::is_note;
use similar::TextDiff;

use crate::root::Root;

/// Each line of a file is prefixed with `+`, `-` or a space, so none can pass for the line that names a file.
pub fn of_result(root: &Root, result: &ResultToApprove) -> Vec<String> {
    let mut lines: Vec<_> = result.changes.iter().flat_map(|change| of_change(root, change)).collect();
    lines.extend(
        result.artifacts.iter().filter(|made| !made.changes_nothing()).flat_map(|made| of_artifact(root, made)),
    );
    lines.extend(result.branch.iter().flat_map(|branch| of_branch(root, branch)));
    lines.extend(result.moves.iter().map(|moves| format!("move {} to {}", moves.file.path, moves.target())));
    lines.extend(result.links.broken.iter().map(|link| format!("break the link to {} in {}", link.target, link.note)));
    let unlisted = result.links.broken_count - result.links.broken.len();
    lines.extend((unlisted > 0).then(|| format!("break {}", count(unlisted, "further link"))));
    if let Some(text) = &result.text {
        lines.push("add below the calling line".to_owned());
        lines.extend(text.lines().map(|line| format!("+{line}")));
    }
    lines
}

fn of_branch(root: &Root, branch: &Branch) -> Vec<String> {
    let objects = Objects::of(&root.layout.ledger);
    let patch = branch.patch.and_then(|patch| objects.read(patch).ok());
    let unshown = || format!("(not shown, since it is large; the bundle is {})", objects.name(branch.bundle));
    let text = patch.map_or_else(unshown, |patch| String::from_utf8_lossy(&patch).into_owned());
    [format!("add {branch}")].into_iter().chain(text.lines().map(str::to_owned)).collect()
}

fn of_change(root: &Root, change: &Change) -> Vec<String> {
    let path = &change.path;
    let title = match &change.action {
        FileAction::Move { from, .. } => return vec![format!("move {from} to {path}")],
        FileAction::Create { executable: true, .. } => format!("create the program {path}"),
        FileAction::Create { .. } => format!("create {path}"),
        FileAction::Edit { .. } => format!("edit {path}"),
        FileAction::Delete { .. } => format!("delete {path}"),
    };
    [vec![title], hunks(root, path, change.old_object(), change.new_object())].concat()
}

fn of_artifact(root: &Root, made: &Artifact) -> Vec<String> {
    let path = &made.path;
    let title = match (&made.append, made.replaces) {
        _ if made.spares_existing => return vec![format!("leave {path} as it is")],
        (Some(append), _) => format!(
            "add to {path}{}",
            append.under.as_ref().map(|heading| format!(", under {heading}")).unwrap_or_default()
        ),
        (None, Some(_)) => format!("replace {path}"),
        (None, None) => format!("create {path}"),
    };
    [vec![title], hunks(root, path, made.replaces, Some(made.sha256))].concat()
}

fn hunks(root: &Root, path: &WorkPath, old: Option<Digest>, new: Option<Digest>) -> Vec<String> {
    let objects = Objects::of(&root.layout.ledger);
    let text = |digest: Option<Digest>| {
        let Some(digest) = digest else { return Some(String::new()) };
        // What an output replaces becomes an object only when it is published.
        let in_workspace = || disk::read(&root.layout.workspace.join(path), MAX_KEPT_BYTES).ok();
        let bytes = objects.read(digest).ok().or_else(|| in_workspace().filter(|bytes| Digest::of(bytes) == digest))?;
        // No byte that a job puts in a note may hide the change from the person who approves it.
        (is_note(path.as_ref()) || !bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
    };
    let (Some(old_text), Some(new_text)) = (text(old), text(new)) else {
        let object = new.or(old).map(|digest| objects.name(digest)).unwrap_or_default();
        return vec![format!("(not shown, since it is large, is not text or has changed meanwhile; see {object})")];
    };
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old_text, &new_text);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(hunk.header().to_string());
        lines.extend(
            hunk.iter_changes().map(|line| format!("{}{}", line.tag(), line.value().trim_end_matches(['\r', '\n']))),
        );
    }
    lines
}
