//! YAML as a tree that remembers where each node was written. A scalar stays text until a reader asks for a type, so
//! `id: no` and `id: 007` are what they look like.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle};
use serde_json::Value as Json;

use crate::diagnostic::{Fault, fault};

const MAX_DEPTH: usize = 40;

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Range<usize>,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Scalar { text: String, quoted: bool },
    List(Vec<Node>),
    Map(Vec<(Key, Node)>),
}

#[derive(Clone, Debug)]
pub struct Key {
    pub span: Range<usize>,
    pub name: String,
}

/// Parses `text[range]`. Spans count from the start of `text`.
pub fn parse(text: &str, range: Range<usize>) -> Result<Node, Fault> {
    let (yaml, lost) = with_plain_spaces(&text[range.clone()]);
    let place = |at: usize| range.start + at + lost.partition_point(|&space| space < at);
    let mut document = None;
    let mut open: Vec<(Range<usize>, Vec<Node>)> = Vec::new();
    for item in Parser::new_from_str(&yaml) {
        let (event, span) = item.map_err(|error| {
            let at = place(error.marker().byte_offset().unwrap_or_default());
            fault(&(at..at + 1), format!("this is not valid YAML: {}", error.info()), syntax_fix(text, at))
        })?;
        let span = span.byte_range().unwrap_or_default();
        let span = place(span.start)..place(span.end);
        let node = match event {
            Event::Scalar { tag: Some(_), .. } => {
                return Err(fault(
                    &span,
                    "a value that starts with `!` is a YAML tag",
                    "put the value in double quotes",
                ));
            }
            Event::Scalar { value, style, .. } => Node {
                span,
                value: Value::Scalar { text: value.into_owned(), quoted: !matches!(style, ScalarStyle::Plain { .. }) },
            },
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                if open.len() == MAX_DEPTH {
                    return Err(fault(&span, format!("this is nested more than {MAX_DEPTH} deep"), "flatten it"));
                }
                open.push((span, Vec::new()));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let (start, children) = open.pop().unwrap_or_default();
                let value =
                    if matches!(event, Event::MappingEnd { .. }) { pair_up(children)? } else { Value::List(children) };
                Node { span: start.start..span.end, value }
            }
            Event::Alias { .. } | Event::UnresolvedAlias { .. } => {
                let fix = "put a glob in double quotes, or write out the value that is repeated";
                return Err(fault(&span, "a value that starts with `*` is a YAML alias, and those are not read", fix));
            }
            _ => continue,
        };
        match (open.last_mut(), &document) {
            (Some((_, children)), _) => children.push(node),
            (None, None) => document = Some(node),
            (None, Some(_)) => return Err(fault(&node.span, "a second YAML document starts here", "join the two")),
        }
    }
    Ok(document.unwrap_or(Node { span: range, value: Value::Map(Vec::new()) }))
}

/// Replaces the no-break spaces that web pages and word processors put where YAML needs plain ones. Those inside a
/// value stay. Also returns an offset for each byte removed, to map spans back.
fn with_plain_spaces(yaml: &str) -> (Cow<'_, str>, Vec<usize>) {
    let is_odd = |c: char| c.is_whitespace() && !c.is_ascii();
    if yaml.is_ascii() {
        return (yaml.into(), Vec::new());
    }
    let mut plain = String::new();
    let mut lost = Vec::new();
    let mut brackets = 0u32;
    for line in yaml.split_inclusive('\n') {
        let mut in_gap = true;
        let mut has_key = false;
        let mut quote = None;
        let content = line.trim_end().len();
        for (at, c) in line.char_indices() {
            let rest = &line[at + c.len_utf8()..];
            let ends_value = at >= content || rest.starts_with('#') || brackets > 0 && rest.starts_with([']', '}']);
            if is_odd(c) && quote.is_none() && (in_gap || ends_value) {
                lost.extend(std::iter::repeat_n(plain.len(), c.len_utf8() - 1));
                plain.push(' ');
                continue;
            }
            plain.push(c);
            match c {
                _ if quote.is_some() => quote = quote.filter(|quote| *quote != c),
                '"' | '\'' if in_gap => {
                    quote = Some(c);
                    in_gap = false;
                }
                '[' | '{' if in_gap => brackets += 1,
                ']' | '}' => {
                    brackets = brackets.saturating_sub(1);
                    in_gap = false;
                }
                ':' if brackets > 0 || !has_key => {
                    has_key = true;
                    in_gap = true;
                }
                ',' => in_gap = brackets > 0,
                _ => in_gap &= matches!(c, ' ' | '-'),
            }
        }
    }
    (plain.into(), lost)
}

