//! The messages between a root and a worker, and where each goes.

use std::io;
use std::time::{Duration, SystemTime};

use mdos_connectors::LogPiece;
use mdos_connectors::broker::Broker;
use mdos_decide::ending::Claim;
use mdos_decide::gate::JobContext;
use mdos_decide::usage::UsageReport;
use mdos_ledger::event::{Enforced, Granted, Run, ToolSeen, WorkState};
use mdos_ledger::occasion::Cause;
use mdos_ledger::{Code, Digest, IntentId, OperationId, PoolName, Reason, Ticket, WorkPath, WorkerName};
use mdos_workspace::budget::Limit;
use mdos_workspace::intent::Values;
use mdos_workspace::keys::{self, Purpose, SessionKey};
use mdos_workspace::models::Models;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::execute::Answers;

/// The version of these messages. A worker declines an offer with any other version.
pub const VERSION: u32 = 1;
/// Well below the default NATS message limit of 1 MiB.
pub const MAX_INLINE_BYTES: usize = 128 << 10;
const MAX_PAYLOAD_BYTES: u64 = 128 << 20;

/// The name of a webhook's body among the support files.
pub const WEBHOOK_BODY: &str = "webhook-body";

pub fn claim_key(offer: &Ticket) -> String {
    format!("claim.{offer}")
}

/// The key that the root sets once it is finished with an offer: the job is cancelled, given up or recorded.
pub fn stop_key(offer: &Ticket) -> String {
    format!("stop.{offer}")
}

/// The key at which the root says how far it has received the job's log.
pub fn log_key(offer: &Ticket) -> String {
    format!("log.{offer}")
}

pub fn offer_address(offer: &Ticket) -> String {
    format!("offers.{offer}")
}

pub fn pool_address(pool: &PoolName) -> String {
    format!("pools.{pool}")
}

pub fn worker_address(id: &Ticket) -> String {
    format!("workers.{id}")
}

pub fn bytes(message: &impl Serialize) -> Vec<u8> {
    serde_json::json!(message).to_string().into_bytes()
}

pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(bytes).ok()
}

/// Content that is sent inline if it is small, and otherwise through the server's file store.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    Inline(String),
    Stored { sha256: Digest, bytes: u64 },
}

impl Payload {
    pub fn wrap(broker: &dyn Broker, content: &impl Serialize) -> io::Result<Self> {
        let text = serde_json::to_string(content)?;
        if text.len() <= MAX_INLINE_BYTES {
            return Ok(Self::Inline(text));
        }
        let sha256 = Digest::of(&text);
        let bytes = text.len() as u64;
        broker.put_file(sha256, &mut text.as_bytes()).map(|()| Self::Stored { sha256, bytes })
    }

    pub fn open<T: DeserializeOwned>(&self, broker: &dyn Broker) -> io::Result<T> {
        let mut text = Vec::new();
        match self {
            Self::Inline(inline) => text.extend(inline.bytes()),
            Self::Stored { sha256, bytes } => broker.get_file(*sha256, (*bytes).min(MAX_PAYLOAD_BYTES), &mut text)?,
        }
        Ok(serde_json::from_slice(&text)?)
    }
}

/// A signed message. The root's `signing_key` certifies one session key per cycle, and the session key signs the
/// messages, which avoids running `ssh-keygen` for each.
#[derive(Serialize, Deserialize)]
pub struct Signed {
    text: String,
    signature: String,
    /// The root's signature of the session key's fingerprint.
    #[serde(rename = "warrant")]
    certificate: String,
}

impl Signed {
    pub fn new(message: &impl Serialize, session_key: &SessionKey, certificate: &str) -> io::Result<Self> {
        let text = serde_json::to_string(message)?;
        Ok(Self { signature: session_key.sign(Purpose::Job, &text)?, text, certificate: certificate.to_owned() })
    }

    /// The fingerprint of the root's key, if both signatures are sound.
    pub fn signer(&self) -> Option<String> {
        keys::signer(Purpose::SessionKey, &keys::signer(Purpose::Job, &self.text, &self.signature)?, &self.certificate)
    }

    /// Parses the message without checking its signature.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        read(self.text.as_bytes())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub version: u32,
    pub id: Ticket,
    pub pool: PoolName,
    pub lease: Duration,
    /// For a `reconcile` block, the token of the attempt to reconcile.
    pub about: Option<Ticket>,
    /// A [`RemoteJob`].
    #[serde(rename = "errand")]
    pub job: Payload,
}

