//! `mdos watch`

use std::process::Child;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::git::{git, on_laptop, with_remote};
use crate::harness::{PAUSE, Ran, Root, WRITES_HOME, eventually, finish, lacks_namespaces};
use crate::repair::COMMIT;

/// Ends the watcher even if the test fails.
struct Watching(Option<Child>);

impl Watching {
    /// Returns once its first cycle has begun.
    fn start(root: &Root, script: &str) -> Self {
        root.shell("find . -type f -exec touch -d yesterday {} +").exits(0);
        let watching = Self(Some(root.command("bash").args(["-ec", script]).spawn().unwrap()));
        root.wait_for("ledger/HEAD");
        watching
    }

    /// A figure that the kernel keeps of it.
    fn count(&self, file: &str, name: &str) -> u64 {
        let text = std::fs::read_to_string(format!("/proc/{}/{file}", self.0.as_ref().unwrap().id())).unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    fn stop(mut self, signal: Signal) -> Ran {
        let child = self.0.take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        finish(child).exits(0)
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        self.0.take().map(|mut child| child.kill().and_then(|()| child.wait()));
    }
}

#[test]
fn a_line_runs_once_it_is_still_and_then_the_watcher_sleeps() {
    let root = Root::new();
    root.callable("a", "params: {to: string}").job("b", "when: manual\noutputs: out/b/c", "echo > out/b/c");
    let watching = Watching::start(&root, "exec mdos watch --json");
    // Cycles start meanwhile, for the other note. This editor saves by rename.
    root.write("workspace/other.md", "- [ ] [run:: b]\n");
    for typed in ["t", "te", "tea", "team", "teams", "team"].iter().flat_map(|typed| [typed; 4]) {
        root.write("workspace/new/n.md~", format!("- [ ] [run:: a] [to:: {typed}]\n"));
        std::fs::rename(root.path("workspace/new/n.md~"), root.path("workspace/new/n.md")).unwrap();
        sleep(Duration::from_millis(200));
    }
    eventually("the tick", || root.read("workspace/new/n.md").contains("[x]"));
    sleep(Duration::from_millis(1500));
    // A scan would read files, and a busy wait would never block.
    let reads = watching.count("io", "syscr:");
    let naps = watching.count("status", "voluntary_ctxt_switches:");
    sleep(Duration::from_secs(4));
    assert!(
        watching.count("io", "syscr:") == reads && watching.count("status", "voluntary_ctxt_switches:") - naps < 10
    );
    assert_eq!((root.starts(), root.read("~/a")), ("b a".into(), "TO=team\n".into()));
    watching.stop(Signal::INT).says(r#"{"outcomes":[{"#);
}

#[test]
fn it_wakes_at_the_next_due_time_even_during_a_long_job() {
    let root = Root::new();
    let soon = (jiff::Timestamp::now() + Duration::from_secs(5)).strftime("%Y-%m-%d %H:%M:%S");
    root.callable("a", "")
        .job("long", WRITES_HOME, PAUSE)
        .write("workspace/n.md", format!("- [ ] [run:: a] 📅 {soon}\n"));
    let watching = Watching::start(&root, "exec mdos watch --jobs 2");
    root.wait_for("~/a").write("~/go", "");
    watching.stop(Signal::TERM);
    let late = root.events("operation.started")[1]["timestamp"].as_str().unwrap().replace('T', " ");
    assert!(late >= soon.to_string() && root.is("long", "done", "").is_idle().starts() == "long a");
}

#[test]
fn it_survives_bad_edits() {
    let root = Root::new();
    let watching = Watching::start(root.simple("a"), "exec mdos watch 2> ~/errors");
    root.wait_for("workspace/out/a").write("mdos.yaml", "jobs: many").intent("b", "shedule: x", "");
    eventually("the complaint", || root.read("~/errors").contains("mdos.yaml:1"));
    root.write("mdos.yaml", "").simple("c").wait_for("workspace/out/c");
    watching.stop(Signal::TERM).says("shedule");
}

#[test]
fn a_signal_ends_its_jobs_in_order() {
    let root = Root::new();
    root.job("a", WRITES_HOME, PAUSE).job("b", "verify: exit-code", "sleep 600").simple("c");
    let watching = Watching::start(&root, "exec mdos watch --jobs 2");
    eventually("both starts", || root.starts().len() == 3);
    watching.stop(Signal::TERM).says("unknown").says("runs again");
    assert!(root.events("session.end").len() == 1 && !root.has("workspace/out/c"));
    root.mdos("replay --check").exits(0);
}

#[test]
fn packages_are_not_watched_and_a_spent_quota_means_polling() {
    let limited = "exec unshare --map-root-user sh -ec 'echo 50 > /proc/sys/user/max_inotify_watches; exec";
    let root = Root::new();
    if lacks_namespaces() {
        return;
    }
    root.simple("a").shell("mkdir -p workspace/node_modules/{1..5000}").exits(0);
    let watching = Watching::start(&root, &format!("{limited} mdos watch 2> ~/errors'"));
    assert_eq!(root.wait_for("workspace/out/a").read("~/errors"), "");
    root.shell("mkdir -p workspace/more/{1..100}").exits(0);
    eventually("the warning", || root.read("~/errors").contains("falls back to polling"));
    root.simple("b").wait_for("workspace/out/b");
    watching.stop(Signal::TERM);
}

#[test]
fn with_sync_it_pulls_runs_and_pushes() {
    let Some(root) = with_remote() else { return };
    let change =
        "echo 'jobs: 1' >> mdos.yaml; sed s/first/second/g workspace/intents/first.md > workspace/intents/second.md";
    on_laptop(&root, &format!("{change}; {COMMIT}; git push -q")).exits(0);
    let watching = Watching::start(&root, "exec mdos watch --sync");
    eventually("the push", || git(&root, "-C ../remote log -1 --format=%s main").contains("second done"));
    // The signal may come while Git is at work.
    let warnings = watching.stop(Signal::TERM).stderr;
    assert!(warnings.lines().all(|line| line.contains("was stopped after")), "{warnings}");
}
