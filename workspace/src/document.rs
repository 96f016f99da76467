//! Reads an input for a template or a prompt, however it was saved.

use std::path::Path;

use serde_json::Value as Json;

use crate::source::{Source, lossy};
use crate::{note, yaml};

/// `None` if it is not text.
pub fn text(bytes: &[u8]) -> Option<String> {
    Some(lossy(bytes).0).filter(|text| !text.contains('\0'))
}

/// What a file holds, by its ending, and for a note the text after its front matter. An error names file and line.
pub fn parse<'a>(name: &str, text: &'a str) -> Result<(Json, &'a str), String> {
    let explain = |fault| match Source::decode(name, text.as_bytes()) {
        Ok(source) => source.explain(fault).to_string(),
        Err(diagnostic) => diagnostic.to_string(),
    };
    let json = |(before, part): (usize, &str)| {
        let place = |error: &serde_json::Error| format!("{name}:{}", before + error.line());
        serde_json::from_str::<Json>(part).map_err(|error| format!("{}: this is not JSON: {error}", place(&error)))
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
