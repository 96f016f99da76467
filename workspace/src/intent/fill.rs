//! Fills `${…}` into the paths and settings of a contract. A value is only ever data: it cannot escape its path
//! segment, widen a glob, or be substituted into a script.

use jiff::civil::Date;
use mdos_ledger::WorkPath;
use mdos_ledger::event::{Param, Params, When};
use mdos_ledger::occasion::Facts;
use mdos_ledger::text::clip;
use serde_json::Value as Json;

use super::{BindError, Contract, Intent, is_variable_name};
use crate::built_in::UrlError;
use crate::diagnostic::{ValueError, suggest};
use crate::glob::{Glob, GlobError, escape};
use crate::schema::SchemaError;

/// The values that one operation fills in, and passes to its blocks as environment variables.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Values {
    pub date: Date,
    pub slot: Option<String>,
    pub item: Option<WorkPath>,
    pub params: Params,
    /// The event that triggered the run, if the intent runs as a handler.
    pub facts: Option<Box<Facts>>,
}

/// Why the values of a run cannot be filled into a contract.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FillError {
    #[error(transparent)]
    Params(#[from] BindError),
    #[error("a `${{` is never closed")]
    Unclosed,
    #[error("`${{{0}}}` has no value in this run")]
    NoValue(String),
    #[error(
        "`{value}` cannot be part of a path: `${{{name}}}` must not be empty, start with `.` or `~`, or have a slash"
    )]
    NotAPathPart { name: String, value: String },
    #[error("{0}")]
    Path(&'static str),
    #[error(transparent)]
    Glob(#[from] GlobError),
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error("`with` does not suit `{connector}`: {cause}")]
    Settings { connector: String, cause: SchemaError },
}

/// Replaces each `${name}`. `$${` stands for a literal `${`.
pub(crate) fn expand(
    text: &str,
    mut value: impl FnMut(&str) -> Result<String, FillError>,
) -> Result<String, FillError> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        filled += before;
        rest = if before.ends_with('$') {
            filled.push('{');
            after
        } else {
            let (name, after) = after.split_once('}').ok_or(FillError::Unclosed)?;
            filled += &value(name)?;
            after
        };
    }
    Ok(filled + rest)
}

/// Checks that each placeholder in `text` will have a value.
pub(super) fn check(text: &str, contract: &Contract, is_built_in_with: bool) -> Result<(), ValueError> {
    let mut known: Vec<_> = contract.params.names().iter().map(|name| format!("params.{name}")).collect();
    known.push("date".into());
    known.extend((contract.timing.when == When::Schedule).then(|| "slot".into()));
    known.extend((contract.timing.when == When::Each).then(|| "item".into()));
    let facts = ["event", "intent", "source", "operation", "state", "reason"].map(|name| format!("event.{name}"));
    known.extend(facts.into_iter().filter(|_| is_built_in_with));
    let checked = expand(text, |name| {
        let is_known = known.iter().any(|known| known == name) || is_built_in_with && name.starts_with("secrets.");
        if is_known { Ok(String::new()) } else { Err(FillError::NoValue(name.to_owned())) }
    });
    match checked {
        Ok(_) => Ok(()),
        Err(FillError::NoValue(name)) => {
            let fix = match is_built_in_with && is_variable_name(&name) && name.to_uppercase() == name {
                true => format!("for a secret, write `${{secrets.{name}}}`"),
                false => suggest(&name, &known.iter().map(String::as_str).collect::<Vec<_>>()),
            };
            Err(ValueError::new(format!("`${{{name}}}` has no value in this intent"), fix))
        }
        Err(error) => Err(ValueError::new(error, "close it with `}`, or write `$${` for the characters themselves")),
    }
}

/// A glob for every path that `template` can become.
pub fn any_filling(template: &WorkPath) -> Option<Glob> {
    let marked = expand(template.as_str(), |_| Ok("\0".into())).ok()?;
    Glob::new(&escape(&marked).replace('\0', "*")).ok()
}

impl Values {
    /// For a run that has no slot, file or parameters.
    pub fn on(date: Date) -> Self {
        Self { date, slot: None, item: None, params: Params::new(), facts: None }
    }

    pub(crate) fn typed(&self, name: &str) -> Result<Param, FillError> {
        let value = match name {
            "date" => Some(Param::Text(self.date.to_string())),
            "slot" => self.slot.clone().map(Param::Text),
            "item" => self.item.as_ref().map(|item| Param::Text(item.to_string())),
            _ if name.starts_with("event.") => self.facts.as_ref().map(|facts| {
                Param::Text(serde_json::json!(facts)[&name["event.".len()..]].as_str().unwrap_or_default().to_owned())
            }),
            _ => name.strip_prefix("params.").and_then(|name| self.params.get(name)).cloned(),
        };
        value.ok_or_else(|| FillError::NoValue(name.to_owned()))
    }

