//! Derives the answer format from an output and its schema, and converts the model's answer into the output file.

use mdos_ledger::WorkPath;
use mdos_workspace::schema::{Compiled, SchemaError};
use serde_json::{Map, Value as Json, json};

use crate::built_in::Wanted;
use crate::built_in::task::with_newline;
use crate::failure::Failure;

pub struct Form {
    path: WorkPath,
    shape: Shape,
    schema: Option<(Json, Compiled)>,
}

/// How the answer is structured. Structured output must be one object, so other values are wrapped in one.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Text,
    Json,
    /// Any JSON value, wrapped as `{"value": …}`.
    Wrapped,
    /// JSON lines, wrapped as `{"items": […]}`.
    Lines,
    /// A Markdown note, as `{"front_matter": …, "body": …}`.
    Note,
}

/// Why an answer cannot become the output. The model is told this, so that it can try again.
#[derive(Debug, thiserror::Error)]
pub enum UnfitAnswer {
    #[error("it is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("it is not one JSON value")]
    NotOneValue,
    #[error("it needs an object as `front_matter`, and text as `body`")]
    NotANote,
    #[error(transparent)]
    Schema(#[from] SchemaError),
}

impl Form {
    pub fn of(output: &Wanted) -> Result<Self, Failure> {
        let schema =
            output.schema.as_ref().map(|schema| schema.compile().map(|compiled| (schema.json().clone(), compiled)));
        let schema = schema.transpose().map_err(Failure::permanent)?;
        let shape = match (&*output.ending(), &schema) {
            ("ndjson" | "jsonl", _) => Shape::Lines,
            ("md" | "markdown", Some(_)) => Shape::Note,
            ("json", None) => Shape::Json,
            (_, None) => Shape::Text,
            (_, Some((schema, _))) if schema.as_object().is_some_and(|top| is_of_type(top, "object")) => Shape::Json,
            _ => Shape::Wrapped,
        };
        Ok(Self { path: output.path.clone(), shape, schema })
    }

    /// The schema of the answer.
    pub fn schema(&self) -> Option<Json> {
        let mut inner = self.schema.as_ref()?.0.clone();
        let mut take = |key: &'static str| Some((key, inner.as_object_mut()?.remove(key)?));
        // `$ref` paths start at the root of the schema, so the definitions move to the outer schema.
        let _ = [take("$schema"), take("$id")];
        let shared = [take("$defs"), take("definitions")];
        let closed = |properties: Json| {
            let required: Vec<_> = properties.as_object().into_iter().flat_map(Map::keys).collect();
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
        };
        let mut outer = match self.shape {
            Shape::Text | Shape::Json => inner,
            Shape::Wrapped => closed(json!({"value": inner})),
            Shape::Lines => closed(json!({"items": {"type": "array", "items": inner}})),
            Shape::Note => closed(json!({"front_matter": inner, "body": {"type": "string"}})),
        };
        shared.into_iter().flatten().for_each(|(key, definitions)| outer[key] = definitions);
        Some(outer)
    }

    /// Format instructions to append to the prompt. Not every server shows the model the schema that it enforces.
    pub fn instruction(&self) -> String {
        match (self.schema(), self.shape) {
            (Some(schema), _) => {
                format!("\n\nAnswer with one JSON object alone, which fits this JSON Schema:\n{schema}")
            }
            (None, Shape::Lines) => "\n\nAnswer with JSON alone, one value on each line.".to_owned(),
            (None, Shape::Json) => "\n\nAnswer with JSON alone.".to_owned(),
            (None, _) => String::new(),
        }
    }

