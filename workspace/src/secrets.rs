//! `secrets` in the settings: where each comes from. No value is ever written there.

use std::collections::BTreeMap;

use crate::diagnostic::{Fault, fault};
use crate::fields::{Fields, Keys};
use crate::intent::is_variable_name;
use crate::yaml::{Node, Value};

#[derive(Clone, Debug)]
pub enum Secret {
    Env(String),
    File(String),
    Command(Vec<String>),
}

pub(crate) fn read(node: &Node) -> Result<BTreeMap<String, Secret>, Fault> {
    let mut secrets = BTreeMap::new();
    for (key, value) in node.pairs()? {
        let name = key.name.as_str();
        if !is_variable_name(name) || name.starts_with("MDOS_") || matches!(name, "HOME" | "TMPDIR" | "PATH") {
            return Err(fault(
                &key.span,
                "a secret cannot have this name",
                "use letters, digits and `_`, and no name that mdos sets",
            ));
        }
        secrets.insert(name.to_owned(), source(value)?);
    }
    Ok(secrets)
}

pub(crate) fn source(value: &Node) -> Result<Secret, Fault> {
    let fix = "give one of `{env: NAME}`, `{file: PATH}` and `{command: [PROGRAM, …]}`";
    if !matches!(value.value, Value::Map(_)) {
        return Err(value.fault("a secret's value does not belong in this file", fix).private());
    }
    let fields = Fields::of(value, &Keys { known: &["env", "file", "command"] })?;
    let text = |key| fields.read(key, |node| node.text().map(str::to_owned));
    let command = fields.read("command", command)?.filter(|words| !words.is_empty()).map(Secret::Command);
    let mut sources = [text("env")?.map(Secret::Env), text("file")?.map(Secret::File), command].into_iter().flatten();
    match (sources.next(), sources.next()) {
        (Some(secret), None) => Ok(secret),
        _ => Err(value.fault("a secret has one source", fix)),
    }
}

/// A list of words, or one line for `sh`.
pub(crate) fn command(node: &Node) -> Result<Vec<String>, Fault> {
    match node.value {
        Value::Scalar { .. } => Ok(vec!["sh".to_owned(), "-c".to_owned(), node.text()?.to_owned()]),
        _ => node.each(|word| word.verbatim().map(str::to_owned)),
    }
}

impl Secret {
    pub fn file(&self) -> Option<&String> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}
