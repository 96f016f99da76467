//! What the API does. Each decision is the command's own code, and so a file in the inbox.

use std::collections::BTreeMap;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use mdos_ledger::event::{Param, WorkState};
use mdos_ledger::state::{Standing, State};
use mdos_ledger::text::count;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::http::{Response, Status};
use crate::cli::{Approve, Resolve, Signing};
use crate::commands::decide::{self, Sent};
use crate::commands::request::{self, Answer, Asked, left_for_runner};
use crate::commands::{settle, verify};
use crate::cycle::Setting;
use crate::exit::usage;
use crate::root::Root;
use crate::{detached, git, runner};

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
    /// Unlike the flag it cannot be left out, since nothing else says what was read.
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

/// `told`, with a `message` for a person.
fn reply(status: Status, told: &impl Serialize, message: &str) -> Response {
    let mut json = json!(told);
    json["message"] = message.into();
    Response::json(status, &json)
}

pub fn take(root: &Root, action: Action<'_>, body: &[u8], signing: &Signing) -> Result<Response> {
    let sent = |sent: Sent| reply(Status::Accepted, &sent, &sent.message());
    match action {
        Action::Approve(id) => {
            let Approval { digest, period } = read(body)?;
            let period = period.as_deref().map(mdos_workspace::duration).transpose();
            let period = period.map_err(|cause| usage(cause, "write `for` like `30d`"))?;
            let asked = Approve { id: id.to_owned(), period, digest: Some(digest), signing: signing.clone() };
            decide::grant(root, &asked, |_| Ok(())).map(sent)
        }
        Action::Reject(id) => {
            let Rejection { reason, digest } = read(body)?;
            decide::refuse(root, id, (&reason, digest.as_deref()), signing).map(sent)
        }
        Action::Cancel(id) => read::<Nothing>(body).and_then(|_| decide::end(root, id, signing)).map(sent),
        Action::Resolve(id) => {
            let Resolution { happened, attempt } = read(body)?;
            let asked = Resolve { id: id.to_owned(), happened, not_happened: !happened, signing: signing.clone() };
            let answer = settle::attest(root, &asked, attempt)?;
            Ok(reply(Status::Accepted, &answer, &format!("{}: {}", answer.state, answer.reason)))
        }
        Action::Run(id) => run(root, id, read(body)?),
        Action::Cycle => {
            read::<Nothing>(body)?;
            start_cycle(root, &State::load(&root.layout.ledger)?.0)?;
            Ok(reply(Status::Accepted, &json!({}), "a cycle has started"))
        }
        Action::Verify => {
            let verified = read::<Nothing>(body).and_then(|_| verify::examine(root, None))?;
            let (head, objects) = (verified.head.seq, count(verified.objects, "object"));
            Ok(reply(Status::Ok, &verified, &format!("the chain is sound up to entry {head}, with {objects}")))
        }
    }
}

fn run(root: &Root, id: &str, Run { params }: Run) -> Result<Response> {
    let params = params.into_iter().map(|(name, value)| (name, value.to_string())).collect();
    let (intent, operation, state) = match request::ask(&Setting::new(root, None, None), id, params)? {
        Asked::Posted { intent, operation, state } => (intent, operation, state),
        Asked::Barred { intent, standing, .. } => bail!("`{intent}` is {}: {}", standing.state, standing.reason),
    };
    let reason = left_for_runner(&state).unwrap_or_else(|| match start_cycle(root, &state) {
        Ok(()) => "requested, and a cycle has started".to_owned(),
        Err(error) => format!("requested, but {error:#}"),
    });
    let standing = Standing { operation: Some(operation), ..Standing::bare(WorkState::Waiting, &reason) };
    Ok(reply(Status::Accepted, &Answer::new(&intent, &standing), &reason))
}

/// In a process of its own, which outlives the server, so that Ctrl-C there cuts no job short.
fn start_cycle(root: &Root, state: &State) -> Result<()> {
    runner::check(&root.layout, state)?;
    git::check_at_rest(&root.layout)?;
    detached::start_cycle(&root.layout.root, detached::CycleFlags::default(), Stdio::inherit())
        .context("no cycle could be started")
}
