//! One look at a root, as `status` takes it.

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mdos_ledger::event::Problem;
use mdos_ledger::line::Head;
use mdos_ledger::state::State;

use crate::commands::status::{self, Row};
use crate::cycle::{self, Rehearsal, Setting};
use crate::lock::Lock;
use crate::root::Root;

pub struct Scene<'a> {
    pub root: &'a Root,
    pub rehearsal: Rehearsal,
    pub rows: Vec<Row>,
    /// Of the latest entry that is written. The rehearsal's state goes on from there.
    pub head: Head,
    pub written: Timestamp,
    pub is_cycling: bool,
    pub now: Timestamp,
    pub zone: TimeZone,
}

impl<'a> Scene<'a> {
    pub fn of(root: &'a Root) -> Result<Self> {
        let setting = Setting::new(root, None, None);
        let (state, is_running) = cycle::glance(&setting)?;
        let (head, written) = (state.head, state.time);
        let rehearsal = cycle::rehearse_from(&setting, state, is_running)?;
        Ok(Self {
            root,
            rows: status::rows(&setting, &rehearsal),
            rehearsal,
            head,
            written,
            is_cycling: Lock::is_held(&root.layout),
            now: setting.clock.now(),
            zone: setting.clock.zone.clone(),
        })
    }

    pub fn state(&self) -> &State {
        &self.rehearsal.recorder.state
    }

    /// Files that cannot be used, and have no row.
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        status::other_problems(self.state())
    }

    /// An intent that only repeats what one of its agenda items says is left out.
    pub fn urgent(&self) -> Vec<&Row> {
        let of_items: std::collections::BTreeSet<_> =
            self.rows.iter().filter(|row| row.line.is_some()).filter_map(|row| row.operation.as_ref()).collect();
        let is_echo = |row: &Row| row.line.is_none() && row.operation.as_ref().is_some_and(|id| of_items.contains(id));
        let is_problem =
            |row: &Row| row.operation.is_some() && self.problems().any(|found| found.operation == row.operation);
        self.rows.iter().filter(|row| row.needs_person && !is_echo(row) && !is_problem(row)).collect()
    }

    pub fn urgent_count(&self) -> usize {
        self.urgent().len() + self.problems().count()
    }
}
