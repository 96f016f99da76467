//! The files of a contract: `inputs`, `edits` and `outputs`.

use std::ops::Range;
use std::time::Duration;

use mdos_ledger::event::Append;
use mdos_ledger::{IntentId, WorkPath};
use serde::Serialize;

use super::{Context, expand};
use crate::diagnostic::Fault;
use crate::fields::{Fields, Keys};
use crate::glob::Glob;
use crate::links::wiki_target;
use crate::schema::Schema;
use crate::yaml::{Node, Value};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Inputs {
    pub include: Vec<Glob>,
    pub exclude: Vec<Glob>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edges: Vec<Edge>,
}

/// `{from: INTENT}`
#[derive(Clone, Debug, Serialize)]
pub struct Edge {
    pub from: IntentId,
    pub path: Option<Glob>,
    pub max_age: Option<Duration>,
    /// How many included globs precede this edge in `inputs`.
    #[serde(skip)]
    place: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Output {
    pub path: WorkPath,
    /// The output is a folder, written as `dir/`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tree: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub append: Option<Append>,
    /// `mode: create`: a file that is there already stays.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub creates: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    #[serde(skip)]
    pub(super) schema_span: Range<usize>,
}

impl Inputs {
    pub fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty() && self.edges.is_empty()
    }

    /// A sort key that orders files like the `inputs` entries that name them. `from` is the intent that produced
    /// `path`.
    pub fn rank(&self, path: &WorkPath, from: Option<&IntentId>) -> Option<(usize, usize)> {
        let names = |glob: &Glob| glob.as_str() == path.as_str() || glob.matches_at_or_above(path.as_str());
        let hands = |edge: &Edge| Some(&edge.from) == from && edge.path.as_ref().is_none_or(names);
        let by_edge = self.edges.iter().position(hands).map(|index| (self.edges[index].place, index));
        by_edge.into_iter().chain(self.include.iter().position(names).map(|place| (place, usize::MAX))).min()
    }

    pub(super) fn read(node: &Node) -> Result<Self, Fault> {
        let mut inputs = Self::default();
        node.each(|item| {
            if matches!(item.value, Value::Map(_)) {
                let fields = Fields::of(item, &Keys { known: &["from", "path", "max_age"] })?;
                let from = fields
                    .get("from")
                    .ok_or_else(|| item.fault("this input has no `from`", "add one, or give a plain path"))?;
                let path = fields.read("path", |node| glob(node, node.text()?))?;
                inputs.edges.push(Edge {
                    from: from.intent_id()?,
                    path,
                    max_age: fields.read("max_age", Node::duration)?,
                    place: inputs.include.len(),
                });
            } else if let Some(name) = unquoted_link(item) {
                inputs.include.push(glob(item, &format!("[[{name}]]"))?);
            } else if let Some(excluded) = item.text()?.strip_prefix('!') {
                inputs.exclude.push(glob(item, excluded)?);
            } else {
                inputs.include.push(glob(item, item.text()?)?);
            }
            Ok(())
        })?;
        Ok(inputs)
    }
}

/// Without quotes, YAML reads `[[Note]]` as a list in a list.
fn unquoted_link(item: &Node) -> Option<&str> {
    let Value::List(inside) = &item.value else { return None };
    let [only] = &inside[..] else { return None };
    only.text().ok().or_else(|| unquoted_link(only))
}

/// Reads `each` or `edits`, which take no edges.
pub(super) fn globs_alone(node: &Node, key: &str, example: &str) -> Result<Inputs, Fault> {
    match Inputs::read(node)? {
        globs if globs.include.is_empty() || !globs.edges.is_empty() => {
            Err(node.fault(format!("`{key}` takes globs"), format!("write one such as \"{example}\"")))
        }
        globs => Ok(globs),
    }
}

fn glob(node: &Node, text: &str) -> Result<Glob, Fault> {
    if let Some(target) = wiki_target(text) {
        return Ok(Glob::literal(&format!("{target}.md")).written_as(text));
    }
    let path = work_path(node, text, "name other files under `needs.read`")?;
    let text = format!("{path}{}", if text.ends_with('/') { "/" } else { "" });
    // A date's format may have characters that mean something in a glob.
    let unfilled = expand(&text, |_| Ok("*".to_owned())).unwrap_or_else(|_| text.clone());
    let glob = Glob::new(&unfilled).map(|glob| glob.written_as(&text));
    glob.map_err(|cause| node.fault(format!("this is not a glob: {cause}"), "put `\\` before a literal `[` or `{`"))
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Replace,
    Append,
    Create,
}

/// Reads an output's `under`.
fn append(fields: &Fields<'_>, mode: Mode) -> Result<Option<Append>, Fault> {
    let appends = mode == Mode::Append;
    let under = fields.read("under", |node| match node.text()? {
        _ if !appends => Err(node.fault("`under` says where to append", "add `mode: append`")),
        heading if heading.contains('\n') || heading.trim_matches(['#', ' ']).is_empty() => {
            Err(node.fault("this is not a heading", "give its text"))
        }
        heading => Ok(heading.to_owned()),
    })?;
    Ok(appends.then_some(Append { under }))
}

