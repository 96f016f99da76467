//! Approves, rejects and cancels. These write only to the inbox, so they work during a cycle and in a clone.

mod diff;
mod spelling;
mod view;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use mdos_ledger::event::{Grant, Terms, WorkState};
use mdos_ledger::inbox::Action;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::State;
use mdos_ledger::text::clip;
use mdos_ledger::{IntentId, OperationId};
use serde::Serialize;

pub use view::{RequestView, Section, contract_sections, is_diff};

use super::inbox::{Delivery, Submission};
use super::named_note::NamedLine;
use super::{Pending, SigningKey, describe_cause, find_intent};
use crate::cycle::DryRun;
use crate::observe::RunContext;
use crate::root::{Root, UsageDetail, usage, usage_with};
use crate::workers;

/// How long an unused approval for one run stays valid.
const DEFAULT_VALIDITY: Duration = Duration::from_hours(7 * 24);
/// How many operations are listed when a name fits several.
const MAX_CHOICES: usize = 30;

/// A decision that is in the inbox.
#[derive(Serialize)]
pub struct Decision {
    pub intent: IntentId,
    operation: Option<OperationId>,
    request: OperationId,
    #[serde(flatten)]
    pub granted: Option<Approval>,
    #[serde(skip)]
    pub label: &'static str,
    #[serde(skip)]
    pub effect: String,
    /// Set if another machine is the runner, and so has to record the decision.
    #[serde(skip)]
    pub note: Option<Pending>,
}

#[derive(Serialize)]
pub struct Approval {
    expires: Timestamp,
    pub approved: RequestView,
    /// What the approval covers and until when, in words.
    #[serde(skip)]
    pub reach: String,
    /// On this machine, the operation's files or paths differ from those in the request.
    #[serde(skip)]
    pub differs: bool,
    /// The intent has run since this request was made, so the request may be out of date.
    #[serde(skip)]
    pub is_overtaken: bool,
}

pub struct ApprovalTerms<'a> {
    /// For a standing approval, how long it lasts.
    pub period: Option<Duration>,
    /// The digest of the request that the person has read, or its first 12 digits or more.
    pub digest: Option<&'a str>,
}

/// Holds the ledger's written state, because a decision answers a written entry, and a dry run, which shows the
/// workspace as the next cycle will find it.
struct Decider<'a> {
    root: &'a Root,
    state: State,
    dry_run: DryRun<'a>,
}

impl<'a> Decider<'a> {
    fn open(context: &'a RunContext<'a>) -> Result<Self> {
        let (state, _) = State::load(&context.root.layout.ledger)?;
        Ok(Self { root: context.root, state, dry_run: DryRun::of(context)? })
    }

    /// The one open operation that `id` names and that is `wanted`.
    fn find(&self, id: &str, wanted: impl Fn(&Operation) -> bool) -> Result<Option<&Operation>> {
        let agenda = &self.dry_run.scan.workspace.agenda;
        let line = NamedLine::new(self.root, id)
            .and_then(|named| named.call_in(agenda))
            .map(|(intent, call)| (intent, &call.checkbox.key));
        let is_named = |open: &Operation| {
            open.id.as_str() == id || line.is_some() && line == open.occasion.key().map(|key| (&open.intent, key))
        };
        let mut found: Vec<_> = self.state.open_operations().filter(|open| is_named(open)).collect();
        let is_past =
            || self.state.intents.values().flat_map(|record| &record.history).any(|(_, operation)| is_named(operation));
        if found.is_empty() && line.is_none() && !is_past() {
            let (intent, _) = find_intent(self.root, &self.dry_run.recorder.state, id)?;
            found.extend(self.state.open_operations().filter(|open| open.intent == *intent));
        }
        found.retain(|open| wanted(open));
        match &found[..] {
            [] | [_] => Ok(found.pop()),
            several => {
                let mut choices: Vec<_> = several.iter().take(MAX_CHOICES).map(|open| self.choice(open)).collect();
                choices
                    .extend((several.len() > MAX_CHOICES).then(|| format!("and {} more", several.len() - MAX_CHOICES)));
                Err(usage_with(
                    format!("{} operations of `{id}` are waiting", several.len()),
                    format!("name one of them in place of `{id}`; `mdos explain OPERATION` shows it in full"),
                    UsageDetail::Choices(choices),
                ))
            }
        }
    }

    /// One line that tells an operation from the others of its intent: its id, its cause and its parameters.
    fn choice(&self, open: &Operation) -> String {
        let request =
            open.terms().and_then(|terms| RequestView::load(self.root, &self.state, &open.intent, terms).ok());
        let bound =
            request.map(|view| view.request.scope.params).or(open.started.as_ref().map(|run| run.params.clone()));
        let params: Vec<_> = match bound {
            Some(params) => params.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            None => open.occasion.params.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        };
        let with = if params.is_empty() { String::new() } else { format!(", with {}", clip(&params.join(" "), 200)) };
        format!("{}  {}{with}", open.id, describe_cause(&open.occasion))
    }

