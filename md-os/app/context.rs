//! Packs what memory, notes and artifacts have on a subject.

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use mdos_decide::gate::agent_authority;
use mdos_ledger::AgentName;
use mdos_ledger::event::SourceKind;
use mdos_ledger::inbox::Action;
use mdos_ledger::state::State;
use mdos_workspace::pack::{self, Pack, PackRequest};
use mdos_workspace::policy::{Policy, Reader};
use mdos_workspace::scan::{Known, Workspace, scan};

use super::inbox::{Delivery, Submission};
use crate::observe::RunContext;
use crate::root::Root;

pub struct PackQuery<'a> {
    pub query: &'a str,
    /// In tokens.
    pub budget: u64,
    /// The kinds of source to draw on. Empty means all.
    pub from: &'a [SourceKind],
}

/// Builds a pack from what `agent` may see, or a person if `agent` is `None`. With `record`, the pack is recorded in
/// the ledger.
pub fn context(
    root: &Root,
    subject: &PackQuery<'_>,
    agent: Option<&AgentName>,
    record: bool,
    now: Option<Timestamp>,
) -> Result<Pack> {
    let context = RunContext::new(root, now);
    let (state, _) = State::load(&root.layout.ledger)?;
    let workspace = match agent {
        Some(_) => scan(&root.layout, &root.settings, context.clock.local().date(), &Known::NOTHING),
        // Only an agent's descriptor needs a scan.
        None => Workspace { policy: Policy::load(&root.layout), ..Workspace::default() },
    };
    if let Some(fault) = workspace.policy.faults.first() {
        return Err(anyhow!("the policy has a mistake, so nothing is shown: {fault}"));
    }
    let today = context.clock.expiry().day;
    let reader = match agent.map(|name| agent_authority(&workspace.agents, &state, name, today)).transpose()? {
        Some(authority) => Reader::agent(&authority, &workspace.policy, &root.layout, today),
        None => Reader::person(&workspace.policy, &root.layout, today),
    };
    let pack = make_pack(&context, &state, &reader, subject);
    if record {
        Submission::new(Action::Pack(pack.record.clone()), state.head, Delivery::Now).submit(root, &state)?;
    }
    Ok(pack)
}

pub(super) fn make_pack(context: &RunContext<'_>, state: &State, reader: &Reader<'_>, subject: &PackQuery<'_>) -> Pack {
    let all = pack::all_source_kinds();
    let from = if subject.from.is_empty() { &all } else { subject.from };
    let request =
        PackRequest { query: subject.query, budget: subject.budget, from, omits: &|_| false, is_conversation: false };
    context.pack_sources(state).pack(reader, &request)
}
