//! Whenever a new policy allows some request that the old one does not, `diff --check` exits 1.

use std::collections::BTreeSet;

use jiff::civil::{Date, date};
use mdos_ledger::{Endpoint, WorkPath};
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::{Capability, Decision, Grants, Policy, PolicyRequest};
use mdos_workspace::settings::Settings;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::commit;
use crate::harness::{Root, lacks};

const HEADER: &str = "| Decision | Source | Capability | Scope | Until |\n|---|---|---|---|---|\n";
const SOURCES: &[&str] = &[
    "**",
    "**",
    "i/**",
    "i/*.md",
    "i/a.md",
    "i",
    "i/{a,b}.md",
    "*",
    "agent:*",
    "agent:bo",
    "webhook",
    "i/a.md, webhook",
];
const PATHS: &[&str] =
    &["**", "a/**", "a", "a/*", "a/**/*", "a/x.md", "**/*.md", "{a,b}/**", "a/b/", "*/x.??", "a/[a-x]*"];
const SCOPES: [(&str, &[&str]); 6] = [
    ("input", PATHS),
    ("input", PATHS),
    ("read", &["/m", "/m/**", "/m/a", "/m/*", "/m/a/**/*", "**/x"]),
    ("network", &["*", "a.org", "a.org:443", "*.a.org", "w.a.org:25", "*:443"]),
    ("connector", &["*", "shell", "mcp", "mcp:s", "mcp:s:t", "mcp:*:t", "m*"]),
    ("run", &["*", "a", "a*", "b"]),
];
const DAYS: [Date; 3] = [date(2100, 1, 1), date(2200, 6, 1), date(2400, 1, 1)];

fn row() -> impl Strategy<Value = String> {
    let decision = select(&["allow", "allow", "allow", "ask", "deny"][..]);
    let until = select(&["", "", "", "", "2200-01-01", "2300-01-01", "2001-01-01"][..]);
    (decision, select(SOURCES), select(&SCOPES[..]), any::<Index>(), until).prop_map(
        |(decision, source, (capability, scopes), scope, until)| {
            format!("| {decision} | `{source}` | {capability} | `{}` | {until} |\n", scope.get(scopes))
        },
    )
}

/// Two policies that share most of their rows, as the two sides of a change do.
fn change() -> impl Strategy<Value = [Vec<String>; 2]> {
    let rows = |most| prop::collection::vec(row(), 0..most);
    (rows(8), rows(3), rows(3)).prop_map(|(kept, old, new)| [[kept.clone(), old].concat(), [kept, new].concat()])
}

fn requests() -> Vec<PolicyRequest> {
    let both = |capability, scopes: &'static [&str]| {
        scopes.iter().flat_map(move |scope| [false, true].map(|tree| PolicyRequest::new(capability, scope, tree)))
    };
    let plain = |capability, scopes: &'static [&str]| {
        scopes.iter().map(move |scope| PolicyRequest::new(capability, scope, false))
    };
    let hosts = ["*", "a.org", "a.org:443", "a.org:25", "w.a.org", "w.a.org:25", "w.a.org:443", "b.org:443"];
    both(
        Capability::Input,
        &["a", "b", "c", "a/x.md", "a/z", "a/b", "a/b/x.md", "a/x.md/y", "b/x.md", "c/x.py", "x.md"],
    )
    .chain(both(Capability::Read, &["/", "/m", "/m/a", "/m/b", "/m/a/x", "/m/a/y/z", "/n/x", "/n/x/y"]))
    .chain(hosts.map(|host| PolicyRequest::network(&Endpoint::new(host).unwrap())))
    .chain(plain(Capability::Connector, &["shell", "mail", "mcp:s:t", "mcp:s:u", "mcp:r:t", "mcp:r:u"]))
    .chain(plain(Capability::Run, &["a", "ab", "b", "c"]))
    .collect()
}

fn policy(rows: &[String]) -> Policy {
    let layout = Layout::new("/nonexistent".as_ref(), &Settings::default(), &[]);
    let policy = Policy::parse("p.md", &format!("{HEADER}{}", rows.concat()), &layout);
    assert_eq!(policy.faults, []);
    policy
}

/// All that the gate's own rules allow, among some sources, requests and days.
fn allowed(policy: &Policy) -> BTreeSet<(Date, &'static str, PolicyRequest)> {
    let requests = requests();
    let mut allowed = BTreeSet::new();
    for source in ["i/a.md", "i/b.md", "i/c.md", "i/d/a.md", "n.md", "agent:bo", "agent:al", "agent:bo.md", "webhook"] {
        for day in DAYS {
            let rules = policy.rules_for(&WorkPath::new(source).unwrap(), day);
            let is_allowed =
                |request: &&PolicyRequest| rules.decide(request).is_some_and(|row| row.decision == Decision::Allow);
            allowed.extend(requests.iter().filter(is_allowed).map(|request| (day, source, request.clone())));
        }
    }
    allowed
}

fn has_gain(old: &Policy, new: &Policy) -> bool {
    let [old, new] = [old, new].map(|policy| Grants::of(policy, DAYS[0], Vec::new()));
    let (added, lifted) = new.gains_over(&old);
    !added.is_empty() || !lifted.is_empty()
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

#[test]
fn the_comparison_misses_no_gain_and_finds_none_in_a_stricter_policy() {
    proptest!(seeded(1000), |(sides in change())| {
        let [old, new] = sides.each_ref().map(|rows| policy(rows));
        if !has_gain(&old, &new) {
            let before = allowed(&old);
            prop_assert_eq!(allowed(&new).into_iter().find(|request| !before.contains(request)), None);
        }
        let denials = sides[1].iter().filter(|row| row.starts_with("| deny"));
        let kept = sides[0].iter().enumerate().filter(|(index, row)| index % 2 == 0 || !row.starts_with("| allow"));
        let stricter: Vec<_> = kept.map(|(_, row)| row).chain(denials).cloned().collect();
        prop_assert!(!has_gain(&old, &policy(&stricter)));
    });
}

#[test]
fn the_command_exits_1_for_each_gain_and_0_for_rows_that_are_reordered_or_split() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    let gains = std::cell::Cell::new(0);
    proptest!(seeded(40), |([old, new] in change(), cut in any::<Index>())| {
        let write = |name: &str, rows: &[String]| root.write(&format!("workspace/policies/{name}.md"), format!("{HEADER}{}", rows.concat()));
        root.remove("workspace/policies");
        commit(write("default", &old));
        write("default", &new);
        if !allowed(&policy(&new)).is_subset(&allowed(&policy(&old))) {
            gains.set(gains.get() + 1);
            root.mdos("diff --check").exits(1).says("Something gains authority");
        }
        let reversed: Vec<_> = old.iter().rev().cloned().collect();
        let (first, second) = reversed.split_at(cut.index(old.len() + 1));
        write("default", first);
        write("more/split", second).mdos("diff --check").exits(0).says("Nothing gains or loses");
    });
    assert!(gains.get() >= 10, "only {} cases had a gain", gains.get());
}
