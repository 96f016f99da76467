//! `intents/ID.md`: where an intent stands, what its last run was allowed and made, and its recent history.

use mdos_ledger::IntentId;
use mdos_ledger::event::Run;
use mdos_ledger::operation::{Operation, evidence};
use mdos_ledger::state::Record;
use mdos_ledger::text::{count, duration};
use mdos_ledger::wording::Phrase;

use crate::markdown::{Page, badge, code, intent_link, link, message, text};

const MAX_ROWS: usize = 50;

pub fn page(id: &IntentId, record: &Record) -> String {
    let mut page = Page::titled(&text(record.seen.as_ref().map_or(id.as_str(), |seen| &seen.title)));
    let status = record.status();
    page.block(format!("**{}**: {}", badge(status.state), message(&status.reason)));

    let mut facts = vec![format!("- Id: {}", code(id.as_str()))];
    facts.extend(record.source().map(|source| format!("- Source: {}", code(source.as_str()))));
    if let Some(seen) = &record.seen {
        facts.push(format!("- When: {}", seen.schedule.as_deref().map_or(seen.when.to_string(), code)));
        facts.extend(
            seen.from.iter().take(MAX_ROWS).map(|producer| format!("- Takes from: {}", intent_link(producer, "../"))),
        );
        facts.extend(seen.project.iter().map(|project| format!("- Project: {}", link(project, "../projects"))));
        facts.extend(
            (record.counters.counted > 0)
                .then(|| format!("- Runs that changed nothing, and were only counted: {}", record.counters.counted)),
        );
        let standing = record.approvals.granted.iter().filter(|approval| approval.grant.standing).take(MAX_ROWS);
        facts
            .extend(standing.map(|approval| format!("- Approved with any inputs until {:.0}", approval.grant.expires)));
        facts.push(format!("- Contract: `{}`", seen.contract.short()));
    }
    page.block(facts.join("\n"));

    if let Some(operation) = record.unknown().or(record.last_run.as_ref()) {
        last_run(&mut page, operation);
    }
    if !record.history.is_empty() {
        page.block("## History");
        let rows = record.history.iter().map(|(ended, operation)| {
            let took = operation.run().and_then(|run| run.duration_ms).map(duration).unwrap_or_default();
            let ended = ended.strftime("%Y-%m-%d %H:%M").to_string();
            [ended, badge(operation.state()), took, message(&operation.reason()), code(operation.id.as_str())]
        });
        page.table(["Ended", "State", "Took", "Detail", "Operation"], rows, MAX_ROWS);
    }
    page.block("[All reports](../README.md)");
    page.finish()
}

fn last_run(page: &mut Page, operation: &Operation) {
    let Some(started) = &operation.started else { return };
    let listed = |label: &str, items: &[String]| {
        let shown: Vec<_> = items.iter().take(MAX_ROWS).map(|item| code(item)).collect();
        let more = if items.len() > MAX_ROWS { ", …" } else { "" };
        (!items.is_empty()).then(|| format!("- {label}: {}{more}", shown.join(", ")))
    };
    let params: Vec<_> = started.params.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let facts = [
        Some(format!("- Connector: {}, with effect {}", code(&started.connector), started.effect)),
        listed("Parameters", &params),
        Some(format!("- Inputs: {}", count(started.inputs.count, "file"))),
        listed("Could read", &started.granted.read),
        listed("Could write", &started.granted.write),
        listed("Could reach", &started.granted.network.iter().map(ToString::to_string).collect::<Vec<_>>()),
        listed("Could connect to", &started.granted.sockets),
        started.granted.processes.then(|| "- Could see the machine's processes".to_owned()),
        listed("Secrets", &started.granted.secrets),
        Some(format!("- {}: {}", operation.wording.text(Phrase::SandboxLabel), started.enforced)),
        listed("Allowed by", &started.allowed_by),
        started.approval.as_ref().map(|request| format!("- Approved by the request {}", code(request.as_str()))),
        listed("Connections", &operation.run().map(Run::traffic).unwrap_or_default()),
        listed("Spent", &operation.run().map(Run::expenses).unwrap_or_default()),
        operation.committed().map(|committed| format!("- Evidence: {}", evidence(committed, operation.wording))),
    ];
    page.block("## Last run");
    page.block(facts.into_iter().flatten().collect::<Vec<_>>().join("\n"));
    if let Some(committed) = operation.committed().filter(|committed| !committed.artifacts.is_empty()) {
        let rows = committed.artifacts.iter().map(|artifact| {
            [
                code(artifact.path.as_str()),
                artifact.bytes.to_string(),
                artifact.basis.to_string(),
                code(&artifact.sha256.short()),
            ]
        });
        page.table(["Artifact", "Bytes", "Basis", "SHA-256"], rows, MAX_ROWS);
    }
    if let Some(set) = operation.committed().and_then(|committed| committed.edits.as_ref()) {
        page.table(["Change"], set.changes.iter().map(|change| [text(&change.to_string())]), MAX_ROWS);
    }
    if let Some(committed) = operation.committed().filter(|committed| !committed.links.broken.is_empty()) {
        let rows = committed.links.broken.iter().map(|link| [code(&link.target), code(link.note.as_str())]);
        page.table(["Broken link", "In"], rows, MAX_ROWS);
    }
}
