//! Whole files: those that an operation made, and the inputs of a request for approval.

use std::io::Read;

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::OperationId;
use mdos_ledger::event::FileDigest;
use mdos_ledger::operation::Operation;
use mdos_ledger::text::{count, escape_invisible, size};
use mdos_workspace::built_in::percent_encoded;

use super::parts::{self, text};
use crate::app::made::{self, MadeFile, Standing};
use crate::app::overview::Overview;
use crate::app::stored::{self, StoredText};
use crate::front::web::query::Query;

const MAX_LISTED: usize = 200;
const MAX_READ_BYTES: u64 = 4 << 20;
const MAX_INPUTS: usize = 20;
const MAX_OPEN_INPUTS: usize = 3;
const MAX_INPUT_BYTES: u64 = 256 << 10;

/// The same path is a view below `/`, and the file's bytes below `/api/v1`.
fn file_path(operation: &OperationId, file: &MadeFile) -> String {
    format!("{}/file?path={}", parts::operation_path(operation), percent_encoded(file.path.as_str()))
}

fn download(operation: &OperationId, file: &MadeFile) -> Markup {
    let name = file.path.as_str().rsplit('/').next().unwrap_or_default();
    parts::download_button("Download", &file_path(operation, file), name)
}

fn caveat(standing: Standing) -> Markup {
    html! {
        @match standing {
            Standing::Failed => p.dim { "The attempt did not succeed, so nothing that it made was published." },
            Standing::Held => p.dim { "This result waits for approval." },
            Standing::Committed => {},
        }
    }
}

pub fn section(overview: &Overview<'_>, operation: &Operation) -> Markup {
    let files = made::list(overview.root, operation);
    html! {
        @if let Some(first) = files.first() {
            section id="files" {
                h2 { "Files" }
                (caveat(first.standing))
                table { tbody {
                    @for file in files.iter().take(MAX_LISTED) {
                        tr {
                            td.wide { a href=(file_path(&operation.id, file)) { (text(&file.path)) } }
                            td.number.dim { (file.bytes.map(size).unwrap_or_default()) }
                            td { (download(&operation.id, file)) }
                        }
                    }
                } }
                @if files.len() > MAX_LISTED { p.dim { "And " (count(files.len() - MAX_LISTED, "other")) "." } }
            }
        }
    }
}

pub fn view(overview: &Overview<'_>, id: &str, query: &Query) -> Result<Markup> {
    let root = overview.root;
    let path = query.get("path").unwrap_or_default();
    let operation = made::find_operation(root, id, Some(path))?;
    let file = made::find_file(root, &operation, path)?;
    let mut bytes = Vec::new();
    let content = if file.bytes > Some(MAX_READ_BYTES) {
        StoredText::TooLarge
    } else {
        made::open(root, &operation, &file)?.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
        StoredText::of(bytes)
    };
    Ok(html! {
        div.title { h1 { (text(&file.path)) } (download(&operation.id, &file)) }
        p.lead {
            "As " a href=(parts::operation_path(&operation.id)) { "operation " (operation.id) } " of "
            (parts::intent_name(overview, &operation.intent)) " made it."
        }
        (caveat(file.standing))
        @match content {
            StoredText::Text(whole) => pre.card tabindex="0" { (parts::lines(&whole)) },
            StoredText::TooLarge => (parts::empty("It is too large to show here.")),
            _ => (parts::empty("It is not text.")),
        }
        (super::lineage::section(overview, &operation.id, &file.path)?)
    })
}

/// Only the bytes that the request's digest covers are shown, with invisible characters escaped.
pub fn inputs(overview: &Overview<'_>, files: &[&FileDigest]) -> Markup {
    html! {
        @for (index, file) in files.iter().take(MAX_INPUTS).enumerate() {
            details.card.file open[index < MAX_OPEN_INPUTS] {
                summary { "Input " b { (text(&file.path)) } " " span.dim { code { (file.sha256.short()) } } }
                @match stored::input(overview.root, file, MAX_INPUT_BYTES) {
                    Ok(StoredText::Text(whole)) => pre.content tabindex="0" { @for line in whole.lines() { (escape_invisible(line)) "\n" } },
                    Ok(StoredText::TooLarge) => p.dim { "It is too large to show here." },
                    Ok(StoredText::Binary) => p.dim { "It is not text." },
                    Ok(StoredText::NotKept) | Err(_) => p.dim { "This machine no longer has the file as it was." },
                }
            }
        }
        @if files.len() > MAX_INPUTS { p.dim { "The content of " (count(files.len() - MAX_INPUTS, "further input")) " is not shown." } }
    }
}
