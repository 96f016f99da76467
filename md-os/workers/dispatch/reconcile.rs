//! Reconciles an attempt that ran on a worker. Only that worker is asked: it alone can know that the job is dead, and
//! it has the files and secrets that the job had.

use mdos_ledger::event::{Lease, WorkState};
use mdos_ledger::{Code, Reason};

use super::follow::{FollowResult, LeaseFollower};
use super::offer::{Addressee, offer};
use super::pack;
use crate::cycle::Cycle;
use crate::execute::JobRunner;
use crate::root::shutdown;
use crate::workers::link::Link;
use crate::workers::wire::{RemoteError, Report};

/// `None` while the worker cannot be asked.
pub(super) fn reconcile(
    link: &Link,
    cycle: &Cycle<'_>,
    runner: &mut JobRunner<'_>,
    lease: &Lease,
) -> Option<Result<bool, Reason>> {
    let pack = || pack::pack(cycle, runner, &*link.broker);
    let claimed = match offer(link, &lease.pool, &Addressee::Worker(lease), &pack, &shutdown::is_requested) {
        Err(hold) if hold.state() != WorkState::Waiting => return Some(Err(hold.reason())),
        claimed => claimed.ok()??,
    };
    claimed.go(link);
    let following =
        LeaseFollower { link, offer: &claimed.offer, token: &claimed.ready.token, is_cancelled: &|| false, log: None };
    let followed = following.until_end(Some(claimed.inbox), Ok);
    let _ = following.stop();
    let FollowResult::Reported(Report::Answered { answer, run, log }) = followed else { return None };
    runner.transcript.log.append(&log);
    runner.transcript.connections = run.connections;
    Some(answer.map_err(|RemoteError(text)| Reason { code: Code::ConnectorUnsure, text }))
}
