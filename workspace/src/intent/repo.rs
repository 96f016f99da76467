//! `repo`: the Git repository on which a job works, and the branch that it makes.

use mdos_ledger::BranchName;
use serde::Serialize;

use super::expand;
use crate::diagnostic::Fault;
use crate::fields::{Fields, Keys};
use crate::yaml::Node;

pub(crate) const KEYS: Keys = Keys { known: &["path", "branch", "base"] };
const EXAMPLE: &str = r#"write `repo: {path: ~/src/app, branch: "nightly/${date}"}`"#;

#[derive(Clone, Debug, Serialize)]
pub struct Repo {
    /// Absolute, from `~`, or else in the workspace.
    pub path: String,
    /// It may have placeholders, until the intent is filled.
    pub branch: String,
    /// The branch or tag to start from. `None` for what the repository has checked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
}

impl Repo {
    pub(super) fn read(node: &Node) -> Result<Self, Fault> {
        if node.verbatim().is_ok() {
            return Err(node.fault("`repo` has a `path` and a `branch`", EXAMPLE));
        }
        let fields = Fields::of(node, &KEYS)?;
        let missing = |key| node.fault(format!("`repo` has no `{key}`"), EXAMPLE);
        Ok(Self {
            path: fields.read("path", path)?.ok_or_else(|| missing("path"))?,
            branch: fields.read("branch", branch)?.ok_or_else(|| missing("branch"))?,
            base: fields.read("base", |node| checked_name(node, node.text()?))?,
        })
    }
}

fn path(node: &Node) -> Result<String, Fault> {
    match node.text()? {
        text if text.contains("://") || text.starts_with("git@") => {
            Err(node.fault("`path` is a repository on this machine", "clone it, and name the folder"))
        }
        text if text.contains(['*', '$']) => {
            Err(node.fault("`path` is a plain path, into which nothing is filled", "write `~` for your home"))
        }
        text => Ok(text.to_owned()),
    }
}

fn branch(node: &Node) -> Result<String, Fault> {
    let text = node.text()?;
    // A fault in a placeholder is reported with those of the other keys.
    checked_name(node, &expand(text, |_| Ok("x".into())).unwrap_or("x".into())).map(|_| text.to_owned())
}

fn checked_name(node: &Node, text: &str) -> Result<String, Fault> {
    let name = BranchName::new(text).map_err(|cause| node.fault(cause, "write a name such as `nightly/tests`"))?;
    Ok(name.to_string())
}
