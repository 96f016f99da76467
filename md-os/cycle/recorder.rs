//! Turns events into entries and folds each into the state. Without a journal it only rehearses.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use mdos_ledger::event::{Amounts, Event, SessionEnd, SessionStart, WorkState};
use mdos_ledger::journal::Journal;
use mdos_ledger::line::{Entry, Head};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::{Outcome, State, Subject, Unreported};
use mdos_ledger::{AgentName, Digest, IntentId, OperationId, SessionId};
use mdos_workspace::agenda::Vault;
use mdos_workspace::agents::Agents;
use mdos_workspace::intent::Intent;

use super::tallies::Tallies;
use super::{Audience, Setting};
use crate::clock::Clock;
use crate::plan::{Due, Hold, Outlook, Planner, Step};

pub struct Recorder {
    pub state: State,
    /// Those that nobody has been told yet.
    pub outcomes: Vec<Outcome>,
    /// The head that was read from the disk, before anything was added or rehearsed.
    pub durable_head: Head,
    pub tallies: Tallies,
    /// Intents that an earlier scan of this cycle left waiting, and its time.
    pub kept_waiting: BTreeMap<IntentId, Timestamp>,
    /// The runnable lines of the latest scan. A job that quotes one has not written it.
    pub known_lines: BTreeSet<Digest>,
    /// Where the links of that scan lead, which is workspace too.
    pub linked: BTreeSet<PathBuf>,
    pub agents: Agents,
    /// The vault's settings, as that scan read them.
    pub vault: Arc<Vault>,
    /// What each conversation that is under way has spent so far, which the ledger learns at its end.
    pub talks: Vec<(AgentName, Amounts)>,
    /// The operations that a thread of this cycle is busy with.
    pub in_hand: BTreeSet<OperationId>,
    /// How many attempts have left it to the next start to sync their end.
    pub unsynced_ends: usize,
    /// Who has been told all that needed a person before `outcomes`.
    audience: Audience,
    /// What was unreported when the ledger was read.
    backlog: Unreported,
    journal: Option<Journal>,
    objects: Objects,
    clock: Clock,
    /// Set by the first event, so that an idle cycle leaves no trace.
    session: Option<Digest>,
}

/// For ids that must differ between roots and runs.
pub fn random() -> io::Result<Digest> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(Digest::of(bytes))
}

pub fn session_start(clock: &Clock) -> Event {
    let now = clock.local();
    Event::SessionStart(SessionStart {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        runner: crate::runner::this(),
        timezone: clock.zone.iana_name().map_or_else(|| now.strftime("UTC%:z").to_string(), str::to_owned),
        utc_offset: now.offset().seconds(),
        now_given: clock.given().is_some(),
        reports: mdos_reports::EDITION,
    })
}

impl Recorder {
    pub fn new(state: State, journal: Option<Journal>, setting: &Setting<'_>) -> Self {
        let (tallies, clock) = (Tallies::load(&setting.root.layout), setting.clock.clone());
        Self {
            durable_head: state.head,
            backlog: state.unreported.clone(),
            state,
            outcomes: Vec::new(),
            tallies,
            kept_waiting: BTreeMap::new(),
            known_lines: BTreeSet::new(),
            linked: BTreeSet::new(),
            agents: Agents::default(),
            vault: Arc::default(),
            talks: Vec::new(),
            in_hand: BTreeSet::new(),
            unsynced_ends: 0,
            audience: Audience::Nobody,
            journal,
            objects: Objects::of(&setting.root.layout.ledger),
            clock,
            session: None,
        }
    }

    /// See [`Journal::is_hurried`].
    pub fn hurry(&mut self, is_hurried: bool) {
        self.journal.iter_mut().for_each(|journal| journal.is_hurried = is_hurried);
    }

