//! `mdos repair`: the way out of each refusal of the ledger.

mod objects;
mod print;

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::SignedDuration;
use mdos_ledger::census::Census;
use mdos_ledger::chain::{Ledger, Untrusted};
use mdos_ledger::disk;
use mdos_ledger::event::{Appended, Doubted, Effect, Event, Repaired, SessionEnd, TakenOver};
use mdos_ledger::objects::Objects;
use mdos_ledger::repair::{Exchange, Salvage, finish_exchange};
use mdos_ledger::starts::Starts;
use mdos_ledger::state::State;
use mdos_workspace::agenda::MAX_NOTE_BYTES;
use mdos_workspace::layout::Layout;

use crate::cli::Repair;
use crate::cycle::{self, Setting};
use crate::exit::Exit;
use crate::git::{self, History};
use crate::lock::Lock;
use crate::observe::observe;
use crate::plan::{self, Planner};
use crate::root::Root;
use crate::{report, runner, signing, term};

/// What was done, or in a dry run would be.
#[derive(Default)]
struct Account {
    /// `None` if no entry was needed.
    repaired: Option<Repaired>,
    /// Why that is, if something was wrong all the same.
    remark: Option<String>,
    found_objects: usize,
    held: Vec<Doubted>,
    twice: Vec<Doubted>,
    /// The journal has new files.
    is_exchanged: bool,
}

struct Mender<'a> {
    setting: Setting<'a>,
    arguments: &'a Repair,
    history: History<'a>,
    /// `None` in a dry run.
    lock: Option<Lock>,
}

pub fn repair(root: &Root, arguments: &Repair, json: bool) -> Result<Exit> {
    let (layout, mut setting) = (&root.layout, Setting::new(root, arguments.at.now, None));
    setting.takes_over = arguments.take_over;
    let lock = (!arguments.dry_run).then(|| super::wait_for_lock(root)).transpose()?;
    git::check_no_rebase(layout)?;
    let was_begun = lock.is_some() && finish_exchange(&layout.ledger)?;
    let (mender, mut census) =
        (Mender { setting, arguments, history: History::of(&layout.ledger), lock }, Census::default());
    let account = match layout.ledger.read(|entry, _| census.apply(entry)) {
        Ok(_) if was_begun => {
            Account { is_exchanged: true, ..Account::remark("A repair that was cut short is finished.") }
        }
        Ok(_) => mender.mend_objects(&census)?,
        Err(refusal) => mender.learn_of_repair()?.map_or_else(|| mender.mend_chain(&refusal), Ok)?,
    };
    let concluded = account.is_exchanged.then(|| mender.conclude()).transpose();
    print::account(&account, layout, arguments.dry_run, json);
    if let Err(error) = &concluded {
        term::error(&format!("the repair is made, and the next cycle will try the rest: {error:#}"), None);
    }
    Ok(Exit::trouble_if(concluded.is_err()))
}

impl Account {
    fn remark(text: impl Into<String>) -> Self {
        Self { remark: Some(text.into()), ..Self::default() }
    }
}

