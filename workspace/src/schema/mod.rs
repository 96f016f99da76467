//! JSON Schemas (draft 2020-12), and checking an output against one.
//!
//! Without its default features, `jsonschema` fetches no other document.

mod text;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ReferencingError, Validator};
use mdos_ledger::text::clip;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use text::{AsText, Text};

use crate::source::{Source, lossy};
use crate::{note, yaml};

/// The size limit of one JSON document or one NDJSON line, each of which is held in memory.
const MAX_DOCUMENT_BYTES: u64 = 64 << 20;

const KEYWORDS: &str = "type enum const required properties additionalProperties items minItems maxItems uniqueItems \
    minimum maximum minLength maxLength pattern format minProperties maxProperties $ref $defs";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema(Json);

impl Schema {
    pub fn new(schema: Json) -> Self {
        Self(schema)
    }

    pub fn json(&self) -> &Json {
        &self.0
    }

    /// Reads a JSON or YAML file.
    pub(crate) fn load(overlay: &crate::overlay::Overlay, path: &Path, name: &str) -> Result<Self, crate::Diagnostic> {
        let source = Source::read(overlay, path, name)?.require_valid_encoding()?;
        if let Ok(json) = serde_json::from_str(&source.text) {
            return Ok(Self(json));
        }
        let node = yaml::parse(&source.text, 0..source.text.len()).map_err(|fault| source.explain(fault))?;
        Ok(Self(node.to_json()))
    }

    /// A keyword that looks misspelt, and the likely correct one. JSON Schema silently ignores unknown keywords.
    pub fn misspelt_keyword(&self) -> Option<(&str, &'static str)> {
        let mut pending = vec![&self.0];
        while let Some(schema) = pending.pop() {
            for (key, value) in schema.as_object().into_iter().flatten() {
                match crate::nearest(key, KEYWORDS.split(' ')) {
                    Some(meant) if meant != key => return Some((key, meant)),
                    Some("properties" | "$defs") => {
                        pending.extend(value.as_object().into_iter().flat_map(|map| map.values()))
                    }
                    Some("items" | "additionalProperties") => pending.push(value),
                    _ => {}
                }
            }
        }
        None
    }

    /// The first compile costs about 10 ms, so it waits until a schema is new or needed.
    pub fn compile(&self) -> Result<Compiled, SchemaError> {
        if self.0.as_object().is_some_and(|schema| schema.is_empty()) {
            return Err(SchemaError::Empty);
        }
        jsonschema::options_for::<AsText>()
            .with_draft(Draft::Draft202012)
            .build(&self.0)
            .map(Compiled)
            .map_err(|error| describe(&error))
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SchemaError {
    #[error("it is empty, so anything would pass")]
    Empty,
    /// A value breaks the schema, or a schema breaks the rules for schemas. `place` is a JSON pointer.
    #[error("{}{message}", if place.is_empty() { String::new() } else { format!("at {place}: ") })]
    Violation { place: String, message: String },
    #[error("a `$ref` leads outside it, and other documents are not fetched")]
    OtherDocument,
    #[error("a schema can check at most 64 MiB at once")]
    TooLarge,
    #[error("it is not JSON: {0}")]
    NotJson(String),
    #[error("it has no front matter")]
    NoFrontMatter,
    #[error("{0}")]
    Unreadable(String),
    #[error("line {0}: {1}")]
    InLine(usize, Box<Self>),
}

pub struct Compiled(Validator<AsText>);

impl Compiled {
    /// Compiles a third party's schema, in the draft that it names. `None` if it is invalid, or refers to another
    /// document.
    pub fn foreign(schema: &Json) -> Option<Self> {
        jsonschema::options_for::<AsText>().build(schema).ok().map(Self)
    }

    pub fn check(&self, value: &Json) -> Result<(), SchemaError> {
        self.check_json(value.to_string().as_bytes())
    }

    /// Checks each line of an NDJSON file, the front matter of a note, or else the file as JSON.
    pub fn check_file(&self, name: &Path, file: impl Read) -> Result<(), SchemaError> {
        let extension = name.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let by_line = matches!(extension.as_str(), "ndjson" | "jsonl");
        let mut reader = BufReader::new(file);
        for line in 1.. {
            let mut bytes = Vec::new();
            let mut limited = reader.by_ref().take(MAX_DOCUMENT_BYTES + 1);
            let read = if by_line { limited.read_until(b'\n', &mut bytes) } else { limited.read_to_end(&mut bytes) };
            match read.map_err(|error| SchemaError::Unreadable(error.to_string()))? as u64 {
                length if length > MAX_DOCUMENT_BYTES => return Err(SchemaError::TooLarge),
                _ if crate::scan::is_note(name) => return self.check_front_matter(&bytes),
                _ if !by_line => return self.check_json(&bytes),
                0 => break,
                _ if bytes.trim_ascii().is_empty() => {}
                _ => self.check_json(&bytes).map_err(|cause| SchemaError::InLine(line, Box::new(cause)))?,
            }
        }
        Ok(())
    }

    fn check_json(&self, bytes: &[u8]) -> Result<(), SchemaError> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let document = Text::parse(bytes).map_err(|error| SchemaError::NotJson(error.to_string()))?;
        self.0.validate(document).map_err(|error| describe(&error))
    }

    fn check_front_matter(&self, bytes: &[u8]) -> Result<(), SchemaError> {
        let (node, _) = note::split(&lossy(bytes)).map_err(|fault| SchemaError::Unreadable(fault.cause))?;
        self.check(&node.ok_or(SchemaError::NoFrontMatter)?.to_json())
    }
}

fn describe(error: &jsonschema::ValidationError<'_>) -> SchemaError {
    if matches!(error.kind(), ValidationErrorKind::Referencing(ReferencingError::Unretrievable { .. })) {
        return SchemaError::OtherDocument;
    }
    // The offending value is part of the message, and may be the whole document.
    let message = error.to_string();
    let is_long = message.len() > 300 || **error.instance() == text::UNQUOTED;
    let message = if is_long { error.masked().to_string() } else { message };
    SchemaError::Violation { place: clip(error.instance_path().as_str(), 200), message: clip(&message, 300) }
}
