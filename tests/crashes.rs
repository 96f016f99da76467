use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{PAUSE, Root, WRITES_HOME, finish, lacks_namespaces};
use crate::kernels::WITHOUT_NAMESPACES;
use crate::sandbox::{LEAVE_PROCESSES, all_dead};

/// One job with an outside effect, and an output that replaces a person's file.
fn workload() -> Root {
    let root = Root::new();
    let script = r#"echo x >> "$MDOS_USER_HOME/effect"; echo new > out/a"#;
    root.write("workspace/out/a", "by hand").job("a", "outputs: out/a\nneeds: {write: ['~/']}", script);
    root
}

fn steps() -> Vec<String> {
    let root = workload();
    let trace = root.cycle_with_fault("trace:0").exits(0).stderr;
    trace.replace(root.path("").to_str().unwrap(), "").lines().map(str::to_owned).collect()
}

fn recovers_from_each(kind: &str) {
    let mut endings = std::collections::BTreeSet::new();
    for (index, step) in steps().iter().enumerate() {
        let root = workload();
        assert_ne!(root.cycle_with_fault(&format!("{kind}:{}", index + 1)).code, Some(0), "{step}");
        assert!(!root.has("~/effect") || root.events("operation.started").len() == 1, "{step}");
        assert!(root.read("workspace/out/a") == "by hand" || root.events("operation.committed").len() == 1, "{step}");
        root.cycle();
        root.is_idle().mdos("replay --check").exits(0);
        let state = root.row("a")["state"].as_str().unwrap().to_owned();
        assert!(!root.has("~/effect") || root.read("~/effect") == "x\n", "{step}: the effect was repeated");
        assert_eq!(root.snapshot("workspace/out").len(), 1, "{step}");
        if state == "done" {
            assert_eq!(root.read("workspace/out/a"), "new\n", "{step}");
            assert!(root.keeps("by hand"), "{step}");
        } else {
            assert_eq!(root.read("workspace/out/a"), "by hand", "{step}");
        }
        endings.insert(state);
    }
    assert_eq!(Vec::from_iter(endings), ["done", "unknown"]);
}

#[test]
fn a_kill_at_any_write_loses_and_repeats_nothing() {
    recovers_from_each("kill");
}

#[test]
fn a_full_disk_at_any_write_loses_and_repeats_nothing() {
    recovers_from_each("full");
}

#[test]
fn syncs_come_in_the_promised_order() {
    let steps = steps();
    let first = |prefix: &str| steps.iter().position(|step| step.starts_with(prefix)).unwrap();
    let mut synced = true;
    for step in &steps {
        synced = if step.ends_with(".ndjson") { step.starts_with("sync") } else { synced };
        assert!(
            synced || !(step.ends_with("HEAD") || step.contains("workspace/")),
            "{step} came before the journal's sync"
        );
    }
    assert!(first("sync workspace/out/.mdos-") < first("exchange"));

    // The job runs between two steps. If the sync before that fails, it must not.
    let root = workload();
    let last_sync = (1..=steps.len())
        .take_while(|step| !workload_runs(*step))
        .filter(|step| steps[step - 1].ends_with(".ndjson"))
        .last()
        .unwrap();
    assert!(steps[last_sync - 1].starts_with("sync"));
    root.cycle_with_fault(&format!("full:{last_sync}")).exits(1);
    assert!(root.events("operation.started").len() == 1 && !root.has("~/effect"));
}

fn workload_runs(killed_at: usize) -> bool {
    let root = workload();
    root.cycle_with_fault(&format!("kill:{killed_at}"));
    root.has("~/effect")
}

pub fn kill_while_running(root: &Root) {
    let mut cycle = root.spawn("run-once");
    root.wait_for("~/begun");
    cycle.kill().unwrap();
    finish(cycle);
    root.remove("~/begun");
}

#[test]
fn an_interrupted_write_is_unknown_until_a_person_says() {
    for (answer, starts) in [("--happened", 1), ("--not-happened", 2)] {
        let root = Root::new();
        kill_while_running(root.job("a", WRITES_HOME, &format!("{LEAVE_PROCESSES}\n{PAUSE}")));
        root.cycle().exits(1).says("unknown");
        assert!(all_dead(&root));
        root.write("~/go", "").is_idle().mdos("run a").exits(1).says("mdos resolve");
        root.mdos(&format!("resolve a {answer}")).exits(0);
        root.cycle().exits(0);
        assert_eq!(root.is("a", "done", "").events("operation.started").len(), starts);
        root.mdos("resolve a --happened").exits(2);
    }
}