/// All that a worker needs to make an attempt. Secrets are only named; their values are not sent.
#[derive(Serialize, Deserialize)]
pub struct RemoteJob {
    /// The hash of the root's first entry, which keeps the `HOME`s of two roots apart.
    pub origin: Digest,
    pub operation: OperationId,
    pub attempt: u32,
    pub idempotency_key: String,
    /// Run only the intent's `reconcile` block.
    pub reconciles: bool,
    pub cause: Cause,
    pub intent: IntentId,
    pub source: WorkPath,
    /// The text of the intent's file. Parsed on the worker, it must give the digest in `contract`.
    pub text: String,
    pub contract: Digest,
    pub values: Values,
    pub timezone: Option<String>,
    pub budget: Vec<(Limit, mdos_ledger::event::Amount)>,
    pub models: Models,
    pub pins: Vec<Digest>,
    pub briefing: JobContext,
    pub inputs: Vec<File>,
    /// The intent's schema files and its connector's files, below `workspace/` and `connectors/`.
    #[serde(rename = "fittings")]
    pub support_files: Vec<File>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub path: WorkPath,
    pub sha256: Digest,
    pub bytes: u64,
    pub executable: bool,
    pub modified: Option<SystemTime>,
}

/// The value at [`claim_key`], which a worker rewrites as a heartbeat while it holds the lease.
#[derive(Clone, Serialize, Deserialize)]
pub struct LeaseRecord {
    pub worker: WorkerName,
    pub token: Ticket,
    pub beat: u64,
    /// A [`Report`], once there is one.
    pub report: Option<Payload>,
    /// While the job runs: its output from the position at [`log_key`].
    #[serde(default)]
    pub log: Option<LogPiece>,
}

/// What a worker asks at [`offer_address`]. The answer is a signed [`Permission`], or empty for no.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerQuestion {
    /// Asked before the worker does anything, so that an old offer cannot be replayed.
    IsWanted(Ticket),
    MayStart(Box<Ready>),
}

#[derive(Serialize, Deserialize)]
pub struct Ready {
    pub worker: WorkerName,
    pub id: Ticket,
    pub token: Ticket,
    /// The grants, with their paths as resolved on the worker.
    pub granted: Granted,
    pub enforced: Enforced,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Wanted { offer: Ticket, token: Ticket },
    Go { offer: Ticket, token: Ticket },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// The job has not run, and never will under this token.
    Declined {
        state: WorkState,
        reason: String,
        #[serde(default)]
        code: Code,
    },
    Ran(Box<RunReport>),
    /// Whether the attempt had its effect, or why the `reconcile` block could not tell.
    Answered {
        answer: Result<bool, RemoteError>,
        run: Box<Run>,
        log: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct RunReport {
    pub outcome: Claim<RemoteError>,
    /// The code of the error in `outcome` or `outputs`. A worker of the first release sends none.
    #[serde(default)]
    pub code: Code,
    pub run: Run,
    pub reporting: UsageReport,
    pub was_stopped: bool,
    pub log: String,
    /// The MCP tool's definition, if it is not the pinned one. The flag is true if it conflicts with an existing pin.
    pub tool: Option<(ToolSeen, bool)>,
    /// What the worker has read back, or why that failed.
    pub outputs: Result<Vec<File>, RemoteError>,
    /// What the job wrote to `$MDOS_REMEMBER`.
    pub remember: Option<String>,
    #[serde(default)]
    pub answers: Answers,
    /// What the job made, if it failed or is unverified. These files may be missing on the server.
    #[serde(default)]
    pub failed_files: Vec<File>,
}

/// The message of a failure on the worker.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RemoteError(pub String);

impl RunReport {
    /// Makes the job `unverified`, because its outputs cannot be delivered.
    pub fn refuse_outputs(&mut self, reason: Reason) {
        if matches!(self.outcome, Claim::Ok) {
            self.code = reason.code;
        }
        self.outputs = Err(RemoteError(reason.text));
    }
}

/// What a worker says of itself every few seconds.
#[derive(Serialize, Deserialize)]
pub struct WorkerInfo {
    pub name: WorkerName,
    pub pool: PoolName,
    pub version: String,
    /// How many jobs the worker runs at once.
    pub jobs: usize,
    pub running: Vec<IntentId>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_the_exact_text_that_a_certified_session_key_signed_is_the_roots(text in "(?s).*", more in "(?s).+") {
            let [root, session_key, stranger] = ["root", "deputy", "stranger"].map(|seed| SessionKey::new(Digest::of(seed)));
            let certificate = root.sign(Purpose::SessionKey, &session_key.fingerprint()).unwrap();
            let signed: Signed = read(&bytes(&Signed::new(&text, &session_key, &certificate).unwrap())).unwrap();
            prop_assert_eq!((signed.signer(), signed.read()), (Some(root.fingerprint()), Some(text.clone())));
            prop_assert_eq!(Signed { text: signed.text.clone() + &more, ..signed }.signer(), None);
            prop_assert_eq!(Signed::new(&text, &stranger, &certificate).unwrap().signer(), None);
        }
    }
}
