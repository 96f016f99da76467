//! What the channels of `notify` are told.

mod buttons;
mod mail;

use mdos_ledger::text::listing;
use proptest::collection::vec;

use crate::harness::{PAUSE, Root, WRITES_HOME, eventually, finish};
use crate::mock::{Answer, Mock};
use crate::properties::for_all;

/// A channel that adds each message to `~/told`, and then a line `=`.
const TO_FILE: &str = "{command: 'cat >> ~/told; echo = >> ~/told'}";

fn root_with(settings: &str) -> Root {
    let root = Root::new();
    root.write("mdos.yaml", format!("timezone: UTC\n{settings}\n")).write("~/told", "");
    root
}

/// The messages since the last call.
fn told(root: &Root) -> Vec<String> {
    let text = root.read("~/told");
    root.write("~/told", "");
    text.split_terminator("\n=\n").map(str::to_owned).collect()
}

/// A job that runs each hour, and fails until `~/ID` is there.
fn flaky(root: &Root, id: &str) {
    let script = format!(r#"echo no disk; test -e "$MDOS_USER_HOME/{id}""#);
    root.job(id, "schedule: '0 * * * *'\nneeds: {read: ['~/']}\nverify: exit-code", &script);
}

#[track_caller]
fn has_all(messages: &[String], parts: &[&str]) {
    assert!(matches!(messages, [only] if parts.iter().all(|part| only.contains(part))), "{messages:#?}");
}

#[test]
fn an_overdue_alert_says_what_the_job_waits_for() {
    let root = root_with(&format!("notify: [{TO_FILE}]"));
    root.job("a", "schedule: '0 * * * *'\noverdue: 2h\nneeds: {read: ~/disk}\nverify: exit-code", "true");
    for time in ["2030-01-01T00:00", "2030-01-01T01:00", "2030-01-01T03:00"] {
        root.at(time);
    }
    has_all(&told(&root), &["overdue a", "disk is needed by the job, but does not exist"]);
}

#[test]
fn one_message_names_all_that_is_new_and_another_its_recovery() {
    let root = root_with(&format!("notify: [{TO_FILE}]"));
    flaky(&root, "backup");
    root.job("typo", "when: perhaps", "true").job("asks", "approval: required\nverify: exit-code", "true");
    root.job("denied", "outputs: elsewhere", "echo > elsewhere").simple("fine");
    root.at("2030-01-01T00:00").exits(1);
    let messages = told(&root);
    has_all(
        &messages,
        &[
            "(root): 4 need you\n",
            "failed backup: ",
            "no disk",
            "invalid typo",
            "awaiting approval asks",
            "denied denied",
        ],
    );
    assert!(!messages[0].contains("fine"));
    root.at("2030-01-01T01:00");
    assert_eq!(told(&root), [""; 0]);
    root.write("~/backup", "").remove("workspace/intents/typo.md").policy("| allow | `**` | output | `elsewhere` |\n");
    root.mdos("approve asks").exits(0);
    root.at("2030-01-01T02:00").exits(0);
    has_all(&told(&root), &["4 resolved", "recovered backup", "recovered typo", "recovered denied", "done asks"]);
    assert_eq!(root.events("notification.sent").len(), 2);
    root.mdos("replay --check").exits(0);
}

#[test]
fn trouble_that_outlasts_a_pause_or_follows_an_approval_is_told_again() {
    let root = root_with(&format!("notify: {TO_FILE}"));
    root.job("a", "when: manual\napproval: required\nverify: exit-code", "false");
    for _ in 0..2 {
        root.shell("mdos run a; : > ~/told; mdos approve a; mdos run-once").exits(1);
        has_all(&told(&root), &["(root): failed a\n"]);
    }
    root.shell("mdos disable a; mdos run-once").exits(0);
    has_all(&told(&root), &["recovered a: it is paused"]);
    root.shell("mdos enable a; mdos run-once").exits(0);
    has_all(&told(&root), &["(root): failed a\n"]);
}

#[test]
fn a_reminder_has_nothing_whose_cause_is_gone() {
    let root = root_with(&format!("remind: 1h\nnotify: {TO_FILE}"));
    root.job("asks", "approval: required\nverify: exit-code", "true").job(
        "manual",
        "when: manual\noutputs: elsewhere",
        "true",
    );
    root.mdos("run manual").exits(1);
    root.policy("| alow | `**` | run | `*` |").cycle().exits(1);
    root.policy("").cycle().exits(0);
    told(&root);
    root.at("2099-01-01T00:00").exits(0);
    has_all(&told(&root), &["(root): still: awaiting approval asks\n"]);
}

#[test]
fn a_result_outlasts_an_outage_and_a_test_ends_the_wait() {
    let root = root_with("notify: {command: 'test ! -e ~/down && cat >> ~/told && echo = >> ~/told'}");
    root.job(
        "a",
        "params: {code: integer}\nnotify: done\nverify: exit-code",
        "echo sunny > $MDOS_RESULT; exit $MDOS_PARAM_CODE",
    );
    root.mdos("run a code=1").exits(1);
    root.shell("touch ~/down; mdos run a code=0; mdos run a code=1 || rm ~/down; mdos notify --test; : > ~/told")
        .exits(0);
    root.cycle().exits(0);
    has_all(&told(&root), &["recovered a", "sunny", "\nfailed a"]);
}

#[test]
fn an_intent_with_notify_done_sends_its_result() {
    let root = root_with(&format!("notify: {TO_FILE}"));
    root.job("weather", "notify: done\noutputs: out/w", "echo > out/w; printf 'Rain\\nthen sun' > $MDOS_RESULT")
        .cycle()
        .exits(0);
    has_all(&told(&root), &["(root): done weather\n", "wrote out/w", "\n  Rain\n  then sun"]);
}

#[test]
fn a_new_channel_and_a_reminder_tell_of_what_is_open_and_an_idle_cycle_connects_nowhere() {
    let chat = Mock::script([Answer::ok("")]);
    let root = root_with("");
    root.job("a", "verify: exit-code", "false").at("2030-01-01T00:00").exits(1);
    root.write("mdos.yaml", format!("timezone: UTC\nremind: 24h\nnotify: [{{webhook: '{}/hook'}}]", chat.url()));
    // The later ones of these cycles find the cache of an idle cycle, which must end when the reminder is due.
    for (time, messages) in
        [("01T00:05", 1), ("02T00:01", 1), ("02T00:02", 1), ("02T00:03", 1), ("02T00:06", 2), ("02T00:07", 2)]
    {
        root.at(&format!("2030-01-{time}")).exits(0);
        assert_eq!(chat.heard().len(), messages, "{time}");
    }
    assert!(chat.heard()[1].body.contains("still: failed a"));
}

#[test]
fn a_channel_that_keeps_failing_needs_a_person_and_loses_nothing() {
    let chat = Mock::script([vec![Answer::status(500, ""); 3], vec![Answer::ok("")]].concat());
    let root = root_with(&format!("secrets: {{HOOK: {{file: ~/hook}}}}\nnotify: [{{webhook: HOOK}}, {TO_FILE}]"));
    root.write("~/hook", format!("{}/services/T0123456789abcdefXYZ", chat.url())).job(
        "a",
        "verify: exit-code",
        "false",
    );
    root.at("2030-01-01T00:00").exits(1).says("failed, and will be tried again: the server answered with status 500");
    has_all(&told(&root), &["failed a"]);
    root.mdos("run-once --now 2030-01-01T00:00:20Z").exits(0);
    assert_eq!(chat.heard().len(), 1);
    root.at("2030-01-01T00:05").exits(0);
    root.at("2030-01-01T00:15").exits(1).says("takes no messages");
    has_all(&told(&root), &["failed channel webhook-", "the address in HOOK"]);
    root.mdos("notify").exits(1).says("1 notice queued");
    assert_eq!(root.mdos("status --json").json()["problems"][0]["code"], "channel_failing");
    root.at("2030-01-01T01:00").exits(0);
    has_all(&told(&root), &["recovered channel webhook-"]);
    let heard = chat.heard();
    assert!(heard.len() == 4 && heard[3].body.contains("failed a") && !heard[3].body.contains("channel"), "{heard:?}");
    assert!(root.snapshot("").values().all(|bytes| !String::from_utf8_lossy(bytes).contains("T0123456789")));
}

#[test]
fn a_jobs_text_stays_text_in_a_chat_and_fits_its_limits() {
    let chat = Mock::script([Answer::status(204, "")]);
    let root = root_with(&format!("notify: [{{webhook: '{}'}}]", chat.url()));
    root.job("<!channel>", "verify: exit-code", r"printf '%s\033[2J\n' '`''`''` @everyone <http://x|y>'; false")
        .cycle();
    let body = chat.heard()[0].json();
    let text = body["text"].as_str().unwrap();
    assert!(
        text.contains("&lt;!channel&gt;") && !text.contains(['<', '\x1b']) && !text.contains("@everyone"),
        "{text}"
    );
    assert_eq!((text.matches("```").count(), &body["allowed_mentions"]["parse"]), (2, &serde_json::json!([])));
    (0..40).for_each(|number| _ = root.job(&format!("job-{number:02}"), "verify: exit-code", "printf %0900d 1; false"));
    root.cycle();
    let content = chat.heard()[1].json()["content"].as_str().unwrap().to_owned();
    assert!(
        content.chars().count() <= 2000 && (0..40).all(|number| content.contains(&format!("job-{number:02}"))),
        "{content}"
    );
}

#[test]
fn a_long_job_does_not_hold_up_an_alert() {
    let root = root_with(&format!("jobs: 2\nnotify: {TO_FILE}"));
    let cycle =
        root.job("long", WRITES_HOME, PAUSE).job("a", "verify: exit-code", "false").spawn("run-once --rescan 1s");
    eventually("the alert", || root.read("~/told").contains("failed a"));
    root.write("~/go", "");
    finish(cycle).exits(1);
    assert_eq!(told(&root).len(), 1);
}

#[test]
fn a_ledger_that_cannot_be_trusted_is_told_once() {
    let root = root_with(&format!("notify: {TO_FILE}"));
    root.simple("a").cycle().exits(0);
    let journal = root.read(crate::ledger::JOURNAL);
    root.write(crate::ledger::JOURNAL, journal.replacen("intent.seen", "intent.sewn", 1)).cycle().exits(3);
    root.cycle().exits(3);
    has_all(&told(&root), &["cycles cannot run", "cannot be trusted"]);
    root.write(crate::ledger::JOURNAL, journal).cycle().exits(0);
    has_all(&told(&root), &["they run again"]);
}

#[test]
fn the_test_tries_each_channel_and_records_nothing() {
    let chat = Mock::script([Answer::status(404, "")]);
    let root = root_with(&format!("notify: [{{webhook: '{}/private'}}, {TO_FILE}]", chat.url()));
    let ran = root.mdos("notify --test").exits(1).says("check the address").says("sent");
    has_all(&told(&root), &["this channel works"]);
    assert!(!ran.stdout.contains("private") && !root.has("ledger"));
    Root::new().mdos("notify --test").exits(2).says("there is no channel");
}

#[test]
fn a_mistake_in_a_channel_is_named_without_what_may_be_a_secret() {
    for (channel, cause) in [
        ("{ntfy: 'https://ntfy.example/hunter2', token: tk_hunter2}", "`token`: this is not the name of a secret"),
        ("{ntfy: hunter2}", "write the whole address"),
        ("{ntfy: 'https://hunter2.example/'}", "ends in its topic"),
        ("{mail: me@example.org, smtp: 'smtps://me:hunter2@example.org'}", "does not belong"),
        ("{mail: me@example.org}", "needs a server"),
        ("{webhook: 'hooks.example/hunter2'}", "starts with `https://`"),
        ("{webhook: 'https://example.org/hunter2', smtp: x}", "means nothing beside"),
        ("'https://example.org/hunter2'", "names no channel"),
    ] {
        let ran = root_with(&format!("notify:\n  - {channel}")).cycle().exits(1).says(cause).says("mdos.yaml:3");
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}

#[test]
fn a_handler_gets_a_summary_of_all_its_alerts() {
    let chat = Mock::script([Answer::ok("")]);
    let root = root_with("jobs: 1");
    let with = format!("with: {{method: POST, url: '{}', body: '${{event.summary}}'}}", chat.url());
    root.intent("tell", &format!("when: attention\nconnector: http\nverify: exit-code\n{with}"), "");
    root.job("one", "when: perhaps", "").job("two", "when: perhaps", "");
    root.policy(&format!("| allow | `**` | network | `{}` |\n", chat.address)).cycle().exits(1);
    let body = &chat.heard()[0].body;
    assert!(body.starts_with("invalid one: ") && body.contains("\ninvalid two: "), "{body}");
}

#[test]
fn a_listing_keeps_to_its_size_and_accounts_for_every_name() {
    for_all(200, (vec(("[a-zü]{1,30}", "(?s).{0,200}"), 1..60), 60..3000usize), |(items, most)| {
        let text = listing(&items, most);
        let more = text
            .rsplit('\n')
            .next()
            .and_then(|line| line.strip_prefix("and ")?.split_once(" more")?.0.parse::<usize>().ok());
        let named = text.lines().filter(|line| !line.starts_with("  ")).count() - usize::from(more.is_some());
        assert!(text.len() <= most && !text.contains(|c: char| c.is_control() && c != '\n'));
        assert_eq!(named + more.unwrap_or(0), items.len());
    });
}
