//! The model gateway: a job calls a model without its key, and mdos counts what it uses.

mod agents;
mod counting;
mod guards;
mod sdks;

use serde_json::{Value, json};

use crate::built_in::SECRET;
use crate::harness::Root;
use crate::mock::Mock;

/// Defines `call BODY [ROUTE] [OPTIONS]`, which prints the answer and then its status.
pub const CALL: &str = r#"call() {
  body=$1 route=${2:-/chat/completions}; shift; shift || true
  curl -sS -w ' %{http_code}\n' -H "Authorization: Bearer $OPENAI_API_KEY" -d "$body" "$@" "$OPENAI_BASE_URL$route"
}
"#;
pub const HELLO: &str = r#"'{"model": "m"}'"#;

/// The settings of three entries at `mock`, one for each API. A token costs 0.001 in and 0.005 out.
pub fn models(mock: &Mock) -> String {
    let entry = |(name, api, model)| {
        let price = "{input: 1000, output: 5000}";
        format!("  {name}: {{api: {api}, url: '{}', model: {model}, key: KEY, price: {price}}}\n", mock.url())
    };
    let entries = [
        ("gpt", "openai", "m"),
        ("claude", "anthropic", "claude-sonnet-5-6"),
        ("gemini", "gemini", "gemini-3.8-flash"),
    ];
    format!("secrets: {{KEY: {{file: ~/key}}}}\nmodels:\n{}", entries.map(entry).concat())
}

/// A root whose jobs may use those entries, and have no row for a host or a secret.
pub fn with_models(mock: &Mock, settings: &str) -> Root {
    let root = Root::new();
    root.write("mdos.yaml", format!("timezone: UTC\n{}{settings}", models(mock))).write("~/key", SECRET);
    root.policy("| allow | `**` | model | `*` |\n");
    root
}

impl Root {
    /// The job `a`, which may call `gpt`. What its script prints is its output.
    fn calling(&self, keys: &str, script: &str) -> &Self {
        let keys = format!("when: manual\nneeds: {{models: [gpt]}}\noutputs: [out/a]\n{keys}");
        self.intent("a", &keys, &crate::harness::block("bash run", &format!("{CALL}exec > out/a\n{script}")))
    }

    /// The tokens and the calls of the latest entry of that type, and how the tokens are known.
    #[track_caller]
    pub fn spent(&self, event_type: &str) -> Value {
        let spent = &self.last(event_type)["spent"];
        json!([spent["tokens"]["amount"], spent["calls"]["amount"], spent["tokens"]["how"]])
    }
}
