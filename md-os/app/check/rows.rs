//! Warns of policy rows that have no effect (expired, shadowed or unused), or more than their writer may expect.

use jiff::civil::Date;
use mdos_connectors::built_in::Connector as _;
use mdos_connectors::built_in::llm::Llm;
use mdos_decide::gate::named_requests;
use mdos_ledger::AgentName;
use mdos_workspace::Diagnostic;
use mdos_workspace::intent::Intent;
use mdos_workspace::models::Model;
use mdos_workspace::policy::{Capability, Decision, PolicyRequest, Row};
use mdos_workspace::scan::Workspace;

use crate::observe::{RunContext, matching_files};
use crate::root::Root;

pub fn warnings(workspace: &Workspace, context: &RunContext<'_>, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Diagnostic> {
    let root = context.root;
    let today = context.clock.expiry().day;
    let rows = &workspace.policy.rows;
    let restrictions: Vec<_> = rows
        .iter()
        .filter(|row| row.decision != Decision::Allow && row.until.is_none_or(|until| today <= until))
        .collect();
    // Three kinds of row are never reported as unused: a `deny`, which exists for requests that nobody should make; a
    // row for a broken intent, whose requests are unknown; and a worker's rows, which serve other roots' intents.
    let may_be_unused = |row: &Row| {
        root.settings.worker.is_none()
            && row.decision != Decision::Deny
            && workspace.broken.iter().all(|broken| !row.is_for(&broken.source))
    };
    let warning = |row: &Row| {
        let (cause, fix) = if let Some(until) = row.until.filter(|until| *until < today) {
            (format!("this row expired after {until}"), "delete it, or give it a later day")
        } else if let Some(stronger) = restrictions.iter().find(|stronger| stronger.shadows(row)) {
            (
                format!(
                    "this row has no effect, because it is shadowed by the `{}` row at {}",
                    stronger.decision, stronger.place
                ),
                "delete one of the two",
            )
        } else if may_be_unused(row) && !is_used(row, workspace, context) && !serves_agents(row, workspace, root) {
            ("this row is unused: no intent needs what it names".to_owned(), "correct it, or delete it")
        } else if lets_agents_run_unnamed(row, workspace, today) {
            (
                "the source of this row matches agents too, so it also lets every agent run that intent".to_owned(),
                "write `**/*.md` for notes only; or, if agents should run it, add `agent:*` to the source",
            )
        } else {
            return None;
        };
        Some(row.remark(cause, fix))
    };
    let mut warnings: Vec<_> = rows.iter().filter(|row| is_wanted(row.file())).filter_map(warning).collect();
    let has_nobody = workspace.policy.front.approvers.as_ref().is_some_and(|keys| keys.is_empty());
    warnings.extend(has_nobody.then(|| {
        Diagnostic::new(
            "policies",
            "no key is in every list of `approvers`, so nobody can decide",
            "add one key to all of the lists",
        )
    }));
    warnings
}

/// Whether the row lets agents run an intent, although it names no agent and no other row stops them.
fn lets_agents_run_unnamed(row: &Row, workspace: &Workspace, today: Date) -> bool {
    if row.decision != Decision::Allow || row.capability != Capability::Run || !row.implies_agents() {
        return false;
    }
    let rules = workspace.policy.rules_for(&AgentName::usual().source(), today);
    let calls = workspace.intents.keys().map(|id| PolicyRequest::new(Capability::Run, id, false));
    calls
        .filter(|call| row.matches(call))
        .any(|call| rules.decide(&call).is_some_and(|row| row.decision == Decision::Allow))
}

/// Whether an agent could use the row. `--agent` accepts any name, so a row that is only for agents always counts.
fn serves_agents(row: &Row, workspace: &Workspace, root: &Root) -> bool {
    let mut names = workspace.agents.descriptors().map(|agent| agent.name.clone()).chain([AgentName::usual()]);
    let of_model = |model: &Model| {
        let key = model.key.iter().map(|key| PolicyRequest::new(Capability::Secret, key, false));
        let requests = [
            PolicyRequest::new(Capability::Connector, Llm::NAME, false),
            PolicyRequest::network(&model.url.endpoint()),
        ];
        row.capability == Capability::Input || key.chain(requests).any(|request| row.matches(&request))
    };
    row.is_for_agents_alone()
        || names.any(|name| row.is_for(&name.source()))
            && (row.capability == Capability::Memory || root.settings.models.values().any(of_model))
}

/// Whether any intent could use the row. Errs towards `true`, because files and checkboxes come and go.
fn is_used(row: &Row, workspace: &Workspace, context: &RunContext<'_>) -> bool {
    let mut intents = workspace.intents.values();
    match row.capability {
        Capability::Run => intents.any(|intent| row.matches(&PolicyRequest::new(Capability::Run, &intent.id, false))),
        _ => intents.any(|intent| row.is_for(&intent.source) && may_ask(intent, row, context)),
    }
}

fn may_ask(intent: &Intent, row: &Row, context: &RunContext<'_>) -> bool {
    let contract = &intent.contract;
    let needs = intent.needs();
    let names = |path: &str, scope: String| {
        path.contains("${")
            || [false, true].iter().any(|&tree| row.matches(&PolicyRequest::new(row.capability, &scope, tree)))
    };
    let places =
        |paths: &[String]| paths.iter().any(|path| names(path, context.root.layout.place(path).display().to_string()));
    let has_inputs = !contract.inputs.is_empty() || !contract.timing.each.is_empty() || !contract.edits.is_empty();
    let reads_through_link = || {
        let inputs = matching_files(&contract.inputs, &contract.outputs, context).inputs;
        inputs.values().any(|real| row.matches(&PolicyRequest::new(Capability::Read, real.display(), false)))
    };
    match row.capability {
        Capability::Input => {
            has_inputs
                || !needs.read.is_empty()
                || contract.repo.is_some()
                || contract.context.is_some()
                || intent.profile().calls_model
        }
        Capability::Memory if contract.context.is_some() || !needs.read.is_empty() => true,
        Capability::Output => {
            !contract.timing.each.is_empty()
                || !contract.edits.is_empty()
                || contract.outputs.iter().any(|output| names(output.path.as_str(), output.path.to_string()))
        }
        Capability::Read => {
            places(&needs.read) || reads_through_link() || row.decision == Decision::Ask && places(&needs.write)
        }
        Capability::Delete => !contract.edits.is_empty(),
        Capability::Write => places(&needs.write),
        Capability::Repo => contract.repo.as_ref().is_some_and(|repo| places(std::slice::from_ref(&repo.path))),
        Capability::Socket => places(&needs.sockets),
        Capability::Network if intent.profile().has_variable_host => true,
        Capability::Inferred => needs.acts(),
        _ => named_requests(intent).iter().any(|request| row.matches(request)),
    }
}
