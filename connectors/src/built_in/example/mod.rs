//! `connector: example`: the smallest built-in connector. It is compiled only for tests, and is there to be copied.

use mdos_workspace::built_in::{BuiltIn, Fault, Fields, Node};
use mdos_workspace::intent::Context;
use serde::{Deserialize, Serialize};

use super::{Connector, Ended, Findings, Work, task};

settings! {
    "text" => "What to write to each output",
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Example {
    text: String,
}

/// The connector declares nothing, so the gate applies the strictest defaults.
impl BuiltIn for Example {}

impl Connector for Example {
    const NAME: &str = "example";
    const SUMMARY: &str = "Writes a text";
    const SETTINGS: &[(&str, &str)] = SETTINGS;

    fn read(with: &Node, _context: &Context<'_>) -> Result<Self, Fault> {
        let text = Fields::of(with, &KEYS)?.read("text", Node::text)?;
        let text = text.ok_or_else(|| with.fault("`example` needs a text", "add `with: {text: hello}`"))?;
        Ok(Self { text: text.to_owned() })
    }

    fn run(&self, work: &Work, _findings: &mut Findings) -> Ended {
        for output in &work.task.outputs {
            task::write(&output.path, &self.text)?;
        }
        Ok(None)
    }
}
