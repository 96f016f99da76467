//! What an operation meant, was allowed, did and proved.

mod account;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::event::WorkState;
use mdos_ledger::objects::Objects;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::WorkStatus;
use mdos_ledger::{Code, Digest, OperationId, Reason};
use mdos_workspace::listing::Reach;
use serde::Deserialize;

use account::IntentPart;
pub use account::{Account, CheckResult, Question};

use super::approvals::RequestView;
use super::find_intent;
use super::lookup::is_place;
use super::status::{self, StatusRow};
use crate::cycle::{DryRun, Snapshot};
use crate::observe::RunContext;
use crate::root::{Root, Usage};

/// `id` is an operation; or for its latest, an intent or an agenda item as `NOTE:LINE`.
pub fn explain(root: &Root, id: &str) -> Result<Account> {
    // An operation that only the next cycle will record is found by planning all.
    account_from(root, id, Some(id))
        .or_else(|error| if error.is::<Usage>() { account_from(root, id, None) } else { Err(error) })
}

fn account_from(root: &Root, id: &str, focus: Option<&str>) -> Result<Account> {
    let snapshot = Snapshot::take(root, Reach::Work)?;
    // As of now, what a cycle with a later `--now` has asked would not be due at all.
    let context = RunContext::new(root, Some(snapshot.state.time).filter(|time| *time > Timestamp::now()));
    let dry_run = DryRun::from_snapshot(&context, snapshot, focus)?;
    let DryRun { scan, recorder, ready, .. } = &dry_run;
    let state = &recorder.state;
    let ledger = &root.layout.ledger;
    let (intent, standing, cleared) = match find_intent(state, id) {
        Ok((intent, record)) => {
            let ready = ready.iter().any(|due| due.intent.id == *intent);
            (Some(intent.clone()), Some(status::intent_status(&dry_run, intent, record, ready)), ready)
        }
        Err(_) => {
            let is_named = |row: &StatusRow| {
                row.source.as_ref().zip(row.line).is_some_and(|(note, line)| is_place(id, note, line))
            };
            match id.contains(':').then(|| status::rows(&dry_run)).into_iter().flatten().find(is_named) {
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
    let wanted = standing.as_ref().map_or_else(|| OperationId::new(id).ok(), |standing| standing.operation.clone());
    let (recorded, entries) =
        wanted.as_ref().map(|wanted| Operation::load(ledger, wanted)).transpose()?.unwrap_or_default();
    // The dry run knows more than the ledger, such as that a crash has cut the operation short.
    let planned = wanted.as_ref().and_then(|wanted| state.recent_operation(wanted));
    // Only its start ends a hold, though the cause may be gone, as after an approval.
    let is_freed = |held: &&Operation| held.is_held_by_gate() && ready.iter().any(|due| due.operation == held.id);
    let freed = planned.filter(|_| intent.is_none()).filter(is_freed);
    let freed = freed.map(|held| Operation {
        phase: Phase::Queued(Reason::new(Code::Due, "due in the next cycle")),
        ..held.clone()
    });
    let operation = freed.as_ref().or(planned).or(recorded.as_ref());
    let cleared = cleared || freed.is_some();
    let (intent, standing) = match (intent.zip(standing), operation) {
        (Some(found), _) => found,
        (None, Some(operation)) => (operation.intent.clone(), WorkStatus::from(operation)),
        (None, None) => {
            return Err(find_intent(state, id).err().unwrap_or_else(|| anyhow::anyhow!("`{id}` has no standing")));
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
    // The ledger's request and not the dry run's, since that is the one that `approve` answers.
    let asked = recorded.as_ref().and_then(Operation::terms).filter(|_| standing.state == WorkState::AwaitingApproval);
    let pending = asked.map(|terms| RequestView::load(root, state, &meant.id, terms)).transpose()?;
    let is_outdated = asked.is_some() && asked != operation.and_then(Operation::terms);
    Ok(Account { pending, is_outdated, ..Account::new(meant, standing, operation, cleared, entries) })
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
