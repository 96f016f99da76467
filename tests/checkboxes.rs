//! Which checkboxes run, with what, and how often.

use crate::harness::{HEADER, Root, WRITES_HOME};

const NOTE: &str = "workspace/n.md";

#[test]
fn an_item_names_its_intent_and_typed_parameters() {
    let root = Root::new();
    root.callable("digest", "params: {to: {type: string}, max_items: {type: integer, default: 5}}");
    let note = "- [ ] a [run:: digest] [to:: $(id) 'x' [y]] [project:: p]\n\
            - [ ] b (Run:: [[Digest]]) [TO:: b] [max items:: 07] [mood:: ok]\n";
    root.write(NOTE, note).mdos("run-once --dry-run").says("n.md:2");
    root.at("2100-01-04T09:00").exits(0).says("n.md:1");
    assert_eq!(root.read("~/digest"), "MAX_ITEMS=5 TO=$(id) 'x' [y]\nMAX_ITEMS=7 TO=b\n");
    assert_eq!(root.is_idle().read(NOTE), note.replace("[ ]", "[x]").replace('\n', " ✅ 2100-01-04\n"));
    root.mdos("replay --check").exits(0);
}

#[test]
fn each_mistake_in_an_item_is_named_once_and_stops_no_other() {
    let root = Root::new();
    root.callable("a", "params: {count: {type: integer, default: 1}}\nhandles: ['Send {what}', Ping]");
    root.callable("b", "handles: 'Send {what} now'").callable("c", "params: {to: string}").intent(
        "d",
        "shedule: x",
        "",
    );
    let lines = [
        ("[run:: aa]", "did you mean `a`"),
        ("[run:: d]", "is invalid"),
        ("[run:: a] [count:: many]", "not of type integer"),
        ("[run:: a] [cuont:: 2]", "did you mean `count`"),
        ("[run:: a] [deu:: 2100-01-01]", "did you mean `due`"),
        ("[run:: a] due:: 2100-01-01", "not written as a field"),
        ("[run:: a] [count:: 3", "never closed"),
        ("[run:: a] 📅 tomorrow", "no value"),
        ("[run:: a] 📅 2020-01-01 📅 2100-01-01", "given twice"),
        ("[run:: a] 🔁 every other week 📅 2020-01-02", "not understood"),
        ("[run:: a] 🔁 every Monday & Friday 📅 2020-01-03", "not understood"),
        ("[run:: a] 🔁 every February on the 30th 📅 2020-01-04", "no later day"),
        ("[run:: a] [count:: 4] 🔁 every day", "no date"),
        ("[run:: a] 🔁 every day when done ⏳ 2020-01-05 📅 2020-02-01", "every time"),
        ("[run:: c]", "add `[to:: …]`"),
        ("Dance #mdos", "`Send {what}` (a), `Ping` (a), `Send {what} now` (b)"),
        ("Send it now #mdos", "each of `a`, `b`"),
        ("one [run:: c] [to:: x]", "n.md:19 asks for the same"),
        ("two [run:: c] [to:: x]", "n.md:18 asks for the same"),
    ];
    let note: String = lines.iter().map(|(line, _)| format!("- [ ] {line}\n")).collect();
    root.write(NOTE, format!("{note}- [ ] [run:: c] [to:: y]\n- [ ] [run: a]\n"))
        .cycle()
        .exits(1)
        .says("n.md:18: ")
        .says("n.md:19: ");
    for (index, (_, reason)) in lines.iter().enumerate() {
        root.item_is(index + 1, "invalid", reason);
    }
    root.mdos("check").exits(1).says("this checkbox does not run");
    assert_eq!(root.write(NOTE, format!("new line\n\n{}", root.read(NOTE))).is_idle().starts(), "c");
    assert!(root.read("reports/README.md").contains("not understood"));
}

