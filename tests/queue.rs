use crate::harness::{PAUSE, Root, WRITES_HOME, eventually, finish};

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
