//! Shows that the simulation can fail: each sync in the source is left out in turn, and then some power cut must
//! break a promise.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Result;

use super::checks::{BrokenPromise, LeftoverDraft};
use super::dice::Dice;
use super::disk::Crash;
use super::rig::Fault;
use super::schedule::{Passage, Recording};
use super::stories::Story;
use super::world::Moment;
use crate::harness::lacks;

const CALLS: [&str; 6] =
    ["sync_parent(", "disk::sync_file(", ".sync()", "disk::create(", "disk::replace(", ".record_durably("];
/// In the comment above a sync that is there for another reason.
const EXEMPT: &str = "No promise rests on";
/// In the comment above a sync whose omission must show, though only by a draft that stays in the workspace.
const KEEPS_TIDY: &str = "bring the draft back";

/// What leads to the moments in which a sync is made.
#[derive(Clone, Debug)]
enum Opening {
    Nothing,
    /// A kill just before the first or the last sync at this site.
    Kill(String, bool),
    Fault(usize, Fault),
}

impl Opening {
    /// `None` for the story itself.
    fn play(&self, recording: &Recording) -> Result<Option<Passage>> {
        Ok(Some(match self {
            Self::Nothing => return Ok(None),
            Self::Kill(site, is_first) => {
                let at = occurrences(&recording.whole, site);
                let Some(cut) = (if *is_first { at.first() } else { at.last() }) else { return Ok(None) };
                recording.crash(&recording.whole, *cut, Crash::Kill)?
            }
            Self::Fault(act, fault) => recording.with_fault(*act, fault)?,
        }))
    }
}

fn occurrences(passage: &Passage, site: &str) -> Vec<usize> {
    (0..passage.moments.len()).filter(|at| passage.moments[*at].site() == Some(site)).collect()
}

fn sites(passage: &Passage) -> BTreeSet<String> {
    passage.moments.iter().filter_map(Moment::site).map(str::to_owned).collect()
}

/// Each `FILE:LINE` that syncs and is not exempt, with whether it may only pass on its caller's sync.
fn sites_in_source() -> BTreeMap<String, bool> {
    let top = env!("CARGO_MANIFEST_DIR");
    let mut sites = BTreeMap::new();
    let files = ["ledger/src", "md-os"].into_iter().flat_map(|folder| walkdir::WalkDir::new(format!("{top}/{folder}")));
    for file in files.flatten().filter(|file| file.path().extension().is_some_and(|ending| ending == "rs")) {
        let text = fs::read_to_string(file.path()).unwrap();
        let name = file.path().strip_prefix(top).unwrap();
        let mut before = "";
        let mut passes_on = false;
        for (number, line) in (1..).zip(text.lines()) {
            if line.contains("fn ") {
                passes_on = before.contains("#[track_caller]");
            } else if CALLS.iter().any(|call| line.contains(call)) && !before.contains(EXEMPT) {
                sites.insert(format!("{}:{number}", name.display()), passes_on);
            }
            before = line;
        }
    }
    sites
}

/// For each site, the ways to reach it.
fn openings() -> BTreeMap<String, Vec<(&'static Story, Opening)>> {
    let mut openings = BTreeMap::<_, Vec<_>>::new();
    for story in super::chosen_stories().rev() {
        let recording = Recording::of(story, "");
        let kills = sites(&recording.whole).into_iter().flat_map(|site| {
            let is_repeated = occurrences(&recording.whole, &site).len() > 1;
            [true].into_iter().chain(is_repeated.then_some(false)).map(move |first| Opening::Kill(site.clone(), first))
        });
        let places = recording.places().into_iter().filter(|place| place.is_exchange());
        // The slow kinds of save reach no sync that the quick ones do not.
        let saves =
            places.flat_map(|place| place.saves().into_iter().take(2).map(move |save| Opening::Fault(place.act, save)));
        for opening in [Opening::Nothing].into_iter().chain(saves).chain(kills) {
            let passage = opening.play(&recording).unwrap();
            for site in sites(passage.as_ref().unwrap_or(&recording.whole)) {
                openings.entry(site).or_default().push((story, opening.clone()));
            }
        }
    }
    openings
}