    fn send(&self, about: Option<&Operation>, action: Action, key: &SigningKey) -> Result<OperationId> {
        let answers = about.map_or(self.state.head, |open| open.head);
        Ok(Submission::new(action, answers, Delivery::ByNextCycle).signed_with(key).submit(self.root, &self.state)?.id)
    }

    fn decision(
        &self,
        label: &'static str,
        intent: &IntentId,
        open: Option<&Operation>,
        request: OperationId,
        effect: &str,
    ) -> Decision {
        let intent = intent.clone();
        let operation = open.map(|open| open.id.clone());
        let note = Pending::on_other_runner(&self.state);
        Decision { intent, operation, request, granted: None, label, effect: effect.to_owned(), note }
    }

    fn intent_with_approvals(&self, id: &str) -> Option<&IntentId> {
        let state = &self.dry_run.recorder.state;
        let (intent, record) = find_intent(self.root, state, id).ok()?;
        (!record.approvals.granted.is_empty()).then_some(intent)
    }
}

fn is_digest(seen: &str, terms: &Terms) -> bool {
    seen.len() >= 12 && terms.digest.to_string().starts_with(seen)
}

fn is_asking(open: &Operation) -> bool {
    open.state() == WorkState::AwaitingApproval
}

/// An unstarted operation with a recurring cause cannot be cancelled, because its trigger would make it due again at
/// once. It has to be rejected instead.
pub fn can_be_cancelled(open: &Operation) -> bool {
    open.is_open() && open.is_pending() && (open.started.is_some() || !open.occasion.cause.recurs())
}

/// When an approval that is given now ends. `period` is that of a standing one.
fn expiry(open: &Operation, period: Option<Duration>) -> Result<Timestamp> {
    // Count from the operation's last entry if that is in the future. Otherwise a cycle run with a later `--now` would
    // find the approval already expired.
    Ok(Timestamp::now().max(open.updated).checked_add(period.unwrap_or(DEFAULT_VALIDITY))?.round(jiff::Unit::Second)?)
}

/// The action of a tick or a button that approves a request for one run, or rejects it. `None` if `open` asks nothing.
pub(super) fn answer(open: &Operation, approves: bool, place: &str) -> Result<Option<Action>> {
    let Some(terms) = open.terms() else { return Ok(None) };
    let intent = open.intent.clone();
    let operation = open.id.clone();
    Ok(Some(match approves {
        true => Action::Approve {
            intent,
            operation,
            grant: Grant { terms: terms.clone(), standing: false, expires: expiry(open, None)? },
        },
        false => Action::Reject { intent, operation, digest: terms.digest, reason: place.to_owned() },
    }))
}

/// `confirm` is shown what would be approved, and can refuse with an error.
pub fn approve(
    root: &Root,
    id: &str,
    asked: &ApprovalTerms<'_>,
    key: &SigningKey,
    confirm: impl FnOnce(&Approval) -> Result<()>,
) -> Result<Decision> {
    let context = RunContext::new(root, None);
    let decider = Decider::open(&context)?;
    // A rejected request can still be approved, if no other request is waiting.
    let open = decider
        .find(id, is_asking)?
        .map_or_else(|| decider.find(id, |open| open.terms().is_some()), |open| Ok(Some(open)))?;
    let Some((open, terms)) = open.and_then(|open| Some((open, open.terms()?))) else {
        return Err(usage(
            format!("`{id}` is not waiting for an approval"),
            "if it should be, run `mdos run-once` or `mdos run` first, so that it asks for one",
        ));
    };
    let view = RequestView::load(root, &decider.state, &open.intent, terms)?;
    let current = decider.dry_run.scan.workspace.intents.get(&open.intent).map(|intent| intent.digest);
    let is_as_seen = asked.digest.as_ref().is_none_or(|seen| is_digest(seen, terms));
    let is_result = open.held_result().is_some();
    if is_result && asked.period.is_some() {
        return Err(usage("an approval of a result covers only that result", "leave out `--for`"));
    } else if current != Some(view.request.scope.contract) && !is_result || !is_as_seen {
        bail!(
            "`{}` has changed since that request; run `mdos run-once`, and read the new request with `mdos explain`",
            open.intent
        );
    }
    let here = decider.dry_run.recorder.state.open_operation(&open.intent, &open.id).and_then(Operation::terms);
    let differs = asked.period.is_none() && here.is_some_and(|here| here != terms);
    let expires = expiry(open, asked.period)?;
    let reach = if asked.period.is_some() { "with any inputs until" } else { "for one run before" };
    let reach = format!("{reach} {}", expires.to_zoned_datetime(root.clock(None).zone).strftime("%Y-%m-%d %H:%M"));
    let reach = if is_result { "with exactly these changes".to_owned() } else { reach };
    let last_run = decider.state.intents.get(&open.intent).and_then(|record| record.last_run.as_ref());
    let is_overtaken = open.occasion.cause.is_asked() && last_run.is_some_and(|last| last.head.seq > open.head.seq);
    let granted = Approval { expires, approved: view, reach, differs, is_overtaken };
    confirm(&granted)?;
    let grant = Grant { terms: terms.clone(), standing: asked.period.is_some(), expires };
    let request = decider.send(
        Some(open),
        Action::Approve { intent: open.intent.clone(), operation: open.id.clone(), grant },
        key,
    )?;
    let is_missing =
        |path: &&String| !std::path::Path::new(path).exists() && Pending::on_other_runner(&decider.state).is_none();
    let places = &granted.approved.request.granted;
    let is_here = decider
        .dry_run
        .scan
        .workspace
        .intents
        .get(&open.intent)
        .is_some_and(|intent| intent.contract.runs_on.is_none());
    let missing = places.read.iter().chain(&places.write).filter(|_| is_here).find(is_missing);
    let next = match missing {
        _ if is_result => "the next cycle makes them".to_owned(),
        Some(path) => format!("it runs once you have created {path}"),
        None => "the next cycle runs it".to_owned(),
    };
    let sent = decider.decision(
        "approved",
        &open.intent,
        Some(open),
        request,
        &format!("{}; {next} (operation {})", granted.reach, open.id),
    );
    Ok(Decision { granted: Some(granted), ..sent })
}

