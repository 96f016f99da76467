//! `mdos approve`, `reject` and `cancel`. They write only to the inbox, so they work during a cycle and in a clone.

mod shown;

use std::io::IsTerminal;

use anyhow::{Result, bail};
use jiff::Timestamp;
use mdos_ledger::event::{Grant, WorkState};
use mdos_ledger::inbox::Action;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::State;
use mdos_ledger::text::plain;
use mdos_ledger::{IntentId, OperationId};
use serde_json::json;

pub use shown::Shown;

use super::{find_intent, is_place, post};
use crate::cli::{Approve, Reject, Signing};
use crate::cycle::{self, Rehearsal, Setting};
use crate::exit::{Exit, usage};
use crate::lock::{Bell, Lock};
use crate::root::Root;
use crate::term;

/// How long an approval for one run waits to be used.
const USUAL_LIFE: std::time::Duration = std::time::Duration::from_hours(7 * 24);

/// The ledger as it is, since a decision answers an entry, and the workspace as the next cycle will find it.
struct Desk<'a> {
    root: &'a Root,
    state: State,
    rehearsal: Rehearsal,
}

impl<'a> Desk<'a> {
    fn open(root: &'a Root) -> Result<Self> {
        Ok(Self {
            root,
            state: State::load(&root.layout.ledger)?.0,
            rehearsal: cycle::rehearse(&Setting::new(root, None, None))?,
        })
    }

    /// The one open operation that `id` names and that is `wanted`.
    fn find(&self, id: &str, wanted: impl Fn(&Operation) -> bool) -> Result<Option<&Operation>> {
        let agenda = &self.rehearsal.survey.workspace.agenda;
        let line = agenda
            .all_calls()
            .find(|(_, call)| is_place(id, &call.item.note, call.item.line))
            .map(|(intent, call)| (intent, &call.checkbox.key));
        let is_named = |open: &Operation| {
            open.id.as_str() == id || line.is_some() && line == open.occasion.key().map(|key| (&open.intent, key))
        };
        let mut found: Vec<_> = self.state.open_operations().filter(|open| is_named(open)).collect();
        let is_past =
            || self.state.intents.values().flat_map(|record| &record.history).any(|(_, operation)| is_named(operation));
        if found.is_empty() && line.is_none() && !is_past() {
            let (intent, _) = find_intent(&self.rehearsal.recorder.state, id)?;
            found.extend(self.state.open_operations().filter(|open| open.intent == *intent));
        }
        found.retain(|open| wanted(open));
        match &found[..] {
            [] | [_] => Ok(found.pop()),
            several => {
                let ids: Vec<_> = several.iter().take(10).map(|open| open.id.as_str()).collect();
                Err(usage(
                    format!("{} operations of `{id}` wait", several.len()),
                    format!("name one of {}", ids.join(", ")),
                ))
            }
        }
    }

    fn send(&self, about: Option<&Operation>, action: Action, signing: &Signing) -> Result<OperationId> {
        let request =
            post::decision(self.root, &self.state, about.map_or(self.state.head, |open| open.head), action, signing)?;
        if Lock::is_held(&self.root.layout) {
            Bell::of(&self.root.layout).ring(None)?;
        }
        super::request::left_for_runner(&self.state)
            .iter()
            .for_each(|hint| term::complain(format!("note: {}", plain(hint))));
        Ok(request)
    }

    fn intent_with_approvals(&self, id: &str) -> Option<&IntentId> {
        let state = &self.rehearsal.recorder.state;
        let (intent, record) = find_intent(state, id).ok()?;
        (!record.approvals.granted.is_empty()).then_some(intent)
    }
}

fn is_asking(open: &Operation) -> bool {
    open.state() == WorkState::AwaitingApproval
}

