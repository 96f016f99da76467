//! `[[links]]` as inputs, and the links to a file that moves.

use super::vault;

#[test]
fn a_link_is_an_input_wherever_its_note_is() {
    for inputs in
        ["['[[Reading list]]']", "[[Reading list]]", "['[[reading list|books]]']", "['[[deep/Reading list#To read]]']"]
    {
        let root = vault();
        root.note("very/deep/Reading list.md", "books\n");
        root.job("copy", &format!("inputs: {inputs}\noutputs: out/copy"), r#"cp "$MDOS_INPUT_1" out/copy"#)
            .cycle()
            .exits(0);
        root.holds("out/copy", "books\n");
    }
}

#[test]
fn a_link_to_no_note_waits_and_one_to_two_is_refused() {
    let root = vault();
    root.job("copy", "inputs: ['[[List]]']\noutputs: out/copy", r#"cp "$MDOS_INPUT_1" out/copy"#).cycle();
    root.is("copy", "waiting", "List");
    root.note("a/List.md", "a\n").note("b/List.md", "b\n").cycle().exits(1).says("could be `a/List.md` or `b/List.md`");
    root.remove("workspace/a").cycle().exits(0);
    root.holds("out/copy", "b\n");
}

#[test]
fn a_move_mends_the_links_that_it_may_and_reports_the_others() {
    let root = vault();
    let links = |name: &str, address: &str| {
        format!("[[{name}]] ![[{name}#Top|shown]] [text]({address}) `[[Old plan]]` [[Old plans]]\n")
    };
    root.note("n/Old plan.md", "plan\n").note("n/index.md", &links("Old plan", "Old%20plan.md"));
    root.note("other.md", "[[old plan]]\n");
    let ran = root.job("rename", "edits: [n/]", "mv 'n/Old plan.md' 'n/New plan.md'").cycle().exits(0);
    ran.says("updated 3 links").says("broke 1 link").says("other.md");
    root.holds("n/index.md", &links("New plan", "New%20plan.md")).holds("other.md", "[[old plan]]\n");
    root.mdos("undo rename").exits(0);
    root.holds("n/index.md", &links("Old plan", "Old%20plan.md"));
}

#[test]
fn a_move_to_another_folder_changes_only_the_links_that_have_a_path() {
    let root = vault();
    root.note("n/a.md", "![](pic.png) [[b]]\n").note("n/pic.png", "").note("x/pic.png", "");
    root.note("n/b.md", "[[a]] [[n/a]]\n");
    root.job("file", "edits: [n/, done/]", "mv n/a.md done/a.md").cycle().exits(0);
    root.holds("n/b.md", "[[a]] [[done/a]]\n").holds("done/a.md", "![](../n/pic.png) [[b]]\n");
}

#[test]
fn links_to_a_deleted_note_are_reported() {
    let root = vault();
    root.note("n/a.md", "a\n").note("n/b.md", "b\n").note("n/index.md", "[[a]] [[b]]\n");
    root.job("merge", "edits: [n/]", "mv n/a.md n/b.md").cycle().exits(0).says("broke 1 link: `a` in n/index.md");
}

#[test]
fn links_follow_an_item_to_the_name_that_it_really_gets() {
    let root = vault();
    root.note("in/a.md", "new\n").note("done/b.md", "other\n").note("index.md", "[[a]]\n");
    root.job("file", "each: 'in/*'\nedits: [index.md]", r#"echo done/b.md > "$MDOS_MOVE_TO""#).cycle().exits(0);
    let link = root.read("workspace/index.md");
    root.holds(&format!("done/{}.md", link.trim().trim_matches(['[', ']'])), "new\n").holds("done/b.md", "other\n");
}

#[test]
fn hundreds_of_notes_that_are_renamed_and_edited_at_once_keep_their_links() {
    let root = vault();
    let links = |name: &str| (0..520).map(|number| format!("[[{name}{number}]]\n")).collect::<String>();
    for number in 0..520 {
        root.write(&format!("workspace/n/a{number}.md"), format!("## Template\nText {number}\n"));
    }
    let script = r#"cd n; for f in a*.md; do { echo tag; cat $f; } > b${f#a}; done; rm a*.md"#;
    root.note("n/index.md", &links("a")).job("rename", "approval: result\nedits: [n/]", script).cycle();
    let held = &root.events("operation.result_held")[0]["payload"]["commit"];
    assert_eq!(held["links"], serde_json::json!({"mended": 520, "broken_count": 0, "broken": []}));
    assert!(root.keeps(links("b")));
}

#[test]
fn an_intent_in_which_only_a_link_was_mended_is_no_proposal() {
    let root = vault();
    let body = format!("See [[a]].\n{}", crate::harness::block("sh run", "true"));
    root.note("n/a.md", "a\n").intent("other", "when: manual\nverify: exit-code", &body);
    root.job("rename", "edits: [n/, intents/other.md]", "mv n/a.md n/b.md").cycle().says("updated 1 link");
    root.mdos("run other").exits(0).says("done");
}
