//! Reading checkboxes, and `mdos agenda`.

use serde_json::{Value, json};

use crate::harness::{Root, corpus};

fn listed(root: &Root, arguments: &str) -> Vec<Value> {
    root.mdos(&format!("agenda --json {arguments}")).exits(0).json()["items"].as_array().unwrap().clone()
}

fn texts(root: &Root, arguments: &str) -> String {
    listed(root, arguments).iter().map(|item| item["text"].as_str().unwrap()).collect::<Vec<_>>().join(", ")
}

fn only(line: &str) -> Value {
    listed(Root::new().write("workspace/a.md", format!("- [ ] {line}\n")), "--all").remove(0)
}

#[test]
fn the_checkboxes_are_those_that_obsidian_finds() {
    let Some(notes) = corpus("obsidian-checkboxes.json") else { return };
    let root = Root::new();
    for note in &notes {
        root.write(&format!("workspace/{}", note["name"].as_str().unwrap()), note["text"].as_str().unwrap());
    }
    let items = listed(&root, "--all");
    for note in &notes {
        let found = items.iter().filter(|item| item["source"] == note["name"]);
        let mut found: Vec<_> = found.map(|item| json!({"line": item["line"], "status": item["status"]})).collect();
        found.sort_by_key(|item| item["line"].as_u64());
        assert_eq!(json!(found), note["checkboxes"], "{}", note["name"]);
    }
}

#[test]
fn only_what_is_shown_as_a_checkbox_is_an_item() {
    let notes = [
        "- [ ] yes\n* [x] yes\n+ [?] yes\n\n7) [é] yes\n\t1. [ ] yes\n- - [ ] yes\n-\t[\u{a0}]\u{a0}yes",
        "> [!todo] title\n> 2. [ ] yes\n> > - [ ] yes\n\n[ ] no\n- [] no\n- [ ]no\n- [no] no\n-[ ] no\n- [x](no)\n- \\[ ] no",
        "```\n- [ ] no\n```\n~~~md\n- [ ] no\n~~~\n\n    - [ ] no\n\n- a\n  ```\n  - [ ] no\n  ```\n> ```\n> - [ ] no\n\n- [ ] yes",
        "%%\n- [ ] no\n%%\n- [ ] yes %% no %%\n- [ ] yes %% no\n- [ ] no\n%%\n<!--\n\n- [ ] no\n-->\ntext <!--\n- [ ] no\n-->",
        "`%%`\n- [ ] yes\n```\n%%\n```\n- [ ] yes\n%%\n```\n%%\n- [ ] yes\n\n100%% sure\n- [ ] yes",
        "---\nlist:\n- [ ] no\n---\n- [ ] yes\n\n$$\n- [ ] no\n$$\n\n<pre>\n\n- [ ] no\n</pre>\n\n%%\n- [ ] no",
        "- [ ] yes %% see `ls`’s output %%\n\n100%% sure\n\n%%\n- [ ] no\n%%\n\nan arrow <!--\n\n- [ ] yes\n\nA --> B",
        "\n---\n- [ ] yes\n---\r- [ ] yes\r\n- [ ] yes\r",
    ];
    for note in notes {
        let expected = vec!["yes"; note.matches("yes").count()].join(", ");
        assert_eq!(texts(Root::new().write("workspace/a.md", note), "--all"), expected, "{note}");
    }
}

#[test]
fn fields_are_read_anywhere_and_in_either_form() {
    let lines = [
        "Pay #home ⏫ 🛫 2027-01-01 ⏳ 2027-01-02 📅 2027-01-04 🆔 rent ⛔ a,b 🔁 every month 🏁 keep ➕ 2026-12-01 ^id",
        "📆\u{a0}2027-01-04 Pay ⌛\u{fe0f} 2027-01-02 #home 🛫2027-01-01 ⛔\u{fe0f} a, b 🆔 rent ⏫\u{fe0f}",
        "🗓\u{fe0f} [[2027-01-04]] Pay #home ⏳ 2 Jan 2027 🛫 January 1st, 2027 ⛔ a ⛔ b 🆔\u{a0}rent ⏫",
        "[Due date:: 2027/1/4] Pay (**scheduled**::2027-01-02), #home  [start:: [[2027-01-01]]] \
            [priority:: High] [id:: rent] [dependsOn:: a, b]",
    ];
    let expected = json!({
        "source": "a.md", "line": 1, "status": " ", "text": "Pay #home", "due": "2027-01-04", "scheduled": "2027-01-02",
        "start": "2027-01-01", "priority": "high", "id": "rent", "depends_on": ["a", "b"], "tags": ["home"],
        "runnable": false, "error": null,
    });
    for (line, item) in lines.map(|line| (line, only(line))) {
        expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(item[key], *value, "{key} of {line}"));
    }
    for prose in [
        "📅 Plan the week ✅",
        "✅ 10.0.1 shipped ❌ 1, 2, 3",
        "`📅 2027-01-04`",
        "[[📅 2027-01-04]]",
        "\\[due:: 2027-01-04]",
        "use (std::fs) 🔁 again",
    ] {
        let item = only(prose);
        assert_eq!((&item["text"], &item["due"], &item["error"]), (&json!(prose), &Value::Null, &Value::Null));
    }
}

