//! Reads the tables of a policy file. What a reviewer sees rendered must be what is enforced, so anything that looks
//! like a rule and is not one is a fault.

use std::ops::Range;
use std::path::Path;

use mdos_ledger::words;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::request::network_glob;
use super::{Capability, Decision, PolicyFrontMatter, Row};
use crate::diagnostic::{Diagnostic, Fault, fault};
use crate::fields::word;
use crate::glob::{Glob, GlobError, escape};
use crate::layout::Layout;
use crate::manifest::built_in_name;
use crate::server::row_scope;
use crate::source::Source;
use crate::{dates, note};

words! {
    Column {
        Decision = "Decision",
        Source = "Source",
        Capability = "Capability",
        Scope = "Scope",
        Until = "Until",
        Why = "Why",
    }
}

#[derive(Clone, Default)]
struct Cell {
    span: Range<usize>,
    text: String,
    code_spans: usize,
    /// Part of the cell is bold or italic, so its `*` or `_` may be formatting and not part of a glob.
    emphasised: bool,
    /// The cell holds a link, HTML or struck-out text.
    marked_up: bool,
}

pub fn read(source: &Source, layout: &Layout, front: &mut PolicyFrontMatter) -> Result<Vec<Row>, Vec<Diagnostic>> {
    let text = &source.text;
    let parts = note::conflict_marker(text).map_or_else(|| note::split(text), Err);
    let (front_matter, start) = parts.map_err(|fault| vec![source.explain(fault)])?;
    let mut faults = Vec::new();
    let sets_limits =
        front_matter.is_some_and(|node| front.add(&node.with_json_in(&["limits", "daily"]), source, &mut faults));
    if text[start..].trim().is_empty() && !sets_limits {
        faults.push(fault(&(start..start), "the policy file is empty", "restore it, or delete it"));
    }

    let line_starts: Vec<_> = note::lines(text).map(|(start, _)| start).collect();
    let mut rows = Vec::new();
    let mut columns = None;
    let mut cells = Vec::new();
    let mut cell = Cell::default();
    // Tables, examples and comments: the stretches in which a `|` is accounted for.
    let mut accounted = Vec::from_iter(Some(0..start));
    let mut comment_marks = 0;
    for (event, span) in
        Parser::new_ext(&text[start..], Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).into_offset_iter()
    {
        let span = start + span.start..start + span.end;
        match event {
            Event::Start(Tag::Table(_)) => accounted.push(span),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) if note::is_closed(&text[span.clone()]) => {
                accounted.push(span)
            }
            Event::Start(Tag::HtmlBlock) if text[span.clone()].trim_start().starts_with("<!--") => {
                accounted.extend(text[span.clone()].find("-->").map(|end| span.start..span.start + end));
            }
            Event::Html(html) | Event::InlineHtml(html) if html.to_lowercase().contains("<table") => {
                faults.push(fault(&span, "an HTML table is not read", "write it as a Markdown table"));
            }
            Event::Start(Tag::TableCell) => cell = Cell { span: trimmed(text, span), ..Cell::default() },
            Event::Text(part) => {
                comment_marks += part.matches("%%").count();
                cell.text += &part;
            }
            Event::Code(part) => {
                cell.text += &part;
                cell.code_spans += 1;
            }
            // Markdown takes the stars of `a/**, b/**` for emphasis. They are put back.
            Event::Start(Tag::Emphasis | Tag::Strong) | Event::End(TagEnd::Emphasis | TagEnd::Strong) => {
                let width = if matches!(event, Event::Start(Tag::Strong) | Event::End(TagEnd::Strong)) { 2 } else { 1 };
                cell.text += &text[span.start..span.start + width];
                let styled = &text[span.clone()];
                let is_glob = styled.trim_start_matches('*').starts_with('/')
                    || span != cell.span && styled.contains('/') && text[..span.start].ends_with('/');
                cell.emphasised |= !styled.starts_with('*') || !is_glob;
            }
            Event::Start(Tag::Strikethrough | Tag::Link { .. } | Tag::Image { .. }) | Event::InlineHtml(_) => {
                cell.marked_up = true
            }
            Event::End(TagEnd::TableCell) => cells.push(std::mem::take(&mut cell)),
            Event::End(TagEnd::TableHead) => {
                columns = header(&std::mem::take(&mut cells), &span).map_err(|fault| faults.push(fault)).ok();
            }
            Event::End(TagEnd::TableRow) => {
                let cells = std::mem::take(&mut cells);
                let Some(columns) = &columns else { continue };
                let place = format!("{}:{}", source.name, line_starts.partition_point(|&start| start <= span.start));
                let ruling = columns.iter().zip(&cells).filter(|(column, _)| **column != Column::Why);
                faults.extend(ruling.filter_map(|(_, cell)| source.invalid_bytes_in(cell.span.clone())));
                // The parser drops cells beyond the header's, as a renderer does.
                let dropped = cells.last().and_then(|last| text.get(last.span.end..span.end)).unwrap_or_default();
                if dropped.contains(|c: char| c != '|' && !c.is_whitespace()) {
                    faults.push(fault(
                        &span,
                        "this row has more cells than its header",
                        "put each row on a line of its own, remove a cell, or write `\\|` for a literal bar",
                    ));
                } else if comment_marks % 2 == 1 {
                    faults.push(fault(
                        &span,
                        "this row is inside a `%%` comment, which only some readers hide",
                        "delete it, or use `<!-- -->`",
                    ));
                } else if cells.iter().any(|cell| !cell.text.trim().is_empty()) {
                    rows.extend(row(columns, &cells, place, layout).map_err(|fault| faults.push(fault)));
                }
            }
            _ => {}
        }
    }
    faults.extend(strays(text, &accounted));
    if faults.is_empty() { Ok(rows) } else { Err(source.explain_all(faults)) }
}

