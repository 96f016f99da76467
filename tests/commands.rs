use serde_json::{Value, json};

use crate::harness::{Root, block};

#[test]
fn an_empty_root_is_idle() {
    let root = Root::absent();
    root.write("mdos.yaml", "").is_idle();
    assert!(!root.has("ledger") && !root.has("reports"));
}

#[test]
fn the_root_is_the_flag_then_the_variable_then_the_nearest() {
    let root = Root::new();
    root.simple("mine").write("~/other/mdos.yaml", "");
    root.shell("cd workspace/intents; mdos status").says("mine");
    root.shell("MDOS_ROOT=~/other mdos status").says("no intents");
    root.shell("MDOS_ROOT=~/other mdos status -C .").says("mine");
    root.shell("cd; mdos status").exits(2).says("mdos init");
}

#[test]
fn wrong_usage_exits_2() {
    let root = Root::new();
    root.simple("good");
    for arguments in [
        "fly",
        "run god",
        "run good x",
        "explain none",
        "run-once --jobs 0",
        "run-once --now noon",
        "log --event x",
        "check none.md",
    ] {
        root.mdos(arguments).exits(2);
    }
    assert!(!root.has("ledger"));
}

#[test]
fn check_reads_like_a_compiler() {
    let root = Root::new();
    root.simple("good").job("bad", "outputs: out/a\nbudget: {tme: 1s}", "true");
    let expected = "\
error: unknown key `tme`
 --> intents/bad.md:4:10
  |
4 | budget: {tme: 1s}
  |          ^^^
  |
  = help: did you mean `time`?

This machine confines jobs with Landlock";
    let printed = root.mdos("check").exits(1).stdout;
    assert!(
        printed.starts_with(expected)
            && printed.ends_with("\nChecked 2 intents and 5 policy rows: 1 error, 0 warnings.\n"),
        "{printed}"
    );
    assert_eq!(root.mdos("check --json").json()["diagnostics"][0]["line"], 4);
    root.mdos("check workspace/intents/good.md").exits(0);
    root.write("workspace/plain.md", "# Note").mdos("check plain.md").exits(1).says("not an intent");
    root.write("mdos.yaml", "jobs: 2\ntimezone: Mars").cycle().exits(1).says("mdos.yaml:2:11");
    root.mdos("verify").exits(0);
}

#[test]
fn looking_and_dry_runs_write_nothing() {
    let root = Root::new();
    let before = root.simple("a").job("denied", "outputs: x", "true").snapshot("");
    root.mdos("run-once --dry-run").exits(1).says("would run  a").says("denied");
    root.mdos("status").exits(0);
    root.mdos("status --check").exits(1);
    root.mdos("explain a").exits(0);
    root.mdos("replay --check").exits(0);
    assert_eq!(root.snapshot(""), before);
}

#[test]
fn status_rows_have_the_documented_members() {
    let root = Root::new();
    let outcome = root.simple("a").mdos("run-once --json").exits(0).json()["outcomes"][0].clone();
    let expected = json!({
        "intent": "a", "source": "intents/a.md", "operation": outcome["operation"], "state": "done",
        "reason": outcome["reason"], "code": "verified", "next_run": null,
    });
    assert_eq!(root.row("a"), expected);
}

#[test]
fn explain_stops_at_the_check_that_failed() {
    let root = Root::new();
    root.policy("| ask | `**` | output | `out/asks` |\n").simple("good").simple("asks").intent("broken", "oops: 1", "");
    root.job("denied", "outputs: x", "true").job("fails", "outputs: out/f", "false").job(
        "idles",
        "outputs: out/i",
        "true",
    );
    root.intent("waits", "verify: exit-code", &(block("sh check", "false") + &block("sh run", "true"))).cycle();
    let checks = [
        ("request", &["semantic", "policy", "epistemic", "state"][..]),
        ("execution", &["approval", "capability", "brokered"]),
        ("operation", &["executed", "verified", "committed"]),
    ];
    for (id, expected) in [
        ("good", "++++=1 +++=1 +++=1"),
        ("broken", "x...=0 ...=0 ...=0"),
        ("denied", "+x..=0 ...=0 ...=0"),
        ("waits", "+++x=0 ++.=0 ...=0"),
        ("asks", "++++=1 x..=0 ...=0"),
        ("fails", "++++=1 +++=1 x..=0"),
        ("idles", "++++=1 +++=1 +x.=0"),
    ] {
        let account = root.mdos(&format!("explain {id} --json")).exits(0).json();
        let sign = |check: &Value| check["ok"].as_bool().map_or('.', |ok| if ok { '+' } else { 'x' });
        let found = checks.map(|(part, names)| {
            let signs: String = names.iter().map(|name| sign(&account[part][name])).collect();
            format!("{signs}={}", u8::from(account[part]["valid"].as_bool().unwrap()))
        });
        assert_eq!(found.join(" "), expected, "{id}");
    }
}

