//! A cache may change how long an answer takes, and nothing else.

use std::fs;
use std::time::Duration;

use mdos_ledger::state::State;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::agenda::{Item, Vault, items};
use mdos_workspace::listing::{Relevance, relevance};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::harness::{HEADER, MDOS, Root, lacks};
use crate::ledger::JOURNAL;
use crate::properties::{for_all, layout};

const NOON: &str = "2027-01-04T12:00";

impl Root {
    /// Cycles until every cache has all that it can have. A file gets no stamp just after its change.
    #[track_caller]
    fn warm(&self, time: &str) -> &Self {
        for _ in 0..2 {
            self.at(time);
            std::thread::sleep(Duration::from_millis(40));
        }
        self.at(time);
        self
    }

    /// Replaces text in place, and puts the time of the file back.
    fn sneak(&self, name: &str, from: &str, to: &str) -> &Self {
        let time = self.path(name).metadata().unwrap().modified().unwrap();
        let text = self.read(name);
        assert!(from.len() == to.len() && text.contains(from));
        fs::File::open(self.write(name, text.replacen(from, to, 1)).path(name)).unwrap().set_modified(time).unwrap();
        self
    }

    /// Adds that many hourly runs of `hourly`, as copies of its last, in files of `bytes`.
    fn lengthen(&self, hours: i64, bytes: usize) -> &Self {
        let mut entries: Vec<Value> =
            self.read(JOURNAL).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let last = entries.iter().rposition(|entry| entry["event_type"] == "session.start").unwrap();
        let model = entries.split_off(last);
        let mut text = String::new();
        let mut first = 1;
        let copies = (0..hours).flat_map(|hour| {
            let time = model[0]["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
            let time = time + jiff::SignedDuration::from_hours(hour);
            model.iter().cloned().map(move |mut entry| {
                let is_own = entry["trace_id"] != entry["session_id"];
                entry["timestamp"] = json!(time);
                entry["session_id"] = json!(format!("s{hour}"));
                entry["trace_id"] = json!(format!("{}{hour}", if is_own { "op" } else { "s" }));
                entry.pointer_mut("/payload/occasion/slot").into_iter().for_each(|slot| *slot = json!(time));
                entry
            })
        });
        let mut head = (0, Digest::default());
        for entry in entries.into_iter().chain(copies) {
            let names = ["timestamp", "event_type", "source", "session_id", "trace_id", "payload"];
            let members = names.map(|name| format!(r#""{name}":{}"#, entry[name])).join(",");
            let body = format!(r#"{{"v":1,"seq":{},{members},"prev":"{}""#, head.0 + 1, head.1);
            if text.len() >= bytes {
                self.write(&format!("ledger/{first:012}.ndjson"), std::mem::take(&mut text));
                first = head.0 + 1;
            }
            head = (head.0 + 1, Digest::of(format!("{body}}}")));
            text += &format!("{body},\"hash\":\"{}\"}}\n", head.1);
        }
        self.write(&format!("ledger/{first:012}.ndjson"), text)
            .write("ledger/HEAD", format!("{} {}\n", head.0, head.1));
        self.remove(".mdos")
    }
}

fn hourly() -> Root {
    let root = Root::new();
    root.job("hourly", "schedule: '@hourly'\noutputs: out/a", "echo 1 > out/a").at("2026-11-01T00:00").exits(0);
    root.at("2026-11-01T01:00").exits(0);
    root
}

/// Each changes what a cycle finds, or looks as if it might. `N` is the number of the step.
const EDITS: &[&str] = &[
    "true",
    "echo N >> notes/plain.md",
    "echo N > notes/newN.md",
    "echo N > notes/.draft; mv notes/.draft notes/plain.md",
    "echo '- [ ] Go N [run:: call] [n:: N]' >> notes/plain.md",
    "echo '- [ ] Soon [run:: call] [n:: N] [at:: 12:07]' >> notes/later.md",
    "echo '- [ ] After [run:: call] [n:: N] ⛔ first' >> notes/later.md",
    "sed -i 's/\\[ \\] First/[x] First/' notes/ids.md",
    "sed -i 's/\\[x\\] Go/[ ] Go/' notes/plain.md",
    "cp -p data/a ~/time; printf %5s N 1<> data/a; touch -r ~/time data/a",
    "touch data/a",
    "mkdir -p data/deep/N; echo N > data/deep/N/b",
    "rm -r data/deep",
    "echo N > ~/N; ln -sfn ~/N data/link",
    "echo N >> ~/linked/note.md; echo '- [ ] Far [run:: call] [n:: N]' >> ~/linked/note.md",
    "ln -sfn ~/linked elsewhere",
    "mkdir -p drop; echo N > drop/N; touch -d 2020-01-01 drop/N",
    "echo N >> out/sum.json",
    "rm out/sum.json",
    "echo '{\"minimum\": -N}' > schema.json",
    "echo 'N.' >> intents/sum.md",
    "mv intents/call.md intents/called.md || mv intents/called.md intents/call.md",
    "echo '| stray' >> policies/more.md",
    "rm policies/more.md",
    "echo 'ignore: [notes/later.md]' >> ../mdos.yaml",
    "sed -i '/^ignore/d' ../mdos.yaml",
    "mkdir -p .obsidian; echo '{\"folder\": \"notes\"}' > .obsidian/templates.json",
    "rm -r .obsidian",
    "echo N > ../connectors/broken.md",
    "rm ../connectors/*",
    "rm -r ../reports",
    "mdos undo sum",
    "mdos memory add N",
    "sed -i 's/$/\\r/; s/\\r\\r/\\r/' ../ledger/*.ndjson",
    "printf '{\"v\":1,' >> ../ledger/000000000001.ndjson",
];

fn busy_root() -> Root {
    let root = Root::new();
    root.callable("call", "params: {n: integer}")
        .write("workspace/schema.json", "{\"minimum\": 0}")
        .write("~/linked/note.md", "");
    let sum = "when: changed\ninputs: [data/]\noutputs: [{path: out/sum.json, schema: schema.json}]";
    root.job("sum", sum, "find data -type f | sort | xargs cat | cksum | cut -d' ' -f1 > out/sum.json");
    root.job("next", "inputs: [{from: sum}]\noutputs: out/next", "cp out/sum.json out/next");
    root.job("files", "each: drop/*\nverify: exit-code", "true").job(
        "late",
        "when: manual\noverdue: 40m\nverify: exit-code",
        "true",
    );
    root.job("often", "schedule: '*/10 * * * *'\nrecord: changes\noutputs: out/often", "echo 1 > out/often");
    root.write("workspace/notes/plain.md", "- [ ] Plain\n").write("workspace/notes/ids.md", "- [ ] First 🆔 first\n");
    root.write("workspace/data/a", "start").write("connectors/README.md", "");
    root
}

/// What a cycle has done, less the ids and the times that differ between two roots.
fn findings(root: &Root, time: &str) -> Value {
    let ran = root.mdos(&format!("run-once --jobs 1 --json --now {time}:00Z"));
    let rows = |all: &Value| {
        let row = |row: &Value| json!([row["intent"], row["file"], row["line"], row["state"]]);
        all.as_array().map(|all| all.iter().map(row).collect::<Value>())
    };
    let status = root.mdos(&format!("status --json --now {time}:30Z")).json();
    let files: Vec<_> =
        root.snapshot("workspace").into_iter().map(|(name, bytes)| (name, String::from_utf8(bytes).unwrap())).collect();
    let journal = root.read(JOURNAL).lines().count();
    let reports = root.snapshot("reports").into_keys().collect::<Vec<_>>();
    json!([ran.code, rows(&ran.json()["outcomes"]), rows(&status["work"]), files, journal, reports])
}

#[test]
fn random_edits_and_cycles_end_alike_with_and_without_caches() {
    let step = (select(EDITS), select(vec![0, 0, 1, 2, 6]), 0..8);
    let lulls = std::cell::Cell::new(0);
    let cases = std::env::var("MDOS_CASES").map_or(8, |cases| cases.parse().unwrap());
    for_all(cases, prop::collection::vec(step, 10), |steps| {
        let cached = busy_root();
        let bare = busy_root();
        let mut minute = 0;
        for (number, (edit, minutes, damage)) in (1..).zip(steps) {
            for is_first in [true, false, false] {
                let time = format!("2027-01-04T{}:{:02}", 12 + minute / 60, minute % 60);
                let _ = fs::remove_dir_all(bare.path(".mdos/cache"));
                assert_eq!(findings(&cached, &time), findings(&bare, &time), "before `{edit}`");
                std::thread::sleep(Duration::from_millis(if is_first { 30 } else { 0 }));
            }
            lulls.set(lulls.get() + u32::from(cached.has(".mdos/cache/lull")));
            let script = format!("cd workspace; {}", edit.replace('N', &number.to_string()));
            assert_eq!(cached.shell(&script).code, bare.shell(&script).code, "{edit}");
            minute += minutes;
            if let Some((name, mut bytes)) =
                cached.snapshot(".mdos/cache").into_iter().nth(number).filter(|_| damage == 0)
            {
                let middle = bytes.len() / 2;
                bytes[middle] ^= 1;
                cached.write(&format!(".mdos/cache/{name}"), bytes);
            }
        }
    });
    assert!(lulls.get() > cases, "the idle cycles left no cache");
}

#[test]
fn each_edit_is_noticed_in_a_lull() {
    // These undo others, and so are tried after them.
    let undoes = |edit: &&&str| {
        ["rm -r data", "rm policies", "rm -r .obs", "sed -i '/", "echo N >> ~/", "sed -i 's/\\["]
            .iter()
            .any(|start| edit.starts_with(start))
    };
    for edit in EDITS.iter().filter(|edit| !undoes(edit)) {
        let [cached, bare] = [busy_root(), busy_root()];
        assert!(cached.warm(NOON).has(".mdos/cache/lull"));
        let script = format!("cd workspace; {}", edit.replace('N', "1"));
        bare.at(NOON).exits(0);
        assert_eq!(cached.shell(&script).code, bare.remove(".mdos/cache").shell(&script).code);
        assert_eq!(findings(&cached, NOON), findings(&bare, NOON), "{edit}");
    }
}

#[test]
fn a_lull_ends_when_anything_falls_due() {
    let root = Root::new();
    root.callable("call", "").write("workspace/a.md", "- [ ] Go [run:: call] [at:: 12:03]\n");
    root.job("slot", "schedule: '6 * * * *'\nverify: exit-code", "true").job(
        "late",
        "when: manual\noverdue: 8m\nverify: exit-code",
        "true",
    );
    root.warm(NOON).at("2027-01-04T12:03").says("done  call");
    root.warm("2027-01-04T12:04").at("2027-01-04T12:06").says("done  slot");
    root.warm("2027-01-04T12:07").at("2027-01-04T12:09").says("overdue");
    root.job("young", "each: drop/*\nverify: exit-code", "true").write("workspace/drop/a", "").warm("2020-01-01T00:00");
    std::thread::sleep(Duration::from_secs(2));
    root.at("2020-01-01T00:00").says("done  young");
    root.warm("2020-01-01T00:00").shell("MDOS_RUNNER=other mdos run-once --now 2020-01-01T00:00:00Z").exits(3);
}

#[test]
fn an_idle_cycle_opens_no_note_no_intent_and_no_journal() {
    if lacks("strace") {
        return;
    }
    let root = busy_root();
    let traced =
        || root.shell(&format!("strace -f -e trace=openat '{}' run-once --now {NOON}:00Z", &*MDOS)).exits(0).stderr;
    let opened =
        |trace: &str| ["plain.md", "sum.md", "data/a", ".ndjson"].map(|name| trace.contains(&format!("{name}\"")));
    root.warm(NOON);
    assert_eq!(opened(&traced()), [false; 4]);
    root.write("workspace/notes/plain.md", "- [x] Plain\n");
    assert_eq!(opened(&traced()), [true, false, false, false]);
    root.remove(".mdos/cache");
    assert_eq!(opened(&traced()), [true; 4]);
}

#[test]
fn a_changed_ledger_file_is_noticed_whatever_its_size_and_its_times() {
    for bytes in [200_000, usize::MAX] {
        let root = hourly();
        root.lengthen(1300, bytes).warm("2026-12-25T04:30");
        assert!(root.has(".mdos/cache/lull"));
        for (trace, file) in [("op7", Some(JOURNAL)), ("op900", Some(JOURNAL).filter(|_| bytes == usize::MAX))] {
            let Some(file) = file else { continue };
            let changed = trace.replace("op", "oq");
            let line = root.read(file).lines().position(|line| line.contains(trace)).unwrap() + 1;
            for command in ["run-once --now 2026-12-25T04:30:00Z", "status", "verify", "explain op3"] {
                root.sneak(file, trace, &changed).mdos(command).exits(3).says(&format!("ndjson:{line}"));
                root.sneak(file, &changed, trace);
            }
        }
        root.mdos("verify").exits(0);
        root.remove(&mdos_ledger::objects::ObjectLayout::Loose.name(Digest::of("1\n")))
            .mdos("verify")
            .exits(3)
            .says("is missing");
    }
}

#[test]
fn a_sealed_line_that_is_not_json_is_refused_in_any_file() {
    let root = Root::new();
    let opening = r#""timestamp":"2027-01-04T07:00:00.000Z","event_type":"session.end","source":"mdos""#;
    let mut prev = Digest::default();
    for (seq, payload) in [(1, "{not JSON}"), (2, "{}")] {
        let body = format!(
            r#"{{"v":1,"seq":{seq},{opening},"session_id":"s","trace_id":"s","payload":{payload},"prev":"{prev}""#
        );
        prev = Digest::of(format!("{body}}}"));
        root.write(&format!("ledger/{seq:012}.ndjson"), format!("{body},\"hash\":\"{prev}\"}}\n"));
    }
    for command in ["verify", "log", "run-once"] {
        root.mdos(command).exits(3).says("000000000001.ndjson:1");
    }
}

#[test]
fn a_long_history_keeps_its_reports_and_its_oldest_operation() {
    let root = hourly();
    root.lengthen(1300, 200_000).warm("2026-12-25T04:30");
    let mut whole = State::default();
    layout(&root).ledger.read(|entry, _| drop(whole.apply(entry))).unwrap();
    let pages = mdos_reports::render(&whole).into_iter().map(|(name, page)| (name, page.into_bytes()));
    assert!(root.snapshot("reports") == pages.collect() && State::load(&layout(&root).ledger).unwrap().0 != whole);
    assert_eq!(root.mdos("explain op3 --json").json()["operation"]["valid"], true);
    for (time, edit) in [
        ("2026-12-25T05:30", "true"),
        ("2026-12-25T06:30", "echo mine >> reports/journal/2026-11-02.md; rm reports/journal/2026-11-03.md"),
        ("2026-12-25T07:30", "mv workspace/intents/hourly.md workspace/intents/renamed.md"),
        ("2026-11-05T12:00", "mdos new hourly"),
    ] {
        root.shell(edit).exits(0);
        root.at(time).exits(0);
        root.mdos("replay --check").exits(0);
    }
}

#[test]
fn a_corrupt_stale_or_foreign_cache_is_rebuilt() {
    let root = hourly();
    let other = busy_root();
    let stale = root.warm(NOON).snapshot(".mdos/cache");
    let foreign = other.warm(NOON).snapshot(".mdos/cache");
    root.simple("more").warm(NOON);
    let status = root.mdos(&format!("status --json --now {NOON}:00Z")).stdout;
    let with = |change: fn(&[u8]) -> Vec<u8>| stale.iter().map(|(name, bytes)| (name.clone(), change(bytes))).collect();
    for files in [
        stale.clone(),
        foreign,
        with(|_| Vec::new()),
        with(|bytes| bytes[..bytes.len() / 2].to_vec()),
        with(|bytes| vec![0xff; bytes.len()]),
    ] {
        files.iter().for_each(|(name, bytes)| _ = root.write(&format!(".mdos/cache/{name}"), bytes));
        assert_eq!(root.mdos(&format!("status --json --now {NOON}:00Z")).stdout, status);
        assert_eq!((root.at(NOON).exits(0).stdout, root.starts()), (String::new(), "hourly hourly hourly more".into()));
    }
    root.remove(".mdos/cache").write(".mdos/cache", HEADER).simple("last").at(NOON).exits(0).says("done  last");
}

#[test]
fn a_state_comes_back_from_its_snapshot_as_it_was() {
    let root = Root::absent();
    root.shell(&format!("cp -r '{}/tests/roots/first'/. .", env!("CARGO_MANIFEST_DIR"))).exits(0);
    let mut state = State::default();
    let visit = |entry: &_, _: &_| {
        state.apply(entry);
        let bytes = borsh::to_vec(&state).unwrap();
        assert_eq!(borsh::from_slice::<State>(&bytes).ok().as_ref(), Some(&state));
        assert_eq!(borsh::from_slice::<State>(&bytes[..bytes.len() - 1]).ok(), None);
    };
    assert!(layout(&root).ledger.read(visit).unwrap().head.seq > 20);
}

#[test]
fn a_note_that_is_passed_over_has_nothing_that_runs() {
    let keys =
        select(vec!["run", "RUN", "r u-n", "Run_Date", " id ", "i-d date", "due", "**run**", "\u{200b}run", "`x`run"]);
    let field = (select(vec!["[", "(", "[ "]), keys, select(vec!["::", " ::", ": :"]))
        .prop_map(|(open, key, mark)| format!("{open}{key}{mark} a]"));
    let other =
        select(vec!["#mdos", "#MDOS", "🆔 a", "🆔\u{fe0f}a", "word", "%% %%", "\n- [ ]"]).prop_map(str::to_owned);
    let note = WorkPath::new("a.md").unwrap();
    for_all(2000, (prop::collection::vec(prop_oneof![field, other], 1..3), 0..4), |(marks, encoding)| {
        let text = format!("- [ ] Go {}\n", marks.join(" "));
        let wide = || [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes).collect();
        let bytes = if encoding == 0 { wide() } else { text.clone().into_bytes() };
        for Item { fields, .. } in items(&note, &bytes, &Vault::default()) {
            let least = if fields.is_opted_in() {
                Relevance::Work
            } else {
                fields.id.map_or(Relevance::None, |_| Relevance::Ids)
            };
            assert!(relevance(&bytes) >= least, "{text}");
        }
    });
}
