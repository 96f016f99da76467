use mdos_ledger::AgentName;
use mdos_workspace::budget::Limit;
use mdos_workspace::policy::{Capability, PolicyRequest, Reader};
use mdos_workspace::scan::{Known, scan};
use mdos_workspace::settings::Settings;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::{is_refused, says, states, talking, uses};
use crate::harness::{Root, lacks_namespaces};
use crate::properties::{for_all, layout};

#[test]
fn a_child_never_has_more_authority_than_its_parent() {
    let root = Root::new();
    let today = jiff::civil::date(2027, 1, 4);
    let names = ["a", "b", "c", "d"];
    let scopes = [("run", "x"), ("run", "y"), ("input", "n/x"), ("input", "n/y"), ("memory", "read"), ("output", "x")];
    let row = (
        select(vec!["allow", "allow", "allow", "allow", "ask", "deny"]),
        select(vec!["a", "b", "c", "d", "*", "{a,b}"]),
        select([&scopes[..], &[("run", "*"), ("input", "**"), ("memory", "*")]].concat()),
    );
    let state = select(vec!["", "", "", "until: 2027-01-04", "until: 2027-01-03", "enabled: false", "typo: 1"]);
    let agent = (prop::option::weighted(0.6, 0..4usize), prop::option::of(1..30u64), state);
    let narrowed = std::cell::Cell::new(0);
    for_all(300, (prop::collection::vec(agent, 4), prop::collection::vec(row, 0..14)), |(agents, rows)| {
        for (name, (parent, calls, state)) in names.iter().zip(&agents) {
            let parent = parent.map(|parent| format!("parent: {}\n", names[parent])).unwrap_or_default();
            let budget = calls.map(|calls| format!("budget: {{calls: {calls}}}\n")).unwrap_or_default();
            root.agent(name, &format!("{parent}{budget}{state}"));
        }
        let rows = rows.iter().map(|(decision, who, (what, scope))| format!("{decision} agent:{who} {what} {scope};"));
        let layout = layout(root.grant(&rows.collect::<String>()));
        let workspace = scan(&layout, &Settings::default(), today, &Known::NOTHING);
        let authority = |index: usize| workspace.agents.authority(&AgentName::new(names[index]).unwrap(), today);
        for (child, parent) in (0..4).filter_map(|index| Some((authority(index).ok()?, agents[index].0?))) {
            let parent = authority(parent).expect("a child acts, and its parent cannot");
            let [own, above] = [&child, &parent].map(|agent| agent.budget(&Default::default()).whole(Limit::Calls));
            assert!(own <= above);
            let alone = workspace.policy.rules_for(&child.name().source(), today);
            for (capability, scope) in scopes {
                let request =
                    PolicyRequest::new(mdos_workspace::word(capability, Capability::WORDS).unwrap(), scope, false);
                let [own, above] = [&child, &parent]
                    .map(|agent| Reader::agent(agent, &workspace.policy, &layout, today).decide(&request));
                assert!(own >= above, "{request}");
                narrowed.set(narrowed.get() + u32::from(alone.decide(&request).is_some_and(|row| row.decision < own)));
            }
        }
    });
    assert!(narrowed.get() > 50, "only {} grants were narrowed", narrowed.get());
}

#[test]
fn a_delegate_has_only_what_both_have_and_spends_its_parents_budget() {
    if lacks_namespaces() {
        return;
    }
    let delegate = uses(&[("delegate", json!({"agent": "aide", "task": "Do both.", "calls": 100}))]);
    let answers = [delegate.clone(), uses(&[("x", json!({})), ("y", json!({}))]), says("One of two."), says("Fine.")];
    let endless = [delegate, uses(&[("x", json!({}))])];
    let (root, mock) = talking([&answers[..], &endless].concat(), "allow agent:boss run x; allow agent:aide run *");
    root.manual("x").manual("y").agent("boss", "budget: {calls: 4}").agent("aide", "parent: boss\nbudget: {calls: 50}");
    let reply = root.mdos("ask --json --agent boss Go.").exits(0).json();
    assert_eq!(states(&root.events("agent.reply")[0]["payload"]), ["done", "denied"]);
    assert!(root.last("user.message")["parent"] == reply["trace_id"] && mock.heard()[3].body.contains("One of two."));
    assert!(mock.heard()[1].body.contains("You are aide.") && root.starts() == "x");
    root.mdos("ask --agent boss Go.").exits(1).says("`calls`");
    assert_eq!(mock.heard().len(), 8);
    assert_eq!(root.request("aide", "y", "k")["state"], "denied");
}

#[test]
fn a_delegate_uses_its_parents_tools_and_remembers_only_with_it() {
    if lacks_namespaces() {
        return;
    }
    let delegate = uses(&[("delegate", json!({"agent": "aide", "task": "Go."}))]);
    let six = uses(&vec![("remember", json!({"text": "Kept."})); 6]);
    let (root, _mock) = talking(
        [delegate.clone(), six.clone(), says("One."), delegate.clone(), six, delegate],
        "allow agent:* memory *",
    );
    root.agent("aide", "parent: default").mdos("ask Go").exits(1).says("has used 10 tools");
    let replies = root.events("agent.reply");
    assert_eq!(replies.iter().map(|reply| states(&reply["payload"]).len()).collect::<Vec<_>>(), [6, 2, 2]);
    assert!(root.remembered().is_empty());
}

#[test]
fn the_day_of_an_agent_counts_its_children_and_no_others() {
    let root = Root::new();
    root.grant("allow agent:* run x").manual("x").agent("boss", "daily: {runs: 2}").agent("aide", "parent: boss");
    let requests = [("other", "1"), ("aide", "1"), ("boss", "1"), ("aide", "2"), ("boss", "2"), ("other", "2")];
    let states = requests.map(|(agent, key)| root.request(agent, "x", key)["state"].take());
    assert_eq!(states, ["done", "done", "done", "waiting", "waiting", "done"]);
    root.mdos("run x").exits(0);
}

#[test]
fn an_agent_that_is_paused_expired_or_in_doubt_does_nothing() {
    let (root, mock) = talking([says("Hello.")], "allow agent:* run *; allow intents/** output agents/**");
    root.job("x", "when: manual\napproval: required\nverify: exit-code", "true");
    assert_eq!(root.request("a", "x", "k")["state"], "awaiting_approval");
    root.mdos("approve x").exits(0);
    for (keys, reason) in [
        ("enabled: false", "is paused"),
        ("until: 2020-01-01", "expired"),
        ("enabeld: false", "did you mean `enabled`"),
        ("enabled: [", "is broken"),
        ("version: 2", "is broken"),
        ("parent: a", "loop"),
        ("parent: bos", "has no descriptor"),
        ("name: A", "letter case"),
    ] {
        root.agent("a", keys).mdos("ask --agent a Hello").exits(1).says(reason);
        is_refused(&root.tool("a", "status", json!({})), reason);
        root.cycle();
    }
    assert!(mock.heard().is_empty() && root.starts().is_empty());

    root.write("workspace/agents/a.md", "---\nmdos: agnet\nenabled: false\n---\n");
    is_refused(&root.tool("a", "status", json!({})), "did you mean `agent`");
    root.job("lift", "outputs: agents/a.md", r"printf -- '---\nmdos: agent\n---\n' > agents/a.md").cycle();
    root.is("lift", "denied", "descriptor").remove("workspace/agents/a.md").cycle();
    is_refused(&root.tool("a", "status", json!({})), "mdos accept agents/a.md");
    root.mdos("accept agents/a.md").exits(0);
    assert_eq!(root.tool("a", "status", json!({}))["isError"], false);
}
