//! The first half of a cycle: scan, plan, resolve and gate. `status`, `check`, `explain` and a dry run rehearse the
//! same code, so that they cannot disagree with the cycle that follows.

use std::collections::BTreeSet;
use std::io;

use anyhow::Result;
use mdos_ledger::event::{Check, Event};
use mdos_ledger::inbox::{Inbox, Letter};
use mdos_ledger::objects::Objects;
use mdos_ledger::operation::Phase;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, IntentId, disk};
use mdos_workspace::Diagnostic;
use mdos_workspace::layout::Layout;
use mdos_workspace::scan::{Workspace, scan};

use super::{Recorder, Setting};
use crate::lock::Lock;
use crate::plan::{self, Due};
use crate::resolve::resolve;

pub struct Survey {
    pub workspace: Workspace,
    /// Files of the inbox that cannot be taken in.
    pub refused: Vec<Diagnostic>,
    /// What the gate lets through.
    pub ready: Vec<Due>,
    /// Intents whose last request was refused for a cause that is gone. Only a rehearsal looks.
    pub relieved: BTreeSet<IntentId>,
}

/// What the next cycle would find, and the state in which it would start its first job.
pub fn rehearse(setting: &Setting<'_>) -> Result<(Survey, Recorder)> {
    let layout = &setting.root.layout;
    // Asked on both sides of the reading, since a cycle may start or end in between.
    let was_running = Lock::is_held(layout);
    let (state, _) = State::load(&layout.ledger)?;
    let mut recorder = Recorder::new(state, None, setting.clock.clone());
    if !was_running && !Lock::is_held(layout) {
        recorder.record(plan::recovery(&recorder.state))?;
    }
    let mut survey = survey(setting, &mut recorder, &BTreeSet::new())?;
    for (id, intent) in &survey.workspace.intents {
        let latest = recorder.state.intents.get(id).and_then(|record| record.latest());
        let refused = latest.is_some_and(
            |latest| matches!(&latest.phase, Phase::Held(held) if held.closed && held.check != Check::Precondition),
        );
        if refused
            && setting.decide(intent, &resolve(intent, layout), &survey.workspace.policy, &recorder.state).is_ok()
        {
            survey.relieved.insert(id.clone());
        }
    }
    Ok((survey, recorder))
}

pub(super) fn survey(setting: &Setting<'_>, recorder: &mut Recorder, busy: &BTreeSet<IntentId>) -> io::Result<Survey> {
    let layout = &setting.root.layout;
    // The inbox is read first, so that the scan has seen whatever a request names.
    let letters = Inbox::of(&layout.ledger).letters()?;
    let known: BTreeSet<Digest> =
        recorder.state.intents.values().filter_map(|record| Some(record.seen.as_ref()?.contract)).collect();
    let mut workspace = scan(layout, &setting.root.settings.ignore, &|digest| known.contains(&digest));

    // An unmounted vault is not one whose intents were all deleted.
    if !layout.workspace.is_dir() && recorder.state.intents.values().any(|record| !record.removed) {
        let absent = Diagnostic::new(
            layout.show(&layout.workspace),
            "the workspace is not there",
            "mount it, or correct `workspace`",
        );
        workspace.problems.push(absent);
        plan::problems(workspace.problems.iter(), &recorder.state)
            .into_iter()
            .try_for_each(|event| recorder.note(event))?;
        return Ok(Survey { workspace, refused: Vec::new(), ready: Vec::new(), relieved: BTreeSet::new() });
    }
    for event in plan::changes(&workspace, &recorder.state, busy) {
        if let (Event::IntentSeen(seen), true) = (&event, recorder.is_live()) {
            Objects::of(&layout.ledger).put_bytes(&workspace.intents[&seen.intent].canonical)?;
        }
        recorder.note(event)?;
    }

    let refused = take_in(layout, letters, recorder)?;
    let problems = workspace.policy.faults.iter().chain(&workspace.problems).chain(&refused);
    plan::problems(problems, &recorder.state).into_iter().try_for_each(|event| recorder.note(event))?;

    let plan = plan::due(&workspace, &recorder.state, busy);
    recorder.record(plan.steps)?;
    let mut ready = Vec::new();
    for due in plan.due {
        // One at a time: the next is planned when this one has ended.
        if ready.last().is_some_and(|last: &Due| last.intent.id == due.intent.id) {
            continue;
        }
        match setting.decide(&due.intent, &resolve(&due.intent, layout), &workspace.policy, &recorder.state) {
            Ok(_) => ready.push(due),
            Err(hold) => recorder.record(hold.step(&due.intent.id, &due.operation, &recorder.state))?,
        }
    }
    Ok(Survey { workspace, refused, ready, relieved: BTreeSet::new() })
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
