use serde_json::Value;

use super::{commit, rows};
use crate::harness::{HEADER, Root, USUAL_ROWS, lacks};

const POLICY: &str = "workspace/policies/default.md";

fn review(root: &Root) -> Value {
    root.mdos("diff --json").exits(0).json()
}

fn authority(root: &Root, side: &str) -> Vec<String> {
    rows(&review(root)[side], &["source", "capability", "scope"])
}

#[test]
fn a_changed_row_is_a_gain_only_if_it_permits_more() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    let notes = "| allow | `intents/**` | input | `notes/**` |\n";
    let secret = "| deny | `**` | input | `notes/secret` |\n";
    for (old, new, gains, losses) in [
        (notes, "| allow | `intents/**` | input | `notes/a/*.md` |\n", &[][..], &["intents/** input notes/**"][..]),
        (notes, &format!("{notes}| allow | `intents/a.md` | input | `notes/a.md` |\n"), &[], &[]),
        (notes, &notes.replace("allow", "ask"), &[], &["intents/** input notes/**"]),
        (&notes.replace("allow", "ask"), notes, &["intents/** input notes/**"], &[]),
        (&format!("{notes}{secret}"), notes, &["** input notes/secret"], &[]),
        (
            &format!("{notes}{secret}"),
            "| allow | `intents/**` | input | `notes/open/**` |\n",
            &[],
            &["intents/** input notes/**"],
        ),
        (
            "| allow | `**` | output | `{a,b}/**` |\n",
            "| allow | `**` | output | `b/` |\n| allow | `**` | output | `a/**` |\n",
            &[],
            &[],
        ),
        (
            "| allow | `**` | network | `a.org:443` |\n",
            "| allow | `**` | network | `A.org` |\n",
            &["** network a.org"],
            &[],
        ),
        (
            "| allow | `**` | write | `~/a` |\n| deny | `**` | read | `~/a/key` |\n",
            "| allow | `**` | write | `~/a` |\n",
            &["** read ~/a/key"],
            &[],
        ),
        ("| allow | `**` | run | `*` |\n", "| allow | `**`, `webhook` | run | `*` |\n", &["webhook run *"], &[]),
        ("| deny | `**` | inferred | `a` |\n", "", &["** inferred a"], &[]),
        (&format!("{notes}| oops |\n"), notes, &["intents/** input notes/**"], &[]),
    ] {
        commit(root.write(POLICY, format!("{HEADER}{old}"))).write(POLICY, format!("{HEADER}{new}"));
        assert_eq!(authority(&root, "gains"), gains, "{old}{new}");
        assert_eq!(authority(&root, "losses"), losses, "{old}{new}");
        root.mdos("diff --check").exits(i32::from(!gains.is_empty()));
    }
}

#[test]
fn an_intent_gains_what_it_asks_for_and_the_policy_permits() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    let keys = "when: manual\ninputs: ['notes/**', '!notes/diary.md']\noutputs: [out/a]\napproval: required\nbudget: {time: 1m}";
    root.job("a", keys, "true").write("workspace/todo.md", "- [ ] Go [run:: a]\n");
    commit(root.policy("| allow | `**` | network | `*.a.org` |"));

    let needs = "needs: {network: [w.a.org, b.org], read: [~/data], home: true}";
    root.job("a", &format!("when: manual\ninputs: ['notes/**']\noutputs: [out/b]\n{needs}"), "false");
    let gains = [
        "input notes/diary.md",
        "output out/b",
        "read ~/data",
        "network w.a.org",
        "home a",
        "budget budget.time",
        "unasked run",
    ];
    assert_eq!(authority(&root, "gains"), gains.map(|gain| format!("intents/a.md {gain}")));
    assert_eq!(authority(&root, "losses"), ["intents/a.md output out/a"]);
    assert_eq!(rows(&review(&root)["denied"], &["intent", "detail"]), ["a no policy row allows network `b.org`"]);

    commit(&root).policy("| allow | `**` | network | `*.a.org`, `*.org` |\n| allow | `*.md` | run | `*` |");
    assert_eq!(
        authority(&root, "gains"),
        ["** network *.org", "*.md run *", "intents/a.md network b.org", "todo.md run a"]
    );

    commit(&root).shell("git mv workspace/intents/a.md workspace/a.md").exits(0);
    assert!(authority(&root, "gains").contains(&"a.md output out/b".to_owned()), "other rows apply there");
    root.shell("git mv workspace/a.md workspace/intents/b.md").exits(0);
    root.mdos("diff --check").exits(0);
    commit(&root).mdos("disable b").exits(0);
    root.mdos("diff --check").exits(0).says("its intent is paused");
    commit(&root).mdos("enable b").exits(0);
    root.mdos("diff --check").exits(1).says("its intent is switched on");
}

