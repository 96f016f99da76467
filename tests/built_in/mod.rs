//! The connectors inside the binary.

mod agent;
mod files;
mod http;
pub mod llm;
mod mcp;
pub mod presets;

use crate::harness::Root;

pub const SECRET: &str = "hunter2/hunter2+hunter2";

/// A root whose jobs may reach the loopback, and may have the secret `KEY`.
pub fn online(settings: &str) -> Root {
    let root = Root::new();
    root.write("mdos.yaml", format!("timezone: UTC\nsecrets: {{KEY: {{file: ~/key}}}}\n{settings}"))
        .write("~/key", SECRET);
    root.policy(
        "| allow | `**` | network | `127.0.0.1`, `localhost` |\n\
        | allow | `**` | secret | `KEY` |\n| allow | `**` | run | `*` |\n",
    );
    root
}

impl Root {
    /// The payload of the latest event of that type.
    #[track_caller]
    pub fn last(&self, event_type: &str) -> serde_json::Value {
        self.events(event_type).pop().expect(event_type)["payload"].take()
    }

    #[track_caller]
    pub fn hides_the_secret(&self) {
        for (name, bytes) in self.snapshot("") {
            assert!(!String::from_utf8_lossy(&bytes).contains("hunter2"), "the secret is in {name}");
        }
    }
}
