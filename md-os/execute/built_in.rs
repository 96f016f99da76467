//! Runs a built-in connector, and keeps its findings.

use std::{fs, io};

use mdos_connectors::built_in::{self, Allowed, Findings, Input, Question, Task, Wanted};
use mdos_connectors::supervisor::own_program;
use mdos_decide::ending::Claim;
use mdos_decide::plan::Purpose;
use mdos_decide::usage::UsageReport;
use mdos_ledger::event::{Effect, Run};
use mdos_workspace::agents::PERSONA;
use mdos_workspace::budget::Limit;
use mdos_workspace::intent::Output;

use super::blocks::Role;
use super::launch::Program;
use super::{Failure, JobRunner, PinUpdate};

impl JobRunner<'_> {
    /// `question` is one turn of a conversation, in place of the intent's prose.
    pub fn run_built_in(
        &mut self,
        question: Option<Question>,
        run: &mut Run,
    ) -> io::Result<(Claim<Failure>, Findings)> {
        let task = Task { question, ..self.task() };
        let request = self.stage.beside("request.json");
        fs::write(&request, serde_json::to_string(&task)?)?;
        let connectors = Some(self.connectors.clone()).filter(|folder| !task.command.is_empty() && folder.is_dir());
        let reads = connectors.into_iter().chain([request.clone()]).collect();
        let command = vec![own_program()?.display().to_string(), built_in::ARGUMENT.to_owned()];
        let finished = self.launch(Role::Run, Program { command, reads, stdin: Some(request), is_built_in: true })?;

        let mut findings: Findings =
            serde_json::from_str(finished.reply.as_deref().unwrap_or_default()).unwrap_or_default();
        if findings.is_usage_partial {
            self.transcript.reporting = UsageReport::Partial;
        }
        match findings.tool.take() {
            Some(seen) if !task.pins.is_empty() && !task.pins.contains(&seen.sha256) => {
                let failure = Failure::ToolChanged { server: seen.server.clone(), tool: seen.tool.clone() };
                self.transcript.tool = Some(PinUpdate::Changed(seen));
                return Ok((Claim::Withheld(failure), findings));
            }
            seen => self.transcript.tool = seen.filter(|seen| task.pins != [seen.sha256]).map(PinUpdate::Pinned),
        }
        Ok((self.read_claim(finished, run), findings))
    }

    fn task(&self) -> Task {
        let intent = &self.job.due.intent;
        let contract = &intent.contract;
        let budget = &self.clearance.allowance.budget;
        let needs = intent.needs();
        let mut inputs = self.clearance.job_context.inputs.clone();
        // The inputs of a conversation are all personas.
        let is_persona = |input: &mut Input| {
            intent.profile().calls_model && input.path.as_str() == PERSONA
                || self.job.due.purpose == Purpose::Conversation
        };
        let personas = inputs.extract_if(.., is_persona).map(|input| input.path).collect();
        let wanted =
            |output: &Output| Wanted { path: output.path.clone(), tree: output.tree, schema: output.schema.clone() };
        let place = |word: String| match word.strip_prefix("~/") {
            Some(below) => self.layout().home.join(below).display().to_string(),
            None if word == "$MDOS_STAGE" => self.stage.work().display().to_string(),
            None => word,
        };
        Task {
            connector: contract.connector.clone(),
            with: intent.built_in.as_ref().map(|with| with.to_json()).unwrap_or_default(),
            personas,
            context: self.clearance.job_context.context.clone(),
            question: None,
            prose: contract.text.clone(),
            idempotency_key: self.job.attempt.idempotency_key.clone(),
            is_repeatable: intent.effect() != Effect::Write || contract.idempotent,
            params: self.job.due.values.params.clone(),
            lacks_inputs: inputs.is_empty()
                && contract.context.is_none()
                && (contract.inputs.include.iter().any(|glob| !glob.is_literal())
                    || !intent.filled.optional_inputs.is_empty()),
            inputs,
            outputs: contract.outputs.iter().map(wanted).collect(),
            edits: contract.edits.include.iter().map(|glob| glob.as_str().to_owned()).collect(),
            has_repo: self.checkout.is_some(),
            allowed: Allowed {
                time: budget.time(),
                output_bytes: budget.whole(Limit::Output),
                tokens: budget.whole(Limit::Tokens),
                calls: budget.whole(Limit::Calls),
                cost: budget.get(Limit::Cost),
            },
            hosts: (!needs.has_open_network()).then_some(needs.network),
            secrets: needs.secrets,
            models: self.granted_models().map(|(name, model)| (name.clone(), model.clone())).collect(),
            command: intent.manifest.iter().flat_map(|manifest| self.command(manifest)).map(place).collect(),
            env: contract.env.clone(),
            pins: self.clearance.pins.clone(),
        }
    }
}
