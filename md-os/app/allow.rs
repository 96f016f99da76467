//! Adds the rows that an intent lacks to the policy. Only the command line calls this.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use mdos_decide::gate::MissingRows;
use mdos_ledger::text::escape_invisible;
use mdos_ledger::{IntentId, WorkPath};
use mdos_workspace::intent::ANY_VALUE;
use mdos_workspace::policy::{Decision, Policy, TABLE_HEAD, webhook_source};
use mdos_workspace::scan::Workspace;
use serde::Serialize;

use super::find_intent;
use super::lookup::is_place;
use crate::cycle::DryRun;
use crate::observe::RunContext;
use crate::publish::edit_note;
use crate::root::{Root, usage};

pub const POLICY_FILE: &str = "policies/allowed.md";
const TITLE: &str = "# Rows that `mdos allow` has added\n";

#[derive(Serialize)]
pub struct Allowance {
    pub intent: IntentId,
    pub rows: Vec<String>,
    /// Whether those are in the policy now.
    pub added: bool,
    pub file: &'static str,
    /// What no further row changes, in words.
    pub notes: Vec<String>,
    /// It stays denied.
    pub denied: bool,
}

/// The notes whose open checkboxes call the intent, the intents that have it as a handler, and its webhook.
pub(super) fn callers(workspace: &Workspace, id: &IntentId) -> BTreeSet<WorkPath> {
    let notes = workspace.agenda.calls.get(id).into_iter().flatten().map(|call| call.item.note.clone());
    let owners = workspace.intents.values().filter(|owner| {
        [&owner.contract.timing.on_failure, &owner.contract.timing.on_recovery]
            .iter()
            .any(|handler| handler.as_ref() == Some(id))
    });
    let webhook = workspace.intents.get(id).and_then(|intent| intent.contract.timing.webhook.as_ref());
    notes.chain(owners.map(|owner| owner.source.clone())).chain(webhook.map(|_| webhook_source())).collect()
}

/// Finds the rows, and changes nothing. `id` is an intent, or a checkbox as `NOTE:LINE`.
pub fn missing(root: &Root, id: &str) -> Result<Allowance> {
    let context = RunContext::new(root, None);
    let dry_run = DryRun::of(&context)?;
    let state = &dry_run.recorder.state;
    let workspace = &dry_run.scan.workspace;
    let (id, callers) =
        match workspace.agenda.all_calls().find(|(_, call)| is_place(id, &call.item.note, call.item.line)) {
            Some((intent, call)) => (intent, BTreeSet::from([call.item.note.clone()])),
            None => find_intent(state, id).map(|(intent, _)| (intent, callers(workspace, intent)))?,
        };
    let Some(found) = dry_run.ask_about_sample(id, |gate| Ok(gate.missing_rows(&callers)?)) else {
        bail!("`{id}` is invalid or gone; `mdos check` says why");
    };
    let MissingRows { rows, restricted, open_ended } = found?;
    let denied = !open_ended.is_empty() || restricted.iter().any(|(_, decision, _)| *decision == Decision::Deny);
    let restricted = restricted.iter().map(|(request, decision, row)| match decision {
        Decision::Deny => format!("{request} stays denied by {row}"),
        _ => format!("{request} still needs an approval, says {row}"),
    });
    let open_ended =
        open_ended.iter().map(|request| format!("{request} changes from run to run, so write that row yourself"));
    let maker = workspace.intents.get(id).and_then(|intent| state.maker_of(&intent.source));
    let maker =
        maker.map(|author| format!("`{}` wrote this intent, so read it before you allow it anything", author.intent));
    let notes =
        maker.into_iter().chain(restricted).chain(open_ended).map(|note| note.replace(&*ANY_VALUE, "*")).collect();
    Ok(Allowance { intent: id.clone(), rows, added: false, file: POLICY_FILE, notes, denied })
}

impl Allowance {
    /// Adds exactly the rows that were found, in a table of their own.
    pub fn add(&mut self, root: &Root) -> Result<()> {
        let table = format!("{TABLE_HEAD}{}\n", self.rows.join("\n"));
        // A path could hold a character that breaks its row, or that makes the row look like another.
        let is_sound = |text: &str, rows: usize| {
            let policy = Policy::parse(POLICY_FILE, text, &root.layout);
            policy.faults.is_empty() && policy.rows.len() == rows
        };
        if !is_sound(&table, self.rows.len()) || self.rows.iter().any(|row| escape_invisible(row) != *row) {
            return Err(usage(
                "one of these rows has a character that a policy cannot hold",
                "rename that file, or write the row yourself",
            ));
        }
        let edit = |old: &[u8]| {
            let old = if old.is_empty() { TITLE } else { str::from_utf8(old).ok()? };
            let ending = if old.contains("\r\n") { "\r\n" } else { "\n" };
            let new = format!("{}{}", old.trim_end(), format!("\n\n{table}").replace('\n', ending));
            let earlier = Policy::parse(POLICY_FILE, old, &root.layout).rows.len();
            is_sound(&new, earlier + self.rows.len()).then(|| new.into_bytes())
        };
        self.added = edit_note(&root.layout, &root.layout.workspace.join(POLICY_FILE), edit)?;
        if !self.added {
            return Err(usage(format!("a table at the end of {POLICY_FILE} would not count"), "add the rows yourself"));
        }
        Ok(())
    }
}