#[test]
fn a_phrase_calls_the_intent_that_handles_it() {
    let root = Root::new();
    root.callable("a", "handles: ['Archive {url}', 'Archive {url} to {folder}', Café]");
    let note = "- [ ] #task ARCHIVE\u{a0} https://example.org/a#b?c=(d) #mdos #later ⏫\n\
            - [ ] #MDOS Archive x to My  Box\n- [ ] cafe\u{301} #mdos.\n";
    root.write(NOTE, note).cycle().exits(0);
    assert_eq!(root.is_idle().read("~/a"), "URL=https://example.org/a#b?c=(d)\nFOLDER=My  Box URL=x\n\n");
}

#[test]
fn a_note_needs_a_run_row_and_lends_nothing() {
    let root = Root::new();
    root.callable("a", "").job("b", "when: manual\noutputs: elsewhere", "echo > elsewhere").policy("");
    root.write(NOTE, "- [ ] [run:: a]\n- [ ] [run:: b]\n").cycle().exits(1).says("| allow | `n.md` | run | `a` |");
    root.write(NOTE, "\n- [ ] [run:: a]\n- [ ] [run:: b]\n").is_idle().item_is(2, "denied", "run `a`");
    root.write(
        "workspace/policies/n.md",
        format!("{HEADER}| allow | n.md | run | `*` |\n| allow | n.md | output | `**` |\n"),
    );
    root.cycle().exits(1);
    assert_eq!(root.item_is(3, "denied", "output `elsewhere`").starts(), "a");
    root.write(NOTE, "").cycle().exits(0);
    root.mdos("status --check").exits(0);
}

#[test]
fn an_item_waits_for_its_day_its_time_and_what_it_depends_on() {
    let root = Root::new();
    root.write("mdos.yaml", "timezone: Asia/Tokyo").callable("a", "params: {n: string}");
    let lines = [
        "⏳ 2100-01-05 📅 2100-01-09",
        "📅 2100-01-05 🛫 2100-01-06",
        "📅 2100-01-05 [at:: 2:30 pm]",
        "⛔ first 🆔 second",
        "⛔ second",
    ];
    let note: String =
        lines.iter().zip(1..).map(|(fields, n)| format!("- [ ] [run:: a] [n:: {n}] {fields}\n")).collect();
    root.write(NOTE, note + "- [>] [run:: a] [n:: 6]\n").write("workspace/m.md", "- [ ] 🆔 first\n");
    let ran_by = |time| (root.at(time).exits(0), root.shell("touch ~/a; cut -d= -f2 ~/a | xargs").stdout).1;
    assert_eq!(ran_by("2100-01-04T14:59"), "\n");
    assert_eq!(
        root.item_is(4, "waiting", "m.md:1").item_is(6, "idle", "`>`").item(3)["next_run"],
        "2100-01-05T05:30:00Z"
    );
    assert_eq!(ran_by("2100-01-04T15:00"), "1\n");
    assert_eq!(ran_by("2100-01-05T05:30"), "1 3\n");
    root.write("workspace/m.md", "- [-] 🆔 first\n");
    assert_eq!(ran_by("2100-01-05T05:31"), "1 3 4 5\n");
    assert_eq!(ran_by("2100-01-05T15:00"), "1 3 4 5 2\n");
}

#[test]
fn urgent_items_go_first_and_once_per_holds_among_them() {
    let root = Root::new();
    root.callable("a", "params: {n: string}\nonce_per: n").write("workspace/m.md", "- [ ] [run:: a] [n:: 2] 🔽\n");
    root.write(NOTE, "- [ ] [run:: a] [n:: 3] ⏬\n- [ ] [run:: a] [n:: 2]\n- [ ] [run:: a] [n:: 1] 🔼\n")
        .cycle()
        .exits(0)
        .says("once_per");
    assert_eq!(root.is_idle().read("~/a"), "N=1\nN=2\nN=3\n");
}

