//! `connector: http`

use std::fs::{self, File};
use std::path::Path;

use super::{Body, Http};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use encoding_rs::{Encoding, UTF_8};
use mdos_ledger::{disk, text};
use mdos_workspace::built_in::{Address, Secrets, Text, UrlError, percent_encoded};
use mdos_workspace::document::media_type;

use crate::built_in::task::{Work, ending, locate, read};
use crate::built_in::{Ended, Findings};
use crate::failure::{Failure, SideEffect};
use crate::web::{self, HttpRequest, Payload, Risk};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
/// Like every kind of JSON, files with these endings are read as UTF-8, and have no way to declare another encoding.
const UTF_8_ENDINGS: [&str; 4] = ["md", "markdown", "yaml", "yml"];
const MAX_BUNDLE_BYTES: u64 = 4 << 20;

pub(super) fn run(with: &Http, work: &Work, findings: &mut Findings) -> Ended {
    let tls = match &with.ca {
        Some(path) => web::trust(&read(path, MAX_BUNDLE_BYTES)?)
            .ok_or_else(|| Failure::permanent(format!("`{path}` holds no certificate in PEM form")))?,
        None => web::system_trust(),
    };
    let allowed = &work.task.allowed;
    let expects = |status| with.expect.iter().any(|range| range.contains(&status));
    let (max_bytes, limit) = match allowed.output_bytes {
        Some(bytes) if bytes < with.max_bytes => (bytes, "`budget.output`"),
        _ => (with.max_bytes, "`max_size`"),
    };
    let client = work.client(tls, allowed.calls)?;
    let ended = client.exchange(request(with, work)?, &expects, |mut answer| {
        findings.is_idle = answer.status() == 304;
        let Some(output) = work.task.outputs.first().filter(|_| !findings.is_idle) else {
            return Ok(Some(answer.summary()));
        };
        // Download to a temporary file, since the output may also be the request body of a retry.
        let draft = std::env::temp_dir().join("answer");
        let bytes = answer.copy(&mut File::create(&draft)?, max_bytes, limit)?;
        let has_all = answer.status() != 206 || with.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("range"));
        let owes_json = output.ending() == "json" && output.schema.is_none() && answer.status() < 300 && bytes > 0;
        let is_text =
            (UTF_8_ENDINGS.contains(&&*output.ending()) || output.ending().contains("json")) && answer.status() != 206;
        let flaw = match answer.declared_encoding().filter(|encoding| is_text && *encoding != UTF_8) {
            _ if !has_all => Some("is only a part".to_owned()),
            None if !owes_json => None,
            declared => convert_to_utf_8(&draft, declared.unwrap_or(UTF_8), owes_json)?,
        };
        if let Some(flaw) = flaw {
            return Err(
                Failure::permanent(format!("{}, with a body that {flaw}", answer.summary())).with(SideEffect::Partial)
            );
        }
        let placed =
            fs::rename(draft, &output.path).map_err(|error| disk::failed("write", output.path.as_ref(), &error));
        placed.map_err(|error| Failure::from(error).with(SideEffect::Partial))?;
        Ok(Some(format!("{}, with {}", answer.summary(), text::size(bytes))))
    });
    // Report `calls` only if it is budgeted. A run that reports usage is always recorded, even an idle poll.
    findings.count("calls", allowed.calls.map(|_| client.calls.get()));
    ended
}

/// Rewrites the file as UTF-8. Returns what is wrong with its text, if anything is.
fn convert_to_utf_8(path: &Path, declared: &'static Encoding, owes_json: bool) -> std::io::Result<Option<String>> {
    let bytes = fs::read(path)?;
    // Many servers label everything ISO-8859-1, and converting their UTF-8 would garble it.
    let declared = if declared.is_single_byte() && str::from_utf8(&bytes).is_ok() { UTF_8 } else { declared };
    let (text, encoding, is_malformed) = declared.decode(&bytes);
    if is_malformed {
        return Ok(Some(format!(
            "is not valid {}; to keep its bytes, give the output an ending such as `.txt`",
            encoding.name()
        )));
    } else if owes_json && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_err() {
        return Ok(Some("is not JSON".to_owned()));
    } else if encoding != UTF_8 {
        fs::write(path, text.as_bytes())?;
    }
    Ok(None)
}

