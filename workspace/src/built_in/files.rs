//! `connector: files`

use mdos_ledger::{WorkPath, words};
use serde::{Deserialize, Serialize};

use super::{Misfit, Parts, Takes, Text, fixed, one_file_at_most, path};
use crate::diagnostic::Fault;
use crate::fields::Fields;
use crate::intent::Contract;
use crate::yaml::Node;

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

impl Files {
    pub(super) fn read(with: &Node) -> Result<Self, Fault> {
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
                separator: fields.read("separator", |node| Text::read(node, Takes::Values))?.unwrap_or_default(),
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

    pub(super) fn parts(&mut self) -> Parts<'_> {
        match self {
            Self::Copy { base } => Parts { other_paths: base.iter_mut().collect(), ..Parts::default() },
            Self::Concat { separator } => Parts { texts: vec![separator], ..Parts::default() },
            Self::Render(Template::File(path)) => Parts { inputs: vec![path], ..Parts::default() },
            Self::Render(Template::Inline(_)) => Parts::default(),
        }
    }

    pub(super) fn misfit(&self, contract: &Contract) -> Option<Misfit> {
        let has_inputs = !contract.inputs.is_empty() || !contract.timing.each.is_empty();
        match (self, &contract.outputs[..]) {
            (_, []) => Some(("connector", "`files` has nothing to write".into(), "name one of `outputs`")),
            (Self::Copy { .. } | Self::Concat { .. }, _) if !has_inputs => {
                Some(("connector", "`files` has nothing to read".into(), "name `inputs`"))
            }
            (Self::Copy { .. }, [_, _, ..]) => {
                Some(("outputs", "`copy` writes one file or one folder".into(), "name one output, such as `out/`"))
            }
            (Self::Copy { .. }, _) => None,
            _ => one_file_at_most(contract, "the joined or rendered text"),
        }
    }
}
