//! Accepts connections, and keeps each within limits. A connection carries one request, which is read whole before
//! any route sees it.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, ORIGIN, TRANSFER_ENCODING};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use mdos_workspace::built_in::percent_encoded;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::response::{Refusal, with_usual_headers};
use super::segments;

const MAX_CONNECTIONS: usize = 128;
/// Generous, because a browser sends the cookies of every other program on the same host.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
const MAX_BODY_BYTES: usize = 1 << 20;
const REQUEST_TIME: Duration = Duration::from_secs(10);
/// How long a connection is kept for a client that is turned away, or that still sends after its answer.
const PARTING_TIME: Duration = Duration::from_secs(1);

/// The address of this machine at which a request arrived.
#[derive(Clone, Copy)]
pub struct LocalAddress(pub IpAddr);

pub async fn accept(listener: TcpListener, router: Router) -> Infallible {
    let served = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let turned_away = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let busy = Router::new()
        .fallback(async || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many connections are open", "try again"));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // `accept` most likely fails for lack of file descriptors, so wait for other connections to close.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let place = served.clone().try_acquire_owned().map(|permit| (permit, router.clone(), REQUEST_TIME));
        let place = place
            .or_else(|_| turned_away.clone().try_acquire_owned().map(|permit| (permit, busy.clone(), PARTING_TIME)));
        if let Ok((permit, router, time)) = place {
            tokio::spawn(async move {
                let _ = serve(stream, router, time).await;
                drop(permit);
            });
        }
    }
}

/// The request must arrive within `time`, so that a slow client cannot hold the connection open.
async fn serve(mut stream: TcpStream, router: Router, time: Duration) -> std::io::Result<()> {
    let local = LocalAddress(stream.local_addr()?.ip());
    let deadline = Instant::now() + time;
    let service = service_fn(|request| {
        let router = router.clone();
        async move {
            Ok::<_, Infallible>(with_usual_headers(answer(request, router, local, deadline).await.into_response()))
        }
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).title_case_headers(true).timer(TokioTimer::new()).header_read_timeout(time);
    // hyper's own refusals have no body, so its limits lie above the ones that `check_head` explains.
    http.max_buf_size(4 * MAX_HEAD_BYTES).max_headers(4 * MAX_HEADERS);
    let _ = http.serve_connection(TokioIo::new(&mut stream), service).await;
    // Unread bytes would reset the connection, and the client might lose the answer.
    let _ = stream.shutdown().await;
    timeout(PARTING_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}

async fn answer(
    request: Request<Incoming>,
    router: Router,
    local: LocalAddress,
    deadline: Instant,
) -> Result<Response, Refusal> {
    check_head(&request)?;
    let (mut head, body) = request.into_parts();
    let too_slow =
        |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time", "send it within 10 seconds");
    let body = timeout_at(deadline, axum::body::to_bytes(Body::new(body), MAX_BODY_BYTES)).await.map_err(too_slow)?;
    let body = body.map_err(|error| match error.into_inner().is::<http_body_util::LengthLimitError>() {
        true => too_large(),
        false => malformed("the body broke off"),
    })?;
    // One spelling of each path reaches the routes, whatever a client has encoded or left at its end.
    let path: Vec<_> = segments(&head.uri).iter().map(|segment| percent_encoded(segment)).collect();
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("/{}{query}", path.join("/")).parse().map_err(|_| malformed("this is not a path"))?;
    head.extensions.insert(local);
    let Ok(response) = TowerToHyperService::new(router).call(Request::from_parts(head, Body::from(body))).await;
    Ok(response)
}

fn malformed(cause: &str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, cause, "send plain HTTP/1.1")
}

fn too_large() -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 1 MiB", "pass large values as input files")
}

fn check_head(request: &Request<Incoming>) -> Result<(), Refusal> {
    let headers = request.headers();
    let bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if bytes > MAX_HEAD_BYTES || headers.len() > MAX_HEADERS {
        return Err(Refusal::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            "the headers are too large",
            "keep them within 64 KiB",
        ));
    }
    // A proxy in front might use the other value.
    if let Some(name) = [HOST, ORIGIN, AUTHORIZATION].iter().find(|name| headers.get_all(*name).iter().count() > 1) {
        return Err(malformed(&format!("the header `{name}` is given twice")));
    } else if request.uri().authority().is_some() || !request.uri().path().starts_with('/') {
        return Err(malformed("this is not a path"));
    }
    // The sender of a webhook is not the owner's to change.
    if headers.contains_key(TRANSFER_ENCODING) && !request.uri().path().starts_with("/hooks/") {
        return Err(Refusal::new(StatusCode::LENGTH_REQUIRED, "a body in chunks is not read", "send `Content-Length`"));
    }
    let length = headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if length > Some(MAX_BODY_BYTES as u64) { Err(too_large()) } else { Ok(()) }
}
