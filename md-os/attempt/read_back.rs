//! mdos reads the outputs itself, once every process of the job is dead. Each error here makes it `unverified`.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mdos_connectors::{Exit, Redactor};
use mdos_ledger::event::Evidence;
use mdos_ledger::objects::MAX_KEPT_BYTES;
use mdos_ledger::occasion::Cause;
use mdos_ledger::text::size;
use mdos_ledger::{Digest, WorkPath, disk};
use mdos_workspace::budget::Limit;
use mdos_workspace::built_in::BuiltIn;
use mdos_workspace::intent::{Block, Output};
use walkdir::WalkDir;

use super::execute::{Executor, Role};
use crate::plan::Due;
use crate::resolve::link_on_the_way;

/// The commit lists each file on one line of the ledger.
pub const MAX_ARTIFACTS: usize = 10_000;

/// A file that the job made.
pub struct Made {
    pub path: WorkPath,
    pub sha256: Digest,
    pub bytes: u64,
    pub executable: bool,
}

#[derive(Default)]
pub struct Verified {
    pub made: Vec<Made>,
    pub evidence: Vec<Evidence>,
}

/// `block` is the `verify` block, unless that runs on another machine.
pub fn verify(executor: &mut Executor<'_>, block: Option<&Block>) -> Result<Verified, String> {
    let due = executor.due;
    let (contract, work) = (&due.intent.contract, executor.stage.work());
    // An exit code, or a file that is merely there, does not show that work which was cut short is whole.
    let has_schemas = !contract.outputs.is_empty() && contract.outputs.iter().all(|output| output.schema.is_some());
    if let Some(name) = executor.unfinished.as_ref().filter(|_| contract.blocks.verify.is_none() && !has_schemas) {
        return Err(format!(
            "it exited with work still running, so its running processes were killed, `{name}` among them; \
            end the script with `wait`, stop what it starts, or add a `verify` block"
        ));
    }
    let mut made = Vec::new();
    // Text that was appended long ago is not there to be accepted.
    for output in
        contract.outputs.iter().filter(|output| output.append.is_none() || due.occasion.cause != Cause::Accept)
    {
        read(&work, output, &executor.redactor, &mut made)?;
    }
    let bytes = made.iter().map(|made| made.bytes).sum();
    if let Some(allowed) = executor.clearance.allowance.budget.whole(Limit::Output).filter(|allowed| bytes > *allowed) {
        return Err(format!("its outputs have {}, and `budget.output` allows {}", size(bytes), size(allowed)));
    }
    if contract.blocks.verify.is_none() && due.occasion.cause != Cause::Accept && has_only_talked(executor, due, &made)
    {
        return Err("the agent changed none of its outputs; if that can be right, add a `verify` block".into());
    }
    if let Some(block) = block {
        let inputs = executor
            .resolved
            .inputs
            .iter()
            .filter(|(path, _)| !contract.outputs.iter().any(|output| output.holds(path)));
        for (path, real) in inputs {
            let restored = executor.stage.restore(path, real);
            restored.map_err(|error| {
                format!("the job changed its input `{path}`, which cannot be put back for the verifier: {error}")
            })?;
        }
        let finished = executor.block(Role::Verify, block).map_err(|error| format!("the verify block: {error}"))?;
        if finished.exit != Exit::Code(0) {
            return Err(executor.describe("the verify block", &finished));
        }
        // No kernel keeps an unconfined verifier's hands off the outputs.
        let is_changed = |made: &&Made| !made.sha256.is_of(&work.join(&made.path));
        if let Some(changed) = made.iter().filter(|_| executor.clearance.granted.unconfined).find(is_changed) {
            return Err(format!("the verify block changed `{}`", changed.path));
        }
    }
    executor.memos = super::memory::read(executor)?;
    let evidence = [
        (Evidence::Outputs, !made.is_empty()),
        (Evidence::Schema, contract.outputs.iter().any(|output| output.schema.is_some())),
        (Evidence::VerifyBlock, contract.blocks.verify.is_some()),
        (Evidence::ExitCode, made.is_empty() && contract.blocks.verify.is_none()),
    ];
    Ok(Verified {
        made,
        evidence: evidence.into_iter().filter_map(|(evidence, held)| held.then_some(evidence)).collect(),
    })
}

