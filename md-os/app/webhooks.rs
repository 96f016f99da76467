//! Takes the call of a webhook: checks its secret, and puts it in the inbox.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use hmac::{Hmac, KeyInit, Mac};
use mdos_ledger::inbox::{Action, Body};
use mdos_ledger::text::shell_word;
use mdos_ledger::{Digest, IntentId, OperationId};
use mdos_workspace::glob::composed;
use mdos_workspace::intent::{Signature, Webhook};
use mdos_workspace::listing::NoteFilter;
use mdos_workspace::policy::{Capability, Decision, Policy, PolicyRequest, webhook_source};
use serde::Serialize;
use sha2::Sha256;

use super::inbox::{Delivery, Submission};
use super::lookup::scan_workspace;
use super::run_once;
use crate::cycle::{DryRun, Snapshot};
use crate::execute::fetch_secrets;
use crate::observe::RunContext;
use crate::root::{Root, machine, random};

/// The most calls of one intent that may wait to be run.
const MAX_BACKLOG: usize = 200;

pub struct Call {
    /// The value of `X-Hub-Signature-256`.
    pub signature: Option<String>,
    pub bearer: Option<String>,
    pub id: Option<String>,
    pub event: Option<String>,
    pub body: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such webhook")]
    NoHook,
    #[error("the signature is missing or wrong")]
    Unsigned(Signature),
    #[error("the webhook's secret cannot be read")]
    NoSecret,
    #[error("no policy row lets a webhook run `{0}`")]
    NoRow(IntentId),
    #[error("the row at {0} denies webhooks this intent")]
    Denied(String),
    #[error("`{0}` is paused")]
    Paused(IntentId),
    #[error("this clone is not the runner")]
    NotTheRunner,
    #[error("{MAX_BACKLOG} calls of this webhook wait already")]
    Backlog,
}

#[derive(Serialize)]
pub struct Accepted {
    pub intent: IntentId,
    pub operation: OperationId,
    /// An earlier call had the same id, so this one does not run.
    pub duplicate: bool,
}

/// The webhooks of a root at one time, and the secrets that have been fetched for them.
pub struct Hooks {
    root: Root,
    hooks: BTreeMap<IntentId, Webhook>,
    secrets: BTreeMap<String, Option<String>>,
}

impl Refusal {
    pub fn fix(&self) -> String {
        match self {
            Self::NoHook => "post to /hooks/ID, for a valid intent that has `webhook`".to_owned(),
            Self::Unsigned(Signature::Github) => {
                "send `X-Hub-Signature-256: sha256=HEX`, the HMAC of the body".to_owned()
            }
            Self::Unsigned(Signature::Bearer) => "send `Authorization: Bearer SECRET`".to_owned(),
            Self::NoSecret => "`mdos serve` has printed why".to_owned(),
            Self::NoRow(intent) => {
                format!("`mdos allow {}` adds a `run` row whose source is `webhook`", shell_word(intent.as_str()))
            }
            Self::Denied(_) => "change that row".to_owned(),
            Self::Paused(intent) => format!("`mdos enable {}` lets it run", shell_word(intent.as_str())),
            Self::NotTheRunner => "serve webhooks on the machine that runs the cycles".to_owned(),
            Self::Backlog => "try again later".to_owned(),
        }
    }
}

fn dry_run<'a>(context: &'a RunContext<'a>, focus: &str) -> Result<DryRun<'a>> {
    DryRun::from_snapshot(context, Snapshot::take(context.root, NoteFilter::Work)?, Some(focus))
}

impl Hooks {
    pub fn load(root: Root) -> Self {
        let workspace = scan_workspace(&root);
        let hooks = workspace
            .intents
            .iter()
            .filter_map(|(id, intent)| Some((id.clone(), intent.contract.timing.webhook.clone()?)));
        Self { hooks: hooks.collect(), secrets: BTreeMap::new(), root }
    }

