//! The folder in which an attempt works. Nothing here is durable, and all of it is removed afterwards.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mdos_decide::paths::FileDigests;
use mdos_decide::plan::Due;
use mdos_ledger::{Digest, Hashing, WorkPath, disk};

use super::InputSources;
use super::spares::{Spares, make_stages};
use crate::observe::link_on_the_way;

pub struct Stage {
    pub folder: PathBuf,
    /// The digest of each input at the time that it was copied.
    pub inputs: FileDigests,
    /// The digest of the text with which each missing periodic note starts.
    pub templates: FileDigests,
    /// How many earlier attempts have used this stage's folders.
    pub(super) uses: u32,
}

/// The folder in which a process makes its stages.
pub struct Stages {
    pub folder: PathBuf,
    spares: Spares,
}

impl Stages {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, spares: Spares::default() }
    }

    /// Removes the stages that a killed process left behind.
    pub fn clear(&self) {
        disk::list(&self.folder).unwrap_or_default().iter().for_each(|stage| remove_tree(stage));
    }

    /// Keeps the empty folders of a finished stage for the next one. Every process of its job must be dead.
    pub fn recycle(&self, stage: Stage) {
        self.spares.keep(stage);
    }

    pub(super) fn build(&self, due: &Due, inputs: &InputSources) -> io::Result<Stage> {
        let stages = &self.folder;
        if !stages.is_dir() {
            make_stages(stages).map_err(|error| disk::failed("make", stages, &error))?;
        }
        let mut stage = Stage {
            folder: stages.join(due.operation.as_str()),
            inputs: BTreeMap::new(),
            templates: BTreeMap::new(),
            uses: 0,
        };
        let work = stage.work();
        let outputs = &due.intent.contract.outputs;
        remove_tree(&stage.folder);
        let is_needed = |folder: &Path| {
            let is_above = |path: &WorkPath| path.as_ref().starts_with(folder) && path.as_ref() != folder;
            inputs.keys().chain(outputs.iter().map(|output| &output.path)).any(is_above)
        };
        self.spares.reuse_for(&mut stage, is_needed);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&work)
            .map_err(|error| disk::failed("make", &work, &error))?;
        for (path, real) in inputs {
            let digest =
                copy(real, &work.join(path)).map_err(|error| disk::failed("copy the input", path.as_ref(), &error))?;
            stage.inputs.insert(path.clone(), digest);
        }
        for output in outputs {
            let path = work.join(&output.path);
            let made = fs::create_dir_all(path.parent().filter(|_| !output.tree).unwrap_or(&path));
            made.map_err(|error| disk::failed("make the folder of", output.path.as_ref(), &error))?;
        }
        Ok(stage)
    }
}

impl Stage {
    /// The working directory of the job.
    pub fn work(&self) -> PathBuf {
        self.folder.join("work")
    }

    /// A path in the stage, outside the working directory.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// The folder with the files of `edits` and the templates, as they were before the job. No `run` block can reach it.
    pub fn originals(&self) -> PathBuf {
        self.beside("before")
    }

    /// The body of the webhook that called the job.
    pub fn webhook_body(&self) -> PathBuf {
        self.beside("event.json")
    }

    pub fn original(&self, path: &WorkPath) -> PathBuf {
        self.originals().join(path)
    }

    pub(super) fn keep_original(&self, path: &WorkPath) -> io::Result<()> {
        let original = self.original(path);
        fs::create_dir_all(original.parent().unwrap_or(&original))?;
        fs::copy(self.work().join(path), original).map(drop)
    }

    /// Copies a file of the workspace into the stage, as if the job had made it.
    pub fn place(&self, path: &WorkPath, workspace: &Path) -> io::Result<Digest> {
        copy(&workspace.join(path), &self.work().join(path))
    }

    /// Restores the staged copy of an input, so that the job cannot tamper with what its verifier compares against.
    pub fn restore(&self, path: &WorkPath, real: &Path) -> io::Result<()> {
        let work = self.work();
        let staged = self.inputs.get(path).copied();
        let copied = work.join(path);
        match link_on_the_way(&work, path) {
            Some(link) => fs::remove_file(work.join(link))?,
            None if staged.is_some_and(|staged| staged.is_of(&copied)) => {
                return Ok(());
            }
            None => drop(disk::optional(fs::remove_file(&copied))?),
        }
        if Some(copy(real, &copied)?) == staged {
            Ok(())
        } else {
            Err(io::Error::other("it has changed in the workspace too"))
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        remove_tree(&self.folder);
    }
}

fn copy(real: &Path, to: &Path) -> io::Result<Digest> {
    let from = disk::open_resolved(real)?;
    let metadata = from.metadata()?;
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    let mut copy =
        File::options().write(true).create_new(true).mode(metadata.permissions().mode() & 0o777 | 0o600).open(to)?;
    let mut from = Hashing::new(from);
    io::copy(&mut from, &mut copy)?;
    copy.set_modified(metadata.modified()?)?;
    Ok(from.digest())
}

/// Removes a tree, even one with read-only folders (like Go's module cache) or too deep for recursion or `PATH_MAX`.
pub fn remove_tree(top: &Path) {
    const MAX_PATH_BYTES: usize = 2048;
    let mut folders = vec![top.to_owned()];
    let mut next = 0;
    while let Some(folder) = folders.get(next).cloned() {
        next += 1;
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten().collect::<Vec<_>>() {
            let mut path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let _ = fs::remove_file(path);
                continue;
            }
            let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
            let shallow = top.join(format!("deep-{}", folders.len()));
            if path.as_os_str().len() > MAX_PATH_BYTES && fs::rename(&path, &shallow).is_ok() {
                path = shallow;
            }
            folders.push(path);
        }
    }
    folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
}
