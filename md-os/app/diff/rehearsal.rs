//! Tries the working tree against the recent ledger: which runs it would have stopped, and which denials it would lift.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use mdos_decide::gate::{PastRun, PastRunJudge, Verdict};
use mdos_decide::paths::{GrantedPath, PathKind};
use mdos_ledger::chain::LineFilter;
use mdos_ledger::event::{Check, Held, WorkState};
use mdos_ledger::line::UnparsedLine;
use mdos_ledger::occasion::Occasion;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::{IntentId, OperationId};
use mdos_workspace::policy::Decision;
use serde::Serialize;

use super::Version;
use crate::execute::past;

const PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Serialize)]
pub struct Rehearsed {
    pub since: Timestamp,
    /// How many runs and denials were looked at.
    pub runs: usize,
    pub denials: usize,
    pub would_be_denied: Vec<RehearsedRuns>,
    pub would_be_asked: Vec<RehearsedRuns>,
    pub would_now_run: Vec<RehearsedRuns>,
}

/// The operations of one intent for which the answer changes for one reason.
#[derive(Serialize)]
pub struct RehearsedRuns {
    pub intent: IntentId,
    pub detail: String,
    /// Oldest first.
    pub operations: Vec<OperationId>,
}

type Groups = BTreeMap<(IntentId, String), Vec<OperationId>>;

struct Tally<'a> {
    versions: [Version<'a>; 2],
    judges: [PastRunJudge<'a>; 2],
    runs: usize,
    denied: Groups,
    asked: Groups,
    /// The denied operations, each with its intent and its occasion.
    denials: Vec<(OperationId, IntentId, Occasion)>,
}

pub(super) fn rehearse(old: Version<'_>, new: Version<'_>) -> Result<Rehearsed> {
    let since = Timestamp::from_second(new.dry_run.scan.now.saturating_sub(PERIOD)?.as_second())?;
    let state = &new.dry_run.recorder.state;
    let versions = [old, new];
    let judges = versions.map(|version| {
        PastRunJudge::new(
            version.workspace,
            &version.root.settings,
            &version.root.layout.workspace,
            state,
            version.today,
        )
    });
    let mut tally =
        Tally { versions, judges, runs: 0, denied: Groups::new(), asked: Groups::new(), denials: Vec::new() };

    let first_day = since.strftime("%Y-%m-%d").to_string();
    let is_wanted =
        |line: &UnparsedLine<'_>, _| line.day() >= first_day.as_bytes() && line.event_type.starts_with(b"operation.");
    let mut open = BTreeMap::<OperationId, Operation>::new();
    let mut was_denied = BTreeSet::new();
    let mut ran_later = BTreeSet::new();
    new.root.layout.ledger.read_filtered(&LineFilter { wants: &is_wanted, ..LineFilter::ALL }, |entry, _| {
        let intent = entry.event.as_ref().and_then(|event| event.intent());
        let Some(intent) = intent.filter(|_| entry.timestamp >= since && !entry.is_of_session()) else { return };
        let operation = open.entry(entry.trace.clone()).or_insert_with(|| Operation::new(entry, intent));
        operation.apply(entry);
        if is_denied(operation) && was_denied.insert(entry.trace.clone()) {
            tally.denials.push((entry.trace.clone(), intent.clone(), operation.occasion.clone()));
        }
        if operation.started.is_some() && was_denied.contains(&entry.trace) {
            ran_later.insert(entry.trace.clone());
        }
        if !operation.is_open() {
            open.remove(&entry.trace).iter().for_each(|operation| tally.judge(operation));
        }
    })?;
    open.values().for_each(|operation| tally.judge(operation));
    // A denial is recorded once, so one that still stands may be older.
    let standing = old.dry_run.recorder.state.open_operations().filter(|open| is_denied(open) && open.updated < since);
    tally.denials.extend(standing.map(|open| (open.id.clone(), open.intent.clone(), open.occasion.clone())));
    tally.denials.retain(|(id, ..)| !ran_later.contains(id));

    let rows = |groups: Groups| {
        groups.into_iter().map(|((intent, detail), operations)| RehearsedRuns { intent, detail, operations }).collect()
    };
    Ok(Rehearsed {
        since,
        runs: tally.runs,
        denials: tally.denials.len(),
        would_now_run: rows(tally.lifted_denials()),
        would_be_denied: rows(tally.denied),
        would_be_asked: rows(tally.asked),
    })
}

fn is_denied(operation: &Operation) -> bool {
    matches!(operation.phase, Phase::Held(Held { state: WorkState::Denied, check: Check::Policy, .. }))
}

fn place_today(path: &String) -> GrantedPath {
    let path = PathBuf::from(path);
    GrantedPath { kind: if path.is_file() { PathKind::File } else { PathKind::Folder }, path }
}

impl Tally<'_> {
    fn judge(&mut self, operation: &Operation) {
        let Some(started) = operation.started.as_deref() else { return };
        self.runs += 1;
        // Once its list is cleaned up, the entry still names the first inputs.
        let inputs =
            past::inputs(&self.versions[1].root.layout, started).unwrap_or_else(|_| started.inputs.files.clone());
        let mut intents = self.versions.iter().filter_map(|version| version.workspace.intents.get(&started.intent));
        let intent = intents.find(|intent| intent.digest == started.contract).map(|intent| &**intent);
        let run = PastRun { started, inputs: &inputs, result: operation.committed(), intent, place: &place_today };
        let [before, Verdict { decision, reason }] = self.judges.each_mut().map(|judge| judge.judge(&run));
        let groups = match decision {
            _ if decision <= before.decision => return,
            Decision::Ask if started.approval.is_some() => return,
            Decision::Ask => &mut self.asked,
            _ => &mut self.denied,
        };
        groups.entry((started.intent.clone(), reason)).or_default().push(operation.id.clone());
    }

    /// The ledger does not list what a denied operation wanted, so the gate is asked about the intent as it is now.
    fn lifted_denials(&self) -> Groups {
        let mut groups = Groups::new();
        let mut answers = BTreeMap::new();
        for (operation, id, occasion) in &self.denials {
            let occasion = Occasion { slot: None, delivery: None, context_id: None, ..occasion.clone() };
            let key = (id, serde_json::json!(occasion).to_string());
            let answer = answers.entry(key).or_insert_with(|| {
                let [before, after] = self.versions.map(|version| verdict(version, id, &occasion));
                after.filter(|_| before.is_none())
            });
            let Some(Verdict { decision, reason }) = answer else { continue };
            let reason = if *decision == Decision::Ask {
                format!("once approved, since {reason}")
            } else {
                "it is allowed".to_owned()
            };
            groups.entry((id.clone(), reason)).or_default().push(operation.clone());
        }
        groups
    }
}

/// `None` if the operation is denied, or its intent cannot run.
fn verdict(version: Version<'_>, id: &IntentId, occasion: &Occasion) -> Option<Verdict> {
    let intent = version.workspace.intents.get(id).filter(|intent| intent.enabled)?;
    let call = version
        .workspace
        .agenda
        .calls
        .get(id)
        .into_iter()
        .flatten()
        .find(|call| Some(&call.checkbox.key) == occasion.key());
    let params = intent.contract.params.bind(call.map_or(&occasion.params, |call| &call.given)).unwrap_or_default();
    let due = version.dry_run.with_planner(id, |planner| planner.sample_for(occasion.clone(), params))??;
    version.dry_run.ask_about(&due, |gate| gate.verdict()).ok()
}