    pub fn is_hurried(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.is_hurried)
    }

    pub fn is_live(&self) -> bool {
        self.journal.is_some()
    }

    pub fn is_durable(&self, head: Head) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.is_durable(head))
    }

    /// The outcomes to tell. None is told while a power cut could take an end back.
    pub fn take_settled(&mut self) -> Vec<Outcome> {
        if self.unsynced_ends == 0 { std::mem::take(&mut self.outcomes) } else { Vec::new() }
    }

    /// From now on `audience` is told the outcomes. An operator is first told what earlier sessions left unreported,
    /// less what `is_about_to_run` after all.
    pub fn report_to(&mut self, audience: &Audience, is_about_to_run: impl Fn(&OperationId) -> bool) {
        self.audience = audience.clone();
        if *audience != Audience::Operator {
            return;
        }
        let Unreported { outcomes, unlisted } = std::mem::take(&mut self.backlog);
        // The scan may have found some of it mended. A full list may only have pushed it out.
        let current = &self.state.unreported;
        let is_current = |seq: &u64| current.unlisted > 0 || current.outcomes.iter().any(|(other, _)| other == seq);
        let outcomes = outcomes.into_iter().filter(|(seq, _)| is_current(seq)).map(|(_, outcome)| outcome);
        let mut backlog: Vec<_> =
            outcomes.filter(|outcome| !outcome.operation.as_ref().is_some_and(&is_about_to_run)).collect();
        if unlisted > 0 {
            backlog.push(Outcome {
                at: self.clock.local().datetime(),
                subject: Subject::File("ledger".to_owned()),
                operation: None,
                state: WorkState::Waiting,
                reason: format!("{unlisted} more needed a person, which `mdos status` and `mdos log` show"),
                needs_person: true,
            });
        }
        self.outcomes.splice(..0, backlog);
    }

    fn has_reported_all(&self) -> bool {
        let unreported = &self.state.unreported;
        match &self.audience {
            Audience::Nobody => false,
            Audience::Operator => self.outcomes.is_empty(),
            Audience::Requester(operation) => {
                let is_answer = |(_, outcome): &(u64, Outcome)| outcome.operation.as_ref() == Some(operation);
                unreported.unlisted == 0 && unreported.outcomes.iter().all(is_answer)
            }
        }
    }

    /// Records an event that belongs to no operation.
    pub fn note(&mut self, event: Event) -> io::Result<()> {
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
    pub fn hold(&mut self, due: &Due, hold: Hold) -> io::Result<()> {
        let (petition, step) = (hold.petition.clone(), due.held(hold, &self.state));
        if let Some(petition) = petition.filter(|_| self.is_live() && matches!(step, Some((_, Event::Held(_))))) {
            self.objects.put_bytes(&petition.bytes())?;
        }
        self.record(step)
    }

    pub fn is_cancelled(&self, due: &Due) -> bool {
        self.state.open_operation(&due.intent.id, &due.operation).is_some_and(|open| open.is_cancelled)
    }

    /// The day on which an entry would be counted now. A session keeps the offset that it began with.
    pub fn today(&self) -> Date {
        self.session.map_or_else(|| self.clock.local().date(), |_| self.state.local(self.clock.now()).date())
    }

    /// Moves an intent's counted runs into the ledger, as must happen before anything else moves its marks.
    pub fn flush_tally(&mut self, intent: &IntentId) -> io::Result<()> {
        self.tallies.pending(intent, &self.state).cloned().map_or(Ok(()), |counted| self.note(Event::Counted(counted)))
    }

    /// Lends `look` all that is known of an intent.
    pub fn with_planner<T>(
        &self,
        intent: &Arc<Intent>,
        now: Timestamp,
        look: impl FnOnce(&Planner<'_>) -> T,
    ) -> Option<T> {
        let marks_of = |id: &IntentId| self.tallies.marks(id, &self.state);
        let record = self.state.intents.get(&intent.id)?;
        let outlook = Outlook {
            intent,
            record,
            marks: marks_of(&intent.id),
            now,
            looked_at: self.kept_waiting.get(&intent.id).copied().unwrap_or(now),
            root_zone: &self.clock.zone,
        };
        Some(look(&Planner { outlook, intent, state: &self.state, marks_of: &marks_of }))
    }

    /// What follows is a new session, whose first entry says that its time was given.
    pub fn set_clock(&mut self, now: Timestamp) -> io::Result<()> {
        self.end_session().map(|()| self.clock.set(now))
    }

    /// What follows is a new session.
    pub fn end_session(&mut self) -> io::Result<()> {
        self.close().map(|()| self.session = None)
    }

    /// The `trace_id` of the session's own entries. It begins one if need be.
    pub fn trace(&mut self) -> io::Result<OperationId> {
        self.session().map(Into::into)
    }

    #[track_caller]
    pub fn sync(&mut self) -> io::Result<()> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        journal.sync()
    }

    pub fn close(&mut self) -> io::Result<()> {
        self.hurry(false);
        let has_news = !self.state.unreported.is_empty();
        let unreported = has_news && !self.has_reported_all();
        // To have reported old news is worth a session by itself, or the next cycle would report it again.
        if self.session.is_some() || has_news && !unreported {
            self.note(Event::SessionEnd(SessionEnd { unreported }))?;
            self.sync()?;
        }
        self.journal.as_ref().map_or(Ok(()), Journal::remember_head)
    }

    fn session(&mut self) -> io::Result<Digest> {
        if let Some(session) = self.session {
            return Ok(session);
        }
        let session = *self.session.insert(random()?);
        self.append(session, session.into(), session_start(&self.clock)).map(|()| session)
    }

    fn append(&mut self, session: Digest, trace: OperationId, event: Event) -> io::Result<()> {
        let (timestamp, session) = (self.clock.now(), SessionId::from(session));
        let entry = match &mut self.journal {
            Some(journal) => journal.append(timestamp, &session, &trace, &event)?,
            None => {
                let head = Head { seq: self.state.head.seq + 1, ..Head::default() };
                Entry { head, timestamp, event_type: event.event_type().into(), session, trace, event: Some(event) }
            }
        };
        // A rehearsal does not make this machine the runner.
        let runner = self.journal.is_none().then(|| self.state.runner.clone());
        self.outcomes.extend(self.state.apply(&entry));
        runner.into_iter().for_each(|runner| self.state.runner = runner);
        Ok(())
    }
}