#[test]
fn an_impossible_date_is_an_error() {
    for (field, cause) in [
        ("📅 2027-02-30", "no such day"),
        ("[scheduled:: 2027-13-01]", "no such day"),
        ("🛫 2027-01 5 things", "not a whole date"),
        ("📅 2027-01-04T09:00+09:00", "no offset"),
        ("📅 01/02/2027", "could be 2027-02-01 or 2027-01-02"),
        ("📅 2027-01-045", "no such day"),
        ("📅 2027-01-04 [at:: 25:00]", "no such time"),
    ] {
        let root = Root::new();
        root.callable("a", "").write("workspace/n.md", format!("- [ ] Plain {field}\n- [ ] Live [run:: a] {field}\n"));
        assert!(listed(&root, "--all").iter().all(|item| item["error"].as_str().unwrap().contains(cause)), "{field}");
        root.mdos("check").exits(1).says("n.md:1").says("n.md:2");
        root.at("2100-01-01T12:00").exits(1).says("n.md:2");
        assert_eq!(root.item_is(2, "invalid", cause).starts(), "");
    }
}

#[test]
fn the_agenda_goes_by_day_then_priority_and_can_be_filtered() {
    let root = Root::new();
    root.write("mdos.yaml", "timezone: Pacific/Auckland").callable("a", "project: Home");
    root.write(
        "workspace/work/n.md",
        "---\nproject: '[[Atlas]]'\n---\n- [ ] someday #x/y\n- [ ] later 📅 2027-01-06\n- [x] closed\n- [-] closed",
    );
    root.write(
        "workspace/my notes.md",
        "- [ ] today ⏳ 2027-01-05 [run:: a]\n- [/] old 📅 2027-01-01 #xy\n\
            - [ ] urgent 🔺 📅 2027-01-04 [project:: atlas]",
    );
    let now = "--now 2027-01-04T12:00:00Z";
    assert_eq!(texts(&root, now), "urgent, old #xy, today, later, someday #x/y");
    assert_eq!(texts(&root, &format!("{now} --project atlas")), "urgent, later, someday #x/y");
    assert_eq!(texts(&root, "--project home"), "today");
    assert_eq!(texts(&root, "--tag #X"), "someday #x/y");
    assert_eq!(texts(&root, "--path workspace/work --all"), "later, someday #x/y, closed, closed");
    assert_eq!(texts(&root, "--path my*.md --tag xy"), "old #xy");
    let markdown = root.mdos(&format!("agenda {now}")).stdout;
    let start =
        "# Agenda for 2027-01-05\n\n## Overdue\n\n- [ ] urgent (due 2027-01-04, highest priority, my notes.md:3)\n";
    assert!(
        markdown.starts_with(start) && markdown.contains("## Today\n\n- [ ] today (scheduled 2027-01-05, runs a,"),
        "{markdown}"
    );
}

#[test]
fn an_agenda_that_is_saved_into_the_vault_runs_nothing() {
    let root = Root::new();
    let note = "- [ ] Go %% \u{1b}[2J #mdos\n- [ ] [run:: nobody]\n- [ ] [ru[x:: 1]n:: a]\n- [ ] [run:: a]\n";
    root.callable("a", "handles: ['Go {x}']").write("workspace/n.md", note);
    root.shell("mdos agenda > ~/today.md; mv ~/today.md workspace/n.md").exits(0);
    assert!(listed(&root, "--all").len() == 4 && !root.read("workspace/n.md").contains('\u{1b}'));
    assert_eq!(root.cycle().exits(0).stdout, "");
}

#[test]
fn a_vault_that_asks_for_nothing_is_never_written_to() {
    let root = Root::new();
    root.write("mdos.yaml", "workspace: ~/vault").write("~/vault/.obsidian/app.json", "{}");
    root.write(
        "~/vault/a.md",
        "- [ ] Pay 🔁 every week 📅 2020-01-03\n- [x] Done [run:: gone]\n- [ ] `[run:: a]` x#mdos #mdos2\n",
    );
    let listing = || root.shell("find ~/vault -printf '%p %i %C@\n'").stdout;
    let before = listing();
    root.is_idle()
        .shell("mdos status; mdos check; mdos agenda; mdos replay; timeout 1 mdos watch || test $? = 124")
        .exits(0);
    assert_eq!(listing(), before);
}

#[test]
fn loops_pipes_and_huge_or_vanishing_notes_stop_nothing() {
    let root = Root::new();
    root.callable("a", "").job("a", "when: manual\nverify: exit-code", "true");
    root.write("workspace/n.md", "- [ ] [run:: a]\n").write("~/shared/m.md", "- [ ] linked\n");
    root.link("workspace/loop", "workspace").link("workspace/up", "").link("workspace/self.md", "workspace/self.md");
    root.link("workspace/one", "~/shared").link("workspace/two", "~/shared").link("~/shared/back", "~/shared");
    root.link("workspace/alias.md", "workspace/n.md").link("workspace/dangling.md", "nowhere");
    root.write("workspace/deep.md", "> ".repeat(50_000) + &"- ".repeat(50_000) + "[x] " + &"[a:: [[ %%".repeat(20_000));
    root.shell("mkfifo workspace/pipe.md; truncate -s 5G workspace/huge.md").exits(0);
    root.cycle().exits(1).says("huge.md").says("the limit is");
    assert_eq!((root.starts(), texts(&root, "--path one --path two")), ("a".into(), "linked".into()));
    let churn = "cd workspace; rm huge.md deep.md; \
            (while [ -e n.md ]; do mkdir -p t/u; echo '- [ ] x' | tee t/{1..9}.md >t/u/v.md; rm -r t; done) &
        trap 'rm n.md; wait' EXIT; for i in {1..20}; do mdos run-once; done";
    assert_eq!(root.shell(churn).exits(0).stdout, "");
}
