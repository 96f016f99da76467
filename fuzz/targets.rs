//! Each target puts bytes where mdos would find them, reads them as a cycle does, and asserts what must hold for any.

#![expect(clippy::disallowed_methods, reason = "it writes only scratch files")]

use std::fs;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::agenda::{self, Item, Vault};
use mdos_workspace::layout::Layout;
use mdos_workspace::listing::{Relevance, relevance};
use mdos_workspace::policy::{Capability, Policy, PolicyRequest};
use mdos_workspace::scan::{Known, Workspace, is_addressed, scan};
use mdos_workspace::schedule::Slots;
use mdos_workspace::settings::Settings;
use tempfile::TempDir;

pub type Target = fn(&Scratch, &[u8]);

pub const TARGETS: [(&str, Target); 4] =
    [("ledger", ledger), ("intent", intent), ("policy", policy), ("agenda", agenda)];

const TODAY: Date = date(2027, 1, 4);

/// A root that serves one target.
pub struct Scratch {
    layout: Layout,
    _folder: TempDir,
}

impl Default for Scratch {
    fn default() -> Self {
        let folder = TempDir::new().unwrap();
        let layout =
            Layout::new(&folder.path().canonicalize().unwrap(), &Settings::default(), mdos_connectors::built_in::ALL);
        [&layout.policies, &layout.ledger.folder].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        Self { layout, _folder: folder }
    }
}

impl Scratch {
    fn scan(&self, note: &str, bytes: &[u8]) -> Workspace {
        fs::write(self.layout.workspace.join(note), bytes).unwrap();
        let workspace =
            scan(&self.layout, &Settings::default(), TODAY, &Known { has_contract: &|_| false, ..Known::NOTHING });
        let broken = workspace.broken.iter().flat_map(|broken| &broken.diagnostics);
        let invalid = workspace.agenda.invalid.iter().map(|invalid| &invalid.diagnostic);
        for diagnostic in broken.chain(invalid).chain(&workspace.problems) {
            assert!(diagnostic.render().contains(".md") && !diagnostic.fix.is_empty());
        }
        workspace
    }
}

/// No fuzzer can guess a hash, so a line `TRACE TYPE PAYLOAD` is sealed into the chain. Any other stays as it is.
fn ledger(Scratch { layout, .. }: &Scratch, bytes: &[u8]) {
    let mut journal = Vec::new();
    let mut seq = 0;
    let mut prev = Digest::default();
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        let words: Vec<_> = str::from_utf8(line).unwrap_or_default().trim_end().splitn(3, ' ').collect();
        let [trace, kind, payload] = words[..] else {
            journal.extend(line);
            continue;
        };
        seq += 1;
        let body = format!(
            r#"{{"v":1,"seq":{seq},"timestamp":"{TODAY}T07:00:00.000Z","event_type":"{kind}","source":"mdos",{}"#,
            format_args!(r#""session_id":"s","trace_id":"{trace}","payload":{payload},"prev":"{prev}""#)
        );
        prev = Digest::of(format!("{body}}}"));
        journal.extend(format!("{body},\"hash\":\"{prev}\"}}\n").bytes());
    }
    fs::write(layout.ledger.folder.join("000000000001.ndjson"), &journal).unwrap();
    match State::load(&layout.ledger) {
        Ok((state, end)) => {
            assert!(state.head == end.head && end.bytes <= journal.len() as u64);
            assert!(mdos_reports::render(&state).keys().all(|page| WorkPath::new(page).is_ok()));
        }
        Err(untrusted) => assert!(untrusted.line.is_some()),
    }
}

fn intent(scratch: &Scratch, bytes: &[u8]) {
    let workspace = scratch.scan("job.md", bytes);
    assert!(workspace.intents.len() + workspace.broken.len() <= 1);
    for intent in workspace.intents.values() {
        assert_eq!(Digest::of(&intent.canonical), intent.digest);
        intent.warnings().iter().for_each(|warning| assert!(!warning.render().is_empty()));
        if let Some(schedule) = &intent.contract.timing.schedule {
            let slots = Slots { schedule, zone: &TimeZone::UTC, origin: "2027-01-04T07:00:00Z".parse().unwrap() };
            assert!(slots.after(None).take(3).is_sorted_by(|one, next| one < next));
        }
    }
}

fn policy(Scratch { layout, .. }: &Scratch, bytes: &[u8]) {
    fs::write(layout.policies.join("rules.md"), bytes).unwrap();
    let mut policy = Policy::load(layout);
    policy.faults.iter().for_each(|fault| assert!(fault.render().contains("rules.md")));
    let verdicts = |policy: &Policy| {
        let rules = policy.rules_for(&WorkPath::new("intents/job.md").unwrap(), TODAY);
        let scopes = [("shell", false), ("out/a", false), ("out", true), ("/home", true), ("example.org:443", false)];
        let requests = Capability::WORDS
            .iter()
            .flat_map(|(_, capability)| scopes.map(|(scope, is_tree)| PolicyRequest::new(*capability, scope, is_tree)));
        requests.map(|request| rules.decide(&request).map(|row| row.decision)).collect::<Vec<_>>()
    };
    let in_order = verdicts(&policy);
    policy.rows.reverse();
    assert_eq!(in_order, verdicts(&policy), "the order of rows mattered");
}

fn agenda(scratch: &Scratch, bytes: &[u8]) {
    let called = "---\nmdos: intent\nhandles: ['Archive {url}']\nverify: exit-code\n---\n```sh run\ntrue\n```\n";
    fs::write(scratch.layout.workspace.join("job.md"), called).unwrap();
    scratch.scan("note.md", bytes);
    let note = WorkPath::new("note.md").unwrap();
    let vault = Vault::default();
    // A cycle does not read a note that has no bearing.
    let has = |is_so: fn(&Item) -> bool| agenda::items(&note, bytes, &vault).iter().any(is_so);
    assert!(relevance(bytes) == Relevance::Work || !has(|item| item.fields.is_opted_in()) && !is_addressed(bytes));
    assert!(relevance(bytes) != Relevance::None || !has(|item| item.fields.id.is_some()));
    let runnable =
        |item: &Item| item.asks() && item.status == ' ' && item.error().is_none() && item.fields.ambiguity.is_none();
    let closed = |bytes| agenda::items(&note, bytes, &vault).iter().filter(|item| !item.is_open).count();
    let mut parsed = agenda::ParsedNote::new(&note, bytes, &vault);
    if let Some(index) = parsed.items().iter().position(runnable) {
        let is_deleted = parsed.items()[index].text.to_lowercase().contains("delete");
        let ticked = parsed.tick(index, &vault, TODAY, None);
        assert!(is_deleted || closed(&ticked) == closed(bytes) + 1, "a tick did not close exactly one item");
    }
}

#[test]
fn the_seeds_pass() {
    for (name, target) in TARGETS {
        let scratch = Scratch::default();
        let folder = format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
        let seeds = mdos_ledger::disk::list(folder.as_ref()).unwrap();
        assert!(!seeds.is_empty(), "{name}");
        seeds.iter().for_each(|seed| target(&scratch, &fs::read(seed).unwrap()));
    }
}
