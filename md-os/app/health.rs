//! What needs a person although no entry can say so: cycles that have stopped, and damage that `verify` has found.
//! Each rests on a file in `.mdos/`, and so holds for this machine alone.
#![expect(clippy::disallowed_methods, reason = "a lost file only loses a warning")]

use std::fs::{self, File};
use std::time::UNIX_EPOCH;

use jiff::{SignedDuration, Timestamp};
use mdos_ledger::chain::Untrusted;
use mdos_ledger::event::Problem;
use mdos_ledger::text::duration;
use mdos_ledger::{Code, disk};
use mdos_workspace::layout::Layout;

use crate::cycle::DryRun;
use crate::root::{Lock, machine};

/// Its time of modification is the time of the last cycle, since an idle cycle adds no entry.
const LAST_CYCLE: &str = "last-cycle";
const UNSOUND: &str = "unsound";
/// A timer that runs once a day stays below this, even when the clocks change.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(26);
const MAX_FINDING_BYTES: u64 = 64 << 10;

pub(super) fn note_cycle(layout: &Layout, now: Timestamp) {
    let file = File::options().append(true).create(true).open(layout.local.join(LAST_CYCLE));
    let _ = file.and_then(|file| file.set_modified(UNIX_EPOCH + now.as_duration().unsigned_abs()));
}

/// `None` says that the ledger is sound, or has been repaired.
pub(super) fn note_verified(layout: &Layout, refusal: Option<&Untrusted>) {
    let file = layout.local.join(UNSOUND);
    let _ = match refusal {
        Some(refusal) => fs::write(file, format!("{refusal}; {}; then verify again", refusal.fix)),
        None => fs::remove_file(file),
    };
}

/// What the last `verify` found, if it failed.
pub fn damage(layout: &Layout) -> Option<String> {
    let finding = disk::read(&layout.local.join(UNSOUND), MAX_FINDING_BYTES).ok()?;
    Some(String::from_utf8_lossy(&finding).into_owned())
}

/// `written` is the time of the last entry on disk, if there is any.
pub fn problems(dry_run: &DryRun<'_>, written: Option<Timestamp>) -> Vec<Problem> {
    let problem =
        |file: &str, code, reason| Problem { file: file.to_owned(), reason, code, item: None, operation: None };
    let damaged = damage(&dry_run.context.root.layout).map(|reason| problem("ledger", Code::LedgerUnsound, reason));
    let stopped = written
        .and_then(|written| stoppage(dry_run, written))
        .map(|reason| problem("cycles", Code::CyclesStopped, reason));
    damaged.into_iter().chain(stopped).collect()
}

fn stoppage(dry_run: &DryRun<'_>, written: Timestamp) -> Option<String> {
    let layout = &dry_run.context.root.layout;
    let noted = layout.local.join(LAST_CYCLE).metadata().and_then(|file| file.modified()).ok();
    let last = noted.and_then(|time| Timestamp::try_from(time).ok()).map_or(written, |noted| noted.max(written));
    let pause = dry_run.context.clock.now().duration_since(last);
    // A clone cannot know of the runner's idle cycles.
    let is_stopped = pause > LONGEST_PAUSE
        && !dry_run.ready.is_empty()
        && machine::other_runner(&dry_run.recorder.state).is_none()
        && !Lock::is_held(layout);
    is_stopped.then(|| {
        let pause = duration(pause.as_millis() as u64);
        format!(
            "cycles have stopped: none has run for {pause}, and work is due; check the timer that runs `mdos run-once`"
        )
    })
}
