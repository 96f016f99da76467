//! Brings `reports/` in line with the ledger. Reports can be made again at any time, so they are not synced.

mod spill;

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, io};

use anyhow::Result;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::civil::Date;
use mdos_ledger::cache::foreign;
use mdos_ledger::cache::{BOOT, Stamp};
use mdos_ledger::line::Head;
use mdos_ledger::state::{Day, State};
use mdos_ledger::{Digest, disk};
use mdos_reports::{FOLDERS, SUMMARY, day_name};
use mdos_workspace::layout::Layout;

pub use spill::Spill;

const MAX_REPORT_BYTES: u64 = 256 << 20;
const NAME: &str = "pages";

/// The head that the reports were last made from, and a fingerprint of the page of each day.
#[derive(Default, BorshSerialize, BorshDeserialize)]
struct WrittenPages {
    head: Head,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    marks: BTreeMap<Date, Digest>,
}

/// Visits each report that differs from what the ledger gives, with its correct content, or `None` if it should be
/// deleted. The summary comes last. Without a `spill`, the pages of days with shed outcomes are assumed to be right.
fn compare(
    layout: &Layout,
    state: &State,
    spill: Option<&Spill>,
    mut visit: impl FnMut(&str, Option<&str>) -> io::Result<()>,
) -> io::Result<Vec<String>> {
    let mut pages = mdos_reports::render(state);
    let mut names = Vec::new();
    let days: BTreeSet<_> = state.days.all.keys().map(|date| day_name(*date)).collect();
    for folder in FOLDERS {
        for path in disk::list(&layout.reports.join(folder))? {
            let name = format!("{folder}/{}", path.file_name().unwrap_or_default().display());
            if name.ends_with(".md") && !pages.contains_key(&name) && !days.contains(&name) {
                visit(&name, None).map(|()| names.push(name))?;
            }
        }
    }
    let summary = pages.remove_entry(SUMMARY);
    let shed = drop_old_outcomes(state).filter_map(|(date, day)| Some((date, spill?.whole(date, day))));
    let shed = shed.map(|(date, day)| Ok((day_name(date), mdos_reports::day_page(date, &day?, state))));
    for page in pages.into_iter().map(Ok).chain(shed).chain(summary.map(io::Result::Ok)) {
        let (name, page) = page?;
        if !disk::read(&layout.reports.join(&name), MAX_REPORT_BYTES).is_ok_and(|held| held == page.as_bytes()) {
            visit(&name, Some(&page)).map(|()| names.push(name))?;
        }
    }
    names.sort();
    Ok(names)
}

fn drop_old_outcomes(state: &State) -> impl Iterator<Item = (Date, &Day)> {
    state.days.all.iter().filter(|(_, day)| day.shed > 0).map(|(date, day)| (*date, day))
}

/// The names of the reports that differ from what the ledger gives.
pub fn differences(layout: &Layout, state: &State, spill: &Spill) -> io::Result<Vec<String>> {
    compare(layout, state, Some(spill), |_, _| Ok(()))
}

/// Writes only what differs, and returns the names.
pub fn rebuild(layout: &Layout, state: &State, spill: Option<&Spill>) -> io::Result<Vec<String>> {
    let draft = layout.reports.join(".draft.tmp");
    compare(layout, state, spill, |name, page| {
        let path = layout.reports.join(name);
        page.map_or_else(|| disk::remove(&path), |page| disk::replace_unsynced(&path, &draft, page.as_bytes()))
    })
}

/// A fingerprint of a day's page on disk and of the data behind it. Outcomes are only ever added, so their counts stand
/// in for them.
fn mark(layout: &Layout, state: &State, date: Date, day: &Day) -> Digest {
    let stamp = Stamp::at(&layout.reports.join(day_name(date)));
    let sources = (stamp, state.spending.on(date), &day.counts, state.unlinked().collect::<Vec<_>>());
    Digest::of(borsh::to_vec(&sources).unwrap_or_default())
}

/// Rebuilds the reports unless they were made from the current head, as after an idle cycle. A power cut may have kept
/// the summary and lost a page, so all reports are compared once after each boot. `is_in_chain` says whether the
/// ledger has an entry.
pub fn refresh(layout: &Layout, state: &State, is_in_chain: impl Fn(Head) -> bool) -> Result<()> {
    let summary = disk::read(&layout.reports.join(SUMMARY), MAX_REPORT_BYTES).unwrap_or_default();
    let cache = &layout.ledger.cache;
    let stamp = layout.local.join("reports");
    let is_same_boot = BOOT.is_some() && *BOOT == disk::read(&stamp, 1024).ok();
    let made_from = mdos_reports::head_of(&summary).unwrap_or_default();
    if !is_same_boot || made_from != state.head {
        let WrittenPages { head, mut marks } = cache.load(NAME).unwrap_or_default();
        let is_right = |(date, day)| marks.get(&date) == Some(&mark(layout, state, date, day));
        // Fingerprints from a different ledger chain could match by having the same counts.
        if drop_old_outcomes(state).next().is_none() || drop_old_outcomes(state).all(is_right) && is_in_chain(head) {
            rebuild(layout, state, None)?;
        } else {
            let (state, spill, _) = Spill::fold(&layout.ledger, None)?;
            rebuild(layout, &state, Some(&spill))?;
            marks.clear();
        }
        let checked = |date: &Date, day: &Day| marks.get(date).copied().filter(|_| day.shed > 0);
        let current = |(date, day)| (date, checked(&date, day).unwrap_or_else(|| mark(layout, state, date, day)));
        let marks = state.days.all.iter().map(|(date, day)| (*date, day)).map(current);
        cache.store(NAME, &WrittenPages { head: state.head, marks: marks.collect() });
    }
    #[expect(clippy::disallowed_methods, reason = "without the stamp, the next cycle only compares again")]
    let _ = BOOT.as_ref().filter(|_| !is_same_boot).map(|boot| fs::write(stamp, boot));
    Ok(())
}
