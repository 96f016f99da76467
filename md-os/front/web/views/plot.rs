//! Charts. Horizontal positions are percentages, so that a chart fits any screen and its text keeps its size.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};
use mdos_ledger::event::WorkState;
use mdos_ledger::operation::Phase;
use mdos_ledger::runs::Ending;
use mdos_ledger::text::{count, duration, plain};
use mdos_ledger::{IntentId, OperationId};

use super::parts;
use crate::app::overview::Overview;

const MAX_LANES: usize = 24;
const MAX_TICKS: i64 = 5;
const DAY: i64 = 86_400;
/// The possible intervals between axis ticks, in seconds.
const STEPS: [i64; 18] =
    [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, DAY, 2 * DAY, 7 * DAY, 28 * DAY];
const BAR_HEIGHT: f64 = 96.0;
/// A chart has room for at least this many bars, so that a few runs do not get very wide ones.
const MIN_BARS: usize = 24;

/// One run on the timeline. `span` is its start and end, in Unix milliseconds.
struct Mark<'a> {
    span: (i64, i64),
    state: WorkState,
    operation: Option<&'a OperationId>,
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// A lane for each intent. `is_latest` adds what is running.
pub fn timeline(overview: &Overview<'_>, runs: &[Ending], is_latest: bool) -> Markup {
    let mut lanes = BTreeMap::<&IntentId, Vec<Mark<'_>>>::new();
    for Ending { ended, intent, operation, state, duration_ms, .. } in runs.iter().rev() {
        let end = ended.as_millisecond();
        let length = duration_ms.unwrap_or(0).min(1 << 40) as i64;
        lanes.entry(intent).or_default().push(Mark {
            span: (end - length, end),
            state: *state,
            operation: operation.as_ref(),
        });
    }
    for open in overview.state().open_operations().filter(|open| is_latest && open.phase == Phase::Running) {
        let span = (open.updated.as_millisecond(), overview.now.max(open.updated).as_millisecond());
        lanes.entry(&open.intent).or_default().push(Mark {
            span,
            state: WorkState::Running,
            operation: Some(&open.id),
        });
    }
    let spans = || lanes.values().flatten().map(|mark| mark.span);
    let Some((first, last)) = spans().map(|span| span.0).min().zip(spans().map(|span| span.1).max()) else {
        return parts::empty("Nothing has run yet.");
    };
    let margin = ((last - first) / 30).max(500);
    let first = first - margin;
    let last = last + margin;
    let place = |ms: i64| percent((ms - first) as f64 / (last - first) as f64);
    let ticks = ticks(overview, first / 1000 + 1, last / 1000);

    let mut lanes: Vec<_> = lanes.into_iter().collect();
    lanes.sort_by_key(|(_, marks)| marks.iter().all(|mark| mark.state == WorkState::Done));
    let hidden = lanes.drain(lanes.len().min(MAX_LANES)..).count();
    lanes.sort_by_key(|(id, _)| *id);
    // Draw troubled runs over the others, and the latest run over all.
    for (_, earlier) in lanes.iter_mut().filter_map(|(_, marks)| marks.split_last_mut()) {
        earlier.sort_by_key(|mark| mark.state.is_trouble());
    }
    html! {
        div.card.timeline {
            @for (id, marks) in &lanes {
                (parts::intent_name(overview, id))
                svg height="28" role="group" aria-label=(summary(marks)) {
                    line.rule x1="0" x2="100%" y1="14" y2="14" {}
                    @for (at, _) in &ticks { line.rule x1=(place(*at)) x2=(place(*at)) y1="0" y2="28" {} }
                    @for Mark { span, state, operation } in marks {
                        a href=[operation.map(parts::operation_path)] tabindex="-1" {
                            title { (state) ", " (duration((span.1 - span.0) as u64)) }
                            line.mark.(state) x1=(place(span.0)) x2=(place(span.1)) y1="14" y2="14" {}
                        }
                    }
                }
            }
            span.dim { @if hidden > 0 { "and " (hidden) " more" } }
            svg.axis height="22" aria-hidden="true" {
                @for (at, label) in &ticks { text x=(place(*at)) y="16" { (label) } }
            }
        }
    }
}

fn summary(marks: &[Mark<'_>]) -> String {
    let tally = |(word, state): &(&str, WorkState)| {
        let number = marks.iter().filter(|mark| mark.state == *state).count();
        (number > 0).then(|| format!("{number} {word}"))
    };
    WorkState::WORDS.iter().filter_map(tally).collect::<Vec<_>>().join(", ")
}

/// Axis ticks at round local times between the Unix seconds `first` and `last`, each as milliseconds and a label.
fn ticks(overview: &Overview<'_>, first: i64, last: i64) -> Vec<(i64, String)> {
    let least = (last - first) / MAX_TICKS + 1;
    let step = STEPS.into_iter().find(|step| *step >= least).unwrap_or((least / DAY + 1) * DAY);
    let time = |second| Timestamp::from_second(second).unwrap_or_default();
    let offset = i64::from(overview.zone.to_offset(time(last)).seconds());
    let label = |second: i64| {
        let form = match step {
            ..60 => "%H:%M:%S",
            ..DAY if (second + offset) % DAY != 0 => "%H:%M",
            _ if last - first < 300 * DAY => "%-d %b",
            _ => "%b %Y",
        };
        (second * 1000, overview.zone.to_datetime(time(second)).strftime(form).to_string())
    };
    (first + (-first - offset).rem_euclid(step)..=last).step_by(step as usize).map(label).collect()
}

/// A bar for each run, oldest first. Nothing, if none has a value. `total` covers older runs too.
pub fn bars(
    overview: &Overview<'_>,
    title: &str,
    runs: &[Ending],
    value: fn(&Ending) -> Option<f64>,
    total: f64,
    show: fn(f64) -> String,
) -> Markup {
    let mut values: Vec<_> = runs.iter().filter_map(value).collect();
    values.sort_by(f64::total_cmp);
    let Some(&most) = values.last().filter(|most| **most > 0.0) else { return html! {} };
    let slots = runs.len().max(MIN_BARS) as f64;
    let summary = format!(
        "median {} and at most {} in these runs; in all {}",
        show(values[values.len() / 2]),
        show(most),
        show(total)
    );
    html! {
        figure.card.bars {
            figcaption { b { (title) } " " span.dim { (summary) } }
            svg height=(BAR_HEIGHT + 2.0) role="group" aria-label={ (title) " of " (count(runs.len(), "run")) } {
                @for share in [0.0, 0.5, 1.0] {
                    line.rule x1="0" x2="100%" y1=(1.0 + BAR_HEIGHT * share) y2=(1.0 + BAR_HEIGHT * share) {}
                }
                @for (age, run) in runs.iter().enumerate() {
                    @if let Some(value) = value(run) {
                        @let height = (BAR_HEIGHT * value / most).round().max(2.0);
                        a href=[run.operation.as_ref().map(parts::operation_path)] tabindex="-1" {
                            title { (show(value)) ", " (run.state) ": " (plain(&run.reason)) }
                            rect.(run.state) x=(percent((slots - age as f64 - 0.86) / slots)) width=(percent(0.72 / slots))
                                y=(1.0 + BAR_HEIGHT - height) height=(height) rx="2" {}
                        }
                    }
                }
            }
            div.heading.dim { @for run in [runs.last(), runs.first()].into_iter().flatten() { (parts::time(overview, run.ended)) } }
        }
    }
}
