//! The calls of a model in one conversation. Each goes through the gate again, and is made by `llm` in the sandbox.

use std::time::Instant;

use mdos_connectors::built_in::{Findings, ModelMessage, Question};
use mdos_connectors::supervisor::Supervisors;
use mdos_decide::ending::Claim;
use mdos_decide::gate::{Allowance, Clearance, Conversation, describe_ask};
use mdos_decide::hold::Hold;
use mdos_decide::plan::Due;
use mdos_decide::usage::{self, UsageReport};
use mdos_ledger::event::{Amount, Amounts, FileDigest, Meter, Run};
use mdos_ledger::{AgentName, Code, Reason, WorkPath};
use mdos_workspace::ValueError;
use mdos_workspace::agents::CannotAct;
use mdos_workspace::budget::{Budget, Limit};

use crate::cycle::Cycle;
use crate::execute::{AttemptId, Job, JobRunner};
use crate::observe::resolve;

/// Why a model was not called, or gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error(transparent)]
    CannotAct(#[from] CannotAct),
    #[error("{}; {}", .0.cause, .0.fix)]
    NoModel(ValueError),
    #[error("its persona `{0}` is not there; correct `persona` in its descriptor")]
    PersonaMissing(WorkPath),
    #[error("{} requires an approval, and a conversation cannot wait for one", .0.join(", "))]
    NeedsApproval(Vec<String>),
    #[error(transparent)]
    Held(Hold),
    #[error("it has used up its `{limit}` of {}", .most.map_or("10 min".into(), |most| limit.show(most)))]
    BudgetUsedUp { limit: Limit, most: Option<Amount> },
    #[error("it has used {0} tools, which is its limit of `calls`")]
    TooManyTools(usize),
    #[error(
        "nothing ran, since the model wrote its call of `{}` as text instead of making it; use a model that supports tools",
        mdos_ledger::text::clip(.0, 100)
    )]
    WrittenCall(String),
    #[error("mdos was told to stop")]
    Stopped,
    #[error("{0}")]
    Failed(String),
}

impl ModelError {
    pub fn reason(&self) -> Reason {
        let code = match self {
            Self::CannotAct(_) => Code::AgentCannotAct,
            Self::NoModel(_) | Self::Failed(_) | Self::WrittenCall(_) => Code::ModelFailed,
            Self::PersonaMissing(_) => Code::InputMissing,
            Self::NeedsApproval(_) => Code::CannotAsk,
            Self::Held(hold) => hold.kind().code,
            Self::BudgetUsedUp { .. } | Self::TooManyTools(_) => Code::OverBudget,
            Self::Stopped => Code::Interrupted,
        };
        Reason::new(code, self)
    }
}

impl From<Hold> for ModelError {
    fn from(hold: Hold) -> Self {
        match hold.approval_request() {
            Some(request) => Self::NeedsApproval(request.asks.iter().map(|key| describe_ask(key)).collect()),
            None => Self::Held(hold),
        }
    }
}

pub struct ModelSession<'a> {
    cycle: &'a Cycle<'a>,
    runner: JobRunner<'a>,
    /// The allowance that the gate gave when the conversation started.
    pub allowance: Allowance,
    pub allowed_by: Vec<String>,
    /// The budget, less what the agent and its delegates have spent.
    left: Budget,
    began: Instant,
    /// The sums of what the server has reported.
    run: Run,
    /// An upper bound on what has been spent, for the meters where one can be computed.
    at_most: Amounts,
}

fn add(amounts: &mut Amounts, meter: Meter, amount: Amount) {
    let sum = amounts.entry(meter).or_default();
    *sum = sum.plus(amount);
}

fn figure(run: &Run, name: &str) -> Amount {
    run.usage.get(name).and_then(|number| Amount::try_from(number.as_f64()?).ok()).unwrap_or_default()
}

impl<'a> ModelSession<'a> {
    pub fn open(
        cycle: &'a Cycle<'a>,
        due: &'a Due,
        agent: &AgentName,
        supervisors: &'a mut Supervisors,
    ) -> Result<Self, ModelError> {
        let job = Job {
            host: &cycle.host,
            gatekeeper: cycle,
            due,
            resolved: resolve(due, cycle.context),
            attempt: AttemptId::first(due.operation.to_string()),
        };
        let mut runner = JobRunner::prepare(job, supervisors)?;
        runner.fetch_secrets()?;
        cycle.conversations().push(Conversation { agent: agent.clone(), spent: Amounts::new() });
        let Clearance { allowance, allowed_by, .. } = &runner.clearance;
        Ok(Self {
            cycle,
            allowance: allowance.clone(),
            allowed_by: allowed_by.clone(),
            left: allowance.budget.clone(),
            began: Instant::now(),
            run: Run::default(),
            at_most: Amounts::new(),
            runner,
        })
    }

