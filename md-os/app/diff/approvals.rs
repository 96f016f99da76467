//! The approvals that count in the revision, and no longer in the working tree.

use jiff::Timestamp;
use mdos_decide::gate::{ApprovalFit, ApprovalRequest};
use mdos_ledger::objects::Objects;
use mdos_ledger::occasion::Cause;
use mdos_ledger::state::{Approval, State};
use mdos_ledger::{IntentId, OperationId};
use serde::Serialize;

use super::Version;
use crate::git::Revision;

#[derive(Serialize)]
pub struct VoidedApproval {
    pub intent: IntentId,
    pub operation: OperationId,
    /// It was given with `--for`.
    pub standing: bool,
    pub expires: Timestamp,
    pub detail: String,
}

/// `ledger` is the state before any planning, since a dry run drops an approval whose inputs have changed.
pub(super) fn voided(ledger: &State, old: Version<'_>, new: Version<'_>, revision: &Revision) -> Vec<VoidedApproval> {
    let now = new.dry_run.context.clock.expiry().time;
    let mut voided = Vec::new();
    for (intent, record) in &ledger.intents {
        let current = record.approvals.granted.iter().filter(|approval| now < approval.grant.expires);
        for approval in current {
            voided.extend(why_void(intent, approval, old, new, revision).map(|detail| VoidedApproval {
                intent: intent.clone(),
                operation: approval.operation.clone(),
                standing: approval.grant.standing,
                expires: approval.grant.expires,
                detail,
            }));
        }
    }
    voided
}

fn why_void(
    id: &IntentId,
    approval: &Approval,
    old: Version<'_>,
    new: Version<'_>,
    revision: &Revision,
) -> Option<String> {
    let layout = &new.root.layout;
    let stored = Objects::of(&layout.ledger).read(approval.grant.terms.digest).ok();
    let request = stored.and_then(|bytes| serde_json::from_slice::<ApprovalRequest>(&bytes).ok());
    let params = request.as_ref().map(|request| request.scope.params.clone()).unwrap_or_default();
    let fit = |version: Version<'_>| -> Option<ApprovalFit> {
        let due =
            version.dry_run.with_planner(id, |planner| planner.sample_for(Cause::Request.into(), params.clone()))??;
        version.dry_run.ask_about(&due, |gate| gate.fit_of(approval)).ok()
    };
    let before = fit(old).filter(|fit| fit.has_same_scope && fit.is_signer_accepted)?;
    let Some(after) = fit(new) else { return Some("its intent is gone, renamed or invalid".to_owned()) };
    if !after.has_same_scope {
        let [was, is] =
            [old, new].map(|version| version.workspace.intents.get(id).map(|intent| (intent.digest, &intent.source)));
        return Some(
            if was == is { "its connector or its model has changed" } else { "its intent has changed" }.to_owned(),
        );
    } else if !after.is_signer_accepted {
        return Some("it is not signed by one of the `approvers`".to_owned());
    }
    let new_cause = after.open_causes.iter().find(|(key, _)| !before.open_causes.contains_key(*key));
    let mut inputs = request.iter().filter(|_| !approval.grant.standing).flat_map(|request| &request.inputs);
    let edited = inputs.find(|file| {
        let place = layout.workspace.join(&file.path);
        revision.changed.contains(&place) && !file.sha256.is_of(&place)
    });
    new_cause.map(|(_, cause)| cause.clone()).or_else(|| Some(format!("its input `{}` has changed", edited?.path)))
}
