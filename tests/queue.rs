use mdos_ledger::disk::Step;
use mdos_ledger::faults::Taped;

use crate::harness::{PAUSE, Root, WRITES_HOME, block, eventually, finish};
use crate::ledger::JOURNAL;

#[test]
fn greater_priority_starts_first() {
    let root = Root::new();
    for (id, priority) in [("a", "low"), ("b", "0"), ("c", "10"), ("d", "high")] {
        root.job(id, &format!("priority: {priority}\nverify: exit-code"), "true");
    }
    root.mdos("run-once --jobs 1").exits(0);
    assert_eq!(root.starts(), "c d b a");
}

#[test]
fn a_stream_of_urgent_work_starves_nobody() {
    let root = Root::new();
    let urgent = |n| {
        root.job(
            &format!("u{n}"),
            &format!("priority: 9\n{WRITES_HOME}"),
            &PAUSE.replace("/begun", &format!("/begun{n}")).replace("/go", &format!("/go{n}")),
        )
    };
    let cycle = urgent(0).job("low", "verify: exit-code", "true").spawn("run-once --jobs 1");
    for n in 1..=3 {
        root.wait_for(&format!("~/begun{}", n - 1));
        urgent(n).cycle().exits(0);
        eventually("the scan", || root.events("intent.seen").len() == n + 2);
        root.write(&format!("~/go{}", n - 1), "");
    }
    root.write("~/go3", "");
    finish(cycle).exits(0);
    assert_eq!(root.starts(), "u0 u1 u2 low u3");
}

#[test]
fn a_long_job_holds_up_no_quick_one_and_never_overlaps_itself() {
    let root = Root::new();
    root.job("long", &format!("schedule: every 1m\n{WRITES_HOME}"), PAUSE);
    root.job("quick", "schedule: 5 * * * *\nbudget: {time: 30s}\noutputs: out/quick", "echo $MDOS_SLOT > out/quick");
    let cycle = root.spawn("run-once --jobs 1 --now 2100-01-04T08:00:00Z");
    root.wait_for("~/begun").at("2100-01-04T08:05").exits(0);
    assert_eq!(root.wait_for("workspace/out/quick").starts(), "long quick");
    root.write("~/go", "");
    finish(cycle).exits(0);
    assert_eq!(root.starts(), "long quick long");
}

#[test]
fn a_slot_is_not_late_for_the_time_that_it_queued() {
    let root = Root::new();
    root.job("a", WRITES_HOME, PAUSE).job("b", "schedule: '@daily'\ncatch_up: none\nverify: exit-code", "true");
    let cycle = root.spawn("run-once --jobs 1 --now 2100-01-04T00:00:00Z");
    root.wait_for("~/begun").simple("c").at("2100-01-04T00:30").exits(0);
    eventually("the scan", || root.events("intent.seen").len() == 3);
    root.write("~/go", "");
    finish(cycle).exits(0);
    assert_eq!(root.starts(), "a b c");
}

fn most_at_work(root: &Root) -> i32 {
    let step = |open: &mut i32, line: &str| {
        *open += i32::from(line.contains("operation.started")) - i32::from(line.contains("operation.committed"));
        Some(*open)
    };
    root.read(JOURNAL).lines().scan(0, step).max().unwrap()
}

#[test]
fn a_job_that_does_not_start_hands_on_no_place_that_is_still_taken() {
    let root = Root::new();
    for n in 10..40 {
        let (keys, script) = match n % 3 {
            0 => (format!("outputs: out/{n}"), format!("head -c 4000000 /dev/urandom > out/{n}")),
            _ => ("verify: exit-code".into(), "true".into()),
        };
        let check = if n % 3 == 1 { block("sh check", "exit 1") } else { String::new() };
        root.intent(&format!("j{n}"), &keys, &(block("sh run", &script) + &check));
    }
    root.mdos("run-once --jobs 2").exits(0);
    assert_eq!((root.events("operation.committed").len(), most_at_work(&root)), (20, 2));
}

