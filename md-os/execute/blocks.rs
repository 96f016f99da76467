//! Runs the code blocks of an intent, and reads what each one answers.

use std::path::PathBuf;
use std::{fs, io};

use mdos_connectors::{Exit, Finished, protocol};
use mdos_decide::ending::Claim;
use mdos_decide::hold::Hold;
use mdos_decide::plan::RetryAdvice;
use mdos_decide::usage::UsageReport;
use mdos_ledger::event::Run;
use mdos_ledger::{Code, Reason, disk, words};
use mdos_workspace::intent::{Block, Language};

use super::connector::not_started;
use super::failure::{NOT_FOUND, ProcessEnd};
use super::launch::Program;
use super::{Failure, JobRunner};

const MAX_USAGE_BYTES: u64 = 64 << 10;

words! {
    Role {
        Check = "check",
        Run = "run",
        Verify = "verify",
        Reconcile = "reconcile",
    }
}

impl Role {
    /// Whether a block in this role gets all of the operation's grants.
    pub(super) fn acts(self) -> bool {
        matches!(self, Self::Run | Self::Reconcile)
    }
}

/// Why a `reconcile` block has given no answer.
#[derive(Debug, thiserror::Error)]
pub enum ReconcileError {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("it must print a line `happened` or a line `not-happened`")]
    NoAnswer,
}

impl From<ReconcileError> for Reason {
    fn from(error: ReconcileError) -> Self {
        match error {
            ReconcileError::Failed(failure) => failure.into(),
            ReconcileError::NoAnswer => Self::new(Code::ProtocolBroken, error),
        }
    }
}

impl JobRunner<'_> {
    /// Runs the `check` block, if there is one.
    pub fn check(&mut self) -> Result<(), Hold> {
        let due = self.job.due;
        let Some(block) = due.intent.contract.blocks.check.as_ref().filter(|_| due.occasion.accepted().is_none())
        else {
            return Ok(());
        };
        // An approval is for the bytes that the block will see.
        if self.clearance.approval.is_some() {
            self.gate_staged()?;
        }
        let finished =
            self.run_block(Role::Check, block).map_err(|error| Hold::CheckFailed(Failure::from(error).into()))?;
        // Quote the block's output only if a person asked for the run or a program is missing. A hold is recorded again
        // whenever its reason changes, so a block that prints the time would fill the ledger.
        let is_quoted = due.occasion.cause.is_persons() || finished.exit == Exit::Code(NOT_FOUND);
        let end = if is_quoted { self.end_of(&finished) } else { ProcessEnd::bare(finished.exit.clone()) };
        let reason = end.of("the check block").into();
        match finished.exit {
            Exit::Code(0) => Ok(()),
            Exit::Stopped => Err(Hold::CheckInterrupted(reason)),
            Exit::Code(code) if code != NOT_FOUND => Err(Hold::CheckSaidNo(reason)),
            _ => Err(Hold::CheckFailed(reason)),
        }
    }

    /// Runs the `reconcile` block, and returns whether the attempt had its effect.
    pub fn reconcile(&mut self, block: &Block) -> Result<bool, ReconcileError> {
        let finished = self.run_block(Role::Reconcile, block).map_err(Failure::from)?;
        let printed = finished.reply.as_deref().unwrap_or_default();
        self.transcript.log.append(&format!("--- the answer\n{}\n", printed.trim_end()));
        let says = |word| printed.lines().any(|line| line.trim() == word);
        if finished.exit != Exit::Code(0) {
            Err(self.end_of(&finished).of("it").into())
        } else if says("happened") == says("not-happened") {
            Err(ReconcileError::NoAnswer)
        } else {
            Ok(says("happened"))
        }
    }

    /// Runs the `run` block.
    pub(super) fn run_script(&mut self, block: &Block, run: &mut Run) -> io::Result<Claim<Failure>> {
        let finished = self.run_block(Role::Run, block)?;
        self.note_leftovers(&finished, run);
        let usage_file = Some(self.signal_file("usage")).filter(|path| !path.is_symlink());
        if let Some(bytes) = usage_file.and_then(|path| disk::read(&path, MAX_USAGE_BYTES).ok()) {
            match protocol::parse_usage(&bytes, &self.secrets.redactor) {
                Some(usage) => run.usage = usage,
                None => {
                    self.transcript.log.append(
                        "--- mdos\n$MDOS_USAGE is not one JSON object of numbers, so mdos counts the amount that it had reserved\n",
                    );
                    self.transcript.reporting = UsageReport::Garbled;
                }
            }
        }
        let failure = self.end_of(&finished).of("the run block");
        Ok(match finished.exit {
            Exit::Code(0) if self.signal_file("skip").symlink_metadata().is_ok() => Claim::Skip(Failure::NothingToDo),
            Exit::Code(0) => Claim::Ok,
            Exit::Code(_) => Claim::Failed(failure, RetryAdvice::default()),
            Exit::NotStarted(_) => not_started(failure, run),
            Exit::Signal(_) | Exit::TimedOut(_) | Exit::OutOfMemory(_) | Exit::OverBudget(_) => Claim::Stopped(failure),
            Exit::Stopped => Claim::Lost(failure),
        })
    }

    pub(super) fn run_block(&mut self, role: Role, block: &Block) -> io::Result<Finished> {
        let (interpreter, extension): (&[&str], _) = match block.language {
            Language::Sh => (&["sh", "-e"], "sh"),
            Language::Bash => (&["bash", "-eo", "pipefail"], "sh"),
            Language::Python => (&["python3"], "py"),
            Language::Node => (&["node"], "js"),
        };
        let script = self.stage.beside(&format!("{role}.{extension}"));
        fs::write(&script, &block.code)?;
        let command = interpreter.iter().map(|word| (*word).to_owned()).chain([script.display().to_string()]);
        let mut program = Program { command: command.collect(), reads: vec![script], stdin: None, is_built_in: false };
        if block.language == Language::Node {
            // Without a `package.json` here, Node would look for one in the parent folders, which it may not read.
            let package = self.stage.beside("package.json");
            fs::write(&package, "{}")?;
            program.reads.push(package);
        }
        self.launch(role, program)
    }

    /// A file by which a block tells mdos something.
    pub fn signal_file(&self, name: &str) -> PathBuf {
        self.stage.beside("signals").join(name)
    }
}
