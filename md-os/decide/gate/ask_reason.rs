//! The reasons why a person must be asked, each with a key that never changes and a message that may.

use jiff::civil::Date;
use mdos_ledger::event::ToolSeen;
use mdos_ledger::{IntentId, OperationId, WorkPath};
use mdos_workspace::policy::PolicyRequest;

use super::Citation;

pub enum AskReason<'a> {
    /// The job has outside effects, and can read this file or value that a model produced.
    ActsOnInferred(&'a WorkPath),
    /// A policy row says `ask`.
    Row {
        rule: &'a str,
        request: &'a PolicyRequest,
        citation: Citation,
    },
    ApprovalRequired,
    ApprovalOfResult,
    ChosenByModel,
    IntentWrittenBy(IntentId),
    ItemWrittenBy(IntentId),
    ToolChanged(&'a ToolSeen),
    HalfHappened(&'a OperationId),
    LineReopened(&'a OperationId),
    LineClosedOn(Date),
    /// The line may be a copy of one that this operation ran, in this note.
    LineCopied(&'a OperationId, &'a WorkPath),
    IntentCopied(&'a WorkPath),
    /// A ledger repair put the operation on hold, and recorded this reason.
    HeldByRepair(&'a str),
}

impl AskReason<'_> {
    /// The text that goes into an approval request's digest. Keys read like sentences, but they are a stable format:
    /// changing one voids every approval given for it. They omit line numbers, which change while the cause does not.
    pub fn key(&self) -> String {
        match self {
            Self::ActsOnInferred(_) => "it acts on the world with what a model inferred".to_owned(),
            Self::Row { rule, .. } => format!("the row {rule}"),
            Self::ApprovalRequired => "its intent says `approval: required`".to_owned(),
            Self::ApprovalOfResult => "its intent says `approval: result`".to_owned(),
            Self::ChosenByModel => "a model chose this intent for the item, so it is only a proposal".to_owned(),
            Self::IntentWrittenBy(author) => format!("`{author}` wrote to this intent, so it is only a proposal"),
            Self::ItemWrittenBy(author) => format!("`{author}` wrote this item, so it is only a proposal"),
            Self::ToolChanged(ToolSeen { server, tool, sha256, .. }) => {
                format!(
                    "the tool `{tool}` of `{server}` has changed since it was pinned, to {}",
                    &sha256.to_string()[..32]
                )
            }
            Self::HalfHappened(operation) => format!("operation {operation} tried this, and it may have half happened"),
            Self::LineReopened(operation) => format!("operation {operation} has done this, and its line is open again"),
            Self::LineClosedOn(day) => format!("its line says that it was closed on {day}"),
            Self::LineCopied(..) => "its line may be a copy of one that has run".to_owned(),
            Self::IntentCopied(_) => "its file may be a copy of another intent".to_owned(),
            Self::HeldByRepair(reason) => (*reason).to_owned(),
        }
    }

    /// What a person is told. To reword a message, give its cause an arm here.
    pub fn message(&self) -> String {
        match self {
            Self::ActsOnInferred(path) => format!("it acts on the world with what a model inferred, in `{path}`"),
            Self::Row { request, citation, .. } => format!("{request} needs a person's approval, says {citation}"),
            Self::LineCopied(operation, note) => {
                format!("operation {operation} has run the same line in `{note}`, so this may be a copy")
            }
            Self::IntentCopied(original) => format!("its file is named like a copy of `{original}`, and has never run"),
            _ => self.key(),
        }
    }
}

#[cfg(test)]
mod tests {
    use mdos_ledger::Digest;
    use serde_json::json;

    use super::*;

    /// The frozen root in `tests/roots/` has a request for each of the other released keys.
    #[test]
    fn the_released_keys_that_take_a_model_or_a_server_are_unchanged() {
        let seen = json!({"server": "s", "tool": "t", "sha256": Digest::of(""), "definition": ""});
        let seen = serde_json::from_value(seen).unwrap();
        let changed = "the tool `t` of `s` has changed since it was pinned, to e3b0c44298fc1c149afbf4c8996fb924";
        for (ask, key) in [
            (AskReason::ChosenByModel, "a model chose this intent for the item, so it is only a proposal"),
            (AskReason::ToolChanged(&seen), changed),
            (AskReason::HeldByRepair("as recorded"), "as recorded"),
        ] {
            assert_eq!(ask.key(), key);
        }
    }
}
