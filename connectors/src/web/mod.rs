//! The HTTP client of the built-in connectors. It handles redirects and retries itself, since only this layer knows
//! whether a request was sent.

mod answer;
mod redirect;
mod tls;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mdos_ledger::{Endpoint, disk, text};
use mdos_workspace::built_in::Address;
use ureq::http::{self, HeaderValue};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectionDetails, Connector, DefaultConnector, Transport};
use ureq::{Agent, Error, Proxy};

pub use answer::{Answer, error_message};
pub use tls::{system_bundle, system_trust, trust};

use crate::failure::{Failure, Retry, SideEffect};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The longest wait between retries. A longer wait is left to the next attempt, so that it blocks no job thread.
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub struct Client {
    agent: Agent,
    is_connected: Arc<AtomicBool>,
    bounds: Bounds,
    /// How many requests reached a server.
    pub calls: Cell<u64>,
    /// Whether the response to any request was lost.
    pub has_lost: Cell<bool>,
}

pub struct Bounds {
    /// The granted hosts, or `None` if the job may reach any host.
    pub hosts: Option<Vec<Endpoint>>,
    pub deadline: Instant,
    pub calls: Option<u64>,
}

#[derive(Clone)]
pub struct HttpRequest {
    pub method: String,
    pub address: Address,
    pub headers: Vec<(String, String)>,
    pub body: Option<Payload>,
    pub has_secret_body: bool,
    pub risk: Risk,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub redirects: u32,
}

