//! What an attempt spent, and whether that was within its budget.

use mdos_ledger::event::{Amount, AmountSource, Meter, Run, Spent};
use mdos_ledger::{Code, Reason};
use mdos_workspace::budget::Limit;

use crate::gate::Allowance;

/// How reliable a job's reported usage is.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum UsageReport {
    #[default]
    Whole,
    /// The job says that it may have spent more than it reports.
    Partial,
    /// The job's usage report cannot be parsed.
    Garbled,
}

/// Fills in `run.spent`. A figure that is not a valid amount counts as unreported. A job that was cut short may have
/// spent more than it reported, so it is charged at least what it reserved.
pub fn count_spending(run: &mut Run, allowance: &Allowance, is_cut_short: bool, reporting: UsageReport) {
    let is_garbled = reporting == UsageReport::Garbled;
    let is_partial = reporting == UsageReport::Partial;
    let is_cut_short = is_cut_short || is_partial;
    let said = |name: &str| Amount::try_from(run.usage.get(name)?.as_f64()?).ok();
    let in_parts = ["input_tokens", "output_tokens"].into_iter().filter_map(said).reduce(Amount::plus);
    for (_, meter) in Limit::METERED {
        let reported = said(&meter.to_string()).or(in_parts.filter(|_| meter == Meter::Tokens)).map(|amount| Spent {
            amount,
            how: if is_partial && meter != Meter::Calls { AmountSource::Estimated } else { AmountSource::Reported },
        });
        let reserved = allowance.reserved.get(&meter).filter(|_| {
            allowance.charged_if_unreported.contains(&meter) || is_garbled || is_cut_short && reported.is_some()
        });
        let reported = reported.filter(|reported| !is_cut_short || Some(&reported.amount) >= reserved);
        let unmeasured = reported.or(reserved.map(|&amount| Spent { amount, how: AmountSource::Estimated }));
        let spent = match measured(run, meter) {
            // A job that reaches other hosts may have spent more there, and says so.
            Some(measured) => Some(reported.filter(|own| own.amount > measured.amount).unwrap_or(measured)),
            None => unmeasured,
        };
        run.spent.extend(spent.map(|spent| (meter, spent)));
    }
    let seconds =
        run.duration_ms.filter(|_| !run.spent.is_empty()).and_then(|ms| Amount::try_from(ms as f64 / 1000.0).ok());
    run.spent.extend(seconds.map(|amount| (Meter::Seconds, Spent { amount, how: AmountSource::Measured })));
}

/// What the gateway has counted, if it could for each model.
fn measured(run: &Run, meter: Meter) -> Option<Spent> {
    let each: Vec<_> = run.models.iter().map(|model| model.spent(meter)).collect::<Option<_>>()?;
    each.into_iter().reduce(|one, other| Spent { amount: one.amount.plus(other.amount), how: one.how.max(other.how) })
}

/// Why the run exceeded its token, call or cost budget, if it did. The money is spent by then, so all that mdos can do
/// is refuse to commit the work.
pub fn overrun(run: &Run, allowance: &Allowance) -> Option<Reason> {
    Limit::METERED.into_iter().find_map(|(limit, meter)| {
        let Spent { amount: spent, how } = *run.spent.get(&meter)?;
        let allowed = allowance.budget.get(limit)?;
        (spent > allowed).then(|| {
            let verb = if how == AmountSource::Reported || run.models.is_empty() { "reports" } else { "used" };
            let source = allowance.source_of(limit);
            Reason::new(
                Code::OverBudget,
                format!("it {verb} {}, and {source} allows {allowed}", limit.with_unit(spent)),
            )
        })
    })
}
