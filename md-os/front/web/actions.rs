//! The API's actions. Each decision calls the same code as its command, and so goes through the inbox.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use mdos_ledger::event::Param;
use mdos_ledger::text::{count, plain};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Server;
use crate::app::approvals::{self, ApprovalTerms};
use crate::app::{self, SigningKey};
use crate::front::exit;
use crate::front::http::response::{self, Refusal, reply};
use crate::root::{Root, Usage, usage};

/// What an action is given beside its body.
struct Action<'a> {
    root: &'a Root,
    /// The `ID` of the path. Empty if the path has none.
    id: &'a str,
    key: &'a SigningKey,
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

pub fn routes() -> Router<Server> {
    Router::new()
        .route("/operations/{id}/approve", action(approve))
        .route("/operations/{id}/reject", action(reject))
        .route("/operations/{id}/cancel", action(cancel))
        .route("/operations/{id}/resolve", action(resolve))
        .route("/operations/{id}/repeat", action(repeat))
        .route("/intents/{id}/run", action(run))
        .route("/intents/{id}/withdraw", action(withdraw))
        .route("/cycle", action(cycle))
        .route("/verify", action(verify))
}

fn action<T: DeserializeOwned + 'static>(perform: fn(Action<'_>, T) -> Result<Response>) -> MethodRouter<Server> {
    post(async move |State(server): State<Server>, id: Option<Path<String>>, RawQuery(query), body: Bytes| {
        // A value in the query would be ignored, and the action would do something other than what was meant.
        if query.is_some_and(|query| !query.is_empty()) {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "an action takes no query",
                "put its values in the JSON body",
            ));
        }
        let id = id.map(|id| id.0).unwrap_or_default();
        let key = server.key.clone();
        let performed = server.act(move |root| perform(Action { root, id: &id, key: &key }, read(&body)?)).await;
        performed.map_err(|error| Refusal::of(&error, StatusCode::BAD_REQUEST, StatusCode::CONFLICT))
    })
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(if body.trim_ascii().is_empty() { b"{}" } else { body })
        .map_err(|error| usage(format!("the body does not fit: {error}"), "send one JSON object"))
}

fn approve(Action { root, id, key }: Action<'_>, Approval { digest, period }: Approval) -> Result<Response> {
    let period = period.as_deref().map(mdos_workspace::duration).transpose();
    let period = period.map_err(|cause| usage(cause, "write `for` like `30d`"))?;
    approvals::approve(root, id, &ApprovalTerms { period, digest: Some(&digest) }, key, |_| Ok(())).map(decided)
}

fn reject(Action { root, id, key }: Action<'_>, Rejection { reason, digest }: Rejection) -> Result<Response> {
    approvals::reject(root, id, &reason, digest.as_deref(), key).map(decided)
}

fn cancel(Action { root, id, key }: Action<'_>, _: Nothing) -> Result<Response> {
    approvals::cancel(root, id, key).map(decided)
}

fn withdraw(Action { root, id, key }: Action<'_>, _: Nothing) -> Result<Response> {
    approvals::withdraw(root, id, key).map(decided)
}

fn resolve(Action { root, id, key }: Action<'_>, Resolution { happened, attempt }: Resolution) -> Result<Response> {
    let answer = app::resolve::resolve(root, id, happened, attempt, key)?;
    Ok(reply(StatusCode::ACCEPTED, &answer, &format!("{}: {}", answer.state, answer.reason)))
}

fn run(Action { root, id, .. }: Action<'_>, Run { params }: Run) -> Result<Response> {
    let params: BTreeMap<_, _> = params.into_iter().map(|(name, value)| (name, value.to_string())).collect();
    match app::start::start(root, id, params.clone()) {
        Err(error) if error.is::<Usage>() => {
            let mut refusal = json!(exit::as_json(&error));
            refusal["error"]["fields"] = json!(app::start::wrong_fields(root, id, &params));
            Ok(response::json(StatusCode::BAD_REQUEST, &refusal))
        }
        started => started.map(|answer| reply(StatusCode::ACCEPTED, &answer, &answer.reason)),
    }
}

fn repeat(Action { root, id, .. }: Action<'_>, _: Nothing) -> Result<Response> {
    app::start::start_again(root, id).map(|answer| reply(StatusCode::ACCEPTED, &answer, &answer.reason))
}

fn cycle(Action { root, .. }: Action<'_>, _: Nothing) -> Result<Response> {
    app::run_once::start_detached(root)?;
    Ok(reply(StatusCode::ACCEPTED, &json!({}), "a cycle has started"))
}

fn verify(Action { root, .. }: Action<'_>, _: Nothing) -> Result<Response> {
    let verified = app::verify::verify(root, None)?;
    let objects = count(verified.objects, "object");
    Ok(reply(
        StatusCode::OK,
        &verified,
        &format!("the chain is sound up to entry {}, with {objects}", verified.head.seq),
    ))
}

fn decided(decision: approvals::Decision) -> Response {
    let note = decision.note.as_ref().map(|note| format!("; {note}")).unwrap_or_default();
    let message = format!("{} {}: {}{note}", decision.label, plain(decision.intent.as_str()), decision.effect);
    reply(StatusCode::ACCEPTED, &decision, &message)
}
