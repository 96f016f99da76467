//! `mdos status`

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::event::{Amount, Problem, WorkState};
use mdos_ledger::state::FastGrowth;
use mdos_ledger::text::{plain, size};
use mdos_ledger::{Code, IntentId};

use super::allow::suggest_allow;
use crate::app::status::{self, StatusRow};
use crate::front::exit::Exit;
use crate::front::term;
use crate::root::Root;
use crate::workers::Roster;

pub fn status(root: &Root, now: Option<Timestamp>, ids: &[String], check: bool, json: bool) -> Result<Exit> {
    let status = status::status(root, now, ids)?;
    if json {
        term::json(&status);
    } else {
        print_rows(&status.work, &status.problems);
        if status.work.is_empty() && status.problems.is_empty() {
            term::print("There are no intents yet. `mdos new NAME` writes one.");
        } else if status.today.tokens.plus(status.today.cost) > Amount::ZERO || status.has_daily_limit {
            term::print(format!("\nToday: {}.", status.today));
        }
        status.growth.iter().for_each(|growth| print_growth(root, growth));
        status.workers.iter().for_each(print_workers);
    }
    Ok(Exit::trouble_if(check && status.has_trouble))
}

/// What needs a person comes first.
pub fn print_rows(rows: &[StatusRow], problems: &[Problem]) {
    let width = rows.iter().map(|row| row.subject().chars().count()).max().unwrap_or_default().min(30);
    for problem in problems {
        term::print(term::row(problem.state(), &problem.file, width, &problem.reason));
    }
    // An intent's latest operation may be that of a checkbox, whose reason is then given only once.
    let checkboxes = rows.iter().filter(|row| row.line.is_some() && row.operation.is_some());
    let checkboxes: BTreeMap<_, _> = checkboxes.map(|row| (&row.operation, row)).collect();
    let (urgent, rest): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.needs_person);
    for row in urgent.into_iter().chain(rest) {
        let next = row.upcoming.first().map(|time| format!("; next run {time}")).unwrap_or_default();
        let called = row.intent.as_ref().filter(|_| row.line.is_some() && row.state != WorkState::Invalid);
        let called = called.map(|id| format!("`{id}`: ")).unwrap_or_default();
        let reason = match checkboxes.get(&row.operation) {
            Some(checkbox) if row.reason == format!("{}: {}", checkbox.subject(), checkbox.reason) => {
                format!("see its checkbox, {}", checkbox.subject())
            }
            _ => format!("{called}{}", row.reason),
        };
        term::print(term::row(row.state, &row.subject(), width, &format!("{reason}{next}")));
    }
    if let Some(denied) = rows.iter().find(|row| row.code == Code::NoPolicyRow) {
        suggest_allow(&denied.subject());
    }
}

fn print_growth(root: &Root, FastGrowth { day, bytes, intent, intent_bytes }: &FastGrowth) {
    let [total, own, year] = [*bytes, *intent_bytes, bytes.saturating_mul(365)].map(size);
    term::print(format!(
        "\nThis root is growing fast: by {total} on {day}, which at that rate is {year} a year. `{}` added the most, {own}.",
        plain(intent.as_str())
    ));
    let advice = match root.settings.retention.is_automatic && !root.settings.objects.is_loose() {
        true => "shorten `retention.objects` in mdos.yaml",
        false => "set `objects: packed` and `retention: {auto: true}` in mdos.yaml",
    };
    term::print(format!("Run it less often, make its outputs smaller, or {advice}."));
}

fn print_workers(Roster { online, error }: &Roster) {
    match error {
        Some(error) => term::print(format!("\nNo worker is known: {}", plain(error))),
        None => term::print(if online.is_empty() { "\nNo worker is online." } else { "" }),
    }
    for worker in online {
        let running: Vec<_> = worker.running.iter().map(IntentId::as_str).collect();
        let running = if running.is_empty() { "idle".to_owned() } else { format!("running {}", running.join(", ")) };
        let about = format!("in the pool `{}`, {} at once; {running}", worker.pool, worker.jobs);
        term::print(term::labelled(term::GREEN, "worker", worker.name.as_str(), 0, &about));
    }
}
