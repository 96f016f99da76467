//! The gateway's HTTP server. One thread moves the bytes, and each call that is forwarded blocks a thread of its own.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, UPGRADE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use mdos_ledger::Digest;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};

use super::Shared;
use super::call::Call;
use super::forward::{Checked, Head, forward};
use super::refusal::Refusal;
use super::route::Route;

/// Twice what Anthropic's API accepts.
const MAX_REQUEST_BYTES: usize = 64 << 20;
/// How many bytes of requests are held in memory at once. Further requests wait before their bodies are read.
const MAX_HELD_BYTES: usize = 256 << 20;
/// A request counts as at least this much, which bounds their number at 64.
const MIN_REQUEST_BYTES: usize = 4 << 20;
const MAX_CONNECTIONS: usize = 256;
const HEAD_TIME: Duration = Duration::from_secs(30);
const MAX_NOTED_REFUSALS: usize = 20;

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub struct Server {
    service: Arc<Service>,
    /// Dropping this ends the thread, and with it every connection.
    stop: oneshot::Sender<Infallible>,
    thread: JoinHandle<()>,
}

struct Service {
    shared: Arc<Shared>,
    requests: Arc<Semaphore>,
    refusals: Mutex<BTreeSet<String>>,
}

impl Server {
    pub fn start(listener: std::net::TcpListener, shared: Arc<Shared>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        let service = Arc::new(Service {
            shared,
            requests: Arc::new(Semaphore::new(MAX_HELD_BYTES)),
            refusals: Mutex::default(),
        });
        runtime.spawn(accept(listener, service.clone()));
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            let _ = runtime.block_on(stopped);
            // A call that waits for a silent provider has been charged already, and ends at its deadline.
            runtime.shutdown_background();
        })?;
        Ok(Self { service, stop, thread })
    }

    /// Returns why calls were refused.
    pub fn stop(self) -> Vec<String> {
        drop(self.stop);
        let _ = self.thread.join();
        self.service.refusals.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}

async fn accept(listener: TcpListener, service: Arc<Service>) {
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = connections.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // `accept` most likely fails for lack of file descriptors, so wait for other connections to close.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let service = service.clone();
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME);
            let _ = http.serve_connection(TokioIo::new(stream), service_fn(|request| service.answer(request))).await;
            drop(permit);
        });
    }
}

impl Service {
    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>, hyper::http::Error> {
        match self.forward(request).await {
            Ok(Head { status, headers, mut body }) => {
                let frames = stream::poll_fn(move |context| body.poll_recv(context)).then(async |piece| {
                    // hyper drops what it has buffered when a body fails, so let it write that first.
                    if piece.is_err() {
                        tokio::task::yield_now().await;
                    }
                    piece.map(Frame::data)
                });
                let response = Response::builder().status(status);
                let response =
                    headers.into_iter().fold(response, |response, (name, value)| response.header(name, value));
                response.body(StreamBody::new(frames).boxed_unsync())
            }
            Err(refusal) => {
                self.note(&refusal);
                let body = Full::from(refusal.body()).map_err(|never| match never {}).boxed_unsync();
                Response::builder().status(refusal.status()).header(CONTENT_TYPE, "application/json").body(body)
            }
        }
    }

    /// A wrong key is not noted, since any program on the machine can send one.
    fn note(&self, refusal: &Refusal) {
        let mut noted = self.refusals.lock().unwrap_or_else(PoisonError::into_inner);
        if noted.len() < MAX_NOTED_REFUSALS
            && !matches!(refusal, Refusal::WrongKey | Refusal::WebSocket | Refusal::Ended)
        {
            noted.insert(refusal.to_string());
        }
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Head, Refusal> {
        if !self.has_placeholder(&request) {
            return Err(Refusal::WrongKey);
        }
        let (head, body) = request.into_parts();
        let length = hyper::body::Body::size_hint(&body).upper().unwrap_or(u64::MAX);
        let held = length.clamp(MIN_REQUEST_BYTES as u64, MAX_REQUEST_BYTES as u64);
        let permit = self.requests.clone().acquire_many_owned(held as u32).await;
        // The body is read even for a wrong route, since a client that is still sending would not see the refusal.
        let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
        let body = body.map_err(|error| match error.is::<http_body_util::LengthLimitError>() {
            true => Refusal::TooLarge(MAX_REQUEST_BYTES),
            false => Refusal::Ended,
        })?;
        let route = match Route::of(head.uri.path()) {
            Some(route) if head.method == Method::POST => route,
            _ if head.headers.contains_key(UPGRADE) => return Err(Refusal::WebSocket),
            _ => return Err(Refusal::NoRoute(format!("{} {}", head.method, head.uri.path()))),
        };
        let call = Call::read(route, &body.to_bytes(), &self.shared.providers)?;
        let request = Checked { call, query: head.uri.query().map(str::to_owned), headers: head.headers };
        let (reply, replied) = oneshot::channel();
        let shared = self.shared.clone();
        tokio::task::spawn_blocking(move || {
            forward(&shared, request, reply);
            drop(permit);
        });
        replied.await.unwrap_or(Err(Refusal::Ended))
    }

    /// Each API has its own place for the key.
    fn has_placeholder(&self, request: &Request<Incoming>) -> bool {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let bearer = header("authorization").and_then(|value| Some(value.split_once(' ')?.1));
        let in_query =
            request.uri().query().and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("key=")));
        // Digests are compared, so that the time taken tells nothing of the key.
        let mut given = [bearer, header("x-api-key"), header("x-goog-api-key"), in_query].into_iter().flatten();
        given.any(|key| Digest::of(key.trim()) == Digest::of(&self.shared.placeholder))
    }
}
