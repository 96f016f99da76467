//! Checks the ways in which a root is reached without a command: ticks, buttons and webhooks.

use mdos_workspace::Diagnostic;
use mdos_workspace::notify::Transport;
use mdos_workspace::policy::DecisionPlace;
use mdos_workspace::scan::Workspace;

use crate::app::webhooks;
use crate::observe::RunContext;
use crate::root::Root;

pub fn unusable_decide_from(workspace: &Workspace, root: &Root) -> Vec<Diagnostic> {
    let front = &workspace.policy.front;
    let has_ntfy = root.settings.notify.iter().any(|channel| matches!(channel.transport, Transport::Ntfy { .. }));
    let warning = |place: &DecisionPlace| {
        let (cause, fix) = match (place, front.approvers.is_some()) {
            (DecisionPlace::Note, true) => {
                ("`approvers` must sign each decision, and a tick has no signature", "remove one of the two keys")
            }
            (DecisionPlace::Ntfy, true) => {
                ("`approvers` must sign each decision, and a button has no signature", "remove one of the two keys")
            }
            (DecisionPlace::Note, _) if root.layout.status_note.is_none() => {
                ("there is no status note", "add `status_note: mdos.md` to mdos.yaml")
            }
            (DecisionPlace::Ntfy, _) if !has_ntfy => {
                ("there is no ntfy channel", "add one under `notify` in mdos.yaml")
            }
            _ => return None,
        };
        Some(Diagnostic::new("policies", format!("`decide_from: [{place}]` does nothing, since {cause}"), fix))
    };
    front.decide_from.iter().flatten().filter_map(warning).collect()
}

pub fn undefined_webhook_secrets(workspace: &Workspace, root: &Root) -> Vec<Diagnostic> {
    let hooks =
        workspace.intents.values().filter_map(|intent| Some((intent, intent.contract.timing.webhook.as_ref()?)));
    let undefined = hooks.filter(|(_, hook)| !root.settings.secrets.contains_key(&hook.secret));
    let fix = "add it under `secrets` in mdos.yaml";
    undefined
        .map(|(intent, hook)| {
            Diagnostic::new(&intent.source, format!("there is no secret `{}` for its webhook", hook.secret), fix)
        })
        .collect()
}

pub fn closed_webhooks(workspace: &Workspace, context: &RunContext<'_>) -> Vec<Diagnostic> {
    let hooks = workspace.intents.values().filter(|intent| intent.enabled && intent.contract.timing.webhook.is_some());
    let refusals = hooks
        .filter_map(|intent| Some((intent, webhooks::check_policy(&workspace.policy, &intent.id, context).err()?)));
    refusals.map(|(intent, denial)| Diagnostic::new(&intent.source, &denial, denial.fix())).collect()
}
