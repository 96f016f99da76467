use crate::harness::{Root, block};

#[test]
fn exit_zero_without_evidence_is_unverified_and_changes_nothing() {
    let typed = |path: &str| {
        format!("outputs: {{path: {path}, schema: {{type: object, properties: {{n: {{type: integer}}}}}}}}")
    };
    let cases = [
        ("outputs: out/a".into(), "echo done", "did not write"),
        ("outputs: [out/a, out/b]".into(), "echo new > out/a", "`out/b`"),
        ("inputs: 'out/*'\noutputs: out/a".into(), "true", "did not write"),
        ("outputs: out/tree/".into(), "true", "nothing in"),
        ("outputs: out/a".into(), "mkdir out/a", "folder"),
        ("outputs: out/a".into(), "mkfifo out/a", "regular file"),
        ("outputs: out/a".into(), "ln -s /etc/passwd out/a", "link"),
        ("outputs: out/a".into(), "echo > b; ln b out/a", "link"),
        ("outputs: out/passwd".into(), "rmdir out; ln -s /etc out", "link"),
        ("outputs: out/tree/".into(), "echo > out/tree/ok; ln -s /etc out/tree/etc", "link"),
        (typed("out/a"), "echo nonsense > out/a", "not JSON"),
        (typed("out/a"), r#"echo '{"n": "1"}' > out/a"#, "at /n"),
        (typed("out/a.ndjson"), r#"printf '{}\n\n{"n": 1.5}' > out/a.ndjson"#, "line 3"),
        (typed("out/a.md"), r"printf -- '---\nn: x\n---\n' > out/a.md", "at /n"),
    ];
    for (keys, script, reason) in cases {
        let root = Root::new();
        let before = root.write("workspace/out/a", "old").job("a", &keys, script).snapshot("workspace");
        root.cycle().exits(1);
        root.is("a", "unverified", reason);
        assert_eq!(root.snapshot("workspace"), before);
        assert!(root.events("operation.committed").is_empty());
    }
}

#[test]
fn the_verifier_can_refuse_but_change_nothing() {
    let root = Root::new();
    let run = |name| block("sh run", &format!("echo made > out/{name}"));
    root.intent("refuses", "outputs: out/a", &(run("a") + &block("sh verify", "echo too short; false")));
    let meddle = r#"(echo other > out/b) || rm out/b || touch "$MDOS_USER_HOME/x" || true"#;
    root.intent("meddles", "outputs: out/b\nneeds: {write: ['~/']}", &(run("b") + &block("sh verify", meddle)));
    root.cycle().exits(1);
    root.is("refuses", "unverified", "too short");
    assert_eq!(root.read("workspace/out/b"), "made\n");
    assert!(!root.has("workspace/out/a") && !root.has("~/x"));
}

#[test]
fn a_job_cannot_doctor_what_its_verifier_reads() {
    let root = Root::new();
    let body = block("sh run", "echo wrong | tee out/a > expected") + &block("sh verify", "cmp expected out/a");
    root.write("workspace/expected", "right\n").intent("a", "inputs: expected\noutputs: out/a", &body).cycle().exits(1);
    root.is("a", "unverified", "differ");
}

#[test]
fn a_schema_can_be_a_file_and_is_read_as_draft_2020_12() {
    let root = Root::new();
    root.write(
        "workspace/pair.json",
        r##"{"prefixItems": [{"$ref": "#/$defs/n"}], "$defs": {"n": {"type": "number"}}}"##,
    );
    root.job("good", "outputs: {path: out/good, schema: pair.json}", "echo [1] > out/good");
    root.job("bad", "outputs: {path: out/bad, schema: pair.json}", "echo [null] > out/bad").cycle().exits(1);
    root.is("good", "done", "schema").is("bad", "unverified", "at /0");
}
