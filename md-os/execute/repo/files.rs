//! Moves and copies the files of a clone. A job made them, so nothing here follows a link. Its processes are dead by now.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use mdos_ledger::WorkPath;
use walkdir::WalkDir;

use crate::execute::remove_tree;
use crate::observe::link_on_the_way;

/// Where package managers keep their downloads, below `HOME`. Their settings are elsewhere.
const CACHES: [&str; 11] = [
    ".bun/install/cache",
    ".cache",
    ".cargo/git",
    ".cargo/registry",
    ".gradle/caches",
    ".local/share/pnpm/store",
    ".m2/repository",
    ".npm",
    ".nuget/packages",
    ".yarn/berry/cache",
    "go/pkg/mod",
];

/// Lists all that is below `top`, and opens each folder to its owner on the way. `enters` says whether to look inside a folder.
fn entries(top: &Path, enters: impl Fn(&Path) -> bool) -> io::Result<Vec<(PathBuf, fs::FileType)>> {
    let mut found = Vec::new();
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            folders.extend(Some(entry.path()).filter(|path| kind.is_dir() && enters(path)));
            found.push((entry.path(), kind));
        }
    }
    Ok(found)
}

/// Renames `work` to `aside`, and makes `work` anew with only the `kept` paths.
pub fn move_all_but(work: &Path, kept: &[&WorkPath], aside: &Path) -> io::Result<()> {
    fs::set_permissions(work, Permissions::from_mode(0o700))?;
    fs::rename(work, aside)?;
    DirBuilder::new().mode(0o700).create(work)?;
    for path in kept.iter().filter(|path| link_on_the_way(aside, path).is_none() && aside.join(path).exists()) {
        let place = work.join(path);
        fs::create_dir_all(place.parent().unwrap_or(work))?;
        fs::rename(aside.join(path), place)?;
    }
    Ok(())
}

/// Moves the objects and refs of one repository into another that is empty. What could point Git at other places stays behind:
/// settings, hooks, alternates and links.
pub fn move_history(from: &Path, to: &Path) -> io::Result<()> {
    for (path, _) in entries(from, |_| true)?.iter().filter(|(_, kind)| kind.is_file()) {
        let name = path.strip_prefix(from).unwrap_or(path);
        let parts: Vec<_> = name.iter().map(|part| part.to_string_lossy()).collect();
        let is_history = match parts.iter().map(|part| &**part).collect::<Vec<_>>()[..] {
            ["HEAD" | "packed-refs"] | ["refs", "heads", ..] => true,
            ["objects", "pack", file] => file.ends_with(".pack") || file.ends_with(".idx"),
            ["objects", folder, _] => folder.len() == 2,
            _ => false,
        };
        if is_history {
            let place = to.join(name);
            fs::create_dir_all(place.parent().unwrap_or(to))?;
            fs::rename(path, place)?;
        }
    }
    Ok(())
}

/// Git would run the settings of a repository that it finds in the tree, and would wait for ever on a FIFO.
pub fn remove_unsafe_entries(top: &Path) -> io::Result<()> {
    let is_repository = |path: &Path| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
    for (path, kind) in entries(top, |folder| !is_repository(folder))? {
        if is_repository(&path) && kind.is_dir() {
            fs::set_permissions(&path, Permissions::from_mode(0o700))?;
            remove_tree(&path);
            if path.exists() {
                return Err(io::Error::other(format!("{} cannot be removed", path.display())));
            }
        } else if is_repository(&path) || !kind.is_dir() && !kind.is_file() && !kind.is_symlink() {
            fs::remove_file(&path)?;
        }
    }
    Ok(())
}

pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let place = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
        match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir_all(place)?,
            kind if kind.is_symlink() => symlink(fs::read_link(entry.path())?, place)?,
            kind if kind.is_file() => drop(fs::copy(entry.path(), place)?),
            _ => {}
        }
    }
    Ok(())
}

/// Copies the download caches of one `HOME` into another. Most tools write to their cache even to read it.
pub fn copy_caches(from: &Path, to: &Path) -> io::Result<()> {
    let caches = CACHES.into_iter().filter_map(|name| WorkPath::new(name).ok());
    let mut present = caches.filter(|cache| link_on_the_way(from, cache).is_none() && from.join(cache).is_dir());
    present.try_for_each(|cache| copy_tree(&from.join(&cache), &to.join(&cache)))
}
