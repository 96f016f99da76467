//! Adds the rows that an intent lacks to the policy. Only the command line calls this.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use mdos_decide::gate::MissingRows;
use mdos_ledger::text::escape_invisible;
use mdos_ledger::{IntentId, WorkPath};
use mdos_workspace::intent::ANY_VALUE;
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::{Decision, Policy, TABLE_HEAD, webhook_source};
use mdos_workspace::scan::Workspace;
use serde::Serialize;

use super::find_intent;
use super::named_note::NamedLine;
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
    let (id, callers) = match NamedLine::new(root, id).and_then(|named| named.call_in(&workspace.agenda)) {
        Some((intent, call)) => (intent, BTreeSet::from([call.item.note.clone()])),
        None => find_intent(root, state, id).map(|(intent, _)| (intent, callers(workspace, intent)))?,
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
    let open_ended = open_ended.iter().map(|request| {
        format!("{request} changes from run to run, so mdos cannot suggest a row for it; write that row yourself")
    });
    let maker = workspace.intents.get(id).and_then(|intent| state.maker_of(&intent.source));
    let maker =
        maker.map(|author| format!("`{}` wrote this intent, so read it before you allow it anything", author.intent));
    let notes =
        maker.into_iter().chain(restricted).chain(open_ended).map(|note| note.replace(&*ANY_VALUE, "*")).collect();
    Ok(Allowance { intent: id.clone(), rows, added: false, file: POLICY_FILE, notes, denied })
}

/// The text of a policy file with `rows` at its end, in a table of their own. `None` if they would not count there as
/// they read: a path could hold a character that breaks its row, or that makes the row look like another.
pub(super) fn with_rows(old: &str, rows: &[String], layout: &Layout) -> Option<String> {
    let old = if old.is_empty() { TITLE } else { old };
    let ending = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let text = old.trim_end().replace("\r\n", "\n");
    let ends_in_own_table =
        text.rsplit_once(TABLE_HEAD).is_some_and(|(_, rest)| rest.lines().all(|line| line.starts_with('|')));
    let head = if ends_in_own_table { String::new() } else { format!("\n{TABLE_HEAD}") };
    let new = format!("{}{}", old.trim_end(), format!("\n{head}{}\n", rows.join("\n")).replace('\n', ending));
    let [before, after] = [old, &new].map(|text| Policy::parse(POLICY_FILE, text, layout));
    let is_sound = after.faults.is_empty() && after.rows.len() == before.rows.len() + rows.len();
    (is_sound && rows.iter().all(|row| escape_invisible(row) == *row)).then_some(new)
}

impl Allowance {
    /// Adds exactly the rows that were found.
    pub fn add(&mut self, root: &Root) -> Result<()> {
        if with_rows("", &self.rows, &root.layout).is_none() {
            return Err(usage(
                "one of these rows has a character that a policy cannot hold",
                "rename that file, or write the row yourself",
            ));
        }
        let edit = |old: &[u8]| with_rows(str::from_utf8(old).ok()?, &self.rows, &root.layout).map(String::into_bytes);
        self.added = edit_note(&root.layout, &root.layout.workspace.join(POLICY_FILE), edit)?;
        if !self.added {
            return Err(usage(
                format!(
                    "a table added at the end of {POLICY_FILE} would not be read, as after a comment that is never closed"
                ),
                "add the rows yourself",
            ));
        }
        Ok(())
    }
}