#[test]
fn a_long_queue_keeps_to_its_workers_and_no_job_finds_what_another_left() {
    let root = Root::new();
    let traces = [
        r#"mkdir -p "$HOME/.config" in/deep "$MDOS_SKIP.d"; touch "$TMPDIR/a" junk"#,
        r#"chmod 777 out "$HOME""#,
        "true",
    ];
    let look = r#"{ find . "$HOME" "$TMPDIR" "${MDOS_SKIP%/*}" -printf '%m %y %P\n' | sort; }"#;
    for n in 0..45 {
        let inputs = if n % 2 == 0 { "inputs: in/a" } else { "" };
        root.job(
            &format!("j{n}"),
            &format!("{inputs}\noutputs: out/{n}"),
            &format!("seen=$({look}); echo \"$seen\" > out/{n}; {}", traces[n % 3]),
        );
    }
    root.write("workspace/in/a", "").mdos("run-once --jobs 2").exits(0);
    (2..45).for_each(|n| {
        assert_eq!(root.read(&format!("workspace/out/{n}")), root.read(&format!("workspace/out/{}", n % 2)), "{n}")
    });
    assert_eq!(most_at_work(&root), 2);
    assert!(root.read("ledger/HEAD").starts_with(&format!("{} ", root.read(JOURNAL).lines().count())));
    assert!(root.path(".mdos/stages").read_dir().unwrap().next().is_none());
    root.is_idle();
}

#[test]
fn in_a_long_queue_nothing_is_published_before_its_commit_is_synced() {
    let root = Root::new();
    (0..60).for_each(|n| _ = root.simple(&format!("j{n}")));
    root.write("tape", "").shell("MDOS_TAPE=$PWD/tape mdos run-once --jobs 2").exits(0);
    let mut written = Vec::new();
    let mut synced = Vec::new();
    let mut published = 0;
    for taped in root.read("tape").lines().map(|line| serde_json::from_str(line).unwrap()) {
        let Taped::Step { step, path, bytes, .. } = taped else { continue };
        let name = path.file_name().unwrap().to_string_lossy();
        match step {
            Step::Append if name.ends_with(".ndjson") => {
                let entry: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
                if entry["event_type"] == "operation.committed" {
                    written.push(format!(".mdos-{}-0.tmp", entry["trace_id"].as_str().unwrap()));
                }
            }
            Step::Sync if name.ends_with(".ndjson") => synced.append(&mut written),
            Step::Create if name.starts_with(".mdos-") => {
                assert!(synced.iter().any(|draft| *draft == name), "{name}");
                published += 1;
            }
            _ => {}
        }
    }
    assert_eq!(published, 60);
}

#[test]
fn a_retry_in_a_long_queue_has_a_stage_of_its_own() {
    let root = Root::new();
    let once = r#"[ -e "$MDOS_USER_HOME/failed" ] || { touch "$MDOS_USER_HOME/failed"; exit 1; }"#;
    let keys =
        "priority: 9\ninputs: secret\noutputs: out/a\nidempotent: true\nbudget: {attempts: 2}\nneeds: {write: ['~/']}";
    root.job("a", keys, &format!("{once}; {PAUSE}; cp secret out/a")).write("workspace/secret", "mine");
    for n in 0..80 {
        root.job(&format!("j{n}"), &format!("outputs: out/{n}"), &format!("ls > out/{n}; sleep 0.05"));
    }
    let cycle = root.spawn("run-once --jobs 3 --now 2027-01-04T12:00:00Z");
    eventually("the failure", || {
        root.events("operation.failed").len() == 1 && root.events("operation.published").len() > 3
    });
    let stages = || root.path(".mdos/stages").read_dir().unwrap().flatten().map(|stage| stage.file_name());
    let name = root.events("operation.failed")[0]["trace_id"].take();
    assert!(stages().all(|stage| stage.to_str() != name.as_str()));
    root.at("2027-01-04T13:00");
    root.wait_for("~/begun");
    eventually("the others", || root.events("operation.published").len() == 80);
    root.write("~/go", "");
    finish(cycle);
    assert_eq!(root.read("workspace/out/a"), "mine");
    (0..80).for_each(|n| assert_eq!(root.read(&format!("workspace/out/{n}")), "out\n"));
}
