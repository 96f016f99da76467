//! `mdos verify` and `mdos export`

use std::path::{Path, PathBuf};

use anyhow::Result;
use mdos_ledger::text::{count, plain, shell_word};
use serde_json::json;

use crate::app::bundle::Checked;
use crate::app::export::Exported;
use crate::app::verify::{self, Repair, Signature, Verified};
use crate::app::{self};
use crate::front::exit::Exit;
use crate::front::term::{self, GREEN};
use crate::root::Root;

pub fn verify(root: &Root, key: Option<&Path>, json: bool) -> Result<Exit> {
    let verified = verify::verify(root, key)?;
    if json {
        term::json(&verified);
        return Ok(Exit::Success);
    }
    let Verified { head, torn_tail, objects, lacking, checkpoint, repairs, .. } = verified;
    term::print(match head.seq {
        0 => "The ledger is empty.".to_owned(),
        _ => format!(
            "{GREEN}The chain is sound{GREEN:#}: each entry of the ledger matches its hash. The last is number {}, with the \
             hash {}\nThe files that it stores ({}) all match their hashes.",
            head.seq,
            head.hash,
            count(objects, "object")
        ),
    });
    if !lacking.is_empty() {
        term::print(format!(
            "This copy lacks {}. Large objects are not in Git, but in ledger/objects/large/ of the root that made them.",
            count(lacking.len(), "large object")
        ));
    }
    match checkpoint {
        Some(Signature { head, key: Some(signer) }) => {
            term::print(format!("It is signed up to entry {} by {signer}", head.seq))
        }
        _ if root.layout.signing_key.is_some() => term::print("Nothing is signed yet."),
        _ => {}
    }
    for Repair { seq, incomplete } in repairs {
        let loss = if incomplete { ", and the entries before that are not all as they were first written" } else { "" };
        term::print(format!("It was repaired at entry {seq}{loss}."));
    }
    if torn_tail {
        term::print("Its last line was cut short. The next cycle sets that line aside.");
    }
    Ok(Exit::Success)
}

pub fn bundle(folder: &Path, key: Option<&Path>, json: bool) -> Result<Exit> {
    let Checked { manifest, operation, signer } = verify::bundle(folder, key)?;
    if json {
        let state = operation.state();
        let omitted = &manifest.omitted;
        term::json(&json!({
            "ok": true, "intent": operation.intent, "operation": operation.id, "state": state,
            "entries": manifest.entries, "omitted": omitted, "key": signer,
        }));
        return Ok(Exit::Success);
    }
    term::print(format!(
        "{GREEN}The bundle is sound{GREEN:#}: operation {} of {}",
        operation.id,
        plain(operation.intent.as_str())
    ));
    term::print(term::row(operation.state(), operation.intent.as_str(), 0, &operation.reason()));
    for made in operation.artifacts() {
        let place = if manifest.omitted.contains(&made.sha256) {
            "only its hash is here".to_owned()
        } else {
            format!("objects/{}", made.sha256)
        };
        term::print(term::labelled(term::DIM, "artifact", made.path.as_str(), 0, &place));
    }
    term::print(signer.map_or("It is not signed, so it does not prove who made it.".to_owned(), |signer| {
        format!("It is signed by {signer}")
    }));
    Ok(Exit::Success)
}

pub fn export(root: &Root, id: &str, into: Option<PathBuf>, unsearched: bool, json: bool) -> Result<Exit> {
    let Exported { intent, operation, name, folder, objects, omitted, signer } =
        app::export::export(root, id, into, unsearched)?;
    if json {
        term::json(
            &json!({"intent": intent, "operation": operation, "bundle": folder.to_string_lossy(), "omitted": omitted, "key": signer}),
        );
        return Ok(Exit::Success);
    }
    let name = name.to_string_lossy();
    let signed = if signer.is_some() { "signed" } else { "not signed" };
    term::print(plain(&format!("Wrote {name}: operation {operation}, with {}, {signed}.", count(objects, "object"))));
    for object in omitted {
        term::print(format!("The object {} is not kept on this machine, so only its hash is in it.", object.short()));
    }
    term::print(plain(&format!("`mdos verify {}` checks it on any machine.", shell_word(&name))));
    Ok(Exit::Success)
}