#[test]
fn a_line_that_is_open_again_is_held_and_a_new_one_runs() {
    let root = Root::new();
    let line = "- [ ] Send [run:: a]\n";
    root.callable("a", "").write(NOTE, line).cycle().exits(0);
    let ticked = root.read(NOTE);
    root.write(NOTE, line.replace("Send", "Post")).cycle().exits(0).says("its box is empty again");
    assert!(root.is_idle().item_is(1, "awaiting_approval", "its box is empty again").read(NOTE).contains("[ ]"));
    root.write(NOTE, format!("{ticked}{line}")).write("workspace/m.md", line).cycle().exits(0);
    assert_eq!((root.starts(), root.read(NOTE)), ("a a a".into(), ticked.repeat(2)));
    root.write(NOTE, format!("{ticked}{line}")).cycle().exits(0).says("its box is empty again");
    root.mdos("run n.md:2").exits(0);
    assert_eq!((root.is_idle().starts(), root.read(NOTE)), ("a a a a".into(), ticked.repeat(2)));
}

#[test]
fn an_item_that_always_fails_backs_off_and_then_rests() {
    let root = Root::new();
    let line = "- [ ] Try [run:: a] 📅 2020-01-01\n";
    root.callable("a", "")
        .job("a", "when: manual\noutputs: out/a\nbudget: {attempts: 3}", "echo done")
        .write(NOTE, line);
    let exits: Vec<_> =
        (0..100).map(|n| root.at(&format!("2100-01-01T{:02}:{:02}", n / 60, n % 60)).code.unwrap()).collect();
    assert_eq!((root.starts(), exits.iter().sum::<i32>(), root.read(NOTE)), ("a a a".into(), 3, line.into()));
    root.item_is(1, "unverified", "out/a").mdos("explain n.md:1").says("cause: checkbox n.md:1");
    root.write(NOTE, line.replace("[ ]", "[-]")).cycle().exits(0);
    root.mdos("status --check").exits(0);
    root.write(NOTE, line).at("2100-01-02T00:00").exits(1);
    root.job("a", "when: manual\noutputs: out/a", "echo > out/a").at("2100-01-02T00:00").exits(0);
    assert!(root.read(NOTE).contains("[x]"));
}

