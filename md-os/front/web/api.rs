//! The API's routes that only read.

use std::io::{self, Write};
use std::ops::ControlFlow;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use serde::Serialize;
use serde_json::json;

use super::Server;
use super::query::Query;
use crate::app::agenda::Criteria;
use crate::app::logs::{self, Choice, Followed, Until};
use crate::app::{self, history, made};
use crate::front::http::response::{self, Refusal, streamed};
use crate::front::json::agenda_json;
use crate::root::{Root, usage};

const DEFAULT_RUNS: u64 = 100;
const MAX_RUNS: u64 = 1000;

type Answer = Result<Response, Refusal>;

pub fn routes() -> Router<Server> {
    Router::new()
        .route(
            "/status",
            get(async |State(server)| as_json(&server, |root| app::status::status(root, None, &[])).await),
        )
        .route("/chain", get(async |State(server)| as_json(&server, history::chain).await))
        .route("/agenda", get(agenda))
        .route("/runs", get(runs))
        .route("/operations/{id}", get(operation))
        .route("/operations/{id}/log", get(log))
        .route("/operations/{id}/files", get(files))
        .route("/operations/{id}/file", get(file))
}

fn bad_request(error: anyhow::Error) -> Refusal {
    Refusal::of(&error, StatusCode::BAD_REQUEST, StatusCode::INTERNAL_SERVER_ERROR)
}

fn not_found(error: anyhow::Error) -> Refusal {
    Refusal::of(&error, StatusCode::NOT_FOUND, StatusCode::INTERNAL_SERVER_ERROR)
}

async fn as_json<T: Serialize>(server: &Server, look: impl FnOnce(&Root) -> Result<T> + Send + 'static) -> Answer {
    server.look(|root| Ok(response::json(StatusCode::OK, &look(root)?))).await.map_err(bad_request)
}

async fn agenda(State(server): State<Server>, query: Query) -> Answer {
    let one = |name| Vec::from_iter(query.get(name).map(str::to_owned));
    let criteria = Criteria { all: query.is_set("all"), project: one("project"), path: one("path"), tag: one("tag") };
    as_json(&server, move |root| Ok(agenda_json(&app::agenda::agenda(root, &criteria, None)?))).await
}

async fn runs(State(server): State<Server>, query: Query) -> Answer {
    let page = move |root: &Root| {
        let limit = query.number("limit")?.unwrap_or(DEFAULT_RUNS);
        if !(1..=MAX_RUNS).contains(&limit) {
            return Err(usage(format!("`limit` is from 1 to {MAX_RUNS}"), "ask for the rest with `before`"));
        }
        history::runs(root, query.get("intent"), &query.run_filter(&root.clock(None).zone)?, limit as usize)
    };
    as_json(&server, page).await
}

async fn operation(State(server): State<Server>, Path(id): Path<String>) -> Answer {
    server
        .look(move |root| Ok(response::json(StatusCode::OK, &app::explain::explain(root, &id)?)))
        .await
        .map_err(not_found)
}

async fn log(State(server): State<Server>, Path(id): Path<String>, query: Query) -> Answer {
    let number = query.number("attempt").map_err(bad_request)?;
    let choice = number.map_or(Choice::Latest, |number| Choice::Number(number.try_into().unwrap_or(u32::MAX)));
    let found = server.look(move |root| Ok((logs::find(root, Some(&id), choice)?, root.reopen()?))).await;
    let (attempt, root) = found.map_err(not_found)?;
    let follows = query.is_set("follow");
    let body = streamed(move |to| {
        let until = if follows { Until::AttemptEnds } else { Until::Told(&|| true) };
        let followed = logs::follow(&root, &attempt, &until, |followed| match followed {
            Followed::Text(text) if to.write_all(text.as_bytes()).is_ok() => ControlFlow::Continue(()),
            Followed::Silence if !to.is_closed() => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        });
        followed.map(drop).map_err(io::Error::other)
    });
    Ok(response::text(StatusCode::OK, "text/plain", body))
}

async fn files(State(server): State<Server>, Path(id): Path<String>) -> Answer {
    let list = move |root: &Root| {
        let operation = made::find_operation(root, &id, None)?;
        Ok(json!({"intent": operation.intent, "operation": operation.id, "files": made::list(root, &operation)}))
    };
    Ok(response::json(StatusCode::OK, &server.look(list).await.map_err(not_found)?))
}

async fn file(State(server): State<Server>, Path(id): Path<String>, query: Query) -> Answer {
    let path = query.get("path").ok_or_else(|| bad_request(usage("no file is named", "add `?path=PATH`")))?.to_owned();
    let open = move |root: &Root| {
        let operation = made::find_operation(root, &id, Some(&path))?;
        let content = made::open(root, &operation, &made::find_file(root, &operation, &path)?)?;
        Ok(response::download(content)?)
    };
    server.look(open).await.map_err(|error| Refusal::of(&error, StatusCode::NOT_FOUND, StatusCode::NOT_FOUND))
}