    /// The intent that `id` names and how its calls are signed, if the call proves that its sender has the secret.
    pub fn authenticate(&mut self, id: &str, call: &Call) -> Result<(IntentId, Signature), Refusal> {
        let id = IntentId::new(composed(id)).map_err(|_| Refusal::NoHook)?;
        let Webhook { secret: name, signature } = self.hooks.get(&id).ok_or(Refusal::NoHook)?;
        let secret = self.secrets.entry(name.clone()).or_insert_with(|| {
            let fetched = fetch_secrets(&self.root, std::slice::from_ref(name)).map_err(|error| error.to_string());
            let found =
                fetched.and_then(|mut values| values.remove(name).ok_or(format!("mdos.yaml has no secret `{name}`")));
            found.inspect_err(|cause| self.root.warn(&format!("the webhook of `{id}` is refused: {cause}"))).ok()
        });
        let is_signed = call.proves(*signature, secret.as_ref().ok_or(Refusal::NoSecret)?);
        if is_signed { Ok((id, *signature)) } else { Err(Refusal::Unsigned(*signature)) }
    }
}

impl Call {
    fn proves(&self, signature: Signature, secret: &str) -> bool {
        match signature {
            // Compare digests, so that timing reveals nothing about the secret.
            Signature::Bearer => self.bearer.as_ref().map(Digest::of) == Some(Digest::of(secret.trim())),
            Signature::Github => {
                let hex = self
                    .signature
                    .as_ref()
                    .and_then(|value| value.strip_prefix("sha256="))
                    .map(str::to_ascii_lowercase);
                let given = hex.and_then(|hex| Digest::from_hex(hex.as_bytes()));
                let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok();
                given
                    .zip(mac)
                    .is_some_and(|(given, mac)| mac.chain_update(&self.body).verify_slice(given.bytes()).is_ok())
            }
        }
    }
}

/// The gate asks this again when the call is to run.
pub(super) fn check_policy(policy: &Policy, intent: &IntentId, context: &RunContext<'_>) -> Result<(), Refusal> {
    let rules = policy.rules_for(&webhook_source(), context.clock.expiry().day);
    match rules.decide(&PolicyRequest::new(Capability::Run, intent, false)) {
        Some(row) if row.decision == Decision::Deny => Err(Refusal::Denied(row.place.clone())),
        Some(_) => Ok(()),
        None => Err(Refusal::NoRow(intent.clone())),
    }
}

/// Makes an authenticated call durable, and starts a cycle for it.
pub fn deliver(root: &Root, intent: IntentId, signature: Signature, call: Call) -> Result<Accepted> {
    let context = RunContext::new(root, None);
    // The dry run's state has the calls that are still in the inbox too.
    let DryRun { scan, recorder, .. } = dry_run(&context, intent.as_str())?;
    let state = &recorder.state;
    let operation = OperationId::from(match (&call.id, signature) {
        (Some(id), _) => Digest::of_json(&("webhook", &intent, id)),
        // Whoever has seen a signed call can send it again, so without an id the same body runs once.
        (None, Signature::Github) => Digest::of_json(&("webhook body", &intent, Digest::of(&call.body))),
        (None, Signature::Bearer) => random()?,
    });
    if state.requests.contains(&operation) {
        return Ok(Accepted { intent, operation, duplicate: true });
    }
    ensure!(machine::other_runner(state).is_none(), Refusal::NotTheRunner);
    // A typo in a policy must not lose calls. They wait at the gate until it is corrected.
    if scan.workspace.policy.faults.is_empty() {
        check_policy(&scan.workspace.policy, &intent, &context)?;
    }
    ensure!(scan.workspace.intents.get(&intent).is_some_and(|intent| intent.enabled), Refusal::Paused(intent));
    ensure!(state.intents.get(&intent).is_none_or(|record| record.open.len() < MAX_BACKLOG), Refusal::Backlog);
    let action = Action::Deliver { intent: intent.clone(), id: call.id, event: call.event, body: Body(call.body) };
    let submission = Submission::new(action, recorder.durable_head, Delivery::ByCaller);
    Submission { id: Some(operation.clone()), ..submission }.submit(root, state)?;
    if let Err(error) = run_once::start_detached(root) {
        root.warn(&format!("the call of `{intent}` waits for the next cycle: {error:#}"));
    }
    Ok(Accepted { intent, operation, duplicate: false })
}
