//! `budget`, `limits` and `daily`.

use serde_json::json;

use crate::harness::{Root, block, lacks, lacks_namespaces};
use crate::machines::machines;

fn spends(usage: &str) -> String {
    format!("echo '{usage}' > $MDOS_USAGE")
}

fn with_front(front: &str) -> Root {
    let root = Root::new();
    root.write("workspace/policies/limits.md", format!("---\nmdos: policy\n{front}\n---\n"));
    root
}

#[test]
fn a_daily_cap_allows_so_much_and_then_waits_for_the_next_day() {
    for (front, budget, script, runs) in [
        ("daily: {cost: 3}", "{}", spends(r#"{"cost": 1}"#), 3),
        ("daily: {cost: 99}", "{daily_cost: 0.3}", spends(r#"{"cost": 0.1}"#), 3),
        ("daily: {tokens: 1k}", "{tokens: 400}", spends(r#"{"input_tokens": 200, "output_tokens": 100}"#), 3),
        ("daily: {runs: 3}", "{}", "true".into(), 3),
        // An unknown cost is not zero, and neither is one that makes no sense.
        ("daily: {cost: 3}", "{cost: 1}", spends(r#"{"cost": -5}"#), 3),
        ("daily: {cost: 3}", "{}", spends(r#"{"cost": "1"}"#), 1),
        ("limits: {daily_cost: 9}", "{daily_cost: 3}", "true".into(), 1),
    ] {
        let root = with_front(front);
        root.job("a", &format!("schedule: '* * * * *'\nrecord: changes\nverify: exit-code\nbudget: {budget}"), &script);
        (0..6).for_each(|minute| drop(root.at(&format!("2100-01-01T00:0{minute}")).exits(0)));
        assert_eq!(root.remove(".mdos").at("2100-01-01T00:09").stdout, "", "{front} {budget}");
        assert_eq!(
            (root.events("operation.started").len(), root.events("operation.held").len()),
            (runs, 1),
            "{front} {budget}"
        );
        root.at("2100-01-02T00:00").exits(0).says("done");
    }
}

#[test]
fn jobs_that_run_side_by_side_cannot_overspend_together() {
    let root = with_front("daily: {cost: 3}");
    for id in ["a", "b", "c", "d", "e", "f"] {
        root.job(id, "verify: exit-code\nbudget: {cost: 2}", &format!("sleep 0.1; {}", spends(r#"{"cost": 0.5}"#)));
    }
    root.simple("free").mdos("run-once --jobs 7").exits(0);
    let today = root.mdos("status --json").json()["today"].clone();
    assert_eq!(today, json!({"runs": 4, "tokens": 0, "cost": 1.5, "estimated": false}));
}

#[test]
fn usage_is_marked_by_how_it_is_known_and_an_overrun_does_not_count() {
    let root = Root::new();
    root.job(
        "a",
        "outputs: out/a\nbudget: {calls: 2, cost: $0.25}",
        &format!("echo > out/a; {}", spends(r#"{"calls": 3}"#)),
    );
    root.job("b", "outputs: out/b\nbudget: {output: 1 KiB}", "head -c 2048 /dev/zero > out/b")
        .mdos("run-once --jobs 1")
        .exits(1);
    assert!(
        !root.is("a", "unverified", "3 calls, and `budget.calls`").is("b", "unverified", "2 KiB").has("workspace/out")
    );
    let spent = &root.events("operation.unverified")[0]["payload"]["spent"];
    assert_eq!((&spent["calls"]["how"], &spent["seconds"]["how"]), (&json!("reported"), &json!("measured")));
    assert_eq!(spent["cost"], json!({"amount": 0.25, "how": "estimated"}));
}

#[test]
fn a_crash_leaves_its_reservation_spent() {
    let root = with_front("daily: {cost: 3}");
    let mut cycle = root
        .job(
            "a",
            "budget: {cost: 2}\nneeds: {write: ['~/']}\nidempotent: true\nverify: exit-code",
            crate::harness::PAUSE,
        )
        .spawn("run-once");
    root.wait_for("~/begun");
    cycle.kill().and_then(|()| cycle.wait()).unwrap();
    root.cycle().says("too little");
}

#[test]
fn the_strictest_limit_is_a_ceiling_and_a_default() {
    let root = with_front("limits: {time: 1h}");
    root.write("workspace/policies/more.md", "---\nlimits: {time: 300ms}\n---\n");
    root.job("a", "verify: exit-code", "sleep 600")
        .job("b", "verify: exit-code\nbudget: {time: 10m}", "true")
        .cycle()
        .exits(1);
    root.is("a", "failed", "timed out after 300 ms").is("b", "denied", "policies/more.md");
}

#[test]
fn ram_holds_for_one_process_and_for_all_together() {
    if lacks("python3") || lacks("node") {
        return;
    }
    let root = Root::new();
    let keys = "verify: exit-code\nbudget: {ram: 200MB, time: 2m}";
    let hog = |megabytes| format!("python3 -c 'import time; x = b\"x\" * ({megabytes} << 20); time.sleep(600)'");
    root.job("one", keys, &hog(400)).job("all", keys, &format!("for i in 1 2 3; do {} & done; wait", hog(100)));
    root.intent("fits", keys, &block("node run", "console.log(1)")).cycle().exits(1);
    root.is("one", "failed", "MemoryError").is("all", "failed", "`budget.ram`").is("fits", "done", "");
}

#[test]
fn a_job_that_overspends_is_not_retried_and_one_that_is_killed_keeps_its_reservation() {
    let root = Root::new();
    let keys = "verify: exit-code\nbudget: {cost: 1, attempts: 3}";
    root.job("a", keys, &format!("{}; exit 1", spends(r#"{"cost": 9}"#)));
    root.job("b", keys, &format!("{}; kill -9 $$", spends(r#"{"cost": 0.01}"#))).cycle().exits(1);
    assert_eq!(
        root.is("a", "failed", "a cost of 9, and `budget.cost`").mdos("status --json").json()["today"]["cost"],
        10
    );
}

#[test]
fn a_job_is_stopped_midway_for_its_processes_or_its_stage() {
    for machine in machines().take(2) {
        let root = Root::new().on(machine);
        let keys = "verify: exit-code\nbudget: {processes: 20, disk: 20MB, attempts: 2}";
        root.job("forks", keys, "for n in $(seq 40); do sleep 600 & done; wait");
        root.job("fills", keys, "head -c 30000000 /dev/zero > $TMPDIR/file; sleep 600");
        let orphans = "for n in $(seq 40); do (true &); done";
        root.job(
            "fits",
            keys,
            &format!("truncate -s 1G sparse; head -c 9000000 /dev/zero > file; {orphans}; sleep 0.3"),
        );
        root.cycle().exits(1);
        root.is("forks", "failed", "`budget.processes` allows, which is 20")
            .is("fills", "failed", "`budget.disk`")
            .is("fits", "done", "");
    }
}

#[test]
fn a_job_without_a_budget_cannot_fill_the_disk() {
    if lacks_namespaces() {
        return;
    }
    let root = Root::new();
    root.job("fills", "verify: exit-code", "for n in $(seq 99); do head -c 1000000 /dev/zero > $n; sleep 0.05; done");
    let script = "mount -t tmpfs -o size=50m none .mdos; mdos run-once";
    let ran = root.shell(&format!("mkdir -p .mdos; unshare --map-root-user --mount sh -ec '{script}'"));
    ran.exits(1).says("most of the disk's free space");
}

#[test]
fn an_output_that_is_too_large_is_refused_before_it_is_read() {
    let root = Root::new();
    // Reading this much would take hours.
    root.job("a", "outputs: [out/a/]\nbudget: {output: 1MB}", "mkdir -p out/a; truncate -s 8T out/a/b");
    root.cycle().exits(1).says("`budget.output` allows");
}

#[test]
fn check_warns_of_a_budget_above_a_daily_total_even_after_a_failure() {
    let root = Root::new();
    root.job("a", "when: manual\nverify: exit-code\nbudget: {cost: 2}", "false").mdos("run a").exits(1);
    root.write("workspace/policies/limits.md", "---\ndaily: {cost: 1, runs: 1}\n---\n");
    root.mdos("check").exits(1).says("`a` would be `denied`: its `budget.cost` of 2 can never fit");
}

#[test]
fn once_the_budget_fits_the_last_result_is_shown_again_even_if_a_run_would_wait() {
    let root = with_front("daily: {cost: 2}");
    root.job("a", "when: manual\nverify: exit-code\nbudget: {cost: 2}", &spends(r#"{"cost": 0.1}"#));
    root.mdos("run a").exits(0);
    root.write("workspace/policies/limits.md", "---\ndaily: {cost: 1}\n---\n").mdos("run a").exits(1);
    root.write("workspace/policies/limits.md", "---\ndaily: {cost: 2}\n---\n");
    root.is("a", "done", "now within the limits").mdos("check").exits(0).says("allows 2, and too little");
}
