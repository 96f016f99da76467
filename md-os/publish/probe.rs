//! Tests which of the features that publishing uses are supported by the workspace's file system.

#![expect(clippy::disallowed_methods, reason = "its files last only for a moment")]

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use mdos_ledger::disk;
use mdos_workspace::layout::Layout;
use rustix::fs::{Access, access};
use serde::Serialize;

use crate::observe::writers::Writers;

#[derive(Serialize)]
pub struct FileSystem {
    /// Two files can be swapped in one step.
    exchange: bool,
    /// The kernel says whether a program has a file open for writing.
    leases: bool,
}

impl FileSystem {
    /// Briefly creates two hidden files. They go outside the workspace if the root is on the same file system.
    pub fn probe(layout: &Layout) -> io::Result<Self> {
        access(&layout.workspace, Access::WRITE_OK)?;
        let device = layout.workspace.metadata()?.dev();
        let is_alike = |folder: &&PathBuf| {
            folder.metadata().is_ok_and(|found| found.dev() == device) && access(*folder, Access::WRITE_OK).is_ok()
        };
        let folder = [&layout.local, &layout.root].into_iter().find(is_alike).unwrap_or(&layout.workspace);
        let new_file = || tempfile::Builder::new().prefix(".mdos-probe-").suffix(".tmp").tempfile_in(folder);
        let one = new_file()?.into_temp_path();
        let other = new_file()?.into_temp_path();
        let exchange = match disk::exchange(&one, &other) {
            Err(error) if disk::is_unsupported(&error) => false,
            other => other.map(|()| true)?,
        };
        let writer = fs::File::options().append(true).open(&one)?;
        let leases = Writers::of(&one) == Writers::Some;
        drop(writer);
        Ok(Self { exchange, leases })
    }

    /// A message for each missing feature, or for why nothing can be published.
    pub fn shortfalls(probed: &io::Result<Self>) -> Vec<String> {
        let found = match probed {
            Ok(found) => found,
            Err(error) => {
                return vec![format!("Nothing can be published at the top of the workspace: {}.", error.kind())];
            }
        };
        let no_exchange = "The workspace's file system cannot exchange two files in one step, \
            so a file is missing for a moment while mdos replaces it.";
        let no_leases = "The workspace's file system has no file leases, so mdos cannot see that a program is writing a file. \
            It keeps what it replaces in .mdos-displaced/ for a day, and reports a late write.";
        let lacks = [(found.exchange, no_exchange), (found.leases, no_leases)];
        lacks.into_iter().filter(|(has, _)| !has).map(|(_, words)| words.to_owned()).collect()
    }
}