/// Cuts the power at growing distances after the sync that is left out, until a promise breaks.
fn search(recording: &Recording, opening: &Opening, site: &str, dice: &mut Dice) -> Option<anyhow::Error> {
    let played = opening.play(recording).ok()?;
    let passage = played.as_ref().unwrap_or(&recording.whole);
    let end = passage.moments.len();
    let mut at = occurrences(passage, site);
    // It may have been left out before the kill.
    at.extend(matches!(opening, Opening::Kill(..)).then_some(0));
    let mut power_cuts = vec![(end, Crash::LoseAll)];
    for _ in 0..8 {
        let reach = 4 << dice.below(5);
        let cut = at.get(dice.below(at.len().max(1))).map_or(end, |at| end.min(at + 1 + dice.below(reach)));
        power_cuts.push((cut, if dice.below(4) == 0 { Crash::LoseAll } else { Crash::LoseSome(dice.roll()) }));
    }
    let keeps_tidy = line_above(site).contains(KEEPS_TIDY);
    let counts = |error: &anyhow::Error| error.is::<BrokenPromise>() || keeps_tidy && error.is::<LeftoverDraft>();
    let broken_promise = |cut, crash| recording.crash(passage, cut, crash).err().filter(counts);
    // A kill loses no write. So if that breaks a promise too, the cause is not the sync.
    power_cuts
        .into_iter()
        .find_map(|(cut, crash)| broken_promise(cut, crash).filter(|_| broken_promise(cut, Crash::Kill).is_none()))
}

fn is_noticed(site: &str, openings: &[(&'static Story, Opening)]) -> bool {
    let mut recordings = BTreeMap::new();
    let mut dice = Dice(0);
    let mut openings = openings.to_vec();
    let (file, line) = place(site);
    openings.sort_by_key(|(_, opening)| match opening {
        Opening::Nothing => (0, 0),
        Opening::Kill(other, _) if place(other).0 == file => (1, place(other).1.wrapping_sub(line + 1)),
        Opening::Fault(..) => (2, 0),
        Opening::Kill(other, _) => (3, usize::from(!other.starts_with("md-os/cycle/attempt"))),
    });
    // The likeliest are tried most often, and then each in turn.
    let likeliest = (1..=15).flat_map(|round| openings.iter().take(2 * round));
    likeliest.chain(openings.iter().cycle()).zip(1..=1000).any(|((story, opening), tries)| {
        let recording = recordings.entry(story.name).or_insert_with(|| Recording::of(story, site));
        let found = search(recording, opening, site, &mut dice);
        found.inspect(|error| println!("without {site}, after {tries} tries: {}", error.root_cause())).is_some()
    })
}

fn line_above(site: &str) -> String {
    let (file, line) = place(site);
    crate::docs::page(file).lines().nth(line - 2).unwrap().to_owned()
}

fn place(site: &str) -> (&str, usize) {
    site.split_once(':').map(|(file, line)| (file, line.parse().unwrap())).unwrap()
}

#[test]
#[ignore = "it takes minutes, and .ci/full runs it"]
fn each_sync_is_needed() {
    if lacks("ssh-keygen") || lacks("git") {
        return;
    }
    let openings = openings();
    let only = std::env::var("MDOS_SYNCS").unwrap_or_default();
    let sites = Vec::from_iter(sites_in_source().into_iter().filter(|(site, _)| site.contains(&only)));
    let is_missed = |(site, passes_on): &(String, bool)| {
        openings.get(site).map_or(!passes_on, |openings| !is_noticed(site, openings))
    };
    // Each of two threads takes every other site.
    let missed_from = |first| {
        sites.iter().skip(first).step_by(2).filter(|site| is_missed(site)).map(|(site, _)| site).collect::<Vec<_>>()
    };
    let missed = std::thread::scope(|scope| {
        [0, 1].map(|first| scope.spawn(move || missed_from(first))).map(|thread| thread.join().unwrap())
    })
    .concat();
    assert!(missed.is_empty(), "no promise breaks without these syncs: {missed:#?}");
}
