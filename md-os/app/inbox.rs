//! Submits a request. Whatever a person or an agent asks for goes through the inbox, so it also works during a cycle
//! and in a clone.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use mdos_ledger::event::WorkState;
use mdos_ledger::inbox::{Action, Inbox, InboxRequest};
use mdos_ledger::line::{Head, VERSION};
use mdos_ledger::state::{State, WorkStatus};
use mdos_ledger::{Code, OperationId};
use mdos_workspace::keys::{Purpose, signer};
use mdos_workspace::policy::Policy;
use serde::Serialize;

use super::cycle_options;
use crate::cycle;
use crate::observe::RunContext;
use crate::root::signing::sign;
use crate::root::{Lock, RescanSignal, Root, Unsigned, machine, random};

/// How long to wait for a cycle that holds the lock to take a request in.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// The key that signs a decision.
#[derive(Clone)]
pub enum SigningKey {
    At(PathBuf),
    /// A key in `~/.ssh` that is among the policy's `approvers`, if there is one.
    Own,
    /// Do not sign. The web page uses this by default, so that its token cannot stand in for an approver's key.
    None,
}

pub struct Submission<'a> {
    pub action: Action,
    /// The latest ledger entry about the request's subject that the sender has seen.
    pub answers: Head,
    /// Submitting the same id again has no further effect. `None` generates a new id.
    pub id: Option<OperationId>,
    /// The key to sign with. Only decisions are signed.
    pub key: Option<&'a SigningKey>,
    pub delivery: Delivery<'a>,
}

/// How a request gets from the inbox into the ledger.
pub enum Delivery<'a> {
    /// The caller runs a cycle.
    ByCaller,
    /// Signals a running cycle. If none is running, the request waits for the next.
    ByNextCycle,
    /// Records the request at once. If a cycle holds the lock, waits up to `MAX_WAIT` for that cycle to record it.
    Now,
    /// Records the request at once under the given lock. With `None`, signals the running cycle instead.
    WithLock(Option<&'a Lock>),
}

pub struct Receipt {
    pub id: OperationId,
    /// Why the request did not reach the ledger as soon as its `Delivery` promised.
    pub pending: Option<Pending>,
}

#[derive(Debug, thiserror::Error)]
pub enum Pending {
    #[error("the runner `{0}` will act on this once `ledger/inbox/` has been synced to it")]
    OtherRunner(String),
    #[error("the running cycle will act on this")]
    RunningCycle,
    #[error("the running cycle, or the next, will act on this")]
    SlowCycle,
    #[error("it waits in the inbox, and `mdos check` says why")]
    Refused,
}

impl Pending {
    /// `Some` if another machine is the runner, so that only it can record requests.
    pub fn on_other_runner(state: &State) -> Option<Self> {
        machine::other_runner(state).map(|name| Self::OtherRunner(name.to_owned()))
    }

    pub fn status(&self) -> WorkStatus {
        WorkStatus::bare(WorkState::Waiting, Code::InInbox, &self.to_string())
    }
}

impl Serialize for Pending {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'a> Submission<'a> {
    pub fn new(action: Action, answers: Head, delivery: Delivery<'a>) -> Self {
        Self { action, answers, id: None, key: None, delivery }
    }

    pub fn signed_with(self, key: &'a SigningKey) -> Self {
        Self { key: Some(key), ..self }
    }

    pub fn submit(self, root: &Root, state: &State) -> Result<Receipt> {
        let id = self.id.map_or_else(|| random().map(Into::into), Ok)?;
        let request = InboxRequest {
            v: VERSION,
            id,
            answers: self.answers,
            ledger: self.key.map(|_| state.origin),
            action: self.action,
        };
        let signature = self.key.map(|key| signature(root, &request, key)).transpose()?.flatten();
        Inbox::of(&root.layout.ledger).post(&request, signature.as_deref(), jiff::Timestamp::now())?;
        let pending = match Pending::on_other_runner(state) {
            None => deliver(root, &request.id, &self.delivery)?,
            elsewhere => elsewhere,
        };
        Ok(Receipt { id: request.id, pending })
    }
}

/// Signs the request with `key`, if there is one. Fails if the policy would not accept the signature, or its absence.
fn signature(root: &Root, request: &InboxRequest, key: &SigningKey) -> Result<Option<String>> {
    let Policy { front, own_keys, .. } = Policy::load(&root.layout);
    let text = request.text()?;
    let key = match key {
        SigningKey::At(path) => Some(path),
        SigningKey::Own => own_keys.first(),
        SigningKey::None => None,
    };
    let signature = key.map(|key| sign(Purpose::Decision, key, &text)).transpose()?;
    let signer = signature.as_ref().and_then(|signature| signer(Purpose::Decision, &text, signature));
    if front.accepts(signer.as_deref()) { Ok(signature) } else { Err(Unsigned.into()) }
}

fn deliver(root: &Root, id: &OperationId, delivery: &Delivery<'_>) -> Result<Option<Pending>> {
    let signal = RescanSignal::of(&root.layout);
    if matches!(delivery, Delivery::ByNextCycle | Delivery::Now) && Lock::is_held(&root.layout) {
        signal.send(None)?;
    }
    match delivery {
        Delivery::ByCaller | Delivery::ByNextCycle => Ok(None),
        Delivery::Now => wait_until_taken_in(root, id),
        Delivery::WithLock(Some(lock)) => take_in(root, lock).map(|()| None),
        Delivery::WithLock(None) => Ok(signal.send(None).map(|()| Some(Pending::RunningCycle))?),
    }
}

fn wait_until_taken_in(root: &Root, id: &OperationId) -> Result<Option<Pending>> {
    let began = Instant::now();
    let is_waiting = || {
        let files = Inbox::of(&root.layout.ledger).files()?;
        anyhow::Ok(files.iter().any(|file| file.request.as_ref().is_ok_and(|posted| posted.id == *id)))
    };
    while is_waiting()? {
        if let Some(lock) = Lock::try_take(root)? {
            take_in(root, &lock)?;
            return Ok(is_waiting()?.then_some(Pending::Refused));
        } else if began.elapsed() > MAX_WAIT {
            return Ok(Some(Pending::SlowCycle));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(None)
}

fn take_in(root: &Root, lock: &Lock) -> Result<()> {
    cycle::run_without_jobs(&RunContext::new(root, None), &cycle_options(root), lock, |_| Ok(()))?.notify_errors(root);
    Ok(())
}

/// Takes the lock if it is free and this machine is the runner, and runs crash recovery: a person can only decide on an
/// interrupted operation once the ledger records it. Returns the lock and the resulting state.
pub fn recover_if_free(root: &Root) -> Result<(Option<Lock>, State)> {
    let (state, _) = State::load(&root.layout.ledger)?;
    let lock = if machine::other_runner(&state).is_none() { Lock::try_take(root)? } else { None };
    if let Some(lock) = &lock {
        take_in(root, lock)?;
    }
    let (state, _) = State::load(&root.layout.ledger)?;
    Ok((lock, state))
}
