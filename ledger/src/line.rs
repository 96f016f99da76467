//! One line of the journal, and the hash that seals it.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::event::Event;
use crate::{Digest, OperationId, SessionId};

pub const VERSION: u64 = 1;
pub const MAX_LINE_BYTES: usize = 32 << 20;
const SEAL_OPENING: &str = r#","hash":""#;
const SEAL_BYTES: usize = SEAL_OPENING.len() + 64 + 2;

/// The place of an entry in the chain, written `SEQ HASH`. The default is the place before the first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    BorshSerialize,
    BorshDeserialize,
)]
pub struct Head {
    pub seq: u64,
    pub hash: Digest,
}

impl Head {
    pub const NONE: Self = Self { seq: 0, hash: Digest::ZERO };
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.seq, self.hash)
    }
}

impl FromStr for Head {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (seq, hash) = text.trim().split_once(' ').ok_or(())?;
        Ok(Self { seq: seq.parse().map_err(drop)?, hash: hash.parse().map_err(drop)? })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub head: Head,
    pub timestamp: Timestamp,
    pub event_type: Cow<'static, str>,
    pub session: SessionId,
    /// The id of the entry's operation, or of its session if it has none.
    pub trace: OperationId,
    /// `None` if this version does not know the type.
    pub event: Option<Event>,
    /// The length of the line.
    pub bytes: usize,
}

impl Entry {
    /// Whether the entry belongs to the session and to no operation.
    pub fn is_of_session(&self) -> bool {
        self.trace.as_str() == self.session.as_str()
    }
}

/// The members of a line, in order, up to the hash.
#[derive(Serialize, Deserialize)]
struct Unsealed<'a, Payload> {
    v: u64,
    seq: u64,
    timestamp: Cow<'a, str>,
    event_type: Cow<'a, str>,
    source: Cow<'a, str>,
    session_id: SessionId,
    trace_id: OperationId,
    payload: Payload,
    prev: Digest,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("the line is a Git conflict marker")]
    Conflict,
    #[error("the line has format version {0}, and this mdos reads version {VERSION}")]
    Newer(u64),
    #[error("the line is not a ledger entry: {0}")]
    Malformed(String),
    #[error("the line does not match its hash, so it was changed")]
    Changed,
    #[error("entry {found} stands where entry {expected} belongs, so a line was removed, added or moved")]
    OutOfOrder { expected: u64, found: u64 },
    #[error("`prev` is not the hash of the entry before, so one of the two was rewritten")]
    Unlinked,
}

/// Makes the line that follows `prev`, without its ending.
pub fn seal(
    prev: Head,
    timestamp: Timestamp,
    session: &SessionId,
    trace: &OperationId,
    event: &Event,
) -> serde_json::Result<String> {
    let members = Unsealed {
        v: VERSION,
        seq: prev.seq + 1,
        timestamp: format!("{timestamp:.3}").into(),
        event_type: event.event_type().into(),
        source: "mdos".into(),
        session_id: session.clone(),
        trace_id: trace.clone(),
        payload: event,
        prev: prev.hash,
    };
    members.seal()
}

/// Rehashes a line so that it follows `prev`.
pub(crate) fn reseal(prev: Digest, line: &[u8]) -> serde_json::Result<String> {
    Unsealed::<&RawValue> { prev, ..serde_json::from_slice(line)? }.seal()
}

impl<Payload: Serialize> Unsealed<'_, Payload> {
    fn seal(&self) -> serde_json::Result<String> {
        let mut line = serde_json::to_string(self)?;
        let hash = Digest::of(&line);
        line.pop();
        Ok(format!("{line}{SEAL_OPENING}{hash}\"}}"))
    }
}

pub fn without_ending(text: &[u8]) -> &[u8] {
    let line = text.strip_suffix(b"\n").unwrap_or(text);
    line.strip_suffix(b"\r").unwrap_or(line)
}

pub(crate) fn is_conflict_marker(line: &[u8]) -> bool {
    ["<<<<<<<", "=======", ">>>>>>>", "|||||||"].iter().any(|marker| line.starts_with(marker.as_bytes()))
}

/// A line whose hash and link to the previous entry are verified, but whose payload is not parsed.
pub struct UnparsedLine<'a> {
    pub head: Head,
    timestamp: &'a [u8],
    pub event_type: &'a [u8],
    session: &'a [u8],
    pub trace: &'a [u8],
    pub payload: &'a [u8],
    bytes: usize,
}

