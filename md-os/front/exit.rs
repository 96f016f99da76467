//! Exit codes, and how an error that ends a command is shown.

use std::process::ExitCode;

use mdos_ledger::chain::Untrusted;
use mdos_ledger::text::plain;
use mdos_workspace::Diagnostic;
use serde::Serialize;
use serde_json::json;

use super::json::DiagnosticJson;
use super::term;
use crate::root::{BadSettings, Unsigned, Usage, UsageDetail};

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Success = 0,
    Trouble = 1,
    Usage = 2,
    Untrusted = 3,
}

impl Exit {
    pub fn of(error: &anyhow::Error) -> Self {
        match error {
            _ if error.is::<Untrusted>() => Self::Untrusted,
            _ if error.is::<Usage>() || error.is::<Unsigned>() => Self::Usage,
            _ => Self::Trouble,
        }
    }

    pub fn trouble_if(trouble: bool) -> Self {
        if trouble { Self::Trouble } else { Self::Success }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

pub fn fix(error: &anyhow::Error) -> Option<&str> {
    let of_usage = || error.downcast_ref::<Usage>().map(|usage| &usage.fix);
    let of_key = || error.is::<Unsigned>().then_some("name such an SSH key with `--key PATH`");
    error
        .downcast_ref::<Untrusted>()
        .map(|untrusted| &untrusted.fix)
        .or_else(of_usage)
        .map(String::as_str)
        .or_else(of_key)
}

pub fn diagnostics(error: &anyhow::Error) -> &[Diagnostic] {
    error.downcast_ref::<BadSettings>().map_or(&[], |settings| &settings.0)
}

fn choices(error: &anyhow::Error) -> &[String] {
    match error.downcast_ref::<Usage>() {
        Some(Usage { detail: UsageDetail::Choices(choices), .. }) => choices,
        _ => &[],
    }
}

pub fn as_json(error: &anyhow::Error) -> impl Serialize + use<> {
    let place = error.downcast_ref::<Untrusted>().map(|untrusted| (untrusted.file.to_string_lossy(), untrusted.line));
    let (file, line) = place.unzip();
    let findings = diagnostics(error).iter().map(DiagnosticJson::error);
    let listed = choices(error).iter().map(|choice| format!("\n{choice}"));
    let fix = fix(error).map(|fix| fix.to_owned() + &listed.collect::<String>());
    let error = json!({"message": format!("{error:#}"), "fix": fix, "file": file, "line": line.flatten()});
    json!({"ok": false, "error": error, "diagnostics": findings.collect::<Vec<_>>()})
}

pub fn print_error(error: &anyhow::Error, json: bool) -> Exit {
    diagnostics(error).iter().for_each(|diagnostic| term::eprint(format!("{}\n", diagnostic.render())));
    term::error(&format!("{error:#}"), fix(error));
    choices(error).iter().for_each(|choice| term::eprint(format!("    {}", plain(choice))));
    if json {
        term::json(&as_json(error));
    }
    Exit::of(error)
}
