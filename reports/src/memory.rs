//! `memory.md`: the entries that conflict, then each tier.

use mdos_ledger::event::Tier;
use mdos_ledger::state::{Recalled, State};

use crate::markdown::{Page, code, text};

const MAX_ROWS: usize = 200;

pub fn page(state: &State) -> String {
    let mut page = Page::titled("Memory");
    let all = state.memory.at(state.time);
    let mut section = |title: &str, entries: Vec<&Recalled<'_>>| {
        let row = |Recalled { kept, conflict }: &Recalled<'_>| {
            let memo = &kept.memo;
            let day = |time| state.local(time).date().to_string();
            let key =
                memo.key.as_deref().map(code).unwrap_or_default() + if *conflict { " ⚠️ conflict" } else { "" };
            let id = code(memo.id.as_str());
            let source = code(&memo.source);
            let expires = memo.expires.map(day);
            [id, key, text(&memo.text), source, memo.basis.to_string(), day(kept.written), expires.unwrap_or_default()]
        };
        if !entries.is_empty() {
            page.block(format!("## {title}"));
            page.table(
                ["Id", "Key", "Text", "Source", "Basis", "Written", "Expires"],
                entries.into_iter().map(row),
                MAX_ROWS,
            );
        }
    };
    let mut disputed: Vec<_> = all.iter().filter(|entry| entry.conflict).collect();
    disputed.sort_by_key(|entry| &entry.kept.memo.key);
    section("In conflict", disputed);
    for (title, tier) in [("Core", Tier::Core), ("Recall", Tier::Recall), ("Archive", Tier::Archive)] {
        section(title, all.iter().filter(|entry| entry.kept.memo.tier == tier).collect());
    }
    page.block(if all.is_empty() {
        "Nothing is remembered. `mdos memory add TEXT` adds an entry."
    } else {
        "The newest come first. `mdos memory retire ID` takes one out."
    });
    page.finish()
}