/// The fast path: reads a line that follows `prev`, if it has exactly the form that mdos writes. Any other line needs
/// [`unseal`].
pub fn skim(prev: Head, line: &[u8]) -> Option<UnparsedLine<'_>> {
    let (body, seal) = line.split_at_checked(line.len().checked_sub(SEAL_BYTES)?)?;
    let rest = body.strip_suffix(b"\"")?.strip_suffix(&prev.hash.hex())?.strip_suffix(br#","prev":""#)?;
    let mut rest = rest.strip_prefix(br#"{"v":1,"seq":"#).filter(|rest| !rest.starts_with(b"0"))?;
    let digits = rest.split_off(..rest.iter().take(19).take_while(|digit| digit.is_ascii_digit()).count())?;
    let seq = digits.iter().fold(0, |seq, digit| seq * 10 + u64::from(digit - b'0'));
    let timestamp = take_text(&mut rest, br#","timestamp":""#)?;
    let event_type = take_text(&mut rest, br#"","event_type":""#)?;
    let session = take_text(&mut rest, br#"","source":"mdos","session_id":""#)?;
    let trace = take_text(&mut rest, br#"","trace_id":""#)?;
    let payload = rest.strip_prefix(br#"","payload":"#)?;
    let hash = Digest::of_parts(&[body, b"}"]);
    let is_sealed = seal.strip_prefix(SEAL_OPENING.as_bytes())?.strip_suffix(b"\"}")? == hash.hex();
    (is_sealed && seq == prev.seq + 1).then_some(UnparsedLine {
        head: Head { seq, hash },
        timestamp,
        event_type,
        session,
        trace,
        payload,
        bytes: line.len(),
    })
}

/// Takes `opening` and the plain text after it from the start of `rest`. A constant length makes the comparison cheap.
fn take_text<'a, const N: usize>(rest: &mut &'a [u8], opening: &[u8; N]) -> Option<&'a [u8]> {
    (_, *rest) = rest.split_first_chunk::<N>().filter(|(start, _)| *start == opening)?;
    rest.split_off(..memchr::memchr2(b'"', b'\\', rest)?)
}

impl UnparsedLine<'_> {
    /// The day of its timestamp, in UTC, as `YYYY-MM-DD`.
    pub fn day(&self) -> &[u8] {
        self.timestamp.get(..10).unwrap_or_default()
    }

    pub fn has_json_payload(&self) -> bool {
        serde_json::from_slice::<IgnoredAny>(self.payload).is_ok()
    }

    /// Parses the line. `None` if it is malformed, or of a type that this version does not know.
    pub fn entry(&self) -> Option<Entry> {
        let text = |bytes| str::from_utf8(bytes).ok();
        let event = Event::parse(text(self.event_type)?, text(self.payload)?).ok()??;
        Some(Entry {
            head: self.head,
            timestamp: text(self.timestamp)?.parse().ok()?,
            event_type: event.event_type().into(),
            session: SessionId::new(text(self.session)?).ok()?,
            trace: OperationId::new(text(self.trace)?).ok()?,
            event: Some(event),
            bytes: self.bytes,
        })
    }
}

/// Reads a line, without its ending, that must follow `prev`.
pub fn unseal(prev: Head, line: &[u8]) -> Result<Entry, Flaw> {
    let (entry, follows) = unseal_alone(line)?;
    if entry.head.seq != prev.seq + 1 {
        Err(Flaw::OutOfOrder { expected: prev.seq + 1, found: entry.head.seq })
    } else if follows != prev.hash {
        Err(Flaw::Unlinked)
    } else {
        Ok(entry)
    }
}

/// Reads a line without checking its position in the chain. Also returns its `prev`.
pub fn unseal_alone(line: &[u8]) -> Result<(Entry, Digest), Flaw> {
    if is_conflict_marker(line) {
        return Err(Flaw::Conflict);
    }
    // The version comes first, because a later format may seal its lines in another way.
    if let Some(version) = version_of(line).filter(|&version| version > VERSION) {
        return Err(Flaw::Newer(version));
    }
    let malformed = |cause: &dyn fmt::Display| Flaw::Malformed(cause.to_string());
    let (body, seal) = line.split_at(line.len().saturating_sub(SEAL_BYTES));
    let hash = hash_in(seal).ok_or_else(|| malformed(&"it does not end in a hash"))?;
    if Digest::of_parts(&[body, b"}"]) != hash {
        return Err(Flaw::Changed);
    }
    let members: Unsealed<&RawValue> = serde_json::from_slice(line).map_err(|error| malformed(&error))?;
    if members.v != VERSION || members.seq == 0 {
        return Err(malformed(&"`v` or `seq` is 0"));
    }
    let entry = Entry {
        head: Head { seq: members.seq, hash },
        timestamp: members.timestamp.parse().map_err(|error| malformed(&error))?,
        event: Event::parse(&members.event_type, members.payload.get()).map_err(|error| malformed(&error))?,
        event_type: members.event_type.into_owned().into(),
        session: members.session_id,
        trace: members.trace_id,
        bytes: line.len(),
    };
    Ok((entry, members.prev))
}

fn version_of(line: &[u8]) -> Option<u64> {
    let digits = line.strip_prefix(br#"{"v":"#)?.split(|&byte| byte == b',').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

fn hash_in(seal: &[u8]) -> Option<Digest> {
    str::from_utf8(seal).ok()?.strip_prefix(SEAL_OPENING)?.strip_suffix("\"}")?.parse().ok()
}
