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
        run.spent.extend(
            reported
                .or(reserved.map(|&amount| Spent { amount, how: AmountSource::Estimated }))
                .map(|spent| (meter, spent)),
        );
    }
    let seconds =
        run.duration_ms.filter(|_| !run.spent.is_empty()).and_then(|ms| Amount::try_from(ms as f64 / 1000.0).ok());
    run.spent.extend(seconds.map(|amount| (Meter::Seconds, Spent { amount, how: AmountSource::Measured })));
}

/// Why the run exceeded its token, call or cost budget, if it did. mdos learns these figures only after the run, so all
/// it can do is refuse to commit the work.
pub fn overrun(run: &Run, allowance: &Allowance) -> Option<Reason> {
    Limit::METERED.into_iter().find_map(|(limit, meter)| {
        let spent = run.spent.get(&meter)?.amount;
        let allowed = allowance.budget.get(limit)?;
        (spent > allowed).then(|| {
            Reason::new(Code::OverBudget, format!("it reports {spent} for `budget.{limit}`, which allows {allowed}"))
        })
    })
}
