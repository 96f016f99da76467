//! 200 jobs over three workers, while each part fails once.

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::process::Signal;

use super::{Process, Site};
use crate::harness::{WRITES_HOME, eventually};

const JOBS: usize = 200;
/// While `~/gate/shut` is there, jobs wait in the middle of their work. So each failure is sure to hit some.
const GATE: &str = "while [ -e $MDOS_USER_HOME/gate/shut ]; do sleep 0.1; done";

fn write_jobs(site: &Site) {
    for number in 0..JOBS {
        let id = format!("job{number}");
        let effect = format!("echo {number} >> $MDOS_USER_HOME/effects");
        site.root.write(&format!("workspace/in/{number}"), number.to_string());
        let copy = format!("cp in/{number} out");
        let outputs = format!("outputs: [out/{number}]");
        let reads = format!("{outputs}\nneeds: {{read: ['~/gate']}}");
        let (keys, script) = match number % 5 {
            0 => (format!("inputs: [in/{number}]\n{reads}"), format!("{GATE}; {copy}")),
            1 => (WRITES_HOME.to_owned(), format!("{effect}; {GATE}")),
            2 => (
                format!("inputs: [in/{number}]\n{outputs}\nneeds: {{write: ['~/']}}"),
                format!("{GATE}; {effect}; {copy}"),
            ),
            3 => (format!("inputs: [in/{number}, {{from: job{}}}]\n{reads}", number - 3), format!("{GATE}; {copy}")),
            _ => (
                format!("{WRITES_HOME}\nidempotent: true"),
                format!("{GATE}; touch $MDOS_USER_HOME/$MDOS_IDEMPOTENCY_KEY"),
            ),
        };
        site.job(&id, &keys, &format!("sleep 0.05; {script}"));
    }
}

/// Starts another cycle whenever one has ended, as cron would.
fn work_until(site: &Site, cycle: &mut Process, what: &str, holds: impl Fn() -> bool) {
    let cycle = std::cell::RefCell::new(cycle);
    eventually(what, || {
        if cycle.borrow_mut().has_ended() {
            **cycle.borrow_mut() = site.cycle();
        }
        std::thread::sleep(Duration::from_millis(100));
        holds()
    });
}

#[test]
fn no_effect_happens_twice_whatever_is_killed_or_paused() {
    let Some(mut site) = Site::with_lease("4s") else { return };
    write_jobs(&site);
    site.far.write("~/gate/open", "");
    let [first, paused, _third] = ["first", "paused", "third"].map(|name| site.worker(name, 3));
    let mut cycle = site.cycle();
    let ended = |site: &Site| site.root.events("operation.committed").len();
    // Lets some jobs through, and then holds one in each of the nine places.
    let in_the_middle = |site: &Site, cycle: &mut Process| {
        let before = ended(site);
        work_until(site, cycle, "more jobs", || ended(site) >= before + 15);
        site.far.write("~/gate/shut", "");
        let waiting = || site.far.shell("ls .mdos/workers/*/stages/*/*/run.sh").stdout;
        work_until(site, cycle, "nine jobs at the gate", || {
            let seen = waiting();
            seen.lines().count() == 9 && (std::thread::sleep(Duration::from_millis(500)), waiting()).1 == seen
        });
    };
    let losses = |site: &Site, name: &str| {
        let ends = ["operation.unknown", "operation.interrupted"].into_iter().flat_map(|end| site.root.events(end));
        ends.filter(|end| end["payload"]["worker"] == name && end.to_string().contains("was silent")).count()
    };

    in_the_middle(&site, &mut cycle);
    drop(first);
    paused.signal(Signal::STOP);
    work_until(&site, &mut cycle, "six leases to end", || losses(&site, "first") + losses(&site, "paused") >= 6);
    site.far.remove("~/gate/shut");
    let _first = site.worker("first", 3);
    paused.signal(Signal::CONT);

    in_the_middle(&site, &mut cycle);
    site.server = None;
    site.far.remove("~/gate/shut");
    site.restart_server_empty();

    in_the_middle(&site, &mut cycle);
    drop(cycle);
    site.far.remove("~/gate/shut");
    let mut cycle = site.cycle();
    let states = || -> BTreeMap<_, _> {
        let status = site.root.mdos("status --json").json();
        status["work"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| (row["intent"].to_string(), row["state"].to_string()))
            .collect()
    };
    work_until(&site, &mut cycle, "every job", || {
        states().values().all(|state| matches!(&**state, "\"done\"" | "\"unknown\""))
    });
    cycle.wait();

    let states = states();
    let effects = site.far.read("~/effects");
    for number in 0..JOBS {
        let is_done = states[&format!("\"job{number}\"")] == "\"done\"";
        let is_write = matches!(number % 5, 1 | 2);
        let times = effects.lines().filter(|line| *line == number.to_string()).count();
        assert!(
            if is_done { times == usize::from(is_write) } else { is_write && times <= 1 },
            "job{number}: {times} times"
        );
        let output = std::fs::read_to_string(site.root.path(&format!("workspace/out/{number}"))).ok();
        assert_eq!(output, (is_done && matches!(number % 5, 0 | 2 | 3)).then(|| number.to_string()));
    }
    assert_eq!(site.root.events("operation.committed").len() + site.root.events("operation.unknown").len(), JOBS);
    site.server = None;
    site.root.shell("mdos verify; mdos replay --check; rm -r reports .mdos/cache; mdos replay").exits(0);
}