#[test]
fn explain_tells_an_old_operation_as_it_was() {
    let root = Root::new();
    root.intent("a", "verify: exit-code", &format!("First words\n{}", block("sh run", "false"))).cycle();
    let first = root.row("a")["operation"].as_str().unwrap().to_owned();
    root.simple("a").cycle().exits(0);
    root.mdos(&format!("explain {first}")).exits(0).says("First words").says("failed");
}

#[test]
fn log_filters_by_intent_event_and_time() {
    let root = Root::new();
    root.simple("a").mdos("run-once --now 2030-01-01T10:00:00Z").exits(0);
    root.simple("b").mdos("run-once --now 2030-01-02T10:00:00Z").exits(0);
    for (filter, count) in [
        ("--intent a", 4),
        ("--event operation.committed", 2),
        ("--event session --event intent.seen", 6),
        ("--until 2030-01-01", 6),
        ("--since 2030-01-02T09:00:00Z --intent a", 0),
        ("--since 2030-01-02 --event operation", 3),
    ] {
        assert_eq!(root.mdos(&format!("log {filter}")).exits(0).stdout.lines().count(), count, "{filter}");
        assert_eq!(root.mdos(&format!("log {filter} --json")).json()["entries"].as_array().unwrap().len(), count);
    }
}

#[test]
fn colour_is_for_terminals_and_a_closed_pipe_stops_nothing() {
    let root = Root::new();
    root.simple("a").simple("b").shell("mdos run-once --jobs 1 | true").exits(0);
    assert!(!root.is("b", "done", "").mdos("status").stdout.contains('\x1b'));
    root.shell("CLICOLOR_FORCE=1 mdos status").says("\x1b[32m");
}

#[test]
fn check_warns_of_a_schema_keyword_that_checks_nothing() {
    let root = Root::new();
    root.job("a", "outputs: {path: out/a, schema: {properties: {n: {minimun: 1}}}}", "true");
    root.mdos("check").exits(0).says("did you mean `minimum`?");
}

#[test]
fn status_shows_only_the_named_work_and_what_concerns_every_job() {
    let root = Root::new();
    root.simple("good").job("bad", "when: manual\nverify: exit-code", "false");
    root.write("workspace/n.md", "- [ ] Go [run:: bad]\n").policy("| allow | n.md | run | bad |").cycle().exits(1);
    assert_eq!(root.mdos("status").says("see its checkbox, n.md:1").stdout.matches("exited with 1").count(), 1);
    assert_eq!(root.mdos("status good --check").exits(0).stdout.lines().count(), 1);
    assert_eq!(root.mdos("status bad --json").json()["work"].as_array().unwrap().len(), 2);
    assert_eq!(root.mdos("status n.md:1 good --check").exits(1).stdout.lines().count(), 2);
    root.mdos("status god").exits(2).says("did you mean `good`?");
    root.mdos("check").exits(1).says("that is how its last run ended");
    root.remove("workspace/intents/good.md").mdos("status good --check").exits(2).says("the file of `good` is gone");
    root.job("timed", "schedule: every 1h\nverify: exit-code", "true").cycle();
    root.mdos("status timed --check").exits(0);
    root.mdos("status timed --check --now 2100-01-01T00:00:00Z").exits(1).says("cycles have stopped");
    root.write("workspace/policies/more.md", "---\ndaily: {cots: 1}\n---\n");
    root.mdos("status timed --check").exits(1).says("cots");
    root.shell("mv workspace elsewhere; mdos status timed --check").exits(1);
}

#[test]
fn status_says_overdue_of_an_intent_whose_checkbox_has_failed() {
    let root = Root::new();
    root.job("a", "when: manual\noverdue: 2h\nverify: exit-code", "false").policy("| allow | n.md | run | a |");
    root.write("workspace/n.md", "- [ ] Go [run:: a]\n").at("2020-01-01T00:00").exits(1);
    root.mdos("status").says("overdue");
}
