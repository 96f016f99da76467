//! A snapshot of a root, from which the web page and the metrics are rendered.

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mdos_ledger::IntentId;
use mdos_ledger::event::Problem;
use mdos_ledger::line::Head;
use mdos_ledger::runs::{self, Filter, Page};
use mdos_ledger::state::{Record, State, Totals};
use mdos_workspace::listing::NoteFilter;

use super::health;
use super::status::{self, StatusRow};
use crate::cycle::{DryRun, Snapshot};
use crate::observe::{LedgerView, RunContext};
use crate::root::{Lock, Root};

pub struct Overview<'a> {
    pub root: &'a Root,
    pub dry_run: DryRun<'a>,
    pub rows: Vec<StatusRow>,
    /// The latest entry on disk. The dry run's state may be ahead of it.
    pub head: Head,
    pub written: Timestamp,
    pub is_cycle_running: bool,
    pub now: Timestamp,
    pub zone: TimeZone,
    unhealthy: Vec<Problem>,
}

impl<'a> Overview<'a> {
    pub fn of(context: &'a RunContext<'a>) -> Result<Self> {
        let root = context.root;
        let snapshot = Snapshot::take(root, NoteFilter::Work)?;
        let head = snapshot.state.head;
        let written = snapshot.state.time;
        let dry_run = DryRun::from_snapshot(context, snapshot, None)?;
        Ok(Self {
            root,
            rows: status::rows(&dry_run),
            unhealthy: health::problems(&dry_run, (head.seq > 0).then_some(written)),
            dry_run,
            head,
            written,
            is_cycle_running: Lock::is_held(&root.layout),
            now: context.clock.now(),
            zone: context.clock.zone.clone(),
        })
    }

    /// The latest runs that pass the filter, of one intent or of all.
    pub fn runs(&self, intent: Option<(&IntentId, &Record)>, filter: &Filter, limit: usize) -> Result<Page> {
        Ok(runs::latest(&self.root.layout.ledger, intent, filter, limit)?)
    }

    pub fn state(&self) -> &State {
        &self.dry_run.recorder.state
    }

    /// What has been spent today.
    pub fn today(&self) -> Totals {
        self.state().spending.on(self.dry_run.recorder.today())
    }

    /// What needs a person and has no row, such as a file that cannot be used.
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.unhealthy.iter().chain(status::other_problems(self.state()))
    }

    /// The rows that need a person. An intent's row is left out if it repeats the row of one of its agenda items.
    pub fn urgent(&self) -> Vec<&StatusRow> {
        let of_items: std::collections::BTreeSet<_> =
            self.rows.iter().filter(|row| row.line.is_some()).filter_map(|row| row.operation.as_ref()).collect();
        let is_echo =
            |row: &StatusRow| row.line.is_none() && row.operation.as_ref().is_some_and(|id| of_items.contains(id));
        let is_problem =
            |row: &StatusRow| row.operation.is_some() && self.problems().any(|found| found.operation == row.operation);
        self.rows.iter().filter(|row| row.needs_person && !is_echo(row) && !is_problem(row)).collect()
    }

    pub fn urgent_count(&self) -> usize {
        self.urgent().len() + self.problems().count()
    }
}
