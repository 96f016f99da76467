//! Brings `reports/` in line with the ledger. Reports can be made again at any time, so they are not synced.

use std::collections::BTreeMap;
use std::{fs, io};

use mdos_ledger::disk;
use mdos_ledger::state::State;
use mdos_reports::{FOLDERS, SUMMARY};
use mdos_workspace::layout::Layout;

const MAX_REPORT_BYTES: u64 = 256 << 20;

/// Each report that differs from the ledger's, with what it should hold: `None` if it should not be there.
pub type Differences = BTreeMap<String, Option<String>>;

pub fn differences(layout: &Layout, state: &State) -> io::Result<Differences> {
    let pages = mdos_reports::render(state);
    let mut differences = Differences::new();
    for folder in FOLDERS {
        for path in disk::list(&layout.reports.join(folder))? {
            let name = format!("{folder}/{}", path.file_name().unwrap_or_default().display());
            if name.ends_with(".md") && !pages.contains_key(&name) {
                differences.insert(name, None);
            }
        }
    }
    let differs = |(name, page): &(String, String)| {
        !disk::read(&layout.reports.join(name), MAX_REPORT_BYTES).is_ok_and(|held| held == page.as_bytes())
    };
    differences.extend(pages.into_iter().filter(differs).map(|(name, page)| (name, Some(page))));
    Ok(differences)
}

/// Writes only what differs, and returns the names.
pub fn rebuild(layout: &Layout, state: &State) -> io::Result<Vec<String>> {
    let mut differences: Vec<_> = differences(layout, state)?.into_iter().collect();
    differences.sort_by_key(|(name, _)| name == SUMMARY);
    for (name, page) in &differences {
        let (path, draft) = (layout.reports.join(name), layout.reports.join(".draft.tmp"));
        page.as_ref()
            .map_or_else(|| disk::remove(&path), |page| disk::replace_unsynced(&path, &draft, page.as_bytes()))?;
    }
    Ok(differences.into_iter().map(|(name, _)| name).collect())
}

/// Rebuilds the reports unless they were made from this very head, as they are after an idle cycle. A power cut may
/// have kept the summary and lost a page, so after each start of the machine all are compared once.
pub fn refresh(layout: &Layout, state: &State) -> io::Result<()> {
    let summary = disk::read(&layout.reports.join(SUMMARY), MAX_REPORT_BYTES).unwrap_or_default();
    let (boot, stamp) = (fs::read("/proc/sys/kernel/random/boot_id").ok(), layout.local.join("reports"));
    let is_same_boot = boot.is_some() && boot == disk::read(&stamp, 1024).ok();
    if !is_same_boot || mdos_reports::head_of(&summary).unwrap_or_default() != state.head {
        rebuild(layout, state)?;
    }
    // Without the stamp, the next cycle only compares again.
    let _ = boot.filter(|_| !is_same_boot).map(|boot| fs::write(stamp, boot));
    Ok(())
}
