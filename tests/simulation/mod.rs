//! Tests mdos as a storage engine is tested. The real binary tapes each step that it takes through the write seam. A
//! model of the disk says what a crash at any moment could leave, and the real binary then recovers from that.
//!
//! `MDOS_SCHEDULES` is the number of random schedules, and `MDOS_SEED` chooses others. While you look for a fault,
//! `MDOS_STORY` keeps a suite to one story, and `MDOS_SYNCS` to the syncs whose `FILE:LINE` contains that text.
//! One story has too few schedules, so a suite that counts them then fails at its very end.

mod checks;
mod dice;
mod disk;
mod omissions;
mod rig;
mod schedule;
mod stories;
mod world;

use std::cell::Cell;
use std::io::Write;

use anyhow::Result;
use mdos_ledger::disk::Step;
use mdos_ledger::faults::Taped;
use mdos_ledger::segment::is_segment;

use crate::harness::lacks;
pub use dice::Dice;
use disk::Crash;
use rig::Fault;
use schedule::{Passage, Place, Recording};
use world::Moment;

const MAX_FAILURES: usize = 100;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn chosen_stories() -> impl DoubleEndedIterator<Item = &'static stories::Story> {
    let only = std::env::var("MDOS_STORY").ok();
    stories::ALL.into_iter().filter(move |story| only.as_ref().is_none_or(|name| name == story.name))
}

/// Writes directly, since the test runner hides what `eprintln!` prints.
fn tell(text: &str) {
    std::io::stderr().write_all(format!("simulation: {text}\n").as_bytes()).unwrap();
}

/// Tries each story, and returns the number of schedules.
fn simulate(what: &str, seed: u64, play: impl Fn(&Recording, &mut Dice) -> Result<()>) -> usize {
    let mut schedules = 0;
    let lacks_program = |name| name == "decisions" && lacks("ssh-keygen") || name == "branch" && lacks("git");
    for story in chosen_stories().filter(|story| !lacks_program(story.name)) {
        let recording = Recording::of(story, "");
        play(&recording, &mut Dice(setting("MDOS_SEED", 0) << 8 | seed)).unwrap_or_else(|error| panic!("{error:#}"));
        schedules += recording.schedules.get();
    }
    tell(&format!("{schedules} schedules of {what}"));
    schedules
}

fn any_crash(dice: &mut Dice) -> Crash {
    [Crash::Kill, Crash::LoseAll, Crash::LoseSome(dice.roll()), Crash::LoseSome(dice.roll())][dice.below(4)]
}

/// The error that such a step meets in real life.
fn any_error(number: usize, step: &Step, dice: &mut Dice) -> Fault {
    Fault::Error(if *step == Step::Sync { "eio" } else { ["full", "stays-full", "eio"][dice.below(3)] }, number)
}

/// Crashes, and half the time crashes again during the recovery.
fn crash_and_maybe_again(recording: &Recording, passage: &Passage, cut: usize, dice: &mut Dice) -> Result<()> {
    let recovery = recording.crash(passage, cut, any_crash(dice))?;
    if dice.flip() {
        recording.crash(&recovery, recovery.any_cut(dice), any_crash(dice))?;
    }
    Ok(())
}

#[test]
#[ignore = "it takes minutes, and .ci/full runs it"]
fn a_crash_at_each_step_and_again_during_recovery() {
    let schedules = simulate("crashes", 1, |recording, dice| {
        let whole = &recording.whole;
        whole.cuts().into_iter().try_for_each(|cut| crash_and_maybe_again(recording, whole, cut, dice))
    });
    assert!(schedules >= 1000);
}

#[test]
#[ignore = "it takes minutes, and .ci/full runs it"]
fn an_error_at_each_step() {
    let schedules = simulate("errors", 2, |recording, dice| {
        for place in recording.places() {
            let failed = recording.with_fault(place.act, &any_error(place.number, place.step, dice))?;
            let recovery = recording.crash(&failed, failed.moments.len(), Crash::Kill)?;
            // What a failed sync has lost shows only after a power cut.
            if *place.step == Step::Sync {
                recording.crash(&recovery, recovery.moments.len(), Crash::LoseAll)?;
            }
        }
        Ok(())
    });
    assert!(schedules >= 1000);
}

