//! Template text that keeps values and secrets apart from the literal parts, so that each can be encoded for the place
//! where it is used.

use std::collections::BTreeMap;

use mdos_ledger::event::Param;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::UrlError;
use crate::diagnostic::Fault;
use crate::intent::{FillError, Values, expand, is_variable_name};
use crate::yaml::{Node, Value};

/// All but what RFC 3986 calls unreserved.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Leaves `/`, `:` and `@` unescaped. Secrets come from the owner, and a webhook secret often spans several path
/// segments.
const RESERVED_IN_SECRET_PATH: &AsciiSet = &RESERVED.remove(b'/').remove(b':').remove(b'@');

pub type Secrets = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Text(Vec<Piece>);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Piece {
    Written(String),
    /// The name of a placeholder that is not filled in yet.
    Open(String),
    Value(Param),
    /// The name of a secret. Its value is filled in only inside the sandbox.
    Secret(String),
}

/// Which kinds of placeholder a text may contain.
#[derive(Clone, Copy, PartialEq)]
pub enum Placeholders {
    Nothing,
    Values,
    Secrets,
    Both,
}

pub fn percent_encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Reads a text that may contain no placeholder.
pub fn fixed(node: &Node) -> Result<String, Fault> {
    Text::read(node, Placeholders::Nothing).map(|text| text.opening().to_owned())
}

impl Text {
    pub fn read(node: &Node, takes: Placeholders) -> Result<Self, Fault> {
        // The YAML parser reports a missing value as `~` with an empty span.
        let written = if node.span.is_empty() { "" } else { node.verbatim()? };
        let mut names = Vec::new();
        let mark = |name: &str| {
            names.push(name.to_owned());
            Ok("\0".to_owned())
        };
        let literal = "write `$${` for the characters themselves";
        let marked = expand(written, mark).map_err(|cause| node.fault(cause, literal))?;
        let mut pieces = Vec::new();
        let mut names = names.into_iter();
        for part in marked.split('\0') {
            pieces.extend((!part.is_empty()).then(|| Piece::Written(part.to_owned())));
            let Some(name) = names.next() else { break };
            pieces.push(match (name.strip_prefix("secrets."), takes) {
                (Some(secret), Placeholders::Secrets | Placeholders::Both) if is_variable_name(secret) => {
                    Piece::Secret(secret.into())
                }
                (None, Placeholders::Values | Placeholders::Both) => Piece::Open(name),
                (None, Placeholders::Secrets) => {
                    let fix = "only `${secrets.NAME}` is";
                    return Err(node.fault(format!("`${{{name}}}` is not filled in here"), fix));
                }
                _ => return Err(node.fault(format!("`${{{name}}}` is not filled in here"), literal)),
            });
        }
        Ok(Self(pieces))
    }

    /// Each key of a map, with its text.
    pub fn read_map(node: &Node, takes: Placeholders) -> Result<Vec<(String, Self)>, Fault> {
        let mut all = Vec::new();
        for (key, value) in node.pairs()? {
            all.extend(value.each(|one| Ok((key.name.clone(), Self::read(one, takes)?)))?);
        }
        Ok(all)
    }

    pub(super) fn fill(&mut self, values: &Values) -> Result<(), FillError> {
        for piece in &mut self.0 {
            if let Piece::Open(name) = piece {
                *piece = Piece::Value(values.typed(name)?);
            }
        }
        Ok(())
    }

    /// What is written before the first value or secret.
    pub fn opening(&self) -> &str {
        if let Some(Piece::Written(text)) = self.0.first() { text } else { "" }
    }

    pub fn is_fixed(&self) -> bool {
        self.0.iter().all(|piece| matches!(piece, Piece::Written(_)))
    }

    pub(super) fn is_filled(&self) -> bool {
        !self.0.iter().any(|piece| matches!(piece, Piece::Open(_)))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter_map(|piece| if let Piece::Secret(name) = piece { Some(name) } else { None })
    }

    pub fn has_secret(&self) -> bool {
        self.secrets().next().is_some()
    }

    /// The text, with each value and secret passed through `encode`.
    pub fn encoded(&self, secrets: &Secrets, encode: impl Fn(&str) -> String) -> String {
        let part = |piece: &Piece| match piece {
            Piece::Written(text) => text.clone(),
            Piece::Open(_) => String::new(),
            Piece::Value(value) => encode(&value.to_string()),
            Piece::Secret(name) => encode(secrets.get(name).map_or("", String::as_str)),
        };
        self.0.iter().map(part).collect()
    }

    pub fn plain(&self, secrets: &Secrets) -> String {
        self.encoded(secrets, str::to_owned)
    }

    /// The text as a URL, up to the first piece that is not known, and whether that is the whole text. A value at the
    /// very start is used as is. Any other is percent-encoded, so that it cannot change the URL's structure.
    pub fn url(&self, secrets: &Secrets) -> Result<(String, bool), UrlError> {
        let mut url = String::new();
        for piece in &self.0 {
            let (text, is_secret) = match piece {
                Piece::Written(text) => {
                    url += text;
                    continue;
                }
                Piece::Value(value) => (value.to_string(), false),
                Piece::Secret(name) if secrets.contains_key(name) => (secrets[name].clone(), true),
                _ => return Ok((url, false)),
            };
            let in_path = url.split_once("://").is_some_and(|(_, rest)| rest.contains('/') && !rest.contains('?'));
            url += &match (in_path, is_secret) {
                _ if url.is_empty() => text.trim().to_owned(),
                (true, true) => utf8_percent_encode(&text, RESERVED_IN_SECRET_PATH).to_string(),
                (true, false) if matches!(&*text, "" | "." | "..") => {
                    return Err(UrlError::NotAPathPart(text));
                }
                _ => percent_encoded(&text),
            };
        }
        Ok((url, true))
    }
}

/// JSON whose strings may contain placeholders.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Data {
    Plain(Json),
    Text(Text),
    List(Vec<Data>),
    Map(Vec<(String, Data)>),
}

impl Data {
    pub fn read(node: &Node, takes: Placeholders) -> Result<Self, Fault> {
        Ok(match &node.value {
            Value::List(items) => {
                Self::List(items.iter().map(|item| Self::read(item, takes)).collect::<Result<_, _>>()?)
            }
            Value::Map(pairs) => {
                let pairs = pairs.iter().map(|(key, value)| Ok((key.name.clone(), Self::read(value, takes)?)));
                Self::Map(pairs.collect::<Result<_, _>>()?)
            }
            Value::Scalar { .. } => match node.to_json() {
                Json::String(_) => Self::Text(Text::read(node, takes)?),
                other => Self::Plain(other),
            },
        })
    }

    pub fn texts(&mut self) -> Vec<&mut Text> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Text(text) => vec![text],
            Self::List(items) => items.iter_mut().flat_map(Self::texts).collect(),
            Self::Map(pairs) => pairs.iter_mut().flat_map(|(_, value)| value.texts()).collect(),
        }
    }

    pub fn has_secret(&self) -> bool {
        self.clone().texts().iter().any(|text| text.has_secret())
    }

    /// The filled-in JSON. A string that is just one parameter takes that parameter's type.
    pub fn json(&self, secrets: &Secrets) -> Json {
        match self {
            Self::Plain(json) => json.clone(),
            Self::Text(text) => match &text.0[..] {
                [Piece::Value(value)] => serde_json::json!(value),
                _ => text.plain(secrets).into(),
            },
            Self::List(items) => items.iter().map(|item| item.json(secrets)).collect(),
            Self::Map(pairs) => pairs.iter().map(|(key, value)| (key.clone(), value.json(secrets))).collect(),
        }
    }
}
