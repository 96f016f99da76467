//! `/metrics`, in the text format of Prometheus.

use std::fmt::{Display, Write};

use jiff::Timestamp;
use mdos_ledger::event::WorkState;
use mdos_ledger::state::Record;

use super::Server;
use crate::app::overview::Overview;
use crate::app::status::StatusRow;
use crate::observe::RunContext;

#[derive(Default)]
struct Metrics(String);

fn label(name: &str, value: impl Display) -> String {
    format!("{name}=\"{}\"", value.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

impl Metrics {
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP mdos_{name} {help}\n# TYPE mdos_{name} {kind}");
        for (labels, value) in samples {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            let _ = writeln!(self.0, "mdos_{name}{labels} {value}");
        }
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, help, [(String::new(), value)]);
    }

    fn of_root(&mut self, overview: &Overview<'_>) {
        let today = overview.today();
        self.one("needs_person", "How many things need a person.", overview.urgent_count() as f64);
        self.one("cycle_running", "Whether a cycle is running on this machine.", overview.is_cycle_running.into());
        self.one("ledger_entries", "The length of the chain.", overview.head.seq as f64);
        self.one("ledger_written_timestamp_seconds", "The time of the latest entry.", seconds(overview.written));
        self.one("today_runs", "Attempts started today.", today.runs as f64);
        self.one("today_tokens", "Tokens spent today.", today.tokens.number());
        self.one("today_cost", "Cost spent today.", today.cost.number());
        let rows_in = |state| overview.rows.iter().filter(|row| row.state == state).count() as f64;
        let states = WorkState::WORDS.iter().map(|(word, state)| (label("state", word), rows_in(*state)));
        self.family("work", "Intents and opted-in agenda items in each state.", states);
    }

    fn of_intents(&mut self, overview: &Overview<'_>) {
        let rows = overview.rows.iter().filter(|row| row.line.is_none());
        let mut intents: Vec<_> =
            rows.filter_map(|row| Some((overview.state().intents.get_key_value(row.intent.as_ref()?)?, row))).collect();
        // Two files may claim one id, and a series must not appear twice.
        intents.dedup_by_key(|((id, _), _)| *id);
        let states =
            intents.iter().map(|((id, _), row)| format!("{},{}", label("intent", id), label("state", row.state)));
        self.family("intent_state", "1 for the state that an intent is in.", states.map(|labels| (labels, 1.0)));
        let mut each = |name, help, value: fn(&Record, &StatusRow) -> Option<f64>| {
            let samples =
                intents.iter().filter_map(|((id, record), row)| Some((label("intent", id), value(record, row)?)));
            self.family(name, help, samples);
        };
        each("intent_runs_total", "Operations that have run.", |record, _| Some(record.counters.runs as f64));
        each("intent_failure_streak", "Runs in a row that ended failed, unverified or unknown.", |record, _| {
            Some(record.counters.streak as f64)
        });
        each("intent_done_timestamp_seconds", "When it was last done.", |record, _| {
            record.counters.last_done.map(seconds)
        });
        each("intent_next_run_timestamp_seconds", "When it is next due.", |_, row| row.next_run.map(seconds));
        each("intent_duration_seconds", "How long its last run took.", |record, _| {
            Some(record.last_run.as_ref()?.run()?.duration_ms? as f64 / 1000.0)
        });
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_second() as f64
}

/// Never fails: an unreadable root is reported as the metric `root_sound`, the one most worth an alert.
pub async fn text(server: &Server) -> String {
    let looked = server.look(|root| {
        let context = RunContext::new(root, None);
        let overview = Overview::of(&context)?;
        let mut metrics = Metrics::default();
        metrics.of_root(&overview);
        metrics.of_intents(&overview);
        Ok(metrics)
    });
    let looked = looked.await;
    let is_sound = looked.is_ok();
    let mut metrics = looked.unwrap_or_default();
    metrics.one("root_sound", "Whether the settings can be read and the ledger trusted.", is_sound.into());
    metrics.family("build_info", "The version of mdos.", [(label("version", env!("CARGO_PKG_VERSION")), 1.0)]);
    metrics.0
}
