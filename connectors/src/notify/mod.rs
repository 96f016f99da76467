//! Sends a notification by ntfy, mail or a chat's webhook. No error holds the path of an address, which is often its
//! only credential.

pub mod chat;
pub mod mail;
pub mod ntfy;

use std::time::Duration;

use ureq::http::Response;
use ureq::{Agent, Body};

use crate::web::{system_trust, trust};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("{0}")]
    BadAddress(&'static str),
    #[error("its `ca` file holds no certificate")]
    NoCertificate,
    #[error("the server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the server answered with status {0}{advice}", advice = advice(*.0))]
    Status(u16),
    #[error("the server's answer cannot be read: {0}")]
    BadAnswer(String),
    #[error("{0}")]
    Mail(String),
}

fn advice(status: u16) -> &'static str {
    match status {
        300..=399 => ", and a redirect is not followed",
        401 | 403 => ", so check the token and what it may do",
        404 | 410 => ", so check the address",
        _ => "",
    }
}

pub struct Http(Agent);

impl Http {
    /// `ca` has the certificates to trust, as PEM, in place of the machine's.
    pub fn new(ca: Option<&[u8]>) -> Result<Self, SendError> {
        let tls = ca.map_or_else(|| Some(system_trust()), trust).ok_or(SendError::NoCertificate)?;
        // No proxy from the environment, which differs between cron and a terminal.
        let config = Agent::config_builder().proxy(None).tls_config(tls).timeout_global(Some(TIMEOUT));
        let config = config.max_redirects(0).http_status_as_error(false);
        Ok(Self(config.user_agent(concat!("mdos/", env!("CARGO_PKG_VERSION"))).build().new_agent()))
    }

    fn post(&self, url: &str, token: Option<&str>, kind: &str, body: &str) -> Result<(), SendError> {
        let request = self.0.post(url).content_type(kind);
        successful(
            token.into_iter().fold(request, |request, token| request.header("Authorization", bearer(token))).send(body),
        )
        .map(drop)
    }

    fn get(&self, url: &str, token: Option<&str>, max_bytes: u64) -> Result<String, SendError> {
        let request =
            token.into_iter().fold(self.0.get(url), |request, token| request.header("Authorization", bearer(token)));
        let mut body = successful(request.call())?.into_body();
        body.with_config()
            .limit(max_bytes)
            .lossy_utf8(true)
            .read_to_string()
            .map_err(|error| SendError::BadAnswer(error.to_string()))
    }
}

fn bearer(token: &str) -> String {
    format!("Bearer {}", token.trim())
}

fn successful(sent: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>, SendError> {
    match sent {
        Ok(response) if response.status().is_success() => Ok(response),
        Ok(response) => Err(SendError::Status(response.status().as_u16())),
        Err(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => {
            Err(SendError::BadAddress("its address or its token has a character that HTTP forbids"))
        }
        Err(error) => Err(SendError::Unreachable(error.to_string())),
    }
}
