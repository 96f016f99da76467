//! Puts the state of an operation into words. Reports are made of these, so they change only through [`Wording`].

use std::collections::BTreeSet;

use super::{Operation, Phase};
use crate::event::{Artifact, Committed, Ended, Evidence, FileDigest, Links, Published, Run, Undone, WorkState};
use crate::occasion::Cause;
use crate::text::{count, shell_word, wait_until};
use crate::wording::{Phrase, Wording};
use crate::{Code, WorkPath};

impl Operation {
    /// The end of [`Self::reason`] that says what a person can do.
    pub fn fix(&self) -> Option<String> {
        match &self.phase {
            Phase::Held(held) => held.fix.clone(),
            Phase::ResultHeld(_) => Some(format!("see `mdos explain {}`, then `approve` or `reject` it", self.id)),
            Phase::Ended(WorkState::Unknown, _) => {
                Some(format!("find out, then run `mdos resolve {} --happened` or `--not-happened`", self.id))
            }
            _ => None,
        }
    }

    /// Why it is in its state, in one line.
    pub fn reason(&self) -> String {
        match (self.occasion.item(), &self.occasion.checkbox) {
            (Some(item), _) => format!("{}: {}", item.path, self.bare_reason()),
            (_, Some(checkbox)) => format!("{}:{}: {}", checkbox.key.note, checkbox.line, self.bare_reason()),
            _ => self.bare_reason(),
        }
    }

    /// [`Self::reason`] without its file or line prefix.
    pub fn bare_reason(&self) -> String {
        match self.lease().filter(|_| !matches!(self.phase, Phase::Held(_)) && self.undone.is_none()) {
            Some(lease) => format!("on `{}`: {}", lease.name, self.phase_reason()),
            None => self.undo_reason().unwrap_or_else(|| self.phase_reason()),
        }
    }

    fn undo_reason(&self) -> Option<String> {
        let undone = self.undone.as_ref()?;
        let undo = undone.summary(self.wording);
        Some(match undone.reverted.is_empty() {
            true => self.wording.text(Phrase::NotUndone { result: &self.phase_reason(), undo: &undo }),
            false => undo,
        })
    }

    fn phase_reason(&self) -> String {
        let wording = self.wording;
        match &self.phase {
            Phase::Queued(reason) => reason.text.clone(),
            Phase::Held(held) if held.closed => {
                wording.text(Phrase::NotStarted { why: &held.reason, is_passing: held.state == WorkState::Waiting })
            }
            Phase::Held(held) => held.reason.clone(),
            Phase::Running => format!("attempt {}", self.attempts()),
            Phase::Reconciling(ended) => {
                let when = if self.lease().is_some() { ", once that worker can be asked" } else { "" };
                format!("{}; {}{when}", ended.reason, wording.text(Phrase::AwaitsReconcile))
            }
            Phase::Attested => "a person says that it happened".into(),
            Phase::Committed(_) if self.is_open() => "committed, and not yet published".into(),
            Phase::ResultHeld(held) => format!("{}; {}", held.reason, self.fix().unwrap_or_default()),
            Phase::Committed(committed) => evidence(committed, wording) + &dropped(&committed.run),
            Phase::Published(_, published) if published.conflicted => {
                [Some(conflict(published)), self.repeat_advice()].into_iter().flatten().collect::<Vec<_>>().join("; ")
            }
            Phase::Published(committed, published) => match &published.withheld[..] {
                [] => {
                    let moved = published
                        .moved_to
                        .as_ref()
                        .map(|to| match committed.moves.as_ref().is_some_and(|moves| moves.is_duplicate) {
                            true => format!("; {}", wording.text(Phrase::Duplicate { of: to.as_str() })),
                            false => format!("; moved to {to}"),
                        })
                        .unwrap_or_default();
                    let remarks = [
                        already_made(committed, published),
                        edits(self, committed, published),
                        links(&committed.links, wording),
                        dropped(&committed.run),
                    ];
                    format!("{}{}{moved}{}", self.made(committed), evidence(committed, wording), remarks.concat())
                }
                [first] => format!("{} was not published: {}", first.path, first.reason),
                all @ [first, ..] => {
                    format!("{} were not published; {}: {}", count(all.len(), "file"), first.path, first.reason)
                }
            },
            Phase::Ended(_, ended @ Ended { retry_at: Some(at), .. }) => {
                format!("{}; attempt {} is due at {at:.0}", ended.reason, self.attempts() + 1)
            }
            Phase::Ended(WorkState::Unknown, ended) => format!("{}; {}", ended.reason, self.fix().unwrap_or_default()),
            Phase::Ended(_, ended) => {
                let parts = [Some(ended.reason.clone()), self.repeat_advice(), ended.not_before.map(wait_until)];
                parts.into_iter().flatten().collect::<Vec<_>>().join("; ") + &dropped(&ended.run)
            }
        }
    }

    /// Advice on repeating an operation that may have had part of its effect.
    fn repeat_advice(&self) -> Option<String> {
        if !self.may_have_half_happened() || self.state() == WorkState::Idle && self.occasion.checkbox.is_none() {
            return None;
        }
        let cause = self.wording.text(Phrase::PartlyHappened);
        if matches!(self.occasion.cause, Cause::Slot | Cause::Change) {
            return Some(format!("{cause}, so this run is not tried again"));
        }
        let item = self.occasion.item().map(|item| format!(" item={}", shell_word(item.path.as_str())));
        let intent = match self.occasion.checkbox {
            Some(_) => self.id.to_string(),
            None => shell_word(self.intent.as_str()) + &item.unwrap_or_default(),
        };
        Some(format!("{cause}, so only `mdos run {intent}` repeats it"))
    }

