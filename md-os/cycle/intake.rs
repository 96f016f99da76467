//! Brings the ledger up to date with the workspace and the inbox.

use std::collections::BTreeSet;
use std::io;

use mdos_ledger::event::Event;
use mdos_ledger::inbox::{Inbox, Letter};
use mdos_ledger::objects::Objects;
use mdos_ledger::{IntentId, disk};
use mdos_workspace::Diagnostic;
use mdos_workspace::layout::Layout;
use mdos_workspace::scan::{Workspace, scan};

use super::Recorder;
use crate::plan;
use crate::root::Root;

pub fn scan_and_take_in(root: &Root, recorder: &mut Recorder, busy: &BTreeSet<IntentId>) -> io::Result<Workspace> {
    let layout = &root.layout;
    // The inbox is read first, so that the scan has seen whatever a request names.
    let letters = Inbox::of(&layout.ledger).letters()?;
    let known: BTreeSet<_> =
        recorder.state.intents.values().filter_map(|record| Some(record.seen.as_ref()?.contract)).collect();
    let mut workspace = scan(layout, &root.settings.ignore, &|digest| known.contains(&digest));

    // An unmounted vault is not one whose intents were all deleted.
    if !layout.workspace.is_dir() && recorder.state.intents.values().any(|record| !record.removed) {
        let (cause, fix) = ("the workspace is not there", "mount it, or correct `workspace`");
        workspace.problems.push(Diagnostic::new(layout.show(&layout.workspace), cause, fix));
    } else {
        for event in plan::changes(&workspace, &recorder.state, busy) {
            if let (Event::IntentSeen(seen), true) = (&event, recorder.is_live()) {
                Objects::of(&layout.ledger).put_bytes(&workspace.intents[&seen.intent].canonical)?;
            }
            // Counted runs belong to the name and the schedule that they ran under.
            if let Event::IntentSeen(seen) = &event {
                recorder.flush_tally(seen.renamed_from.as_ref().unwrap_or(&seen.intent))?;
            }
            recorder.note(event)?;
        }
        workspace.problems.extend(take_in(layout, letters, recorder)?);
    }
    let problems = plan::problems(workspace.policy.faults.iter().chain(&workspace.problems), &recorder.state);
    problems.into_iter().try_for_each(|event| recorder.note(event)).map(|()| workspace)
}

/// Returns the letters that are refused. The others leave the inbox once the ledger holds them.
pub(super) fn take_in(layout: &Layout, letters: Vec<Letter>, recorder: &mut Recorder) -> io::Result<Vec<Diagnostic>> {
    let (mut taken, mut refused) = (Vec::new(), Vec::new());
    for letter in letters {
        match letter.request.and_then(|request| plan::take_in(&request, &recorder.state)) {
            Ok(steps) => recorder.record(steps).map(|()| taken.push(letter.path))?,
            Err(cause) => refused.push(Diagnostic::new(
                layout.show(&letter.path),
                format!("this request is refused: {cause}"),
                "delete it",
            )),
        }
    }
    if recorder.is_live() && !taken.is_empty() {
        recorder.sync()?;
        taken.iter().try_for_each(|path| disk::remove(path))?;
    }
    Ok(refused)
}
