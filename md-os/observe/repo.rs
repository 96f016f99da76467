//! Reads the real repository of a job with `repo`.

use std::path::{Path, PathBuf};

use mdos_ledger::{BranchName, CommitId, disk};

use crate::root::git::Git;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{} is inside a Git repository; set `repo.path` to the top of that", .0.display())]
    NotTheTop(PathBuf),
    #[error("{} has no commit `{base}` to start from; set `repo.base` to a branch, a tag or a commit that it has", .repo.display())]
    NoBase { repo: PathBuf, base: String },
    #[error(
        "{} has the branch {existing} already, which is in the way of the new one; delete or rename that, or change `repo.branch`",
        .repo.display()
    )]
    BranchExists { repo: PathBuf, existing: String },
    #[error("{} is a bare repository in the workspace, so an output could change its settings; move it out", .0.display())]
    BareInWorkspace(PathBuf),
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

/// The folder with the repository's settings, objects and branches.
pub fn common_dir(repo: &Path) -> Result<PathBuf, SourceError> {
    git_line(repo, "rev-parse", &["--path-format=absolute", "--git-common-dir"]).map(PathBuf::from)
}

/// The patterns by which Git ignores files there beyond `.gitignore`: the user's own, and then the repository's.
pub fn personal_ignores(repo: &Path) -> Vec<u8> {
    const MAX_BYTES: u64 = 1 << 20;
    let settings = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let usual =
        settings.or_else(|| Some(std::env::home_dir()?.join(".config"))).map(|folder| folder.join("git/ignore"));
    let own = git_line(repo, "config", &["--path", "core.excludesFile"]).ok().map(|file| repo.join(file)).or(usual);
    let files = own.into_iter().chain(common_dir(repo).ok().map(|folder| folder.join("info/exclude")));
    files
        .filter_map(|file| disk::read(&file, MAX_BYTES).ok())
        .flat_map(|bytes| [bytes, b"\n".to_vec()])
        .flatten()
        .collect()
}

/// Whether it was cloned with `--filter`, and so lacks the files of most commits.
pub fn is_partial(repo: &Path) -> bool {
    git_line(repo, "config", &["--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"]).is_ok()
}

/// The commit that `name` stands for, if there is one.
pub fn find_commit(repo: &Path, name: &str) -> Option<CommitId> {
    let found = git_line(repo, "rev-parse", &["--verify", "--end-of-options", &format!("{name}^{{commit}}")]);
    CommitId::new(found.ok()?).ok()
}

/// `None` is what the repository has checked out.
pub fn find_base(repo: &Path, base: Option<&str>, workspace: &Path) -> Result<CommitId, SourceError> {
    require_top(repo)?;
    // No output can have `.git` in its path.
    let settings = common_dir(repo)?;
    if settings.strip_prefix(workspace).is_ok_and(|inside| inside.iter().all(|name| name != ".git")) {
        return Err(SourceError::BareInWorkspace(settings));
    }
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
