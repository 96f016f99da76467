//! Reads how a revision differs from the working tree. It changes nothing in the repository.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mdos_ledger::disk;
use mdos_workspace::agenda::MAX_NOTE_BYTES;
use mdos_workspace::layout::{Layout, resolve};
use mdos_workspace::overlay::{Overlay, Replacement};
use mdos_workspace::scan::is_note;

use super::repository::Repository;
use crate::root::git::Git;
use crate::root::usage;

const LINK: &str = "120000";
const SUBMODULE: &str = "160000";
const NO_FILE: &str = "000000";

#[derive(Default)]
pub struct Revision {
    /// The commit in the workspace's repository.
    pub commit: String,
    files: BTreeMap<PathBuf, Replacement>,
    /// Each path that differs, or that the revision lacks. It may be a folder.
    pub changed: BTreeSet<PathBuf>,
    /// The links and submodules that have changed. What was behind them is not known.
    pub uncompared: Vec<PathBuf>,
    /// What a reader should know about the comparison.
    pub notes: Vec<String>,
}

/// A path that differs, as the revision has it.
struct OldEntry<'a> {
    mode: &'a str,
    object: &'a str,
    name: &'a [u8],
}

fn git(repository: &Repository, verb: &'static str) -> Git {
    Git::without_hooks(&repository.top, verb)
}

