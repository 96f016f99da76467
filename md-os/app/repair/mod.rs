//! Repairs a ledger that fails verification. No byte is discarded, and work that might run twice is held.

mod objects;

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use mdos_decide::plan::{self, Planner};
use mdos_ledger::census::Census;
use mdos_ledger::chain::Untrusted;
use mdos_ledger::disk;
use mdos_ledger::event::{Appended, Doubted, Effect, Event, Repaired, SessionEnd, TakenOver};
use mdos_ledger::objects::{Objects, Packing};
use mdos_ledger::repair::{Exchange, Salvage, finish_exchange};
use mdos_ledger::starts::Starts;
use mdos_ledger::state::State;
use mdos_workspace::agenda::MAX_NOTE_BYTES;
use mdos_workspace::layout::Layout;

use super::cycle_options;
use crate::cycle::{self, CycleOptions, DryRun, Snapshot};
use crate::git::{self, History};
use crate::observe::RunContext;
use crate::publish::reports;
use crate::root::{Lock, Root, machine, random, signing};

/// What was done, or in a dry run would be.
#[derive(Default)]
pub struct RepairReport {
    /// The repair's ledger entry. `None` if none was needed.
    pub repaired: Option<Repaired>,
    /// Explains why no entry was needed although something was wrong.
    pub remark: Option<String>,
    pub found_objects: usize,
    pub held: Vec<Doubted>,
    pub ran_twice: Vec<Doubted>,
    /// The journal's files were replaced.
    is_exchanged: bool,
    /// Why the reports or the signature could not be brought up to date afterwards.
    pub error: Option<anyhow::Error>,
    /// A Git merge or similar operation is unfinished.
    pub is_git_unfinished: bool,
}

pub struct RepairOptions {
    pub dry_run: bool,
    /// Hold only work that is unsafe to repeat. The rest runs again without approval.
    pub hold_writes_only: bool,
    pub take_over: bool,
    /// A person vouches for the entries that are kept, so they are signed without proof that they are genuine.
    pub vouch: bool,
    pub now: Option<Timestamp>,
}

struct Repairer<'a> {
    context: RunContext<'a>,
    options: &'a RepairOptions,
    history: History<'a>,
    /// `None` in a dry run.
    lock: Option<Lock>,
}

pub fn repair(root: &Root, options: &RepairOptions) -> Result<RepairReport> {
    let report = repair_ledger(root, options)?;
    if !options.dry_run {
        super::health::note_verified(&root.layout, None);
    }
    Ok(report)
}

fn repair_ledger(root: &Root, options: &RepairOptions) -> Result<RepairReport> {
    let layout = &root.layout;
    let context = RunContext::new(root, options.now);
    let lock = (!options.dry_run).then(|| Lock::wait_for(root)).transpose()?;
    git::check_no_rebase(layout)?;
    let was_begun = lock.is_some() && finish_exchange(&layout.ledger)?;
    let repairer = Repairer { context, options, history: History::of(&layout.ledger), lock };
    let mut census = Census::default();
    let report = match layout.ledger.read(|entry, _| census.apply(entry)) {
        Ok(_) if was_begun => {
            RepairReport { is_exchanged: true, ..RepairReport::remark("A repair that was cut short is finished.") }
        }
        Ok(_) => repairer.repair_objects(&census)?,
        Err(refusal) => repairer.learn_of_repair()?.map_or_else(|| repairer.repair_chain(&refusal), Ok)?,
    };
    let error = report.is_exchanged.then(|| repairer.conclude().err()).flatten();
    Ok(RepairReport { error, is_git_unfinished: git::unfinished(layout).is_some(), ..report })
}

impl RepairReport {
    fn remark(text: impl Into<String>) -> Self {
        Self { remark: Some(text.into()), ..Self::default() }
    }
}

