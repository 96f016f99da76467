//! A worker's gate. The root's gate has already cleared the job, so a worker can only restrict it further.

use mdos_ledger::event::Basis;
use mdos_workspace::policy::Decision;

use super::{Allowance, Citation, Clearance, GateInput, NotCleared};
use crate::hold::Hold;

impl GateInput<'_> {
    pub fn admit(&self) -> Result<Clearance, NotCleared> {
        self.check_bounds()?;
        if let Some((_, file)) = self.policy.front.daily.values().next() {
            return Err(Hold::WorkerHasDailyTotal { file: file.clone() }.into());
        }
        let matches = self.rows_for(&self.due.intent.source, std::iter::empty())?;
        if let Some(asking) = matches.into_iter().find(|found| found.row.decision == Decision::Ask) {
            return Err(Hold::WorkerCannotAsk { request: asking.request, row: Citation::of(asking.row) }.into());
        }
        let budget = self.budget()?;
        self.check_pins(|word| !word.starts_with("./"))?;
        if let Some(name) = self.missing_secret() {
            return Err(Hold::WorkerLacksSecret(name).into());
        }
        let allowance = Allowance { budget, ..Allowance::default() };
        Ok(Clearance::bare(self.granted(), self.enforceable()?, allowance, Basis::Observed))
    }
}
