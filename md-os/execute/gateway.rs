//! Gives a job's blocks the model gateway, and records what they have used.

use std::io;
use std::sync::Arc;

use mdos_connectors::Exit;
use mdos_connectors::gateway::{Gateway, Meter, Provider, UsedUp};
use mdos_ledger::event::Run;
use mdos_ledger::text::count;
use mdos_workspace::models::Model;

use super::JobRunner;
use super::blocks::Role;
use crate::root::random;

impl JobRunner<'_> {
    /// In the order of `needs.models`.
    pub(super) fn granted_models(&self) -> impl Iterator<Item = (&String, &Model)> {
        self.clearance.granted.models.iter().filter_map(|name| self.job.due.intent.models.get_key_value(name))
    }

    /// A `check` or `reconcile` block gets none, since no entry would record what it spends.
    pub(super) fn open_gateway(&mut self, role: Role) -> io::Result<Option<Gateway>> {
        let provider = |(name, model): (&String, &Model)| {
            let key = model.key.as_ref().and_then(|key| self.secrets.model_keys.get(key)).cloned();
            Provider { name: name.clone(), model: model.clone(), key }
        };
        let providers: Vec<_> = self.granted_models().map(provider).collect();
        if providers.is_empty() || !matches!(role, Role::Run | Role::Verify) {
            return Ok(None);
        }
        let budget = &self.clearance.allowance.budget;
        let new_meter = || Arc::new(Meter::new(self.job.due.intent.models.clone(), budget.clone()));
        let meter = self.meter.get_or_insert_with(new_meter).clone();
        Gateway::open(providers, meter, random()?, budget.time()).map(Some)
    }

    pub(super) fn over_budget(&self, UsedUp { limit, spent, allowed, estimated_calls }: UsedUp) -> Exit {
        let source = self.clearance.allowance.source_of(limit);
        let estimate = match estimated_calls {
            0 => String::new(),
            lost => format!("; that is an estimate, since {} came without counts", count(lost as usize, "answer")),
        };
        Exit::OverBudget(format!("{}, and {source} allows {allowed}{estimate}", limit.with_unit(spent)))
    }

    pub(super) fn record_model_use(&self, run: &mut Run) {
        let Some(meter) = &self.meter else { return };
        run.models = meter.uses();
        // A job without other hosts can have spent nothing else, so its own figures count only where the gateway has none.
        let granted = &self.clearance.granted;
        if granted.network.is_empty() && granted.sockets.is_empty() && !granted.unconfined {
            let is_priced = run.models.iter().all(|used| used.cost.is_some());
            let is_measured = |name: &str| {
                matches!(name, "tokens" | "input_tokens" | "output_tokens" | "calls") || name == "cost" && is_priced
            };
            run.usage.retain(|name, _| !is_measured(name));
        }
    }
}
