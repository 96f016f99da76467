//! Under `retention: {auto: true}`, a cycle does a bounded share of `gc`'s work about once a day.

use std::fs::File;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use mdos_workspace::layout::Layout;

use super::Cycle;
use super::garbage::{BatchLimits, Garbage};

/// A job that runs each minute leaves less than a third of this in a day.
const BATCH: BatchLimits = BatchLimits { files: 5000, objects: 5000, segments: 16 };
/// A little under a day, so that a timer which runs once a day cleans each time.
const USUAL_PAUSE: SignedDuration = SignedDuration::from_hours(23);
/// The pause after a cleaning that has left work, so that a busy root catches up.
const SHORT_PAUSE: SignedDuration = SignedDuration::from_hours(1);

/// The file whose time of modification says when the next cleaning is due.
fn schedule_file(layout: &Layout) -> PathBuf {
    layout.local.join("next-cleaning")
}

fn is_due(layout: &Layout, now: Timestamp) -> bool {
    let next = schedule_file(layout).metadata().and_then(|file| file.modified()).ok();
    let wait = next.and_then(|time| Timestamp::try_from(time).ok()).map(|next| next.duration_since(now));
    // A wait of more than a day means that the clock was set back.
    wait.is_none_or(|wait| !wait.is_positive() || wait > USUAL_PAUSE + SHORT_PAUSE)
}

#[expect(clippy::disallowed_methods, reason = "if the file is lost, the next cycle only cleans early")]
fn schedule(layout: &Layout, now: Timestamp, pause: SignedDuration) {
    let file = File::options().append(true).create(true).open(schedule_file(layout));
    let _ = file.and_then(|file| file.set_modified(UNIX_EPOCH + (now.as_duration() + pause).unsigned_abs()));
}

impl Cycle<'_> {
    /// No job may be running.
    pub(super) fn clean_if_due(&self) -> Result<()> {
        let layout = &self.context.root.layout;
        let now = self.context.clock.now();
        if !self.context.root.settings.retention.is_automatic || !is_due(layout, now) {
            return Ok(());
        }
        // This comes first, so that a cleaning that fails is not tried again in every cycle.
        schedule(layout, now, SHORT_PAUSE);
        let mut recorder = self.recorder();
        let garbage = Garbage::find(self.context, None, &recorder.state, BATCH)?;
        garbage.collect(&layout.ledger, &mut recorder)?;
        if !garbage.fills(BATCH) {
            schedule(layout, now, USUAL_PAUSE);
        }
        Ok(())
    }
}
