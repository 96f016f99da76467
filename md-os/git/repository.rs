//! The Git repository that holds a root or its workspace.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::root::git::Git;

#[derive(PartialEq)]
pub struct Repository {
    pub top: PathBuf,
}

impl Repository {
    pub fn around(folder: &Path) -> Result<Self> {
        let top = Self { top: folder.to_owned() }.git("rev-parse").with(["--show-toplevel"]).bytes();
        let mut top =
            top.with_context(|| format!("nothing is committed until {} is in a Git repository", folder.display()))?;
        top.pop();
        Ok(Self { top: PathBuf::from(OsString::from_vec(top)).canonicalize()? })
    }

    pub fn git(&self, verb: &'static str) -> Git {
        let git = Git::new(&self.top, verb);
        // These would start maintenance in the background. See `maintenance.rs`.
        if matches!(verb, "commit" | "fetch" | "merge") { git.setting("maintenance.auto", "false") } else { git }
    }

    /// A setting that is true or false, if it is set.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.git("config").with(["--type=bool", "--get", key]).line().ok().map(|value| value == "true")
    }

    /// The files of which one changes when a commit is made or taken back, another branch is checked out, or a setting changes.
    pub fn state_files(&self) -> Result<Vec<PathBuf>> {
        let branch = self.git("symbolic-ref").with(["-q", "HEAD"]).line()?;
        let names = ["HEAD", "config", "index", "info/exclude", "packed-refs", "reftable/tables.list", &branch];
        let paths = self.git("rev-parse").with(names.into_iter().flat_map(|name| ["--git-path", name])).bytes()?;
        Ok(paths.split(|byte| *byte == b'\n').filter(|path| !path.is_empty()).map(|path| self.place(path)).collect())
    }

    /// Like [`Self::around`], but `None` if the folder is in no repository.
    pub fn around_if_any(folder: &Path) -> Result<Option<Self>> {
        match Self::around(folder) {
            Err(error) if error.root_cause().to_string().contains("not a git repository") => Ok(None),
            found => found.map(Some),
        }
    }

    /// Passes `paths` on standard input, since there may be more than a command line holds.
    pub fn for_paths<'a>(&self, git: Git, paths: impl Iterator<Item = &'a PathBuf>) -> Git {
        let input = paths.flat_map(|path| self.literal(path).into_vec().into_iter().chain([0])).collect();
        git.input(input).with(["--pathspec-from-file=-", "--pathspec-file-nul"])
    }

    /// For a command that makes a commit. A server often has no name set up, and mdos then gives its own.
    pub fn git_with_identity(&self, verb: &'static str) -> Git {
        let mut git = self.git(verb);
        for role in ["AUTHOR", "COMMITTER"] {
            if !self.git("var").with([format!("GIT_{role}_IDENT")]).succeeds() {
                git.command.env(format!("GIT_{role}_NAME"), "mdos").env(format!("GIT_{role}_EMAIL"), "mdos@localhost");
            }
        }
        git
    }

    /// The bytes that a checkout of the last commit would put at `path`.
    pub fn committed(&self, path: &Path) -> Option<Vec<u8>> {
        let mut name = OsString::from("HEAD:");
        name.push(path.strip_prefix(&self.top).ok()?);
        self.git("cat-file").with(["--filters"]).with([name]).bytes().ok()
    }

    /// A pathspec that matches `path` literally, not as a glob.
    pub fn literal(&self, path: &Path) -> OsString {
        let mut spec = OsString::from(":(top,literal)");
        spec.push(path.strip_prefix(&self.top).unwrap_or(path));
        spec
    }

    /// The absolute path for a name in Git's output.
    pub fn place(&self, name: &[u8]) -> PathBuf {
        self.top.join(OsStr::from_bytes(name))
    }
}
