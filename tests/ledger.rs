use sha2::{Digest, Sha256};

use crate::harness::{PAUSE, Root, WRITES_HOME, eventually, finish};

pub const JOURNAL: &str = "ledger/000000000001.ndjson";

fn finished() -> Root {
    let root = Root::new();
    root.simple("a").cycle().exits(0);
    root
}

fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The line with a hash that fits it again.
pub fn resealed(line: &str) -> String {
    let body = &line[..line.len() - 75];
    format!("{body},\"hash\":\"{}\"}}", sha256(&format!("{body}}}")))
}

#[test]
fn lines_have_the_documented_form() {
    let root = Root::new();
    root.simple("a").mdos("run-once --now 2027-01-04T08:00:00+01:00").exits(0);
    let journal = root.read(JOURNAL);
    let mut prev = "0".repeat(64);
    assert!(
        journal.starts_with(r#"{"v":1,"seq":1,"timestamp":"2027-01-04T07:00:0"#)
            && journal.contains(r#""now_given":true"#)
    );
    assert!(journal.contains(r#"Z","event_type":"session.start","source":"mdos","session_id":""#));
    for line in journal.lines() {
        assert!(line == resealed(line) && line.contains(&format!(r#"}},"prev":"{prev}","hash":""#)), "{line}");
        prev = line[line.len() - 66..line.len() - 2].to_owned();
    }
    assert_eq!(root.read("ledger/HEAD"), format!("6 {prev}\n"));
    assert_eq!(root.read(&format!("ledger/objects/{0:.2}/{0}", sha256("a\n"))), "a\n");
}

#[test]
fn any_changed_removed_or_moved_line_stops_everything() {
    let root = finished();
    root.remove(".mdos").simple("new");
    let lines: Vec<_> = root.read(JOURNAL).lines().map(str::to_owned).collect();
    for at in 0..lines.len() {
        let edit = |edit: &dyn Fn(&mut Vec<String>)| {
            let mut lines = lines.clone();
            edit(&mut lines);
            root.write(JOURNAL, lines.join("\n") + "\n");
            root.cycle().exits(3);
            root.mdos("verify --json").exits(3).json()["error"]["line"].as_u64().unwrap() as usize
        };
        assert_eq!(edit(&|lines| lines[at] = lines[at].replace("mdos", "mdoz")), at + 1);
        assert_eq!(edit(&|lines| drop(lines.remove(at))), at + 1);
        assert_eq!(edit(&|lines| lines.swap(at, (at + 1) % 6)), if at == 5 { 1 } else { at + 1 });
        assert_eq!(edit(&|lines| lines[at] = resealed(&lines[at].replace("mdos", "mdoz"))), (at + 2).min(6));
    }
    for command in ["status", "explain a", "log", "replay", "check", "run a", "run-once --dry-run"] {
        root.mdos(command).exits(3);
    }
    assert!(!root.has("workspace/out/new"));
}

#[test]
fn each_refusal_names_its_cause() {
    let root = finished();
    let journal = root.read(JOURNAL);
    root.write(JOURNAL, format!("{journal}<<<<<<< HEAD\n")).cycle().exits(3).says("ndjson:7").says("conflict");
    root.write(JOURNAL, format!("{journal}{{\"v\":2,\"seq\":7}}\n")).cycle().exits(3).says("upgrade");
    root.write(JOURNAL, &journal[..journal.len() - 10]).cycle().exits(3).says("ndjson:6");
    root.remove(JOURNAL).cycle().exits(3).says("names entry 6");
    root.write(JOURNAL, journal.replace('\n', "\r\n")).is_idle();
    root.write("ledger/HEAD", "").cycle().exits(3).says("SEQ HASH");
}

#[test]
fn a_checkout_of_an_older_ledger_is_noticed() {
    let root = finished();
    let journal = root.read(JOURNAL);
    let head = root.read("ledger/HEAD");
    root.simple("b").cycle().exits(0);
    root.write(JOURNAL, journal).write("ledger/HEAD", head).cycle().exits(3).says("newer ledger");
}

#[test]
fn a_tail_that_is_torn_at_any_byte_is_set_aside() {
    let root = finished();
    let journal = root.read(JOURNAL);
    let head = root.read("ledger/HEAD");
    root.simple("b").cycle().exits(0);
    let next = root.remove("workspace/intents/b.md").read(JOURNAL).lines().nth(6).unwrap().to_owned();
    for cut in 1..=next.len() {
        root.remove(".mdos").write("ledger/HEAD", &head).write(JOURNAL, format!("{journal}{}", &next[..cut]));
        root.mdos("verify").exits(0);
        root.cycle().exits(0);
        let kept = root.keeps(&next[..cut]);
        assert_eq!(kept && root.events("ledger.tail_set_aside").len() == 1, cut < next.len());
        if cut % 50 == 1 || cut >= next.len() - 1 {
            root.is_idle().mdos("run a").exits(0);
        }
        root.mdos("verify").exits(0);
    }
}

#[test]
fn the_chain_runs_on_across_files() {
    let root = Root::new();
    root.job("a", "params: {p: string}\nverify: exit-code", "true");
    for _ in 0..10 {
        root.mdos(&format!("run a p={}", "x".repeat(60_000))).exits(0);
    }
    assert_eq!(root.snapshot("ledger").keys().filter(|name| name.ends_with(".ndjson")).count(), 2);
    root.mdos("replay --check").exits(0);
    root.remove(JOURNAL).mdos("verify").exits(3);
}

#[test]
fn a_running_cycle_takes_up_new_work_and_requests() {
    let root = Root::new();
    let first = root
        .job("slow", WRITES_HOME, PAUSE)
        .job("asked", "when: manual\nverify: exit-code", "exit 4")
        .spawn("run-once --jobs 2");
    root.wait_for("~/begun").is("slow", "running", "").simple("new");
    assert_eq!(root.cycle().exits(0).stdout, "");
    root.wait_for("workspace/out/new").mdos("run asked").exits(1).says("exited with 4");
    root.write("~/go", "");
    finish(first);
    assert_eq!(root.is("slow", "done", "").events("session.start").len(), 1);
}

#[test]
fn a_request_counts_once() {
    let root = Root::new();
    let first =
        root.job("slow", WRITES_HOME, PAUSE).job("a", "when: manual\nverify: exit-code", "true").spawn("run-once");
    let letter = format!(
        r#"{{"v":1,"id":"r1","answers":{{"seq":0,"hash":"{:064}"}},"action":{{"run":{{"intent":"a","params":{{}}}}}}}}"#,
        0
    );
    root.wait_for("~/begun").write("ledger/inbox/1.json", &letter).cycle().exits(0);
    eventually("the request", || root.events("operation.committed").len() == 1);
    root.write("~/go", "");
    finish(first).exits(0);
    root.write("ledger/inbox/2.json", &letter).write("ledger/inbox/3.json", "{").cycle().exits(1).says("3.json");
    assert!(root.is_idle().events("operation.requested").len() == 1 && !root.has("ledger/inbox/2.json"));
}