    fn made(&self, committed: &Committed) -> String {
        match &committed.artifacts[..] {
            [only] if self.occasion.cause == Cause::Accept => {
                self.wording.text(Phrase::Accepted { path: only.path.as_str() }) + "; "
            }
            _ => made(committed),
        }
    }
}

pub(crate) fn made(committed: &Committed) -> String {
    let written = match &committed.artifacts[..] {
        [] => String::new(),
        [only] if only.append.is_some() => format!("added to {}; ", only.path),
        [only] => format!("wrote {}; ", only.path),
        all => format!("wrote {}; ", count(all.len(), "file")),
    };
    let changed = match committed.changes() {
        [] => String::new(),
        [only] => format!("{only}; "),
        [one, other] => format!("{one}, {other}; "),
        all => {
            format!("changed {}; ", count(all.iter().map(|change| &change.path).collect::<BTreeSet<_>>().len(), "file"))
        }
    };
    let added = committed.branch.as_ref().map(|branch| format!("added {branch}; ")).unwrap_or_default();
    added + &written + &changed
}

impl Undone {
    pub fn summary(&self, wording: Wording) -> String {
        let first_left = self.left.first().map(|first| format!("{}: {}", first.path, first.reason)).unwrap_or_default();
        wording.text(Phrase::Undone { reverted: self.reverted.len(), left: self.left.len(), first_left: &first_left })
    }
}

/// Where to find a person's text that the operation displaced.
fn edits(operation: &Operation, committed: &Committed, published: &Published) -> String {
    let name = |digest| published.objects.name(digest);
    let is_merged = |file: &&FileDigest| {
        committed.artifacts.iter().any(|made| made.append.is_some() && made.path == file.path)
            || committed.changes().iter().any(|change| change.path == file.path)
    };
    let has_merged = committed.edits.is_some() || committed.artifacts.iter().any(|made| made.append.is_some());
    if has_merged && let Some(save) = published.displaced.iter().find(is_merged) {
        let kept = Phrase::SaveKept { path: save.path.as_str(), object: &name(save.sha256) };
        return format!("; {}", operation.wording.text(kept));
    }
    let displaces = |made: &&Artifact| made.displaces_unseen_edit.unwrap_or(made.replaces_edit);
    let mut edits = committed.artifacts.iter().filter(displaces);
    let Some(first) = edits.next() else { return String::new() };
    let kept = match (first.replaces, edits.count()) {
        (None, _) => return String::new(),
        (Some(digest), 0) => format!("; the hand-edited file that it replaced is kept as {}", name(digest)),
        (Some(_), more) => format!("; {} hand-edited files that it replaced are kept as objects", more + 1),
    };
    // The reports of the first release must replay as they were, and have no such advice.
    match first.displaces_unseen_edit {
        Some(_) => format!("{kept}, and `mdos undo {}` puts that back", operation.id),
        None => kept,
    }
}

fn already_made(committed: &Committed, published: &Published) -> String {
    match committed.steps().len().saturating_sub(published.changes.len()) {
        0 => String::new(),
        spared => format!("; {} had been made already", count(spared, "change")),
    }
}

fn conflict(published: &Published) -> String {
    let Some(first) = published.withheld.first() else { return String::new() };
    let mut stuck = published.withheld[1..].iter().filter(|file| file.code == Code::FileEdited);
    if matches!(first.code, Code::BranchExists | Code::RepoUnusable) {
        return format!("the branch {} was not added: {}", first.path, first.reason);
    }
    let outcome = match stuck.next() {
        None => "no file was changed".to_owned(),
        Some(file) => format!("its changes were taken back, except in {}, which has been edited since", file.path),
    };
    format!("{outcome}, because {} conflicts: {}", first.path, first.reason)
}

pub fn links(links: &Links, wording: Wording) -> String {
    let mut text = String::new();
    if links.mended > 0 {
        text += &format!("; {}", wording.text(Phrase::LinksUpdated { links: &count(links.mended, "link") }));
    }
    if !links.broken.is_empty() {
        let named: Vec<_> =
            links.broken.iter().take(3).map(|link| format!("`{}` in {}", link.target, link.note)).collect();
        let more = if links.broken_count > named.len() { ", …" } else { "" };
        text += &format!("; broke {}: {}{more}", count(links.broken_count, "link"), named.join(", "));
    }
    text
}

fn dropped(run: &Run) -> String {
    if run.dropped.is_empty() {
        return String::new();
    }
    let named: Vec<_> = run.dropped.iter().take(3).map(WorkPath::as_str).collect();
    let more = if run.dropped.len() > named.len() { " and others" } else { "" };
    format!("; its changes to {}{more} were dropped, since neither `outputs` nor `edits` names them", named.join(", "))
}

/// Describes the evidence for a commit.
pub fn evidence(committed: &Committed, wording: Wording) -> String {
    let has = |evidence| committed.evidence.contains(&evidence);
    let evidence = match (has(Evidence::Schema), has(Evidence::VerifyBlock)) {
        (true, true) => "passed its schema and verify block",
        (true, false) => "passed its schema",
        (false, true) => "passed its verify block",
        _ if has(Evidence::Branch) => "no verify block checked this branch",
        _ if has(Evidence::Outputs) => &wording.text(Phrase::ContentUnchecked),
        _ if has(Evidence::Changes) => "no verify block checked these changes",
        _ if has(Evidence::Reconcile) => "its reconcile block says that it happened",
        _ if has(Evidence::Person) => &wording.text(Phrase::PersonSaysSo),
        _ => "exit-code only, with no other evidence",
    };
    match committed.run.killed_processes {
        None => evidence.to_owned(),
        Some(1) => format!("{evidence}; 1 running process was killed when it exited"),
        Some(count) => format!("{evidence}; {count} running processes were killed when it exited"),
    }
}
