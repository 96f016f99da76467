//! Readers and checks that several built-in connectors share.

use mdos_ledger::WorkPath;
use serde::{Deserialize, Serialize};

use super::{Mismatch, Placeholders, Text};
use crate::diagnostic::{Fault, ValueError};
use crate::intent::{Contract, work_path};
use crate::yaml::Node;

const MAX_COUNT: u32 = 10;

/// A file that a setting names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NamedFile {
    Input(WorkPath),
    /// `$MDOS_EVENT`
    Event,
}

impl NamedFile {
    pub fn read(node: &Node) -> Result<Self, Fault> {
        if node.text()? == "$MDOS_EVENT" { Ok(Self::Event) } else { path(node).map(Self::Input) }
    }

    pub fn input(&mut self) -> Option<&mut WorkPath> {
        if let Self::Input(path) = self { Some(path) } else { None }
    }
}

pub fn path(node: &Node) -> Result<WorkPath, Fault> {
    Text::read(node, Placeholders::Values)?;
    work_path(node, node.text()?, "keep the file there")
}

/// A number of retries, repairs or redirects.
pub fn small_count(node: &Node) -> Result<u32, Fault> {
    let number = node.text()?.parse().ok().filter(|number| *number <= MAX_COUNT);
    number.ok_or_else(|| node.fault("this is not a number in range", "give a whole number from 0 to 10"))
}

/// For a connector that writes `what` into one file.
pub fn one_file_at_most(contract: &Contract, what: &str) -> Option<Mismatch> {
    let has_more = contract.outputs.len() > 1 || contract.outputs.iter().any(|output| output.tree);
    has_more.then(|| {
        Mismatch::new("outputs", format!("`{}` writes one file: {what}", contract.connector), "name one output")
    })
}

pub fn lacks_prompt(contract: &Contract) -> Option<Mismatch> {
    let cause = "the text of the note is the prompt, and this note has none";
    contract.text.is_empty().then(|| Mismatch::new("connector", cause, "write what is wanted below the front matter"))
}

pub fn refuse_prompt(with: &Node) -> Result<(), Fault> {
    let given = with.pairs()?.iter().find(|(key, _)| key.name.eq_ignore_ascii_case("prompt"));
    given.map_or(Ok(()), |(_, node)| {
        Err(node.fault("the text of the note is the prompt", "write this below the front matter"))
    })
}

/// A warning for a prompt that expects `${params.…}` to be filled in.
pub fn unfilled_prose(contract: &Contract) -> Option<ValueError> {
    let fix = "call the parameter by its name, which the model is shown with its value";
    contract
        .text
        .contains("${params.")
        .then(|| ValueError::new("placeholders are not filled in the text of the note", fix))
}
