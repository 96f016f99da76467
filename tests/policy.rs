use crate::harness::{HEADER, PAUSE, Root, USUAL_ROWS, WRITES_HOME, block, finish};

#[test]
fn no_row_means_denied_and_the_printed_rows_work() {
    let root = Root::new();
    root.write("workspace/n/1.md", "").write("workspace/n/2.md", "").remove("workspace/policies");
    root.job("a [1]", "inputs: 'n/*'\noutputs: out/t/\nneeds: {read: ['~/']}", "echo > out/t/a").cycle().exits(1);
    root.is("a [1]", "denied", "no policy row allows connector `shell`").is_idle();
    let reason = root.row("a [1]")["reason"].as_str().unwrap().to_owned();
    let rows = reason[reason.find('|').unwrap()..].replace("| and |", "|\n|");
    root.write("workspace/policies/p.md", format!("{HEADER}{rows}\n")).cycle().exits(0);
    root.is("a [1]", "done", "");
}

#[test]
fn deny_beats_ask_beats_allow_and_no_block_runs() {
    let root = Root::new();
    root.policy("| ask | `**` | output | `out/b`, `out/c` |\n| DENY | intents/c.md | Output | out/{c,d} |\n");
    let body = block("sh check", "sleep 600") + &block("sh run", "true");
    root.simple("a").intent("b", "outputs: out/b", &body).intent("c", "outputs: out/c", &body).cycle().exits(1);
    root.is("a", "done", "").is("b", "awaiting_approval", "default.md:8").is("c", "denied", "default.md:9").is_idle();
}

#[test]
fn a_policy_that_cannot_be_read_in_full_denies_everything() {
    let deny = "| deny | `**` | input | `x` |\n";
    let cases = [
        (String::new(), 1),
        (format!("{HEADER}| denny | `**` | input | `x` |\n"), 3),
        (format!("{HEADER}| deny | `**` | inputs | `x` |\n"), 3),
        (format!("{HEADER}| deny | `**` | input |\n"), 3),
        (format!("{HEADER}| deny | `**` | input | `x` | `y` |\n"), 3),
        (format!("{HEADER}| deny | `**` | input | `x` `y` |\n"), 3),
        (format!("{HEADER}| deny | `**` | input | **a/x** |\n"), 3),
        (format!("{HEADER}| deny | `**` | input | `[x` |\n"), 3),
        (format!("{HEADER}| deny | `**` | input | `/x` |\n"), 3),
        (format!("{HEADER}| ~~allow~~ | `**` | input | `x` |\n"), 3),
        (format!("{HEADER}| deny | `**` | input | `a/**; b/**` |\n"), 3),
        (format!("{HEADER}| deny | `**` | input | `a/** b/**` |\n"), 3),
        (format!("{HEADER}| deny | `**` | input | `a\u{200b}/**` |\n"), 3),
        (format!("{HEADER}| deny | `**` | input | `workspace/a` |\n"), 3),
        ("---\nmdos: policy\n---\n".to_owned(), 3),
        (format!("{HEADER}| deny | `**` | input | _a/x_, _y_ |\n"), 3),
        (format!("{HEADER}\n{deny}"), 4),
        (format!("{HEADER}\ndeny | x | input | x\n"), 4),
        (format!("# P\n\n    {deny}"), 3),
        (format!("```\n{HEADER}{deny}"), 2),
        (format!("%%\n\n{HEADER}{deny}\n%%"), 5),
        (format!("| Decision | Source | Capability | Scope |\n|---|---|\n{deny}"), 1),
        (format!("{}{deny}", HEADER.replace("Scope", "Scoep")), 1),
        (format!("{HEADER}<<<<<<< HEAD\n{deny}"), 3),
        (format!("---\nlimts: 1\n---\n{HEADER}"), 2),
    ];
    for (text, line) in cases {
        let root = Root::new();
        root.simple("a").write("workspace/policies/more/bad.md", &text).cycle().exits(1);
        root.is("a", "denied", &format!("policies/more/bad.md:{line}:"));
        assert!(root.events("operation.started").is_empty(), "{text}");
    }
}

#[test]
fn only_rendered_tables_under_policies_are_rules() {
    let root = Root::new();
    let table = format!("{HEADER}{USUAL_ROWS}");
    root.write("workspace/policies/default.md", format!("# Examples\n\n```\n{table}```\n\n<!--\n{table}-->\n"));
    root.write("workspace/notes/policy.md", &table).simple("a").cycle().exits(1);
    root.is("a", "denied", "no policy row");
}

#[test]
fn a_row_ends_with_its_last_day_whatever_now_says() {
    let root = Root::new();
    let policy = |until| {
        format!("Decision|Source|Capability|Scope|Until\n-|-|-|-|-\nallow|*/*|connector|shell|{until}\n")
            .replace("*/*", "`**`")
    };
    root.job("a", "verify: exit-code", "true").write("workspace/policies/default.md", policy("2020-01-01"));
    root.mdos("run-once --now 2019-01-01T00:00:00Z").exits(1);
    root.write("workspace/policies/default.md", policy("2999-01-01"))
        .mdos("run-once --now 2999-01-01T23:00:00Z")
        .exits(0);
    root.is("a", "done", "");
}