impl Repairer<'_> {
    /// Accepts a repair made in another clone, if that repair superseded the head that this machine last saw.
    fn learn_of_repair(&self) -> Result<Option<RepairReport>> {
        let ledger = &self.context.root.layout.ledger;
        let Some(seen) = ledger.seen() else { return Ok(None) };
        let mut covering = None;
        let read = ledger.as_if_unseen().read(|entry, _| {
            if let Some(Event::Repaired(Repaired { former_heads, rehashed_from, .. })) = &entry.event
                && (former_heads.contains(&seen)
                    || rehashed_from.is_some_and(|from| (from..entry.head.seq).contains(&seen.seq)))
            {
                covering = Some(entry.head.seq);
            }
        });
        let Some((end, seq)) = read.ok().zip(covering) else { return Ok(None) };
        // Anyone who can write to the ledger can forge a repair entry, so check the signature.
        self.check_signable(|key| signing::check(&self.context.root.layout, &end, key).is_ok())?;
        self.lock.as_ref().map(|_| ledger.adopt(end.marked)).transpose()?;
        Ok(Some(RepairReport::remark(format!(
            "The repair at entry {seq} already covers the entries that this machine last saw, so it continues from there."
        ))))
    }

    /// This machine will sign the entries that it continues from. So they must be proved to be its own, or a person
    /// must vouch for them.
    fn check_signable(&self, is_proved: impl FnOnce(&str) -> bool) -> Result<(), Untrusted> {
        let layout = &self.context.root.layout;
        if self.options.vouch || self.options.dry_run || signing::own_key(layout).is_none_or(|key| is_proved(&key)) {
            return Ok(());
        }
        let cause =
            "a repair would sign entries that someone may have changed, since mdos cannot tell damage from tampering";
        let fix = "restore it from a copy that you trust; or if you know it to be genuine, run `mdos repair --vouch`";
        Err(Untrusted::new(&layout.ledger.folder, None, cause).with_fix(fix))
    }

    fn packing(&self) -> Option<Packing> {
        self.lock.as_ref().map(|_| Packing::begin(&self.context.root.layout.ledger, &machine::this_runner()))
    }

    fn repair_objects(&self, census: &Census) -> Result<RepairReport> {
        let layout = &self.context.root.layout;
        let state = State::load(&layout.ledger)?.0;
        let packing = self.packing();
        let (found_objects, lost_objects) =
            objects::recover(layout, census, &state, &self.history, self.lock.is_some())?;
        drop(packing);
        let cause = "objects that were damaged or missing".to_owned();
        let repaired =
            (found_objects + lost_objects.len() > 0).then(|| Repaired { cause, lost_objects, ..Repaired::default() });
        // Restoring an object changes no history, so any clone may do it. Only the runner records that.
        let is_recorded =
            |repaired: &Repaired| !repaired.lost_objects.is_empty() || machine::other_runner(&state).is_none();
        if let Some((lock, repaired)) = self.lock.as_ref().zip(repaired.clone().filter(is_recorded)) {
            let cycle_options = CycleOptions { takes_over: self.options.take_over, ..cycle_options(self.context.root) };
            cycle::run_without_jobs(&self.context, &cycle_options, lock, |recorder| {
                Ok(recorder.record_session_event(Event::Repaired(repaired))?)
            })?;
        }
        Ok(RepairReport { repaired, found_objects, ..RepairReport::default() })
    }

    fn repair_chain(&self, refusal: &Untrusted) -> Result<RepairReport> {
        let layout = &self.context.root.layout;
        let mut state = State::default();
        let mut census = Census::default();
        let salvage = Salvage::gather(&layout.ledger, &mut |head| self.history.segment_with(head))?;
        self.check_signable(|_| layout.ledger.seen().is_some_and(|seen| salvage.ends_at(seen)))?;
        let mut keys = BTreeSet::new();
        salvage.replay(|entry, _| {
            if let Some(Event::Started(started)) = &entry.event {
                keys.insert(started.idempotency_key.clone());
            }
            census.apply(&entry);
            state.apply(&entry);
            Ok(())
        })?;
        let taken_over =
            machine::other_runner(&state).map(|from| Event::TakenOver(TakenOver { from: from.to_owned() }));
        if !self.options.take_over {
            let fix = "repair it on that runner, and fetch the result; or pass `--take-over` to become the runner";
            machine::check_is_runner(layout, &state).map_err(|refusal| refusal.with_fix(fix))?;
        }
        let _packing = self.packing();
        let (found_objects, lost_objects) =
            objects::recover(layout, &census, &state, &self.history, self.lock.is_some())?;
        let place = layout.show(&refusal.file) + &refusal.line.map(|line| format!(":{line}")).unwrap_or_default();
        let cause = format!("{place}: {}", refusal.cause.replace(&format!("{}/", layout.root.display()), ""));
        let mut repaired = Repaired { cause, lost_objects, ..salvage.facts.clone() };
        let mut off_chain_runs = if repaired.incomplete { Starts::of(&layout.ledger).read() } else { Vec::new() };
        off_chain_runs.extend(salvage.off_chain.iter().cloned());
        let plan::OffChainRuns { possible_repeats, ran_twice } = plan::off_chain_runs(&off_chain_runs, &keys, &state);
        let appended = if repaired.incomplete { texts_in_place(layout, &state) } else { Vec::new() };
        let held = self.held(possible_repeats, &salvage, state)?;
        if self.lock.is_some() {
            let mut exchange = Exchange::begin(&layout.ledger, &salvage)?;
            let session = random()?;
            repaired.kept = exchange.keep_old()?;
            let opening = [cycle::session_start(&self.context.clock, &self.context.root.settings.notify)]
                .into_iter()
                .chain(taken_over);
            let events =
                opening.chain([Event::Repaired(repaired.clone())]).chain(held.iter().cloned().map(Event::Doubted));
            let mut steps: Vec<_> = events.map(|event| (session.into(), event)).chain(appended).collect();
            steps.push((session.into(), Event::SessionEnd(SessionEnd { unreported: true, answered: None })));
            exchange.commit(self.context.clock.now(), session, &steps)?;
        }
        Ok(RepairReport {
            repaired: Some(repaired),
            found_objects,
            held,
            ran_twice,
            is_exchanged: self.lock.is_some(),
            ..RepairReport::default()
        })
    }

    /// The work to hold: what the set-aside entries show to have run and, if entries are lost, everything that is due.
    fn held(&self, mut possible_repeats: Vec<Doubted>, salvage: &Salvage, state: State) -> Result<Vec<Doubted>> {
        let dry_run = DryRun::from_snapshot(&self.context, Snapshot::with_state(self.context.root, state), None)?;
        let scan = &dry_run.scan;
        let mut possibly_executed = Vec::new();
        for intent in scan.workspace.intents.values().filter(|_| salvage.facts.incomplete) {
            // A checkout may have just written the files of an `each`. Observe at a later time, so that they count as
            // settled.
            let soon = scan.now.max(jiff::Timestamp::now()) + SignedDuration::from_mins(1);
            let observed = dry_run.observe(intent, soon);
            let due = |planner: &Planner<'_>| planner.possibly_executed(&observed, &scan.agenda(), salvage.whole_after);
            possibly_executed.extend(dry_run.with_planner(&intent.id, due).into_iter().flatten());
        }
        let broken = scan.workspace.broken.iter().filter(|_| salvage.facts.incomplete);
        possibly_executed.extend(broken.flat_map(|broken| plan::possibly_executed_if_unreadable(&broken.id)));
        // For the same work, the last doubt in the list supplies the reason. Those from stray entries say more, so they
        // go last.
        let is_listed = |suspect: &Doubted| {
            possible_repeats
                .iter()
                .any(|repeat| (&repeat.intent, &repeat.occasion) == (&suspect.intent, &suspect.occasion))
        };
        possibly_executed.retain(|suspect| suspect.operation.is_some() || !is_listed(suspect));
        possibly_executed.append(&mut possible_repeats);
        let is_safe = |repeat: &Doubted| {
            let intent = scan.workspace.intents.get(&repeat.intent);
            intent.is_some_and(|intent| intent.effect() != Effect::Write || intent.contract.idempotent)
        };
        possibly_executed.retain(|repeat| !(self.options.hold_writes_only && is_safe(repeat)));
        Ok(possibly_executed)
    }

    fn conclude(&self) -> Result<()> {
        let layout = &self.context.root.layout;
        let (state, spill, _) = reports::Spill::fold(&self.context.root.layout.ledger, None)?;
        Starts::of(&layout.ledger).clear();
        reports::rebuild(layout, &state, Some(&spill))?;
        signing::sign_checkpoint(layout, state.head, None)
    }
}

/// Returns an `Appended` entry for each appended output whose text is already in its note. The original entry may be
/// among those lost, and the text must not be added twice.
fn texts_in_place(layout: &Layout, state: &State) -> Vec<plan::Step> {
    let mut steps = Vec::new();
    for operation in state.open_operations() {
        for made in
            operation.artifacts().filter(|made| made.append.is_some() && !operation.appended.contains_key(&made.path))
        {
            let words =
                |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).split_whitespace().collect::<Vec<_>>().join(" ");
            let note = disk::read(&layout.workspace.join(&made.path), MAX_NOTE_BYTES).map(words).unwrap_or_default();
            if Objects::of(&layout.ledger).read(made.sha256).is_ok_and(|text| note.contains(&words(text))) {
                let appended = Appended {
                    intent: operation.intent.clone(),
                    path: made.path.clone(),
                    edit: None,
                    earlier_copies: None,
                };
                steps.push((operation.id.clone(), Event::Appended(appended)));
            }
        }
    }
    steps
}
