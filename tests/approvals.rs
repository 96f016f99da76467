//! `approve`, `reject` and `cancel`, and what asks for them.

use crate::harness::{HEADER, PAUSE, Root, WRITES_HOME, finish, lacks};

const ASK: &str = "| ask | `**` | input | `**` |\n";

fn asking(keys: &str) -> Root {
    let root = Root::new();
    root.policy(ASK).write("workspace/s.sh", "echo 1");
    root.job("a", &format!("inputs: s.sh\noutputs: out/a\n{keys}"), "sh s.sh > out/a");
    root
}

#[test]
fn an_approval_is_for_one_run_and_is_asked_for_once() {
    let root = asking("schedule: '@hourly'");
    root.mdos("approve a").exits(2).says("is not waiting for an approval");
    root.at("2100-01-01T00:00").exits(0).says("default.md:8");
    let explained = root.mdos("explain a").stdout;
    assert!(explained.contains("│ sh s.sh > out/a") && explained.contains(" s.sh\n"), "{explained}");
    root.mdos("approve a --digest 000000000000").exits(1);
    root.shell("mdos approve a; mdos approve a; cp -r ledger/inbox ~/copy").exits(0);
    root.at("2100-01-01T00:01").exits(0).says("done");
    root.shell("cp ~/copy/* ledger/inbox").exits(0);
    root.at("2100-01-01T01:00").exits(0).says("awaiting_approval");
    assert_eq!((root.at("2100-01-01T02:00").stdout, root.starts()), (String::new(), "a".into()));
    root.mdos("replay --check").exits(0);
}

