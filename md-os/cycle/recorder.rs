//! Turns events into entries and folds each into the state. In a dry run it has no journal, and only folds.

use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use mdos_decide::hold::Hold;
use mdos_decide::plan::{Due, Planner, Step, TriggerContext};
use mdos_ledger::chain::Ledger;
use mdos_ledger::event::{Event, SessionEnd, SessionStart};
use mdos_ledger::journal::Journal;
use mdos_ledger::line::{Entry, Head};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, IntentId, OperationId, SessionId};
use mdos_workspace::intent::Intent;
use mdos_workspace::notify::Channel;

use super::counted_runs::CountedRuns;
use super::reporter::Reporter;
use crate::observe::{LedgerView, RunContext};
use crate::root::{Clock, machine, random};

pub struct Recorder {
    pub state: State,
    /// The head that was read from the disk, before anything was added.
    pub durable_head: Head,
    pub reporter: Reporter,
    pub(super) counted_runs: CountedRuns,
    journal: Option<Journal>,
    objects: Objects,
    clock: Clock,
    channels: Vec<Channel>,
    /// Set by the first event, so that an idle cycle leaves no trace.
    session: Option<Digest>,
}

pub fn session_start(clock: &Clock, channels: &[Channel]) -> Event {
    let now = clock.local();
    Event::SessionStart(SessionStart {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        runner: machine::this_runner(),
        timezone: clock.zone.iana_name().map_or_else(|| now.strftime("UTC%:z").to_string(), str::to_owned),
        utc_offset: now.offset().seconds(),
        now_given: clock.given().is_some(),
        reports: mdos_reports::EDITION,
        channels: channels.iter().map(|channel| channel.id.clone()).collect(),
    })
}

impl Recorder {
    pub(super) fn new(state: State, journal: Option<Journal>, context: &RunContext<'_>) -> Self {
        Self {
            durable_head: state.head,
            reporter: Reporter::new(&state),
            state,
            counted_runs: CountedRuns::load(&context.root.layout),
            journal,
            objects: Objects::of(&context.root.layout.ledger),
            clock: context.clock.clone(),
            channels: context.root.settings.notify.clone(),
            session: None,
        }
    }

    /// See [`Journal::is_group_commit`].
    pub(super) fn set_group_commit(&mut self, is_on: bool) {
        if let Some(journal) = &mut self.journal {
            journal.is_group_commit = is_on;
        }
    }

