//! The real binary on the real disk, with several workers, killed at random moments.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::harness::{Root, WRITES_HOME, block, finish};
use crate::simulation::Dice;

const EACH: usize = 2;
const EFFECT: &str = r#"echo $ID $MDOS_IDEMPOTENCY_KEY >> "$MDOS_USER_HOME/effects""#;
const ASK: &str = r#"grep -qs $MDOS_IDEMPOTENCY_KEY "$MDOS_USER_HOME/effects" && echo happened || echo not-happened"#;

fn workload() -> Root {
    let root = Root::new();
    root.policy("| allow | `**` | run | `*` |").write("~/effects", "").write("workspace/out/log.md", "");
    root.write(
        "workspace/todo.md",
        (0..EACH).map(|n| format!("- [ ] Call [run:: call{n}]\n")).collect::<String>() + "\n",
    );
    for n in 0..EACH {
        let keys = |id: &str, more: &str| format!("{WRITES_HOME}\nenv: {{ID: {id}{n}}}\n{more}");
        root.job(&format!("send{n}"), &keys("send", ""), EFFECT);
        root.job(&format!("put{n}"), &keys("put", "idempotent: true"), EFFECT);
        root.job(&format!("call{n}"), &keys("call", "when: manual"), EFFECT);
        root.intent(&format!("pay{n}"), &keys("pay", ""), &(block("sh run", EFFECT) + &block("sh reconcile", ASK)));
        root.write(&format!("workspace/out/make{n}"), format!("by hand {n}")).simple(&format!("make{n}"));
        root.drop_file(&format!("workspace/in/{n}"), "");
    }
    let keys = "each: 'in/*'\nmove_to: out/done\noutputs: {path: out/log.md, mode: append}";
    root.job("file", keys, "echo filed $MDOS_ITEM > out/log.md");
    root
}

/// `told` is all that the cycles printed, and `typed` the number of lines that a person added to each note.
fn check(root: &Root, told: &str, typed: usize) {
    root.cycle();
    root.is_idle().shell("mdos verify; mdos replay --check").exits(0);
    let effects = root.read("~/effects");
    let todo = root.read("workspace/todo.md");
    let log = root.read("workspace/out/log.md");
    let intents = |event| {
        root.events(event).iter().map(|entry| entry["payload"]["intent"].as_str().unwrap().to_owned()).collect()
    };
    let done: Vec<_> = intents("operation.committed");
    let unknown: Vec<_> = intents("operation.unknown");
    let failed: Vec<_> = intents("operation.failed");
    for words in told.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
        assert!(words[0] != "done" || done.contains(&words[1].to_owned()), "{words:?} is lost");
    }
    for n in 0..EACH {
        for job in ["send", "put", "call", "pay"] {
            let id = format!("{job}{n}");
            let had: Vec<_> = effects.lines().filter(|line| line.starts_with(&id)).collect();
            let times = if job == "put" { BTreeSet::from_iter(&had).len() } else { had.len() };
            assert!(times <= 1 && (times == 1 || !done.contains(&id)), "{id}: {had:?}");
            // What is safe to repeat gives up after three kills.
            let other_end = if matches!(job, "send" | "call") { &unknown } else { &failed };
            assert!(done.contains(&id) != other_end.contains(&id), "{id}");
            assert!(job != "call" || todo.contains(&format!("[x] Call [run:: {id}]")) == done.contains(&id), "{todo}");
        }
        let id = format!("make{n}");
        let mine = format!("by hand {n}");
        let now = root.read(&format!("workspace/out/{id}"));
        let is_kept = root.keeps(&mine);
        assert!(if done.contains(&id) { now == format!("{id}\n") && is_kept } else { now == mine }, "{id}");
        let is_moved = root.has(&format!("workspace/out/done/{n}"));
        assert!(is_moved != root.has(&format!("workspace/in/{n}")), "{n}");
        assert_eq!(log.matches(&format!("filed in/{n}")).count(), usize::from(is_moved), "{log}");
    }
    assert_eq!([&todo, &log].map(|note| note.matches("typed").count()), [typed; 2], "{todo}{log}");
}

fn kill_at_random(kills: usize) {
    let began = Instant::now();
    workload().mdos("run-once --jobs 3").exits(0);
    let span = began.elapsed().as_micros() as usize;
    let mut dice = Dice(0);
    let mut killed = 0;
    while killed < kills {
        let root = workload();
        let mut told = String::new();
        let mut typed = 0;
        loop {
            let mut cycle = root.spawn("run-once --jobs 3");
            std::thread::sleep(Duration::from_micros(dice.below(span / 2) as u64));
            cycle.kill().unwrap();
            let ran = finish(cycle);
            told += &ran.stdout;
            if ran.code.is_some() {
                assert!(ran.code < Some(2) && ran.stderr.is_empty(), "{}", ran.stderr);
                break;
            }
            root.shell("echo typed | tee -a workspace/todo.md >> workspace/out/log.md").exits(0);
            killed += 1;
            typed += 1;
        }
        check(&root, &told, typed);
    }
}

#[test]
fn a_few_kills() {
    kill_at_random(20);
}

#[test]
#[ignore = "it takes a minute, and .ci/full runs it"]
fn five_hundred_kills() {
    kill_at_random(500);
}

#[test]
fn twenty_cycles_that_start_together_run_each_job_once() {
    let root = workload();
    let cycles: Vec<_> = (0..20).map(|_| root.spawn("run-once --jobs 3")).collect();
    let told: String = cycles.into_iter().map(|cycle| finish(cycle).exits(0).stdout).collect();
    check(&root, &told, 0);
    assert_eq!([root.events("operation.started").len(), told.lines().count()], [6 * EACH; 2]);
}