#[test]
fn limits_deciders_agents_and_settings_are_compared() {
    if lacks("git") || lacks("ssh-keygen") {
        return;
    }
    let root = Root::new();
    root.shell("for name in a b; do ssh-keygen -q -t ed25519 -N '' -f ~/$name; done").exits(0);
    let [a, b] = ["~/a.pub", "~/b.pub"].map(|name| root.read(name).trim().to_owned());
    let front = "workspace/policies/front.md";
    let agent = "workspace/agents/kid.md";
    root.write("workspace/agents/boss.md", "---\nmdos: agent\n---\n");
    for (file, old, new, gain) in [
        (front, "limits: {time: 1m}", "limits: {time: 2m}", "** budget limits.time"),
        (front, "daily: {cost: 1, runs: 5}", "daily: {runs: 5}", "** budget daily.cost"),
        (front, &format!("approvers: ['{a}']"), "limits: {}", "** approvers anyone"),
        (front, &format!("approvers: ['{a}']"), &format!("approvers: ['{a}', '{b}']"), "** approvers SHA256:"),
        (front, "decide_from: [note]", "decide_from: [note, ntfy]", "** decide_from ntfy"),
        (agent, "mdos: agent\nenabled: false", "mdos: agent", "agent:kid act kid"),
        (agent, "mdos: agent\nuntil: 2200-01-01", "mdos: agent\nuntil: 2200-01-02", "agent:kid act kid"),
        (agent, "mdos: agent\nparent: boss", "mdos: agent", "agent:kid act beyond agent:boss"),
        (agent, "mdos: agent", "mdos: agent\nbudget: {calls: 99}", "agent:kid budget budget.calls"),
        ("mdos.yaml", "", "secrets: {KEY: {command: [cat, x]}}", "** secret KEY"),
        ("mdos.yaml", "", "tools: [/opt/bin]", "** read /opt/bin"),
        ("mdos.yaml", "signing_key: ~/a", "", "** read ~/a"),
    ] {
        let write = |keys: &str| {
            root.write(file, if file == "mdos.yaml" { keys.to_owned() } else { format!("---\n{keys}\n---\n") })
        };
        commit(write(old));
        let gains = authority(write(new), "gains");
        assert!(gains.len() == 1 && gains[0].starts_with(gain), "{new}: {gains:?}");
        commit(&root);
        assert_eq!((authority(write(old), "losses"), authority(&root, "gains")), (gains, vec![]), "{old}");
    }
    commit(root.write("mdos.yaml", "secrets: {KEY: {env: A}}")).write("mdos.yaml", "secrets: {KEY: {env: HIDDEN}}");
    assert!(!root.mdos("diff --check").exits(1).says("defines it differently").stdout.contains("HIDDEN"));
}

#[test]
fn a_want_that_can_only_be_estimated_hides_no_wider_one() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    let narrow = "params: {d: {enum: [a]}}";
    for (old, new, gains) in [
        ("context: {from: memory}", "context: {from: [memory, notes]}", &["input **"][..]),
        ("context: {from: notes}", "context: {from: notes}\ninputs: [x]", &["input x"]),
        (&format!("{narrow}\ninputs: ['n/${{params.d}}']"), "inputs: ['n/*']", &["input n/*"]),
        (
            &format!("{narrow}\nneeds: {{read: ['~/${{params.d}}']}}"),
            "params: {d: string}\nneeds: {read: ['~/${params.d}']}",
            &["read ~/*"],
        ),
        ("inputs: ['n/${date}']", "params: {other: string}\ninputs: ['n/${date}']", &[]),
        ("inputs: ['n/*']", &format!("{narrow}\ninputs: ['n/${{params.d}}']"), &[]),
        ("inputs: ['n/${date}', '!n/2100-01-01']", "inputs: ['n/${date}']", &["input n/2100-01-01"]),
        ("edits: [a.md]", "inputs: [a.md]", &[]),
    ] {
        let write = |keys: &str| root.job("a", &format!("when: manual\nverify: exit-code\n{keys}"), "true");
        commit(write(old)).mdos("check").exits(0);
        assert_eq!(rows(&review(write(new))["gains"], &["capability", "scope"]), gains, "{new}");
    }
}

#[test]
fn an_ask_row_for_a_name_is_a_gain_where_something_below_it_is_wanted() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    commit(root.policy("| allow | `**` | output | `res` |")).policy("| ask | `**` | output | `res` |");
    root.mdos("diff --check").exits(0);
    root.job("a", "outputs: [res/a]", "true").shell("git add workspace/intents; git commit -qm intent").exits(0);
    assert_eq!(authority(&root, "gains"), ["intents/a.md output res/a"]);
    commit(root.policy("| ask | `**` | output | `res` |\n| deny | `**` | output | `res/a` |"));
    root.policy("| ask | `**` | output | `res` |").mdos("diff --check").exits(1);
}

