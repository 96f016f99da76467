use super::{says, talking};
use crate::harness::{Root, WRITES_HOME, lacks_namespaces};
use crate::mock::{Answer, Mock};

const ROWS: &str = "allow todo.md run lamp; allow agent:default input todo.md; allow ** inferred **";

fn riddle(answers: impl Into<Vec<Answer>>) -> (Root, Mock) {
    let (root, mock) = talking(answers, ROWS);
    root.job(
        "lamp",
        &format!("params: {{room: string}}\n{WRITES_HOME}"),
        "echo $MDOS_PARAM_ROOM >> $MDOS_USER_HOME/lit",
    );
    root.manual("other").write("workspace/todo.md", "- [ ] It is dark in the hall #mdos\n");
    root.cycle().exits(1);
    assert!(mock.heard().is_empty(), "the root has not opted in");
    root.write("mdos.yaml", root.read("mdos.yaml") + "resolve_items: true\n");
    (root, mock)
}

#[test]
fn what_a_model_chooses_awaits_approval_and_is_asked_once() {
    if lacks_namespaces() {
        return;
    }
    let (root, mock) = riddle([says(r#"{"intent": "lamp", "params": {"room": "hall"}}"#)]);
    root.write("workspace/archive.md", root.read("workspace/todo.md")).mdos("run-once --dry-run");
    assert!(mock.heard().is_empty());
    root.cycle().exits(1).says("no policy row allows archive.md");
    root.remove("workspace/archive.md").cycle().exits(0);
    root.item_is(1, "awaiting_approval", "a model chose").remove(".mdos").cycle().exits(0);
    root.is_idle().mdos("approve todo.md:1").exits(0).says("hall");
    root.cycle().exits(0);
    assert!(root.read("~/lit") == "hall\n" && root.read("workspace/todo.md").starts_with("- [x]"));
    assert!(mock.heard().len() == 1 && !mock.heard()[0].body.contains("other"));
    root.is_idle();
}

#[test]
fn a_choice_that_does_not_fit_leaves_the_item_invalid() {
    if lacks_namespaces() {
        return;
    }
    for answer in [r#"{"intent": "other", "params": {}}"#, r#"{"intent": "lamp", "params": {}}"#, "No idea."] {
        let (root, mock) = riddle([says(answer)]);
        root.cycle();
        root.item_is(1, "invalid", "model").is_idle();
        assert!(mock.heard().len() == 1 && root.starts().is_empty());
    }
}

#[test]
fn a_model_that_fails_is_left_alone_and_a_denied_note_is_not_shown() {
    if lacks_namespaces() {
        return;
    }
    let (root, mock) = riddle([Answer::status(400, "{}")]);
    let calls = ["00:00", "00:04", "00:06", "00:15", "00:17"].map(|time| {
        root.at(&format!("2100-01-01T{time}"));
        root.events("user.message").len()
    });
    assert_eq!(calls, [1, 1, 2, 2, 3]);
    let heard = mock.heard().len();
    root.grant(&format!("{ROWS}; deny agent:* input todo.md")).at("2100-01-02T00:00");
    root.item_is(1, "invalid", "is not allowed to agent:default");
    assert_eq!(mock.heard().len(), heard);
}
