//! Fetches the secrets of an operation that the gate has let through. No message here holds any part of a value.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use mdos_connectors::Redactor;
use mdos_ledger::disk;
use mdos_workspace::secrets::Secret;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::root::{Root, shutdown};

/// The size limit of a secret, which must fit in an environment variable.
const MAX_BYTES: u64 = 64 << 10;
const COMMAND_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Secrets {
    pub values: BTreeMap<String, String>,
    pub redactor: Redactor,
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("the secret `{name}` cannot be had: {cause}")]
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
    #[error("its command cannot start: {0}")]
    CommandNotStarted(io::Error),
    #[error("its command did not end in time")]
    CommandTimedOut,
    #[error("its command left its output open")]
    CommandOutputOpen,
    #[error("its command ended with {0}; what it printed is not kept, so try it by hand")]
    CommandFailed(std::process::ExitStatus),
    #[error("its command was lost: {0}")]
    CommandLost(io::Error),
    #[error("it is not UTF-8 text of at most 64 KiB")]
    NotText,
    #[error("it is empty")]
    Empty,
}

impl Secrets {
    pub fn fetch(root: &Root, names: &[String]) -> Result<Self, SecretError> {
        let values = fetch(root, names)?;
        Ok(Self { redactor: Redactor::new(&values).map_err(SecretError::Redactor)?, values })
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
        Secret::Command(words) => output(root, words)?,
    };
    let text = String::from_utf8(bytes).ok().filter(|text| text.len() as u64 <= MAX_BYTES && !text.contains('\0'));
    let text = text.ok_or(SourceError::NotText)?;
    // Strip the BOM and final newline that an editor or `echo` adds. A multi-line key keeps its newline, for SSH.
    let text = text.trim_start_matches('\u{feff}');
    let line = text.trim_end_matches(['\r', '\n']);
    let value = if line.contains('\n') { text } else { line };
    if value.trim().is_empty() { Err(SourceError::Empty) } else { Ok(value.to_owned()) }
}

/// Runs a secret's command. The root's owner configured it, so it runs unconfined, with mdos's environment.
fn output(root: &Root, words: &[String]) -> Result<Vec<u8>, SourceError> {
    let program = words.first().map(|word| {
        if word.contains('/') {
            mdos_workspace::layout::expand(word, &root.layout.root, &root.layout.home)
        } else {
            word.into()
        }
    });
    let mut command = Command::new(program.unwrap_or_default());
    let argument = |word: &String| word.strip_prefix("~/").map_or(word.into(), |below| root.layout.home.join(below));
    command.args(words.iter().skip(1).map(argument)).current_dir(&root.layout.root).process_group(0);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .map_err(SourceError::CommandNotStarted)?;
    let stdout = child.stdout.take();
    let (sender, printed) = mpsc::channel();
    let began = Instant::now();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        sender.send(stdout.map(|stdout| stdout.take(MAX_BYTES + 1).read_to_end(&mut bytes)).transpose().map(|_| bytes))
    });
    let left = || COMMAND_TIME.saturating_sub(began.elapsed());
    while matches!(child.try_wait(), Ok(None)) {
        if left().is_zero() || shutdown::is_urgent() {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.wait();
            return Err(SourceError::CommandTimedOut);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    match child.wait() {
        Ok(status) if status.success() => {
            printed.recv_timeout(left()).ok().and_then(Result::ok).ok_or(SourceError::CommandOutputOpen)
        }
        Ok(status) => Err(SourceError::CommandFailed(status)),
        Err(error) => Err(SourceError::CommandLost(error)),
    }
}
