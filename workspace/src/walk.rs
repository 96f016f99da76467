//! Lists the folders and files of a workspace. It follows a link as Obsidian does: only to what it would not reach
//! otherwise, and only once, so that no note is seen under two names and no loop is entered.

use std::collections::BTreeSet;
use std::fs::FileType;
use std::io;
use std::path::{Path, PathBuf};

use crate::glob::Glob;
use crate::layout::Layout;
use crate::scan::is_hidden;

pub struct Walk<'a> {
    pub layout: &'a Layout,
    pub ignore: &'a [Glob],
    /// Further paths to pass over.
    pub skips: &'a dyn Fn(&Path) -> bool,
}

pub enum Met {
    Folder,
    File,
    Unreadable(io::Error),
}

impl Walk<'_> {
    /// Whether `path` is left out, though the folder that it is in is not.
    pub fn passes_over(&self, path: &Path) -> bool {
        let name = || path.strip_prefix(&self.layout.workspace).unwrap_or(path).to_string_lossy();
        is_hidden(path)
            || path.ends_with("node_modules")
            || self.layout.is_own(path)
            || self.ignore.iter().any(|glob| glob.matches(&name()))
            || (self.skips)(path)
    }

    /// Visits each path, a folder before what is in it. Returns where the links that it followed lead.
    pub fn run(&self, visit: &mut dyn FnMut(&Path, Met)) -> BTreeSet<PathBuf> {
        self.run_from(&self.layout.workspace, visit)
    }

    pub fn run_from(&self, top: &Path, visit: &mut dyn FnMut(&Path, Met)) -> BTreeSet<PathBuf> {
        let (mut links, mut followed) = (Vec::new(), BTreeSet::<PathBuf>::new());
        if top.is_symlink() {
            links.push(top.to_owned());
        } else {
            self.descend(top, &mut links, &|_| false, visit);
        }
        let mut pending = std::collections::VecDeque::from(links);
        while let Some(link) = pending.pop_front() {
            let Some(real) = link.canonicalize().ok().filter(|real| self.is_new(real, &followed)) else { continue };
            let mut links = Vec::new();
            if real.is_dir() {
                let is_seen =
                    |path: &Path| path.strip_prefix(&link).is_ok_and(|below| followed.contains(&real.join(below)));
                self.descend(&link, &mut links, &is_seen, visit);
            } else if real.is_file() {
                visit(&link, Met::File);
            }
            pending.extend(links);
            followed.insert(real);
        }
        followed
    }

    fn is_new(&self, real: &Path, followed: &BTreeSet<PathBuf>) -> bool {
        let Layout { workspace, root, .. } = self.layout;
        // What the settings leave out stays out. A hidden folder may hold a note that only its link brings in.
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
        is_seen: &dyn Fn(&Path) -> bool,
        visit: &mut dyn FnMut(&Path, Met),
    ) {
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            visit(&folder, Met::Folder);
            let entries = match entries(&folder) {
                Ok(entries) => entries,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => {
                    visit(&folder, Met::Unreadable(error));
                    continue;
                }
            };
            let first = folders.len();
            for (path, kind) in entries.into_iter().filter(|(path, _)| !self.passes_over(path) && !is_seen(path)) {
                match kind {
                    _ if kind.is_dir() => folders.push(path),
                    _ if kind.is_symlink() => links.push(path),
                    _ if kind.is_file() => visit(&path, Met::File),
                    _ => {}
                }
            }
            folders[first..].reverse();
        }
    }
}

/// In name order. One that vanishes meanwhile is left out.
fn entries(folder: &Path) -> io::Result<Vec<(PathBuf, FileType)>> {
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        entries.extend(mdos_ledger::disk::optional(entry.file_type())?.map(|kind| (entry.path(), kind)));
    }
    entries.sort_by(|one, other| one.0.as_os_str().cmp(other.0.as_os_str()));
    Ok(entries)
}
