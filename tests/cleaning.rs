//! `retention: {auto: true}`, and the warning of fast growth.

use crate::harness::Root;

const EACH_MINUTE: &str = "schedule: '* * * * *'\noutputs: out/a";

/// A root whose job has made four versions on 1 January, and then no longer runs.
fn with_old_versions(retention: &str) -> Root {
    let root = Root::new();
    root.write("mdos.yaml", format!("timezone: UTC\nobjects: packed\nretention: {retention}\n"));
    root.job("a", EACH_MINUTE, "echo $MDOS_IDEMPOTENCY_KEY > out/a");
    for minute in 0..5 {
        root.at(&format!("2027-01-01T00:0{minute}")).exits(0);
    }
    root.remove("workspace/intents/a.md").at("2027-01-01T00:05").exits(0);
    root
}

fn collected(root: &Root) -> usize {
    root.events("objects.collected").iter().map(|entry| entry["payload"]["objects"].as_array().unwrap().len()).sum()
}

#[test]
fn a_cycle_cleans_about_once_a_day_and_in_silence() {
    let root = with_old_versions("{auto: true, objects: 1h}");
    root.at("2027-01-01T12:00").exits(0);
    assert_eq!(collected(&root), 0);
    let cycle = root.at("2027-01-02T00:00").exits(0);
    assert_eq!((cycle.stdout + &cycle.stderr).as_str(), "");
    assert_eq!(collected(&root), root.events("operation.committed").len() - 2);
    root.shell("mdos verify; mdos replay --check; mdos undo a").exits(0);
}

#[test]
fn nothing_is_cleaned_without_the_setting_or_in_a_dry_run() {
    let root = with_old_versions("{objects: 1h}");
    root.at("2028-01-01T00:00").exits(0);
    root.write("mdos.yaml", "retention: {auto: true}").mdos("run-once --dry-run --now 2028-01-01T00:00:00Z").exits(0);
    assert_eq!(collected(&root), 0);
    root.at("2028-01-01T00:00").exits(0);
    assert!(collected(&root) > 0);
}

#[test]
fn a_cycle_does_only_a_share_and_the_rest_follows_within_hours() {
    let root = with_old_versions("{auto: true}");
    for number in 0..5100 {
        root.write(&format!("ledger/logs/{number:012}-1.log"), "");
    }
    let logs_after = |time| root.at(time).exits(0).code.map(|_| root.snapshot("ledger/logs").len());
    assert_eq!(["2100-01-01T00:00", "2100-01-01T00:30", "2100-01-01T01:01"].map(logs_after), [100, 100, 0].map(Some));
}

#[test]
fn a_cleaning_that_fails_is_reported_and_stops_no_job() {
    let root = with_old_versions("{auto: true}");
    root.write("ledger/logs/000000000000-1.log/inside", "").simple("b");
    root.at("2100-01-01T00:00").exits(1).says("old files are not cleaned up").says("000000000000-1.log");
    assert!(root.has("workspace/out/b"));
    root.at("2100-01-01T00:20").exits(0);
}

#[test]
fn status_names_the_intent_that_makes_a_root_grow_fast() {
    let root = Root::new();
    root.job("dump", "schedule: '@hourly'\noutputs: out/dump", "head -c 4000000 /dev/urandom > out/dump");
    root.job("same", "schedule: '@hourly'\noutputs: out/same", "head -c 5000000 /dev/zero > out/same");
    let growth =
        |time: &str| root.mdos(&format!("status --check --json --now {time}:00Z")).exits(0).json()["growth"].clone();
    for hour in ["00", "01"] {
        root.at(&format!("2027-01-01T{hour}:00")).exits(0);
        assert!(hour == "01" || growth("2027-01-01T00:01").is_null());
    }
    root.at("2027-01-01T02:00").exits(0);
    assert_eq!(growth("2027-01-01T02:01")["intent"], "dump");
    root.mdos("status --now 2027-01-02T00:01:00Z").exits(0).says("growing fast").says("`dump` added the most");
    root.remove("workspace/intents").at("2027-01-03T00:00").exits(0);
    assert!(growth("2027-01-03T00:01").is_null());
}

#[test]
fn one_large_run_is_no_trend_and_edits_count() {
    let root = Root::new();
    root.write("workspace/out/table", "").job(
        "edit",
        "when: manual\nedits: [out/table]",
        "seq 1500000 | shuf > out/table",
    );
    let growth_after_run = || root.shell("mdos run edit >&2; mdos status --json").exits(0).json()["growth"].clone();
    assert!(growth_after_run().is_null());
    assert_eq!(growth_after_run()["intent"], "edit");
}