#[test]
fn a_safe_job_is_repeated_with_its_key_but_not_for_ever() {
    let root = Root::new();
    root.job(
        "a",
        &format!("{WRITES_HOME}\nidempotent: true"),
        &format!(r#"echo $MDOS_IDEMPOTENCY_KEY >> "$MDOS_USER_HOME/keys"; {PAUSE}"#),
    );
    (0..3).for_each(|_| kill_while_running(&root));
    root.cycle().exits(1);
    let keys = root.is("a", "failed", "attempt 3").is_idle().read("~/keys");
    assert_eq!(keys, keys[..33].repeat(3));
}

#[test]
fn asking_for_a_run_that_is_about_to_be_repeated_joins_it() {
    let root = Root::new();
    kill_while_running(root.job("a", WRITES_HOME, PAUSE));
    root.write("~/go", "").shell("mdos resolve a --not-happened; mdos run a").exits(0);
    assert_eq!(root.is_idle().events("operation.committed").len(), 1);
}

/// The supervisors among the descendants of `parent`, innermost first.
fn supervisors_of(parent: u32) -> Vec<u32> {
    let read = |pid: u32, file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let all =
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let own = all.filter(|&pid| {
        read(pid, "status").contains(&format!("\nPPid:\t{parent}\n")) && read(pid, "cmdline").starts_with("warden")
    });
    own.flat_map(|pid| supervisors_of(pid).into_iter().chain([pid])).collect()
}

#[test]
fn a_job_dies_with_its_supervisor() {
    for prefix in ["exec"].into_iter().chain((!lacks_namespaces()).then_some(WITHOUT_NAMESPACES)) {
        let root = Root::new();
        root.job("a", WRITES_HOME, &format!("{LEAVE_PROCESSES}; {PAUSE}"));
        let cycle = root.command("bash").args(["-c", &format!("{prefix} mdos run-once")]).spawn().unwrap();
        root.wait_for("~/begun");
        kill_process(Pid::from_raw(supervisors_of(cycle.id())[0] as i32).unwrap(), Signal::KILL).unwrap();
        finish(cycle).exits(1).says("unknown");
        assert!(all_dead(&root) && root.read("reports/intents/a.md").contains("Could write"));
    }
}

#[test]
fn a_kill_at_any_write_appends_once_and_moves_once() {
    let workload = || {
        let root = Root::new();
        let keys = "each: 'in/*'\nmove_to: out/done\noutputs: {path: out/log.md, mode: append}";
        root.write("workspace/out/log.md", "mine\n").drop_file("workspace/in/a", "").job(
            "a",
            keys,
            "echo new > out/log.md",
        );
        root
    };
    for step in 1..=workload().cycle_with_fault("trace:0").stderr.lines().count() {
        let root = workload();
        root.cycle_with_fault(&format!("kill:{step}"));
        root.shell("echo later >> workspace/out/log.md; mdos run-once").exits(0);
        let log = root.is_idle().read("workspace/out/log.md");
        assert!(log == "mine\nnew\nlater\n" || log == "mine\nlater\nnew\n", "step {step}: {log}");
        assert_eq!(root.snapshot("workspace/out").into_keys().collect::<Vec<_>>(), ["done/a", "log.md"], "step {step}");
        assert!(!root.has("workspace/in/a") && root.events("operation.committed").len() == 1, "step {step}");
    }
}

#[test]
fn when_the_winner_is_killed_a_third_cycle_recovers() {
    let root = Root::new();
    let mut winner = root.job("a", &format!("{WRITES_HOME}\nidempotent: true"), PAUSE).spawn("run-once");
    let second = root.wait_for("~/begun").cycle().exits(0);
    assert_eq!(second.stdout + &second.stderr, "");
    winner.kill().unwrap();
    finish(winner);
    root.write("~/go", "").cycle().exits(0).says("done");
}

#[test]
fn a_signal_ends_a_cycle_in_order() {
    for (signal, lets_it_finish) in [(Signal::INT, true), (Signal::TERM, false)] {
        let root = Root::new();
        root.job("a", &format!("{WRITES_HOME}\npriority: 1"), &format!("{LEAVE_PROCESSES}; {PAUSE}")).simple("b");
        let cycle = root.spawn("run-once --jobs 1");
        root.wait_for("~/begun");
        kill_process(Pid::from_child(&cycle), signal).unwrap();
        if lets_it_finish {
            std::thread::sleep(std::time::Duration::from_millis(300));
            root.write("~/go", "");
        }
        finish(cycle).exits(i32::from(!lets_it_finish)).says(if lets_it_finish { "done" } else { "unknown" });
        assert!(all_dead(&root) && root.starts() == "a" && root.events("session.end").len() == 1);
        root.shell("mdos replay --check; mdos run-once").exits(0).says("wrote out/b");
    }
}
