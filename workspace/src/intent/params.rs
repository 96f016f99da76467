//! The typed parameters that a caller passes to an intent.

use std::collections::BTreeMap;

use mdos_ledger::event::{Param, Params};
use mdos_ledger::text::clip;
use mdos_ledger::words;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::Phrases;
use crate::diagnostic::{Fault, ValueError, fault, suggest};
use crate::fields::{Fields, Keys, word};
use crate::schema::{Schema, SchemaError};
use crate::yaml::{Node, Value};

/// A value travels in an environment variable, and Linux refuses one over 128 KiB.
const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_PARAMETERS: usize = 100;
pub(crate) const KEYS: Keys =
    Keys { known: &["type", "default", "required", "description", "enum", "pattern", "minimum", "maximum"] };

words! {
    Kind {
        String = "string",
        Integer = "integer",
        Number = "number",
        Boolean = "boolean",
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Parameters(BTreeMap<String, Parameter>);

#[derive(Clone, Debug, Serialize)]
struct Parameter {
    #[serde(rename = "type")]
    kind: Kind,
    required: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<Param>,
    /// `enum`, `pattern`, `minimum` and `maximum`, which mean what they do in JSON Schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    limits: Option<Schema>,
    #[serde(skip)]
    description: Option<String>,
}

/// Why the values that a caller gives do not fit an intent's parameters.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BindError {
    #[error("unknown parameter `{name}`; {suggestion}")]
    Unknown { name: String, suggestion: String },
    #[error("the parameter `{name}` is missing; pass `{name}=…` ({kind})")]
    Missing { name: String, kind: Kind },
    #[error("the parameter `{name}`: {cause}")]
    Invalid { name: String, cause: ParamError },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ParamError {
    #[error("a value is at most 64 KiB long, with no NUL character")]
    NotPassable,
    #[error("`{value}` is not of type {kind}")]
    WrongType { value: String, kind: Kind },
    #[error(transparent)]
    OutOfBounds(#[from] SchemaError),
}

/// A parameter, as a form asks for it.
pub struct Field<'a> {
    pub name: &'a str,
    pub description: Option<&'a str>,
    pub is_required: bool,
    /// The parameter's default, or else its type.
    pub hint: String,
    /// Empty if any value of its type will do.
    pub choices: Vec<String>,
}

impl Parameters {
    /// The definitions of the parameters that a template names, as text to compare.
    pub fn definitions_used_in(&self, template: &str) -> String {
        let used = self.0.iter().filter(|(name, _)| template.contains(&format!("params.{name}")));
        let limits = used.map(|(_, parameter)| (parameter.kind, parameter.limits.as_ref().map(|limits| limits.json())));
        format!("{:?}", limits.collect::<Vec<_>>())
    }

    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        self.0.iter().map(|(name, parameter)| {
            let listed = parameter.limits.as_ref().and_then(|limits| Vec::deserialize(&limits.json()["enum"]).ok());
            let both = || (parameter.kind == Kind::Boolean).then(|| vec![Param::Boolean(true), Param::Boolean(false)]);
            Field {
                name,
                description: parameter.description.as_deref(),
                is_required: parameter.required && parameter.default.is_none(),
                hint: parameter.default.as_ref().map_or(parameter.kind.to_string(), Param::to_string),
                choices: listed.or_else(both).iter().flatten().map(Param::to_string).collect(),
            }
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    /// As a JSON Schema, for a model.
    pub fn schema(&self) -> Json {
        let property = |parameter: &Parameter| {
            let mut schema = parameter.limits.as_ref().map_or_else(|| json!({}), |limits| limits.json().clone());
            schema["type"] = json!(parameter.kind);
            parameter.description.iter().for_each(|text| schema["description"] = json!(text));
            parameter.default.iter().for_each(|value| schema["default"] = json!(value));
            schema
        };
        let properties: Json = self.0.iter().map(|(name, parameter)| (name.clone(), property(parameter))).collect();
        let required = self.0.iter().filter(|(_, parameter)| parameter.required && parameter.default.is_none());
        json!({"type": "object", "properties": properties, "required": required.map(|(name, _)| name).collect::<Vec<_>>()})
    }

    pub fn defaults(&self) -> Params {
        self.0.iter().filter_map(|(name, parameter)| Some((name.clone(), parameter.default.clone()?))).collect()
    }

    /// Gives each value its type, and fills in the defaults.
    pub fn bind(&self, given: &BTreeMap<String, String>) -> Result<Params, BindError> {
        let names = self.names();
        if let Some(name) = given.keys().find(|name| !self.0.contains_key(*name)) {
            return Err(BindError::Unknown { name: clip(name, 64), suggestion: suggest(name, &names) });
        }
        let mut params = Params::new();
        for (name, parameter) in &self.0 {
            params.extend(parameter.bind(name, given.get(name))?.map(|value| (name.clone(), value)));
        }
        Ok(params)
    }

    /// What is wrong with each declared parameter, for a form that marks them all.
    pub fn errors(&self, given: &BTreeMap<String, String>) -> BTreeMap<String, BindError> {
        self.0
            .iter()
            .filter_map(|(name, parameter)| Some((name.clone(), parameter.bind(name, given.get(name)).err()?)))
            .collect()
    }

    /// Adds each undeclared name in the `handles` phrases as a string parameter.
    pub(super) fn adopt(&mut self, handles: &Phrases) -> Result<(), ValueError> {
        let names = handles.names();
        let unused: Vec<_> = self.0.keys().filter(|known| !names.contains_key(known)).cloned().collect();
        for (name, required) in names {
            let clashing = self.0.keys().find(|known| *known != name && known.eq_ignore_ascii_case(name));
            let meant =
                clashing.map(String::as_str).or_else(|| crate::nearest(name, unused.iter().map(String::as_str)));
            if let Some(meant) = meant.filter(|_| !self.0.contains_key(name)) {
                return Err(ValueError::new(
                    format!("there is no parameter `{name}`"),
                    format!("did you mean `{meant}`?"),
                ));
            }
            self.0.entry(name.clone()).or_insert(Parameter {
                kind: Kind::String,
                required,
                default: None,
                limits: None,
                description: None,
            });
            if self.0.len() > MAX_PARAMETERS {
                return Err(ValueError::new("there are more than 100 parameters", "use fewer names"));
            }
        }
        Ok(())
    }

    pub(super) fn read(node: &Node) -> Result<Self, Fault> {
        let mut parameters = BTreeMap::<String, Parameter>::new();
        for (key, value) in node.pairs()? {
            if !super::read::is_variable_name(&key.name) {
                return Err(fault(
                    &key.span,
                    "a parameter's name must be valid as the name of an environment variable",
                    "use letters, digits and `_`",
                ));
            }
            if let Some(other) = parameters.keys().find(|other| other.eq_ignore_ascii_case(&key.name)) {
                return Err(fault(&key.span, format!("this and `{other}` would share one variable"), "rename one"));
            }
            if parameters.len() == MAX_PARAMETERS {
                return Err(fault(&key.span, "there are more than 100 parameters", "pass the rest in an input file"));
            }
            parameters.insert(key.name.clone(), Parameter::read(value)?);
        }
        Ok(Self(parameters))
    }
}

impl Parameter {
    fn bind(&self, name: &str, given: Option<&String>) -> Result<Option<Param>, BindError> {
        match (given, &self.default) {
            (Some(text), _) => {
                self.parse(text).map(Some).map_err(|cause| BindError::Invalid { name: name.to_owned(), cause })
            }
            (None, None) if self.required => Err(BindError::Missing { name: name.to_owned(), kind: self.kind }),
            (None, default) => Ok(default.clone()),
        }
    }

    fn read(node: &Node) -> Result<Self, Fault> {
        let mut parameter = Self { kind: Kind::String, required: true, default: None, limits: None, description: None };
        if matches!(node.value, Value::Scalar { .. }) && !node.is_null() {
            return Ok(Self { kind: node.word(Kind::WORDS)?, ..parameter });
        }
        let fields = Fields::of(node, &KEYS)?;
        parameter.kind = fields.read("type", |node| node.word(Kind::WORDS))?.unwrap_or(Kind::String);
        parameter.description = fields.get("description").and_then(|node| node.text().ok()).map(str::to_owned);
        parameter.required = fields.read("required", Node::boolean)?.unwrap_or(true);
        let value = |parameter: &Self, node: &Node| {
            parameter
                .parse(node.verbatim()?)
                .map_err(|cause| node.fault(cause, "give a value that the parameter allows"))
        };
        let mut limits = serde_json::Map::new();
        if let Some(choices) = fields.read("enum", |node| node.each(|choice| value(&parameter, choice)))? {
            limits.insert("enum".into(), json!(choices));
        }
        let numeric = matches!(parameter.kind, Kind::Integer | Kind::Number);
        for (key, applies) in [("pattern", parameter.kind == Kind::String), ("minimum", numeric), ("maximum", numeric)]
        {
            match fields.get(key) {
                Some(node) if applies => drop(limits.insert(key.into(), node.to_json())),
                Some(node) => {
                    return Err(
                        node.fault(format!("`{key}` does not apply to a {}", parameter.kind), "change the `type`")
                    );
                }
                None => {}
            }
        }
        if !limits.is_empty() {
            let limits = parameter.limits.insert(Schema::new(limits.into()));
            limits
                .compile()
                .map_err(|cause| node.fault(format!("these limits are not valid: {cause}"), "correct them"))?;
        }
        parameter.default = fields.read("default", |node| value(&parameter, node))?;
        Ok(parameter)
    }

    fn parse(&self, text: &str) -> Result<Param, ParamError> {
        if text.len() > MAX_VALUE_BYTES || text.contains('\0') {
            return Err(ParamError::NotPassable);
        }
        let value = match self.kind {
            Kind::String => Some(Param::Text(text.to_owned())),
            Kind::Integer => text.trim().parse::<i64>().ok().map(|number| Param::Number(number.into())),
            Kind::Number => text.trim().parse().ok().map(Param::Number),
            Kind::Boolean => {
                word(text, &[("true", true), ("false", false), ("yes", true), ("no", false)]).ok().map(Param::Boolean)
            }
        };
        let value = value.ok_or_else(|| ParamError::WrongType { value: clip(text, 64), kind: self.kind })?;
        if let Some(limits) = &self.limits {
            limits.compile()?.check(&json!(value))?;
        }
        Ok(value)
    }
}
