//! Whether this process may write the journal, and what it must do first.

use std::sync::Mutex;

use anyhow::{Result, ensure};
use mdos_decide::plan;
use mdos_ledger::Digest;
use mdos_ledger::chain::End;
use mdos_ledger::event::{Event, TakenOver};
use mdos_ledger::journal::Journal;
use mdos_ledger::objects::Objects;
use mdos_ledger::state::State;
use mdos_workspace::settings;

use super::{Cycle, CycleOptions, Recorder};
use crate::execute::Host;
use crate::git;
use crate::observe::RunContext;
use crate::root::{Lock, Root, machine, signing};

#[derive(Debug, thiserror::Error)]
#[error("a pull has changed the settings, so this cycle has not run")]
pub struct NewSettings;

/// Starts the Git session, pulling if `sharing` asks for it. Fails if the cycle cannot continue from what was pulled.
/// Also returns the ledger, as it has read that.
pub(super) fn begin_git<'a>(
    root: &'a Root,
    lock: &'a Lock,
    sharing: git::Sharing,
    takes_over: bool,
) -> Result<(git::GitSession<'a>, (State, End))> {
    let layout = &root.layout;
    let settings = || Digest::of_file(&layout.root.join(settings::FILE_NAME)).ok();
    let settings_before = settings();
    let git = git::GitSession::begin(root, lock, sharing)?;
    ensure!(settings() == settings_before, NewSettings);
    let ledger = State::load(&layout.ledger)?;
    let Err(refusal) = machine::check_is_runner(layout, &ledger.0) else { return Ok((git, ledger)) };
    if !takes_over {
        // Another machine is the runner. Decisions that a person made here must still reach it through Git.
        git.finish(&layout.ledger)?;
        return Err(refusal.into());
    }
    ensure!(!git.is_behind(), refusal.with_fix("take over once a pull has brought all that it wrote"));
    Ok((git, ledger))
}

impl<'a> Cycle<'a> {
    /// Reads the ledger, unless the caller has `loaded` it under this lock, and ends the attempts that a crash cut short.
    pub(super) fn open(
        context: &'a RunContext<'a>,
        options: &'a CycleOptions,
        lock: &'a Lock,
        loaded: Option<(State, End)>,
    ) -> Result<Self> {
        let layout = &context.root.layout;
        git::check_nothing_unfinished(layout)?;
        let (state, end) = loaded.map_or_else(|| State::load(&layout.ledger), Ok)?;
        let taken_over =
            match machine::check_is_runner(layout, &state).and_then(|()| signing::check_is_own_chain(layout, &end)) {
                Ok(()) => None,
                Err(refusal) if !options.takes_over => return Err(refusal.into()),
                Err(_) => state.runner.as_ref().map(|from| Event::TakenOver(TakenOver { from: from.name.clone() })),
            };
        // Make the last seen head durable, for two reasons. After a power cut, it proves that this machine wrote the
        // unsigned entries. And a repair's list, whose removal may not be durable yet, must not reappear after the
        // ledger has grown.
        if layout.signing_key.is_some() || state.is_newly_repaired() {
            layout.ledger.adopt(layout.ledger.seen().unwrap_or(end.marked))?;
        }
        let checkpoint = end.checkpoint.clone();
        let (journal, torn) = Journal::resume(layout.ledger.clone(), end, &machine::this_runner())?;
        let mut recorder = Recorder::new(state, Some(journal), context);
        torn.into_iter().chain(taken_over).try_for_each(|event| recorder.record_session_event(event))?;
        recorder.record(plan::recovery(&recorder.state))?;
        // This cycle acts on what the previous one wrote, and that cycle may have been killed before it synced.
        recorder.sync()?;
        let unpacked = Objects::of(&layout.ledger).pack_loose().err();
        let errors = unpacked.map(|error| format!("some objects are not packed, and the next cycle will try: {error}"));
        Ok(Self {
            context,
            host: Host::new(context, lock),
            options,
            recorder: Mutex::new(recorder),
            scan_facts: Mutex::default(),
            conversations: Mutex::default(),
            active: Mutex::default(),
            published: Mutex::default(),
            errors: Mutex::new(errors.into_iter().collect()),
            checkpoint,
        })
    }
}
