//! Puts the cause of an operation, and the basis of a file, into words.

use mdos_ledger::event::Basis;
use mdos_ledger::occasion::{Cause, Occasion};

/// Why an operation exists, and what it is about.
pub fn describe_cause(occasion: &Occasion) -> String {
    let caller = occasion
        .facts
        .as_ref()
        .map(|facts| format!("{} of {}", facts.event, facts.first.source.as_deref().unwrap_or_default()));
    let about = occasion
        .slot
        .map(|slot| slot.to_string())
        .or(occasion.file.as_ref().map(|file| file.path.to_string()))
        .or(occasion.checkbox.as_ref().map(|item| format!("{}:{} ({})", item.key.note, item.line, item.text)))
        .or(occasion.agent.as_ref().map(|agent| format!("by {}", agent.source())))
        .or(occasion.delivery.as_ref().and_then(|delivery| delivery.id.clone()))
        .or(caller);
    let cause = match occasion.cause {
        Cause::Once => "first run",
        Cause::Slot => "schedule",
        Cause::Change => "changed input",
        Cause::Item => "file",
        Cause::Checkbox => "checkbox",
        Cause::Attention => "alert",
        Cause::Request if occasion.agent.is_none() => "a person asked for this run",
        Cause::Request => "request",
        Cause::Accept => "mdos accept",
        Cause::Handler => "handler",
        Cause::Webhook => "webhook",
    };
    format!("{cause} {}", about.unwrap_or_default()).trim_end().to_owned()
}

pub fn describe_basis(basis: Basis) -> String {
    let meaning = match basis {
        Basis::Stated => "written by a person",
        Basis::Observed => "made by a program",
        Basis::Inferred => "made by a model",
    };
    format!("`{basis}`, meaning {meaning}")
}
