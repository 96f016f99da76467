//! Puts a question to an agent.

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use mdos_ledger::AgentName;
use mdos_workspace::models;

use super::cycle_options;
use crate::agents::{self, Answer, History, Prompt};
use crate::cycle;
use crate::observe::RunContext;
use crate::root::{Lock, Root, shutdown, usage};

/// What `--continue` goes on from.
pub fn history(root: &Root, agent: &AgentName) -> Result<History> {
    let none = || usage(format!("`{}` has had no conversation yet", agent.source()), "leave out `--continue`");
    let history = History::latest(&root.layout.ledger, agent)?.ok_or_else(none)?;
    if history.exchanges.is_empty() {
        root.warn("the last conversation had no answer, so the model is shown nothing of it");
    } else if history.is_cut {
        root.warn(&format!("the model is shown only the last {} of the earlier messages", history.exchanges.len()));
    }
    Ok(history)
}

pub fn ask(root: &Root, prompt: &Prompt<'_>, now: Option<Timestamp>) -> Result<Answer> {
    if root.settings.models.is_empty() || prompt.model.is_some() {
        models::choose(&root.settings.models, prompt.model).map_err(|error| usage(error.cause, error.fix))?;
    }
    let lock = Lock::wait_for(root)?;
    let context = RunContext::new(root, now);
    shutdown::listen(|| ())?;
    let (answer, summary) =
        cycle::with_session(&context, &cycle_options(root), &lock, |cycle| Ok(agents::ask(cycle, prompt)?))?;
    summary.notify_urgent(root);
    summary.notify_errors(root);
    answer.map_err(|error| anyhow!("no model was called for `{}`: {error}", prompt.agent.source()))
}
