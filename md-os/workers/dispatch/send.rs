//! From the gate to the start of an attempt on a worker.

use std::io;

use mdos_connectors::supervisor::Supervisors;
use mdos_decide::plan::Due;
use mdos_ledger::PoolName;
use mdos_ledger::event::{FileDigest, Lease};

use super::collect::RunningJob;
use super::offer::{Addressee, offer};
use super::pack;
use crate::cycle::{Attempt, AttemptResult, Cycle, Start, next_attempt_id, result_if_outdated};
use crate::root::shutdown;
use crate::workers::link::Link;

pub(super) fn send(
    link: &Link,
    cycle: &Cycle<'_>,
    due: &Due,
    pool: &PoolName,
    supervisors: &mut Supervisors,
) -> io::Result<AttemptResult> {
    let mut attempt = match Attempt::prepare(cycle, due, next_attempt_id(cycle, due)?, supervisors) {
        Ok(attempt) => attempt,
        Err(hold) => return cycle.hold(due, &hold),
    };
    let is_unwanted = || shutdown::is_requested() || cycle.is_cancelled(due);
    loop {
        // This also gates the staged bytes, which the `check` block will see before the start.
        let fits = attempt.wait_for_totals();
        let pack = || pack::pack(cycle, &attempt.runner, &*link.broker);
        let offered = fits.and_then(|()| offer(link, pool, &Addressee::Pool, &pack, &is_unwanted));
        let claimed = match offered {
            Ok(Some(claimed)) => claimed,
            Ok(None) => return Ok(AttemptResult::Nothing),
            Err(hold) => return cycle.hold(due, &hold),
        };
        // The offer may have been queued for a long time, so check that the operation should still run.
        if let Some(result) = result_if_outdated(cycle, due) {
            claimed.refuse(link);
            return Ok(result);
        }
        let ready = &claimed.ready;
        let lease = Lease {
            name: ready.worker.clone(),
            pool: pool.clone(),
            id: ready.id.clone(),
            offer: claimed.offer.clone(),
            token: ready.token.clone(),
            replaces: attempt
                .replaces
                .iter()
                .map(|(path, &sha256)| FileDigest { path: path.clone(), sha256 })
                .collect(),
        };
        let start = attempt.start(|started| {
            started.granted.read.clone_from(&ready.granted.read);
            started.granted.write.clone_from(&ready.granted.write);
            started.granted.sockets.clone_from(&ready.granted.sockets);
            started.enforced = ready.enforced;
            started.worker = Some(Box::new(lease.clone()));
        });
        if let Ok(Start::Recorded(started)) = start {
            claimed.go(link);
            return RunningJob { attempt, link, started: &started, lease: &lease, missing_input: None }
                .collect(Some(claimed.inbox));
        }
        claimed.refuse(link);
        match start? {
            Start::WaitsForTotals => {}
            Start::Held(hold) => return cycle.hold(due, &hold),
            _ => return Ok(AttemptResult::Nothing),
        }
    }
}