    pub(super) fn is_group_commit(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.is_group_commit)
    }

    pub fn is_live(&self) -> bool {
        self.journal.is_some()
    }

    /// See [`Journal::verified_ledger`].
    pub(super) fn verified_ledger(&self) -> Option<Ledger> {
        self.journal.as_ref().map(Journal::verified_ledger)
    }

    pub fn is_durable(&self, head: Head) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.is_durable(head))
    }

    /// Records an event that belongs to no operation.
    pub fn record_session_event(&mut self, event: Event) -> io::Result<()> {
        let session = self.session()?;
        self.append(session, session.into(), event)
    }

    pub fn record(&mut self, steps: impl IntoIterator<Item = Step>) -> io::Result<()> {
        steps.into_iter().try_for_each(|(operation, event)| {
            let session = self.session()?;
            self.append(session, operation, event)
        })
    }

    /// Records a hold, unless the ledger has it already. A request for approval is stored first.
    pub(super) fn hold(&mut self, due: &Due, hold: &Hold) -> io::Result<()> {
        let step = due.held(hold, &self.state);
        if let Some(request) =
            hold.approval_request().filter(|_| self.is_live() && matches!(step, Some((_, Event::Held(_)))))
        {
            self.objects.add_bytes(&request.bytes())?;
        }
        self.record(step)?;
        if !self.is_live() {
            // A hold that the first release recorded is not recorded again, so only the gate knows its code and fix.
            self.state.describe_hold(&due.intent.id, &due.operation, hold.kind().code, hold.fix());
        }
        Ok(())
    }

    pub fn is_cancelled(&self, due: &Due) -> bool {
        self.state.open_operation(&due.intent.id, &due.operation).is_some_and(|open| open.is_cancelled)
    }

    /// Moves an intent's counted runs into the ledger. Call this before anything else changes the intent's counters.
    pub fn flush_counted_runs(&mut self, intent: &IntentId) -> io::Result<()> {
        self.counted_runs
            .pending(intent, &self.state)
            .cloned()
            .map_or(Ok(()), |counted| self.record_session_event(Event::Counted(counted)))
    }

    /// Calls `look` with the planner of an intent. `None` if the ledger does not know the intent.
    pub fn with_planner<T>(
        &self,
        intent: &Arc<Intent>,
        now: Timestamp,
        look: impl FnOnce(&Planner<'_>) -> T,
    ) -> Option<T> {
        let counters_of = |id: &IntentId| self.counted_runs.counters(id, &self.state);
        let record = self.state.intents.get(&intent.id)?;
        let trigger = TriggerContext {
            intent,
            record,
            counters: counters_of(&intent.id),
            now,
            waiting_since: now,
            root_zone: &self.clock.zone,
        };
        Some(look(&Planner { trigger, intent, state: &self.state, counters_of: &counters_of }))
    }

    /// Sets the clock and ends the session, so that the next session's first entry says that its time was given.
    pub fn set_clock(&mut self, now: Timestamp) -> io::Result<()> {
        self.end_session().map(|()| self.clock.set(now))
    }

    /// Ends the session. The next event starts a new one.
    pub fn end_session(&mut self) -> io::Result<()> {
        self.close().map(|()| self.session = None)
    }

    /// The `trace_id` of the session's own entries. Starts a session if none is open.
    pub fn trace(&mut self) -> io::Result<OperationId> {
        self.session().map(Into::into)
    }

    #[track_caller]
    pub fn sync(&mut self) -> io::Result<()> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        journal.sync()
    }

    pub fn close(&mut self) -> io::Result<()> {
        self.set_group_commit(false);
        let has_news = !self.state.unreported.is_empty();
        let unreported = has_news && !self.reporter.has_reported(&self.state.unreported);
        // If earlier outcomes were reported, record that even in an otherwise empty session, or the next cycle would
        // report them again.
        if self.session.is_some() || has_news && !unreported {
            let answered = self.reporter.answered().filter(|_| unreported);
            self.record_session_event(Event::SessionEnd(SessionEnd { unreported, answered }))?;
            self.sync()?;
        }
        self.journal.as_ref().map_or(Ok(()), Journal::remember_head)
    }

    fn session(&mut self) -> io::Result<Digest> {
        if let Some(session) = self.session {
            return Ok(session);
        }
        let session = *self.session.insert(random()?);
        self.append(session, session.into(), session_start(&self.clock, &self.channels)).map(|()| session)
    }

    fn append(&mut self, session: Digest, trace: OperationId, event: Event) -> io::Result<()> {
        let timestamp = self.clock.now();
        let session = SessionId::from(session);
        let entry = match &mut self.journal {
            Some(journal) => journal.append(timestamp, &session, &trace, &event)?,
            None => {
                let head = Head { seq: self.state.head.seq + 1, ..Head::default() };
                Entry {
                    head,
                    timestamp,
                    event_type: event.event_type().into(),
                    session,
                    trace,
                    event: Some(event),
                    bytes: 0,
                }
            }
        };
        // A dry run does not make this machine the runner.
        let runner = self.journal.is_none().then(|| self.state.runner.clone());
        self.reporter.pending.extend(self.state.apply(&entry));
        runner.into_iter().for_each(|runner| self.state.runner = runner);
        Ok(())
    }
}

impl LedgerView for Recorder {
    fn state(&self) -> &State {
        &self.state
    }

    /// A session keeps the offset from UTC that it began with.
    fn today(&self) -> Date {
        self.session.map_or_else(|| self.clock.local().date(), |_| self.state.local(self.clock.now()).date())
    }
}