#[test]
#[ignore = "it takes minutes, and .ci/full runs it"]
fn a_person_saves_at_each_step() {
    simulate("saves", 3, |recording, dice| {
        for place in recording.places() {
            for save in place.saves() {
                let crossed = recording.with_fault(place.act, &save)?;
                recording.crash(&crossed, crossed.moments.len(), Crash::LoseAll)?;
                recording.crash(&crossed, crossed.cut_near_save(dice), any_crash(dice))?;
            }
        }
        Ok(())
    });
}

/// Any fault, and any crash after it.
fn any_schedule(recording: &Recording, places: &[Place<'_>], dice: &mut Dice) -> Result<()> {
    let place = &places[dice.below(places.len())];
    match (dice.below(3), place.saves().get(dice.below(4))) {
        (0, _) => crash_and_maybe_again(recording, &recording.whole, recording.whole.any_cut(dice), dice),
        (1, Some(save)) => {
            let crossed = recording.with_fault(place.act, save)?;
            crash_and_maybe_again(recording, &crossed, crossed.cut_near_save(dice), dice)
        }
        _ => {
            let failed = recording.with_fault(place.act, &any_error(place.number, place.step, dice))?;
            crash_and_maybe_again(recording, &failed, failed.moments.len(), dice)
        }
    }
}

/// A long run goes on after a failure, so that it finds all that it can.
fn at_random(seed: u64) {
    let each = setting("MDOS_SCHEDULES", 120).div_ceil(2 * stories::ALL.len() as u64) as usize;
    let failures = Cell::new(0);
    simulate("chance", seed, |recording, dice| {
        let places = recording.places();
        while recording.schedules.get() < each && failures.get() < MAX_FAILURES {
            if let Err(error) = any_schedule(recording, &places, dice) {
                failures.set(failures.get() + 1);
                tell(&format!("FAILED: {error:#}"));
            }
        }
        Ok(())
    });
    assert_eq!(failures.get(), 0, "schedules have failed");
}

#[test]
fn random_schedules() {
    std::thread::scope(|scope| [4, 5].map(|seed| scope.spawn(move || at_random(seed))).map(drop));
}

#[test]
fn a_half_written_draft_is_not_taken_for_a_late_write_after_a_power_cut() {
    let recording = Recording::of(&stories::NFS, "");
    let steps = recording.whole.moments.iter().filter_map(Moment::step);
    let is_draft = |(step, path, _): (&Step, &std::path::PathBuf, bool)| {
        *step == Step::Create && path.to_string_lossy().ends_with("-tick.tmp")
    };
    let number = 1 + steps.into_iter().position(is_draft).unwrap();
    let failed = recording.with_fault(0, &Fault::Error("full", number)).unwrap();
    for seed in 0..12 {
        let recovery = recording.crash(&failed, failed.moments.len(), Crash::LoseSome(seed));
        recovery.unwrap_or_else(|error| panic!("{error:#}"));
    }
}

#[test]
fn a_power_cut_after_each_sync_of_a_long_queue_with_group_commit_and_a_lagging_head() {
    let recording = Recording::of(&stories::QUEUE, "");
    let whole = &recording.whole;
    // What each sync of the journal made durable, and whether `HEAD` moved before the next entry.
    let mut syncs: Vec<(String, bool)> = Vec::new();
    let mut unsynced = String::new();
    for moment in &whole.moments {
        let Moment::Seam(Taped::Step { step, path, bytes, .. }) = moment else { continue };
        match step {
            Step::Append if is_segment(path) => unsynced += &String::from_utf8_lossy(bytes),
            Step::Sync if is_segment(path) => syncs.push((std::mem::take(&mut unsynced), false)),
            Step::Rename(_) if path.ends_with("ledger/HEAD") => syncs.last_mut().unwrap().1 = true,
            _ => {}
        }
    }
    let is_shared = |entries: &str| {
        entries.split_once("operation.committed").is_some_and(|(_, later)| later.contains("operation.started"))
    };
    assert!(syncs.iter().any(|(entries, _)| is_shared(entries)), "no end shares its sync with a start");
    assert!(syncs.iter().any(|(entries, has_moved_head)| !entries.is_empty() && !has_moved_head), "`HEAD` never lags");

    // The exhaustive suites try every step. Here the power is cut just after each sync of the journal.
    let is_after_sync = |cut: &usize| {
        whole.moments[cut - 1].step().is_some_and(|(step, path, _)| *step == Step::Sync && is_segment(path))
    };
    for cut in whole.cuts().into_iter().filter(is_after_sync) {
        recording.crash(whole, cut, Crash::LoseAll).unwrap_or_else(|error| panic!("{error:#}"));
    }
}
