//! Puts a person's request in the inbox, with the signature that a decision may need.

use anyhow::Result;
use mdos_ledger::OperationId;
use mdos_ledger::inbox::{Action, Inbox, Request};
use mdos_ledger::line::{Head, VERSION};
use mdos_ledger::state::State;
use mdos_workspace::keys::{Purpose, signer};
use mdos_workspace::policy::Policy;

use crate::cli::Signing;
use crate::cycle;
use crate::exit::usage;
use crate::root::Root;
use crate::signing::sign;

pub fn request(root: &Root, answers: Head, action: Action) -> Result<OperationId> {
    let request = Request { v: VERSION, id: cycle::random()?.into(), answers, ledger: None, action };
    Inbox::of(&root.layout.ledger).post(&request, None, jiff::Timestamp::now())?;
    Ok(request.id)
}

pub fn decision(root: &Root, state: &State, answers: Head, action: Action, signing: &Signing) -> Result<OperationId> {
    let request = Request { v: VERSION, id: cycle::random()?.into(), answers, ledger: Some(state.origin), action };
    let (Policy { front, own_keys, .. }, text) = (Policy::load(&root.layout), request.text()?);
    let key = signing.key.clone().or(own_keys.into_iter().next());
    let signature = key.map(|key| sign(Purpose::Decision, &key, &text)).transpose()?;
    if !front.accepts(signature.as_ref().and_then(|signature| signer(Purpose::Decision, &text, signature)).as_deref()) {
        return Err(usage(
            "a decision counts here only if one of the policy's `approvers` signs it",
            "name such an SSH key with `--key PATH`",
        ));
    }
    Inbox::of(&root.layout.ledger).post(&request, signature.as_deref(), jiff::Timestamp::now())?;
    Ok(request.id)
}
