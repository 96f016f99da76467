//! `connector: files`: its settings, and what it declares to the gate.

mod run;

use mdos_ledger::event::Basis;
use mdos_ledger::{WorkPath, words};
use mdos_workspace::built_in::{
    BuiltIn, Fault, Fields, Mismatch, Node, Placeholders, Profile, Templates, Text, UrlError, fixed, one_file_at_most,
    path,
};
use mdos_workspace::intent::{Context, Contract, Needs};
use mdos_workspace::manifest::Manifest;
use serde::{Deserialize, Serialize};

use super::{Connector, Ended, Findings, Work};

settings! {
    "action" => "`copy`, `concat` or `render`; a template implies `render`",
    "base" => "For `copy` into a folder: the folder that is left out of each path",
    "separator" => "For `concat`: text between two files",
    "template" => "For `render`: the workspace path of a Jinja template",
    "text" => "For `render`: the template itself",
}

words! {
    Action {
        Copy = "copy",
        Concat = "concat",
        Render = "render",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Files {
    Copy { base: Option<WorkPath> },
    Concat { separator: Text },
    Render(Template),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Template {
    File(WorkPath),
    Inline(String),
}

impl Connector for Files {
    const NAME: &str = "files";
    const SUMMARY: &str = "Copies, joins or renders files";
    const SETTINGS: &[(&str, &str)] = SETTINGS;

    fn run(&self, work: &Work, _findings: &mut Findings) -> Ended {
        run::run(self, work)
    }

    fn read(with: &Node, _context: &Context<'_>) -> Result<Self, Fault> {
        let fields = Fields::of(with, &KEYS)?;
        let template = fields.one_of(&["template", "text"])?;
        let action = fields.read("action", |node| node.word(Action::WORDS))?.or(template.map(|_| Action::Render));
        let action = action.ok_or_else(|| with.fault("`files` needs an action", "add `with: {action: copy}`"))?;
        let owners = [Action::Copy, Action::Concat, Action::Render, Action::Render];
        for (key, owner) in KEYS.known[1..].iter().zip(owners).filter(|(_, owner)| *owner != action) {
            if let Some(node) = fields.get(key) {
                return Err(node.fault(format!("`{key}` is for `{owner}`, not for `{action}`"), "remove it"));
            }
        }
        Ok(match (action, template) {
            (Action::Copy, _) => Self::Copy { base: fields.read("base", path)? },
            (Action::Concat, _) => Self::Concat {
                separator: fields.read("separator", |node| Text::read(node, Placeholders::Values))?.unwrap_or_default(),
            },
            (Action::Render, Some(("template", node))) if node.text()?.contains("{{") => {
                return Err(node.fault("`template` is the path of a file", "write the template itself under `text`"));
            }
            (Action::Render, Some(("template", node))) => Self::Render(Template::File(path(node)?)),
            (Action::Render, Some((_, node))) => Self::Render(Template::Inline(
                fixed(node).map_err(|fault| node.fault(fault.cause, "in a template, write a value as `{{ date }}`"))?,
            )),
            (Action::Render, None) => return Err(with.fault("there is nothing to render", "add `template` or `text`")),
        })
    }
}

impl BuiltIn for Files {
    /// Declares no effect, so the effect follows from the connector's needs, and it has none.
    fn manifest(&self, _own: &Needs) -> Result<Manifest, UrlError> {
        Ok(Manifest { effect: None, basis: Basis::Observed, ..Manifest::strictest() })
    }

    fn profile(&self) -> Profile<'_> {
        Profile { only_asks_models: true, is_free_offline: true, ..Profile::default() }
    }

    fn templates(&mut self) -> Templates<'_> {
        match self {
            Self::Copy { base } => Templates { other_paths: base.iter_mut().collect(), ..Templates::default() },
            Self::Concat { separator } => Templates { texts: vec![separator], ..Templates::default() },
            Self::Render(Template::File(path)) => Templates { inputs: vec![path], ..Templates::default() },
            Self::Render(Template::Inline(_)) => Templates::default(),
        }
    }

    fn mismatch(&self, contract: &Contract) -> Option<Mismatch> {
        let has_inputs = !contract.inputs.is_empty() || !contract.timing.each.is_empty();
        match (self, &contract.outputs[..]) {
            (_, []) => Some(Mismatch::new("connector", "`files` has nothing to write", "name one of `outputs`")),
            (Self::Copy { .. } | Self::Concat { .. }, _) if !has_inputs => {
                Some(Mismatch::new("connector", "`files` has nothing to read", "name `inputs`"))
            }
            (Self::Copy { .. }, [_, _, ..]) => Some(Mismatch::new(
                "outputs",
                "`copy` writes one file or one folder",
                "name one output, such as `out/`",
            )),
            (Self::Copy { .. }, _) => None,
            _ => one_file_at_most(contract, "the joined or rendered text"),
        }
    }
}
