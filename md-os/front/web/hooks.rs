//! `POST /hooks/ID`, and how often it may be called.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{self, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use mdos_ledger::IntentId;
use mdos_workspace::intent::Signature;

use super::Server;
use crate::app::webhooks::{self, Call, Hooks};
use crate::front::http::blocking;
use crate::front::http::guard::{bearer, header};
use crate::front::http::response::{Refusal, reply};
use crate::front::term;
use crate::root::Root;

const ID_HEADERS: [&str; 6] =
    ["x-github-delivery", "x-gitea-delivery", "x-forgejo-delivery", "x-delivery-id", "idempotency-key", "webhook-id"];
const EVENT_HEADERS: [&str; 4] = ["x-github-event", "x-gitea-event", "x-forgejo-event", "x-event-type"];
const MAX_ID_BYTES: usize = 200;
/// How many calls may come at once: signed ones for each hook, and refused ones for all hooks together. After that,
/// there may be one a second.
const SIGNED_BURST: u32 = 60;
const REFUSED_BURST: u32 = 30;
/// While strangers call too often, the workspace and the secrets are read at most this often.
const FLOOD_CACHE_TIME: Duration = Duration::from_secs(5);

/// Counts calls, and forgets one each second.
#[derive(Default)]
struct Rate {
    /// When all calls so far will be forgotten.
    empty_at: Option<Instant>,
}

impl Rate {
    fn is_past(&self, burst: u32) -> bool {
        let counted = self.empty_at.map(|time| time.saturating_duration_since(Instant::now())).unwrap_or_default();
        counted > Duration::from_secs((burst - 1).into())
    }

    /// Counts a call, unless it is past the limit.
    fn admits(&mut self, burst: u32) -> bool {
        let is_admitted = !self.is_past(burst);
        if is_admitted {
            self.empty_at = self.empty_at.max(Some(Instant::now())).map(|time| time + Duration::from_secs(1));
        }
        is_admitted
    }
}

/// Refused calls have a limit of their own, so that a stranger cannot use up that of a sender who has the secret.
#[derive(Default)]
pub struct Admission {
    hooks: Option<(Instant, Hooks)>,
    refused: Rate,
    signed: BTreeMap<IntentId, Rate>,
}

fn too_often() -> Refusal {
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, "there are too many calls", "try again later").with("retry-after", "60")
}

fn refusal(cause: &webhooks::Refusal) -> Refusal {
    let status = match cause {
        webhooks::Refusal::NoHook => StatusCode::NOT_FOUND,
        webhooks::Refusal::Unsigned(_) => StatusCode::UNAUTHORIZED,
        webhooks::Refusal::NoSecret => StatusCode::SERVICE_UNAVAILABLE,
        webhooks::Refusal::NoRow(_) | webhooks::Refusal::Denied(_) => StatusCode::FORBIDDEN,
        webhooks::Refusal::Paused(_) | webhooks::Refusal::NotTheRunner => StatusCode::CONFLICT,
        webhooks::Refusal::Backlog => StatusCode::TOO_MANY_REQUESTS,
    };
    Refusal::new(status, &cause.to_string(), &cause.fix())
}

/// A caller is told nothing of the root's files. The owner reads the cause in the server's output.
fn failure(error: anyhow::Error) -> Refusal {
    error.downcast_ref().map(refusal).unwrap_or_else(|| {
        term::warn(&format!("a webhook's call is refused: {error:#}"));
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the call cannot be taken now", "try again later")
    })
}

impl Admission {
    fn admit(&mut self, folder: &Path, id: &str, call: &Call) -> Result<(IntentId, Signature), Refusal> {
        let is_flooded = self.refused.is_past(REFUSED_BURST / 2);
        let cached = self.hooks.take().filter(|(read, _)| is_flooded && read.elapsed() < FLOOD_CACHE_TIME);
        let read = || Root::open(folder, term::notify).map(|root| (Instant::now(), Hooks::load(root)));
        let checked =
            cached.map_or_else(read, Ok).and_then(|hooks| Ok(self.hooks.insert(hooks).1.authenticate(id, call)?));
        match checked {
            Ok((intent, _)) if !self.signed.entry(intent.clone()).or_default().admits(SIGNED_BURST) => Err(too_often()),
            Ok(admitted) => Ok(admitted),
            Err(error) if self.refused.admits(REFUSED_BURST) => Err(failure(error)),
            Err(_) => Err(too_often()),
        }
    }
}

pub async fn receive(
    State(server): State<Server>,
    extract::Path(id): extract::Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let first = |names: &[&str]| names.iter().filter_map(|name| header(&headers, name)).find(|value| !value.is_empty());
    let call = Call {
        signature: header(&headers, "x-hub-signature-256"),
        bearer: bearer(&headers),
        id: first(&ID_HEADERS),
        event: first(&EVENT_HEADERS),
        body: body.into(),
    };
    if call.id.iter().chain(&call.event).any(|value| value.len() > MAX_ID_BYTES) {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "the call's id or event type is too long",
            "keep each within 200 bytes",
        ));
    }
    let shared = server.clone();
    let admit = move || {
        let admitted =
            shared.admission.lock().unwrap_or_else(PoisonError::into_inner).admit(&shared.folder, &id, &call);
        Ok(admitted.map(|admitted| (admitted, call)))
    };
    let ((intent, signature), call) = blocking(admit).await.map_err(failure)??;
    // One call is delivered at a time, so that two with the same id cannot both be new.
    let accepted = server
        .in_turn(|server| &server.delivering, move |root| webhooks::deliver(root, intent, signature, call))
        .await
        .map_err(failure)?;
    Ok(match accepted.duplicate {
        true => reply(StatusCode::OK, &accepted, "a call with this id was accepted earlier"),
        false => reply(StatusCode::ACCEPTED, &accepted, "accepted"),
    })
}