fn syntax_fix(text: &str, at: usize) -> String {
    let start = text[..text.floor_char_boundary(at)].rfind('\n').map_or(0, |index| index + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let before = text[..start].lines().next_back().unwrap_or_default();
    let is_cramped = |line: &&str| line.contains(':') && !line.contains(": ") && !line.trim_end().ends_with(':');
    if line.starts_with('\t') {
        "indent with spaces, not tabs".into()
    } else if line.contains(['“', '”', '‘', '’']) {
        "use straight quotes (\")".into()
    } else if let Some(cramped) = [before, line].into_iter().find(is_cramped) {
        format!("put a plain space after the colon in `{}`", cramped.trim())
    } else if let Some((key, value)) =
        line.trim().split_once(": ").filter(|(_, value)| value.starts_with(['*', '@', '%', '`']))
    {
        format!("put the value in double quotes: `{key}: \"{value}\"`")
    } else if line.contains(['*', '@', '!', '%', '`', '$']) || line.matches(": ").count() > 1 {
        "put the value in double quotes".into()
    } else {
        "check the indentation, and that each bracket and quote above is closed".into()
    }
}

fn pair_up(nodes: Vec<Node>) -> Result<Value, Fault> {
    let mut pairs = Vec::new();
    let mut names = BTreeSet::new();
    let mut nodes = nodes.into_iter();
    while let (Some(key), Some(value)) = (nodes.next(), nodes.next()) {
        let Value::Scalar { text: name, .. } = key.value else {
            return Err(fault(&key.span, "a key must be text", "put it in double quotes"));
        };
        if !names.insert(name.clone()) {
            let twice = fault(&key.span, format!("`{name}` is given twice"), "keep one");
            return Err(Fault { is_duplicate_key: true, ..twice });
        }
        pairs.push((Key { span: key.span, name }, value));
    }
    Ok(Value::Map(pairs))
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, quoted: false } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// Obsidian's property editor shows a nested value as JSON, and saves it as a string once it is edited. This parses
    /// such strings under `keys` back into maps and lists.
    pub fn with_json_in(mut self, keys: &[&str]) -> Self {
        if let Value::Map(pairs) = &mut self.value {
            for (_, node) in pairs.iter_mut().filter(|(key, _)| keys.contains(&&*key.name.to_lowercase())) {
                match &mut node.value {
                    Value::List(items) => items.iter_mut().for_each(Self::unquote),
                    _ => node.unquote(),
                }
            }
        }
        self
    }

    fn unquote(&mut self) {
        if let Value::Scalar { text, quoted: true } = &self.value
            && matches!(serde_json::from_str(text), Ok(Json::Object(_) | Json::Array(_)))
            && (text.contains('"') || text == "{}")
            && let Ok(mut node) = parse(text, 0..text.len())
        {
            node.point_at(&self.span);
            *self = node;
        }
    }

    fn point_at(&mut self, span: &Range<usize>) {
        self.span = span.clone();
        match &mut self.value {
            Value::Scalar { .. } => {}
            Value::List(items) => items.iter_mut().for_each(|item| item.point_at(span)),
            Value::Map(pairs) => {
                for (key, value) in pairs {
                    key.span = span.clone();
                    value.point_at(span);
                }
            }
        }
    }

    /// For values that mdos only passes on: schemas, and the settings of a connector.
    pub fn to_json(&self) -> Json {
        match &self.value {
            _ if self.is_null() => Json::Null,
            Value::Scalar { text, quoted: true } => text.as_str().into(),
            Value::Scalar { text, .. } => match text.as_str() {
                "true" | "True" | "TRUE" => true.into(),
                "false" | "False" | "FALSE" => false.into(),
                _ => text.parse().map_or_else(|_| text.as_str().into(), Json::Number),
            },
            Value::List(items) => items.iter().map(Node::to_json).collect(),
            Value::Map(pairs) => pairs.iter().map(|(key, value)| (key.name.clone(), value.to_json())).collect(),
        }
    }
}
