//! `mdos show`

use std::io::{self, BufRead, BufReader, IsTerminal, Read};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mdos_ledger::event::FileDigest;
use mdos_ledger::objects::Content;
use mdos_ledger::operation::Operation;
use mdos_ledger::text::{plain, size};
use mdos_ledger::{Digest, IntentId, OperationId};
use serde::Serialize;

use super::args;
use crate::app::made::{self, MadeFile, Standing};
use crate::app::{self, stored};
use crate::front::exit::Exit;
use crate::front::term::{self, JobOutput};
use crate::root::{Root, Usage, usage};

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
struct Listing<'a> {
    files: Vec<MadeFile>,
    replaced: &'a [FileDigest],
}

#[derive(Serialize)]
struct Object {
    sha256: Digest,
    bytes: u64,
}

/// The JSON of a file or an object, with its bytes as one of `text` and `base64`.
#[derive(Serialize)]
struct WithBytes<'a, T> {
    #[serde(flatten)]
    about: T,
    text: Option<&'a str>,
    base64: Option<String>,
}

pub fn show(root: &Root, args::Show { id, path }: &args::Show, json: bool) -> Result<Exit> {
    if let Some(digest) = stored::named_object(id).filter(|_| path.is_none()) {
        return print_object(root, digest, json).map(|()| Exit::Success);
    }
    let found = made::find_operation(root, id, path.as_deref());
    if !json && let Ok(operation) = &found {
        note_if_earlier(root, id, &operation.id)?;
    }
    match (found, path) {
        (Ok(operation), Some(path)) => print_file(root, &operation, &made::find_file(root, &operation, path)?, json)?,
        (Ok(operation), None) => print_list(&operation, made::list(root, &operation), json),
        (Err(error), None)
            if error.is::<Usage>() && id.len() > 5 && id.bytes().all(|digit| digit.is_ascii_hexdigit()) =>
        {
            let fix = "`mdos log` lists the operations; an object needs eight digits, and an old one may have been cleaned up";
            let unknown = || usage(format!("nothing has the id `{id}`"), fix);
            print_object(root, stored::object_starting_with(root, id)?.ok_or_else(unknown)?, json)?
        }
        (Err(error), _) => return Err(error),
    }
    Ok(Exit::Success)
}

/// An intent stands for its latest operation that has something to show, which a person could take for its latest.
pub(super) fn note_if_earlier(root: &Root, named: &str, shown: &OperationId) -> Result<()> {
    if let Some(latest) = app::later_operation(root, named, shown)? {
        let latest = format!("the latest run of `{}` is `{}`", latest.intent, latest.state());
        term::note(&format!("{latest}, and this is from an earlier run, {shown}"));
    }
    Ok(())
}

fn print_list(operation: &Operation, files: Vec<MadeFile>, json: bool) {
    let Operation { id, intent, .. } = operation;
    let replaced = made::replaced(operation);
    if json {
        return term::json(&Shown { intent, operation: id, rest: Listing { files, replaced } });
    } else if files.is_empty() {
        term::note(&format!("operation {id} of `{intent}` has no files"));
    } else if files.iter().any(|file| file.standing == Standing::Failed) {
        term::note(&format!(
            "operation {id} did not succeed, so mdos did not use these files, and only kept them for you to read"
        ));
    }
    for MadeFile { path, standing, bytes, .. } in files {
        term::print(format!("{standing:>9}  {:>9}  {}", bytes.map(size).unwrap_or_default(), plain(path.as_str())));
    }
    for FileDigest { path, sha256 } in replaced {
        term::note(&format!("it replaced {}, whose earlier bytes are the object {sha256}", plain(path.as_str())));
    }
}

fn print_file(root: &Root, operation: &Operation, file: &MadeFile, json: bool) -> Result<()> {
    let content = made::open(root, operation, file)?;
    let Operation { id, intent, .. } = operation;
    match file.standing {
        Standing::Failed if !json => term::note(&format!(
            "operation {id} did not succeed, so mdos did not use this file, and only kept it for you to read"
        )),
        Standing::Held if !json => term::note(&format!("this result of operation {id} waits for approval")),
        _ => {}
    }
    let about = json.then_some(Shown { intent, operation: id, rest: file });
    print_bytes(content, &format!("`{}`", file.path), "ID PATH", about)
}

fn print_object(root: &Root, sha256: Digest, json: bool) -> Result<()> {
    let content = stored::open_anywhere(root, sha256)?;
    let about = Object { sha256, bytes: content.size()? };
    print_bytes(content, "the object", "DIGEST", json.then_some(about))
}

/// With `about`, prints JSON. `name` and `arguments` are for the message of a refusal.
fn print_bytes(content: Content, name: &str, arguments: &str, about: Option<impl Serialize>) -> Result<()> {
    let is_too_large = content.size()? > MAX_SHOWN_BYTES;
    let mut content = BufReader::new(content);
    if about.is_none() && !io::stdout().is_terminal() {
        return match io::copy(&mut content, &mut io::stdout().lock()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        };
    }
    let to_file = format!("send it to a file with `mdos show {arguments} > FILE`");
    if is_too_large {
        return Err(usage(format!("{name} is larger than {}", size(MAX_SHOWN_BYTES)), to_file));
    } else if about.is_none() && content.fill_buf()?.contains(&0) {
        return Err(usage(format!("{name} is not text"), to_file));
    }
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes)?;
    if let Some(about) = about {
        let text = str::from_utf8(&bytes).ok();
        term::json(&WithBytes { about, text, base64: text.is_none().then(|| STANDARD.encode(&bytes)) });
    } else {
        let _ = JobOutput::new(io::stdout()).write(&String::from_utf8_lossy(&bytes));
    }
    Ok(())
}
