use crate::harness::Root;

fn notes() -> Root {
    let root = Root::new();
    root.write("workspace/notes/a.md", "\u{feff}---\r\ntitle: <A> & co\r\n---\r\nFirst\r\n");
    root.write("workspace/notes/deep/b.md", "Second\n")
        .write("workspace/data.json", r#"{"rows": [{"n": 1}, {"n": 2}]}"#);
    root
}

#[test]
fn it_copies_a_file_and_a_tree_and_gives_the_same_bytes_again() {
    let root = notes();
    root.intent("one", "connector: files\nwith: {action: copy}\ninputs: data.json\noutputs: out/${date}.json", "");
    root.intent("all", "connector: Files\nwith: {action: copy, base: notes}\ninputs: notes/\noutputs: out/all/", "");
    root.at("2100-01-04T08:00").exits(0);
    assert_eq!(root.read("workspace/out/2100-01-04.json"), root.read("workspace/data.json"));
    assert_eq!(root.snapshot("workspace/out/all"), root.snapshot("workspace/notes"));
    assert_eq!(root.last("operation.started")["effect"], "none");
    assert_eq!(root.last("operation.committed")["artifacts"][0]["basis"], "observed");
    let reruns = root.mdos("replay --rerun --json").exits(0).json();
    assert_eq!([&reruns["reruns"][0]["result"], &reruns["reruns"][1]["result"]], ["same", "same"]);
}

#[test]
fn it_joins_in_the_order_of_the_inputs() {
    let root = notes();
    root.simple("middle").write("workspace/z.txt", "top\n").write("workspace/0.txt", "end\n");
    let inputs = "[z.txt, {from: middle}, 'notes/deep/*.md', 0.txt]";
    root.intent(
        "a",
        &format!("connector: files\nwith: {{action: concat, separator: \"--\\n\"}}\ninputs: {inputs}\noutputs: out/a"),
        "",
    );
    root.cycle().exits(0);
    assert_eq!(root.read("workspace/out/a"), "top\n--\nmiddle\n--\nSecond\n--\nend\n");
}

#[test]
fn it_renders_json_and_notes_and_their_text_stays_text() {
    let root = notes();
    root.write(
        "workspace/page.j2",
        "{% for note in inputs if note.path is endingwith '.md' %}\n\
        {{ note.data.title | default(note.name) }}: {{ note.body }}{% endfor %}\n\
        {{ files['data.json'].data.rows | map(attribute='n') | sum }} {{ params.who }} {% include 'foot.txt' %}",
    );
    let keys = "connector: files\nwith: {template: page.j2}\nparams: {who: string, end: string}\n\
        inputs: ['notes/**', data.json, foot.txt]\noutputs: out/page.${params.end}";
    root.write("workspace/foot.txt", "{{ date | length }}\n").intent("a", keys, "");
    root.mdos("run a who={{7*7}}<b> end=md").exits(0);
    assert_eq!(root.read("workspace/out/page.md"), "<A> & co: First\nb: Second\n3 {{7*7}}<b> 10\n");
    root.mdos("run a who=<b> end=html").exits(0);
    assert_eq!(root.read("workspace/out/page.html"), "&lt;A&gt; &amp; co: First\nb: Second\n3 &lt;b&gt; 10\n");
}

#[test]
fn a_mistake_is_named_and_not_tried_again() {
    for (with, inputs, output, state, reason) in [
        ("{text: \"a\\n{{ input.data.rowz }}\"}", "data.json", "a", "failed", "with.text:2"),
        ("{text: '{% include \"../mdos.yaml\" %}'}", "data.json", "a", "failed", "not found"),
        ("{text: '{\"a\": \"{{ input.text }}\"}'}", "data.json", "a.json", "failed", "tojson"),
        ("{text: x}", "bad.json", "a", "failed", "bad.json:2"),
        ("{action: copy}", "notes/", "a", "failed", "end the output with `/`"),
        ("{action: concat}", "'none/*'", "a", "failed", "no file matches"),
        ("{template: gone.j2}", "data.json", "a", "waiting", "`gone.j2` is not there"),
        ("{acton: copy}", "data.json", "a", "invalid", "did you mean `action`?"),
        ("{action: copy, separator: x}", "data.json", "a", "invalid", "is for `concat`"),
        ("{action: concat, separator: '${secrets.KEY}'}", "data.json", "a", "invalid", "not filled in here"),
        ("{action: concat}", "data.json", "a/", "invalid", "writes one file"),
        ("", "data.json", "a", "invalid", "needs an action"),
    ] {
        let root = notes();
        let keys =
            format!("connector: files\nwith: {with}\ninputs: {inputs}\noutputs: out/{output}\nbudget: {{attempts: 3}}");
        root.write("workspace/bad.json", "{\n]").intent("a", &keys, "").cycle();
        assert!(!root.is("a", state, reason).has("workspace/out"));
    }
}

#[test]
fn it_is_gated_like_any_other_and_takes_no_code_from_the_intent() {
    let root = notes();
    let keys = "connector: files\nwith: {template: notes/a.md}\nenv: {LD_PRELOAD: /no/such.so}\noutputs: out/a";
    root.policy("| deny | `**` | input | `notes/a.md` |")
        .intent("a", keys, "")
        .cycle()
        .exits(1)
        .says("`notes/a.md` is denied");
    root.policy("| deny | `**` | connector | `files` |").cycle().exits(1).says("connector `files` is denied");
    root.policy("").cycle().exits(0);
    assert_eq!(root.last("operation.committed").get("log"), None, "the loader saw the variable");
    assert!(root.last("operation.started")["enforced"]["landlock_abi"].as_u64() > Some(0));
}
