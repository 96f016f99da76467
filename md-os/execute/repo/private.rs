//! The bare repository in a stage that only mdos can reach. Each clone is a copy of it.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mdos_ledger::{BranchName, CommitId, WorkPath};

use super::RepoError;
use super::files::copy_tree;
use crate::observe;
use crate::root::git::Git;

const EXCLUDE: &str = "info/exclude";

/// The author of what mdos commits, and of what the job commits unless it names another.
pub const IDENTITY: [(&str, &str); 2] = [("user.name", "mdos"), ("user.email", "mdos@localhost")];

pub struct PrivateRepo {
    /// It holds the repository, and whatever else belongs to the clone.
    folder: PathBuf,
    object_format: &'static str,
}

impl PrivateRepo {
    /// Copies the history of `base` and its tags, and nothing else of `source`. `name` is the one branch.
    pub fn fetch(folder: PathBuf, source: &Path, base: &CommitId, name: &BranchName) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let repo = Self { folder, object_format: if base.as_str().len() == 64 { "sha256" } else { "sha1" } };
        repo.init(&repo.git_dir())?;
        repo.git("symbolic-ref").with(["HEAD", &name.reference()]).bytes()?;
        // This has the user's settings, since `safe.directory` there may be what permits reading the source.
        let fetch = Git::without_hooks(&repo.git_dir(), "fetch").env("GIT_DIR", repo.git_dir());
        let fetch = fetch.with(["--progress", "--update-shallow", "--no-write-fetch-head", "--no-recurse-submodules"]);
        let fetch = fetch.with(observe::repo::is_partial(source).then_some("--depth=1"));
        fetch.with([source]).with([format!("{base}:{}", name.reference())]).bytes()?;
        fs::create_dir_all(repo.git_dir().join("info"))?;
        fs::write(repo.git_dir().join(EXCLUDE), observe::repo::personal_ignores(source))?;
        Ok(repo)
    }

    /// Makes an empty bare repository of the same kind, with no hooks.
    pub fn init(&self, git_dir: &Path) -> Result<()> {
        let init = Git::isolated(&self.folder, "init").with(["--quiet", "--bare", "--template=", "--object-format"]);
        init.with([self.object_format]).with([git_dir]).bytes().map(drop)
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn git_dir(&self) -> PathBuf {
        self.beside("private.git")
    }

    pub fn git(&self, verb: &'static str) -> Git {
        let git = Git::isolated(&self.folder, verb).env("GIT_DIR", self.git_dir());
        IDENTITY.iter().fold(git, |git, (key, value)| git.setting(key, value))
    }

    /// Fails if a file of `commit` is at, above or below one of the `declared` paths.
    pub fn refuse_shared_paths(&self, commit: &str, declared: &[&WorkPath]) -> Result<(), RepoError> {
        let listing = self.git("ls-tree").with(["-r", "-z", "--name-only", commit]).bytes()?;
        let listing = String::from_utf8_lossy(&listing);
        let files: BTreeSet<_> = listing.split_terminator('\0').map(Path::new).collect();
        let is_shared = |path: &&&WorkPath| {
            let path: &Path = (**path).as_ref();
            path.starts_with(".git")
                || path.ancestors().any(|above| files.contains(above))
                || files.range(path..).next().is_some_and(|next| next.starts_with(path))
        };
        declared.iter().find(is_shared).map_or(Ok(()), |path| Err(RepoError::SharedPath((*path).clone())))
    }

    /// Makes `work` a clone with the branch checked out. Git there ignores the `declared` paths.
    pub fn check_out(&self, work: &Path, declared: &[&WorkPath]) -> Result<(), RepoError> {
        self.refuse_shared_paths("HEAD", declared)?;
        let git_dir = work.join(".git");
        copy_tree(&self.git_dir(), &git_dir)?;
        let git = |verb| Git::isolated(work, verb).env("GIT_DIR", &git_dir);
        for (key, value) in [("core.bare", "false")].iter().chain(&IDENTITY) {
            git("config").with([key, value]).bytes()?;
        }
        git("read-tree").with(["--reset", "-u", "HEAD"]).bytes()?;
        let patterns = declared.iter().map(|path| format!("/{}\n", literal_pattern(path.as_str())));
        let mut ignored = fs::read(git_dir.join(EXCLUDE))?;
        ignored.extend(patterns.flat_map(String::into_bytes));
        Ok(fs::write(git_dir.join(EXCLUDE), ignored)?)
    }
}

/// A pattern of `.gitignore` that matches only `path`. No pattern can hold a line break, so that becomes `?`.
fn literal_pattern(path: &str) -> String {
    let escape = |c: char| match c {
        '\n' | '\r' => "?".to_owned(),
        '*' | '?' | '[' | '\\' | ' ' => format!("\\{c}"),
        _ => c.to_string(),
    };
    path.chars().map(escape).collect()
}
