//! Exit codes, and the errors that end a command.

use std::process::ExitCode;

use mdos_ledger::chain::Untrusted;
use mdos_workspace::Diagnostic;
use serde_json::json;

use crate::term;

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Fine = 0,
    Trouble = 1,
    Usage = 2,
    Untrusted = 3,
}

impl Exit {
    pub fn trouble_if(trouble: bool) -> Self {
        if trouble { Self::Trouble } else { Self::Fine }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// The command was asked for something that does not exist or makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Usage {
    cause: String,
    fix: String,
}

pub fn usage(cause: impl Into<String>, fix: impl Into<String>) -> anyhow::Error {
    Usage { cause: cause.into(), fix: fix.into() }.into()
}

/// Without its settings, mdos does not even know where the workspace is.
#[derive(Debug, thiserror::Error)]
#[error("the settings cannot be used, so nothing runs")]
pub struct BadSettings(pub Vec<Diagnostic>);

pub fn explain(error: &anyhow::Error, json: bool) -> Exit {
    let message = format!("{error:#}");
    let (exit, fix, place) = if let Some(untrusted) = error.downcast_ref::<Untrusted>() {
        (Exit::Untrusted, Some(&untrusted.way_out), Some((untrusted.file.to_string_lossy(), untrusted.line)))
    } else if let Some(usage) = error.downcast_ref::<Usage>() {
        (Exit::Usage, Some(&usage.fix), None)
    } else {
        (Exit::Trouble, None, None)
    };
    let diagnostics = error.downcast_ref::<BadSettings>().map_or(&[][..], |settings| &settings.0);
    diagnostics.iter().for_each(|diagnostic| term::complain(format!("{}\n", diagnostic.render())));
    term::error(&message, fix.map(String::as_str));
    if json {
        let (file, line) = place.unzip();
        let diagnostics: Vec<_> = diagnostics.iter().map(term::Finding::error).collect();
        let error = json!({"message": message, "fix": fix, "file": file, "line": line.flatten()});
        term::json(&json!({"ok": false, "error": error, "diagnostics": diagnostics}));
    }
    exit
}
