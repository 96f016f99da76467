//! Signs with SSH keys, and keeps the checkpoint by which a rewritten chain is caught.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use mdos_ledger::chain::{End, Untrusted};
use mdos_ledger::checkpoint::Checkpoint;
use mdos_ledger::line::Head;
use mdos_workspace::keys::{self, Purpose};
use mdos_workspace::layout::Layout;

/// Signs with `ssh-keygen`, which handles passphrases, agents and hardware keys, so mdos needs no private key itself.
pub fn sign(purpose: Purpose, key: &Path, text: &str) -> Result<String> {
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-Y", "sign", "-n", &purpose.to_string(), "-f"]).arg(key);
    if purpose == Purpose::Checkpoint {
        // Never prompt for a passphrase: the cycle is unattended, and holds the lock.
        command.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false").stderr(Stdio::piped());
    }
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = spawned.context("cannot start `ssh-keygen`, which does the signing")?;
    // A write error is ignored: if `ssh-keygen` exits before reading, its exit status reports the failure.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(text.as_bytes()));
    let output = child.wait_with_output()?;
    let said = String::from_utf8_lossy(&output.stderr).lines().last().map(|line| format!(": {line}"));
    ensure!(output.status.success(), "`ssh-keygen` could not sign with {}{}", key.display(), said.unwrap_or_default());
    Ok(String::from_utf8(output.stdout)?)
}

/// The fingerprint of `signing_key`, if that is on this machine.
pub fn own_key(layout: &Layout) -> Option<String> {
    let key = layout.signing_key.as_ref()?;
    keys::in_file(key).or_else(|| keys::in_file(&key.with_added_extension("pub")))
}

pub fn signer(checkpoint: &Checkpoint) -> Option<String> {
    keys::signer(Purpose::Checkpoint, &Checkpoint::message(checkpoint.head), &checkpoint.signature)
}

/// Checks that `key` has signed the chain up to its end.
pub fn check(layout: &Layout, end: &End, key: &str) -> Result<(), Untrusted> {
    let cause = match end.checkpoint.as_ref().map(|checkpoint| (checkpoint.head.seq, signer(checkpoint))) {
        None => "there is no checkpoint, so nothing is signed".to_owned(),
        Some((_, None)) => "its signature is not sound".to_owned(),
        Some((_, Some(other))) if other != key => format!("it is signed by {other}, and not by {key}"),
        Some((seq, _)) if seq < end.head.seq => format!("entries {} to {} are not signed", seq + 1, end.head.seq),
        Some(_) => return Ok(()),
    };
    Err(Untrusted::new(&layout.ledger.checkpoint_file(), None, cause))
}

/// Guards against signing a chain that somebody else rewrote. This machine must have seen the ledger before, or the
/// chain must already be signed with this machine's key.
pub fn check_is_own_chain(layout: &Layout, end: &End) -> Result<(), Untrusted> {
    let is_unseen = end.head.seq > 0 && layout.ledger.seen().is_none();
    let Some(key) = own_key(layout).filter(|_| is_unseen) else { return Ok(()) };
    let fix = "if you know this ledger to be genuine, `mdos run-once --take-over` signs it as it is";
    check(layout, end, &key).map_err(|untrusted| untrusted.with_fix(fix))
}

/// Signs `head`, which must be durable, unless the `last` checkpoint already signs it with this key.
pub fn sign_checkpoint(layout: &Layout, head: Head, last: Option<&Checkpoint>) -> Result<()> {
    let is_signed = || last.is_some_and(|last| last.head == head && signer(last) == own_key(layout));
    let Some(key) = layout.signing_key.as_ref().filter(|_| head.seq > 0 && !is_signed()) else { return Ok(()) };
    let signature = sign(Purpose::Checkpoint, key, &Checkpoint::message(head))?;
    let checkpoint = Checkpoint { head, signature };
    ensure!(signer(&checkpoint).is_some(), "`signing_key` is not of type Ed25519, ECDSA P-256 or RSA");
    Ok(checkpoint.store(&layout.ledger)?)
}
