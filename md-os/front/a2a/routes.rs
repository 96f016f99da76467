//! The card, the JSON-RPC endpoint, and the bytes of artifacts. All but the card need the token.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{get, post};
use mdos_ledger::OperationId;
use serde_json::Value as Json;

use super::methods::{Answer, Call};
use super::rpc::{self, RpcRequest};
use super::stream::Follower;
use super::{Server, card};
use crate::front::http::blocking;
use crate::front::http::guard::{check_site, header};
use crate::front::http::response::{self, BodyWriter, Refusal, streamed};

type Shared = State<Arc<Server>>;

pub fn all(server: Arc<Server>) -> Router {
    let fix = format!("POST JSON-RPC to /, or GET {}", card::PATH);
    let elsewhere = async move || Refusal::new(StatusCode::NOT_FOUND, "nothing is at this path for this method", &fix);
    Router::new()
        .route(card::PATH, get(agent_card))
        .route("/", post(call))
        .route("/artifacts/{task}", get(artifact))
        .method_not_allowed_fallback(elsewhere.clone())
        .fallback(elsewhere)
        .layer(from_fn_with_state(server.guard.clone(), check_site))
        .with_state(server)
}

/// The address by which the client has reached the server. The guard has checked the host's name.
fn base(headers: &HeaderMap) -> String {
    let scheme = if header(headers, "x-forwarded-proto").as_deref() == Some("https") { "https" } else { "http" };
    format!("{scheme}://{}", header(headers, "host").unwrap_or_default())
}

async fn agent_card(State(server): Shared, headers: HeaderMap) -> Result<Response, Refusal> {
    let has_token = server.guard.check_token(&headers).is_ok();
    let card = blocking(move || card::card(&server, &base(&headers), has_token)).await;
    let unavailable = |error| Refusal::of(&error, StatusCode::SERVICE_UNAVAILABLE, StatusCode::SERVICE_UNAVAILABLE);
    Ok(response::json(StatusCode::OK, &card.map_err(unavailable)?))
}

async fn call(State(server): Shared, headers: HeaderMap, body: Bytes) -> Result<Response, Refusal> {
    server.guard.check_token(&headers)?;
    let now = |id: &Json, answer| Ok(response::json(StatusCode::OK, &rpc::response(id, answer)));
    let RpcRequest { id, method, params, .. } = match RpcRequest::read(&body) {
        Ok(request) => request,
        Err(error) => return now(&Json::Null, Err(error)),
    };
    if let Err(error) = rpc::check_version(&headers) {
        return now(&id, Err(error));
    }
    let call = Call { server, base: base(&headers) };
    let answered = blocking(move || Ok(call.answer(&method, params).map(|answer| (call, answer)))).await;
    match answered.unwrap_or_else(|error| Err(error.into())) {
        Err(error) => now(&id, Err(error)),
        Ok((_, Answer::Now(result))) => now(&id, Ok(result)),
        Ok((call, Answer::WhenSettled(task))) => Ok(later("application/json", call, id, task, |it| it.when_settled())),
        Ok((call, Answer::WhenCancelled(task))) => {
            Ok(later("application/json", call, id, task, |it| it.when_cancelled()))
        }
        Ok((call, Answer::Events(task))) => Ok(later("text/event-stream", call, id, task, |it| it.events())),
    }
}

fn later(
    media_type: &str,
    call: Call,
    request_id: Json,
    task_id: OperationId,
    write: fn(Follower<'_, &mut BodyWriter>) -> io::Result<()>,
) -> Response {
    let body = streamed(move |to| write(Follower { call: &call, request_id: &request_id, task_id: &task_id, to }));
    response::text(StatusCode::OK, media_type, body)
}

async fn artifact(
    State(server): Shared,
    Path(id): Path<String>,
    Query(query): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    server.guard.check_token(&headers)?;
    let open = move || {
        server.with_access(|access| {
            let task = OperationId::new(id).ok().map(|id| access.task(&id)).transpose()?.flatten();
            let task = task.context("this agent has no task with that id")?;
            Ok(response::download(access.open_artifact(&task, query.get("path").map_or("", String::as_str))?)?)
        })
    };
    blocking(open).await.map_err(|error| Refusal::of(&error, StatusCode::NOT_FOUND, StatusCode::NOT_FOUND))
}
