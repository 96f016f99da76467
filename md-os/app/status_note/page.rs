//! The text of the status note. It has no time of its own making in it, so that it changes only when something has happened.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::SignedDuration;
use mdos_decide::plan::Planner;
use mdos_ledger::event::WorkState;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{State, WorkStatus};
use mdos_ledger::text::escape_invisible;
use mdos_ledger::wording::{Phrase, Wording};
use mdos_ledger::{Code, IntentId, OperationId, WorkPath};
use mdos_reports::markdown::{Page, badge, message, text};
use mdos_workspace::policy::DecisionPlace;
use mdos_workspace::scan::is_note;

use super::boxes::{self, Choice, DecisionBox};
use crate::app::approvals::RequestView;
use crate::app::status::{self, StatusRow};
use crate::cycle::DryRun;
use crate::publish::status_note::checkbox;

const MAX_DECISIONS: usize = 20;
const MAX_ROWS: usize = 100;
const MAX_RESULTS: usize = 10;
/// A longer request is not shown, and so has no box to approve it.
const MAX_REQUEST_BYTES: usize = 100_000;
/// A schedule that is more frequent is shown in place of its next time, which would change the note at each run.
const SHORTEST_SHOWN_PERIOD: SignedDuration = SignedDuration::from_hours(1);

struct Writer<'a> {
    dry_run: &'a DryRun<'a>,
    /// The ledger as it is written. A decision answers that, and not what the next cycle would add.
    recorded: &'a State,
    page: Page,
}

pub fn render(dry_run: &DryRun<'_>, recorded: &State) -> Result<String> {
    let rows = status::rows(dry_run);
    let mut writer = Writer { dry_run, recorded, page: Page::titled("mdos") };
    writer.needs_person(&rows)?;
    writer.checkboxes(&rows);
    writer.recent_results();
    writer.next_runs(&rows);
    Ok(writer.page.finish())
}

/// A wiki link, which Obsidian finds wherever the workspace lies in the vault.
fn link(path: &str, words: &str) -> String {
    let is_plain =
        |text: &str| !text.contains(|c: char| "[]|#^<>`%$\\".contains(c) || c.is_control()) && !text.contains("::");
    match path.strip_suffix(".md").unwrap_or(path) {
        target if is_plain(target) && is_plain(words) => format!("[[{target}|{words}]]"),
        _ => text(words),
    }
}

/// Text in which nothing can pass for one of the note's own comments, or for a command of the Templater plugin.
fn without_comments(markdown: &str) -> String {
    markdown.replace("<!--", "<\\!--").replace("<%", "<\\%")
}

fn words(reason: &str) -> String {
    without_comments(&message(reason))
}

