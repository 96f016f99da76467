//! What a policy allows.

use mdos_ledger::{Endpoint, WorkPath};
use mdos_workspace::policy::{Capability, Decision, Policy, PolicyRequest};
use proptest::prelude::*;
use proptest::sample::select;

use super::{for_all, layout};
use crate::harness::{HEADER, Root};

#[test]
fn the_order_of_rows_never_matters_and_a_restriction_never_allows() {
    let root = Root::new();
    let row = |decisions: &[&'static str]| {
        let globs = || select(vec!["**", "a/**", "a/*", "a/b", "a", "*/b", "**/c"]);
        let hosts = select(vec!["*", "a.test", "*.test", "a.test:25", "*:443"]);
        (select(decisions.to_vec()), globs(), globs(), hosts).prop_map(|(decision, source, scope, host)| {
            format!(
                "| {decision} | `{source}` | input | `{scope}` |\n| {decision} | `{source}` | network | `{host}` |\n"
            )
        })
    };
    let decide = |rows: &[String]| {
        root.write("workspace/policies/default.md", format!("{HEADER}{}", rows.concat()));
        let policy = Policy::load(&layout(&root));
        let rules = policy.rules_for(&WorkPath::new("a/b").unwrap(), jiff::civil::date(2027, 1, 1));
        let requests = [("a", true), ("a/b", false), ("a/b", true), ("a/b/c", false), ("d", false)];
        let hosts = ["*", "a.test", "a.test:25", "b.test:443"]
            .map(|host| PolicyRequest::network(&Endpoint::new(host).unwrap()));
        let requests =
            requests.map(|(scope, tree)| PolicyRequest::new(Capability::Input, scope, tree)).into_iter().chain(hosts);
        requests.map(|request| rules.decide(&request).map(|row| (row.decision, row.rule.clone()))).collect::<Vec<_>>()
    };
    let rows = prop::collection::vec(row(&["allow", "allow", "ask", "deny"]), 0..6);
    for_all(
        200,
        (rows.prop_flat_map(|rows| (Just(rows.clone()), Just(rows).prop_shuffle())), row(&["ask", "deny"])),
        |((rows, mut shuffled), more)| {
            let before = decide(&rows);
            assert_eq!(before, decide(&shuffled));
            shuffled.push(more);
            for (before, after) in before.into_iter().zip(decide(&shuffled)) {
                let before = before.map(|(decision, _)| decision);
                let after = after.map(|(decision, _)| decision);
                assert!(after >= before && (after != Some(Decision::Allow) || before == after));
            }
        },
    );
}

#[test]
fn no_caller_lends_its_grants() {
    let needs = [
        ("connector", "shell"),
        ("input", "n.md"),
        ("output", "out/a"),
        ("write", "~/"),
        ("network", "a.test"),
        ("secret", "S"),
    ];
    let sources = || {
        prop::collection::vec(
            select(vec!["intents/a.md", "intents/a.md", "`**`", "n.md", "intents/owner.md"]),
            needs.len(),
        )
    };
    let root = Root::new();
    root.write("mdos.yaml", "secrets: {S: {env: S}}").write("workspace/n.md", "- [ ] [run:: a]");
    // The approval holds back what the rows allow, so nothing that is granted here is ever used.
    let keys = "when: manual\napproval: required\ninputs: n.md\noutputs: out/a\nneeds: {write: ['~/'], network: a.test, secrets: S}";
    root.job("a", keys, "true").job("owner", "verify: exit-code\non_failure: a", "false");
    for_all(40, sources(), |sources| {
        let rows: String = needs
            .iter()
            .zip(&sources)
            .map(|((capability, scope), source)| format!("| allow | {source} | {capability} | `{scope}` |\n"))
            .collect();
        let fixed = "| allow | `**` | run | a |\n| allow | intents/owner.md | connector | shell |\n";
        root.write("workspace/policies/default.md", format!("{HEADER}{fixed}{rows}"))
            .shell("rm -rf ledger .mdos; mdos run-once");
        let has_its_own = sources.iter().all(|source| matches!(*source, "intents/a.md" | "`**`"));
        let holds = root.events("operation.held").into_iter().map(|held| held["payload"].clone());
        let states: Vec<_> =
            holds.map(|held| format!("{} {}", held["cause"], held["state"]).replace('"', "")).collect();
        let state = if has_its_own { "awaiting_approval" } else { "denied" };
        assert_eq!(states, [format!("checkbox {state}"), format!("handler {state}")]);
    });
}
