//! No flag, JSON member, key, event, MCP tool, route or metric of a release may go.
//!
//! The test leaves what it found in `target/tmp/interface.txt`. To freeze a release, run it with that release's binary
//! in `MDOS_UNDER_TEST`, and copy the file to `tests/roots/COMMIT.txt`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{RELEASES, as_runner, frozen_root};
use crate::built_in::llm::said;
use crate::docs::page;
use crate::harness::{HEADER, Root, lacks, lacks_namespaces};
use crate::mock::Mock;
use crate::serve::Served;

/// Each is run with `--json`, in this order, on one root.
const COMMANDS: [&str; 35] = [
    "status --now 2100-01-04T07:02:00Z",
    "check --now 2100-01-04T07:02:00Z",
    "agenda --all --now 2100-01-04T07:02:00Z",
    "explain asks",
    "explain writer",
    "log",
    "trace out/list.md",
    "verify --key old.pub",
    "replay --check --restore",
    "replay --rerun writer",
    "connectors",
    "memory",
    "memory search garden",
    "memory add --key season Winter",
    "context garden",
    "approve asks",
    "reject row",
    "cancel idea",
    "resolve lost --happened",
    "run-once --dry-run --now 2100-01-04T08:00:00Z",
    "run-once --now 2100-01-04T08:00:00Z",
    "run call to=me",
    "accept out/list.md",
    "export asks --into bundle",
    "verify bundle",
    "undo asks",
    "gc --now 2101-01-01T00:00:00Z",
    "repair --dry-run",
    "new fresh",
    "import crontab crontab",
    "check contract.json",
    "print cron",
    "init other --run",
    "connectors test tool",
    "explain nothing",
];
const ROUTES: [&str; 5] = ["status", "agenda?all=true", "operations/asks", "runs", "chain"];

#[derive(Default)]
struct Interface(BTreeSet<String>);