#[test]
fn paths_are_compared_resolved() {
    let root = Root::new();
    root.policy("| deny | `**` | input | `private/**` |\n| deny | `**` | read | `~/.ssh/**` |\n");
    root.write("workspace/private/key", "").write("~/.ssh/id", "").link("workspace/innocent", "workspace/private/key");
    root.link("workspace/outside", "~/.ssh/id").link("~/keys", "~/.ssh").link("workspace/out/away", "~/");
    let cases = [
        ("outputs: out-old/x", "no policy row"),
        ("outputs: out/away/x", "link"),
        ("inputs: innocent", "private/key"),
        ("inputs: 'p*/*'", "private/key"),
        ("inputs: outside", ".ssh/id"),
        ("needs: {read: ['~/']}", "default.md:9"),
        ("needs: {read: ~/keys}", "default.md:9"),
        ("needs: {read: ~/x/../.ssh/id}", "default.md:9"),
        ("needs: {write: ['~/']}", "reaches the workspace"),
        ("needs: {read: ~/../root}", "default.md:8"),
        ("needs: {read: private}", "default.md:8"),
    ];
    for (keys, reason) in cases {
        root.job("a", &format!("{keys}\nverify: exit-code"), "true").is("a", "denied", reason);
    }
    root.remove("workspace/out/away").job("a", "needs: {write: ['~/']}\nverify: exit-code", "true").is(
        "a",
        "denied",
        "default.md:9",
    );
}

#[test]
fn no_row_opens_what_mdos_guards() {
    let root = Root::new();
    let rows = format!("{HEADER}{USUAL_ROWS}| allow | `**` | output | `**` |\n| allow | `**` | write | `**` |\n");
    root.write("mdos.yaml", "workspace: .\ntools: ~/bin").write("policies/all.md", rows);
    let outputs = [
        "policies/x.md",
        "mdos.yaml",
        "ledger/HEAD",
        "connectors/",
        "reports/x",
        ".git/hooks/x",
        ".obsidian/x",
        ".mdos/x",
    ];
    let writes = ["/", "notes", "~/bin", "~/", crate::harness::MDOS.as_str()];
    let keys = outputs.map(|path| format!("outputs: {path}")).into_iter();
    for keys in keys.chain(writes.map(|path| format!("needs: {{write: ['{path}']}}\nverify: exit-code"))) {
        root.job("a", &keys, "true").is("a", "denied", "no row can allow");
    }
}

#[test]
fn an_intent_that_a_job_wrote_does_not_run() {
    let root = Root::new();
    let text = root.simple("child").read("workspace/intents/child.md");
    root.remove("workspace/intents").write("workspace/seed.txt", text);
    root.job("parent", "inputs: seed.txt\noutputs: out/child.md", "cp seed.txt out/child.md").cycle().exits(0);
    root.is("child", "awaiting_approval", "proposal");
}

#[test]
fn the_gate_runs_again_before_each_start() {
    let root = Root::new();
    let cycle = root.job("a", WRITES_HOME, PAUSE).simple("b").simple("c").spawn("run-once --jobs 1");
    root.wait_for("~/begun")
        .policy("| deny | `**` | output | `out/b` |\n")
        .remove("workspace/intents/c.md")
        .write("~/go", "");
    finish(cycle).exits(1);
    assert_eq!(root.is("b", "denied", "").events("operation.started").len(), 1);
}

#[test]
fn a_refused_request_does_not_run_later() {
    let root = Root::new();
    root.job("a", "when: manual\noutputs: other/a", "echo > other/a").mdos("run a").exits(1).says("denied");
    root.policy("| allow | `**` | output | `other/**` |\n").is_idle().mdos("status --check").exits(0);
    root.mdos("run a").exits(0);
}

#[test]
fn a_restriction_on_a_folder_holds_for_its_files() {
    let root = Root::new();
    root.write("workspace/private/a", "").job("a", "inputs: private/a\nverify: exit-code", "true");
    for scope in ["private", "private/", "**/private", "{private,secret}"] {
        root.policy(&format!("| deny | `**` | input | `{scope}` |\n")).is("a", "denied", "default.md:8");
    }
}

#[test]
fn bare_globs_keep_their_stars() {
    let root = Root::new();
    root.write("workspace/n/private/a.md", "").job("a", "inputs: n/private/a.md\nverify: exit-code", "true");
    for scope in ["x/**, n/**", "**/private/**", "n/*/*", "n/**/*.md", r"n/\*\*", "*/private/*"] {
        root.policy(&format!("| **deny** | ** | input | {scope} |\n")).is(
            "a",
            "denied",
            "is denied by policies/default.md:8",
        );
    }
}

#[test]
fn check_warns_of_rows_that_do_nothing() {
    let root = Root::new();
    let rows = "| allow | `**` | connector | shell | |\n| allow | `**` | output | `out/**` | |\n| deny | `**` | input | `p/**` | |\n\
        | allow | `i/**` | input | `p/q/*.md` | |\n| allow | `**` | output | x | 2020-01-01 |\n| ask | `**` | network | `a.test` | |\n";
    root.simple("a").write(
        "workspace/policies/default.md",
        format!("|Decision|Source|Capability|Scope|Until|\n|-|-|-|-|-|\n{rows}"),
    );
    let findings = root.mdos("check --json").exits(0).json()["diagnostics"].clone();
    let told: Vec<_> = findings
        .as_array()
        .unwrap()
        .iter()
        .map(|one| format!("{} {:.20}", one["line"], one["cause"].as_str().unwrap()))
        .collect();
    assert_eq!(told, ["6 this row has no effe", "7 this row expired aft", "8 this row is unused: "]);
}
