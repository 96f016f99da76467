//! Each folder in `roots/` is a root as a release left it, and must open whole in every later one.

mod interface;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::{MDOS, Ran, Root, finish, lacks};

const RELEASES: [&str; 4] = ["c9971ab", "bf2116e", "ab6f05a", "a10b4e5"];

/// A copy of the root that `tests/roots/write` made with the binary of a release, as its own runner would have it.
fn frozen_root(release: &str) -> Root {
    let root = Root::absent();
    root.shell(&format!("cp -r '{}/tests/roots/{release}'/. .", env!("CARGO_MANIFEST_DIR"))).exits(0);
    root.shell(
        "mv key.pub old.pub; ssh-keygen -q -t ed25519 -N '' -f key; mkdir -m 700 .mdos; cp ledger/HEAD .mdos/head",
    )
    .exits(0);
    root
}

/// Runs a command as the runner of that root. Arguments are split at spaces.
fn as_runner(root: &Root, arguments: &str) -> Ran {
    finish(root.command(&MDOS).args(arguments.split(' ')).env("MDOS_RUNNER", "frozen").spawn().unwrap())
}

/// The digest that each operation was last held for.
fn requests(root: &Root) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let held = root.events("operation.held");
    held.iter().filter_map(|entry| text(&entry["trace_id"]).zip(text(&entry["payload"]["terms"]["digest"]))).collect()
}

#[test]
fn a_root_of_each_release_opens_and_replays() {
    if lacks("ssh-keygen") {
        return;
    }
    for root in RELEASES.map(frozen_root) {
        let reports = root.snapshot("reports");
        as_runner(&root, "verify --key old.pub").exits(0).says("It is signed up to entry");
        root.remove("reports");
        as_runner(&root, "replay").exits(0);
        assert!(root.snapshot("reports") == reports, "the reports do not replay byte for byte");
        as_runner(&root, "memory").exits(0).says("The editor is Obsidian.").says("The garden faces south.");
        as_runner(&root, "status").says("find out, then run `mdos resolve");
    }
}

#[test]
fn a_hold_of_c9971ab_is_shown_with_its_code() {
    if lacks("ssh-keygen") {
        return;
    }
    let root = frozen_root("c9971ab");
    let status = as_runner(&root, "status --json").json();
    let is_held = |row: &&serde_json::Value| ["denied", "awaiting_approval"].contains(&row["state"].as_str().unwrap());
    let held: Vec<_> = status["work"].as_array().unwrap().iter().filter(is_held).collect();
    assert!(!held.is_empty() && held.iter().all(|row| row["code"] != "unspecified"), "{status}");
}

#[test]
fn each_request_of_each_release_keeps_its_digest() {
    if lacks("ssh-keygen") {
        return;
    }
    for root in RELEASES.map(frozen_root) {
        let frozen = requests(&root);
        assert_eq!(as_runner(&root, "run-once --now 2100-01-04T07:02:00Z").exits(0).stdout, "");
        assert_eq!(requests(&root), frozen);

        let is_waiting = |operation: &&String| {
            as_runner(&root, &format!("explain {operation} --json")).json()["pending"].is_object()
        };
        let waiting: Vec<_> = frozen.keys().filter(is_waiting).collect();
        assert_eq!(waiting.len(), 10);
        for operation in &waiting {
            as_runner(&root, &format!("approve {operation} --digest {}", frozen[*operation])).exits(0);
        }
        // An agent's request has no `--now`, so its approval goes by the real clock. The job `pay` always fails.
        as_runner(&root, "run-once").exits(1);
        let starts = root.events("operation.started");
        for operation in waiting {
            let start = starts.iter().find(|start| start["trace_id"] == **operation);
            assert!(start.is_some_and(|start| start["payload"]["approval"].is_string()), "{operation} did not start");
        }
        assert!(root.read("workspace/board.md").starts_with("- [x] Card"));
    }
}

#[test]
fn a_root_of_each_release_goes_on() {
    if lacks("ssh-keygen") {
        return;
    }
    for root in RELEASES.map(frozen_root) {
        let journal = root.read(crate::ledger::JOURNAL);
        let earlier_starts = root.starts();
        as_runner(&root, "resolve lost --happened").exits(0);
        as_runner(&root, "run-once --now 2100-01-11T07:00:00Z").exits(0);
        // The standing approval still counts, and the repeating item has come round.
        assert_eq!(root.starts(), format!("{earlier_starts} call hourly"));
        assert!(
            root.read("workspace/todo.md")
                .starts_with("- [ ] Water [run:: call] [to:: plants] 🔁 every week 📅 2100-01-18")
        );
        assert!(root.read(crate::ledger::JOURNAL).starts_with(&journal));
        // Each run keeps the words of the release that made it.
        let hourly = root.read("reports/intents/hourly.md");
        for words in ["the content was not checked", "checked for presence only"] {
            assert!(hourly.lines().any(|line| line.starts_with("| 2100-") && line.contains(words)), "{hourly}");
        }
        as_runner(&root, "verify --key key.pub").exits(0);
        as_runner(&root, "replay --check").exits(0);
    }
}

#[test]
fn a_root_of_the_first_release_goes_on() {
    let root = Root::absent();
    root.shell(&format!("cp -r '{}/tests/roots/first'/. .", env!("CARGO_MANIFEST_DIR"))).exits(0);
    let journal = root.read(crate::ledger::JOURNAL);
    let mdos = |arguments: &str| root.shell(&format!("MDOS_RUNNER=first mdos {arguments}")).exits(0);
    mdos("verify");
    mdos("replay --check --restore");
    mdos("resolve lost --happened");
    mdos("run-once --now 2027-01-04T08:00:00Z");
    mdos("undo make");
    mdos("gc --now 2100-01-01T00:00:00Z");
    mdos("verify");
    assert!(root.read(crate::ledger::JOURNAL).starts_with(&journal) && root.read("workspace/out/made") == "by hand\n");
    // The approval that waited in the inbox is taken in. Whether it has expired goes by the real clock.
    assert_eq!(root.starts().replace(" asks", ""), "fails call file hourly lost make next hourly");
    assert_eq!(root.events("approval.granted").len(), 1);
}