impl Output {
    pub fn holds(&self, path: &WorkPath) -> bool {
        if self.tree { path.is_within(&self.path) } else { *path == self.path }
    }

    pub(super) fn read_all(node: &Node, context: &Context<'_>) -> Result<Vec<Self>, Fault> {
        let mut outputs: Vec<Self> = Vec::new();
        node.each(|item| {
            let output = Self::read(item, context)?;
            let overlaps = |other: &&Self| output.path.is_within(&other.path) || other.path.is_within(&output.path);
            if let Some(other) = outputs.iter().find(overlaps) {
                return Err(item.fault(format!("this output overlaps `{}`", other.path), "keep one of the two"));
            }
            outputs.push(output);
            Ok(())
        })?;
        Ok(outputs)
    }

    fn read(node: &Node, context: &Context<'_>) -> Result<Self, Fault> {
        let keys = Keys { known: &["path", "schema", "mode", "under", "optional"] };
        let is_map = matches!(node.value, Value::Map(_));
        let fields = if is_map { Fields::of(node, &keys)? } else { Fields::default() };
        let path = if is_map { fields.get("path") } else { Some(node) };
        let path = path.ok_or_else(|| node.fault("this output has no `path`", "add one"))?;
        let schema = fields.get("schema");
        let modes = [("replace", Mode::Replace), ("append", Mode::Append), ("create", Mode::Create)];
        let mode = fields.read("mode", |node| node.word(&modes))?.unwrap_or_default();
        let append = append(&fields, mode)?;
        let text = path.text()?;
        if text.contains('*') {
            return Err(path.fault("an output cannot be a glob", "name the file, or a whole folder as `dir/`"));
        }
        if append.is_some() && text.ends_with('/') {
            return Err(path.fault("text cannot be appended to a folder", "name a file"));
        }
        Ok(Self {
            append,
            creates: mode == Mode::Create,
            optional: fields.read("optional", Node::boolean)?.unwrap_or_default(),
            path: work_path(path, text, "name other places under `needs.write`")?,
            tree: text.ends_with('/'),
            schema_span: schema.map(|node| node.span.clone()).unwrap_or_default(),
            schema: schema.map(|node| read_schema(node, context)).transpose()?,
        })
    }
}

fn read_schema(node: &Node, context: &Context<'_>) -> Result<Schema, Fault> {
    if !node.to_json().is_string() {
        return Ok(Schema::new(node.to_json()));
    }
    let path = work_path(node, node.text()?, "keep the schema there")?;
    if !(context.may_read)(&path) {
        return Err(node.fault("no row allows its author this input", "write the schema in place"));
    }
    Schema::load(context.overlay, &context.workspace.join(&path), path.as_str()).map_err(|diagnostic| {
        let line = diagnostic.excerpt.map(|excerpt| format!(":{}", excerpt.line)).unwrap_or_default();
        node.fault(
            format!("the schema {path}{line}: {}", diagnostic.cause),
            "name a JSON or YAML file in the workspace",
        )
    })
}

pub(crate) fn work_path(node: &Node, text: &str, otherwise: &str) -> Result<WorkPath, Fault> {
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let path = match text {
        _ if text.starts_with('/') || parts.first() == Some(&"~") => Err("the path is absolute"),
        _ => WorkPath::new(parts.join("/")),
    };
    path.map_err(|cause| node.fault(cause, format!("give a path inside the workspace, and {otherwise}")))
}

impl Inputs {
    /// The entries that are no globs.
    pub fn named_paths(&self) -> impl Iterator<Item = WorkPath> {
        self.include.iter().filter(|glob| glob.is_literal()).filter_map(|glob| WorkPath::new(glob.as_str()).ok())
    }

    /// Like [`Self::cover`], but a wildcard passes over hidden files, as it does in a listing.
    pub fn select(&self, path: &WorkPath) -> bool {
        let selects = |glob: &Glob| {
            let mut hidden = path.as_str().split('/').filter(|name| name.starts_with('.'));
            (glob.is_literal() && glob.matches_at_or_above(path.as_str()) || glob.matches(path.as_str()))
                && hidden.all(|name| glob.names_hidden(name))
        };
        self.include.iter().any(selects) && self.cover(path)
    }

    /// Whether the paths and globs match `path`. This ignores the rule that globs skip the intent's own outputs.
    pub fn cover(&self, path: &WorkPath) -> bool {
        let is_named = |glob: &Glob| glob.is_literal() && glob.matches_at_or_above(path.as_str());
        self.include.iter().any(|glob| is_named(glob) || glob.matches(path.as_str()))
            && !self.exclude.iter().any(|glob| glob.matches_at_or_above(path.as_str()))
    }
}
