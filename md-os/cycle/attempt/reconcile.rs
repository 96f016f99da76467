//! Asks a `reconcile` block whether an attempt that was cut short had its effect, and records the answer.

use std::io;

use mdos_connectors::supervisor::Supervisors;
use mdos_decide::plan::{Due, reconciled};
use mdos_ledger::Reason;
use mdos_ledger::event::Run;
use mdos_ledger::text::clip;

use super::{AttemptResult, deliver};
use crate::cycle::Cycle;
use crate::execute::JobRunner;
use crate::root::shutdown;

pub(super) fn run(cycle: &Cycle<'_>, due: &Due, supervisors: &mut Supervisors) -> io::Result<AttemptResult> {
    let started =
        cycle.recorder().state.open_operation(&due.intent.id, &due.operation).and_then(|open| open.started.clone());
    let Some((started, block)) = started.zip(due.intent.contract.blocks.reconcile.as_ref()) else {
        return Ok(AttemptResult::Nothing);
    };
    let mut block_run = Run::default();
    let answer = match JobRunner::prepare_again(&cycle.host, cycle, due, &started, supervisors) {
        Err(error) => Err(error.into()),
        Ok(mut runner) => {
            // The attempt may have been killed in the middle of a line.
            let _ = runner.log_file().end_line();
            runner.start_live_log();
            let answer = match &started.worker {
                Some(lease) => cycle.options.remote.reconcile(cycle, &mut runner, lease),
                None => Some(runner.reconcile(block).map_err(Reason::from)),
            };
            runner.save_log();
            block_run.log = runner.log_name();
            block_run.connections = std::mem::take(&mut runner.transcript.connections);
            let Some(answer) = answer else { return Ok(AttemptResult::LeftOnWorker) };
            answer.map_err(|reason| runner.redacted(reason).reworded(|text| clip(text, 1000)))
        }
    };
    // A block that shutdown stopped has given no answer. The next cycle runs it again.
    if answer.is_err() && shutdown::is_requested() {
        return Ok(AttemptResult::Nothing);
    }
    // A person may have answered meanwhile, so the check and the entry are under one lock.
    let mut recorder = cycle.recorder();
    let waiting = recorder.state.open_operation(&due.intent.id, &due.operation);
    let Some((operation, end)) = waiting.and_then(|open| reconciled(open, answer, &block_run)) else {
        return Ok(AttemptResult::Nothing);
    };
    recorder.record([(operation, end.clone())])?;
    recorder.sync()?;
    drop(recorder);
    deliver(cycle, due, &end).map(|()| AttemptResult::Ran)
}
