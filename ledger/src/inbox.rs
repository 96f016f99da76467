//! What people ask for. A request is a file, so that it can be made during a long cycle or in another clone.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chain::Ledger;
use crate::event::FileDigest;
use crate::line::{Head, VERSION};
use crate::occasion::Checkbox;
use crate::{IntentId, OperationId, disk};

const MAX_REQUEST_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub v: u64,
    /// The ledger remembers it, so a copy that a sync brings back counts for nothing.
    pub id: OperationId,
    /// The entry that it answers; for `run`, the last that the person could see.
    pub answers: Head,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    Run {
        intent: IntentId,
        params: BTreeMap<String, String>,
        /// The file for an `each`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        item: Option<FileDigest>,
        /// The agenda item to run, and then tick.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        checkbox: Option<Box<Checkbox>>,
    },
    Accept(FileDigest),
    Resolve {
        operation: OperationId,
        happened: bool,
    },
}

/// A file in the inbox.
pub struct Letter {
    pub path: PathBuf,
    pub request: Result<Request, String>,
}

pub struct Inbox {
    folder: PathBuf,
}

impl Inbox {
    pub fn of(ledger: &Ledger) -> Self {
        Self { folder: ledger.folder.join("inbox") }
    }

    pub fn post(&self, request: &Request, now: Timestamp) -> io::Result<()> {
        let text = serde_json::to_string(request)? + "\n";
        if text.len() as u64 > MAX_REQUEST_BYTES {
            return Err(io::Error::other("the request is larger than 1 MiB; pass large values as input files"));
        }
        let path = self.folder.join(format!("{}-{}.json", now.as_microsecond(), request.id));
        disk::make_folder(&self.folder)?;
        disk::replace(&path, text.as_bytes())?;
        disk::sync_parent(&path)
    }

    /// Oldest first.
    pub fn letters(&self) -> io::Result<Vec<Letter>> {
        let mut letters = Vec::new();
        for path in disk::list(&self.folder)? {
            if path.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            let request = match disk::optional(disk::read(&path, MAX_REQUEST_BYTES)) {
                Ok(None) => continue,
                Ok(Some(bytes)) => parse(&bytes),
                Err(error) => Err(error.to_string()),
            };
            letters.push(Letter { path, request });
        }
        Ok(letters)
    }
}

fn parse(bytes: &[u8]) -> Result<Request, String> {
    let request: Request = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    if request.v == VERSION { Ok(request) } else { Err(format!("it has format version {}", request.v)) }
}
