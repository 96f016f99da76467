//! The API's actions. Each decision calls the same code as its command, and so goes through the inbox.

use std::collections::BTreeMap;

use anyhow::Result;
use mdos_ledger::event::Param;
use mdos_ledger::text::{count, plain};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::http::{Response, Status};
use crate::app::approvals::{self, ApprovalTerms};
use crate::app::{self, SigningKey};
use crate::root::{Root, usage};

pub enum Action<'a> {
    Approve(&'a str),
    Reject(&'a str),
    Cancel(&'a str),
    Resolve(&'a str),
    Run(&'a str),
    Cycle,
    Verify,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Approval {
    /// Required here, unlike `--digest`, because nothing else says which request the person read.
    digest: String,
    #[serde(rename = "for")]
    period: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rejection {
    #[serde(default)]
    reason: String,
    digest: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resolution {
    happened: bool,
    attempt: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Run {
    #[serde(default)]
    params: BTreeMap<String, Param>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

impl<'a> Action<'a> {
    pub fn of(path: &[&'a str]) -> Option<Self> {
        Some(match *path {
            ["operations", id, "approve"] => Self::Approve(id),
            ["operations", id, "reject"] => Self::Reject(id),
            ["operations", id, "cancel"] => Self::Cancel(id),
            ["operations", id, "resolve"] => Self::Resolve(id),
            ["intents", id, "run"] => Self::Run(id),
            ["cycle"] => Self::Cycle,
            ["verify"] => Self::Verify,
            _ => return None,
        })
    }
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(if body.trim_ascii().is_empty() { b"{}" } else { body })
        .map_err(|error| usage(format!("the body does not fit: {error}"), "send one JSON object"))
}

/// Responds with `data` as JSON, plus a `message` for a person.
fn reply(status: Status, data: &impl Serialize, message: &str) -> Response {
    let mut json = json!(data);
    json["message"] = message.into();
    Response::json(status, &json)
}

pub fn perform(root: &Root, action: Action<'_>, body: &[u8], key: &SigningKey) -> Result<Response> {
    match action {
        Action::Approve(id) => {
            let Approval { digest, period } = read(body)?;
            let period = period.as_deref().map(mdos_workspace::duration).transpose();
            let period = period.map_err(|cause| usage(cause, "write `for` like `30d`"))?;
            approvals::approve(root, id, &ApprovalTerms { period, digest: Some(&digest) }, key, |_| Ok(())).map(decided)
        }
        Action::Reject(id) => {
            let Rejection { reason, digest } = read(body)?;
            approvals::reject(root, id, &reason, digest.as_deref(), key).map(decided)
        }
        Action::Cancel(id) => read::<Nothing>(body).and_then(|_| approvals::cancel(root, id, key)).map(decided),
        Action::Resolve(id) => {
            let Resolution { happened, attempt } = read(body)?;
            let answer = app::resolve::resolve(root, id, happened, attempt, key)?;
            Ok(reply(Status::Accepted, &answer, &format!("{}: {}", answer.state, answer.reason)))
        }
        Action::Run(id) => {
            let Run { params } = read(body)?;
            let answer =
                app::run::start(root, id, params.into_iter().map(|(name, value)| (name, value.to_string())).collect())?;
            Ok(reply(Status::Accepted, &answer, &answer.reason))
        }
        Action::Cycle => {
            read::<Nothing>(body)?;
            app::run_once::start_detached(root)?;
            Ok(reply(Status::Accepted, &json!({}), "a cycle has started"))
        }
        Action::Verify => {
            let verified = read::<Nothing>(body).and_then(|_| app::verify::verify(root, None))?;
            let objects = count(verified.objects, "object");
            Ok(reply(
                Status::Ok,
                &verified,
                &format!("the chain is sound up to entry {}, with {objects}", verified.head.seq),
            ))
        }
    }
}

fn decided(decision: approvals::Decision) -> Response {
    let note = decision.note.as_ref().map(|note| format!("; {note}")).unwrap_or_default();
    reply(
        Status::Accepted,
        &decision,
        &format!("{} {}: {}{note}", decision.label, plain(decision.intent.as_str()), decision.effect),
    )
}
