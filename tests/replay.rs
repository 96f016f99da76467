//! `replay --restore`, `--into` and `--rerun`.

use crate::harness::{Root, WRITES_HOME};

#[test]
fn restore_brings_back_what_is_missing_and_overwrites_nothing() {
    let root = Root::new();
    root.simple("a").simple("b").job("c", "outputs: out/tree/", "echo true > out/tree/x; chmod +x out/tree/x");
    root.cycle().exits(0);
    root.remove("workspace/out").remove("reports").write("workspace/out/b", "edited");
    root.mdos("replay --check --restore").exits(1).says("out/a");
    assert_eq!(
        root.mdos("replay --restore --json").exits(0).json()["restored"],
        serde_json::json!(["out/a", "out/tree/x"])
    );
    assert_eq!([root.read("workspace/out/a"), root.read("workspace/out/b")], ["a\n", "edited"]);
    root.is_idle().shell("sh -c workspace/out/tree/x").exits(0);
    root.remove("ledger/objects")
        .remove("workspace/out/a")
        .mdos("replay --restore")
        .exits(1)
        .says("the ledger has no copy");
}

#[test]
fn into_shows_the_past_and_leaves_the_root_alone() {
    let root = Root::new();
    root.job("a", "params: {v: string}\noutputs: out/a", "echo $MDOS_PARAM_V > out/a").mdos("run a v=1").exits(0);
    let reports = root.snapshot("reports");
    let seq = root.read("ledger/HEAD").split(' ').next().unwrap().to_owned();
    root.mdos("run a v=2").exits(0);
    let before = root.snapshot("");
    root.shell(&format!("mdos replay --into ~/past --to {seq}")).exits(0);
    assert!(root.snapshot("~/past/reports") == reports && root.read("~/past/workspace/out/a") == "1\n");
    for wrong in ["--into ~/past", "--into ~/new --to 999", "--into workspace/past", "--into ledger/x", "--to 3"] {
        root.shell(&format!("mdos replay {wrong}")).exits(2);
    }
    assert!(root.snapshot("") == before);
}

#[test]
fn rerun_names_what_gives_other_bytes_and_has_no_effects() {
    let root = Root::new();
    root.write("workspace/in", "1").job("copy", "inputs: in\noutputs: out/copy", "cat in in > out/copy").simple("same");
    root.job("dice", "outputs: out/dice", "head -c 9 /dev/urandom > out/dice");
    let keys = WRITES_HOME.replace("verify: exit-code", "outputs: out/acts\neffect: none");
    root.job("acts", &keys, r#"echo x | tee out/acts >> "$MDOS_USER_HOME/acts""#).cycle().exits(0);
    let before = ["ledger", "workspace", "reports", "~/"].map(|folder| root.snapshot(folder));
    let results = || {
        let rows = root.mdos("replay --rerun --json").exits(1).json()["reruns"].as_array().unwrap().clone();
        let mut rows: Vec<_> =
            rows.iter().map(|row| format!("{} {}", row["intent"], row["result"]).replace('"', "")).collect();
        rows.sort();
        rows.join(", ")
    };
    assert_eq!(results(), "acts skipped, copy same, dice differs, same same");
    assert!(before == ["ledger", "workspace", "reports", "~/"].map(|folder| root.snapshot(folder)));
    root.write("workspace/in", "2").mdos("replay --rerun copy same").exits(0).says("`in` has changed");
    root.policy("| deny | `**` | output | `out/same` |").mdos("replay --rerun same").exits(0).says("denied");
}
