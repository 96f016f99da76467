//! Looks at the disk for the triggers that depend on it. They go by content, so a touch is no change.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mdos_ledger::event::{FileDigest, When};
use mdos_ledger::state::State;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::intent::{Intent, any_filling};
use mdos_workspace::layout::Layout;

use crate::arrival::{Arrivals, has_unfinished_name};
use crate::plan::{Planner, Sight, Unfinished};
use crate::resolve::{self, Resolved};

pub fn observe(planner: &Planner<'_>, layout: &Layout) -> Sight {
    match planner.intent.contract.timing.when {
        When::Changed if planner.outlook.is_active() => Sight { inputs: inputs(planner, layout), ..Sight::default() },
        When::Each => items(planner, layout),
        _ => Sight::default(),
    }
}

fn inputs(planner: &Planner<'_>, layout: &Layout) -> Option<Digest> {
    let probe = planner.probe().ok()?;
    let resolved = Some(resolve::resolve(&probe, layout)).filter(|resolved| resolved.obstacle().is_none())?;
    let hash = |(path, real): (&WorkPath, &std::path::PathBuf)| {
        Some((path.clone(), resolved.expected.get(path).copied().or_else(|| layout.files.digest(real).ok())?))
    };
    Some(fingerprint(&resolved.inputs.iter().map(hash).collect::<Option<_>>()?, &probe.intent, planner.state))
}

/// One digest for a set of inputs. What the intent made itself is left out, or each run would call for another.
pub fn fingerprint(inputs: &BTreeMap<WorkPath, Digest>, intent: &Intent, state: &State) -> Digest {
    let triggers = inputs.iter().filter(|(path, _)| !is_own(path, intent, state));
    Digest::of(triggers.map(|(path, digest)| format!("{digest}{path}\0")).collect::<String>())
}

fn is_own(path: &WorkPath, intent: &Intent, state: &State) -> bool {
    intent.contract.outputs.iter().any(|output| output.holds(path))
        || state.artifacts.get(path).is_some_and(|made| made.intent == intent.id)
        || state.appended.get(path).is_some_and(|authors| authors.contains(&intent.id))
}

fn items(planner: &Planner<'_>, layout: &Layout) -> Sight {
    let (intent, timing) = (planner.intent, &planner.intent.contract.timing);
    // Files have real times, so a `--now` in the past cannot make them young.
    let mut arrivals = Arrivals::at(planner.outlook.now.max(Timestamp::now()));
    let moved = timing.move_to.as_ref().and_then(any_filling);
    let is_moved = |path: &WorkPath| {
        moved.as_ref().zip(path.as_str().rsplit_once('/')).is_some_and(|(moved, (folder, _))| moved.matches(folder))
    };
    let matching = Resolved::matching(&timing.each, &intent.contract.outputs, layout);
    let mut sight = Sight { fault: matching.unavailable, ..Sight::default() };
    for (path, real) in matching.inputs {
        if is_moved(&path) || is_own(&path, intent, planner.state) {
            continue;
        }
        if has_unfinished_name(&path, &timing.each.include) {
            sight.unsettled.insert(path, Unfinished::TemporaryName);
            continue;
        }
        // A file that stays after its run need not be looked into in every cycle.
        let through_with = || {
            planner
                .outlook
                .record
                .items
                .range((path.clone(), Digest::default())..)
                .take_while(|(done, _)| *done == path)
        };
        let digest = || layout.files.digest(&real).unwrap_or_default();
        let unchanged =
            through_with().next().map(|_| digest()).filter(|now| through_with().any(|(_, done)| done == now));
        match unchanged.is_none().then(|| arrivals.unfinished(&real)).flatten() {
            // A file that cannot be read is an item all the same, so that its operation says so.
            None => sight.items.push(FileDigest { sha256: unchanged.unwrap_or_else(digest), path }),
            Some(why) => {
                // No stamp will show that it has come to rest.
                layout.files.take_witnesses();
                sight.unsettled.insert(path, why);
            }
        }
    }
    sight
}
