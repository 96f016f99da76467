//! Each thing that can be lost while a job runs, one at a time.

use rustix::process::Signal;

use super::{Process, Site};
use crate::harness::{PAUSE, WRITES_HOME, block, eventually, finish};

const EFFECT: &str = r#"echo x >> "$MDOS_USER_HOME/effect""#;

/// A cycle whose `write` has had its effect, and waits for `~/go`.
fn begun(site: &Site, keys: &str) -> Process {
    site.job(
        "send",
        &format!("needs: {{write: ['~/']}}\noutputs: [out/sent]\n{keys}"),
        &format!("{EFFECT}; {PAUSE}; echo $$ > out/sent"),
    );
    (site.cycle(), site.far.wait_for("~/begun")).0
}

#[test]
fn a_cycle_that_restarts_takes_its_job_up() {
    for has_ended_meanwhile in [false, true] {
        let Some(site) = Site::new() else { return };
        let root = &site.root;
        let _worker = site.worker("box", 1);
        drop(begun(&site, ""));
        root.is("send", "running", "on `box`").remove(".mdos/stages");
        if has_ended_meanwhile {
            site.far.write("~/go", "");
            eventually("the job", || site.log("box").contains("ran"));
        }
        let cycle = root.spawn("run-once");
        site.far.write("~/go", "");
        finish(cycle).exits(0).says("wrote out/sent");
        assert_eq!((&*root.starts(), &*site.far.read("~/effect")), ("send", "x\n"));
    }
}

#[test]
fn a_job_that_is_taken_up_is_verified_against_the_inputs_that_it_had() {
    let Some(site) = Site::new() else { return };
    let root = &site.root;
    let worker = site.worker("box", 1);
    let blocks = block("sh run", "sleep 1; cp in out/copy") + &block("sh verify", "cmp in out/copy");
    root.write("workspace/in", "first").intent("copy", "runs_on: gpu\ninputs: [in]\noutputs: [out/copy]", &blocks);
    let cycle = site.cycle();
    eventually("the job", || site.far.shell("ls .mdos/workers/*/stages/*/*/run.sh").code == Some(0));
    worker.signal(Signal::STOP);
    drop(cycle);
    worker.signal(Signal::CONT);
    root.write("workspace/in", "second").cycle().exits(0).says("passed its verify block");
    assert_eq!(root.read("workspace/out/copy"), "first");
}

#[test]
fn a_lost_worker_ends_a_job_as_a_crash_would() {
    for (keys, state, effects) in [("", "unknown", "x\n"), ("idempotent: true", "done", "x\nx\n")] {
        let Some(site) = Site::with_lease("2s") else { return };
        let first = site.worker("first", 1);
        let cycle = begun(&site, keys);
        let _second = site.worker("second", 1);
        drop(first);
        eventually("the loss", || site.root.read(crate::ledger::JOURNAL).contains("was silent"));
        site.far.write("~/go", "");
        cycle.wait();
        site.root.is("send", state, "").is_idle();
        assert_eq!(site.far.read("~/effect"), effects);
        let keys = site
            .root
            .events("operation.started")
            .into_iter()
            .map(|entry| entry["payload"]["idempotency_key"].to_string());
        assert_eq!(keys.collect::<std::collections::BTreeSet<_>>().len(), 1);
    }
}

#[test]
fn the_result_of_a_worker_that_was_paused_past_its_lease_is_refused() {
    let Some(site) = Site::with_lease("2s") else { return };
    let worker = site.worker("box", 1);
    let cycle = begun(&site, "");
    worker.signal(Signal::STOP);
    site.far.write("~/go", "");
    cycle.wait();
    worker.signal(Signal::CONT);
    eventually("its report", || site.log("box").contains("ran"));
    site.root.is("send", "unknown", "was silent").is_idle();
    assert!(!site.root.has("workspace/out/sent") && site.far.read("~/effect") == "x\n");
}

#[test]
fn only_the_worker_that_had_the_job_is_asked_whether_it_happened() {
    let Some(site) = Site::with_lease("2s") else { return };
    let asks =
        block("sh reconcile", r#"if [ -e "$MDOS_USER_HOME/effect" ]; then echo happened; else echo not-happened; fi"#);
    site.root.intent(
        "send",
        &format!("runs_on: gpu\n{WRITES_HOME}"),
        &(block("sh run", &format!("{PAUSE}; {EFFECT}")) + &asks),
    );
    let first = site.worker("first", 1);
    let cycle = site.cycle();
    site.far.wait_for("~/begun");
    let _second = site.worker("second", 1);
    drop(first);
    cycle.wait();
    site.root.is("send", "unknown", "once that worker can be asked").is_idle();
    let _first = site.worker("first", 1);
    site.far.write("~/go", "");
    site.root.cycle().exits(0).says("says that it did not").says("done");
    assert_eq!(site.far.read("~/effect"), "x\n");
}

#[test]
fn a_server_that_forgets_everything_loses_and_repeats_nothing() {
    let Some(mut site) = Site::new() else { return };
    let _worker = site.worker("box", 1);
    let cycle = begun(&site, "");
    site.restart_server_empty();
    drop(cycle);
    site.far.write("~/go", "");
    eventually("the job", || site.log("box").contains("ran"));
    site.restart_server_empty();
    site.root.cycle().exits(0).says("wrote out/sent");
    assert_eq!((&*site.root.starts(), &*site.far.read("~/effect")), ("send", "x\n"));
}

#[test]
fn a_job_outlasts_a_server_that_is_away_for_longer_than_the_lease() {
    let Some(mut site) = Site::with_lease("3s") else { return };
    let _worker = site.worker("box", 1);
    let cycle = begun(&site, "");
    site.server = None;
    cycle.wait();
    site.root.is("send", "running", "").is_idle();
    site.far.write("~/go", "");
    site.start_server();
    eventually("the worker", || site.root.mdos("status").stdout.contains("idle"));
    site.root.cycle().exits(0).says("wrote out/sent");
}

#[test]
fn cancel_reaches_a_worker() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("box", 1);
    let cycle = begun(&site, "idempotent: true");
    site.root.mdos("cancel send").exits(0);
    cycle.wait();
    site.root.is("send", "cancelled", "a person");
    assert!(site.log("box").contains("ran") && !site.root.has("workspace/out/sent"));
}

