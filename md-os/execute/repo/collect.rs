//! Takes a job's commits and its uncommitted files into the private repository, and packs them.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, anyhow};
use mdos_ledger::event::Branch;
use mdos_ledger::objects::MAX_KEPT_BYTES;
use mdos_ledger::{CommitId, Digest, OperationId, WorkPath, disk};

use super::files::{move_history, remove_unsafe_entries};
use super::private::PrivateRepo;
use super::{Checkout, MAX_BUNDLE_BYTES, MAX_NEW_BYTES, RepoError};
use crate::execute::secrets::Secrets;

const TRAILER: &str = "Mdos-Operation";
/// What Git keeps while a conflict waits to be resolved. The files may then hold conflict markers.
const UNFINISHED: [&str; 5] = ["CHERRY_PICK_HEAD", "MERGE_HEAD", "REVERT_HEAD", "rebase-apply", "rebase-merge"];
const OTHER_BRANCHES: &str = "refs/job";

/// What mdos puts in the message of the last commit.
pub struct Message<'a> {
    /// The subject, if the commit is mdos's own.
    pub title: &'a str,
    pub operation: &'a OperationId,
}

/// What a job has made, as one commit on top of its others.
pub struct Work {
    pub commit: String,
    /// Why it must not be delivered. It is still packed, so that a person can look at it.
    pub flaw: Option<RepoError>,
}

/// `left` is the job's clone, without the `declared` paths. `None` if the job has changed nothing.
pub fn commit_work(
    checkout: &Checkout,
    left: &Path,
    message: &Message<'_>,
    declared: &[&WorkPath],
) -> Result<Option<Work>, RepoError> {
    let Checkout { private: repo, base, .. } = checkout;
    let builds_on_base =
        |commit: &str| repo.git("merge-base").with(["--is-ancestor", base.as_str(), commit]).succeeds();
    let tree_of = |commit: &str| repo.git("rev-parse").with([format!("{commit}^{{tree}}")]).line();
    let commit = |tree: &str, parent: &str| {
        let text = format!("{}\n\n{TRAILER}: {}\n", message.title, message.operation);
        repo.git("commit-tree").with([tree, "-p", parent]).input(text.into()).line()
    };
    let is_unfinished = UNFINISHED.iter().any(|name| left.join(".git").join(name).symlink_metadata().is_ok());
    let (head, flaw) = match fetch_head(repo, left) {
        Ok(head) if builds_on_base(&head) => (head, is_unfinished.then_some(RepoError::Unfinished)),
        Ok(_) => (base.to_string(), Some(RepoError::HistoryRewritten(base.clone()))),
        Err(RepoError::CloneGone) => (base.to_string(), Some(RepoError::CloneGone)),
        Err(error) => return Err(error),
    };
    let flaw = flaw.or_else(|| repo.refuse_shared_paths(&head, declared).err());
    let tree = write_tree(repo, left, &head)?;
    if tree != tree_of(&head)? || flaw.is_some() {
        return Ok(Some(Work { commit: commit(&tree, &head)?, flaw }));
    } else if head != base.as_str() {
        return Ok(Some(Work { commit: with_trailer(repo, &head, message.operation)?, flaw }));
    }
    let Some(name) = fetch_other_branch(repo, base)? else { return Ok(None) };
    let commit = commit(&tree_of(&format!("{OTHER_BRANCHES}/{name}"))?, base.as_str())?;
    Ok(Some(Work { commit, flaw: Some(RepoError::LeftBehind(name)) }))
}

/// Makes the bundle and the patch of `commit`.
pub fn pack(checkout: &Checkout, commit: &str, secrets: &Secrets) -> Result<Branch, RepoError> {
    let Checkout { private: repo, base, name, .. } = checkout;
    repo.git("update-ref").with([&name.reference(), commit]).bytes()?;
    let range = format!("{base}..{}", name.reference());
    let objects = repo.git("rev-list").with(["--objects", "--no-object-names", &range]).bytes()?;
    let sizes = repo.git("cat-file").with(["--batch-check=%(objectsize)"]).input(objects.clone()).line()?;
    let unpacked = sizes.lines().filter_map(|size| size.parse::<u64>().ok()).sum();
    if unpacked > MAX_NEW_BYTES {
        return Err(RepoError::TooLargeUnpacked(unpacked));
    }
    let bundle = checkout.file(Branch::BUNDLE);
    repo.git("bundle").with(["create", "--quiet"]).with([&bundle]).with([&range]).bytes()?;
    let bytes = bundle.metadata()?.len();
    if bytes > MAX_BUNDLE_BYTES {
        return Err(RepoError::TooLarge(bytes));
    }
    refuse_secrets(repo, objects, secrets)?;

    // An attribute that the job has set must not hide a change from the person who reads the patch.
    let diff = || repo.git("diff-tree").setting("attr.tree", base.as_str()).with(["-r", "--find-renames"]);
    let patch = checkout.file(Branch::PATCH);
    diff().with(["--patch", base.as_str(), commit]).output_to(File::create(&patch)?).bytes()?;
    let names = diff().with(["--name-only", "-z", base.as_str(), commit]).bytes()?;
    Ok(Branch {
        repo: checkout.source.display().to_string(),
        name: name.clone(),
        base: base.clone(),
        commit: CommitId::new(commit).map_err(anyhow::Error::msg)?,
        commits: repo.git("rev-list").with([&range]).line()?.lines().count(),
        files: names.iter().filter(|byte| **byte == 0).count(),
        bundle: Digest::of_file(&bundle)?,
        patch: (patch.metadata()?.len() <= MAX_KEPT_BYTES).then(|| Digest::of_file(&patch)).transpose()?,
    })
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
    fetch_from_job(repo, "HEAD")?;
    let head = repo.git("rev-parse").with(["--verify", "FETCH_HEAD^{commit}"]).line()?;
    fs::remove_file(repo.git_dir().join("FETCH_HEAD"))?;
    Ok(head)
}

fn fetch_from_job(repo: &PrivateRepo, refspec: &str) -> Result<()> {
    let fetch = repo.git("fetch").setting("fetch.fsckObjects", "true").with(["--progress", "--no-tags"]);
    fetch.with(["--no-recurse-submodules"]).with([repo.beside("job.git")]).with([refspec]).bytes().map(drop)
}

/// The name of the job's latest branch that has new commits, if it has one.
fn fetch_other_branch(repo: &PrivateRepo, base: &CommitId) -> Result<Option<String>> {
    fetch_from_job(repo, &format!("refs/heads/*:{OTHER_BRANCHES}/*"))?;
    let list = repo.git("for-each-ref").with(["--count=1", "--sort=-committerdate", "--format=%(refname:lstrip=2)"]);
    let name = list.with(["--no-merged", base.as_str(), OTHER_BRANCHES]).line()?;
    Ok(Some(name).filter(|name| !name.is_empty()))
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
fn refuse_secrets(repo: &PrivateRepo, objects: Vec<u8>, secrets: &Secrets) -> Result<(), RepoError> {
    if secrets.values.is_empty() {
        return Ok(());
    }
    let contents = repo.beside("contents");
    repo.git("cat-file").with(["--batch"]).input(objects).output_to(File::create(&contents)?).bytes()?;
    let found = secrets.redactor.find(|| disk::open(&contents)).map_err(|error| anyhow!(error))?;
    found.map_or(Ok(()), |name| Err(RepoError::HoldsSecret(name.to_owned())))
}
