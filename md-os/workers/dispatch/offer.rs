//! Offers a job until a worker is ready to start it. Nothing has run yet, so to offer it again is always safe.

use std::io;
use std::time::{Duration, Instant};

use mdos_connectors::broker::{Inbox, Message, Source};
use mdos_decide::hold::Hold;
use mdos_ledger::event::{Lease, WorkState};
use mdos_ledger::{Code, PoolName, Reason, Ticket};

use super::pack::PackError;
use crate::root::random;
use crate::workers::link::Link;
use crate::workers::wire::{self, LeaseRecord, Offer, Payload, Permission, Ready, Report, WorkerQuestion};
use crate::workers::{ServerError, waiting};

pub(super) const TICK: Duration = Duration::from_millis(100);
const WORKER_ANSWER_TIME: Duration = Duration::from_secs(3);

pub(super) enum Addressee<'a> {
    /// Any worker, by the queue.
    Pool,
    /// Only the worker that held this lease.
    Worker(&'a Lease),
}

/// An offer that a worker has claimed and staged.
pub(super) struct ClaimedOffer {
    pub offer: Ticket,
    pub ready: Box<Ready>,
    question: Message,
    pub inbox: Box<dyn Inbox>,
}

impl ClaimedOffer {
    /// Tells the worker to start. If the message is lost, the worker reports that it never started.
    pub fn go(&self, link: &Link) {
        let go = link.signed(&Permission::Go { offer: self.offer.clone(), token: self.ready.token.clone() });
        let _ = go.and_then(|go| link.broker.answer(&self.question, &go));
    }

    pub fn refuse(&self, link: &Link) {
        let _ = link.broker.answer(&self.question, b"");
    }
}

enum OfferResult {
    Claimed(Box<ClaimedOffer>),
    Held(Hold),
    Unwanted,
    /// The server lost the offer, or a worker took it and then disappeared.
    Vanished,
}

/// Offers the job until a worker claims it. Returns `None` once `is_unwanted` is true.
pub(super) fn offer(
    link: &Link,
    pool: &PoolName,
    to: &Addressee<'_>,
    pack: &dyn Fn() -> Result<Payload, PackError>,
    is_unwanted: &dyn Fn() -> bool,
) -> Result<Option<ClaimedOffer>, Hold> {
    loop {
        link.check_pool(pool)?;
        let id = Ticket::from(random().map_err(ServerError::from)?);
        let about = if let Addressee::Worker(lease) = to { Some(lease.token.clone()) } else { None };
        let offer = Offer { version: wire::VERSION, id, pool: pool.clone(), lease: link.lease, about, job: pack()? };
        match await_claim(link, &offer, to, is_unwanted).map_err(ServerError::from)? {
            OfferResult::Claimed(taken) => return Ok(Some(*taken)),
            OfferResult::Held(hold) => return Err(hold),
            OfferResult::Unwanted => return Ok(None),
            OfferResult::Vanished => {}
        }
    }
}

/// Waits for a worker to claim `offer`. Only this inbox receives the worker's request to start, so unless it is
/// returned in `Claimed`, the offer can never start a job.
fn await_claim(
    link: &Link,
    offer: &Offer,
    to: &Addressee<'_>,
    is_unwanted: &dyn Fn() -> bool,
) -> io::Result<OfferResult> {
    let broker = &*link.broker;
    let key = wire::claim_key(&offer.id);
    let signed = link.signed(offer)?;
    let mut inbox = broker.listen(&[Source::Address(&wire::offer_address(&offer.id)), Source::Key(&key)])?;
    let place = match to {
        Addressee::Pool => Some(broker.queue(&offer.pool, &signed)?),
        Addressee::Worker(lease)
            if broker.ask(&wire::worker_address(&lease.id), &signed, WORKER_ANSWER_TIME)?.is_some() =>
        {
            None
        }
        Addressee::Worker(_) => return Ok(OfferResult::Held(waiting(Code::WorkerUnavailable, "its worker is away"))),
    };
    let is_queued = || place.map_or(Ok(false), |place| broker.is_queued(place, &signed));
    let withdrawn = |fate| {
        place.filter(|_| is_queued().unwrap_or(false)).map(|place| broker.withdraw(place));
        Ok(fate)
    };
    let mut heard = Instant::now();
    let mut was_queued = true;
    loop {
        if is_unwanted() {
            return withdrawn(OfferResult::Unwanted);
        } else if heard.elapsed() > link.lease / 2 {
            if let Err(error) = link.check_pool(&offer.pool) {
                return withdrawn(OfferResult::Held(error.into()));
            }
            // An offer that just left the queue may not be claimed yet, so it must be missing on two checks in a row.
            match (is_queued()?, was_queued) {
                (false, false) => return Ok(OfferResult::Vanished),
                (is_queued, _) => {
                    heard = Instant::now();
                    was_queued = is_queued;
                }
            }
        }
        let Some(message) = inbox.next(TICK) else { continue };
        heard = Instant::now();
        was_queued = true;
        match (wire::read(&message.body), wire::read(&message.body)) {
            (Some(WorkerQuestion::IsWanted(token)), _) => {
                broker.answer(&message, &link.signed(&Permission::Wanted { offer: offer.id.clone(), token })?)?
            }
            (Some(WorkerQuestion::MayStart(ready)), _) => {
                return Ok(OfferResult::Claimed(Box::new(ClaimedOffer {
                    offer: offer.id.clone(),
                    ready,
                    question: message,
                    inbox,
                })));
            }
            (_, Some(LeaseRecord { worker, report: Some(report), .. })) => {
                let Report::Declined { state, reason, code } = report.open(broker)? else { continue };
                let whose = if state == WorkState::Denied { ", by its own policy and settings" } else { "" };
                let state = Some(state).filter(|state| matches!(state, WorkState::Denied | WorkState::Failed));
                let reason = Reason::new(code, format!("on `{worker}`{whose}: {reason}"));
                return Ok(OfferResult::Held(Hold::Remote { state: state.unwrap_or(WorkState::Waiting), reason }));
            }
            _ => {}
        }
    }
}
