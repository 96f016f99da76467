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

    /// What a person is told.
    pub fn message(&self) -> String {
        match self {
            Self::ActsOnInferred(path) => format!("{}, in `{path}`", describe_ask(&self.key())),
            Self::Row { request, citation, .. } => format!("{request} needs a person's approval, says {citation}"),
            Self::LineCopied(operation, note) => {
                format!("operation {operation} has run the same line in `{note}`, so this may be a copy")
            }
            Self::IntentCopied(original) => format!("its file is named like a copy of `{original}`, and has never run"),
            _ => describe_ask(&self.key()),
        }
    }
}

/// Keys that are hard to read, each with better words. `{}` stands for the part that varies.
const REWORDED: [(&str, &str); 4] = [
    ("it acts on the world with what a model inferred{}", "it has outside effects, and uses what a model inferred{}"),
    (
        "operation {} tried this, and it may have half happened",
        "an earlier run, {}, failed and may have done part of its work, which a new run would repeat",
    ),
    (
        "operation {} has done this, and its line is open again",
        "this checkbox has already run, in operation {}, but its box is empty again",
    ),
    ("its line says that it was closed on {}", "its box is empty, but its line says that it was closed on {}"),
];

/// Puts the key of an [`AskReason`] into words. A stored request has only the keys.
pub fn describe_ask(key: &str) -> String {
    let reword = |(pattern, words): &(&str, &str)| {
        let (before, after) = pattern.split_once("{}")?;
        Some(words.replace("{}", key.strip_prefix(before)?.strip_suffix(after)?))
    };
    REWORDED.iter().find_map(reword).unwrap_or_else(|| key.to_owned())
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

    #[test]
    fn each_reworded_key_is_the_key_of_a_reason() {
        let operation = OperationId::new("abc").unwrap();
        let path = WorkPath::new("a.md").unwrap();
        for (ask, message) in [
            (AskReason::ActsOnInferred(&path), "it has outside effects, and uses what a model inferred, in `a.md`"),
            (AskReason::HalfHappened(&operation), "an earlier run, abc, failed and may have done part of its work"),
            (AskReason::LineReopened(&operation), "this checkbox has already run, in operation abc, but"),
            (AskReason::LineClosedOn(Date::MAX), "its box is empty, but its line says that it was closed on 9999"),
        ] {
            assert!(ask.message().starts_with(message), "{}", ask.message());
        }
    }
}
