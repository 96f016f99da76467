//! One way for things to go wrong, and the recovery from it.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use mdos_ledger::disk::Step;
use mdos_ledger::event::Repaired;

use super::checks::{self, BrokenPromise};
use super::dice::Dice;
use super::disk::Crash;
use super::rig::{Fault, Rig, Saving};
use super::stories::{Act, Story};
use super::world::{Moment, World};

/// A story as it goes when nothing fails.
pub struct Recording {
    pub story: &'static Story,
    rig: Rig,
    pub whole: Passage,
    /// The moment at which each act begins.
    acts: Vec<usize>,
    repairs: Vec<Repaired>,
    pub schedules: Cell<usize>,
}

/// What happened, from some world on.
pub struct Passage {
    before: World,
    pub moments: Vec<Moment>,
    /// How that world came about.
    history: String,
}

/// A step that mdos takes in a story.
pub struct Place<'a> {
    pub act: usize,
    /// In that act, from 1.
    pub number: usize,
    pub step: &'a Step,
    /// The file of a person's that mdos is at work on.
    note: Option<&'a Path>,
}

impl Place<'_> {
    pub fn is_exchange(&self) -> bool {
        matches!(self.step, Step::Exchange(_))
    }

    pub fn saves(&self) -> Vec<Fault> {
        let ways = [Saving::InPlace, Saving::ByRenaming, Saving::Slow, Saving::HeldOpen];
        let each_way = |note: &Path| ways.map(|saving| Fault::Save(self.number, note.to_owned(), saving));
        self.note.into_iter().flat_map(each_way).collect()
    }
}

impl Passage {
    /// Each number of moments after which a crash differs from the one before.
    pub fn cuts(&self) -> Vec<usize> {
        (1..=self.moments.len()).filter(|cut| self.moments[cut - 1].site().is_none()).collect()
    }

    /// Soon after a person's save, while mdos may not have dealt with it.
    pub fn cut_near_save(&self, dice: &mut Dice) -> usize {
        let save = self
            .moments
            .iter()
            .position(|moment| matches!(moment, Moment::Saved { .. } | Moment::Wrote { .. }))
            .unwrap();
        self.moments.len().min(save + 1 + dice.below(30))
    }

    pub fn any_cut(&self, dice: &mut Dice) -> usize {
        dice.below(self.moments.len() + 1)
    }
}

impl Recording {
    pub fn of(story: &'static Story, omitted: &str) -> Self {
        let (mut rig, before) = story.begin();
        rig.omitted = omitted.to_owned();
        let mut moments = Vec::new();
        let mut acts = Vec::new();
        for act in story.acts {
            acts.push(moments.len());
            let played = act.play(&rig);
            assert!(matches!(played.last(), Some(Moment::Ended | Moment::Saved { .. })), "{}", story.name);
            moments.extend(played);
        }
        let whole = Passage { before, moments, history: format!("the story `{}`", story.name) };
        let repairs = checks::ending(story, &rig, &whole.before.after(&whole.moments)).unwrap_or_default();
        Self { story, rig, whole, acts, repairs, schedules: Cell::new(0) }
    }

    pub fn places(&self) -> Vec<Place<'_>> {
        let ends = self.acts.iter().skip(1).copied().chain([self.whole.moments.len()]);
        let mut places = Vec::new();
        for (act, (start, end)) in self.acts.iter().zip(ends).enumerate() {
            let steps: Vec<_> = self.whole.moments[*start..end].iter().filter_map(Moment::step).collect();
            for (index, (step, ..)) in steps.iter().enumerate() {
                let near = steps[index.saturating_sub(3)..].iter().take(9);
                let note = near.into_iter().find_map(|(step, path, _)| match step {
                    Step::Exchange(_) => Some(path.as_path()),
                    Step::Rename(from) => [from, *path].into_iter().find(|path| is_note(path)).map(PathBuf::as_path),
                    _ => None,
                });
                places.push(Place { act, number: index + 1, step, note });
            }
        }
        places
    }

    /// Plays one act again, with a fault.
    pub fn with_fault(&self, act: usize, fault: &Fault) -> Result<Passage> {
        let Act::Mdos(arguments) = self.story.acts[act] else { unreachable!("a person takes no step") };
        let before = self.whole.before.after(&self.whole.moments[..self.acts[act]]);
        let history = format!("{}, with {fault:?} in `{arguments}`", self.whole.history);
        self.rig.show(&before);
        let run = self.rig.run(arguments, fault);
        ensure!(matches!(run.ran.code, Some(0 | 1)), "{history}: {}", run.ran.stderr);
        checks::nothing_follows_a_failure(&run.moments).context(history.clone())?;
        Ok(Passage { before, moments: run.moments, history })
    }

    /// Crashes after `cut` moments, recovers and checks. Returns the recovery, which can be crashed in turn.
    pub fn crash(&self, passage: &Passage, cut: usize, crash: Crash) -> Result<Passage> {
        self.schedules.set(self.schedules.get() + 1);
        let last = passage.moments[..cut].iter().rev().find_map(Moment::step);
        let history = format!("{}\nthen {crash:?} at moment {cut}, after {last:?}", passage.history);
        let before = passage.before.after(&passage.moments[..cut]).crashed(crash);
        let moments = self.recover(&before).context(history.clone())?;
        Ok(Passage { before, moments, history })
    }

    /// As cron and a person would: a cycle, and a repair only if somebody has tampered with the ledger.
    fn recover(&self, world: &World) -> Result<Vec<Moment>> {
        self.rig.show(world);
        let mut run = self.rig.run("run-once", &Fault::None);
        let mut moments = Vec::new();
        if run.ran.code == Some(3) && world.is_damaged {
            moments = self.rig.run("repair", &Fault::None).moments;
            run = self.rig.run("run-once", &Fault::None);
        }
        if !matches!(run.moments.last(), Some(Moment::Ended)) {
            return Err(anyhow!("the recovery failed: {}", run.ran.stderr).context(BrokenPromise));
        }
        moments.extend(run.moments);
        let told = || format!("the recovery said {:?}", world.after(&moments).told.split_off(world.told.len()));
        let repairs = checks::ending(self.story, &self.rig, &world.after(&moments)).with_context(told)?;
        if repairs != self.repairs {
            // It has lost or set aside entries that it would have kept.
            return Err(anyhow!("the repair went otherwise than without a fault: {repairs:?}").context(BrokenPromise));
        }
        Ok(moments)
    }
}

fn is_note(path: &Path) -> bool {
    path.starts_with("workspace") && path.extension().is_none_or(|ending| ending != "tmp" && ending != "kept")
}