#[test]
fn acting_on_what_a_model_made_is_rehearsed_as_the_gate_judges_it() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    let network = "| allow | `**` | network | `example.org` |";
    root.policy(&format!("{network}\n| allow | `**` | inferred | `**` |"));
    root.write("connectors/guess.md", "---\nmdos: connector\nbasis: inferred\ncommand: [sh, ./guess.sh]\n---\n");
    root.write("connectors/guess.sh", r#"touch out/guess; echo '{"status": "ok"}'"#);
    root.intent("guess", "connector: guess\noutputs: [out/guess]", "");
    let keys = "inputs: [{from: guess}]\nneeds: {network: [example.org]}\neffect: read\nverify: exit-code";
    commit(root.job("send", keys, "true")).cycle().exits(0);
    assert_eq!(rows(&review(root.policy(network))["rehearsal"]["would_be_asked"], &["intent"]), ["send"]);
    root.shell("sed -i s/inferred/observed/ connectors/guess.md").exits(0);
    assert_eq!(authority(&root, "gains"), ["intents/guess.md unasked basis"]);
}

#[test]
fn scripts_schedules_voided_approvals_and_due_work_are_listed_and_nothing_runs() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    let keys = |id: &str| format!("approval: required\ninputs: [in/{id}]\noutputs: [out/{id}]");
    for id in ["edited", "fed", "kept", "asked"] {
        root.job(id, &keys(id), "true").write(&format!("workspace/in/{id}"), "1");
    }
    root.write("connectors/tool.md", "---\nmdos: connector\ncommand: [sh, ./tool.sh]\n---\n")
        .write("connectors/tool.sh", "old\n");
    root.intent("tooled", &format!("{}\nconnector: tool", keys("tooled")), "").write("workspace/in/tooled", "1");
    root.job("timed", "schedule: '0 7 * * *'\noutputs: [out/timed]", "echo one > out/timed").cycle().exits(0);
    for words in ["edited --for 30d", "fed", "kept --for 30d", "asked --for 30d", "tooled --for 30d"] {
        root.mdos(&format!("approve {words}")).exits(0);
    }
    commit(&root)
        .job("edited", &keys("edited"), "false")
        .write("workspace/in/fed", "2")
        .write("workspace/in/kept", "2");
    root.write("connectors/tool.sh", "new\n").policy("| ask | `**` | output | `out/asked` |").simple("fresh");
    root.job("timed", "schedule: '0 8 * * *'\noutputs: [out/timed]", "echo '```' two > out/timed");

    let before = root.snapshot("");
    let found = review(&root);
    assert_eq!(
        rows(&found["voided"], &["intent", "detail"]),
        [
            "asked output `out/asked` needs a person's approval, says policies/default.md:8",
            "edited its intent has changed",
            "fed its input `in/fed` has changed",
            "tooled its connector or its model has changed",
        ]
    );
    assert_eq!(rows(&found["due"], &["intent"]), ["fresh"]);
    assert_eq!(
        rows(&found["changes"], &["source", "change", "script"]),
        [
            "intents/edited.md changed true",
            "intents/fresh.md added true",
            "intents/timed.md changed true",
            "connectors/tool.sh changed true",
        ]
    );
    let text = root
        .mdos("diff")
        .exits(0)
        .says("| `intents/timed.md` | changed, with its script | `0 8 * * *`, in place of `0 7 * * *` |");
    text.says("````diff\n@@ -1 +1 @@\n-echo one > out/timed\n+echo '```' two > out/timed\n````").says("-old\n+new");
    assert!(root.snapshot("") == before, "it has changed a file");
}