impl Interface {
    /// Each member with its type. A null has none, since it stands for a value that does not apply.
    fn add_members(&mut self, path: &str, value: &Value) {
        let kind = match value {
            Value::Null => {
                self.0.insert(path.to_owned());
                return;
            }
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        self.0.insert(format!("{path}: {kind}"));
        for row in value.as_array().into_iter().flatten().filter(|row| row.is_object()) {
            self.add_members(&format!("{path}[]"), row);
        }
        for (name, member) in value.as_object().into_iter().flatten() {
            self.add_members(&format!("{path}.{name}"), member);
        }
    }

    /// The names and the fixed words of a JSON Schema, wherever they stand in it.
    fn add_schema(&mut self, label: &str, schema: &Value) {
        let names = schema["properties"].as_object().into_iter().flat_map(|names| names.keys());
        self.0.extend(names.map(|name| format!("{label} key {name}")));
        let words = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
        self.0.extend(words.filter_map(Value::as_str).map(|word| format!("{label} word {word}")));
        let members = schema.as_object().into_iter().flat_map(|members| members.values());
        for part in members.chain(schema.as_array().into_iter().flatten()) {
            self.add_schema(label, part);
        }
    }

    fn add_flags(&mut self, root: &Root) {
        let reference = root.mdos("print reference").exits(0).stdout;
        let mut command = "";
        for line in reference.lines() {
            if let Some(heading) = line.strip_prefix('#').map(|heading| heading.trim_start_matches(['#', ' '])) {
                command = heading;
                self.0.extend(heading.starts_with("mdos").then(|| format!("command {heading}")));
            } else if let Some(argument) = line.strip_prefix("| `").and_then(|row| row.split('`').next()) {
                self.0.insert(format!("command {command} {argument}"));
            }
        }
    }

    fn add_routes(&mut self, root: &Root) {
        let served = Served::start(root, "");
        for route in ROUTES {
            self.add_members(&format!("GET /{route} $"), &served.api(route));
        }
        self.add_members("POST /verify $", &served.post("verify", json!({})).is(200).json());
        let metrics = served.get("/metrics").is(200).body;
        self.0.extend(metrics.lines().filter_map(|line| Some(format!("metric {}", line.strip_prefix("# TYPE ")?))));
    }

    fn add_tools(&mut self, root: &Root) {
        let ask = |method: &str, params: Value| {
            root.write("~/request", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string());
            root.shell("MDOS_RUNNER=frozen mdos mcp --agent coder < ~/request").exits(0).json()["result"].take()
        };
        for tool in ask("tools/list", json!({}))["tools"].as_array().unwrap() {
            let label = format!("tool {}", tool["name"].as_str().unwrap());
            self.add_schema(&label, &tool["inputSchema"]);
            self.0.insert(label);
        }
        for (name, arguments) in [
            ("status", json!({})),
            ("agenda", json!({})),
            ("explain", json!({"id": "writer"})),
            ("context", json!({"query": "garden"})),
            ("remember", json!({"text": "It rains."})),
            ("run", json!({"intent": "writer", "idempotency_key": "interface"})),
        ] {
            let result = ask("tools/call", json!({"name": name, "arguments": arguments}));
            self.add_members(&format!("tool {name} $"), &result["structuredContent"]);
        }
    }

    fn add_conversation(&mut self) {
        let root = Root::new();
        let model = Mock::script([said("openai", "Hello.", "stop")]);
        root.write("mdos.yaml", format!("models: {{default: {{api: openai, url: '{}', model: m}}}}", model.url()));
        root.policy("| allow | `agent:*` | network | `127.0.0.1` |");
        self.add_members("mdos ask $", &root.mdos("ask hello --json").exits(0).json());
    }

    fn add_review(&mut self) {
        let root = Root::in_git();
        root.job("asks", "approval: required\noutputs: [out/a]", "true").job("denied", "outputs: [else/a]", "true");
        root.shell("mdos run-once || true; mdos approve asks; git add -A; git commit -qm run").exits(0);
        root.job("asks", "schedule: '@daily'\noutputs: [out/a]", "false").simple("new").job(
            "stopped",
            "outputs: [far/a]",
            "true",
        );
        root.write(
            "workspace/policies/more.md",
            format!("{HEADER}| allow | `**` | output | `else/*` |\n| ask | `**` | input | `**` |\n"),
        );
        self.add_members("mdos diff $", &root.mdos("diff --json").json());
    }

    fn has(&self, line: &str) -> bool {
        let typed = format!("{line}: ");
        self.0.contains(line) || self.0.range(typed.clone()..).next().is_some_and(|next| next.starts_with(&typed))
    }
}

#[test]
fn nothing_that_a_release_offered_has_gone() {
    if lacks("ssh-keygen") || lacks("git") || lacks_namespaces() {
        return;
    }
    let root = frozen_root(RELEASES[0]);
    let mut found = Interface::default();
    found.add_flags(&root);
    found.add_routes(&root);
    for name in ["intent", "policy", "connector", "agent", "settings", "event"] {
        found.add_schema(&format!("schema {name}"), &root.mdos(&format!("print schema {name}")).exits(0).json());
    }
    root.write("crontab", "0 1 * * * true\n").write("contract.json", "{}");
    root.write("connectors/tool.md", "---\nmdos: connector\ncommand: ['true']\n---\n");
    for command in COMMANDS {
        found.add_members(&format!("mdos {command} $"), &as_runner(&root, &format!("--json {command}")).json());
    }
    found.add_tools(&frozen_root(RELEASES[0]));
    found.add_conversation();
    found.add_review();

    let text: String = found.0.iter().map(|line| format!("{line}\n")).collect();
    std::fs::write(format!("{}/interface.txt", env!("CARGO_TARGET_TMPDIR")), text).unwrap();
    let frozen = RELEASES.map(|release| page(&format!("tests/roots/{release}.txt"))).concat();
    let gone: Vec<_> = frozen.lines().filter(|line| !found.has(line)).collect();
    assert!(gone.is_empty(), "these have gone: {gone:#?}");
}
