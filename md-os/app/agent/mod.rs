//! What an agent outside mdos may see and do. Settings, policy and descriptors are read again for each call.

mod propose;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use mdos_decide::gate::agent_authority;
use mdos_ledger::event::{Access, WorkState};
use mdos_ledger::inbox::Action;
use mdos_ledger::state::{State, WorkStatus};
use mdos_ledger::{AgentName, Code, Digest, IntentId, OperationId, Reason};
use mdos_reports::Briefing;
use mdos_workspace::agenda::Item;
use mdos_workspace::listing::NoteFilter;
use mdos_workspace::pack::{self, Pack};
use mdos_workspace::policy::{Capability, PolicyRequest, Reader};
use mdos_workspace::scan::Workspace;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::context::{PackQuery, make_pack};
use super::inbox::{Delivery, Submission};
use super::lookup::load_operation;
use super::memory::Added;
use super::run::run_until_answered;
use super::{Pending, agenda, cycle_options, explain, status};
use crate::agents::{self, VisibilityFilter, VisibleOutput};
use crate::cycle::{CycleOptions, DryRun};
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

#[derive(Serialize)]
pub struct RunOutcome {
    intent: IntentId,
    operation: OperationId,
    pub state: WorkState,
    reason: String,
    code: Code,
    outputs: Vec<VisibleOutput>,
    /// The idempotency key had been used before, so nothing ran again.
    repeated: bool,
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
        let runnable = agents::runnable_intents(self.workspace, self.reader).take(MAX_ROWS).map(|intent| {
            let tool = agents::as_tool(intent, self.reader);
            json!({"intent": intent.id, "description": tool.description, "params": tool.schema})
        });
        let mut work = json!(rows);
        filter.scrub_all(&mut work);
        json!({"work": work, "more": more, "runnable": runnable.collect::<Vec<_>>()})
    }

    pub fn agenda(&self, all: bool) -> Json {
        let mut visible = BTreeMap::new();
        let mut admits = |item: &Item, _: Option<&IntentId>| {
            (item.is_open || all) && *visible.entry(item.note.clone()).or_insert_with(|| self.reader.sees(&item.note))
        };
        let (mut items, _) = agenda::entries(self.workspace, self.context.clock.local().date(), &mut admits);
        let more = items.split_off(items.len().min(MAX_ROWS)).len();
        // Replace each error's text, because it may quote notes that the agent cannot see.
        items
            .iter_mut()
            .for_each(|item| item.error = item.error.as_ref().map(|_| "it cannot be used as it is written".to_owned()));
        json!({"items": items, "more": more})
    }

    pub fn explain(&self, id: &str) -> Result<Json> {
        let root = self.context.root;
        let filter = self.filter();
        let find = |id: &OperationId| {
            self.state.recent_operation(id).cloned().map_or_else(|| load_operation(root, id), |known| Ok(Some(known)))
        };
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

    pub fn run(&self, id: &IntentId, arguments: &Json, key: &str) -> Result<RunOutcome> {
        ensure!(!key.trim().is_empty(), "`idempotency_key` is empty");
        let root = self.context.root;
        let operation = OperationId::from(Digest::of_json(&("run", self.agent, key)));
        let earlier = match self.state.requests.contains(&operation) {
            true => self
                .state
                .recent_operation(&operation)
                .cloned()
                .map_or_else(|| load_operation(root, &operation), |known| Ok(Some(known)))?,
            false => None,
        };
        match &earlier {
            Some(earlier)
                if earlier.intent != *id
                    || Ok(&earlier.occasion.params) != agents::params_from_json(arguments).as_ref() =>
            {
                bail!("that `idempotency_key` was used for another request; choose a new one")
            }
            Some(_) => {}
            None => {
                let params = agents::bind_params(self.workspace, self.reader, id, arguments)?;
                let action = Action::Run {
                    trace: false,
                    delivery: None,
                    intent: id.clone(),
                    params,
                    item: None,
                    checkbox: None,
                    agent: Some(self.agent.clone()),
                };
                let submission = Submission::new(action, self.dry_run.recorder.durable_head, Delivery::ByCaller);
                Submission { id: Some(operation.clone()), ..submission }.submit(root, self.state)?;
            }
        }
        let is_repeat = earlier.is_some();
        // Read the ledger itself, because the dry run's state may include entries that are not written yet.
        let settled = if is_repeat { load_operation(root, &operation)?.filter(|known| !known.is_open()) } else { None };
        let ended = match (settled, Pending::on_other_runner(self.state)) {
            (Some(ended), _) => ended,
            (None, Some(pending)) => {
                let WorkStatus { state, reason, code, .. } = pending.status();
                return Ok(RunOutcome {
                    intent: id.clone(),
                    operation,
                    state,
                    reason,
                    code,
                    outputs: Vec::new(),
                    repeated: is_repeat,
                });
            }
            (None, None) => {
                let options = CycleOptions { only: Some(operation.clone()), ..cycle_options(root) };
                let (ended, _) = run_until_answered(root, &options, &operation)?;
                ended
            }
        };
        let filter = self.filter();
        let shown = filter.reason(Some(&ended), Reason::new(ended.code(), ended.reason()));
        Ok(RunOutcome {
            state: ended.state(),
            reason: shown.text,
            code: shown.code,
            outputs: filter.outputs(&ended),
            repeated: is_repeat,
            intent: ended.intent,
            operation: ended.id,
        })
    }
}
