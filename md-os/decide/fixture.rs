//! A root in memory, for the table tests of the planner and the gate.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mdos_connectors::built_in;
use mdos_ledger::event::Event;
use mdos_ledger::line::{Entry, Head};
use mdos_ledger::state::State;
use mdos_ledger::{Digest, IntentId, OperationId, WorkPath};
use mdos_workspace::intent::{Context, Intent, read_text};
use mdos_workspace::layout::Layout;
use mdos_workspace::scan::Workspace;
use mdos_workspace::secrets::Secret;
use mdos_workspace::settings::Settings;

use crate::plan::{self, AgendaView, ObservedFiles, Plan, Planner, TriggerContext};

/// A root with one intent, `job`, which the ledger first saw at 07:00 on Monday 2027-01-04.
pub struct Fixture {
    pub settings: Settings,
    pub layout: Layout,
    pub intent: Arc<Intent>,
    pub state: State,
    pub now: Timestamp,
}

pub fn path(text: &str) -> WorkPath {
    WorkPath::new(text).unwrap()
}

/// A time on the fixture's Monday, such as `07:30`.
pub fn at(time: &str) -> Timestamp {
    format!("2027-01-04T{time}:00Z").parse().unwrap()
}

impl Fixture {
    /// `keys` are lines of the intent's front matter.
    pub fn new(keys: &str) -> Self {
        let settings =
            Settings { secrets: [("KEY".to_owned(), Secret::Env("KEY".to_owned()))].into(), ..Settings::default() };
        let layout = Layout::new(Path::new("/no/such/root"), &settings, built_in::ALL);
        let run = if keys.contains("connector:") { "" } else { "```sh run\ntrue\n```\n" };
        let text = format!("---\nmdos: intent\noutputs: out/a\n{keys}\n---\n{run}");
        let manifests = Default::default();
        let read = read_text(&path("intents/job.md"), &text, &Context::new(&layout, &settings, &manifests));
        let intent = Arc::new(read.unwrap_or_else(|broken| panic!("{}", broken.diagnostics[0])));
        let workspace = Workspace { intents: [(intent.id.clone(), intent.clone())].into(), ..Workspace::default() };
        let mut fixture = Self { settings, layout, intent, state: State::default(), now: at("07:00") };
        for event in plan::changes(&workspace, &fixture.state, &Default::default()) {
            fixture.record(&Digest::of("session").into(), event);
        }
        fixture
    }

    pub fn record(&mut self, trace: &OperationId, event: Event) {
        self.state.apply(&Entry {
            head: Head { seq: self.state.head.seq + 1, ..Head::default() },
            timestamp: self.now,
            event_type: event.event_type().into(),
            session: Digest::of("session").into(),
            trace: trace.clone(),
            event: Some(event),
            bytes: 0,
        });
    }

    pub fn with_planner<T>(&self, look: impl FnOnce(&Planner<'_>) -> T) -> T {
        let counters_of = |id: &IntentId| self.state.intents.get(id).map(|record| record.counters).unwrap_or_default();
        let record = &self.state.intents[&self.intent.id];
        let trigger = TriggerContext {
            intent: &self.intent,
            record,
            counters: record.counters,
            now: self.now,
            waiting_since: self.now,
            root_zone: &TimeZone::UTC,
        };
        look(&Planner { trigger, intent: &self.intent, state: &self.state, counters_of: &counters_of })
    }

    pub fn plan(&self, observed: &ObservedFiles) -> Plan {
        let today = TimeZone::UTC.to_datetime(self.now).date();
        let agenda = AgendaView {
            agenda: &Default::default(),
            seq: 0,
            unsettled: &Default::default(),
            is_any_note_unsettled: false,
            today,
        };
        self.with_planner(|planner| planner.plan(observed, &agenda))
    }
}