pub fn approve(root: &Root, arguments: &Approve, json: bool) -> Result<Exit> {
    let (desk, id) = (Desk::open(root)?, &arguments.id);
    // What was rejected can still be approved, if nothing else waits.
    let open = desk
        .find(id, is_asking)?
        .map_or_else(|| desk.find(id, |open| open.terms().is_some()), |open| Ok(Some(open)))?;
    let Some((open, terms)) = open.and_then(|open| Some((open, open.terms()?))) else {
        return Err(usage(
            format!("no cycle has asked for an approval of `{id}`"),
            "`mdos run-once` or `mdos run` makes the request, and `mdos explain` shows it",
        ));
    };
    let shown = Shown::load(root, &desk.state, &open.intent, terms)?;
    let current = desk.rehearsal.survey.workspace.intents.get(&open.intent).map(|intent| intent.digest);
    let is_as_seen = arguments
        .digest
        .as_ref()
        .is_none_or(|seen| seen.len() >= 12 && terms.digest.to_string().starts_with(seen.as_str()));
    if current != Some(shown.request.scope.contract) || !is_as_seen {
        bail!(
            "`{}` has changed since that request; run a cycle, and read the new one with `mdos explain`",
            open.intent
        );
    }
    if !json {
        shown.print();
    }
    let here = desk.rehearsal.recorder.state.open_operation(&open.intent, &open.id).and_then(Operation::terms);
    if arguments.period.is_none() && here.is_some_and(|here| here != terms) {
        term::warn("here its files or paths differ from that request, and it will ask again if they do where it runs");
    }
    // A cycle that was given a later time would find an approval from now expired at once.
    let expires = Timestamp::now()
        .max(open.updated)
        .checked_add(arguments.period.unwrap_or(USUAL_LIFE))?
        .round(jiff::Unit::Second)?;
    let reach = if arguments.period.is_some() { "with any inputs until" } else { "for one run before" };
    let reach = format!("{reach} {}", expires.to_zoned_datetime(root.clock(None).zone).strftime("%Y-%m-%d %H:%M"));
    if !json
        && std::io::stdin().is_terminal()
        && arguments.digest.is_none()
        && !term::confirm(&format!("Approve it {reach}?"))
    {
        bail!("nothing was approved");
    }
    let grant = Grant { terms: terms.clone(), standing: arguments.period.is_some(), expires };
    let request = desk.send(
        Some(open),
        Action::Approve { intent: open.intent.clone(), operation: open.id.clone(), grant },
        &arguments.signing,
    )?;
    if json {
        term::json(
            &json!({"intent": open.intent, "operation": open.id, "request": request, "expires": expires, "approved": shown}),
        );
    } else {
        term::say(format!(
            "\n{}",
            term::labelled(
                term::GREEN,
                "approved",
                open.intent.as_str(),
                0,
                &format!("{reach}; the next cycle runs it")
            )
        ));
    }
    Ok(Exit::Fine)
}

pub fn reject(root: &Root, arguments: &Reject, json: bool) -> Result<Exit> {
    turn_down(
        &Desk::open(root)?,
        &arguments.id,
        arguments.reason.as_deref().unwrap_or_default(),
        &arguments.signing,
        json,
    )
}

/// Rejects the request that waits. If `id` is an intent, its approvals are withdrawn too.
fn turn_down(desk: &Desk<'_>, id: &str, reason: &str, signing: &Signing, json: bool) -> Result<Exit> {
    let approved = desk.intent_with_approvals(id);
    // That several requests wait is no reason to leave a standing approval in force.
    let open = desk.find(id, is_asking).or_else(|several| approved.map(|_| None).ok_or(several))?;
    let (mut sent, mut told) = (None, Vec::new());
    if let Some(intent) = approved {
        sent = Some((intent, desk.send(None, Action::Withdraw { intent: intent.clone() }, signing)?));
        told.push("its approvals are withdrawn");
    }
    if let Some((open, terms)) = open.and_then(|open| Some((open, open.terms()?))) {
        let action = Action::Reject {
            intent: open.intent.clone(),
            operation: open.id.clone(),
            digest: terms.digest,
            reason: reason.to_owned(),
        };
        sent = Some((&open.intent, desk.send(Some(open), action, signing)?));
        told.push("the request is turned down");
    }
    let Some((intent, request)) = sent else {
        return Err(usage(
            format!("nothing of `{id}` runs, asks or is approved"),
            "to keep an intent from running, give it `enabled: false`",
        ));
    };
    Ok(tell("rejected", intent, open, &request, &told.join(", and "), json))
}

pub fn cancel(root: &Root, id: &str, signing: &Signing, json: bool) -> Result<Exit> {
    let desk = Desk::open(root)?;
    // What a trigger holds due would be back at once, so only a rejection ends that.
    let can_end = |open: &Operation| open.is_pending() && (open.started.is_some() || !open.occasion.cause.recurs());
    let running = desk.find(id, |open| open.phase == Phase::Running)?;
    let Some(open) = running.map_or_else(|| desk.find(id, can_end), |open| Ok(Some(open)))? else {
        return turn_down(&desk, id, "", signing, json);
    };
    let request =
        desk.send(Some(open), Action::Cancel { intent: open.intent.clone(), operation: open.id.clone() }, signing)?;
    let told = if running.is_some() { "the cycle that runs it will kill it" } else { "the next cycle drops it" };
    Ok(tell("cancelling", &open.intent, Some(open), &request, told, json))
}

fn tell(
    label: &str,
    intent: &IntentId,
    open: Option<&Operation>,
    request: &OperationId,
    told: &str,
    json: bool,
) -> Exit {
    if json {
        term::json(&json!({"intent": intent, "operation": open.map(|open| &open.id), "request": request}));
    } else {
        term::say(term::labelled(term::YELLOW, label, intent.as_str(), 0, told));
    }
    Exit::Fine
}
