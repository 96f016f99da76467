use crate::harness::{Root, WRITES_HOME, block};

/// A root whose job `a` notes each slot in `~/slots`.
fn scheduled(keys: &str) -> Root {
    let root = Root::new();
    reschedule(&root, keys);
    root
}

fn reschedule(root: &Root, keys: &str) {
    root.job("a", &format!("{WRITES_HOME}\n{keys}"), r#"echo $MDOS_SLOT >> "$MDOS_USER_HOME/slots""#);
}

/// The slots that cycles at these times run.
fn run_at(root: &Root, times: &[&str]) -> String {
    root.write("~/slots", "");
    times.iter().for_each(|time| drop(root.at(time).exits(0)));
    root.read("~/slots").trim().replace('\n', " ")
}

#[test]
fn a_slot_runs_once_and_a_gap_runs_only_its_last() {
    let root = scheduled("schedule: 30 8 * * *");
    assert_eq!(run_at(&root, &["2100-01-04T08:29", "2100-01-04T08:35", "2100-01-04T08:36"]), "2100-01-04T08:30:00Z");
    assert_eq!(run_at(&root, &["2100-01-07T12:00"]), "2100-01-07T08:30:00Z");
    assert_eq!(root.events("slots.missed")[0]["payload"]["count"], 2);
    assert_eq!(run_at(&root, &["2100-01-06T08:30", "2100-01-07T08:30"]), "", "the clock jumped back");
    assert_eq!(root.is_idle().row("a")["next_run"], "2100-01-08T08:30:00Z");
}

#[test]
fn the_day_fields_mean_what_they_do_to_vixie() {
    let cases = [
        ("0 9 * * 1-5", "01 04 05 06 07 08 11 12 13 14"),
        ("0 9 * * 0", "03 10"),
        ("0 9 * * 7", "03 10"),
        ("0 9 * JAN sat-sun", "02 03 09 10"),
        ("0 9 13 * 5", "01 08 13"),
        ("0 9 */2 * 5", "01"),
        ("@weekly", "03 10"),
        ("every 5 days", "01 06 11"),
    ];
    for (schedule, days) in cases {
        let root = scheduled(&format!("schedule: '{schedule}'\ncatch_up: 99"));
        let slots = run_at(&root, &["2100-01-01T00:00", "2100-01-14T23:00"]);
        assert_eq!(slots.split(' ').map(|slot| &slot[8..10]).collect::<Vec<_>>().join(" "), days, "{schedule}");
    }
}

#[test]
fn both_changes_of_the_clocks_are_kept() {
    let spring = ["2026-03-08T06:40", "2026-03-08T07:00", "2026-03-08T07:20"];
    let autumn = ["2026-11-01T05:29", "2026-11-01T05:31", "2026-11-01T06:31"];
    for (schedule, times, expected) in [
        ("30 2 * * *", spring, "03:00-04"),
        ("30 1 * * *", autumn, "01:30-04"),
        ("*/15 * * * *", spring, "01:45-05 03:00-04 03:15-04"),
        ("*/15 * * * *", autumn, "01:30-04 01:45-04 01:00-05 01:15-05 01:30-05"),
    ] {
        let slots =
            run_at(&scheduled(&format!("schedule: '{schedule}'\ntimezone: America/New_York\ncatch_up: 9")), &times);
        assert_eq!(
            slots.split(' ').map(|slot| format!("{}{}", &slot[11..16], &slot[19..22])).collect::<Vec<_>>().join(" "),
            expected
        );
    }
}

#[test]
fn catch_up_says_how_many_past_slots_run() {
    let times = ["2100-01-04T00:30", "2100-01-04T05:30", "2100-01-04T06:01"];
    assert_eq!(run_at(&scheduled("schedule: '@hourly'\ncatch_up: none"), &times), "2100-01-04T06:00:00Z");
    assert_eq!(
        run_at(&scheduled("schedule: '@hourly'\ncatch_up: 2"), &times[..2]),
        "2100-01-04T04:00:00Z 2100-01-04T05:00:00Z"
    );
    assert_eq!(run_at(&scheduled("schedule: '* * * * *'"), &["2100-01-04T00:00", "2120-01-04T00:00"]).len(), 41);
}

#[test]
fn a_new_changed_or_resumed_schedule_gets_no_backfill() {
    let root = scheduled("schedule: 0 8 * * *");
    assert_eq!(run_at(&root, &["2100-01-04T09:00"]), "");
    reschedule(&root, "schedule: 0 7 * * *");
    assert_eq!(run_at(&root, &["2100-01-06T09:00"]), "");
    reschedule(&root, "schedule: 0 7 * * *\nenabled: false");
    assert_eq!(run_at(&root, &["2100-01-07T09:00"]), "");
    reschedule(&root, "schedule: 0 7 * * *");
    assert_eq!(run_at(&root, &["2100-01-08T09:00", "2100-01-09T07:00"]), "2100-01-09T07:00:00Z");
}

#[test]
fn a_held_schedule_is_quiet_and_then_runs_its_latest_slot() {
    let root = scheduled("schedule: '* * * * *'");
    root.policy("| deny | `**` | connector | `*` |\n").at("2100-01-04T08:00").exits(1);
    let before = root.snapshot("ledger");
    assert!(run_at(&root, &["2100-01-04T08:01", "2100-01-04T08:02"]).is_empty() && root.snapshot("ledger") == before);
    assert_eq!(run_at(root.policy(""), &["2100-01-04T08:03"]), "2100-01-04T08:03:00Z");
}

#[test]
fn check_shows_the_next_runs_and_doubts() {
    let root = scheduled("schedule: 0 0 30 2 *");
    root.job("b", "schedule: 0 0 13 * 5\nverify: exit-code", "true");
    root.mdos("check --now 2100-01-04T00:00:00Z")
        .exits(0)
        .says("never fires")
        .says("both day fields")
        .says("Fri 2100-01-08 00:00 UTC, Wed 2100-01-13");
    assert!(root.row("a")["next_run"].is_null());
}

#[test]
fn stop_ends_a_schedule() {
    let days = ["2100-01-01T00:00", "2100-01-02T00:00", "2100-01-03T00:00", "2100-01-04T00:00"];
    for (stop, runs) in [("after: 2", 2), ("until: 2100-01-03", 3)] {
        assert_eq!(
            run_at(&scheduled(&format!("schedule: '@daily'\nstop: {{{stop}}}")), &days).split(' ').count(),
            runs
        );
    }
    let root = Root::new();
    let keys = "schedule: '@daily'\nstop: {failures: 2}\nverify: exit-code";
    root.job("a", keys, "false");
    assert_eq!(days.map(|day| root.at(day).code.unwrap()), [1, 1, 0, 0]);
    root.is("a", "failed", "stopped after 2 failures").job("a", keys, "true").at("2100-01-05T00:00").says("done");
}

#[test]
fn attempts_back_off_with_one_key_and_then_rest() {
    let root = Root::new();
    root.job("a", "budget: {attempts: 3}\noutputs: out/a", "true");
    let mut attempts = Vec::new();
    for time in ["00:00:00", "00:00:20", "00:00:40", "00:01:30", "00:01:50", "09:00:00"] {
        root.mdos(&format!("run-once --now 2100-01-04T{time}Z"));
        attempts.push(root.events("operation.started").len());
    }
    assert_eq!(attempts, [1, 1, 2, 2, 3, 3]);
    let starts = root.is("a", "unverified", "").events("operation.started");
    assert_eq!(starts[0]["payload"]["idempotency_key"], starts[2]["payload"]["idempotency_key"]);
}

#[test]
fn a_write_is_retried_only_where_that_is_safe() {
    let root = Root::new();
    let keys = format!("{WRITES_HOME}\nbudget: {{attempts: 2}}");
    root.write(
        "connectors/it.md",
        "---\nmdos: connector\ncommand: [echo, '{\"status\": \"failed\", \"retryable\": true}']\n---\n",
    );
    root.job("blind", &keys, "false").job("same", &format!("{keys}\nidempotent: true"), "false").intent(
        "told",
        &format!("{keys}\nconnector: it"),
        "",
    );
    root.shell("for hour in 1 2 3; do mdos run-once --jobs 1 --now 2100-01-04T0$hour:00:00Z || true; done").exits(0);
    assert_eq!(root.starts(), "blind same told same told");
}

#[test]
fn a_day_of_quiet_checks_adds_few_entries() {
    let root = Root::new();
    let keys = "schedule: '* * * * *'\nrecord: changes\ninputs: up\nverify: exit-code\noverdue: 1h";
    let hour = |hour| format!("for time in {hour:02}:{{00..59}}; do mdos run-once --now 2100-01-04T$time:00Z; done");
    root.write("workspace/up", "yes").intent("a", keys, &block("sh run", "date; grep -q yes up"));
    let printed: String = (0..24).map(|number| root.shell(&hour(number)).exits(0).stdout).collect();
    assert_eq!(printed.lines().count(), 1);
    root.at("2100-01-05T00:00").exits(0);
    assert!(root.mdos("verify --json").json()["entries"].as_u64().unwrap() < 20);
    assert_eq!(root.events("runs.counted")[0]["payload"]["count"], 1439);
    assert_eq!(root.snapshot("ledger/logs").len(), 1);

    root.write("workspace/up", "no").at("2100-01-05T00:01").exits(1);
    root.at("2100-01-05T00:02").exits(0);
    root.remove(".mdos").write("workspace/up", "yes").at("2100-01-05T00:03").exits(0).says("done");
    assert_eq!(root.starts(), "a a a");
    root.mdos("replay --check").exits(0);
}

#[test]
fn record_changes_notices_new_bytes_and_never_hides_a_write() {
    let root = scheduled("schedule: every 1m\nrecord: changes");
    root.write("workspace/in", "1").job(
        "b",
        "schedule: every 1m\nrecord: changes\ninputs: in\noutputs: out/b",
        "cp in out/b",
    );
    run_at(&root, &["2100-01-04T00:00", "2100-01-04T00:01"]);
    run_at(root.write("workspace/in", "2"), &["2100-01-04T00:02"]);
    run_at(root.remove("workspace/out/b"), &["2100-01-04T00:03"]);
    assert_eq!((root.starts().matches('a').count(), root.starts().matches('b').count()), (4, 3));
    assert_eq!(root.read("workspace/out/b"), "2");
}

#[test]
fn a_retry_that_cannot_start_gives_way_to_the_next_slot() {
    let root = Root::new();
    root.job(
        "a",
        "schedule: '@daily'\nbudget: {attempts: 2}\ninputs: '${date}'\nverify: exit-code",
        "test -s $MDOS_DATE",
    );
    root.write("workspace/2100-01-04", "").write("workspace/2100-01-05", "x").at("2100-01-04T00:00").exits(1);
    root.remove("workspace/2100-01-04").at("2100-01-04T01:00").says("is not there");
    root.at("2100-01-05T00:00").exits(1).says("could not start").says("done");
}

#[test]
fn quiet_failures_stay_quiet_when_overdue() {
    let root = Root::new();
    root.job("a", "schedule: every 1m\nrecord: changes\noverdue: 2m\nverify: exit-code", "false");
    (0..8).for_each(|minute| drop(root.at(&format!("2100-01-04T00:0{minute}"))));
    assert_eq!((&*root.starts(), root.events("intent.overdue").len()), ("a", 1));
}

#[test]
fn a_file_named_after_the_slot_of_a_request_can_be_accepted() {
    let root = Root::new();
    root.job("a", "schedule: 0 0 30 2 *\noutputs: 'out/${slot}'", "echo > out/$MDOS_SLOT");
    root.shell("mdos run a; sleep 1; echo edit > workspace/out/*; mdos accept workspace/out/*")
        .exits(0)
        .says("accepted");
}

#[test]
fn record_changes_takes_no_retry_away() {
    let root = Root::new();
    root.job("a", "schedule: '@hourly'\nrecord: changes\nbudget: {attempts: 2}\nverify: exit-code", "false");
    ["00:00", "00:01", "01:00", "01:01"].iter().for_each(|time| drop(root.at(&format!("2140-01-04T{time}"))));
    assert_eq!(root.starts(), "a a a a");
    root.mdos("check").says("its schedule waits until then");
}

#[test]
fn counted_runs_survive_a_rename_and_a_wrong_clock() {
    let root = Root::new();
    let keys = "schedule: every 5m\nrecord: changes\nverify: exit-code";
    let counted =
        || root.events("runs.counted").iter().map(|entry| entry["payload"]["count"].as_u64().unwrap()).sum::<u64>();
    run_at(root.job("a", keys, "true"), &["2100-01-04T00:00", "2100-01-04T00:05", "2100-01-04T00:10"]);
    run_at(root.remove("workspace/intents/a.md").job("b", keys, "true"), &["2100-01-04T00:11", "2100-01-04T20:00"]);
    run_at(root.job("b", &format!("{keys}\nenabled: false"), "true"), &["2100-01-04T00:25"]);
    assert_eq!(counted(), 3);
    run_at(root.job("b", keys, "true"), &["2100-01-04T00:26"]);
    assert_eq!(
        root.mdos("status --json --now 2100-01-04T00:27:00Z").json()["work"][0]["next_run"],
        "2100-01-04T00:31:00Z"
    );
}

#[test]
fn a_held_retry_ends_only_if_it_is_still_held() {
    for is_back in [true, false] {
        let root = Root::new();
        let keys = "schedule: every 5m\nbudget: {attempts: 3}\ninputs: in\nverify: exit-code\non_failure: h";
        root.policy("| allow | `**` | run | `h` |\n").job("h", "when: manual\nverify: exit-code", "true");
        root.write("workspace/in", "").job("a", keys, "test -s in").at("2100-01-04T00:00").exits(1);
        root.remove("workspace/in").at("2100-01-04T00:01").exits(0);
        if is_back {
            root.write("workspace/in", "x");
        }
        root.at("2100-01-04T00:05").exits(i32::from(!is_back));
        assert_eq!(root.starts(), if is_back { "a a a" } else { "a h" });
    }
}

#[test]
fn a_failure_after_an_accept_is_recorded_again() {
    let root = Root::new();
    root.job("a", "schedule: '@hourly'\nrecord: changes\ninputs: in\noutputs: out/a", "grep ok in > out/a");
    root.write("workspace/in", "ok").at("2100-01-04T00:00").exits(0);
    root.write("workspace/in", "no").at("2100-01-04T01:00").exits(1);
    root.mdos("accept out/a").exits(0);
    root.at("2100-01-04T02:00").exits(1);
}
