//! Each maker's real agent, through the gateway, against a mock of its API.

use serde_json::{Value, json};

use super::with_models;
use crate::built_in::SECRET;
use crate::built_in::presets::{Turn, answer, runs};
use crate::harness::Root;
use crate::machines::Machine;
use crate::mock::Mock;
use crate::peers::{self, lacks_peer};

/// The prompt of a subagent, by which the mock knows its requests.
const SUBTASK: &str = "Look at the zebra";

fn with_agent(preset: &str, entry: &str, mock: &Mock, budget: &str) -> Root {
    let root = with_models(mock, &peers::tools("agents"));
    let keys = format!("connector: agent\nwith: {{preset: {preset}}}\nneeds: {{models: [{entry}]}}\noutputs: [out/a]");
    root.intent("a", &format!("{keys}\nbudget: {{time: 2m, {budget}}}"), "Make the file.");
    root
}

/// The agent starts a subagent, and then writes its whole environment to its output.
fn works(preset: &str, entry: &str, subagent_tool: &'static str, arguments: Value, machine: Machine) {
    let is_subagents = |body: &str| body.contains(SUBTASK) && !body.contains("Make the file.");
    let mock = Mock::serve(move |heard, turn| match &heard.body {
        _ if turn == 0 => answer(heard, Turn::Uses(subagent_tool, arguments.clone())),
        body if is_subagents(body) && body.contains("complete_task") => answer(
            heard,
            Turn::Uses(
                "complete_task",
                json!({"report": {"SummaryOfFindings": "Striped", "ExplorationTrace": [], "RelevantLocations": []}}),
            ),
        ),
        body if is_subagents(body) || body.contains("> out/a") => answer(heard, Turn::Says),
        _ => runs(heard, "sleep 2; env > out/a", true),
    });
    let root = with_agent(preset, entry, &mock, "tokens: 5000, cost: 5").on(machine);
    root.cycle().exits(0);
    let heard = mock.heard();
    assert!(heard.iter().any(|heard| is_subagents(&heard.body)), "no subagent ran: {}", root.mdos("logs a").stdout);
    assert!(heard.iter().all(|heard| heard.headers.values().any(|value| value.contains(SECRET))));
    assert!(root.read("workspace/out/a").contains("PATH="));
    root.hides_the_secret();
    assert_eq!(root.spent("operation.committed"), json!([110 * heard.len(), heard.len(), "measured"]));
    assert_eq!(root.last("operation.committed")["spent"]["cost"]["how"], "measured");
    let log = root.mdos("logs a").stdout;
    assert!(!log.contains("was not answered"), "{log}");
}

fn is_stopped(preset: &str, entry: &str) {
    let mock = Mock::serve(|heard, turn| runs(heard, &format!("echo {turn} > out/a"), true));
    let root = with_agent(preset, entry, &mock, "tokens: 500");
    root.cycle().exits(1).says("it had used 550 tokens, and `budget.tokens` allows 500");
    assert_eq!((mock.heard().len(), root.spent("operation.failed")), (5, json!([550, 5, "measured"])));
    assert!(!root.has("workspace/out/a"));
}

fn claudes_subagent() -> Value {
    json!({"description": "Look", "prompt": SUBTASK, "subagent_type": "Explore", "model": "haiku"})
}

#[test]
fn claude_code() {
    if !lacks_peer("agents") {
        works("claude", "claude", "Agent", claudes_subagent(), Machine::AsItIs);
        is_stopped("claude", "claude");
    }
}

#[test]
fn codex() {
    if !lacks_peer("agents") {
        works("codex", "gpt", "multi_agent_v1.spawn_agent", json!({"message": SUBTASK}), Machine::Container);
        is_stopped("codex", "gpt");
    }
}

#[test]
fn gemini_cli() {
    if !lacks_peer("agents") {
        let arguments = json!({"agent_name": "codebase_investigator", "prompt": SUBTASK});
        works("gemini", "gemini", "invoke_agent", arguments, Machine::AsItIs);
        is_stopped("gemini", "gemini");
    }
}

#[test]
fn claude_code_with_its_own_key_reports_its_subagents_too() {
    if lacks_peer("agents") {
        return;
    }
    let mock = Mock::serve(|heard, turn| match turn {
        0 => answer(heard, Turn::Uses("Agent", claudes_subagent())),
        _ if !heard.body.contains("Make the file.") || heard.body.contains("> out/a") => answer(heard, Turn::Says),
        _ => runs(heard, "sleep 2; echo made > out/a", true),
    });
    let root = crate::built_in::online(&peers::tools("agents"));
    let with = format!("{{preset: claude, key: KEY, url: '{}'}}", mock.url());
    root.intent("a", &format!("connector: agent\nwith: {with}\noutputs: [out/a]"), "Make the file.").cycle().exits(0);
    assert!(mock.heard().iter().any(|heard| heard.body.contains(SUBTASK) && !heard.body.contains("Make the file.")));
    let calls = mock.lines().iter().filter(|line| line.starts_with("POST")).count();
    assert_eq!(root.last("operation.committed")["spent"]["tokens"], json!({"amount": 110 * calls, "how": "reported"}));
}
