//! Puts a person's request in the inbox, with the signature that a decision may need.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use mdos_ledger::OperationId;
use mdos_ledger::inbox::{Action, Inbox, Request};
use mdos_ledger::line::{Head, VERSION};
use mdos_ledger::state::State;
use mdos_workspace::policy::{NAMESPACE, Policy, signer};

use crate::cli::Signing;
use crate::cycle;
use crate::exit::usage;
use crate::root::Root;

pub fn request(root: &Root, answers: Head, action: Action) -> Result<OperationId> {
    let request = Request { v: VERSION, id: cycle::random()?.into(), answers, ledger: None, action };
    Inbox::of(&root.layout.ledger).post(&request, None, jiff::Timestamp::now())?;
    Ok(request.id)
}

pub fn decision(root: &Root, state: &State, answers: Head, action: Action, signing: &Signing) -> Result<OperationId> {
    let request = Request { v: VERSION, id: cycle::random()?.into(), answers, ledger: Some(state.origin), action };
    let (Policy { front, own_keys, .. }, text) = (Policy::load(&root.layout), request.text()?);
    let key = signing.key.clone().or(own_keys.into_iter().next());
    let signature = key.map(|key| sign(&key, &text)).transpose()?;
    if !front.accepts(signature.as_ref().and_then(|signature| signer(&text, signature)).as_deref()) {
        return Err(usage(
            "a decision counts here only if one of the policy's `approvers` signs it",
            "name such an SSH key with `--key PATH`",
        ));
    }
    Inbox::of(&root.layout.ledger).post(&request, signature.as_deref(), jiff::Timestamp::now())?;
    Ok(request.id)
}

/// `ssh-keygen` knows passphrases, agents and hardware keys, so mdos never holds a private key.
fn sign(key: &Path, text: &str) -> Result<String> {
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"]).arg(key).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().context("cannot start `ssh-keygen`, which signs decisions")?;
    // If it gives up before it reads, its exit status says so.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(text.as_bytes()));
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "`ssh-keygen` could not sign with {}", key.display());
    Ok(String::from_utf8(output.stdout)?)
}