impl Writer<'_> {
    fn list(&mut self, items: Vec<String>) {
        let more = items.len().saturating_sub(MAX_ROWS);
        let lines = items.into_iter().take(MAX_ROWS).chain((more > 0).then(|| format!("And {more} more.")));
        self.page.block(lines.map(|item| format!("- {item}")).collect::<Vec<_>>().join("\n"));
    }

    fn section(&mut self, title: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.page.block(format!("## {title}"));
            self.list(items);
        }
    }

    fn intent_link(&self, id: &IntentId) -> String {
        let source = self.dry_run.recorder.state.intents.get(id).and_then(|record| record.source());
        source.map_or_else(|| text(id.as_str()), |source| link(source.as_str(), id.as_str()))
    }

    /// The intent, and the line or the file that the operation is for.
    fn subject(&self, operation: &Operation) -> String {
        let intent = self.intent_link(&operation.intent);
        match (&operation.occasion.checkbox, operation.occasion.item()) {
            (Some(line), _) => format!("{intent}, for “{}” in {}", text(&line.text), note_link(&line.key.note)),
            (_, Some(item)) => format!("{intent}, for {}", note_link(&item.path)),
            _ => intent,
        }
    }

    fn item_subject(&self, row: &StatusRow) -> Option<String> {
        let (note, line) = row.source.as_ref().zip(row.line)?;
        let items = &self.dry_run.scan.workspace.agenda.items;
        let item = items.get(items.partition_point(|item| (&item.note, item.line) < (note, line)))?;
        Some(format!("“{}” in {}", text(&item.label()), note_link(note)))
    }

    fn needs_person(&mut self, rows: &[StatusRow]) -> Result<()> {
        let policy = &self.dry_run.scan.workspace.policy;
        let mut all_offered = boxes::offered(self.recorded).filter(|_| policy.decides_from(DecisionPlace::Note));
        let offered: Vec<_> = all_offered.by_ref().take(MAX_DECISIONS).collect();
        let unshown = all_offered.count();
        let has_boxes = |id: &OperationId| offered.iter().any(|(operation, _)| operation.id == *id);
        let mut items = BTreeMap::new();
        // An intent's row may repeat that of one of its checkboxes, which comes later and takes its place.
        for (index, row) in
            rows.iter().enumerate().filter(|(_, row)| row.needs_person && !row.operation.iter().any(has_boxes))
        {
            let subject = self.item_subject(row).or_else(|| row.intent.as_ref().map(|id| self.intent_link(id)));
            let line = format!("{} {}: {}", badge(row.state), subject.unwrap_or_default(), words(&row.reason));
            items.insert(row.operation.clone().ok_or(index), (index, line));
        }
        let mut items: Vec<_> = items.into_values().collect::<BTreeMap<_, _>>().into_values().collect();
        for problem in status::other_problems(&self.dry_run.recorder.state) {
            let file =
                if is_note(problem.file.as_ref()) { link(&problem.file, &problem.file) } else { text(&problem.file) };
            items.push(format!("{} {file}: {}", badge(problem.state()), words(&problem.reason)));
        }
        self.page.block("## Needs you");
        if items.is_empty() && offered.is_empty() {
            self.page.block("Nothing.");
        } else if !items.is_empty() {
            self.list(items);
        }
        let is_asking = rows.iter().any(|row| row.state == WorkState::AwaitingApproval);
        if is_asking && policy.front.decide_from.is_none() && policy.front.approvers.is_none() {
            self.page.block(
                "To approve and reject in this note, put `decide_from: [note]` in the front matter of a policy.",
            );
        }
        if unshown > 0 {
            self.page.block(format!("Once you have decided on those below, {unshown} more will be shown."));
        }
        offered.into_iter().try_for_each(|(operation, boxes)| self.decision(operation, boxes))
    }

    fn decision(&mut self, operation: &Operation, mut boxes: Vec<DecisionBox>) -> Result<()> {
        let cause = match &operation.phase {
            Phase::Ended(_, ended) if operation.may_have_half_happened() => {
                format!("{}; {}", ended.reason, Wording::default().text(Phrase::PartlyHappened))
            }
            _ if operation.has_conflicted() => operation.bare_reason(),
            Phase::Ended(_, ended) => ended.reason.clone(),
            _ => WorkStatus { reason: operation.bare_reason(), ..operation.into() }.cause(),
        };
        self.page.block(format!("### {} {}", badge(operation.state()), text(operation.intent.as_str())));
        self.page.block(format!("{}: {}", self.subject(operation), words(&cause)));
        if let Some(terms) = operation.terms() {
            let view = RequestView::load(self.dry_run.context.root, self.recorded, &operation.intent, terms)?;
            let request = request_callout(&view);
            if request.len() <= MAX_REQUEST_BYTES {
                self.page.block(request);
            } else {
                self.page.block(format!("It is too long to show here. `mdos explain {}` shows it.", operation.id));
                boxes.retain(|offer| offer.choice != Choice::Approve);
            }
        }
        boxes.sort_by_key(|offer| offer.choice == Choice::Reject);
        let lines: Vec<_> = boxes.iter().map(|offer| checkbox(&offer.choice.to_string(), offer.id.as_str())).collect();
        self.page.block(lines.join("\n"));
        Ok(())
    }

    fn checkboxes(&mut self, rows: &[StatusRow]) {
        let waiting = rows.iter().filter(|row| !row.needs_person);
        let line = |row: &StatusRow| {
            let advice = match row.code {
                Code::NothingToDo | Code::Rejected | Code::Cancelled => "; reword it to try again",
                _ => "",
            };
            Some(format!("{}: {}{advice}", self.item_subject(row)?, words(&row.reason)))
        };
        self.section("Checkboxes that have not run", waiting.filter_map(line).collect());
    }

    fn recent_results(&mut self) {
        let history = self.recorded.intents.values().flat_map(|record| &record.history);
        let mut runs: Vec<_> =
            history.filter(|(_, run)| run.started.is_some() && run.state() != WorkState::Idle).collect();
        runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.head.seq));
        let line = |(at, run): &(jiff::civil::DateTime, Operation)| {
            let reason = if let Phase::Ended(_, ended) = &run.phase { ended.reason.clone() } else { run.bare_reason() };
            // A green tick would suggest that the result is still there.
            let is_undone = run.undone.as_ref().is_some_and(|undone| !undone.reverted.is_empty());
            format!(
                "{} {} {}: {}",
                at.strftime("%Y-%m-%d %H:%M"),
                if is_undone { format!("↩️ {}", run.state()) } else { badge(run.state()) },
                self.subject(run),
                words(&reason)
            )
        };
        self.section("Recent results", runs.into_iter().take(MAX_RESULTS).map(line).collect());
    }

    fn next_runs(&mut self, rows: &[StatusRow]) {
        let when = |Planner { trigger, intent, .. }: &Planner<'_>| {
            let times: Vec<_> = trigger.next_runs().collect();
            let is_frequent = times.windows(2).any(|pair| pair[1].duration_since(pair[0]) < SHORTEST_SHOWN_PERIOD);
            match intent.contract.timing.schedule.as_ref().filter(|_| is_frequent) {
                Some(schedule) => Some((None, words(&format!("`{}`", schedule.as_str())))),
                None => times.first().map(|time| {
                    (
                        Some(*time),
                        time.to_zoned_datetime(trigger.zone().clone()).strftime("%a %Y-%m-%d %H:%M").to_string(),
                    )
                }),
            }
        };
        let intents = rows.iter().filter(|row| row.line.is_none()).filter_map(|row| row.intent.as_ref());
        let mut runs: Vec<_> = intents.filter_map(|id| Some((self.dry_run.with_planner(id, when)??, id))).collect();
        runs.sort();
        let lines = runs.into_iter().map(|((_, when), id)| format!("{when} {}", self.intent_link(id)));
        self.section("Next runs", lines.collect());
    }
}

fn note_link(path: &WorkPath) -> String {
    link(path.as_str(), path.as_str())
}

/// The request in a callout, as code. No line of it starts at the margin, so none can be taken for a box.
fn request_callout(view: &RequestView) -> String {
    let mut lines = Vec::new();
    for (title, section) in view.all_sections() {
        lines.push(format!("{title}:"));
        lines.extend(section.iter().map(|line| format!("  {}", without_comments(&escape_invisible(line)))));
    }
    let longest_run = lines.iter().flat_map(|line| line.split(|c| c != '`')).map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    let title = if view.request.result.is_some() { "+ The changes" } else { "- What it would run" };
    let body = [fence.clone()].into_iter().chain(lines).chain([fence]).map(|line| format!("\n> {line}"));
    format!("> [!question]{title}, digest {}{}", view.digest.short(), body.collect::<String>())
}
