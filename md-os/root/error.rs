//! The errors that a front end tells apart from others, by its exit code or its HTTP status.

use mdos_workspace::Diagnostic;

/// The command was asked for something that does not exist or makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Usage {
    pub cause: String,
    pub fix: String,
    pub detail: UsageDetail,
}

#[derive(Debug)]
pub enum UsageDetail {
    None,
    /// No intent, operation or checkbox has this name.
    NotFound(String),
    /// The name fits several things. Each has a line here.
    Choices(Vec<String>),
}

pub fn usage(cause: impl ToString, fix: impl ToString) -> anyhow::Error {
    usage_with(cause, fix, UsageDetail::None)
}

pub fn usage_with(cause: impl ToString, fix: impl ToString, detail: UsageDetail) -> anyhow::Error {
    Usage { cause: cause.to_string(), fix: fix.to_string(), detail }.into()
}

/// Without its settings, mdos does not even know where the workspace is.
#[derive(Debug, thiserror::Error)]
#[error("the settings cannot be used, so nothing runs")]
pub struct BadSettings(pub Vec<Diagnostic>);

#[derive(Debug, thiserror::Error)]
#[error("a decision counts here only if one of the policy's `approvers` signs it")]
pub struct Unsigned;