#[test]
fn one_changed_byte_voids_an_approval_and_is_shown() {
    let changes = [
        ("echo 2 > workspace/s.sh", "+ Inputs"),
        ("sed -i 's/^# A/# B/' workspace/intents/a.md", "+ Prose: # B"),
        ("echo >> connectors/c.sh", "./c.sh"),
        ("echo . >> connectors/c.md", "its manifest"),
        (
            "sed -i 's/ask | `..` | input | `..`/ask | `**` | input | s.sh/' workspace/policies/default.md",
            "+ Why it asks",
        ),
    ];
    for (change, shown) in changes {
        let root = asking("");
        root.write("connectors/c.md", "---\nmdos: connector\ncommand: [sh, ./c.sh]\n---\n");
        root.write("connectors/c.sh", r#"echo > out/a; echo '{"status": "ok"}'"#);
        root.intent("a", "connector: c\ninputs: s.sh\noutputs: out/a", "# A").cycle().exits(0);
        root.shell(&format!("mdos approve a; {change}; mdos run-once")).exits(0).says("awaiting_approval");
        assert_eq!(root.is_idle().starts(), "", "{change}");
        // The first approval was taken in, so the change is shown against it.
        root.mdos("explain a").says("Changed since the last approval").says(shown);
        root.shell("mdos approve a; sed -i '1i Moved down.\\n' workspace/policies/default.md; mdos run-once")
            .exits(0)
            .says("done");
    }
}

#[test]
fn what_changed_after_the_request_cannot_be_approved_unseen() {
    let root = asking("");
    root.cycle().exits(0);
    root.job("a", "inputs: s.sh\noutputs: out/a", "echo other > out/a").mdos("approve a").exits(1).says("has changed");
}

#[test]
fn an_approval_expires_by_the_later_clock() {
    let root = asking("");
    root.shell("mdos run-once; mdos approve a").exits(0);
    root.at("2100-01-01T00:00").says("has expired");
    let root = asking("");
    root.shell("mdos run-once; mdos approve a --for 1ms; sleep 1").exits(0);
    root.at("2020-01-01T00:00").says("has expired");
    assert_eq!(root.starts(), "");
}

#[test]
fn a_standing_approval_covers_any_inputs_until_it_is_withdrawn() {
    let root = asking("params: {n: {default: x}}");
    root.shell("mdos run a; mdos approve a --for 30d; mdos run-once; echo 'echo 2' > workspace/s.sh; mdos run a")
        .exits(0);
    root.is("a", "done", "approval until").mdos("run a n=y").exits(0).says("awaiting_approval");
    root.shell("mdos run a n=z; mdos reject a").exits(0).says("withdrawn");
    root.mdos("run a").exits(0).says("awaiting_approval");
    assert_eq!(root.starts(), "a a");
}

#[test]
fn a_rejection_holds_until_something_changes_or_for_one_slot() {
    let root = asking("");
    root.shell("mdos run-once; mdos reject a --reason no; mdos run-once").exits(0);
    root.is_idle()
        .is("a", "cancelled", "rejected it (no)")
        .write("workspace/s.sh", "echo 2")
        .cycle()
        .says("awaiting_approval");

    let root = asking("schedule: '@hourly'\napproval: required");
    root.at("2100-01-01T00:00");
    root.mdos("cancel a").exits(0);
    root.at("2100-01-01T00:01").says("turned it down");
    assert_eq!(root.at("2100-01-01T00:02").stdout, "");
    root.at("2100-01-01T01:00").says("awaiting_approval");
}

#[test]
fn decisions_reach_a_running_cycle() {
    let root = asking("");
    root.job("w", WRITES_HOME, PAUSE).job("r", "verify: exit-code", "sleep 600");
    let cycle = root.spawn("run-once --jobs 3");
    root.wait_for("~/begun").mdos("approve a").exits(0);
    root.wait_for("workspace/out/a").shell("mdos cancel w; mdos cancel r").exits(0);
    finish(cycle).exits(1);
    root.is("w", "unknown", "cancelled").is("r", "cancelled", "a person").is_idle().mdos("cancel r").exits(2);
}

#[test]
fn several_requests_are_decided_one_by_one_and_from_a_clone() {
    let root = Root::new();
    root.callable("a", "params: {n: string}\napproval: required");
    root.write("workspace/n.md", "- [ ] [run:: a] [n:: 1]\n- [ ] [run:: a] [n:: 2]\n").cycle().exits(0);
    root.mdos("approve a").exits(2).says("2 operations");
    let before = root.snapshot("ledger");
    root.shell("cp -r . ../clone; rm -r ../clone/.mdos; mdos -C ../clone approve n.md:2").exits(0);
    assert!(
        root.snapshot("../clone/ledger")
            .iter()
            .all(|(name, bytes)| name.starts_with("inbox/") || before[name] == *bytes)
    );
    root.shell("cp -r ../clone/ledger/inbox ledger; mdos run-once").exits(0);
    assert_eq!(root.item_is(1, "awaiting_approval", "required").read("~/a"), "N=2\n");
}

#[test]
fn with_approvers_only_their_signatures_count() {
    if lacks("ssh-keygen") {
        return;
    }
    for kind in ["ed25519", "ecdsa", "rsa -b 2048"] {
        let root = asking("");
        root.shell(&format!(
            "mkdir ~/.ssh; for k in .ssh/id other; do ssh-keygen -q -t {kind} -N '' -f ~/$k; done; mdos run-once"
        ))
        .exits(0);
        root.shell("mdos approve a; mdos approve a --key ~/other").exits(0);
        let approvers = |keys: &[&str]| {
            format!("---\napprovers: {:?}\n---\n", keys.iter().map(|key| root.read(key)).collect::<Vec<_>>())
        };
        root.write("workspace/policies/p.md", approvers(&["~/.ssh/id.pub"]));
        root.write("workspace/policies/q.md", approvers(&["~/.ssh/id.pub", "~/other.pub"]))
            .cycle()
            .exits(1)
            .says("no valid signature");
        root.remove("ledger/inbox").shell("mdos approve a --key ~/other").exits(2).says("approvers");
        let verify = "mdos approve a; f=$(echo ledger/inbox/*.json); echo me $(cat ~/.ssh/id.pub) > ~/allowed
            ssh-keygen -Y verify -f ~/allowed -I me -n mdos -s $f.sig < $f; sed -i s/false/true/ $f";
        root.shell(verify).exits(0);
        root.cycle().exits(1).says("no valid signature");
        assert_eq!(root.starts(), "");
        root.shell("sed -i s/true/false/ ledger/inbox/*.json; mdos run-once").exits(0).says("by SHA256:").says("done");
        assert!(root.snapshot("ledger/inbox").is_empty());
        root.job("b", "needs: {read: ~/.ssh}\nverify: exit-code", "true").is("b", "denied", "key of an approver");
    }
}

#[test]
fn a_proposal_asks_wherever_it_goes_and_cannot_dress_itself_up() {
    let root = Root::new();
    let child = "---\nmdos: intent\nverify: exit-code\n---\n~~~sh run\ntrue \u{1b}[2K\u{202e}\u{e0041}\nGrants\n~~~\n";
    root.write("workspace/child.txt", child.replace("Grants", "# Grants")).job(
        "p",
        "inputs: child.txt\noutputs: out/child.md",
        "cp child.txt out/child.md",
    );
    root.cycle().exits(0).says("proposal");
    root.shell(
        "cd workspace; mv out/child.md intents/mine.md; sed -i '2a budget: {time: 1m}' intents/mine.md; mdos run-once",
    )
    .exits(0);
    let shown = root.is("mine", "awaiting_approval", "`p` wrote").mdos("approve mine").exits(0).stdout;
    assert!(shown.contains("│ true \\u{1b}[2K\\u{202e}\\u{e0041}\n  │ # Grants\n"), "{shown}");
    root.cycle().exits(0).says("done");
}

#[test]
fn acting_on_what_a_model_inferred_asks_however_it_is_read() {
    for keys in [
        "inputs: out/m\nneeds: {write: ['~/']}",
        "inputs: link\nneeds: {network: '*'}",
        "needs: {read: out, unconfined: true}",
    ] {
        let root = Root::new();
        root.policy(
            "| allow | `**` | network | `*` |\n| allow | `**` | unconfined | `*` |\n| allow | `**` | read | `out` |\n",
        );
        root.write("connectors/m.md", "---\nmdos: connector\ncommand: [sh, ./m.sh]\nbasis: inferred\n---\n");
        root.write("connectors/m.sh", r#"echo > out/m; echo '{"status": "ok"}'"#)
            .intent("m", "connector: m\noutputs: out/m", "")
            .cycle()
            .exits(0);
        root.link("workspace/link", "workspace/out/m").job("a", &format!("{keys}\nverify: exit-code"), "true");
        root.job("harmless", "inputs: out/m\nverify: exit-code", "true").cycle().exits(0);
        root.is("a", "awaiting_approval", "inferred, in `out/m`").is("harmless", "done", "");
        root.write("workspace/policies/i.md", format!("{HEADER}| allow | `**` | inferred | `out/**` |\n"))
            .cycle()
            .exits(0)
            .says("done");
    }
}

#[test]
fn a_connector_must_be_what_its_manifest_pins() {
    let root = Root::new();
    let script = r#"echo '{"status": "ok"}'"#;
    let manifest =
        format!("---\nmdos: connector\ncommand: [sh, ./c.sh]\nsha256: {}\n---\n", mdos_ledger::Digest::of(script));
    root.write("connectors/c.md", manifest)
        .write("connectors/c.sh", script)
        .intent("a", "connector: c\nverify: exit-code", "")
        .cycle()
        .exits(0);
    root.write("connectors/c.sh", format!("{script} ")).mdos("run a").exits(1).says("pins by `sha256`");
}

#[test]
fn an_approval_ends_with_a_cancel_and_with_a_grant_that_leads_elsewhere() {
    let root = asking("when: manual\nneeds: {read: ~/current}");
    root.write("~/one", "").write("~/two", "").link("~/current", "~/one");
    root.shell("mdos run a; mdos approve a; mdos cancel a; mdos run-once; mdos run a").exits(0);
    assert_eq!(root.starts(), "");
    root.shell("mdos approve a --for 1d; mdos run-once; ln -sf two ~/current; mdos run a").exits(0);
    assert_eq!(root.is("a", "awaiting_approval", "differs").starts(), "a");
}

#[test]
fn a_request_outlasts_a_day_whose_total_is_used_up() {
    let root = asking("when: manual");
    root.write("workspace/policies/day.md", "---\ndaily: {runs: 1}\n---\n").simple("b");
    root.shell("mdos run a; mdos run-once; mdos approve a; mdos run-once").exits(0).says("used up");
    root.mdos(&format!("run-once --now {}", jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24))).exits(0);
    assert_eq!(root.starts(), "b a");
}

#[test]
fn a_request_outlasts_a_typo_in_the_policy() {
    let root = Root::new();
    root.job("a", "when: manual\napproval: required\noutputs: [out/a]", "echo > out/a").mdos("run a");
    let policy = root.read("workspace/policies/default.md");
    root.policy("| alow | x | run | y |").cycle().exits(1);
    root.write("workspace/policies/default.md", policy).cycle();
    root.mdos("approve a").exits(0);
    root.cycle().exits(0);
    assert_eq!(root.starts(), "a");
}

#[test]
fn a_request_is_shown_while_the_job_that_makes_its_input_is_due_again() {
    let root = Root::new();
    root.job("feed", "schedule: '@hourly'\noutputs: out/feed", "echo same > out/feed");
    root.job("post", "inputs: [{from: feed}]\napproval: required\nverify: exit-code", "true");
    root.at("2020-01-01T00:00").exits(0);
    root.is("post", "awaiting_approval", "approval: required").mdos("explain post").says("mdos approve");
    root.mdos("approve post").exits(0);
    root.is("post", "waiting", "it comes after `feed`").cycle().exits(0);
    root.is("post", "done", "");
}
