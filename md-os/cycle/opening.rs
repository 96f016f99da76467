//! Whether this process may write the journal, and what it must do first.

use anyhow::{Result, ensure};
use mdos_ledger::Digest;
use mdos_ledger::event::{Event, TakenOver};
use mdos_ledger::journal::Journal;
use mdos_ledger::state::State;
use mdos_workspace::settings;

use super::{Cycle, Recorder, Setting};
use crate::lock::Lock;
use crate::{git, plan, runner, signing};

#[derive(Debug, thiserror::Error)]
#[error("a pull has changed the settings, so this cycle has not run")]
pub struct NewSettings;

/// Pulls, if that is asked for, and says whether the cycle can go on from what came.
pub(super) fn share<'a>(setting: &Setting<'a>, lock: &'a Lock, sharing: git::Sharing) -> Result<git::Shared<'a>> {
    let layout = &setting.root.layout;
    let settings = || Digest::of_file(&layout.root.join(settings::FILE_NAME)).ok();
    let (before, shared) = (settings(), git::Shared::begin(layout, lock, sharing)?);
    ensure!(settings() == before, NewSettings);
    let Err(refusal) = runner::check(layout, &State::load(&layout.ledger)?.0) else { return Ok(shared) };
    if !setting.takes_over {
        // What a person has decided here still has to reach the runner.
        shared.finish()?;
        return Err(refusal.into());
    }
    ensure!(!shared.is_behind(), refusal.with_way_out("take over once a pull has brought all that it wrote"));
    Ok(shared)
}

impl<'a> Cycle<'a> {
    /// Reads the ledger, and ends what the last cycle left unended.
    pub(super) fn open(setting: &'a Setting<'a>, lock: &'a Lock) -> Result<Self> {
        let layout = &setting.root.layout;
        git::check_at_rest(layout)?;
        let (state, end) = State::load(&layout.ledger)?;
        let taken_over = match runner::check(layout, &state).and_then(|()| signing::vouch(layout, &end)) {
            Ok(()) => None,
            Err(refusal) if !setting.takes_over => return Err(refusal.into()),
            Err(_) => state.runner.as_ref().map(|from| Event::TakenOver(TakenOver { from: from.name.clone() })),
        };
        // After a power cut, this is what shows that the unsigned entries are its own. And the list of a repair,
        // whose removal may not be durable yet, must not come back once the ledger has grown.
        if layout.signing_key.is_some() || state.is_newly_repaired() {
            layout.ledger.adopt(layout.ledger.seen().unwrap_or(end.marked))?;
        }
        let checkpoint = end.checkpoint.clone();
        let (journal, torn) = Journal::resume(layout.ledger.clone(), end)?;
        let mut recorder = Recorder::new(state, Some(journal), setting);
        torn.into_iter().chain(taken_over).try_for_each(|event| recorder.note(event))?;
        recorder.record(plan::recovery(&recorder.state))?;
        // The cycle is about to act on what the last one wrote, and that may have been killed before its sync.
        recorder.sync()?;
        Ok(Self { checkpoint, ..Self::unrecorded(setting, lock, recorder) })
    }
}