    /// The content of the output, or what is wrong with the answer.
    pub fn file(&self, answer: &str) -> Result<String, UnfitAnswer> {
        if self.shape == Shape::Text {
            // In a note, a fence round anything but Markdown is part of the text.
            let is_note = mdos_workspace::scan::is_note(self.path.as_ref());
            let inside = answer.strip_prefix("```").and_then(|rest| rest.strip_suffix("\n```")?.split_once('\n'));
            let is_wrapping =
                |(info, text): &(&str, &str)| matches!(*info, "md" | "markdown") || !is_note && !text.contains("```");
            return Ok(with_newline(inside.filter(is_wrapping).map_or(answer, |(_, text)| text).to_owned()));
        }
        let answer = unfenced(answer);
        // If the server enforces no schema, the model may answer with the note itself, without the JSON wrapper.
        if self.shape == Shape::Note && answer.starts_with("---") {
            return self.checked(with_newline(answer.to_owned()));
        }
        let values = serde_json::Deserializer::from_str(answer).into_iter().collect::<Result<Vec<Json>, _>>();
        let values = values?;
        let inside = |value: &Json, key| value.as_object().filter(|all| all.len() == 1)?.get(key).cloned();
        self.checked(match (self.shape, &values[..]) {
            (Shape::Lines, values) => {
                let listed = if let [only] = values { inside(only, "items").or(Some(only.clone())) } else { None };
                listed
                    .as_ref()
                    .and_then(Json::as_array)
                    .map_or(values, Vec::as_slice)
                    .iter()
                    .map(|line| format!("{line}\n"))
                    .collect()
            }
            (Shape::Json, [_]) => format!("{answer}\n"),
            (Shape::Wrapped, [only]) => format!("{:#}\n", inside(only, "value").as_ref().unwrap_or(only)),
            (Shape::Note, [only]) => note(only).ok_or(UnfitAnswer::NotANote)?,
            _ => return Err(UnfitAnswer::NotOneValue),
        })
    }

    fn checked(&self, file: String) -> Result<String, UnfitAnswer> {
        let checked = self.schema.as_ref().map(|(_, schema)| schema.check_file(self.path.as_ref(), file.as_bytes()));
        checked.transpose()?;
        Ok(file)
    }
}

/// Builds a note from `front_matter` and `body`. Values are written as JSON, which is YAML and keeps strings quoted.
fn note(answer: &Json) -> Option<String> {
    let key = |name: &String| match name.chars().all(|c| c.is_alphanumeric() || c == '_') && !name.is_empty() {
        true => name.clone(),
        false => json!(name).to_string(),
    };
    let lines = answer["front_matter"].as_object()?.iter().map(|(name, value)| format!("{}: {value}\n", key(name)));
    Some(format!("---\n{}---\n{}", lines.collect::<String>(), with_newline(answer["body"].as_str()?.to_owned())))
}

/// Models put a code fence round their JSON, and often a sentence before it.
fn unfenced(answer: &str) -> &str {
    let answer = answer.trim();
    let fenced = || Some(answer.split_once("```")?.1.split_once('\n')?.1.rsplit_once("```")?.0.trim());
    if answer.starts_with(['{', '[', '"', '-']) { answer } else { fenced().unwrap_or(answer) }
}

pub fn is_of_type(part: &Map<String, Json>, name: &str) -> bool {
    match part.get("type") {
        Some(Json::Array(names)) => names.contains(&json!(name)),
        Some(only) => only == name,
        None => name == "object" && (part.contains_key("properties") || part.contains_key("required")),
    }
}

/// Whether `holds` is true of `schema` and of every subschema.
pub fn all_parts(schema: &mut Json, holds: &mut dyn FnMut(&mut Map<String, Json>) -> bool) -> bool {
    let Some(part) = schema.as_object_mut() else { return false };
    holds(part)
        && part.iter_mut().all(|(key, value)| match (key.as_str(), value) {
            ("properties" | "$defs" | "definitions", Json::Object(all)) => {
                all.values_mut().all(|one| all_parts(one, holds))
            }
            ("anyOf" | "allOf", Json::Array(all)) => all.iter_mut().all(|one| all_parts(one, holds)),
            ("items", one) => all_parts(one, holds),
            _ => true,
        })
}
