//! `journal/DATE.md`: the outcomes of one day, oldest first, so that a new one adds a line at the end.

use jiff::civil::Date;
use mdos_ledger::event::Amount;
use mdos_ledger::state::{Day, State, Subject};

use crate::markdown::{Page, badge, code, intent_link, message, text};

pub fn page(date: Date, day: &Day, state: &State) -> String {
    let mut page = Page::titled(&date.strftime("%A, %Y-%m-%d").to_string());
    page.block(format!("Times are in {}. [All reports](../README.md)", text(&day.timezone)));
    let rows = day.outcomes.iter().map(|outcome| {
        let subject = match &outcome.subject {
            Subject::Intent(id) if state.intents.contains_key(id) => intent_link(id, "../"),
            Subject::Intent(renamed) => text(renamed.as_str()),
            Subject::File(file) => code(file),
        };
        let operation = outcome.operation.as_ref().map(|id| code(id.as_str())).unwrap_or_default();
        [
            outcome.at.strftime("%H:%M:%S").to_string(),
            subject,
            badge(outcome.state),
            message(&outcome.reason),
            operation,
        ]
    });
    page.table(["Time", "What", "State", "Detail", "Operation"], rows, day.outcomes.len());
    if day.counts.values().sum::<usize>() > day.outcomes.len() {
        page.block(format!("The rest are left to `mdos log --since {date}`. In all: {}.", tally(day)));
    }
    let totals = state.spending.on(date);
    if totals.tokens.plus(totals.cost) > Amount::ZERO {
        page.block(format!("The day had {totals}."));
    }
    page.finish()
}

/// "2 done, 1 failed".
pub fn tally(day: &Day) -> String {
    day.counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}