fn trimmed(text: &str, span: Range<usize>) -> Range<usize> {
    let cell = text.get(span.clone()).unwrap_or_default();
    let start = span.start + cell.len() - cell.trim_start().len();
    start..start + cell.trim().len()
}

/// The first of each run of lines that look like rows and are in no table.
fn strays(text: &str, accounted: &[Range<usize>]) -> Vec<Fault> {
    let mut faults = Vec::new();
    let mut in_run = false;
    let mut accounted = accounted.iter().peekable();
    for (start, line) in note::lines(text) {
        let span = start..start + line.len();
        while accounted.next_if(|stretch| stretch.end <= span.start).is_some() {}
        let content = line.trim_start_matches(|c: char| c.is_whitespace() || ">-*+#".contains(c));
        let names_decision =
            || content.split('|').any(|cell| word(cell.trim().trim_matches(['`', '*']), Decision::WORDS).is_ok());
        let stray = accounted.peek().is_none_or(|stretch| stretch.start >= span.end)
            && (content.starts_with('|')
                || content.contains('|') && (content.matches('|').count() > 2 || names_decision()));
        if stray && !in_run {
            let fix =
                "a table needs a header, then a `|---|` line with as many cells, and no blank line between its rows";
            faults.push(fault(&span, "this line looks like a rule, but is not part of a table", fix));
        }
        in_run = stray;
    }
    faults
}

fn header(cells: &[Cell], span: &Range<usize>) -> Result<Vec<Column>, Fault> {
    let mut columns = Vec::new();
    for cell in cells {
        let column = cell.word("column", Column::WORDS)?;
        if columns.contains(&column) {
            return Err(fault(&cell.span, format!("there are two `{column}` columns"), "keep one"));
        }
        columns.push(column);
    }
    match Column::WORDS[..4].iter().find(|(_, column)| !columns.contains(column)) {
        Some((name, _)) => Err(fault(span, format!("the table has no `{name}` column"), "add it")),
        None => Ok(columns),
    }
}

fn row(columns: &[Column], cells: &[Cell], place: String, layout: &Layout) -> Result<Row, Fault> {
    let absent = Cell::default();
    let cell =
        |wanted| columns.iter().zip(cells).find(|(column, _)| **column == wanted).map_or(&absent, |(_, cell)| cell);
    let decision = cell(Column::Decision).word("decision", Decision::WORDS)?;
    let capability = cell(Column::Capability).word("capability", Capability::WORDS)?;
    let until = match cell(Column::Until).text.trim() {
        "" | "-" | "–" | "—" => None,
        date => Some(dates::date(date).map_err(|cause| fault(&cell(Column::Until).span, cause, dates::FIX))?),
    };
    let restricts = decision != Decision::Allow;
    let sources = cell(Column::Source).globs("source", |text| in_workspace(text, layout, restricts))?;
    let scopes = cell(Column::Scope).globs("scope", |text| match capability {
        Capability::Input | Capability::Output | Capability::Delete => in_workspace(text, layout, restricts),
        _ if capability.is_for_machine_paths() && !text.starts_with("**") => {
            let (literal, rest) = Glob::split_literal(text);
            Ok(vec![joined(&layout.place(literal), rest)?])
        }
        Capability::Network => Ok(vec![network_glob(text)?]),
        Capability::Connector => {
            Ok(vec![Glob::new(&row_scope(built_in_name(layout.built_ins, text).unwrap_or(text)))?])
        }
        _ => Ok(vec![Glob::new(text)?]),
    })?;
    let list = |column| split_list(&cell(column).text).join(", ");
    let rule = format!("{decision} | {} | {capability} | {}", list(Column::Source), list(Column::Scope));
    let rule = rule + &until.map(|until| format!(" | {until}")).unwrap_or_default();
    Ok(Row { decision, sources, capability, scopes, until, rule, why: cell(Column::Why).text.trim().to_owned(), place })
}

