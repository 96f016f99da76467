//! What an agent outside mdos may see and do. Settings, policy and descriptors are read again for each call.

mod propose;
mod requests;
mod tasks;
mod waiting;

use anyhow::{Result, anyhow, ensure};
use mdos_connectors::built_in::Tool;
use mdos_decide::gate::agent_authority;
use mdos_ledger::event::Access;
use mdos_ledger::inbox::Action;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::State;
use mdos_ledger::{AgentName, Code, IntentId, OperationId, Reason};
use mdos_reports::Briefing;
use mdos_workspace::listing::NoteFilter;
use mdos_workspace::pack::{self, Pack};
use mdos_workspace::policy::{Capability, PolicyRequest, Reader};
use mdos_workspace::scan::Workspace;
use serde_json::{Value as Json, json};

pub use requests::{BadRequest, RunOutcome, RunRequest};
pub use tasks::{Task, TaskFilter, TaskStage};
pub use waiting::{CycleStarter, OperationWatch, POLL, RequestRunner};

use super::context::{PackQuery, make_pack};
use super::inbox::{Delivery, Submission};
use super::lookup::load_operation;
use super::memory::Added;
use super::{Pending, explain, status};
use crate::agents::{self, VisibilityFilter};
use crate::cycle::DryRun;
use crate::observe::RunContext;
use crate::root::Root;

const MAX_ROWS: usize = 500;

pub struct AgentAccess<'a> {
    context: &'a RunContext<'a>,
    dry_run: &'a DryRun<'a>,
    workspace: &'a Workspace,
    state: &'a State,
    agent: &'a AgentName,
    reader: &'a Reader<'a>,
}

