//! `mdos show`

use std::io::{self, BufRead, BufReader, IsTerminal, Read};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mdos_ledger::operation::Operation;
use mdos_ledger::text::{plain, size};
use mdos_ledger::{IntentId, OperationId};
use serde::Serialize;

use super::args;
use crate::app::made::{self, MadeFile, Standing};
use crate::front::exit::Exit;
use crate::front::term::{self, JobOutput};
use crate::root::{Root, usage};

/// The most that goes to a terminal or into JSON.
const MAX_SHOWN_BYTES: u64 = 64 << 20;

#[derive(Serialize)]
struct Shown<'a, T> {
    intent: &'a IntentId,
    operation: &'a OperationId,
    #[serde(flatten)]
    rest: T,
}

#[derive(Serialize)]
struct Listing {
    files: Vec<MadeFile>,
}

#[derive(Serialize)]
struct Content<'a> {
    #[serde(flatten)]
    file: &'a MadeFile,
    text: Option<&'a str>,
    base64: Option<String>,
}

pub fn show(root: &Root, args::Show { id, path }: &args::Show, json: bool) -> Result<Exit> {
    let operation = made::find_operation(root, id, path.as_deref())?;
    match path {
        Some(path) => print_file(root, &operation, &made::find_file(root, &operation, path)?, json)?,
        None => print_list(&operation, made::list(root, &operation), json),
    }
    Ok(Exit::Success)
}

fn print_list(Operation { id, intent, .. }: &Operation, files: Vec<MadeFile>, json: bool) {
    if json {
        return term::json(&Shown { intent, operation: id, rest: Listing { files } });
    } else if files.is_empty() {
        term::note(&format!("operation {id} of `{intent}` has no files"));
    }
    for MadeFile { path, standing, bytes, .. } in files {
        term::print(format!("{standing:>9}  {:>9}  {}", bytes.map(size).unwrap_or_default(), plain(path.as_str())));
    }
}

fn print_file(root: &Root, operation: &Operation, file: &MadeFile, json: bool) -> Result<()> {
    let mut content = BufReader::new(made::open(root, operation, file)?);
    let Operation { id, intent, .. } = operation;
    match file.standing {
        Standing::Failed if !json => {
            term::note(&format!("operation {id} did not succeed, so this was never published"))
        }
        Standing::Held if !json => term::note(&format!("this result of operation {id} waits for approval")),
        _ => {}
    }
    if !json && !io::stdout().is_terminal() {
        return match io::copy(&mut content, &mut io::stdout().lock()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        };
    }
    let to_file = "send it to a file with `mdos show ID PATH > FILE`";
    if file.bytes > Some(MAX_SHOWN_BYTES) {
        return Err(usage(format!("`{}` is larger than {}", file.path, size(MAX_SHOWN_BYTES)), to_file));
    } else if !json && content.fill_buf()?.contains(&0) {
        return Err(usage(format!("`{}` is not text", file.path), to_file));
    }
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes)?;
    if json {
        let text = str::from_utf8(&bytes).ok();
        let rest = Content { file, text, base64: text.is_none().then(|| STANDARD.encode(&bytes)) };
        term::json(&Shown { intent, operation: id, rest });
    } else {
        let _ = JobOutput::new(io::stdout()).write(&String::from_utf8_lossy(&bytes));
    }
    Ok(())
}
