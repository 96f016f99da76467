//! What each path leads to, and which checks come first.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use mdos_ledger::Digest;
use serde_json::json;

use super::query::Query;
use super::views::{self, View};
use super::{Server, actions, api, hooks, metrics};
use crate::front::http::guard::{check_site, header};
use crate::front::http::response::{self, Refusal};
use crate::front::http::segments;

const PAGE: &str = include_str!("assets/page.html");

/// The page, the API and the metrics.
pub fn site(server: &Server) -> Router {
    let with_token = Router::new()
        .route("/view", get(view))
        .route("/view/{*path}", get(view))
        .route("/session", post(session))
        .route("/metrics", get(metrics))
        .nest("/api/v1", api::routes().merge(actions::routes()))
        .method_not_allowed_fallback(wrong_method)
        .route_layer(from_fn_with_state(server.clone(), check_token));
    Router::new()
        .route("/page.css", asset("text/css", include_str!("assets/page.css")))
        .route("/page.js", asset("text/javascript", include_str!("assets/page.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .method_not_allowed_fallback(wrong_method)
        .merge(with_token)
        .fallback(page)
        .layer(from_fn_with_state(server.guard.clone(), check_site))
        .with_state(server.clone())
}

/// The webhooks. They need no token and go by any name, since each call proves its own secret.
pub fn hooks(server: &Server) -> Router {
    Router::new()
        .route("/hooks/{id}", post(hooks::receive))
        .method_not_allowed_fallback(wrong_method)
        .with_state(server.clone())
}

pub async fn no_hook() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "nothing is at this path", "only webhooks are here, at /hooks/ID")
}

async fn wrong_method(method: Method) -> Refusal {
    let fix = if method == Method::POST { "use GET" } else { "use the method that the header `Allow` names" };
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this is the wrong method", fix)
}

async fn check_token(State(server): State<Server>, request: Request, next: Next) -> Result<Response, Refusal> {
    server.guard.check_token(request.headers())?;
    Ok(next.run(request).await)
}

/// An asset is the same for every root, so it needs no token.
fn asset(kind: &'static str, text: &'static str) -> MethodRouter<Server> {
    get(async move || response::text(StatusCode::OK, kind, text))
}

fn view_at(path: &[String]) -> Option<View<'_>> {
    View::of(&path.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Every view has the same empty page, which asks for the token and then fetches the view.
async fn page(State(server): State<Server>, method: Method, uri: Uri, headers: HeaderMap) -> Result<Response, Refusal> {
    let path = segments(&uri);
    let is_read = matches!(method, Method::GET | Method::HEAD);
    let is_typed = header(&headers, "accept").is_some_and(|kinds| kinds.contains("text/html"))
        && path.first().is_none_or(|first| first != "api");
    match view_at(&path) {
        Some(_) if is_read => Ok(response::text(StatusCode::OK, "text/html", PAGE)),
        Some(_) => Err(wrong_method(method).await.with("allow", "GET, HEAD")),
        None if is_read && is_typed => Ok(response::text(StatusCode::NOT_FOUND, "text/html", PAGE)),
        None => {
            server.guard.check_token(&headers)?;
            Err(Refusal::new(StatusCode::NOT_FOUND, "nothing is at this path", "the API is below /api/v1/"))
        }
    }
}

/// Renders a view with an `ETag`. A page polls every second, and mostly gets `304 Not Modified`.
async fn view(State(server): State<Server>, uri: Uri, query: Query, headers: HeaderMap) -> Response {
    let key = server.key.clone();
    let markup = server.look(move |root| views::render(root, view_at(&segments(&uri)[1..]), &query, &key)).await;
    let markup = markup.unwrap_or_else(|error| views::failure(&server.folder, &error)).into_string();
    let tag = format!("\"{}\"", Digest::of(&markup));
    let response = match header(&headers, "if-none-match").as_ref() == Some(&tag) {
        true => response::text(StatusCode::NOT_MODIFIED, "text/html", ""),
        false => response::text(StatusCode::OK, "text/html", markup),
    };
    ([("etag", tag)], response).into_response()
}

async fn session(State(server): State<Server>) -> Response {
    response::json(StatusCode::OK, &json!({"token": server.guard.session()}))
}

async fn metrics(State(server): State<Server>) -> Response {
    response::text(StatusCode::OK, "text/plain; version=0.0.4", metrics::text(&server).await)
}