    pub fn personas(&self) -> Vec<FileDigest> {
        self.runner.stage.inputs.iter().map(|(path, &sha256)| FileDigest { path: path.clone(), sha256 }).collect()
    }

    /// What the conversation may still spend. Fails if any limit is used up.
    pub fn left(&self) -> Result<Budget, ModelError> {
        let budget = &self.allowance.budget;
        let mut left = self.left.clone();
        left.narrow(Limit::Time, Amount::whole(budget.time().saturating_sub(self.began.elapsed()).as_millis() as u64));
        let is_used_up = |limit: &Limit| {
            left.get(*limit) == Some(Amount::ZERO) && (*limit != Limit::Cost || budget.get(*limit) > Some(Amount::ZERO))
        };
        match [Limit::Time, Limit::Tokens, Limit::Calls, Limit::Cost].into_iter().find(is_used_up) {
            Some(limit) => Err(ModelError::BudgetUsedUp { limit, most: budget.get(limit) }),
            None => Ok(left),
        }
    }

    /// What the agent and its delegates have spent, for each limit in the budget.
    pub fn used(&self) -> Budget {
        Budget(
            self.allowance
                .budget
                .0
                .iter()
                .map(|(limit, most)| (*limit, most.minus(self.left.get(*limit).unwrap_or(*most))))
                .collect(),
        )
    }

    pub fn charge(&mut self, used: &Budget) {
        self.left.0.iter_mut().for_each(|(limit, left)| *left = left.minus(used.get(*limit).unwrap_or_default()));
    }

    pub fn send(&mut self, question: &mut Question) -> Result<ModelMessage, ModelError> {
        let left = self.left()?;
        self.runner.clearance = self.runner.gate_staged()?;
        self.runner.clearance.allowance.budget.narrow_to(&left);
        let mut run = Run::default();
        let called = self.runner.run_built_in(Some(question.clone()), &mut run);
        let (claim, findings) = called.map_err(|error| ModelError::Failed(error.to_string()))?;
        question.turns_reasoning_off |= findings.turns_reasoning_off;
        if claim.is_cut_short() {
            self.runner.transcript.reporting = UsageReport::Partial;
        }
        // A call whose answer was lost may have spent as much as a call can.
        let is_unsure = findings.is_usage_partial || claim.is_cut_short();
        let unreported_tokens =
            if is_unsure { question.most_tokens() * figure(&run, "calls").floor().max(1) } else { 0 };
        self.count(&run, &findings, unreported_tokens);
        let failure = || run.message.or_else(|| claim.reason().map(ToString::to_string)).unwrap_or_default();
        findings.said.filter(|_| matches!(claim, Claim::Ok)).ok_or_else(|| ModelError::Failed(failure()))
    }

    /// Adds what one call has spent to the sums.
    fn count(&mut self, run: &Run, findings: &Findings, unreported_tokens: u64) {
        let tokens = Amount::whole(findings.reckoned);
        let cost = figure(run, "cost");
        add(&mut self.at_most, Meter::Tokens, tokens.plus(Amount::whole(unreported_tokens)));
        let price = self.runner.job.due.intent.profile().model.and_then(|model| model.price);
        let highest_cost = price.map(|price| price.input.max(price.output).number() * unreported_tokens as f64 / 1e6);
        if let Some(unreported_cost) = highest_cost.and_then(|cost| Amount::try_from(cost).ok()) {
            add(&mut self.at_most, Meter::Cost, cost.plus(unreported_cost));
        }
        self.charge(&Budget(
            [(Limit::Tokens, tokens), (Limit::Calls, figure(run, "calls")), (Limit::Cost, cost)].into(),
        ));
        for name in run.usage.keys() {
            self.run.usage.insert(name.clone(), figure(&self.run, name).plus(figure(run, name)).into());
        }
        if let Some(conversation) = self.cycle.conversations().last_mut() {
            add(&mut conversation.spent, Meter::Tokens, tokens);
            add(&mut conversation.spent, Meter::Cost, cost);
        }
    }

    /// Saves the log, and returns what the conversation has spent and where it has connected.
    pub fn close(&mut self) -> Run {
        self.runner.save_log();
        let mut run = Run {
            duration_ms: Some(self.began.elapsed().as_millis() as u64),
            log: self.runner.log_name(),
            connections: std::mem::take(&mut self.runner.transcript.connections),
            ..std::mem::take(&mut self.run)
        };
        // Charge a lost answer at most the cost of one call, not the conversation's whole reservation.
        for (meter, reserved) in &mut self.allowance.reserved {
            *reserved = self.at_most.get(meter).map_or(*reserved, |most| *most.min(reserved));
        }
        usage::count_spending(&mut run, &self.allowance, false, self.runner.transcript.reporting);
        run
    }
}

impl Drop for ModelSession<'_> {
    fn drop(&mut self) {
        self.cycle.conversations().pop();
    }
}
