//! Runs, tokens and cost, by day, week or month.

use jiff::ToSpan;
use jiff::civil::Date;
use maud::{Markup, html};
use mdos_ledger::event::Amount;
use mdos_ledger::state::Totals;
use mdos_ledger::words;

use super::parts::{self, figure, number};
use crate::app::overview::Overview;
use crate::front::web::query::Query;
use crate::observe::LedgerView;

const MAX_ROWS: usize = 120;

words! {
    Period {
        Day = "day",
        Week = "week",
        Month = "month",
    }
}

impl Period {
    /// A week begins on Monday.
    fn start(self, day: Date) -> Date {
        match self {
            Self::Day => day,
            Self::Week => day.saturating_sub(day.weekday().to_monday_zero_offset().days()),
            Self::Month => day.first_of_month(),
        }
    }

    fn name(self, start: Date) -> String {
        let form = match self {
            Self::Day => "%a %-d %b %Y",
            Self::Week => "Week %-V, from %-d %b %Y",
            Self::Month => "%B %Y",
        };
        start.strftime(form).to_string()
    }

    /// The sums of each period in which something ran, the latest first.
    fn sums(self, overview: &Overview<'_>) -> Vec<(Date, Totals)> {
        let mut sums = Vec::<(Date, Totals)>::new();
        for (day, totals) in overview.state().spending.days().rev() {
            match sums.last_mut() {
                Some((start, sum)) if *start == self.start(day) => *sum = sum.plus(totals),
                _ => sums.push((self.start(day), totals)),
            }
        }
        sums
    }
}

pub fn view(overview: &Overview<'_>, query: &Query) -> Markup {
    let chosen =
        Period::WORDS.iter().find(|(word, _)| query.get("by") == Some(word)).map_or(Period::Day, |(_, period)| *period);
    let sums = chosen.sums(overview);
    let current = |period: Period| {
        let start = period.start(overview.dry_run.recorder.today());
        period.sums(overview).into_iter().find(|(other, _)| *other == start).map(|(_, sum)| sum).unwrap_or_default()
    };
    let most = sums.iter().take(MAX_ROWS).map(|(_, sum)| sum.cost).max().unwrap_or_default();
    html! {
        h1 { "Cost" }
        dl.figures {
            @for (label, period) in [("Today", Period::Day), ("This week", Period::Week), ("This month", Period::Month)] {
                @let sum = current(period);
                (figure(label, &html! { (sum.cost) " " small.dim { (number(sum.tokens.floor())) " tokens" } }))
            }
        }
        nav.pager aria-label="Periods" {
            @for (word, period) in Period::WORDS {
                a.button href={ "?by=" (word) } aria-current=[(*period == chosen).then_some("page")] { "By " (word) }
            }
        }
        @if sums.is_empty() { (parts::empty("Nothing has run yet.")) } @else {
            table {
                thead { tr {
                    th { "When" }
                    th.number { "Runs" } th.number { "Tokens" } th.number { "Cost" }
                    th { span.unseen { "Share" } }
                } }
                tbody {
                    @for (start, sum) in sums.iter().take(MAX_ROWS) {
                        tr {
                            td.tight { (chosen.name(*start)) @if sum.estimated { " " span.tag { "in part estimated" } } }
                            td.number.runs { (number(sum.runs)) }
                            td.number.tokens { (number(sum.tokens.floor())) }
                            td.number.cost { (sum.cost) }
                            td.wide { @if most > Amount::ZERO {
                                meter value=(sum.cost) max=(most) aria-label="Cost against the highest" {}
                            } }
                        }
                    }
                }
            }
        }
    }
}