/// The one offer is queued again while it runs, and again after the server has forgotten its claim.
#[test]
#[cfg(feature = "workers")]
fn an_offer_that_is_delivered_again_starts_nothing() {
    use mdos_connectors::broker::{Access, Source, connect};
    let Some(mut site) = Site::new() else { return };
    let reach =
        |site: &Site| connect(Access { urls: vec![format!("127.0.0.1:{}", site.port)], ..Access::default() }).unwrap();
    let mut overheard = reach(&site).listen(&[Source::Address("jobs.gpu")]).unwrap();
    let _worker = site.worker("box", 3);
    let cycle = begun(&site, "");
    let offer = overheard.next(std::time::Duration::from_secs(60)).unwrap().body;
    let pool = mdos_ledger::PoolName::new("gpu").unwrap();
    for _ in 0..2 {
        let broker = reach(&site);
        let place = broker.queue(&pool, &offer).unwrap();
        eventually("its delivery", || !broker.is_queued(place, &offer).unwrap());
        site.restart_server_empty();
    }
    let forged = String::from_utf8(offer).unwrap().replace("effect", "forged").replace(r#"\"id\":\""#, r#"\"id\":\"0"#);
    reach(&site).queue(&pool, forged.as_bytes()).unwrap();
    eventually("its refusal", || site.log("box").contains("signature is not sound"));
    site.far.write("~/go", "");
    cycle.wait();
    site.root.is("send", "done", "");
    assert!(site.far.read("~/effect") == "x\n" && !site.far.has("~/forged"));
}

#[test]
fn a_job_that_no_cycle_follows_is_stopped_by_cancel_or_by_the_loss_of_its_intent() {
    for way in ["mdos cancel send", "rm workspace/intents/send.md; mdos run-once || true"] {
        let Some(site) = Site::new() else { return };
        let _worker = site.worker("box", 1);
        drop(begun(&site, ""));
        site.root.shell(way).exits(0);
        eventually("its end", || site.log("box").contains("ran"));
        site.root.cycle();
        site.root.is("send", "unknown", "");
    }
}

#[test]
fn a_copy_of_a_workers_folder_does_not_answer_for_it() {
    let Some(site) = Site::with_lease("2s") else { return };
    let blocks = block("sh run", &format!("{EFFECT}; {PAUSE}")) + &block("sh reconcile", "echo not-happened");
    site.root.intent("send", &format!("runs_on: gpu\n{WRITES_HOME}"), &blocks);
    let worker = site.worker("box", 1);
    site.far.shell("cp -a .mdos copy").exits(0);
    let cycle = site.cycle();
    site.far.wait_for("~/begun");
    drop(worker);
    site.far.shell("mv .mdos original; mv copy .mdos").exits(0);
    let _copy = site.worker("box", 1);
    cycle.wait();
    site.root.is("send", "unknown", "once that worker can be asked").is_idle();
}

#[test]
fn an_output_that_fills_the_server_harms_no_other_job() {
    let Some(mut site) = Site::new() else { return };
    site.root.write("~/server.conf", "jetstream {max_file_store: 2MB}");
    site.restart_server_empty();
    let _worker = site.worker("box", 1);
    site.job("large", "outputs: [out/large]", "head -c 4000000 /dev/urandom > out/large")
        .cycle()
        .exits(1)
        .says("cannot be sent");
    site.job("small", "outputs: [out/small]", "echo hello > out/small").cycle().exits(0).says("done");
}

#[test]
fn a_reservation_that_nobody_follows_holds_no_cycle_up() {
    let Some(mut site) = Site::new() else { return };
    site.root.write("workspace/policies/daily.md", "---\ndaily: {cost: 1}\n---\n");
    let _worker = site.worker("box", 1);
    drop(begun(&site, "budget: {cost: 0.6}"));
    site.server = None;
    site.root.job("near", "budget: {cost: 0.6}\nverify: exit-code", "true").cycle().exits(0).says("has reserved");
}
