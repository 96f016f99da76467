//! The files of a contract: `inputs`, `outputs` and `needs`.

use std::ops::Range;
use std::path::Path;

use mdos_ledger::WorkPath;
use mdos_ledger::event::Effect;
use serde::Serialize;

use crate::diagnostic::Fault;
use crate::fields::{Fields, Keys, unsupported};
use crate::glob::Glob;
use crate::schema::Schema;
use crate::yaml::{Node, Value};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Inputs {
    pub include: Vec<Glob>,
    pub exclude: Vec<Glob>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Output {
    pub path: WorkPath,
    /// It was written `dir/`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tree: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,
    #[serde(skip)]
    pub(super) schema_span: Range<usize>,
}

/// What lies beyond the stage, as it was written.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Needs {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
}

impl Inputs {
    pub fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub(super) fn read(node: &Node) -> Result<Self, Fault> {
        let mut inputs = Self::default();
        node.each(|item| {
            if matches!(item.value, Value::Map(_)) {
                Fields::of(item, &Keys { known: &[], reserved: &["from", "path", "max_age"] })?;
            }
            let (list, text) = match item.text()?.strip_prefix('!') {
                Some(excluded) => (&mut inputs.exclude, excluded),
                None => (&mut inputs.include, item.text()?),
            };
            let path = work_path(item, text, "name other files under `needs.read`")?;
            let glob = Glob::new(&format!("{path}{}", if text.ends_with('/') { "/" } else { "" }));
            list.push(glob.map_err(|cause| {
                item.fault(format!("this is not a glob: {cause}"), "put `\\` before a literal `[` or `{`")
            })?);
            Ok(())
        })?;
        Ok(inputs)
    }
}

impl Output {
    pub fn holds(&self, path: &WorkPath) -> bool {
        if self.tree { path.is_within(&self.path) } else { *path == self.path }
    }

    pub(super) fn read_all(node: &Node, workspace: &Path) -> Result<Vec<Self>, Fault> {
        let mut outputs: Vec<Self> = Vec::new();
        node.each(|item| {
            let output = Self::read(item, workspace)?;
            let overlaps = |other: &&Self| output.path.is_within(&other.path) || other.path.is_within(&output.path);
            if let Some(other) = outputs.iter().find(overlaps) {
                return Err(item.fault(format!("this output overlaps `{}`", other.path), "keep one of the two"));
            }
            outputs.push(output);
            Ok(())
        })?;
        Ok(outputs)
    }

    fn read(node: &Node, workspace: &Path) -> Result<Self, Fault> {
        let (path, schema) = if matches!(node.value, Value::Map(_)) {
            let fields = Fields::of(node, &Keys { known: &["path", "schema"], reserved: &["mode", "under"] })?;
            (
                fields.get("path").ok_or_else(|| node.fault("this output has no `path`", "add one"))?,
                fields.get("schema"),
            )
        } else {
            (node, None)
        };
        let text = path.text()?;
        if text.contains('*') {
            return Err(path.fault("an output cannot be a glob", "name the file, or a whole folder as `dir/`"));
        }
        Ok(Self {
            path: work_path(path, text, "name other places under `needs.write`")?,
            tree: text.ends_with('/'),
            schema_span: schema.map(|node| node.span.clone()).unwrap_or_default(),
            schema: schema.map(|node| read_schema(node, workspace)).transpose()?,
        })
    }
}

fn read_schema(node: &Node, workspace: &Path) -> Result<Schema, Fault> {
    if !node.to_json().is_string() {
        return Ok(Schema::new(node.to_json()));
    }
    let path = work_path(node, node.text()?, "keep the schema there")?;
    Schema::load(&workspace.join(&path), path.as_str()).map_err(|diagnostic| {
        let line = diagnostic.excerpt.map(|excerpt| format!(":{}", excerpt.line)).unwrap_or_default();
        node.fault(
            format!("the schema {path}{line}: {}", diagnostic.cause),
            "name a JSON or YAML file in the workspace",
        )
    })
}

fn work_path(node: &Node, text: &str, otherwise: &str) -> Result<WorkPath, Fault> {
    if text.contains("${") {
        return Err(unsupported(&node.span, "${…}"));
    }
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let path = match text {
        _ if text.starts_with('/') || parts.first() == Some(&"~") => Err("the path is absolute"),
        _ => WorkPath::new(parts.join("/")),
    };
    path.map_err(|cause| node.fault(cause, format!("give a path inside the workspace, and {otherwise}")))
}

impl Needs {
    pub fn is_empty(&self) -> bool {
        self.read.is_empty() && self.write.is_empty()
    }

    pub fn effect(&self) -> Effect {
        match (self.write.is_empty(), self.read.is_empty()) {
            (false, _) => Effect::Write,
            (true, false) => Effect::Read,
            (true, true) => Effect::None,
        }
    }

    pub(crate) fn read(node: &Node) -> Result<Self, Fault> {
        let keys =
            Keys { known: &["read", "write"], reserved: &["network", "secrets", "memory", "home", "unconfined"] };
        let fields = Fields::of(node, &keys)?;
        let paths = |name| fields.read(name, |node| node.each(plain_path)).map(Option::unwrap_or_default);
        Ok(Self { read: paths("read")?, write: paths("write")? })
    }
}

fn plain_path(node: &Node) -> Result<String, Fault> {
    match node.text()? {
        text if text.contains("${") => Err(unsupported(&node.span, "${…}")),
        text if text.contains('*') => {
            Err(node.fault("`needs` takes plain paths", "name the folder, which grants all that is in it"))
        }
        text if text.starts_with('$') => Err(node.fault("variables are not filled in here", "write `~` for your home")),
        text => Ok(text.to_owned()),
    }
}
