//! Maintains a claim: renews its lease, checks for a stop from the root, and posts its report, again if the server
//! loses it.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use mdos_connectors::broker::{Broker, KEPT};
use mdos_connectors::{LogFile, LogPiece};
use mdos_ledger::text::clip;
use mdos_ledger::{Code, Reason, Ticket};

use super::job::WorkerJob;
use crate::execute::remove_tree;
use crate::workers::wire::{self, LeaseRecord, Offer, Payload, Report};

/// The longest time between heartbeats, and so the longest delay before a cancellation is noticed.
const LONGEST_BEAT: Duration = Duration::from_secs(1);
/// How long to keep reposting a report for an absent root. After that, only the server's copy remains, if any.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

const MAX_REFUSALS: u32 = 2;

pub struct LeaseKeeper {
    broker: Arc<dyn Broker>,
    offer: Ticket,
    beat: Duration,
    claim: Mutex<LeaseRecord>,
    is_stopped: AtomicBool,
    /// The job's folder, with its outputs. It is removed when the keeper is dropped.
    pub folder: PathBuf,
}

impl LeaseKeeper {
    /// Claims `offer`. `None` if another worker already has.
    pub fn claim(
        broker: &Arc<dyn Broker>,
        offer: &Offer,
        claim: LeaseRecord,
        folder: PathBuf,
    ) -> io::Result<Option<Self>> {
        let is_won = broker.create(&wire::claim_key(&offer.id), &wire::bytes(&claim))?;
        Ok(is_won.then(|| Self {
            broker: broker.clone(),
            offer: offer.id.clone(),
            beat: (offer.lease / 5).clamp(Duration::from_millis(50), LONGEST_BEAT),
            claim: Mutex::new(claim),
            is_stopped: AtomicBool::new(false),
            folder,
        }))
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    fn renew(&self, report: Option<Payload>) -> io::Result<()> {
        // Hold the lock while sending, so that an older heartbeat cannot overwrite the report.
        let mut claim = self.claim.lock().unwrap_or_else(PoisonError::into_inner);
        claim.beat += 1;
        claim.report = report.or(claim.report.take());
        claim.log = if claim.report.is_none() { self.unreceived_log() } else { None };
        self.broker.put(&wire::claim_key(&self.offer), &wire::bytes(&*claim))
    }

    fn unreceived_log(&self) -> Option<LogPiece> {
        let log = Some(WorkerJob::log_file(&self.folder)).filter(LogFile::exists)?;
        let received = self.broker.get(&wire::log_key(&self.offer)).ok()?.and_then(|value| wire::read(&value));
        log.read(received.unwrap_or_default(), wire::MAX_INLINE_BYTES).ok().filter(|piece| !piece.text.is_empty())
    }

    fn listen(&self) -> bool {
        let is_told = self.broker.get(&wire::stop_key(&self.offer)).is_ok_and(|stop| stop.is_some());
        self.is_stopped.fetch_or(is_told, Ordering::Relaxed) || is_told
    }

    /// Runs `work` while renewing the lease. The work continues during a server outage, which the root does not count
    /// against the lease.
    pub fn renew_while<T>(&self, work: impl FnOnce() -> T) -> T {
        let (done, is_done) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while is_done.recv_timeout(self.beat) == Err(mpsc::RecvTimeoutError::Timeout) {
                    let _ = self.renew(None);
                    self.listen();
                }
            });
            let result = work();
            drop(done);
            result
        })
    }

    pub fn post(&self, report: &Report) -> io::Result<()> {
        if let Report::Ran(ran) = report {
            let upload = |file: &wire::File| {
                self.broker.put_file(file.sha256, &mut File::open(WorkerJob::output(&self.folder, file.sha256))?)
            };
            ran.outputs.iter().flatten().try_for_each(upload)?;
            // The report of a failure matters more than the files that help to explain it.
            let _ = ran.failed_files.iter().try_for_each(upload);
        }
        self.renew(Some(Payload::wrap(&*self.broker, report)?))
    }

    /// Posts the report repeatedly until the root has recorded it or given up, in case the server loses it.
    pub fn deliver_until_received(&self, mut report: Report, mut is_posted: bool) {
        let began = Instant::now();
        let mut pause = self.beat;
        let mut refusals = 0;
        while began.elapsed() < if is_posted { LONGEST_WAIT } else { KEPT } {
            std::thread::sleep(pause);
            if self.listen() && (is_posted || refusals > MAX_REFUSALS) {
                break;
            }
            let posted = self.renew_while(|| self.post(&report));
            // A server that accepts the claim but not the files is reachable but full.
            refusals += u32::from(posted.is_err() && self.renew(None).is_ok());
            if let (Err(error), Report::Ran(ran), true) = (&posted, &mut report, refusals >= MAX_REFUSALS) {
                ran.refuse_outputs(Reason::new(Code::OutputRefused, format!("its outputs cannot be sent: {error}")));
                ran.log = clip(&ran.log, 64 << 10);
            }
            is_posted = posted.is_ok();
            pause = if is_posted { (pause + self.beat / 10).min(2 * self.beat) } else { self.beat };
        }
    }
}

impl Drop for LeaseKeeper {
    fn drop(&mut self) {
        remove_tree(&self.folder);
    }
}
