//! A job's output while it runs and afterwards, and the files that it made.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Child;

use mdos_connectors::{LogFile, RedactedStream, Redactor};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::harness::{MDOS, PAUSE, Root, WRITES_HOME, block, eventually, finish};
use crate::properties::for_all;

const SECRET: &str = "hunter2-Correct/Horse+Battery";

fn root_with_secret() -> Root {
    let root = Root::new();
    root.write("mdos.yaml", "secrets: {A: {file: ~/keys/a}}\n").write("~/keys/a", SECRET);
    root.policy("| allow | `**` | secret | `A` |\n");
    root
}

/// Starts a command whose output goes to `~/NAME`.
pub fn printing_to(root: &Root, name: &str, arguments: &str) -> Child {
    let file = File::create(root.path(&format!("~/{name}"))).unwrap();
    root.command(&MDOS).args(arguments.split(' ')).stdout(file).spawn().unwrap()
}

#[test]
fn a_followed_log_comes_while_the_job_runs_and_never_shows_half_a_secret() {
    let root = root_with_secret();
    let script =
        format!(r#"echo first; printf 'key %s' "${{A%/*}}"; {PAUSE}; echo "/${{A#*/}} ok"; printf 'a\033[2Jb\rlast'"#);
    root.job(
        "a",
        "when: manual\nneeds: {secrets: A, write: '~/go-to'}\nverify: exit-code",
        &script.replace("HOME/", "HOME/go-to/"),
    );
    root.write("~/go-to/.keep", "");
    let run = printing_to(&root, "run", "run a --follow");
    root.wait_for("~/go-to/begun");
    let follower = printing_to(&root, "followed", "logs a --follow");
    for name in ["~/run", "~/followed"] {
        eventually(name, || root.read(name) == "--- run\nfirst\nkey ");
    }
    assert_eq!(root.mdos("logs a").exits(0).stdout, "--- run\nfirst\nkey \n");
    root.mdos("explain a").says("first");
    root.write("~/go-to/go", "");
    finish(run).exits(0);
    finish(follower).exits(0);
    let whole = "--- run\nfirst\nkey [secret A] ok\na\\u{1b}[2Jb\nlast\n";
    assert_eq!((&*root.read("~/followed"), &*root.mdos("logs a").stdout), (whole, whole));
    assert!(
        root.read("~/run").strip_prefix(whole).unwrap().trim_start().starts_with("done  a"),
        "{}",
        root.read("~/run")
    );
    let ran = root.mdos("run a --follow --json").exits(0);
    assert_eq!((&ran.json()["state"], &*ran.stderr), (&"done".into(), whole));
}

#[test]
fn a_crash_keeps_the_log_without_the_start_of_a_secret() {
    let root = root_with_secret();
    let script = format!(r#"echo so far; printf %s "${{A%/*}}"; {}"#, PAUSE.replace("HOME/", "HOME/go-to/"));
    root.write("~/go-to/.keep", "").job("a", "needs: {secrets: A, write: '~/go-to'}\nverify: exit-code", &script);
    let mut cycle = root.spawn("run-once");
    root.wait_for("~/go-to/begun");
    eventually("the log", || root.mdos("logs a").stdout.contains("so far"));
    cycle.kill().unwrap();
    cycle.wait().unwrap();
    assert_eq!(root.mdos("logs a --follow").exits(0).stdout, "--- run\nso far\n");
    root.cycle().exits(1).says("unknown");
    assert_eq!(root.mdos("logs --failed").exits(0).says("of `a`").stdout, "--- run\nso far\n");
}

#[test]
fn an_attempt_is_chosen_by_number_or_because_it_failed() {
    let root = Root::new();
    let script =
        r#"echo x >> "$MDOS_USER_HOME/tries"; n=$(wc -l < "$MDOS_USER_HOME/tries"); echo "try $n"; test $n != 1"#;
    root.job("a", &format!("{WRITES_HOME}\nidempotent: true\nbudget: {{attempts: 2}}"), script).simple("quiet");
    root.mdos("logs a").exits(2).says("has not run yet");
    root.at("2030-01-01T00:00");
    root.at("2030-01-01T01:00").exits(0);
    let operation = root.is("a", "done", "").row("a")["operation"].as_str().unwrap().to_owned();
    for (arguments, text) in [
        ("a", "try 2"),
        ("a --attempt 1", "try 1"),
        ("a --failed", "try 1"),
        ("--failed", "try 1"),
        (&format!("{operation} --failed --follow"), "try 1"),
    ] {
        assert_eq!(
            root.mdos(&format!("logs {arguments}")).exits(0).stdout,
            format!("--- run\n{text}\n"),
            "{arguments}"
        );
    }
    let json = root.mdos("logs a --json").json();
    assert_eq!(
        json,
        serde_json::json!({"intent": "a", "operation": operation, "attempt": 2, "log": "--- run\ntry 2\n"})
    );
    root.mdos("logs a --attempt 3").exits(2).says("has had 2 attempts");
    root.mdos("logs quiet --failed").exits(2).says("no run of `quiet` has failed");
    assert_eq!(root.mdos("logs quiet").exits(0).says("printed nothing").stdout, "");
}

#[test]
fn the_log_of_an_older_run_says_that_it_is_one() {
    let root = Root::new();
    root.job("a", "when: manual\noutputs: [out/a]", "echo fine | tee out/a").mdos("run a").exits(0);
    assert_eq!(root.mdos("logs a").exits(0).stderr, "");
    root.policy("| deny | `**` | connector | `shell` |").mdos("run a").exits(1);
    root.mdos("logs a").exits(0).says("fine").says("from an earlier run");
    root.mdos("show a").exits(0).says("is `denied`, and this is from an earlier run");
    root.remove("ledger/logs").mdos("logs a").exits(0).says("is not on this machine");
}

#[test]
fn show_prints_the_bytes_that_each_operation_made() {
    let root = Root::new();
    root.job("a", "when: manual\nparams: {n: string}\noutputs: [out/a]", r#"printf '%s\0\n' "$MDOS_PARAM_N" > out/a"#);
    let first = root.mdos("run a n=one --json").json()["operation"].as_str().unwrap().to_owned();
    root.mdos("run a n=two").exits(0);
    root.write("workspace/out/a", "edited");
    assert_eq!(root.mdos(&format!("show {first} out/a")).exits(0).stdout, "one\0\n");
    assert_eq!(root.mdos("show a workspace/out/a").exits(0).stdout, "two\0\n");
    assert_eq!(root.mdos("show a --json").json()["files"][0]["path"], "out/a");
    root.mdos("show a out/b").exits(2).says("did you mean out/a");
    root.mdos("show a ../mdos.yaml").exits(2);
    let digest = root.mdos("show a out/a --json").json()["sha256"].as_str().unwrap().to_owned();
    root.remove(&format!("ledger/objects/{}/{digest}", &digest[..2]))
        .mdos("show a out/a")
        .exits(1)
        .says("are not kept");
}

#[test]
fn what_a_failed_attempt_made_is_kept_outside_git_unless_it_holds_a_secret() {
    let root = root_with_secret();
    let script = r#"echo half > out/a/report; echo "$A" | base64 > out/a/key; ln -s "$MDOS_USER_HOME/keys/a" out/a/link; exit 3"#;
    root.write("workspace/in", "input").job("a", "needs: {secrets: A}\ninputs: in\noutputs: out/a/", script);
    root.intent("b", "outputs: [out/b]", &(block("sh run", "echo wrong > out/b") + &block("sh verify", "false")));
    root.cycle().exits(1);
    assert_eq!(root.mdos("show a out/a/report").exits(0).says("did not succeed").stdout, "half\n");
    assert_eq!(root.mdos("show b out/b").stdout, "wrong\n");
    assert_eq!(root.mdos("show a --json").json()["files"].as_array().unwrap().len(), 1);
    root.mdos("show a out/a/key").exits(2).says("holds a secret");
    assert!(!root.keeps("half\n") && !root.has("workspace/out/a/report"));
    assert_eq!(root.mdos("gc --json").json()["failed_attempts"], 0);
    root.mdos("gc --older-than 1s --now 2099-01-01T00:00:00Z").says("the files of 2 failed attempts");
    root.mdos("show b out/b").exits(2);
}

#[test]
fn output_is_redacted_alike_however_it_is_split() {
    let secrets = BTreeMap::from(
        [("A", SECRET), ("B", "abab"), ("C", "naïve-pass")].map(|(name, value)| (name.into(), value.into())),
    );
    let redactor = Redactor::new(&secrets).unwrap();
    let pieces =
        [SECRET, &SECRET[..12], &SECRET[12..], "ab", "a", "naïve", "-pass", "é", " ", ".\n", "aHVudGVyMi1Db3JyZWN0"];
    for_all(500, (vec(select(pieces.to_vec()), 0..12), vec(1..9usize, 1..9)), |(pieces, sizes)| {
        let text = pieces.concat();
        let mut stream = RedactedStream::new(&redactor);
        let mut shown = String::new();
        let mut rest = text.as_bytes();
        for size in sizes.iter().cycle().take(text.len()) {
            shown += &stream.push(rest.split_off(..rest.len().min(*size)).unwrap());
        }
        assert_eq!(shown + &stream.finish(), redactor.redact(text.as_bytes()));
    });
}

#[test]
fn a_reader_keeps_its_place_when_a_log_is_shortened() {
    for_all(12, vec((0..60_000usize, any::<bool>(), 1..900_000usize), 1..8), |steps| {
        let folder = tempfile::tempdir().unwrap();
        let log = LogFile(folder.path().join("log"));
        let mut whole = String::new();
        let mut position = 0;
        for (lines, shortens, most) in steps {
            let text: String = (0..lines).map(|line| format!("{:09}\n", whole.len() + line)).collect();
            log.append(&text).unwrap();
            whole += &text;
            if shortens {
                log.shorten().unwrap();
            }
            let piece = log.read(position, most).unwrap();
            let read = &whole[position as usize..piece.to as usize];
            match piece.text.split_once("\n[mdos cut") {
                Some((head, rest)) => {
                    assert!(read.starts_with(head) && read.ends_with(rest.split_once('\n').unwrap().1))
                }
                None => assert!(read == piece.text),
            }
            position = piece.to;
            assert_eq!(log.end().unwrap(), whole.len() as u64);
        }
    });
}
