//! Remembers which large objects this copy of the root has had. A clone may lack one, but here that is a loss.
#![expect(clippy::disallowed_methods, reason = "without a mark, `verify` still says that the object is lacking")]

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use super::Objects;
use crate::{Digest, disk};

impl Objects {
    /// It has an empty file for each object.
    fn marks_folder(&self) -> PathBuf {
        self.ledger.last_seen.with_file_name("large-objects")
    }

    pub(super) fn mark_as_made_here(&self, digest: Digest) {
        let folder = self.marks_folder();
        let _ = fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(digest.to_string()), ""));
    }

    pub(super) fn made_here(&self) -> HashSet<Digest> {
        let marks = disk::list(&self.marks_folder()).unwrap_or_default();
        marks.iter().filter_map(|mark| mark.file_name()?.to_str()?.parse().ok()).collect()
    }

    pub(super) fn unmark(&self, digests: &BTreeSet<Digest>) {
        for digest in self.made_here().iter().filter(|digest| digests.contains(digest)) {
            let _ = fs::remove_file(self.marks_folder().join(digest.to_string()));
        }
    }
}
