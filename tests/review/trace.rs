use serde_json::{Value, json};

use super::rows;
use crate::built_in::llm::said;
use crate::harness::{Root, lacks_namespaces};
use crate::mock::Mock;
use crate::serve::Served;

fn trace(root: &Root, path: &str) -> Value {
    root.mdos(&format!("trace {path} --json")).exits(0).json()
}

fn intents(root: &Root, path: &str, side: &str) -> String {
    rows(&trace(root, path)[side], &["intent"]).join(" ")
}

fn copy(root: &Root, id: &str, from: &str) {
    root.job(id, &format!("when: manual\ninputs: [{from}]\noutputs: [out/{id}]"), &format!("cat {from} > out/{id}"));
}

fn run(root: &Root, ids: &str) {
    ids.split(' ').for_each(|id| drop(root.mdos(&format!("run {id}")).exits(0)));
}

#[test]
fn a_source_is_followed_through_a_model_and_an_approval_to_an_outside_effect() {
    if lacks_namespaces() {
        return;
    }
    let root = Root::new();
    let model = Mock::script([said("openai", "A summary.", "stop")]);
    root.write("mdos.yaml", format!("models: {{small: {{api: openai, url: '{}', model: m}}}}", model.url()));
    root.policy("| allow | `**` | network | `127.0.0.1` |")
        .write("workspace/prices.csv", "1")
        .write("workspace/other.md", "");
    copy(&root, "clean", "prices.csv");
    copy(&root, "apart", "other.md");
    root.intent(
        "sum",
        "connector: llm\nwith: {model: small}\ninputs: [{from: clean}]\noutputs: [out/sum.md]",
        "Sum it up.",
    );
    root.job("send", "inputs: [{from: sum}]\nneeds: {write: ['~/']}\nverify: exit-code", "true");
    run(&root, "clean apart");
    root.cycle().exits(0);
    root.mdos("approve send").exits(0);
    root.cycle().exits(0);

    let down = &trace(&root, "prices.csv")["downstream"];
    assert_eq!(
        rows(down, &["intent", "steps", "paths", "basis"]),
        [r#"clean 1 ["out/clean"] observed"#, r#"sum 2 ["out/sum.md"] inferred"#, "send 3 [] inferred"]
    );
    assert_eq!((&down[1]["models"], &down[1]["hosts"]), (&json!(["small"]), &json!([model.address.to_string()])));
    assert_eq!(down[2]["approval"], root.events("approval.granted")[0]["payload"]["request"]);
    let up = trace(&root, "workspace/out/sum.md");
    assert_eq!(
        (rows(&up["upstream"], &["intent"]).join(" "), &up["sources"]),
        ("sum clean".to_owned(), &json!(["prices.csv"]))
    );
    root.mdos("trace prices.csv").exits(0).says("approved by a person").says("send: write /");

    let page = Served::start(&root, "").get("/view/operations/sum/file?path=out/sum.md").is(200);
    assert!(!page.says("The lineage").says(">prices.csv<").says("1 run, acts outside").body.contains("other.md"));
}

#[test]
fn a_version_is_followed_and_not_a_name() {
    let root = Root::new();
    root.write("workspace/bad", "1").write("workspace/good", "2");
    copy(&root, "mid", "bad");
    copy(&root, "early", "out/mid");
    copy(&root, "late", "out/mid");
    run(&root, "mid early");
    copy(&root, "mid", "good");
    run(&root, "mid late");
    assert_eq!([intents(&root, "bad", "downstream"), intents(&root, "good", "downstream")], ["mid early", "mid late"]);
    assert_eq!(intents(&root, "out/mid", "downstream"), "early late");
    assert_eq!(trace(&root, "out/mid")["sources"], json!(["good"]));
    root.mdos("undo mid").exits(0);
    assert_eq!(trace(&root, "out/mid")["sources"], json!(["bad"]));
    root.write("workspace/out/early", "edited").mdos("accept out/early").exits(0);
    assert_eq!(trace(&root, "out/early")["sources"], json!(["bad"]));

    root.remove("workspace/bad").mdos("trace bad").exits(0).says("early");
    root.mdos("trace out/lat").exits(2).says("did you mean `out/late`?");
    root.write("workspace/unread", "").mdos("trace unread").exits(0).says("No job has read it.");
}

#[test]
fn a_link_and_a_folder_that_jobs_may_write_to_are_followed() {
    let root = Root::new();
    root.write("workspace/real.md", "").link("workspace/link.md", "workspace/real.md").write("~/shared/old", "");
    let shared = format!("'{}'", root.path("~/shared/copy").display());
    let keys = "when: manual\nneeds: {write: [~/shared]}";
    run(root.job("a", &format!("{keys}\ninputs: [link.md]\nverify: exit-code"), &format!("cp link.md {shared}")), "a");
    assert_eq!(intents(&root, "~/shared/copy", "upstream"), "a");
    run(root.job("b", &format!("{keys}\noutputs: [out/b]"), &format!("cp {shared} out/b")), "b");
    assert_eq!(intents(&root, "real.md", "downstream"), "a b");
    assert_eq!(intents(&root, "out/b", "upstream"), "b a");
}

#[test]
fn every_way_in_which_a_job_takes_from_a_file_is_followed() {
    let root = Root::new();
    root.policy("| allow | `**` | output | `**` |\n| allow | `**` | memory | `*` |\n| allow | `**` | run | `*` |\n| allow | `**` | read | `**` |");
    for number in 10..30 {
        root.write(&format!("workspace/many/{number}"), "");
    }
    root.drop_file("workspace/inbox/scan.txt", "text").write("~/data/seed", "");
    let job = |id: &str, keys: &str, script: &str| {
        root.job(id, &format!("when: manual\n{keys}"), script);
        run(&root, id);
    };
    root.job("file", "each: inbox/*\nmove_to: archive\noutputs: [out/text]", "echo > out/text").cycle().exits(0);
    job("append", "inputs: [out/text, 'many/*']\noutputs: [{path: log/day.md, mode: append}]", "echo one > log/day.md");
    job("again", "outputs: [{path: log/day.md, mode: append}]", "echo two > log/day.md");
    job("folder", "needs: {read: [log], write: [~/data]}\nverify: exit-code", "true");
    job(
        "outside",
        "needs: {read: [~/data/seed], memory: write}\nverify: exit-code",
        r#"echo 'A fact.' > "$MDOS_REMEMBER""#,
    );
    job("recall", "needs: {memory: read}\nedits: [todo.md]", "echo 'A line' > todo.md");
    job("last", "inputs: [todo.md]\noutputs: [out/last]", "touch out/last");

    for path in ["inbox/scan.txt", "archive/scan.txt"] {
        assert_eq!(intents(&root, path, "downstream"), "file append folder outside recall last", "{path}");
    }
    assert_eq!(intents(&root, "many/29", "downstream"), "append folder outside recall last");
    assert_eq!(intents(&root, "many", "downstream"), "append folder outside recall last");
    assert_eq!(intents(&root, "out/last", "upstream"), "last recall outside folder again append file");
    root.write("workspace/log/mine.md", "");
    assert_eq!(intents(&root, "log/mine.md", "downstream"), "folder outside recall last");
}
