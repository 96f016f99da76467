//! Finds, reads and makes the files that a person names.

#![expect(clippy::disallowed_methods, reason = "the folder that it makes is for a copy")]

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use mdos_ledger::disk::{self, Mode};
use mdos_ledger::event::FileDigest;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::layout;

use crate::root::{Root, usage};

/// The size limit of an imported file.
pub const MAX_IMPORT_BYTES: u64 = 1 << 20;

/// Makes the folder that a command is to fill, and returns its real path.
pub fn new_folder(root: &Root, folder: &Path) -> Result<PathBuf> {
    let real = layout::resolve(&std::path::absolute(folder)?);
    if real.is_file() || !disk::list(&real)?.is_empty() {
        return Err(usage(
            format!("{} is there already", folder.display()),
            "name a new or empty folder with `--into`",
        ));
    }
    if [&root.layout.ledger.folder, &root.layout.reports].iter().any(|own| real.starts_with(own)) {
        return Err(usage(
            format!("{} is in a folder that mdos writes", folder.display()),
            "name one elsewhere with `--into`",
        ));
    }
    std::fs::create_dir_all(&real).map_err(|error| disk::failed("make", folder, &error))?;
    Ok(real)
}

/// What a path on the command line may mean: it is taken from the current folder, the workspace or the root, in that order.
pub fn candidates(root: &Root, named: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let elsewhere = [&root.layout.workspace, &root.layout.root].map(|base| base.join(named));
    std::path::absolute(named).into_iter().chain(elsewhere)
}

/// The file of the workspace that a person has named.
pub fn workspace_file(root: &Root, named: &Path) -> Result<FileDigest> {
    let found = candidates(root, named).find_map(|place| {
        let path = WorkPath::below(&root.layout.workspace, &place.canonicalize().ok()?).ok()?;
        Some(FileDigest { sha256: Digest::of_file(&place).ok()?, path })
    });
    found.ok_or_else(|| {
        usage(format!("{} is not a readable file in the workspace", named.display()), "check the spelling")
    })
}

/// Writes a file unless one is there, and says whether it did.
pub fn write_new(path: &Path, text: &str) -> io::Result<bool> {
    if path.symlink_metadata().is_ok() {
        return Ok(false);
    }
    let folder = path.parent().unwrap_or(path);
    disk::make_folder(folder.ancestors().find(|above| above.is_dir()).unwrap_or(folder), folder)?;
    // No promise rests on these syncs. They only keep a power cut from leaving a confusingly empty policy file.
    disk::create(path, Mode::Usual, text.as_bytes()).and_then(|()| disk::sync_parent(path)).map(|()| true)
}

/// The first of the [`candidates`] that exists. A file in the current folder keeps its spelling, for messages.
pub fn locate(file: &Path, root: Option<&Root>) -> PathBuf {
    let elsewhere = root.into_iter().flat_map(|root| candidates(root, file));
    [file.to_owned()].into_iter().chain(elsewhere).find(|path| path.exists()).unwrap_or(file.to_owned())
}

/// Reads a file to import, up to one byte past the size limit, so that the parser can tell when it is too large.
pub fn read_import(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = disk::open(path).and_then(|file| file.take(MAX_IMPORT_BYTES + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| usage(format!("cannot read {}: {error}", path.display()), "check the spelling"))
}
