//! The root's side of an attempt on a worker: pack it, offer it, follow the lease, and read the result back.

mod collect;
mod follow;
mod offer;
mod pack;
mod reconcile;
mod send;

use std::io;

use mdos_connectors::supervisor::Supervisors;
use mdos_decide::plan::Due;
use mdos_ledger::event::Lease;
use mdos_ledger::{PoolName, Reason};

use super::link::Links;
use super::stop;
use crate::cycle::{AttemptResult, Cycle, RemoteRunner};
use crate::execute::JobRunner;
use crate::root::Root;

#[derive(Default)]
pub struct Workers {
    links: Links,
}

impl RemoteRunner for Workers {
    fn send(
        &self,
        cycle: &Cycle<'_>,
        due: &Due,
        pool: &PoolName,
        supervisors: &mut Supervisors,
    ) -> io::Result<AttemptResult> {
        // Check that the pool has a worker before spending time on a stage.
        match self.links.get(cycle.context.root).and_then(|link| link.check_pool(pool).map(|()| link)) {
            Ok(link) => send::send(&link, cycle, due, pool, supervisors),
            Err(error) => cycle.hold(due, &error.into()),
        }
    }

    fn follow(&self, cycle: &Cycle<'_>, due: &Due, supervisors: &mut Supervisors) -> io::Result<AttemptResult> {
        collect::resume(&self.links, cycle, due, supervisors)
    }

    fn reconcile(&self, cycle: &Cycle<'_>, runner: &mut JobRunner<'_>, lease: &Lease) -> Option<Result<bool, Reason>> {
        reconcile::reconcile(&*self.links.get(cycle.context.root).ok()?, cycle, runner, lease)
    }

    fn stop(&self, root: &Root, lease: &Lease) {
        if let Ok(link) = self.links.get(root) {
            let _ = stop(&*link.broker, &lease.offer);
        }
    }
}