/// An agent that was to edit a file may have left it as it was. Its reply counts only where nothing else is wanted.
fn has_only_talked(executor: &Executor<'_>, due: &Due, made: &[Made]) -> bool {
    let Some(BuiltIn::Agent(agent)) = due.intent.built_in.as_deref() else { return false };
    let is_reply = |path: &WorkPath| agent.reply.as_ref() == Some(path);
    let is_work = |made: &Made| !is_reply(&made.path) && executor.stage.inputs.get(&made.path) != Some(&made.sha256);
    !made.iter().any(is_work) && !due.intent.contract.outputs.iter().all(|output| is_reply(&output.path))
}

pub(super) fn read(work: &Path, output: &Output, redactor: &Redactor, made: &mut Vec<Made>) -> Result<(), String> {
    let (name, top, before) = (&output.path, work.join(&output.path), made.len());
    if let Some(link) = link_on_the_way(work, name) {
        return Err(format!("the output `{link}` is a link"));
    }
    match (top.exists(), top.is_dir(), output.tree) {
        (false, ..) => return Err(format!("the job reported success, but did not write `{name}`")),
        (_, true, false) => return Err(format!("the output `{name}` is a folder; declare it as `{name}/`")),
        (_, false, true) => return Err(format!("the output `{name}/` is not a folder")),
        _ => {}
    }
    let schema = output.schema.as_ref().map(|schema| schema.compile()).transpose()?;
    for entry in WalkDir::new(&top).sort_by_file_name() {
        let entry = entry.map_err(|error| format!("the output `{name}` cannot be read: {error}"))?;
        let path = WorkPath::below(work, entry.path())
            .map_err(|cause| format!("a file in `{name}/` cannot be kept: {cause}"))?;
        let unreadable = |error: io::Error| format!("the output `{path}` cannot be read: {error}");
        let metadata = entry.path().symlink_metadata().map_err(unreadable)?;
        if entry.depth() > 0 && entry.file_name().eq_ignore_ascii_case(".git") {
            return Err(format!("the output `{path}` would be a Git repository, whose settings can run programs"));
        } else if metadata.is_dir() {
            continue;
        } else if metadata.is_symlink() || metadata.nlink() > 1 {
            return Err(format!("the output `{path}` is a link"));
        } else if output.append.is_some() && metadata.len() > MAX_KEPT_BYTES {
            return Err(format!("the text to append to `{path}` is larger than 16 MiB"));
        } else if made.len() == MAX_ARTIFACTS {
            return Err(format!("there are more than {MAX_ARTIFACTS} output files; pack them into an archive"));
        }
        // Before the schema, whose complaint would quote it.
        let file = || Ok(path.as_str().as_bytes().chain(disk::open(entry.path())?));
        if let Some(secret) = redactor.find(file).map_err(unreadable)? {
            return Err(format!("the output `{path}` holds the secret `{secret}`"));
        }
        let (sha256, bytes) = (Digest::of_file(entry.path()).map_err(unreadable)?, metadata.len());
        if let Some(schema) = &schema {
            let checked = schema.check_file(path.as_ref(), disk::open(entry.path()).map_err(unreadable)?);
            checked.map_err(|cause| format!("`{path}` breaks its schema: {cause}"))?;
        }
        made.push(Made { path, sha256, bytes, executable: metadata.mode() & 0o100 != 0 });
    }
    if made.len() == before { Err(format!("the job reported success, but wrote nothing in `{name}/`")) } else { Ok(()) }
}

/// What the workspace holds where the outputs will go.
pub fn standing_outputs(workspace: &Path, outputs: &[Output]) -> io::Result<BTreeMap<WorkPath, Digest>> {
    let mut standing = BTreeMap::new();
    for output in outputs.iter().filter(|output| output.append.is_none()) {
        let walk = WalkDir::new(workspace.join(&output.path)).max_depth(if output.tree { usize::MAX } else { 0 });
        for entry in walk.into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
            let found = disk::optional(Digest::of_file(entry.path()));
            let found = found.map_err(|error| disk::failed("read", entry.path(), &error))?;
            standing.extend(WorkPath::below(workspace, entry.path()).ok().zip(found));
        }
    }
    Ok(standing)
}