pub(in crate::built_in) fn address(url: &Text, secrets: &Secrets) -> Result<Address, Failure> {
    let (url, _) = url.url(secrets).map_err(Failure::permanent)?;
    Address::parse(&url).map_err(|cause| Failure::permanent(UrlError::Invalid(cause)))
}

pub(in crate::built_in) fn named(pairs: &[(String, Text)], secrets: &Secrets) -> Vec<(String, String)> {
    pairs.iter().map(|(name, value)| (name.clone(), value.plain(secrets))).collect()
}

fn form(pairs: &[(String, Text)], secrets: &Secrets) -> String {
    let field = |(name, value): (String, String)| format!("{}={}", percent_encoded(&name), percent_encoded(&value));
    named(pairs, secrets).into_iter().map(field).collect::<Vec<_>>().join("&")
}

fn request(with: &Http, work: &Work) -> Result<HttpRequest, Failure> {
    let secrets = &work.secrets;
    let mut address = address(&with.url, secrets)?;
    if !with.query.is_empty() {
        address.target +=
            &format!("{}{}", if address.target.contains('?') { '&' } else { '?' }, form(&with.query, secrets));
    }
    let mut request = HttpRequest {
        method: with.method.clone(),
        address,
        headers: named(&with.headers, secrets),
        body: None,
        has_secret_body: with.body.as_ref().is_some_and(Body::has_secret),
        risk: match (with.is_safe(), work.task.is_repeatable) {
            (true, _) => Risk::None,
            (false, true) => Risk::Idempotent,
            (false, false) => Risk::Once,
        },
        timeout: Some(with.timeout),
        retries: with.retries,
        redirects: with.redirects,
    };
    request.offer("Idempotency-Key", &work.task.idempotency_key);
    if let Some((user, password)) = &with.basic_auth {
        let both = format!("{}:{}", user.plain(secrets), password.plain(secrets));
        request.offer("Authorization", format!("Basic {}", STANDARD.encode(both)));
    }
    let (content_type, text) = match &with.body {
        None => return Ok(request),
        Some(Body::File(file)) => {
            let path = locate(file)?;
            request.offer("Content-Type", media_type(&ending(&path)));
            return Ok(HttpRequest { body: Some(Payload::File(path)), ..request });
        }
        Some(Body::Json(data)) => (JSON, data.json(secrets).to_string()),
        Some(Body::Form(fields)) => (FORM, form(fields, secrets)),
        Some(Body::Text(text)) => {
            let is_json = text.opening().trim_start().starts_with('{')
                || serde_json::from_str::<Vec<serde_json::Value>>(&text.encoded(secrets, |_| "0".into())).is_ok();
            let usual = if is_json { JSON } else { media_type("txt") };
            let declared = request.header("content-type").unwrap_or(usual).to_lowercase();
            (usual, text.encoded(secrets, |value| escaped(value, &declared)))
        }
    };
    request.offer("Content-Type", content_type);
    Ok(HttpRequest { body: Some(Payload::Bytes(text.into_bytes())), ..request })
}

/// Escapes `value` for a body of `content_type`, so that it cannot change the body's structure.
fn escaped(value: &str, content_type: &str) -> String {
    if content_type.contains("json") {
        let quoted = serde_json::json!(value).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    } else if content_type.contains("xml") || content_type.contains("html") {
        text::entities(value)
    } else if content_type.contains(FORM) {
        percent_encoded(value)
    } else {
        value.to_owned()
    }
}