fn joined(folder: &Path, rest: &str) -> Result<Glob, GlobError> {
    let folder = escape(&folder.to_string_lossy());
    Glob::new(&if rest.is_empty() { folder } else { format!("{folder}/{rest}") })
}

/// The globs for a workspace path. An `ask` or `deny` row for a link also applies to the link's target.
fn in_workspace(text: &str, layout: &Layout, restricts: bool) -> Result<Vec<Glob>, GlobError> {
    if text.starts_with('/') || text.starts_with("~/") {
        return Err(GlobError::Unfit("it must be a path from the top of the workspace, with no leading `/` or `~`"));
    }
    if text.starts_with("workspace/") && !layout.workspace.join("workspace").exists() {
        return Err(GlobError::Unfit("paths start inside the workspace, so `workspace/` must be left out"));
    }
    let mut globs = vec![Glob::new(text)?];
    let (literal, rest) = Glob::split_literal(text);
    if restricts
        && !literal.is_empty()
        && let Ok(target) = layout.place(literal).strip_prefix(&layout.workspace)
    {
        globs.push(joined(target, rest)?);
    }
    Ok(globs)
}

impl Cell {
    fn word<T: Copy>(&self, what: &str, words: &[(&str, T)]) -> Result<T, Fault> {
        if self.marked_up {
            return Err(fault(
                &self.span,
                format!("this {what} is struck out or marked up"),
                "write it plainly, or delete the row",
            ));
        }
        word(self.text.trim().trim_matches(['*', '_']), words)
            .map_err(|fix| fault(&self.span, format!("unknown {what} `{}`", self.text.trim()), fix))
    }

    fn globs(&self, what: &str, parse: impl Fn(&str) -> Result<Vec<Glob>, GlobError>) -> Result<Vec<Glob>, Fault> {
        let items = split_list(&self.text);
        let refuse = |cause: String, fix| Err(fault(&self.span, cause, fix));
        if self.emphasised || self.marked_up {
            return refuse(format!("Markdown reads this {what} as formatting"), "put it in backticks");
        } else if items.is_empty() {
            return refuse(format!("the {what} is empty"), "write `**` for everything");
        } else if self.code_spans > items.len() || self.text.contains(';') {
            return refuse(format!("the parts of this {what} are not separated"), "put a comma between them");
        }
        let mut globs = Vec::new();
        for item in items {
            if item.starts_with(['!', '"', '\'', '“', '‘', '`', '$'])
                || item.contains('\\') && !item.contains('/') && item.ends_with("\\**")
            {
                return refuse(
                    format!("`{item}` would be matched as it is written, and not as a pattern"),
                    "write a plain glob with `/`, in backticks; to exclude, add a `deny` row",
                );
            }
            if item.contains(|c: char| {
                matches!(c, '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}' | '\u{a0}')
            }) {
                return refuse(format!("this {what} has an invisible character"), "type it again");
            } else if item.split('/').any(|part| part.contains("**") && part != "**") {
                return refuse(
                    format!("`**` in `{item}` is not a whole part of the path"),
                    "write `dir/**` or `**/*.md`, with commas between globs",
                );
            }
            match parse(item) {
                Ok(parsed) => globs.extend(parsed),
                Err(cause) => {
                    return refuse(
                        format!("`{item}` is not a valid {what}: {cause}"),
                        "write a glob such as `notes/**`, or for `network` a host",
                    );
                }
            }
        }
        Ok(globs)
    }
}

/// Splits at commas, but not at one inside `{a,b}` or after `\`.
fn split_list(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let mut escaped = false;
    let items = text.split(|c| {
        if std::mem::take(&mut escaped) {
            return false;
        }
        match c {
            '\\' => escaped = true,
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        c == ',' && depth <= 0
    });
    items.map(str::trim).filter(|item| !item.is_empty()).collect()
}
