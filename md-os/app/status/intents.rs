//! The status of one intent.

use jiff::Timestamp;
use mdos_decide::plan::Planner;
use mdos_ledger::event::{Check, When, WorkState};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Record, WorkStatus};
use mdos_ledger::text::{count, shell_word, wait_until};
use mdos_ledger::{Code, IntentId};

use crate::cycle::DryRun;
use crate::observe::near_misses;

/// After a failed `check` block or input copy, only another attempt can show that the hold is out of date.
fn needs_attempt(phase: &Phase) -> bool {
    matches!(phase, Phase::Held(held) if held.check == Check::Precondition || held.state == WorkState::Failed)
}

/// The status that the ledger records, updated with what the next cycle would do.
pub fn intent_status(dry_run: &DryRun<'_>, id: &IntentId, record: &Record, is_ready: bool) -> WorkStatus {
    let when = record.seen.as_ref().map(|seen| seen.when);
    // A refused `mdos run` must not hide that the work which is due is held too.
    let is_refused = record.latest().is_some_and(|latest| matches!(&latest.phase, Phase::Held(held) if held.closed));
    let is_usable = record.invalid.is_none() && !record.removed;
    let hidden = record
        .open
        .iter()
        .find(|open| is_refused && is_usable && open.occasion.checkbox.is_none() && needs_attempt(&open.phase));
    let mut status = hidden.map_or_else(|| record.status(), |open| record.mark_overdue(open.into()));
    let phase = hidden.or(record.latest()).map(|shown| &shown.phase);
    let is_outdated = match phase {
        None => true,
        Some(Phase::Held(held)) if held.closed => true,
        Some(held @ Phase::Held(_)) => !needs_attempt(held),
        Some(Phase::Running | Phase::Reconciling(_) | Phase::Queued(_) | Phase::ResultHeld(_)) => false,
        // A recurring intent is always about to run again, so keep showing its last result.
        Some(_) => when == Some(When::Once) && status.state != WorkState::Waiting,
    };
    let was_refused = matches!(phase, Some(Phase::Held(held)) if held.closed && held.check != Check::Precondition);
    // The gate is tried as if the producers had delivered, so they are looked at apart.
    let lacks_edge = || dry_run.with_planner(id, |planner| planner.probe().is_ok_and(|due| due.edge_files.is_err()));
    let is_edited = dry_run
        .with_planner(id, |planner| record.last_run.as_ref().is_some_and(|last| planner.trigger.is_edited_since(last)));
    let now = dry_run.context.clock.expiry().time;
    let is_asking = record.awaiting_answer(now).any(|open| Some(&open.id) == status.operation.as_ref());
    let last_result = || {
        let never_run = || WorkStatus::bare(WorkState::Idle, Code::NeverRun, "it has not run yet");
        record.mark_overdue(record.last_run.as_ref().map_or_else(never_run, WorkStatus::from))
    };
    match dry_run.scan.deferred.get(id) {
        // A person can still answer the request, and it stands unless the producer's next run changes its inputs.
        Some(_) if is_asking => {}
        Some(producer) if is_outdated => {
            return WorkStatus::bare(WorkState::Waiting, Code::WaitsForOther, &format!("it comes after `{producer}`"));
        }
        _ if is_ready && is_outdated => {
            return WorkStatus::bare(WorkState::Waiting, Code::Due, "due in the next cycle");
        }
        _ if was_refused && lacks_edge() == Some(false) && dry_run.try_gate(id) == Some(Ok(())) => {
            status = last_result();
            status.reason += "; the last `mdos run` could not start it, but a new one can";
        }
        // Whether a budget fits does not depend on a run's parameters, so a sample can tell.
        _ if was_refused && status.code == Code::BudgetTooLarge && dry_run.coming_denial(id).is_none() => {
            status = last_result();
            status.reason += "; the last `mdos run` was denied for its budget, which is now within the limits";
        }
        _ if is_ready && when != Some(When::Schedule) && status.state != WorkState::Waiting => {
            status.reason += "; due again"
        }
        _ if status.state == WorkState::Done && when == Some(When::Once) && is_edited == Some(true) => {
            status.reason += &format!("; edited since, and `mdos run {}` runs it again", shell_word(id.as_str()));
        }
        _ => {}
    }
    // The ledger shows a paused intent as `idle` or `done`, and neither word alone tells the whole story.
    let is_paused = is_usable && record.seen.as_ref().is_some_and(|seen| !seen.enabled);
    match record.last_run.as_ref().map(Operation::state) {
        _ if is_paused && status.state == WorkState::Done => status.reason += "; paused by `enabled: false`",
        Some(last) if status.code == Code::Paused && last.is_trouble() => {
            status.reason += &format!("; its last run ended `{last}`")
        }
        _ => {}
    }
    // A request that waits must not be hidden by a later one. That of a checkbox has a row of its own.
    let asking =
        record.awaiting_answer(now).filter(|open| open.occasion.cause.is_asked() && open.occasion.checkbox.is_none());
    let mut asking: Vec<_> = asking.filter(|open| Some(&open.id) != status.operation.as_ref()).collect();
    if !status.state.needs_person()
        && status.state != WorkState::Running
        && let Some(latest) = asking.pop()
    {
        status = latest.into();
    }
    status.reason.extend(
        (!asking.is_empty()).then(|| format!("; it has {} waiting for approval", count(asking.len(), "other request"))),
    );
    let approved = record
        .approvals
        .granted
        .iter()
        .filter(|approval| approval.grant.standing)
        .map(|approval| approval.grant.expires)
        .max();
    let approved = approved.filter(|until| *until > now && status.state != WorkState::AwaitingApproval);
    status.reason.extend(
        approved.map(|until| {
            format!("; it has an approval until {}", dry_run.context.clock.zone.to_datetime(until).date())
        }),
    );
    let operation = status.operation.as_ref().and_then(|id| dry_run.recorder.state.recent_operation(id));
    let is_mentioned = |end: Timestamp| match operation.map(|operation| &operation.phase) {
        Some(Phase::Ended(_, ended)) => ended.not_before == Some(end),
        _ => status.code == Code::AskedToWait,
    };
    let why_not = |Planner { trigger, .. }: &Planner<'_>| {
        let wait = || trigger.not_before().filter(|end| !is_mentioned(*end)).map(wait_until);
        trigger.stopped().map(|stop| stop.to_string()).or_else(wait)
    };
    let why_not = dry_run.with_planner(id, why_not).flatten();
    status.reason.extend(why_not.map(|why| format!("; {why}")));
    if when == Some(When::Each) {
        let arriving = dry_run
            .scan
            .workspace
            .intents
            .get(id)
            .map(|intent| dry_run.observe(intent, dry_run.scan.now).unsettled.pop_first());
        status
            .reason
            .extend(arriving.flatten().map(|(path, why)| format!("; `{path}` waits, since {}", why.describe())));
        let near_miss =
            dry_run.scan.workspace.intents.get(id).and_then(|intent| near_misses(intent, dry_run.context).pop());
        status.reason.extend(near_miss.map(|near_miss| format!("; {}", near_miss.cause)));
    }
    status
}