#[derive(Clone)]
pub enum Payload {
    Bytes(Vec<u8>),
    File(PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Risk {
    /// The request changes nothing.
    None,
    /// The request is safe to send twice.
    Idempotent,
    Once,
}

impl HttpRequest {
    /// A POST of JSON that changes nothing.
    pub fn json(address: Address, body: &serde_json::Value) -> Self {
        Self {
            method: "POST".into(),
            address,
            headers: vec![("Content-Type".into(), "application/json".into())],
            body: Some(Payload::Bytes(body.to_string().into_bytes())),
            has_secret_body: false,
            risk: Risk::None,
            timeout: None,
            retries: 2,
            redirects: 5,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Adds a header, unless the request already has one of that name.
    pub fn offer(&mut self, name: &str, value: impl Into<String>) {
        if self.header(name).is_none() {
            self.headers.push((name.to_owned(), value.into()));
        }
    }
}

/// The last connector in ureq's chain. It records that the connection is open, with TLS set up. No byte of a request is
/// sent before that.
#[derive(Debug)]
struct SendTracker {
    is_connected: Arc<AtomicBool>,
    uses_proxy: bool,
}

impl<T: Transport> Connector<T> for SendTracker {
    type Out = T;

    fn connect(&self, details: &ConnectionDetails<'_>, chained: Option<T>) -> Result<Option<T>, Error> {
        // ureq first runs the chain to connect to the proxy, with no proxy configured. That run does not count.
        self.is_connected
            .store(chained.is_some() && details.config.proxy().is_some() == self.uses_proxy, Ordering::Relaxed);
        Ok(chained)
    }
}

impl Client {
    pub fn new(bounds: Bounds, tls: ureq::tls::TlsConfig) -> Result<Self, Failure> {
        // `no_proxy` is for a job's own servers, and a connector has none.
        let proxy =
            std::env::var("http_proxy").ok().map(|url| Proxy::new(&url)).transpose().map_err(Failure::permanent)?;
        Ok(Self::through(proxy, bounds, tls))
    }

    /// A client for mdos itself, which uses no proxy.
    pub fn direct(bounds: Bounds, tls: ureq::tls::TlsConfig) -> Self {
        Self::through(None, bounds, tls)
    }

    fn through(proxy: Option<Proxy>, bounds: Bounds, tls: ureq::tls::TlsConfig) -> Self {
        let tracker = SendTracker { is_connected: Arc::default(), uses_proxy: proxy.is_some() };
        let config = Agent::config_builder()
            .proxy(proxy)
            .tls_config(tls)
            .http_status_as_error(false)
            .allow_non_standard_methods(true)
            .max_redirects(0)
            // Disable pooling: on a reused connection, an undelivered request looks like one whose response was lost.
            .max_idle_connections(0)
            .max_idle_connections_per_host(0)
            .user_agent(concat!("mdos/", env!("CARGO_PKG_VERSION")))
            .build();
        let is_connected = tracker.is_connected.clone();
        let agent = Agent::with_parts(config, DefaultConnector::new().chain(tracker), DefaultResolver::default());
        Self { agent, is_connected, bounds, calls: Cell::new(0), has_lost: Cell::new(false) }
    }

    pub fn has_calls_left(&self) -> bool {
        self.bounds.calls.is_none_or(|allowed| self.calls.get() < allowed)
    }

    /// Sends `request`, with redirects and safe retries, and passes a response whose status it `expects` to `read`.
    pub fn exchange<T>(
        &self,
        mut request: HttpRequest,
        expects: &dyn Fn(u16) -> bool,
        mut read: impl FnMut(Answer) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        // `has_acted`: a request that was redirected with 303 has had its effect, even if the next request fails.
        let mut tries = 0;
        let mut has_acted = false;
        let failure = loop {
            let mut failure = match self.send(&request) {
                Ok(answer) if expects(answer.status()) => match read(answer) {
                    Ok(value) => return Ok(value),
                    Err(failure) => failure,
                },
                Ok(answer) if answer.location().is_some() => {
                    has_acted |= request.risk != Risk::None && !matches!(answer.status(), 301 | 307 | 308);
                    match request.follow(&answer, self.bounds.hosts.as_deref()) {
                        Ok(()) => continue,
                        Err(failure) => failure,
                    }
                }
                Ok(answer) => answer.refusal(),
                Err(failure) => failure,
            };
            self.has_lost.set(self.has_lost.get() || failure.harm == SideEffect::Unknown);
            if request.risk == Risk::None {
                failure.harm = SideEffect::None;
            }
            let Retry::Helps(asked) = failure.retry else { break failure };
            let pause = asked.unwrap_or((FIRST_PAUSE * (1 << tries)).min(MAX_PAUSE));
            let is_safe = failure.harm == SideEffect::None || request.risk != Risk::Once;
            let fits = pause <= MAX_PAUSE && Instant::now() + pause + FIRST_PAUSE < self.bounds.deadline;
            if !is_safe || !fits || tries == request.retries || !self.has_calls_left() {
                break failure;
            }
            eprintln!("{}; trying again in {}", failure.cause, text::duration(pause.as_millis() as u64));
            std::thread::sleep(pause);
            tries += 1;
        };
        Err(if has_acted { Failure { harm: failure.harm.max(SideEffect::Partial), ..failure } } else { failure })
    }

    /// Sends `request` once.
    pub fn send(&self, request: &HttpRequest) -> Result<Answer, Failure> {
        let origin = request.address.origin();
        let left = self.bounds.deadline.saturating_duration_since(Instant::now());
        if !self.has_calls_left() {
            return Err(Failure::permanent("`budget.calls` allows no further request"));
        } else if !redirect::is_granted(&request.address, self.bounds.hosts.as_deref()) {
            return Err(Failure::permanent(format!("{} is not in `needs.network`", request.address.endpoint())));
        }
        let time = request.timeout.map_or(left, |timeout| timeout.min(left));
        let mut head = http::Request::builder().method(request.method.as_str()).uri(request.address.to_string());
        for (name, value) in &request.headers {
            let unfit = |_| Failure::permanent(format!("the header `{name}` has a line break or a control character"));
            head = head.header(name, HeaderValue::from_bytes(value.trim().as_bytes()).map_err(unfit)?);
        }
        self.is_connected.store(false, Ordering::Relaxed);
        let sent = match &request.body {
            Some(Payload::Bytes(bytes)) => self.run(head, &bytes[..], time),
            Some(Payload::File(path)) => {
                self.run(head, disk::open(path).map_err(|error| disk::failed("read", path, &error))?, time)
            }
            // Some servers refuse such a request if it has no length.
            None if matches!(&*request.method, "POST" | "PUT" | "PATCH") => self.run(head, "", time),
            None => self.run(head, (), time),
        };
        let was_sent = self.is_connected.load(Ordering::Relaxed);
        self.calls.set(self.calls.get() + u64::from(was_sent));
        match sent {
            Ok(response) => Ok(Answer::new(response, origin, time)),
            Err(error) if was_sent => Err(answer::lost(&origin, &error, time)),
            Err(error) => Err(unreached(&origin, error)),
        }
    }

    fn run(
        &self,
        head: http::request::Builder,
        body: impl ureq::AsSendBody,
        time: Duration,
    ) -> Result<http::Response<ureq::Body>, Error> {
        self.agent.run(self.agent.configure_request(head.body(body)?).timeout_global(Some(time)).build())
    }
}

fn unreached(origin: &str, error: Error) -> Failure {
    let says = |cause: &dyn std::fmt::Display| format!("{origin} cannot be reached, so nothing was sent: {cause}");
    match error {
        Error::ConnectProxyFailed(reason) if reason.contains("403") => {
            Failure::permanent(says(&"its name leads to a local address"))
        }
        Error::ConnectProxyFailed(_) => Failure::transient(says(&"no connection could be made")),
        Error::Io(error) if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
            Failure::permanent(says(&format!("TLS: {error}")))
        }
        Error::Io(_) | Error::Timeout(_) | Error::HostNotFound | Error::ConnectionFailed => {
            Failure::transient(says(&error))
        }
        _ => Failure::permanent(says(&error)),
    }
}