    fn get(&self, name: &str) -> Result<String, FillError> {
        self.typed(name).map(|value| value.to_string())
    }

    /// The value of `name`, for use in a path. An unsafe value is refused rather than escaped, since the job must be
    /// able to build the same path from its environment variable.
    fn in_path(&self, name: &str) -> Result<String, FillError> {
        let value = self.get(name)?;
        let is_unsafe = value.is_empty()
            || value.starts_with(['.', '~'])
            || value.contains(['/', '\\'])
            || value.contains(char::is_control);
        if is_unsafe && name != "item" {
            return Err(FillError::NotAPathPart { name: name.to_owned(), value: clip(&value, 64) });
        }
        Ok(value)
    }

    pub(crate) fn path(&self, path: &mut WorkPath) -> Result<(), FillError> {
        *path = WorkPath::new(expand(path.as_str(), |name| self.in_path(name))?).map_err(FillError::Path)?;
        Ok(())
    }

    fn glob(&self, glob: &mut Glob) -> Result<(), FillError> {
        if glob.as_str().contains("${") {
            *glob = Glob::new(&expand(glob.as_str(), |name| self.in_path(name).map(|value| escape(&value)))?)?;
        }
        Ok(())
    }

    fn json(&self, json: &mut Json) -> Result<(), FillError> {
        match json {
            Json::String(text) => expand(text, |name| self.get(name)).map(|filled| *text = filled),
            Json::Array(items) => items.iter_mut().try_for_each(|item| self.json(item)),
            Json::Object(map) => map.values_mut().try_for_each(|value| self.json(value)),
            _ => Ok(()),
        }
    }
}

impl Contract {
    /// Each text that has something to fill in, with the key that it is under.
    pub fn templates(&self) -> Vec<(&'static str, String)> {
        let inputs = self
            .inputs
            .include
            .iter()
            .chain(&self.inputs.exclude)
            .chain(self.inputs.edges.iter().flat_map(|edge| &edge.path));
        let mut texts: Vec<_> = inputs.map(|glob| ("inputs", glob.as_str().to_owned())).collect();
        texts.extend(self.outputs.iter().map(|output| ("outputs", output.path.to_string())));
        texts.extend(self.needs.read.iter().chain(&self.needs.write).map(|path| ("needs", path.clone())));
        texts.extend(self.timing.move_to.iter().map(|path| ("move_to", path.to_string())));
        texts.extend(self.with.iter().map(|with| ("with", serde_json::json!(with).to_string())));
        texts.extend(self.context.iter().flat_map(|settings| &settings.query).map(|query| ("context", query.clone())));
        texts.retain(|(_, text)| text.contains("${"));
        texts
    }
}

impl Intent {
    /// The intent with one operation's values filled in. Its digests remain those of the unfilled intent.
    pub fn filled(&self, values: &Values) -> Result<Self, FillError> {
        let mut intent = self.clone();
        let Contract { inputs, outputs, needs, timing, with, context, .. } = &mut intent.contract;
        let edges = inputs.edges.iter_mut().flat_map(|edge| &mut edge.path);
        inputs.include.iter_mut().chain(&mut inputs.exclude).chain(edges).try_for_each(|glob| values.glob(glob))?;
        outputs
            .iter_mut()
            .map(|output| &mut output.path)
            .chain(&mut timing.move_to)
            .try_for_each(|path| values.path(path))?;
        for path in needs.read.iter_mut().chain(&mut needs.write) {
            *path = expand(path, |name| values.in_path(name))?;
        }
        for query in context.iter_mut().flat_map(|settings| &mut settings.query) {
            *query = expand(query, |name| values.get(name))?;
        }
        if let Some(built_in) = &mut intent.built_in {
            built_in.fill(values)?;
            intent.manifest = Some(built_in.full_manifest(needs)?);
            return Ok(intent);
        }
        with.iter_mut().flat_map(|with| with.values_mut()).try_for_each(|value| values.json(value))?;
        if let Some(schema) = self.manifest.as_ref().and_then(|manifest| manifest.with.as_ref()) {
            let checked = schema.compile().and_then(|schema| schema.check(&with.clone().unwrap_or_default().into()));
            checked.map_err(|cause| FillError::Settings { connector: self.contract.connector.clone(), cause })?;
        }
        Ok(intent)
    }
}
