//! Runs the jobs that roots send to a pool.

use anyhow::Result;
use mdos_ledger::{PoolName, WorkerName};
use mdos_workspace::workers::{GET_FEATURE, HAS_FEATURE, LACKS_FEATURE};

use crate::observe::RunContext;
use crate::root::{Root, machine, shutdown, usage};
use crate::workers::{Worker, WorkerEvent};

/// Serves until a signal requests shutdown. `name` defaults to this machine's name.
pub fn serve(
    root: &Root,
    pool: PoolName,
    name: Option<WorkerName>,
    jobs: Option<u32>,
    on_event: fn(&WorkerEvent<'_>),
) -> Result<()> {
    if !HAS_FEATURE {
        return Err(usage(LACKS_FEATURE, GET_FEATURE));
    }
    let machine_name =
        || WorkerName::new(machine::this_runner().name).map_err(|cause| usage(cause, "give it a `--name`"));
    let context = RunContext::new(root, None);
    let worker = Worker::new(&context, pool, name.map_or_else(machine_name, Ok)?, root.jobs(jobs), on_event)?;
    shutdown::listen(|| ())?;
    worker.serve()
}
