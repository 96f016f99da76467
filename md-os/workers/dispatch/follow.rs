//! Follows a lease until its holder reports or is lost. Only this machine's own clock is used.

use std::io;
use std::time::{Duration, Instant};

use mdos_connectors::broker::Inbox;
use mdos_connectors::{LogFile, LogPiece};
use mdos_ledger::Ticket;
use mdos_ledger::text::duration;

use super::offer::TICK;
use super::stop;
use crate::root::shutdown;
use crate::workers::ServerError;
use crate::workers::link::Link;
use crate::workers::wire::{self, LeaseRecord, Report, WorkerQuestion};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) enum FollowResult<T> {
    Reported(T),
    Lost(LostJob),
    /// The job may well be running, and a later cycle looks again.
    ServerAway(ServerError),
    /// mdos is stopping, and a later cycle looks again.
    Stopped,
}

/// Why the root gives up an attempt on a worker.
#[derive(Debug, thiserror::Error)]
pub(super) enum LostJob {
    #[error("its worker was silent for {}", duration(.0.as_millis() as u64))]
    Silent(Duration),
    #[error("its result did not arrive ({0})")]
    ResultLost(io::Error),
    #[error("its intent was edited while no cycle followed it")]
    IntentEdited,
    #[error("its worker mistook the job")]
    WrongReport,
    #[error(transparent)]
    Server(ServerError),
}

pub(super) struct LeaseFollower<'a> {
    pub link: &'a Link,
    pub offer: &'a Ticket,
    pub token: &'a Ticket,
    pub is_cancelled: &'a dyn Fn() -> bool,
    /// Where the job's output goes while it runs.
    pub log: Option<LogFile>,
}

impl LeaseFollower<'_> {
    pub fn stop(&self) -> io::Result<()> {
        stop(&*self.link.broker, self.offer)
    }

    /// Adds the piece if it is the next one, and tells the worker from where to go on. The report has the whole log, so
    /// a failure here loses nothing.
    fn receive_log(&self, piece: &LogPiece, received: &mut u64) {
        let Some(log) = &self.log else { return };
        if piece.from == *received && log.append(&piece.text).is_ok() {
            *received = piece.to;
        }
        let _ = self.link.broker.put(&wire::log_key(self.offer), &wire::bytes(received));
    }

    /// Follows the lease to its end. `receive` downloads the files that a report names. If it fails, it is retried for
    /// one lease period, since the worker uploads again whatever the server has lost.
    pub fn until_end<T>(
        &self,
        mut inbox: Option<Box<dyn Inbox>>,
        mut receive: impl FnMut(Report) -> io::Result<T>,
    ) -> FollowResult<T> {
        let broker = &*self.link.broker;
        let key = wire::claim_key(self.offer);
        let lease = self.link.lease;
        let mut heard = Instant::now();
        let mut reached = Instant::now();
        let mut beat = None;
        let mut looked = inbox.as_ref().map(|_| Instant::now());
        let mut fetch_error = None;
        let mut log_received = self.log.as_ref().and_then(|log| log.end().ok()).unwrap_or_default();
        loop {
            if shutdown::is_urgent() {
                return FollowResult::Stopped;
            }
            let value = if looked.is_none_or(|looked| looked.elapsed() > POLL_INTERVAL.min(lease / 4)) {
                let stopped = if (self.is_cancelled)() { self.stop() } else { Ok(()) };
                let value = stopped.and_then(|()| broker.get(&key));
                looked = Some(Instant::now());
                match value {
                    Err(error) if reached.elapsed() > lease => return FollowResult::ServerAway(error.into()),
                    // No lease can be renewed while the server is down, so that time does not count as silence.
                    Err(_) => {
                        heard = Instant::now();
                        None
                    }
                    Ok(value) => {
                        reached = Instant::now();
                        value
                    }
                }
            } else if let Some(inbox) = &mut inbox {
                let message = inbox.next(TICK);
                // Another worker has been given the same offer.
                let rival = message.as_ref().filter(|message| wire::read::<WorkerQuestion>(&message.body).is_some());
                rival.map(|message| broker.answer(message, b""));
                message.map(|message| message.body)
            } else {
                std::thread::sleep(TICK);
                None
            };
            if let Some(claim) =
                value.and_then(|value| wire::read::<LeaseRecord>(&value)).filter(|claim| claim.token == *self.token)
            {
                // After a fetch error, heartbeats stop counting, so an unfetchable result cannot block the cycle for
                // ever.
                if beat.replace(claim.beat) != Some(claim.beat) && fetch_error.is_none() {
                    heard = Instant::now();
                }
                if let Some(piece) = &claim.log {
                    self.receive_log(piece, &mut log_received);
                }
                match claim.report.map(|report| report.open(broker).and_then(&mut receive)) {
                    Some(Ok(received)) => return FollowResult::Reported(received),
                    Some(Err(error)) => {
                        if fetch_error.is_none() {
                            heard = Instant::now();
                        }
                        fetch_error = Some(error);
                    }
                    None => {}
                }
            }
            // Measure up to the last successful poll, not the current time: this process may itself have been paused.
            if reached.saturating_duration_since(heard) > lease {
                return FollowResult::Lost(fetch_error.map_or(LostJob::Silent(lease), LostJob::ResultLost));
            }
        }
    }
}
