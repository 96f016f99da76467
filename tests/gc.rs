use crate::harness::Root;

const LATER: &str = "gc --now 2100-01-01T00:00:00Z";

#[test]
fn old_artifacts_and_logs_go_and_a_persons_bytes_stay() {
    let root = Root::new();
    root.write("workspace/out/a", "by hand\n").job("bad", "verify: exit-code", "echo why; false");
    root.job("a", "params: {v: string}\noutputs: out/a", "echo v$MDOS_PARAM_V | tee out/a").cycle().exits(1);
    root.shell("for v in 1 2 3 4; do mdos run a v=$v; done").exits(0);
    let before = root.snapshot("ledger");
    root.shell(&format!("mdos gc; mdos {LATER} --dry-run")).exits(0).says("Would remove 4 logs and 2 objects");
    assert!(root.snapshot("ledger") == before);
    root.mdos(LATER).exits(0);
    let kept = |text| root.keeps(text);
    assert_eq!(["by hand\n", "v1\n", "v2\n", "v3\n", "v4\n"].map(kept), [true, false, false, true, true]);
    assert!(root.snapshot("ledger/logs").into_values().eq([b"--- run\nwhy\n"]));
    root.is_idle().shell("mdos verify; mdos replay --check; mdos undo a; grep v3 workspace/out/a").exits(0);
}

#[test]
fn retention_is_a_setting() {
    let root = Root::new();
    root.job("a", "verify: exit-code", "echo hello").cycle().exits(0);
    root.write("mdos.yaml", "retention: {logs: 1000d}")
        .shell("touch -d '500 days ago' ledger/logs/*; mdos gc")
        .exits(0);
    assert_eq!(root.snapshot("ledger/logs").len(), 1);
    assert_eq!(root.mdos("gc --older-than 400d --json").exits(0).json()["logs"], 1);
    root.write("mdos.yaml", "retention: {log: 3d}").mdos("gc").exits(1).says("logs");
}

#[test]
fn packed_files_still_verify_replay_and_grow() {
    let root = Root::new();
    root.job("a", "when: manual\noutputs: out/a", "echo > out/a");
    root.shell("for i in 1 2 3; do MDOS_SEGMENT_BYTES=2000 mdos run a; done; cat ledger/*.ndjson > ~/journal").exits(0);
    let log = root.mdos("log").stdout;
    assert!(root.mdos(&format!("{LATER} --json")).exits(0).json()["segments"].as_u64() > Some(1));
    root.shell("cat ledger/*.ndjson.gz | gunzip | cat - ledger/*.ndjson | cmp - ~/journal").exits(0);
    assert_eq!(root.is_idle().mdos("log").stdout, log);
    root.shell("mdos run a; mdos verify; mdos replay --check").exits(0);
    let (name, mut bytes) = root.snapshot("ledger").pop_first().unwrap();
    bytes[200] ^= 1;
    root.write(&format!("ledger/{name}"), bytes).cycle().exits(3).says(&name);
    root.shell("mdos repair; mdos verify").exits(0);
}
