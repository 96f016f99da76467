//! Reads the real repository of a job with `repo`.

use std::path::{Path, PathBuf};

use mdos_ledger::{BranchName, CommitId};

use crate::root::git::Git;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{} is inside a Git repository; set `repo.path` to the top of that", .0.display())]
    NotTheTop(PathBuf),
    #[error("{} has no commit `{base}` to start from; correct `repo.base`, or make a first commit", .repo.display())]
    NoBase { repo: PathBuf, base: String },
    #[error(
        "{} has the branch {existing} already, and mdos never moves one; delete or rename that, or change `repo.branch`",
        .repo.display()
    )]
    BranchExists { repo: PathBuf, existing: String },
    #[error("{} cannot be used as a Git repository: {:#}", .0.display(), .1)]
    Git(PathBuf, anyhow::Error),
}

fn git_line(repo: &Path, verb: &'static str, words: &[&str]) -> Result<String, SourceError> {
    Git::without_hooks(repo, verb).with(words).line().map_err(|error| SourceError::Git(repo.to_owned(), error))
}

/// A policy row for a folder must not give a job the repository around it.
pub fn require_top(repo: &Path) -> Result<(), SourceError> {
    let found = git_line(repo, "rev-parse", &["--is-inside-work-tree", "--git-dir", "--show-prefix"])?;
    match found.lines().collect::<Vec<_>>()[..] {
        ["true", _] | ["false", "."] => Ok(()),
        _ => Err(SourceError::NotTheTop(repo.to_owned())),
    }
}

/// The commit that `name` stands for, if there is one.
pub fn find_commit(repo: &Path, name: &str) -> Option<CommitId> {
    let found = git_line(repo, "rev-parse", &["--verify", "--end-of-options", &format!("{name}^{{commit}}")]);
    CommitId::new(found.ok()?).ok()
}

/// `None` is what the repository has checked out.
pub fn find_base(repo: &Path, base: Option<&str>) -> Result<CommitId, SourceError> {
    require_top(repo)?;
    let base = base.unwrap_or("HEAD");
    find_commit(repo, base).ok_or_else(|| SourceError::NoBase { repo: repo.to_owned(), base: base.to_owned() })
}

/// Git cannot have both `a` and `a/b`, so either is in the way of the other.
pub fn require_free_name(repo: &Path, name: &BranchName) -> Result<(), SourceError> {
    let branches = git_line(repo, "for-each-ref", &["--format=%(refname:lstrip=2)", "refs/heads"])?;
    let wanted = Path::new(name.as_str());
    match branches.lines().find(|other| wanted.starts_with(other) || Path::new(other).starts_with(wanted)) {
        Some(existing) => Err(SourceError::BranchExists { repo: repo.to_owned(), existing: existing.to_owned() }),
        None => Ok(()),
    }
}
