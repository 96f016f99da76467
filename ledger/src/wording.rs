//! The phrases of the reports that have been reworded.
//!
//! Old reports must replay byte for byte, so an entry keeps the words of the session that wrote it. To reword a phrase,
//! raise the edition of the reports, and give that edition a [`Wording`].

use borsh::{BorshDeserialize, BorshSerialize};

use crate::text::count;

/// The default is today's, which suits any text that is not part of a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Wording {
    /// Editions 0 and 1.
    First,
    #[default]
    Second,
}

/// A phrase, with the names that it mentions.
pub enum Phrase<'a> {
    /// A person's request has ended without a start. With `is_passing`, its cause may clear by itself.
    NotStarted {
        why: &'a str,
        is_passing: bool,
    },
    AwaitsReconcile,
    PartlyHappened,
    Duplicate {
        of: &'a str,
    },
    Accepted {
        path: &'a str,
    },
    /// `first_left` is the path of the first file that could not be put back, and why.
    Undone {
        reverted: usize,
        left: usize,
        first_left: &'a str,
    },
    /// `undo` is the summary of an undo that put nothing back, and `result` is how the operation had ended.
    NotUndone {
        result: &'a str,
        undo: &'a str,
    },
    SaveKept {
        path: &'a str,
        object: &'a str,
    },
    SaveKeptAtTick {
        object: &'a str,
    },
    LinksUpdated {
        links: &'a str,
    },
    Missed {
        slots: usize,
        from: &'a str,
    },
    ContentUnchecked,
    PersonSaysSo,
    TornLineKept {
        object: &'a str,
    },
    SandboxLabel,
}

impl Wording {
    pub fn of_edition(edition: u32) -> Self {
        if edition < 2 { Self::First } else { Self::Second }
    }

    pub fn text(self, phrase: Phrase<'_>) -> String {
        match self {
            Self::First => first(phrase),
            Self::Second => second(phrase),
        }
    }
}

fn first(phrase: Phrase<'_>) -> String {
    match phrase {
        Phrase::NotStarted { why, .. } => format!("the request was dropped: {why}"),
        Phrase::AwaitsReconcile => "its reconcile block is to say which".into(),
        Phrase::PartlyHappened => "it may have half happened".into(),
        Phrase::Duplicate { of } => format!("it is the same as {of}, and is kept once"),
        Phrase::Accepted { path } => format!("accepted {path} as a person's"),
        Phrase::Undone { reverted, left, first_left } => {
            let left = if left == 0 { String::new() } else { format!(", and {left} left: {first_left}") };
            format!("undone: {} put back{left}; outside effects stay", count(reverted, "file"))
        }
        Phrase::NotUndone { undo, .. } => undo.into(),
        Phrase::SaveKept { path, object } => format!("a save of {path} crossed with that, and is kept as {object}"),
        Phrase::SaveKeptAtTick { object } => format!("a save crossed with a tick, and is kept as {object}"),
        Phrase::LinksUpdated { links } => format!("mended {links}"),
        Phrase::ContentUnchecked => "checked for presence only".into(),
        Phrase::PersonSaysSo => "on a person's word".into(),
        Phrase::TornLineKept { object } => format!("a torn last line was set aside as object {object}"),
        Phrase::Missed { slots, from } => format!("missed {}, from {from}", count(slots, "slot")),
        Phrase::SandboxLabel => "Held by".into(),
    }
}

fn second(phrase: Phrase<'_>) -> String {
    match phrase {
        Phrase::NotStarted { why, is_passing: true } => format!("it could not start yet, so run it again later: {why}"),
        Phrase::NotStarted { why, is_passing: false } => format!("not started: {why}"),
        Phrase::AwaitsReconcile => "its reconcile block will find out".into(),
        Phrase::PartlyHappened => "it may have done part of its work".into(),
        Phrase::Duplicate { of } => format!("it is the same as {of}, so only that copy is kept"),
        Phrase::Accepted { path } => format!("accepted {path}, which now counts as written by a person"),
        Phrase::Undone { reverted, left: 0, .. } => {
            format!("undone: its changes to {} were reversed", count(reverted, "file"))
        }
        Phrase::Undone { reverted: 0, first_left, .. } => format!("an undo was tried, and failed: {first_left}"),
        Phrase::Undone { reverted, left, first_left } => {
            format!("undone in {} but not in {left} more: {first_left}", count(reverted, "file"))
        }
        Phrase::NotUndone { result, undo } => format!("{result}; {undo}"),
        Phrase::SaveKept { path, object } => {
            format!("someone saved {path} at the same moment, and that version is kept as {object}")
        }
        Phrase::SaveKeptAtTick { object } => {
            format!("someone saved this note just as mdos ticked a box in it, and that version is kept as {object}")
        }
        Phrase::LinksUpdated { links } => format!("updated {links}"),
        Phrase::ContentUnchecked => "the content was not checked".into(),
        Phrase::PersonSaysSo => "a person says that it happened".into(),
        Phrase::TornLineKept { object } => {
            format!("a crash left the last line unfinished, so it was moved to object {object}")
        }
        Phrase::Missed { slots, from } => format!("missed {}, from {from}", count(slots, "scheduled run")),
        Phrase::SandboxLabel => "Sandbox".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frozen roots in `tests/roots` cover the other phrases that they have, but none has missed a slot.
    #[test]
    fn the_first_edition_keeps_its_words_for_missed_slots() {
        assert_eq!(Wording::First.text(Phrase::Missed { slots: 2, from: "then" }), "missed 2 slots, from then");
    }
}