#[test]
fn a_write_that_failed_is_not_repeated_by_an_edit_or_a_move() {
    let root = Root::new();
    root.callable("a", "").job("a", &format!("when: manual\n{WRITES_HOME}"), r#"test -e "$MDOS_USER_HOME/go""#);
    root.write(NOTE, "- [ ] Pay [run:: a]\n").cycle().exits(1);
    let operation =
        root.write("~/go", "").write(NOTE, "- [ ] Pay now [run:: a]\n").is_idle().item(1)["operation"].clone();
    root.shell("mv workspace/n.md workspace/m.md; mdos run-once").exits(0).says("may have done part of its work");
    assert_eq!(root.is_idle().starts(), "a");
    root.mdos(&format!("run {}", operation.as_str().unwrap())).exits(0);
    assert!(root.is_idle().read("workspace/m.md").contains("[x]"));
}

#[test]
fn phantoms_never_run() {
    let root = Root::new();
    let line = "- [ ] [run:: a]\n";
    root.callable("a", "").write("mdos.yaml", "workspace: .").link("policies", "workspace/policies");
    for name in [".trash/a.md", "Templates/a.md", "reports/mine.md", "node_modules/x/a.md", "a.txt"] {
        root.write(name, line);
    }
    root.write(
        "n.md",
        format!("```\n{line}```\n%%\n{line}%%\n<!--\n{line}-->\n- [ ] %% [run:: a] %% <!-- #mdos -->\n"),
    )
    .cycle()
    .exits(0);
    root.write(".obsidian/templates.json", r#"{"folder": "My Forms/"}"#)
        .write(".obsidian/daily-notes.json", r#"{"folder": "d", "template": "d/Form"}"#);
    root.write(".obsidian/plugins/templater-obsidian/data.json", r#"{"templates_folder": "Templates"}"#);
    root.write("My Forms/a.md", line).write("d/Form.md", line).is_idle();
    root.write("a.sync-conflict-20260102-030405-ABCDEFG.md", line).write("a (conflicted copy).md", line);
    root.write("merge.md", format!("<<<<<<< HEAD\n{line}=======\n>>>>>>> other\n"));
    root.cycle().exits(1).says("sync-conflict").says("(conflicted copy)").says("conflict markers");
    root.write(".obsidian/templates.json", "{").cycle().exits(1).says("no checkbox runs");
    assert_eq!(root.starts(), "");
    root.write(".obsidian/templates.json", r#"{"folder": "My Forms"}"#).write("d/today.md", line).cycle();
    assert_eq!(root.starts(), "a");
}

#[test]
fn an_item_that_a_job_wrote_is_a_proposal_wherever_it_goes() {
    let root = Root::new();
    root.callable("a", "params: {to: string}")
        .write("workspace/out/n.md", "- [ ] mine [run:: a] [to:: me] 📅 2100-01-01\n");
    let script = "printf -- '- [ ] theirs [run:: a] [to:: them]\\n' > out/n.md; cp out/n.md out/new.md";
    root.job("w", "outputs: [{path: out/n.md, mode: append}, out/new.md]", script)
        .cycle()
        .exits(0)
        .says("`w` wrote this item");
    root.shell("cd workspace; sed -i 's/theirs/edited/; 1i # Title' out/n.md; mv out/new.md moved.md").exits(0);
    root.at("2100-01-01T00:00").exits(0).says("moved.md:1");
    assert_eq!(root.is_idle().read("~/a"), "TO=me\n");

    root.write("workspace/out/m.md", "# A\n# B\n```\n- [ ] an example [run:: a] [to:: all]\n```\n");
    root.job("x", "outputs: {path: out/m.md, mode: append, under: A}", "printf '\\140\\140\\140' > out/m.md")
        .cycle()
        .says("would bring a checkbox out");
    assert_eq!(root.read("~/a"), "TO=me\n");
}

#[test]
fn a_job_cannot_write_to_a_note_that_is_linked_in() {
    let root = Root::new();
    root.write("~/n.md", "")
        .link(NOTE, "~/n.md")
        .job("a", WRITES_HOME, "true")
        .cycle()
        .exits(1)
        .says("reaches the workspace");
}

#[test]
fn an_item_that_may_not_be_what_it_seems_is_reported() {
    for (note, cause) in [
        ("a %% b\n\n- [ ] [run:: a]\n\nc %%", "meant to hide"),
        ("- [x] 🆔 p\n- [ ] 🆔 q\n- [ ] [run:: a] ⛔ p q", "comma"),
        ("- [ ] ~~x [run:: a]~~", "struck out"),
        ("- [ ] [run:: a] ⏰ 2100-01-01 10:00", "not read"),
        ("100%% sure\n%%\n- [ ] [run:: a]\n%%", "meant to hide"),
        ("- [ ] [run:: a]\n  [due:: 2100-01-01]", "next line"),
        ("-\u{a0}[ ] [run:: a]", "no-break space"),
        (&"- [ ] [run:: a]".chars().flat_map(|c| [c, '\0']).collect::<String>(), "not UTF-8"),
    ] {
        let root = Root::new();
        root.callable("a", "").write(NOTE, note).cycle().exits(1).says(cause);
        assert_eq!(root.starts(), "");
    }
}

#[test]
fn items_that_wait_for_each_other_are_an_error() {
    let root = Root::new();
    root.callable("a", "")
        .write(NOTE, "- [ ] 🆔 p ⛔ q\n- [ ] 🆔 q ⛔ r\n- [ ] 🆔 r\n- [ ] [run:: a] ⛔ p\n")
        .mdos("check")
        .exits(0);
    root.write(NOTE, root.read(NOTE).replace("🆔 r", "🆔 r ⛔ q")).mdos("check").exits(1).says("wait for each other");
}