impl Mender<'_> {
    /// Another clone may have repaired the ledger, and so made this machine's last head a former one.
    fn learn_of_repair(&self) -> Result<Option<Account>> {
        let ledger = &self.setting.root.layout.ledger;
        let (Some(seen), mut covering) = (ledger.seen(), None) else { return Ok(None) };
        let read = Ledger { last_seen: Default::default(), ..ledger.clone() }.read(|entry, _| {
            if let Some(Event::Repaired(Repaired { former_heads, rehashed_from, .. })) = &entry.event
                && (former_heads.contains(&seen)
                    || rehashed_from.is_some_and(|from| (from..entry.head.seq).contains(&seen.seq)))
            {
                covering = Some(entry.head.seq);
            }
        });
        let Some((end, seq)) = read.ok().zip(covering) else { return Ok(None) };
        // Anyone who can write the ledger can write such an entry.
        self.check_signable(|key| signing::check(&self.setting.root.layout, &end, key).is_ok())?;
        self.lock.as_ref().map(|_| ledger.adopt(end.marked)).transpose()?;
        Ok(Some(Account::remark(format!(
            "The repair at entry {seq} has dealt with what this machine last saw. It goes on from there."
        ))))
    }

    /// This machine signs what it goes on from. So that must be proved to be its own, or a person must answer for it.
    fn check_signable(&self, is_proved: impl FnOnce(&str) -> bool) -> Result<(), Untrusted> {
        let layout = &self.setting.root.layout;
        if self.arguments.vouch || self.arguments.dry_run || signing::own_key(layout).is_none_or(|key| is_proved(&key))
        {
            return Ok(());
        }
        let cause =
            "a repair would sign entries that may not be those that were written here: damage and a rewrite look alike";
        let way_out =
            "restore it from a copy that you trust; or if you know it to be genuine, run `mdos repair --vouch`";
        Err(Untrusted::new(&layout.ledger.folder, None, cause).with_way_out(way_out))
    }

    fn mend_objects(&self, census: &Census) -> Result<Account> {
        let layout = &self.setting.root.layout;
        let state = State::load(&layout.ledger)?.0;
        let (found_objects, lost_objects) = objects::mend(layout, census, &state, &self.history, self.lock.is_some())?;
        let cause = "objects that were damaged or missing".to_owned();
        let repaired =
            (found_objects + lost_objects.len() > 0).then(|| Repaired { cause, lost_objects, ..Repaired::default() });
        // To put back what a hash names changes no history, so any clone may do it.
        let is_recorded = |repaired: &Repaired| !repaired.lost_objects.is_empty() || runner::other(&state).is_none();
        if let Some((lock, repaired)) = self.lock.as_ref().zip(repaired.clone().filter(is_recorded)) {
            cycle::settle(&self.setting, lock, |recorder| Ok(recorder.note(Event::Repaired(repaired))?))?;
        }
        Ok(Account { repaired, found_objects, ..Account::default() })
    }

    fn mend_chain(&self, refusal: &Untrusted) -> Result<Account> {
        let (layout, mut state, mut census) = (&self.setting.root.layout, State::default(), Census::default());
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
        let taken_over = runner::other(&state).map(|from| Event::TakenOver(TakenOver { from: from.to_owned() }));
        if !self.arguments.take_over {
            let way_out = "repair it on that runner, and fetch the result; or pass `--take-over` to become the runner";
            runner::check(layout, &state).map_err(|refusal| refusal.with_way_out(way_out))?;
        }
        let (found_objects, lost_objects) = objects::mend(layout, &census, &state, &self.history, self.lock.is_some())?;
        let place = layout.show(&refusal.file) + &refusal.line.map(|line| format!(":{line}")).unwrap_or_default();
        let cause = format!("{place}: {}", refusal.cause.replace(&format!("{}/", layout.root.display()), ""));
        let mut repaired = Repaired { cause, lost_objects, ..salvage.facts.clone() };
        let mut strays = if repaired.incomplete { Starts::of(&layout.ledger).read() } else { Vec::new() };
        strays.extend(salvage.strays.iter().cloned());
        let plan::Strays { doubts, twice } = plan::strays(&strays, &keys, &state);
        let appended = if repaired.incomplete { texts_in_place(layout, &state) } else { Vec::new() };
        let held = self.held(doubts, &salvage, state)?;
        if self.lock.is_some() {
            let (mut exchange, session) = (Exchange::begin(&layout.ledger, &salvage)?, cycle::random()?);
            repaired.kept = exchange.keep_old()?;
            let opening = [cycle::session_start(&self.setting.clock)].into_iter().chain(taken_over);
            let events =
                opening.chain([Event::Repaired(repaired.clone())]).chain(held.iter().cloned().map(Event::Doubted));
            let mut steps: Vec<_> = events.map(|event| (session.into(), event)).chain(appended).collect();
            steps.push((session.into(), Event::SessionEnd(SessionEnd { unreported: true })));
            exchange.commit(self.setting.clock.now(), session, &steps)?;
        }
        Ok(Account {
            repaired: Some(repaired),
            remark: None,
            found_objects,
            held,
            twice,
            is_exchanged: self.lock.is_some(),
        })
    }

    /// What the entries that are set aside show to have run; and if some are lost, all that is due.
    fn held(&self, mut doubts: Vec<Doubted>, salvage: &Salvage, state: State) -> Result<Vec<Doubted>> {
        let (layout, rehearsal) = (&self.setting.root.layout, cycle::rehearse_from(&self.setting, state, false)?);
        let (survey, mut suspects) = (&rehearsal.survey, Vec::new());
        for intent in survey.workspace.intents.values().filter(|_| salvage.facts.incomplete) {
            // A checkout has just written the files of an `each`, which must count as still all the same.
            let soon = survey.now.max(jiff::Timestamp::now()) + SignedDuration::from_mins(1);
            let sight =
                rehearsal.recorder.with_planner(intent, soon, |planner| observe(planner, layout)).unwrap_or_default();
            let due = |planner: &Planner<'_>| planner.suspects(&sight, &survey.items(), salvage.whole_after);
            suspects.extend(rehearsal.with_planner(&intent.id, due).into_iter().flatten());
        }
        let broken = survey.workspace.broken.iter().filter(|_| salvage.facts.incomplete);
        suspects.extend(broken.flat_map(|broken| plan::blind_suspects(&broken.id)));
        // The later doubt about the same work gives the reason, and that of a stray entry says more.
        let is_shown = |suspect: &Doubted| {
            doubts.iter().any(|doubt| (&doubt.intent, &doubt.occasion) == (&suspect.intent, &suspect.occasion))
        };
        suspects.retain(|suspect| suspect.operation.is_some() || !is_shown(suspect));
        suspects.append(&mut doubts);
        let is_safe = |doubt: &Doubted| {
            let intent = survey.workspace.intents.get(&doubt.intent);
            intent.is_some_and(|intent| intent.effect() != Effect::Write || intent.contract.idempotent)
        };
        suspects.retain(|doubt| !(self.arguments.hold_writes_only && is_safe(doubt)));
        Ok(suspects)
    }

    fn conclude(&self) -> Result<()> {
        let (layout, (state, shelf, _)) =
            (&self.setting.root.layout, report::Shelf::fold(&self.setting.root.layout.ledger, None)?);
        Starts::of(&layout.ledger).clear();
        report::rebuild(layout, &state, Some(&shelf))?;
        signing::seal(layout, state.head, None)
    }
}

/// The entry that says so may be among those that are lost, and the text must not be added twice.
fn texts_in_place(layout: &Layout, state: &State) -> Vec<plan::Step> {
    let mut steps = Vec::new();
    for operation in state.open_operations() {
        for made in
            operation.artifacts().filter(|made| made.append.is_some() && !operation.appended.contains(&made.path))
        {
            let words =
                |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).split_whitespace().collect::<Vec<_>>().join(" ");
            let note = disk::read(&layout.workspace.join(&made.path), MAX_NOTE_BYTES).map(words).unwrap_or_default();
            if Objects::of(&layout.ledger).read(made.sha256).is_ok_and(|text| note.contains(&words(text))) {
                let appended = Appended { intent: operation.intent.clone(), path: made.path.clone(), edit: None };
                steps.push((operation.id.clone(), Event::Appended(appended)));
            }
        }
    }
    steps
}
