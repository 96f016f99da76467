//! Reads an input for a template or a prompt, however it was saved.

use std::path::Path;

use serde_json::Value as Json;

use crate::source::{Source, lossy};
use crate::{Diagnostic, note, yaml};

/// Decodes `bytes`. `None` if the text has a NUL character.
pub fn text(bytes: &[u8]) -> Option<String> {
    Some(lossy(bytes)).filter(|text| !text.contains('\0'))
}

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("{file}:{line}: this is not JSON: {error}")]
    Json { file: String, line: usize, error: serde_json::Error },
    #[error("{0}")]
    Yaml(Diagnostic),
}

/// Parses a file according to its extension. Returns the data and the text, which for a note is its body.
pub fn parse<'a>(name: &str, text: &'a str) -> Result<(Json, &'a str), ParseError> {
    let explain = |fault| match Source::decode(name, text.as_bytes()) {
        Ok(source) => ParseError::Yaml(source.explain(fault)),
        Err(diagnostic) => ParseError::Yaml(diagnostic),
    };
    let json = |(lines_before, part): (usize, &str)| {
        serde_json::from_str::<Json>(part).map_err(|error| ParseError::Json {
            file: name.to_owned(),
            line: lines_before + error.line(),
            error,
        })
    };
    let data = match &*Path::new(name).extension().unwrap_or_default().to_string_lossy().to_lowercase() {
        "json" => json((0, text))?,
        "ndjson" | "jsonl" => {
            text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()).map(json).collect::<Result<_, _>>()?
        }
        "yaml" | "yml" => yaml::parse(text, 0..text.len()).map_err(explain)?.to_json(),
        "md" | "markdown" => {
            let (front, body) = note::split(text).map_err(explain)?;
            let front = front.map(|node| node.to_json()).filter(|front| !front.is_null());
            return Ok((front.unwrap_or_else(|| serde_json::json!({})), &text[body..]));
        }
        _ => Json::Null,
    };
    Ok((data, text))
}

/// The media type of a file whose name has this ending, in lower case.
pub fn media_type(ending: &str) -> &'static str {
    match ending {
        "json" => "application/json",
        "ndjson" | "jsonl" => "application/x-ndjson",
        "txt" => "text/plain; charset=utf-8",
        "md" => "text/markdown; charset=utf-8",
        "csv" => "text/csv",
        "html" => "text/html",
        "ics" => "text/calendar",
        "xml" => "application/xml",
        "pdf" => "application/pdf",
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        _ => "application/octet-stream",
    }
}
