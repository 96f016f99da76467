//! The disk, and all that a crash cannot take back: effects, a person's edits, and what mdos has acknowledged.

use std::collections::BTreeSet;
use std::path::PathBuf;

use mdos_ledger::disk::Step;
use mdos_ledger::faults::Taped;
use mdos_ledger::segment;

use super::disk::{Crash, Disk};

/// mdos's steps and output, its jobs' effects and a person's saves go to one file, which so has their true order.
#[derive(Clone, Debug)]
pub enum Moment {
    /// With paths from the root.
    Seam(Taped),
    /// `JOB KEY`
    Effect(String),
    Saved {
        path: PathBuf,
        text: String,
        in_place: bool,
    },
    /// The two halves of a save that takes its time.
    Opened {
        path: PathBuf,
        truncates: bool,
    },
    Wrote {
        path: PathBuf,
        text: String,
    },
    /// `STATE INTENT`
    Told(String),
    /// A command ended with no error.
    Ended,
}

#[derive(Clone, Default)]
pub struct World {
    pub disk: Disk,
    pub effects: Vec<String>,
    pub typed: Vec<(PathBuf, String)>,
    pub told: Vec<String>,
    /// The last line of the journal and the text of each request, as commands that ended left them.
    pub promised_line: Vec<u8>,
    pub promised_requests: BTreeSet<Vec<u8>>,
    /// The ledger was tampered with, and no repair has ended since.
    pub is_damaged: bool,
    /// The machine has started anew, and no command has ended since.
    pub has_rebooted: bool,
    pub crashes: usize,
    pub has_lost_power: bool,
    /// A sync in the workspace has failed, so what it was to make durable may not be.
    pub has_failed_workspace_sync: bool,
    pub has_published_early: bool,
    /// Several jobs run at once.
    pub runs_several: bool,
    pub has_had_open_writer: bool,
}

impl Moment {
    pub fn step(&self) -> Option<(&Step, &PathBuf, bool)> {
        if let Self::Seam(Taped::Step { step, path, failed, .. }) = self { Some((step, path, *failed)) } else { None }
    }

    pub fn site(&self) -> Option<&str> {
        if let Self::Seam(Taped::Site(site)) = self { Some(site) } else { None }
    }
}

impl World {
    pub fn after(&self, moments: &[Moment]) -> Self {
        let mut world = self.clone();
        for moment in moments {
            match moment {
                Moment::Seam(Taped::Step { step, path, bytes, failed }) => {
                    if let Step::Rename(from) | Step::Exchange(from) = step
                        && path.starts_with("workspace")
                    {
                        world.has_published_early |= world.has_unsynced_commit([from, path]);
                    }
                    world.has_failed_workspace_sync |= *failed && *step == Step::Sync && path.starts_with("workspace");
                    world.disk.take(step, path, bytes, *failed);
                }
                Moment::Seam(Taped::Site(_)) => {}
                Moment::Effect(effect) => world.effects.push(effect.clone()),
                Moment::Saved { path, text, in_place } => {
                    world.disk.save(path, text, *in_place);
                    world.typed.push((path.clone(), text.clone()));
                }
                Moment::Opened { path, truncates } => {
                    world.disk.begin_save(path, *truncates);
                    world.has_had_open_writer = true;
                }
                Moment::Wrote { path, text } => {
                    world.disk.finish_save(text);
                    world.typed.push((path.clone(), text.clone()));
                }
                Moment::Told(outcome) => world.told.push(outcome.clone()),
                Moment::Ended => world.note_promises(),
            }
        }
        world
    }

    /// While several jobs run, only a commit counts that names one of `files`, or whose id is in the name of one.
    fn has_unsynced_commit(&self, files: [&PathBuf; 2]) -> bool {
        let is_about = |line: &str, file: &PathBuf| {
            let name = file.strip_prefix("workspace").unwrap_or(file).to_string_lossy();
            let operation = line.split_once(r#""trace_id":""#).and_then(|(_, rest)| rest.split('"').next());
            line.contains(&format!("\"{name}\"")) || operation.is_none_or(|id| name.contains(id))
        };
        self.disk.has_unsynced(|line| {
            line.contains("\"operation.committed\"")
                && (!self.runs_several || files.iter().any(|file| is_about(line, file)))
        })
    }

    pub fn crashed(mut self, crash: Crash) -> Self {
        self.disk.crash(crash);
        self.has_rebooted |= crash != Crash::Kill;
        self.has_lost_power |= crash != Crash::Kill;
        self.crashes += 1;
        self
    }

    fn note_promises(&mut self) {
        for (path, bytes) in self.disk.tree().into_iter().filter_map(|(path, bytes)| Some((path, bytes?))) {
            if path.starts_with("ledger/inbox") && path.extension().is_some_and(|ending| ending == "json") {
                self.promised_requests.insert(bytes);
            } else if segment::is_segment(&path) {
                let text = segment::text(&path, bytes);
                let last = text.split_inclusive(|byte| *byte == b'\n').next_back();
                self.promised_line = last.unwrap_or(&self.promised_line).to_vec();
            }
        }
        self.is_damaged = false;
        self.has_rebooted = false;
    }
}
