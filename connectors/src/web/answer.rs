//! What a server answered, and what its status says about trying again.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use mdos_ledger::text;
use serde_json::Value as Json;
use ureq::http::Response;
use ureq::{Body, Error};

use crate::error_line::body_in_brief;
use crate::failure::{Failure, Retry, SideEffect};

const MAX_ERROR_BODY_BYTES: u64 = 64 << 10;

pub struct Answer {
    response: Response<Body>,
    pub origin: String,
    time: Duration,
}

/// The failure for a request that was sent but got no complete response.
pub(super) fn lost(origin: &str, error: &Error, time: Duration) -> Failure {
    Failure::lost(match error {
        Error::Timeout(_) => {
            format!("{origin} gave no complete answer within {}", text::duration(time.as_millis() as u64))
        }
        Error::Io(error) => format!("the connection to {origin} was cut: {error}"),
        _ => format!("the answer of {origin} is malformed: {error}"),
    })
}

/// The text of an error body. Gemini's API puts the body in a list.
pub fn error_message(body: &Json) -> Option<&str> {
    ["/error/message", "/0/error/message", "/error", "/message"].iter().find_map(|place| body.pointer(place)?.as_str())
}

/// The APIs of models say 429 for an account that has reached its spending limit too, which no wait cures. OpenAI and
/// Anthropic mark that with a code, and xAI only in words.
fn is_out_of_credit(body: &Json, message: &str) -> bool {
    const IN_CODES: [&str; 5] = ["insufficient_quota", "spend_limit", "usage_limit", "credit", "billing"];
    let places = ["/error/code", "/error/type", "/error/error_code", "/error/details/error_code"];
    let mut codes = places.iter().filter_map(|place| body.pointer(place)?.as_str());
    codes.any(|code| IN_CODES.iter().any(|sign| code.contains(sign)))
        || ["spending limit", "spend limit", "spending cap"].iter().any(|sign| message.to_lowercase().contains(sign))
}

impl Answer {
    pub(super) fn new(response: Response<Body>, origin: String, time: Duration) -> Self {
        Self { response, origin, time }
    }

    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub fn header(&self, name: &str) -> Option<String> {
        self.response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_owned())
    }

    /// The `charset` of its `Content-Type`.
    pub fn charset(&self) -> Option<String> {
        let content_type = self.header("content-type")?.to_lowercase();
        content_type
            .split(';')
            .find_map(|part| Some(part.trim().strip_prefix("charset=")?.trim_matches('"').to_owned()))
    }

    pub fn declared_encoding(&self) -> Option<&'static Encoding> {
        Encoding::for_label(self.charset()?.as_bytes())
    }

    pub(super) fn location(&self) -> Option<String> {
        self.header("location").filter(|_| matches!(self.status(), 301..=303 | 307 | 308))
    }

    /// As in "https://example.org answered 404 Not Found".
    pub fn summary(&self) -> String {
        let phrase = self.response.status().canonical_reason().unwrap_or_default();
        format!("{} answered {} {phrase}", self.origin, self.status()).trim_end().to_owned()
    }

    /// Copies the body to `to`, up to `max_bytes`. `limit` names the source of that limit, for the error message.
    pub fn copy(&mut self, to: &mut impl Write, max_bytes: u64, limit: &str) -> Result<u64, Failure> {
        let origin = self.origin.clone();
        let time = self.time;
        let too_large = || {
            let cause = format!("the answer of {origin} is larger than {} ({limit})", text::size(max_bytes));
            Failure::permanent(cause).with(SideEffect::Partial)
        };
        if self.response.body().content_length() > Some(max_bytes) {
            return Err(too_large());
        }
        // ureq asks only for gzip, decompresses it and removes this header. It cannot decode these other encodings.
        if let Some(coding) = self
            .header("content-encoding")
            .filter(|coding| matches!(&*coding.to_lowercase(), "br" | "compress" | "deflate" | "zstd"))
        {
            return Err(Failure::permanent(format!(
                "the answer of {origin} is compressed with `{coding}`, which mdos cannot read"
            ))
            .with(SideEffect::Partial));
        }
        let mut body = self.reader();
        let mut length = 0;
        loop {
            let part = body.fill_buf().map_err(|error| lost(&origin, &error.into(), time))?;
            length += part.len() as u64;
            match part.len() {
                0 => return Ok(length),
                _ if length > max_bytes => return Err(too_large()),
                taken => {
                    to.write_all(part).map_err(|error| Failure::from(error).with(SideEffect::Partial))?;
                    body.consume(taken);
                }
            }
        }
    }

    pub fn reader(&mut self) -> impl BufRead + '_ {
        BufReader::with_capacity(1 << 16, self.response.body_mut().as_reader())
    }

    pub fn cut(&self, error: io::Error) -> Failure {
        lost(&self.origin, &error.into(), self.time)
    }

    /// Reads the start of an error response's body.
    pub fn error_body(&mut self) -> String {
        let mut bytes = Vec::new();
        // The status already shows the failure, so a partial body will do.
        let _ = self.reader().take(MAX_ERROR_BODY_BYTES).read_to_end(&mut bytes);
        self.declared_encoding().unwrap_or(UTF_8).decode(&bytes).0.into_owned()
    }

    /// Converts a response with an unexpected status into a failure.
    pub fn refusal(mut self) -> Failure {
        let body = self.error_body();
        self.refusal_with(&body)
    }

    pub fn refusal_with(&self, body: &str) -> Failure {
        let json = serde_json::from_str::<Json>(body).unwrap_or_default();
        let asked = self.retry_after();
        let words = error_message(&json).unwrap_or(body);
        let (retry, harm) = match self.status() {
            429 if is_out_of_credit(&json, words) => (Retry::Useless, SideEffect::None),
            408 | 425 | 429 => (Retry::Helps(asked), SideEffect::None),
            503 if asked.is_some() => (Retry::Helps(asked), SideEffect::None),
            // A gateway got no response from the server, so the request may or may not have taken effect.
            502 | 504 | 520 | 524 => (Retry::Helps(asked), SideEffect::Unknown),
            status if status < 500 || matches!(status, 501 | 505) => (Retry::Useless, SideEffect::Partial),
            _ => (Retry::Helps(asked), SideEffect::Partial),
        };
        // The title of an error page often only repeats the status.
        let words = Some(body_in_brief(words)).filter(|words| !self.summary().ends_with(words)).unwrap_or_default();
        let wait = asked.map(|asked| format!(", and asks for a wait of {}", text::duration(asked.as_millis() as u64)));
        let colon = if words.is_empty() { "" } else { ": " };
        Failure { cause: format!("{}{}{colon}{words}", self.summary(), wait.unwrap_or_default()), retry, harm }
    }

    /// Parses `Retry-After`: a number of seconds, or a date, which is compared with the server's `Date` header.
    fn retry_after(&self) -> Option<Duration> {
        let parser = DateTimeParser::new().relaxed_weekday(true);
        let date = |text: String| parser.parse_timestamp(text).ok();
        let text = self.header("retry-after")?;
        let seconds = text.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0).or_else(|| {
            let now = self.header("date").and_then(date).unwrap_or_else(Timestamp::now);
            Some(date(text)?.duration_since(now).as_secs_f64().max(0.0))
        });
        seconds.and_then(crate::protocol::wait)
    }
}
