//! Fetches the secrets of an operation that the gate has let through. No message here holds any part of a value.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use mdos_connectors::Redactor;
use mdos_ledger::disk;
use mdos_workspace::secrets::Secret;

use super::command::{self, CommandError};
use crate::root::Root;

/// The size limit of a secret, which must fit in an environment variable.
const MAX_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Secrets {
    pub values: BTreeMap<String, String>,
    pub redactor: Redactor,
    /// The keys that the gateway uses for the job. They are never given to a process.
    pub model_keys: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("the secret `{name}` cannot be read: {cause}")]
    Unavailable { name: String, cause: SourceError },
    #[error(transparent)]
    Redactor(io::Error),
}

/// Why a variable, a file or a command gives no value.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("${0} is not set for mdos")]
    VariableNotSet(String),
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error("it is not UTF-8 text of at most 64 KiB")]
    NotText,
    #[error("it is empty")]
    Empty,
}

impl Secrets {
    pub fn fetch(root: &Root, names: &[String], model_keys: &[String]) -> Result<Self, SecretError> {
        let values = fetch(root, names)?;
        let redactor = Redactor::new(&values).map_err(SecretError::Redactor)?;
        Ok(Self { redactor, values, model_keys: fetch(root, model_keys)? })
    }
}

pub fn fetch(root: &Root, names: &[String]) -> Result<BTreeMap<String, String>, SecretError> {
    let known = root.settings.secrets.iter().filter(|(name, _)| names.contains(name));
    let fetched = known.map(|(name, secret)| {
        let value = value(root, secret).map_err(|cause| SecretError::Unavailable { name: name.clone(), cause })?;
        Ok((name.clone(), value))
    });
    fetched.collect()
}

pub fn value(root: &Root, secret: &Secret) -> Result<String, SourceError> {
    let bytes = match secret {
        Secret::Env(name) => {
            std::env::var_os(name).ok_or_else(|| SourceError::VariableNotSet(name.clone()))?.into_encoded_bytes()
        }
        Secret::File(file) => {
            let path = mdos_workspace::layout::expand(file, &root.layout.root, &root.layout.home);
            disk::read(&path, MAX_BYTES).map_err(|error| SourceError::File(path, error))?
        }
        Secret::Command(words) => command::output(&root.layout, words, MAX_BYTES + 1)?,
    };
    let text = String::from_utf8(bytes).ok().filter(|text| text.len() as u64 <= MAX_BYTES && !text.contains('\0'));
    let text = text.ok_or(SourceError::NotText)?;
    // Strip the BOM and final newline that an editor or `echo` adds. A multi-line key keeps its newline, for SSH.
    let text = text.trim_start_matches('\u{feff}');
    let line = text.trim_end_matches(['\r', '\n']);
    let value = if line.contains('\n') { text } else { line };
    if value.trim().is_empty() { Err(SourceError::Empty) } else { Ok(value.to_owned()) }
}
