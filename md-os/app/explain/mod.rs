//! What an operation meant, was allowed, did and proved.

mod explanation;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::event::WorkState;
use mdos_ledger::objects::Objects;
use mdos_ledger::occasion::ItemKey;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::WorkStatus;
use mdos_ledger::{Code, Digest, OperationId, Reason};
use mdos_workspace::agenda;
use mdos_workspace::listing::NoteFilter;
use serde::Deserialize;

use explanation::IntentPart;
pub use explanation::{CheckResult, Explanation, Question};

use super::approvals::RequestView;
use super::find_intent;
use super::named_note::{NamedLine, items_of};
use super::status::{self, StatusRow};
use crate::cycle::{DryRun, Snapshot};
use crate::observe::RunContext;
use crate::root::{Root, Usage};

/// `id` names an operation. It may also name an intent, or an agenda item as `NOTE:LINE`, for its latest operation.
pub fn explain(root: &Root, id: &str) -> Result<Explanation> {
    // Plan only for `id` first. If that finds nothing, plan every intent: the operation may not be recorded yet.
    explanation_from(root, id, Some(id))
        .or_else(|error| if error.is::<Usage>() { explanation_from(root, id, None) } else { Err(error) })
}

fn explanation_from(root: &Root, id: &str, focus: Option<&str>) -> Result<Explanation> {
    let snapshot = Snapshot::take(root, NoteFilter::Work)?;
    // If the ledger is ahead of the clock (after a cycle with a later `--now`), plan at the ledger's time. Otherwise
    // the operations that such a cycle held would not be due.
    let context = RunContext::new(root, Some(snapshot.state.time).filter(|time| *time > Timestamp::now()));
    let dry_run = DryRun::from_snapshot(&context, snapshot, focus)?;
    let DryRun { scan, recorder, ready, .. } = &dry_run;
    let state = &recorder.state;
    let ledger = &root.layout.ledger;
    let (intent, work_status, cleared) = match find_intent(root, state, id) {
        Ok((intent, record)) => {
            let ready = ready.iter().any(|due| due.intent.id == *intent);
            (Some(intent.clone()), Some(status::intent_status(&dry_run, intent, record, ready)), ready)
        }
        Err(_) => {
            let row_at = |named: NamedLine| status::rows(&dry_run).into_iter().find(|row| row.is_at(&named));
            match NamedLine::new(root, id).and_then(row_at) {
                Some(StatusRow { intent: None, reason, .. }) => anyhow::bail!("{id}: {reason}"),
                Some(row) => {
                    let mut items = ready.iter().filter_map(|due| due.item.as_ref());
                    let cleared =
                        items.any(|item| (Some(&item.note), Some(item.line)) == (row.source.as_ref(), row.line));
                    (row.intent.clone(), Some(row.status()), cleared)
                }
                None => (None, None, false),
            }
        }
    };
    let by_id = || OperationId::new(id).ok().or_else(|| operation_of_ticked(&dry_run, &NamedLine::new(root, id)?));
    let wanted = work_status.as_ref().map_or_else(by_id, |status| status.operation.clone());
    let (recorded, entries) =
        wanted.as_ref().map(|wanted| Operation::load(ledger, wanted)).transpose()?.unwrap_or_default();
    // The dry run knows more than the ledger, such as that a crash has cut the operation short.
    let planned = wanted.as_ref().and_then(|wanted| state.recent_operation(wanted));
    // An operation stays held until it starts, even when the cause is gone, as after an approval. Show it as queued.
    let is_freed = |held: &&Operation| held.is_held_by_gate() && ready.iter().any(|due| due.operation == held.id);
    let freed = planned.filter(|_| intent.is_none()).filter(is_freed);
    let freed = freed.map(|held| Operation {
        phase: Phase::Queued(Reason::new(Code::Due, "due in the next cycle")),
        ..held.clone()
    });
    let operation = freed.as_ref().or(planned).or(recorded.as_ref());
    let cleared = cleared || freed.is_some();
    let (intent, work_status) = match (intent.zip(work_status), operation) {
        (Some(found), _) => found,
        (None, Some(operation)) => (operation.intent.clone(), WorkStatus::from(operation)),
        (None, None) => {
            return Err(find_intent(root, state, id).err().unwrap_or_else(|| anyhow::anyhow!("`{id}` has no status")));
        }
    };

    let started = operation.and_then(|operation| operation.started.as_deref());
    let current = scan.workspace.intents.get(&intent);
    let meant = IntentPart {
        source: started
            .map(|started| &started.source)
            .or(state.intents.get(&intent).and_then(|record| record.source()))
            .cloned(),
        contract: started.map(|started| started.contract).or(current.map(|current| current.digest)),
        text: started
            .map_or(current.map(|current| current.contract.text.clone()), |started| prose(root, started.contract))
            .unwrap_or_default(),
        params: started.map(|started| started.params.clone()).unwrap_or_default(),
        occasion: operation.map(|operation| operation.occasion.clone()),
        id: intent,
    };
    // Show the request in the ledger, not the dry run's, because `approve` answers the one in the ledger.
    let asked =
        recorded.as_ref().and_then(Operation::terms).filter(|_| work_status.state == WorkState::AwaitingApproval);
    let pending = asked.map(|terms| RequestView::load(root, state, &meant.id, terms)).transpose()?;
    let is_outdated = asked.is_some() && asked != operation.and_then(Operation::terms);
    Ok(Explanation { pending, is_outdated, ..Explanation::new(meant, work_status, operation, cleared, entries) })
}

/// The operation for which mdos ticked the checkbox on that line.
fn operation_of_ticked(dry_run: &DryRun<'_>, named: &NamedLine) -> Option<OperationId> {
    let root = dry_run.context.root;
    let note = named.note.existing(root)?;
    let items = items_of(root, note, &dry_run.scan.workspace.agenda.vault)?;
    let item = items.iter().find(|item| item.line == named.line && !item.is_open)?;
    dry_run.scan.workspace.intents.values().find_map(|intent| {
        let key = ItemKey { what: agenda::identity(&item.values_for(intent)?, &item.fields), note: note.clone() };
        Some(dry_run.recorder.state.intents.get(&intent.id)?.checkboxes.ticked.get(&key)?.operation.clone())
    })
}

/// The prose as it was when the operation ran.
fn prose(root: &Root, contract: Digest) -> Option<String> {
    #[derive(Deserialize)]
    struct Contract {
        text: String,
    }
    let bytes = Objects::of(&root.layout.ledger).read(contract).ok()?;
    serde_json::from_slice::<Contract>(&bytes).ok().map(|contract| contract.text)
}