#[test]
fn the_policy_is_rehearsed_against_the_last_thirty_days() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    root.job("daily", "schedule: '@daily'\ninputs: ['in/*']\noutputs: ['out/${date}']", "touch \"$MDOS_OUTPUT_1\"");
    root.job("slow", "when: manual\nbudget: {time: 1h}\noutputs: [out/slow]", "touch out/slow");
    root.job("closed", "when: manual\nparams: {to: string}\noutputs: ['else/${params.to}']", "true");
    for number in 0..12 {
        root.write(&format!("workspace/in/{number}"), "");
    }
    for day in ["2100-01-01", "2100-02-10", "2100-02-11"] {
        root.at(&format!("{day}T00:00")).exits(0);
    }
    root.write(
        "workspace/todo.md",
        "- [ ] [run:: slow]\n- [ ] [run:: closed] [to:: a]\n- [ ] [run:: closed] [to:: b]\n",
    );
    root.policy("| allow | `todo.md` | run | `*` |").at("2100-02-11T01:00").exits(1);
    commit(&root).remove("workspace/in");
    let rehearse = |rows_to_add: &str| {
        root.policy(&format!("| allow | `todo.md` | run | `*` |\n{rows_to_add}"));
        let found = root.mdos("diff --json --now 2100-02-11T02:00:00Z").exits(0).json()["rehearsal"].take();
        ["would_be_denied", "would_be_asked", "would_now_run"].map(|kind| {
            let rows = found[kind].as_array().unwrap().iter();
            rows.map(|row| {
                format!("{} {}", row["intent"].as_str().unwrap(), row["operations"].as_array().unwrap().len())
            })
            .collect::<Vec<_>>()
            .join(", ")
        })
    };
    assert_eq!(rehearse(""), ["", "", ""]);
    assert_eq!(rehearse("| deny | `**` | input | `in/9` |"), ["daily 2", "", ""]);
    assert_eq!(
        rehearse("| ask | `**` | output | `out/2100-02-10` |\n| deny | `todo.md` | run | `slow` |"),
        ["slow 1", "daily 1", ""]
    );
    assert_eq!(rehearse("| allow | `**` | output | `else/b` |"), ["", "", "closed 1"]);
    root.write("workspace/policies/limits.md", "---\nlimits: {time: 30m}\n---\n");
    assert_eq!(rehearse(""), ["slow 1", "", ""]);
}

#[test]
fn no_layout_of_the_repository_hides_a_gain() {
    if lacks("git") {
        return;
    }
    let row = format!("{HEADER}| allow | `**` | output | `else/**` |\n");
    let denial = format!("{HEADER}| deny | `**` | input | `x` |\n");
    let root = Root::new();
    root.mdos("diff").exits(2).says("is not in a Git repository");
    root.write("workspace/rules/deny.md", &denial)
        .write("workspace/rules/keep.md", HEADER)
        .link("workspace/policies/linked", "workspace/rules");
    root.write("rules.txt", HEADER).link("workspace/policies/text.md", "rules.txt");
    root.job("reads", "when: manual\nneeds: {read: [data]}\nverify: exit-code", "true").write("~/data/a", "");
    commit(root.write(".gitignore", "ignored.md\n").write(".gitattributes", "*.md eol=crlf\n"));
    root.mdos("diff --check nowhere").exits(2).says("Git has no revision `nowhere`");
    for change in [
        "cp ~/row workspace/policies/ignored.md",
        "mkdir workspace/policies/new; cp ~/row 'workspace/policies/new/é x.md'",
        "cp ~/row workspace/rules/keep.md",
        "cp ~/row rules.txt",
        "ln -s ~/data workspace/data",
        "rm workspace/rules/deny.md",
        "rm workspace/policies/linked",
        "mkdir -p other/policies; cp ~/row other/policies/a.md; echo 'workspace: other' > mdos.yaml",
        "cp ~/row workspace/policies/b.md; git add -A",
    ] {
        root.write("~/row", &row)
            .shell(&format!("git reset -q --hard; git clean -qfdx; mdos diff --check && ({change})"))
            .exits(0);
        assert_eq!(root.mdos("diff --check").code, Some(1), "{change}");
    }
    commit(&root).mdos("diff --check").exits(0);
    root.mdos("diff --check HEAD~1").exits(1);
    root.shell("git branch ahead; git checkout -q HEAD~1; mdos diff --json ahead... | grep -qF '\"losses\": []'; git checkout -q -").exits(0);
    commit(root.link("workspace/policies/far.md", "~/row")).mdos("diff").says("far.md` leads out of the repository");

    // The vault is a repository of its own, inside the root's.
    let root = Root::new();
    commit(root.write(".gitignore", "workspace\n"))
        .shell("cd workspace; git init -q; git add -A; git commit -qm vault")
        .exits(0);
    root.mdos("diff --check").exits(0).says("Nothing gains or loses");
    root.write(POLICY, format!("{row}{USUAL_ROWS}")).mdos("diff --check").exits(1);
}

#[test]
fn a_broken_file_is_named_and_a_name_stays_text() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    commit(&root).job("a", "shedule: x", "true").job("<b>|@c\u{202e}", "outputs: [out/c]", "echo \u{1b}[2J");
    let said = root.mdos("diff").exits(0).says("This cannot be used: intents/a.md:3: unknown key `shedule`");
    assert!(
        said.stdout.contains("| `intents/<b>\\|@c\\u{202e}.md` |") && !said.stdout.contains(['\u{1b}', '\u{202e}']),
        "{}",
        said.stdout
    );
    root.write(POLICY, "| oops |").mdos("diff --check").exits(0).says("Now the policy denies everything");
}