/// As in `git diff`, `main...` is the commit at which the present branch left `main`.
fn commit_of(repository: &Repository, name: &str) -> Option<String> {
    if let Some((one, other)) = name.split_once("...") {
        let commit = |name: &str| commit_of(repository, if name.is_empty() { "HEAD" } else { name });
        return git(repository, "merge-base").with([commit(one)?, commit(other)?]).line().ok();
    }
    git(repository, "rev-parse")
        .with(["--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
        .line()
        .ok()
}

/// Whether a scan or the gate could read the file.
fn is_read(path: &Path, layout: &Layout) -> bool {
    let may_be_schema =
        path.extension().is_some_and(|ending| ["json", "yaml", "yml"].iter().any(|known| ending == *known));
    let is_generated = path.starts_with(&layout.ledger.folder) || path.starts_with(&layout.reports);
    (is_note(path) || may_be_schema || path.starts_with(&layout.connectors)) && !is_generated
}

impl Revision {
    /// The root and the workspace may be in two repositories. One that does not know `name` is compared with its `HEAD`.
    pub fn read(layout: &Layout, name: &str) -> Result<Self> {
        let folder = layout.workspace.ancestors().find(|folder| folder.is_dir()).unwrap_or(&layout.workspace);
        let of_workspace = Repository::around_if_any(folder)?.ok_or_else(|| {
            usage(
                format!("{} is not in a Git repository", layout.workspace.display()),
                "run `git init` there, and commit it",
            )
        })?;
        let mut revision = Self::default();
        let of_root = Repository::around_if_any(&layout.root)?;
        if of_root.is_none() {
            revision
                .notes
                .push("The root is not in a Git repository, so mdos.yaml and connectors/ are not compared.".into());
        }
        let mut repositories = Vec::from_iter([of_workspace].into_iter().chain(of_root));
        repositories.dedup();
        let commits: Vec<_> = repositories.iter().map(|repository| commit_of(repository, name)).collect();
        if commits.iter().all(Option::is_none) {
            let fix = if name == "HEAD" {
                "make a first commit"
            } else {
                "name a commit or a branch; a shallow clone may lack it"
            };
            return Err(usage(format!("Git has no revision `{name}`"), fix));
        }
        for (repository, commit) in repositories.iter().zip(commits).rev() {
            let top = repository.top.display();
            revision
                .notes
                .extend(commit.is_none().then(|| format!("{top} has no `{name}`, so it is compared with its HEAD.")));
            revision.commit =
                commit.or_else(|| commit_of(repository, "HEAD")).with_context(|| format!("{top} has no commit"))?;
            let holds_other =
                |path: &Path| repositories.iter().any(|other| other != repository && other.top.starts_with(path));
            revision.add(repository, layout, &holds_other)?;
        }
        Ok(revision)
    }

    pub fn overlay(&self) -> Overlay {
        self.files.clone().into_iter().collect()
    }

    /// Where the tracked links lead. A file there may be read under the link's name, whatever its own is.
    fn link_targets(&mut self, repository: &Repository, layout: &Layout) -> Result<BTreeSet<PathBuf>> {
        let listed = git(repository, "ls-files").with(["-z", "--stage"]).bytes()?;
        let lines = listed.split(|byte| *byte == 0).filter(|line| line.starts_with(LINK.as_bytes()));
        let names = lines.filter_map(|line| line.splitn(2, |byte| *byte == b'\t').nth(1));
        let mut targets = BTreeSet::new();
        for link in names.map(|name| repository.place(name)) {
            let target = resolve(&link);
            let is_in_root = link.starts_with(&layout.root) || link.starts_with(&layout.workspace);
            if is_in_root && !target.starts_with(&repository.top) && !target.starts_with(&layout.workspace) {
                let link = layout.show(&link);
                self.notes.push(format!("`{link}` leads out of the repository, so changes there are not compared."));
            }
            targets.insert(target);
        }
        Ok(targets)
    }

    fn add(&mut self, repository: &Repository, layout: &Layout, is_left_out: &dyn Fn(&Path) -> bool) -> Result<()> {
        // An ignored file is as new as any other, since a cycle reads it.
        let untracked = git(repository, "ls-files").with(["-z", "--others", "--directory"]).bytes()?;
        let differing =
            git(repository, "diff-index").with(["-z", "--raw", "--no-renames", &self.commit, "--"]).bytes()?;
        let fields: Vec<_> = differing.split(|byte| *byte == 0).collect();
        let entries = fields.as_chunks().0.iter().filter_map(|&[about, name]| {
            let mut about = str::from_utf8(about).ok()?.strip_prefix(':')?.split(' ');
            Some(OldEntry { mode: about.next()?, object: about.nth(1)?, name })
        });
        let (added, present): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.mode == NO_FILE);
        let absent = untracked.split(|byte| *byte == 0).chain(added.iter().map(|entry| entry.name));
        for path in
            absent.filter(|name| !name.is_empty()).map(|name| repository.place(name)).filter(|path| !is_left_out(path))
        {
            self.changed.insert(path.clone());
            self.files.insert(path, Replacement::Absent);
        }

        let targets = self.link_targets(repository, layout)?;
        let mut wanted = Vec::new();
        for entry in present {
            let path = repository.place(entry.name);
            match entry.mode {
                _ if is_left_out(&path) => {}
                SUBMODULE => self.uncompared.push(path),
                mode if mode == LINK || is_read(&path, layout) => wanted.push(entry),
                _ if path.ancestors().any(|above| targets.contains(above)) => wanted.push(entry),
                _ => drop(self.changed.insert(path)),
            }
        }
        let scratch =
            tempfile::tempdir().context("cannot make a scratch folder; set `TMPDIR` to a folder with room")?;
        let copies = Repository { top: scratch.path().join("files") };
        check_out(repository, &wanted, scratch.path(), &copies.top)?;
        for OldEntry { mode, name, .. } in wanted {
            let path = repository.place(name);
            let copy = copies.place(name);
            // Git also lists a file whose times alone have changed.
            if mode == LINK {
                self.uncompared.extend((copy.read_link().ok() != path.read_link().ok()).then_some(path));
            } else if let Ok(bytes) = disk::read(&copy, MAX_NOTE_BYTES) {
                if self.files.contains_key(&path) || !disk::read(&path, MAX_NOTE_BYTES).is_ok_and(|now| now == bytes) {
                    self.changed.insert(path.clone());
                }
                self.files.insert(path, Replacement::Bytes(bytes.into()));
            } else {
                self.changed.insert(path);
            }
        }
        self.uncompared.retain(|path| path.starts_with(&layout.workspace) || path.starts_with(&layout.root));
        Ok(())
    }
}

/// Writes the entries as a checkout would, with their filters and line endings, through an index of its own.
fn check_out(repository: &Repository, entries: &[OldEntry<'_>], scratch: &Path, into: &Path) -> Result<()> {
    let with_index =
        |verb| git(repository, verb).env("GIT_INDEX_FILE", scratch.join("index")).setting("core.splitIndex", "false");
    let line = |OldEntry { mode, object, name }: &OldEntry<'_>| {
        [format!("{mode} {object}\t").as_bytes(), name, b"\0"].concat()
    };
    with_index("update-index").with(["-z", "--index-info"]).input(entries.iter().flat_map(line).collect()).bytes()?;
    let prefix = [b"--prefix=", into.as_os_str().as_bytes(), b"/"].concat();
    with_index("checkout-index").with(["--all".as_ref(), std::ffi::OsStr::from_bytes(&prefix)]).bytes().map(drop)
}
