//! One offer, from its arrival at a worker to its report.

use std::io;
use std::path::Path;
use std::sync::Arc;

use mdos_connectors::broker::Broker;
use mdos_connectors::supervisor::Supervisors;
use mdos_decide::gate::Clearance;
use mdos_decide::hold::Hold;
use mdos_ledger::event::WorkState;
use mdos_ledger::{Code, Reason, Ticket};
use mdos_workspace::intent::Intent;

use super::Worker;
use super::job::WorkerJob;
use super::lease::LeaseKeeper;
use crate::root::random;
use crate::workers::waiting;
use crate::workers::wire::{
    self, LeaseRecord, Offer, Permission, Ready, RemoteError, RemoteJob, Report, Signed, WorkerQuestion,
};

/// A guard that removes a job from the worker's `running` map when dropped.
struct Listed<'a>(&'a Worker<'a>, Ticket);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.running().remove(&self.1);
    }
}

impl Worker<'_> {
    /// Handles one offer. The root recovers from any failure before the report: it offers the job again, or treats the
    /// lease as lost.
    pub(super) fn take(&self, broker: &Arc<dyn Broker>, message: &[u8], supervisors: &mut Supervisors) {
        let signed = wire::read::<Signed>(message);
        let (Some(offer), Ok(token)) = (signed.as_ref().and_then(Signed::read::<Offer>), random().map(Ticket::from))
        else {
            return self.log(None, "declined", "a message that is no offer");
        };
        let signer = signed.and_then(|signed| signed.signer());
        let is_trusted = signer.as_ref().is_some_and(|key| self.trusts.contains(key));
        let is_told = |question: WorkerQuestion, word: Permission| {
            let answer =
                broker.ask(&wire::offer_address(&offer.id), &wire::bytes(&question), offer.lease).ok().flatten();
            let answer = answer.and_then(|answer| wire::read::<Signed>(&answer));
            answer.is_some_and(|answer| answer.signer() == signer && answer.read() == Some(word))
        };
        if is_trusted
            && !is_told(
                WorkerQuestion::IsWanted(token.clone()),
                Permission::Wanted { offer: offer.id.clone(), token: token.clone() },
            )
        {
            return;
        }
        let claim = LeaseRecord { worker: self.name.clone(), token: token.clone(), beat: 0, report: None, log: None };
        let Ok(Some(keeper)) =
            LeaseKeeper::claim(broker, &offer, claim, self.folder.join("stages").join(token.as_str()))
        else {
            return;
        };

        let may_start = |clearance: &Clearance, intent: &Intent| {
            let worker = self.name.clone();
            let id = self.id.clone();
            let granted = clearance.granted.clone();
            let ready = Box::new(Ready { worker, id, token: token.clone(), granted, enforced: clearance.enforced });
            (intent.contract.blocks.reconcile.is_none() || self.record_start(&token).is_ok())
                && is_told(
                    WorkerQuestion::MayStart(ready),
                    Permission::Go { offer: offer.id.clone(), token: token.clone() },
                )
        };
        let (report, is_posted) = keeper.renew_while(|| {
            let job = self.open(&**broker, signer.as_deref(), &offer);
            let report = job.as_ref().map_err(Hold::clone).and_then(|job| {
                let _listed = self.list(&token, job)?;
                let fetch = |file: &wire::File, place: &Path| self.cache.fetch(&**broker, file, place);
                let is_stopped = || keeper.is_stopped();
                WorkerJob {
                    context: self.context,
                    lock: &self.lock,
                    job,
                    folder: &keeper.folder,
                    fetch: &fetch,
                    may_start: &may_start,
                    is_stopped: &is_stopped,
                }
                .run(supervisors)
            });
            let report = report.unwrap_or_else(|hold| Report::Declined {
                state: hold.state(),
                reason: hold.to_string(),
                code: hold.kind().code,
            });
            let is_posted = keeper.post(&report).is_ok();
            self.log_report(job.as_ref().ok(), &report);
            (report, is_posted)
        });
        // The root may have recorded a start whose `Go` message was lost, so even a refusal must reach it.
        if is_trusted && !(is_posted && matches!(report, Report::Declined { .. })) {
            std::thread::spawn(move || keeper.deliver_until_received(report, is_posted));
        }
    }

    /// Records that an attempt started here, for [`Self::has_had`]. If the record is lost, a person must reconcile.
    fn record_start(&self, token: &Ticket) -> io::Result<()> {
        let folder = self.folder.join("started");
        std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(folder.join(token.as_str()), ""))
    }

    fn open(&self, broker: &dyn Broker, signer: Option<&str>, offer: &Offer) -> Result<RemoteJob, Hold> {
        let denied = |reason: String| {
            Err(Hold::Remote { state: WorkState::Denied, reason: Reason::new(Code::WorkerPolicy, reason) })
        };
        match signer {
            None => denied("the job's signature is not sound".to_owned()),
            Some(key) if !self.trusts.contains(key) => denied(format!(
                "it does not trust the key {key}; add the line of that key's `.pub` file to `worker.trusts`, and start it again"
            )),
            _ if offer.pool != self.pool => denied(format!("it does not serve the pool `{}`", offer.pool)),
            _ if offer.version != wire::VERSION => denied("it runs another version of mdos; upgrade both".to_owned()),
            _ => offer
                .job
                .open(broker)
                .map_err(|error| waiting(Code::WorkerUnavailable, format!("the job did not arrive: {error}"))),
        }
    }

    /// Adds the job to `running`, unless its operation is already there. So a `reconcile` block runs only after its job
    /// is dead.
    fn list(&self, token: &Ticket, job: &RemoteJob) -> Result<Listed<'_>, Hold> {
        let mut running = self.running();
        if running.values().any(|(operation, _)| *operation == job.operation) {
            return Err(waiting(Code::WorkerUnavailable, "an earlier attempt is still ending there"));
        }
        running.insert(token.clone(), (job.operation.clone(), job.intent.clone()));
        Ok(Listed(self, token.clone()))
    }

    fn log_report(&self, job: Option<&RemoteJob>, report: &Report) {
        match report {
            Report::Declined { reason, .. } => self.log(job, "declined", reason),
            Report::Answered { .. } => self.log(job, "ran", "its reconcile block"),
            Report::Ran(ran) => {
                let error = ran.outputs.as_ref().err().or(ran.outcome.reason());
                self.log(job, "ran", error.map_or("it reported success", |RemoteError(text)| text));
            }
        }
    }
}
