//! What each path leads to.

use std::net::IpAddr;

use anyhow::Result;
use mdos_ledger::Digest;
use serde::Serialize;
use serde_json::json;

use super::actions::{self, Action};
use super::http::{Request, Response, Status};
use super::views::{self, View};
use super::{Server, api, metrics};
use crate::app::{self, history};
use crate::front::exit::{self, Exit};
use crate::root::{BadSettings, Root, Unsigned};

enum Route<'a> {
    /// A static asset's content type and text. It is the same for every root, so it needs no token.
    Public(&'static str, &'static str),
    View(Option<View<'a>>),
    Session,
    Metrics,
    Status,
    Agenda,
    Runs,
    Chain,
    Operation(&'a str),
    Action(Action<'a>),
}

impl<'a> Route<'a> {
    fn of(path: &[&'a str]) -> Option<Self> {
        Some(match *path {
            ["page.css"] => Self::Public("text/css", include_str!("assets/page.css")),
            ["page.js"] => Self::Public("text/javascript", include_str!("assets/page.js")),
            ["icon.svg"] => Self::Public("image/svg+xml", include_str!("assets/icon.svg")),
            ["view", ref rest @ ..] => Self::View(View::of(rest)),
            ["session"] => Self::Session,
            ["metrics"] => Self::Metrics,
            ["api", "v1", ref rest @ ..] => match *rest {
                ["status"] => Self::Status,
                ["agenda"] => Self::Agenda,
                ["runs"] => Self::Runs,
                ["chain"] => Self::Chain,
                ["operations", id] => Self::Operation(id),
                _ => Self::Action(Action::of(rest)?),
            },
            _ => View::of(path).map(|_| Self::Public("text/html", include_str!("assets/page.html")))?,
        })
    }
}

pub fn answer(server: &Server, request: &Request, local: IpAddr) -> Response {
    server.guard.check_site(request, local).and_then(|()| follow(server, request)).unwrap_or_else(|refusal| refusal)
}

fn follow(server: &Server, request: &Request) -> Result<Response, Response> {
    let route = Route::of(&request.path.iter().map(String::as_str).collect::<Vec<_>>());
    if !matches!(route, Some(Route::Public(..))) {
        server.guard.check_token(request)?;
    }
    let nothing = || Response::refusal(Status::NotFound, "nothing is at this path", "the API is below /api/v1/");
    let route = route.ok_or_else(nothing)?;
    let allowed = if matches!(route, Route::Action(_) | Route::Session) { "POST" } else { "GET, HEAD" };
    if !allowed.split(", ").any(|method| method == request.method) {
        let refusal =
            Response::refusal(Status::MethodNotAllowed, "this is the wrong method", &format!("use {allowed}"));
        return Err(refusal.with("Allow", allowed));
    }
    let query = &request.query;
    Ok(match route {
        Route::Public(kind, text) => Response::new(Status::Ok, kind, text),
        Route::View(view) => show(server, view, request),
        Route::Session => Response::json(Status::Ok, &json!({"token": server.guard.session()})),
        Route::Metrics => Response::new(Status::Ok, "text/plain; version=0.0.4", metrics::text(server)),
        Route::Status => respond(server, Status::BadRequest, |root| app::status::status(root, None)),
        Route::Agenda => respond(server, Status::BadRequest, |root| api::agenda(root, query)),
        Route::Runs => respond(server, Status::BadRequest, |root| api::runs(root, query)),
        Route::Chain => respond(server, Status::BadRequest, history::chain),
        Route::Operation(id) => respond(server, Status::NotFound, |root| app::explain::explain(root, id)),
        Route::Action(action) => server
            .act(|root| actions::perform(root, action, &request.body, &server.key))
            .unwrap_or_else(|error| failure(&error, Status::BadRequest, Status::Conflict)),
    })
}

fn respond<T: Serialize>(server: &Server, if_misused: Status, look: impl FnOnce(&Root) -> Result<T>) -> Response {
    let response = server.look(look).map(|value| Response::json(Status::Ok, &value));
    response.unwrap_or_else(|error| failure(&error, if_misused, Status::Failed))
}

fn failure(error: &anyhow::Error, if_misused: Status, otherwise: Status) -> Response {
    let status = match Exit::of(error) {
        _ if error.is::<BadSettings>() => Status::Unavailable,
        _ if error.is::<Unsigned>() => Status::Forbidden,
        Exit::Untrusted => Status::Unavailable,
        Exit::Usage => if_misused,
        _ => otherwise,
    };
    Response::json(status, &exit::as_json(error))
}

/// Renders a view with an `ETag`. A page polls every second, and mostly gets `304 Not Modified`.
fn show(server: &Server, view: Option<View<'_>>, request: &Request) -> Response {
    let markup = server.look(|root| views::render(root, view, &request.query, &server.key));
    let markup = markup.unwrap_or_else(|error| views::failure(&server.folder, &error)).into_string();
    let tag = format!("\"{}\"", Digest::of(&markup));
    match request.header("if-none-match") == Some(&tag) {
        true => Response::new(Status::NotModified, "text/html", "").with("ETag", tag),
        false => Response::new(Status::Ok, "text/html", markup).with("ETag", tag),
    }
}