/// Calls `work` with the access that `agent` has now. `reach` says which notes are read.
pub fn with_access<T>(
    root: &Root,
    agent: &AgentName,
    reach: NoteFilter,
    work: impl FnOnce(&AgentAccess<'_>) -> Result<T>,
) -> Result<T> {
    let context = RunContext::new(root, None);
    let dry_run = DryRun::reaching(&context, reach)?;
    let today = context.clock.expiry().day;
    let workspace = &dry_run.scan.workspace;
    let state = &dry_run.recorder.state;
    ensure!(
        workspace.policy.faults.is_empty(),
        "policy cannot be read in full, so everything is denied; a person must run `mdos check`"
    );
    let authority = agent_authority(&workspace.agents, state, agent, today)?;
    let reader = Reader::agent(&authority, &workspace.policy, &root.layout, today);
    work(&AgentAccess { context: &context, dry_run: &dry_run, workspace, state, agent, reader: &reader })
}

impl AgentAccess<'_> {
    pub fn context(&self, subject: &PackQuery<'_>) -> Result<Pack> {
        ensure!(pack::BUDGETS.contains(&subject.budget), "a budget is from 100 to 1000000 tokens");
        let pack = make_pack(self.context, self.state, self.reader, subject);
        self.record(Action::Pack(pack.record.clone()))?;
        Ok(pack)
    }

    fn filter(&self) -> VisibilityFilter<'_> {
        VisibilityFilter::new(self.reader, self.workspace, self.context.pack_sources(self.state))
    }

    fn require(&self, capability: Capability, scope: impl ToString) -> Result<()> {
        self.reader.require(&PolicyRequest::new(capability, scope, false)).map_err(|reason| anyhow!("denied: {reason}"))
    }

    /// Submits `action`. If it has not reached the ledger yet, returns what it is waiting for.
    fn record(&self, action: Action) -> Result<Option<Pending>> {
        let submission = Submission::new(action, self.dry_run.recorder.durable_head, Delivery::Now);
        Ok(submission.submit(self.context.root, self.state)?.pending)
    }

    fn find_operation(&self, id: &OperationId) -> Result<Option<Operation>> {
        match self.state.recent_operation(id) {
            Some(known) => Ok(Some(known.clone())),
            None => load_operation(self.context.root, id),
        }
    }

    /// The intents that the agent may run, each with its description and the schema of its parameters.
    pub fn runnable(&self) -> Vec<(IntentId, Tool)> {
        let intents = agents::runnable_intents(self.workspace, self.reader).take(MAX_ROWS);
        intents.map(|intent| (intent.id.clone(), agents::as_tool(intent, self.reader))).collect()
    }

    pub fn boot(&self) -> String {
        let mut briefing = Briefing::of(self.state);
        let filter = self.filter();
        briefing.head = self.dry_run.recorder.durable_head;
        briefing.intents.retain(|brief| filter.may_know_intent(brief.id));
        for brief in &mut briefing.intents {
            brief.title = if filter.may_read_intent(brief.id) { brief.title } else { "" };
            let status = &mut brief.status;
            let reason = Reason::new(status.code, &status.reason);
            status.reason = filter.status_reason(brief.id, status.operation.as_ref(), reason).text;
        }
        briefing
            .memory
            .retain(|entry| self.reader.may_use_memory(Access::Read) && entry.kept.is_live(self.context.clock.now()));
        briefing.page()
    }

    pub fn status(&self) -> Json {
        let mut rows = status::rows(self.dry_run);
        let filter = self.filter();
        rows.retain(|row| match (row.line, &row.source, &row.intent) {
            (Some(_), Some(note), _) => self.reader.sees(note),
            (.., intent) => intent.as_ref().is_some_and(|id| filter.may_know_intent(id)),
        });
        let more = rows.split_off(rows.len().min(MAX_ROWS)).len();
        for row in &mut rows {
            let shown = match &row.intent {
                Some(id)
                    if row.line.is_some()
                        || row.source.as_ref().is_some_and(|source| !self.reader.is_kept_from(source)) =>
                {
                    filter.status_reason(id, row.operation.as_ref(), Reason::new(row.code, &row.reason))
                }
                // Hide the reason. For an item that calls no intent, it quotes the phrases of all intents.
                _ => Reason::new(Code::Withheld, ""),
            };
            row.reason = shown.text;
            row.code = shown.code;
        }
        let runnable = self.runnable().into_iter();
        let runnable =
            runnable.map(|(id, tool)| json!({"intent": id, "description": tool.description, "params": tool.schema}));
        let mut work = json!(rows);
        filter.scrub_all(&mut work);
        json!({"work": work, "more": more, "runnable": runnable.collect::<Vec<_>>()})
    }

    pub fn agenda(&self, all: bool) -> Json {
        let today = self.context.clock.local().date();
        let mut items = agents::visible_agenda(self.workspace, self.reader, today, |item| item.is_open || all);
        let more = items.split_off(items.len().min(MAX_ROWS)).len();
        json!({"items": items, "more": more})
    }

    pub fn explain(&self, id: &str) -> Result<Json> {
        let root = self.context.root;
        let filter = self.filter();
        let find = |id: &OperationId| self.find_operation(id);
        let intent = match IntentId::new(id).ok().filter(|id| self.state.intents.contains_key(id)) {
            None => {
                OperationId::new(id).ok().map(|id| find(&id)).transpose()?.flatten().map(|operation| operation.intent)
            }
            intent => intent,
        };
        let intent = intent
            .filter(|intent| filter.may_know_intent(intent))
            .ok_or_else(|| anyhow!("nothing that you may see has that id"))?;
        let mut explanation = explain::explain(root, id)?;
        let operation = explanation.operation.id.as_ref().map(find).transpose()?.flatten();
        if !filter.may_read_intent(&intent)
            || operation.as_ref().is_some_and(|operation| !filter.could_read_all_of(operation))
        {
            let outcome = json!({"id": explanation.operation.id, "state": explanation.operation.state, "valid": explanation.operation.valid});
            return Ok(json!({"intent": {"id": intent}, "operation": outcome, "withheld": true}));
        }
        // Approval requests are shown only to people.
        explanation.pending = None;
        let mut explanation = json!(explanation);
        filter.scrub_all(&mut explanation);
        Ok(explanation)
    }

    pub fn remember(&self, arguments: &Json) -> Result<Added> {
        self.require(Capability::Memory, Access::Write)?;
        let memo = agents::memo(self.agent, arguments, &self.context.clock)?;
        let may_read = self.reader.may_use_memory(Access::Read);
        let known = if may_read { self.state.memory.at(self.context.clock.now()) } else { Vec::new() };
        let waiting = self.record(Action::Remember(memo.clone()))?;
        Ok(Added::new(memo, &known, waiting))
    }
}