/// `seen` is the digest of the request that the person read, if they gave one.
pub fn reject(root: &Root, id: &str, reason: &str, seen: Option<&str>, key: &SigningKey) -> Result<Decision> {
    let context = RunContext::new(root, None);
    let decider = Decider::open(&context)?;
    if let Some(seen) = seen {
        let terms = decider.find(id, is_asking)?.and_then(Operation::terms);
        ensure!(terms.is_some_and(|terms| is_digest(seen, terms)), "`{id}` has changed since that request");
    }
    reject_and_withdraw(&decider, id, reason, key)
}

/// Withdraws all of an intent's approvals, and leaves any request that waits as it is.
pub fn withdraw(root: &Root, id: &str, key: &SigningKey) -> Result<Decision> {
    let context = RunContext::new(root, None);
    let decider = Decider::open(&context)?;
    find_intent(root, &decider.dry_run.recorder.state, id)?;
    let intent =
        decider.intent_with_approvals(id).ok_or_else(|| anyhow::anyhow!("`{id}` has no approval to withdraw"))?;
    let request = decider.send(None, Action::Withdraw { intent: intent.clone() }, key)?;
    Ok(decider.decision("withdrawn", intent, None, request, "its approvals are withdrawn"))
}

/// Rejects the request that waits. If `id` is an intent, its approvals are withdrawn too.
fn reject_and_withdraw(decider: &Decider<'_>, id: &str, reason: &str, key: &SigningKey) -> Result<Decision> {
    let approved = decider.intent_with_approvals(id);
    // Withdraw the intent's approvals even if `id` is ambiguous because several requests are waiting.
    let open = decider.find(id, is_asking).or_else(|several| approved.map(|_| None).ok_or(several))?;
    let mut sent = None;
    let mut effect = Vec::new();
    if let Some(intent) = approved {
        sent = Some((intent, decider.send(None, Action::Withdraw { intent: intent.clone() }, key)?));
        effect.push("its approvals are withdrawn");
    }
    if let Some((open, terms)) = open.and_then(|open| Some((open, open.terms()?))) {
        let action = Action::Reject {
            intent: open.intent.clone(),
            operation: open.id.clone(),
            digest: terms.digest,
            reason: reason.to_owned(),
        };
        sent = Some((&open.intent, decider.send(Some(open), action, key)?));
        effect.push("the request is turned down");
    }
    let Some((intent, request)) = sent else {
        return Err(usage(
            format!("there is nothing to stop: `{id}` is not running, not waiting and not approved"),
            "to keep an intent from running, give it `enabled: false`",
        ));
    };
    Ok(decider.decision("rejected", intent, open, request, &effect.join(", and ")))
}

pub fn cancel(root: &Root, id: &str, key: &SigningKey) -> Result<Decision> {
    let context = RunContext::new(root, None);
    let decider = Decider::open(&context)?;
    let running = decider.find(id, |open| open.phase == Phase::Running)?;
    let Some(open) = running.map_or_else(|| decider.find(id, can_be_cancelled), |open| Ok(Some(open)))? else {
        return reject_and_withdraw(&decider, id, "", key);
    };
    let request =
        decider.send(Some(open), Action::Cancel { intent: open.intent.clone(), operation: open.id.clone() }, key)?;
    // Tell the worker directly, because there may be no cycle following the job.
    let effect = match running.map(|running| running.lease().map(|lease| workers::stop_job(root, lease))) {
        Some(Some(true)) => "its worker will kill it, unless it has ended",
        Some(Some(false)) => "its worker cannot be told now, and the next cycle tries again",
        Some(None) => "the cycle that runs it will kill it",
        None => "the next cycle drops it",
    };
    Ok(decider.decision("cancelling", &open.intent, Some(open), request, effect))
}
