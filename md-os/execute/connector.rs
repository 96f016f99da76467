//! Runs a job's connector, and reads what it claims.

use std::{fs, io};

use mdos_connectors::protocol::{self, Reply, Status};
use mdos_connectors::{Exit, Finished};
use mdos_decide::ending::Claim;
use mdos_decide::plan::RetryAdvice;
use mdos_ledger::event::Run;
use mdos_ledger::text::clip;
use mdos_workspace::manifest::Manifest;

use super::blocks::Role;
use super::failure::ConnectorReport;
use super::launch::Program;
use super::{Failure, JobRunner};

/// The claim for a job that never started, so that it costs nothing and even a `write` may be retried.
pub(super) fn not_started(failure: Failure, run: &mut Run) -> Claim<Failure> {
    run.usage = protocol::no_usage();
    Claim::Failed(failure, RetryAdvice { retryable: true, ..RetryAdvice::default() })
}

impl JobRunner<'_> {
    /// Runs the built-in connector, the outside connector or the `run` block, and stores what it reports in `run`.
    pub(super) fn run_connector(&mut self, run: &mut Run) -> Claim<Failure> {
        let intent = &self.job.due.intent;
        let claim = match (&intent.built_in, &intent.manifest, &intent.contract.blocks.run) {
            (Some(_), ..) => self.run_built_in(None, run).map(|(claim, _)| claim),
            (_, Some(manifest), _) => self.run_outside(manifest, run),
            (.., Some(block)) => self.run_script(block, run),
            _ => Ok(Claim::Failed(Failure::NothingToRun, RetryAdvice::default())),
        };
        claim.unwrap_or_else(|error| Claim::Lost(error.into()))
    }

    fn run_outside(&mut self, manifest: &Manifest, run: &mut Run) -> io::Result<Claim<Failure>> {
        let finished = self.send_request(manifest, &self.request()?)?;
        self.note_leftovers(&finished, run);
        Ok(self.read_claim(finished, run))
    }

    pub(super) fn note_leftovers(&mut self, finished: &Finished, run: &mut Run) {
        run.killed_processes = Some(finished.leftovers.count).filter(|count| *count > 0);
        self.transcript.unfinished.clone_from(&finished.leftovers.at_work);
    }

    pub(super) fn command(&self, manifest: &Manifest) -> Vec<String> {
        let place = |word: &String| {
            word.strip_prefix("./").map_or(word.clone(), |file| self.connectors.join(file).display().to_string())
        };
        manifest.command.iter().map(place).collect()
    }

    /// Starts an outside connector with `request` on its standard input.
    pub(super) fn send_request(&mut self, manifest: &Manifest, request: &str) -> io::Result<Finished> {
        let file = self.stage.beside("request.json");
        fs::write(&file, format!("{request}\n"))?;
        let reads = vec![self.connectors.clone(), file.clone()];
        self.launch(
            Role::Run,
            Program { command: self.command(manifest), reads, stdin: Some(file), is_built_in: false },
        )
    }

    pub(super) fn read_claim(&mut self, finished: Finished, run: &mut Run) -> Claim<Failure> {
        let connector = self.job.due.intent.contract.connector.clone();
        let failure = self.end_of(&finished).of(format!("the connector `{connector}`"));
        let reply = match (&finished.exit, Reply::parse(finished.reply.as_deref(), &self.secrets.redactor)) {
            (Exit::NotStarted(_), _) => return not_started(failure, run),
            (Exit::Stopped, _) => return Claim::Lost(failure),
            (Exit::Code(0), Ok(reply)) => reply,
            (Exit::Code(_), Ok(reply)) if matches!(reply.status, Status::Failed | Status::Unknown) => reply,
            (Exit::Code(0), Err(cause)) => {
                self.transcript
                    .log
                    .append(&finished.reply.map(|stdout| format!("--- stdout\n{stdout}")).unwrap_or_default());
                return Claim::Stopped(Failure::ProtocolBroken { connector, cause });
            }
            _ => return Claim::Stopped(failure),
        };
        let advice = RetryAdvice {
            retryable: reply.retryable == Some(true),
            is_permanent: reply.is_permanent(),
            not_before: reply.retry_after(),
        };
        run.usage = reply.usage(&self.secrets.redactor);
        run.message = reply.message.map(|message| clip(&self.redact(&message), 1000));
        let reported = |report| Failure::Connector { connector, report, message: run.message.clone() };
        match reply.status {
            Status::Ok => Claim::Ok,
            Status::Skip => Claim::Skip(reported(ConnectorReport::Skip)),
            Status::Failed => Claim::Failed(reported(ConnectorReport::Failed), advice),
            Status::Unknown => Claim::Unknown(reported(ConnectorReport::Unknown)),
        }
    }

    pub(super) fn request(&self) -> serde_json::Result<String> {
        let contract = &self.job.due.intent.contract;
        let outputs =
            contract.outputs.iter().map(|output| format!("{}{}", output.path, if output.tree { "/" } else { "" }));
        let request = protocol::ConnectorRequest {
            protocol: protocol::VERSION,
            operation: &self.job.due.operation,
            attempt: self.job.attempt.number,
            idempotency_key: &self.job.attempt.idempotency_key,
            intent: protocol::About { id: &self.job.due.intent.id, text: &contract.text },
            with: &contract.with.clone().unwrap_or_default(),
            params: &self.job.due.values.params,
            inputs: self.stage.inputs.keys().collect(),
            outputs: outputs.collect(),
            budget: &self.clearance.allowance.budget,
        };
        serde_json::to_string(&request)
    }
}
