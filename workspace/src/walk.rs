//! Lists the folders and files of a workspace. It follows a link as Obsidian does: only to what it would not reach
//! otherwise, and only once, so that no note is seen under two names and no loop is entered.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::io;
use std::path::{Path, PathBuf};

use crate::glob::Glob;
use crate::layout::Layout;
use crate::scan::is_hidden;
use crate::unscanned::skipped_by_walk;

pub struct Walk<'a> {
    pub layout: &'a Layout,
    pub ignore: &'a [Glob],
    /// Further paths to pass over.
    pub skips: &'a (dyn Fn(&Path) -> bool + Sync),
}

pub enum Visited {
    Folder,
    File,
    Unreadable(io::Error),
}

/// Like [`Visited`], but with a folder's files in one batch, so that the caller can spread them over threads.
pub enum Reached {
    Folder,
    /// The files of a folder, unsorted and not yet filtered by [`Walk::is_skipped`].
    Files(Vec<DirEntry>),
    /// A link to a file.
    Linked,
    Unreadable(io::Error),
}

impl Walk<'_> {
    /// Whether the walk skips `path`, assuming that it does not skip the parent folder.
    pub fn is_skipped(&self, path: &Path) -> bool {
        skipped_by_walk(path, self.layout, self.ignore).is_some() || (self.skips)(path)
    }

    /// Visits each path, a folder before its contents. Returns the targets of the links that were followed.
    pub fn run(&self, visit: &mut dyn FnMut(&Path, Visited)) -> BTreeSet<PathBuf> {
        self.run_from(&self.layout.workspace, visit)
    }

    pub fn run_from(&self, top: &Path, visit: &mut dyn FnMut(&Path, Visited)) -> BTreeSet<PathBuf> {
        self.explore(top, &mut |path, reached| match reached {
            Reached::Folder => visit(path, Visited::Folder),
            Reached::Linked => visit(path, Visited::File),
            Reached::Unreadable(error) => visit(path, Visited::Unreadable(error)),
            Reached::Files(files) => {
                let mut paths: Vec<_> =
                    files.iter().map(DirEntry::path).filter(|path| !self.is_skipped(path)).collect();
                paths.sort_unstable_by(by_name);
                paths.iter().for_each(|path| visit(path, Visited::File));
            }
        })
    }

    pub fn explore(&self, top: &Path, visit: &mut dyn FnMut(&Path, Reached)) -> BTreeSet<PathBuf> {
        let mut links = Vec::new();
        let mut followed = BTreeSet::<PathBuf>::new();
        if top.is_symlink() {
            links.push(top.to_owned());
        } else {
            self.descend(top, &mut links, None, visit);
        }
        let mut pending = std::collections::VecDeque::from(links);
        while let Some(link) = pending.pop_front() {
            let Some(real) = link.canonicalize().ok().filter(|real| self.is_new(real, &followed)) else { continue };
            let mut links = Vec::new();
            if real.is_dir() {
                let is_seen =
                    |path: &Path| path.strip_prefix(&link).is_ok_and(|below| followed.contains(&real.join(below)));
                self.descend(&link, &mut links, Some(&is_seen), visit);
            } else if real.is_file() {
                visit(&link, Reached::Linked);
            }
            pending.extend(links);
            followed.insert(real);
        }
        followed
    }

    fn is_new(&self, real: &Path, followed: &BTreeSet<PathBuf>) -> bool {
        let Layout { workspace, root, .. } = self.layout;
        // A link to a path inside the workspace is not followed, so ignored paths stay ignored. The exception is a
        // hidden target outside `.trash`, which only a link can bring in.
        let is_reached = real
            .strip_prefix(workspace)
            .is_ok_and(|below| !below.iter().any(|name| is_hidden(name.as_ref()) && name != ".trash"));
        !is_reached
            && !workspace.starts_with(real)
            && !root.starts_with(real)
            && !real
                .ancestors()
                .any(|above| followed.contains(above) || self.layout.is_own(above) || above == self.layout.policies)
    }

    fn descend(
        &self,
        top: &Path,
        links: &mut Vec<PathBuf>,
        is_seen: Option<&dyn Fn(&Path) -> bool>,
        visit: &mut dyn FnMut(&Path, Reached),
    ) {
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            visit(&folder, Reached::Folder);
            let (mut files, mut others) = match entries(&folder) {
                Ok(entries) => entries,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => {
                    visit(&folder, Reached::Unreadable(error));
                    continue;
                }
            };
            files.retain(|file| is_seen.is_none_or(|is_seen| !is_seen(&file.path())));
            visit(&folder, Reached::Files(files));
            others.retain(|(path, _)| !self.is_skipped(path) && is_seen.is_none_or(|is_seen| !is_seen(path)));
            others.sort_unstable_by(|one, other| by_name(&one.0, &other.0));
            links.extend(others.extract_if(.., |(_, is_link)| *is_link).map(|(path, _)| path));
            folders.extend(others.into_iter().rev().map(|(path, _)| path));
        }
    }
}

fn by_name(one: &impl AsRef<Path>, other: &impl AsRef<Path>) -> std::cmp::Ordering {
    one.as_ref().as_os_str().cmp(other.as_ref().as_os_str())
}

/// A folder's files, and then its subfolders and links, each with `true` for a link.
type Entries = (Vec<DirEntry>, Vec<(PathBuf, bool)>);

/// Lists `folder`. An entry that is deleted meanwhile is left out.
fn entries(folder: &Path) -> io::Result<Entries> {
    let (mut files, mut others) = Entries::default();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        match mdos_ledger::disk::optional(entry.file_type())? {
            Some(kind) if kind.is_file() => files.push(entry),
            Some(kind) if kind.is_dir() || kind.is_symlink() => others.push((entry.path(), kind.is_symlink())),
            _ => {}
        }
    }
    Ok((files, others))
}
