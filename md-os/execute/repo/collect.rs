//! Takes a job's commits and its uncommitted files into the private repository, and packs them.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, anyhow};
use mdos_ledger::event::Branch;
use mdos_ledger::objects::MAX_KEPT_BYTES;
use mdos_ledger::{CommitId, Digest, OperationId, WorkPath, disk};

use super::files::{move_history, remove_unsafe_entries};
use super::private::PrivateRepo;
use super::{Checkout, MAX_BUNDLE_BYTES, RepoError};
use crate::execute::secrets::Secrets;

const TRAILER: &str = "Mdos-Operation";

/// What mdos puts in the message of the last commit.
pub struct Message<'a> {
    /// The subject, if the commit is mdos's own.
    pub title: &'a str,
    pub operation: &'a OperationId,
}

/// `left` is the job's clone, without the `declared` paths. `None` if the job has changed nothing.
pub fn branch(
    checkout: &Checkout,
    left: &Path,
    message: &Message<'_>,
    declared: &[&WorkPath],
    secrets: &Secrets,
) -> Result<Option<Branch>, RepoError> {
    let Checkout { private: repo, base, name, .. } = checkout;
    let head = fetch_head(repo, left)?;
    if !repo.git("merge-base").with(["--is-ancestor", base.as_str(), &head]).succeeds() {
        return Err(RepoError::HistoryRewritten(base.clone()));
    }
    repo.refuse_shared_paths(&head, declared)?;
    let tree = write_tree(repo, left, &head)?;
    let commit = if tree != repo.git("rev-parse").with([format!("{head}^{{tree}}")]).line()? {
        let text = format!("{}\n\n{TRAILER}: {}\n", message.title, message.operation);
        repo.git("commit-tree").with([&tree, "-p", &head]).input(text.into()).line()?
    } else if head != base.as_str() {
        with_trailer(repo, &head, message.operation)?
    } else {
        return Ok(None);
    };
    repo.git("update-ref").with([&name.reference(), &commit]).bytes()?;

    let range = format!("{base}..{}", name.reference());
    let bundle = checkout.file(Branch::BUNDLE);
    repo.git("bundle").with(["create", "--quiet"]).with([&bundle]).with([&range]).bytes()?;
    let bytes = bundle.metadata()?.len();
    if bytes > MAX_BUNDLE_BYTES {
        return Err(RepoError::TooLarge(bytes));
    }
    refuse_secrets(repo, &range, secrets)?;

    // An attribute that the job has set must not hide a change from the person who reads the patch.
    let diff = || repo.git("diff-tree").setting("attr.tree", base.as_str()).with(["-r", "--find-renames"]);
    let patch = checkout.file(Branch::PATCH);
    diff().with(["--patch", base.as_str(), &commit]).output_to(File::create(&patch)?).bytes()?;
    let names = diff().with(["--name-only", "-z", base.as_str(), &commit]).bytes()?;
    Ok(Some(Branch {
        repo: checkout.source.display().to_string(),
        name: name.clone(),
        base: base.clone(),
        commit: CommitId::new(commit).map_err(anyhow::Error::msg)?,
        commits: repo.git("rev-list").with([&range]).line()?.lines().count(),
        files: names.iter().filter(|byte| **byte == 0).count(),
        bundle: Digest::of_file(&bundle)?,
        patch: (patch.metadata()?.len() <= MAX_KEPT_BYTES).then(|| Digest::of_file(&patch)).transpose()?,
    }))
}

/// Fetches the commit that the job has checked out, as from a remote that is not trusted.
fn fetch_head(repo: &PrivateRepo, left: &Path) -> Result<String, RepoError> {
    let own = left.join(".git");
    if own.is_symlink() || !own.is_dir() {
        return Err(RepoError::CloneGone);
    }
    let remote = repo.beside("job.git");
    repo.init(&remote)?;
    disk::optional(fs::copy(repo.git_dir().join("shallow"), remote.join("shallow")))?;
    move_history(&own, &remote)?;
    let fetch = repo.git("fetch").setting("fetch.fsckObjects", "true").with(["--progress", "--no-tags"]);
    fetch.with(["--no-recurse-submodules"]).with([&remote]).with(["HEAD"]).bytes()?;
    let head = repo.git("rev-parse").with(["--verify", "FETCH_HEAD^{commit}"]).line()?;
    fs::remove_file(repo.git_dir().join("FETCH_HEAD"))?;
    Ok(head)
}

/// The tree of the files in `left`, less the new ones that a `.gitignore` names.
fn write_tree(repo: &PrivateRepo, left: &Path, head: &str) -> Result<String> {
    remove_unsafe_entries(left)?;
    let git = |verb| repo.git(verb).env("GIT_WORK_TREE", left).env("GIT_INDEX_FILE", repo.beside("index"));
    git("read-tree").with([head]).bytes()?;
    git("add").with(["--all", "--verbose"]).bytes()?;
    git("write-tree").line()
}

/// The job's last commit again, with the trailer. A signature would no longer fit, and is left out.
fn with_trailer(repo: &PrivateRepo, head: &str, operation: &OperationId) -> Result<String> {
    let object = repo.git("cat-file").with(["commit", head]).bytes()?;
    let end = object.windows(2).position(|pair| pair == b"\n\n").map_or(object.len(), |at| at + 1);
    let (header, text) = object.split_at(end);
    let is_kept = |line: &&[u8]| {
        ["tree ", "parent ", "author ", "committer ", "encoding "].iter().any(|key| line.starts_with(key.as_bytes()))
    };
    let header: Vec<_> = header.split_inclusive(|byte| *byte == b'\n').filter(is_kept).collect();
    let text = Some(text.trim_ascii()).filter(|text| !text.is_empty()).unwrap_or(b"No message");
    let add = repo.git("interpret-trailers").with(["--no-divider", "--if-exists=replace", "--trailer"]);
    let text = add.with([format!("{TRAILER}: {operation}")]).input([text, b"\n"].concat()).bytes()?;
    let hash = repo.git("hash-object").with(["-w", "-t", "commit", "--stdin"]);
    hash.input([&header.concat()[..], b"\n", &text].concat()).line()
}

/// Looks in every new object, since a secret that a later commit removes is still in the history.
fn refuse_secrets(repo: &PrivateRepo, range: &str, secrets: &Secrets) -> Result<(), RepoError> {
    if secrets.values.is_empty() {
        return Ok(());
    }
    let objects = repo.git("rev-list").with(["--objects", "--no-object-names", range]).bytes()?;
    let contents = repo.beside("contents");
    repo.git("cat-file").with(["--batch"]).input(objects).output_to(File::create(&contents)?).bytes()?;
    let found = secrets.redactor.find(|| disk::open(&contents)).map_err(|error| anyhow!(error))?;
    found.map_or(Ok(()), |name| Err(RepoError::HoldsSecret(name.to_owned())))
}
