//! Finds what a job has changed in its stage without declaring it, so that a person is told why it had no effect.

use std::collections::BTreeSet;
use std::path::Path;

use mdos_ledger::WorkPath;
use mdos_workspace::scan::{is_hidden, is_note};
use walkdir::{DirEntry, WalkDir};

use super::JobRunner;

const MAX_NAMED: usize = 10;

impl JobRunner<'_> {
    /// Inputs that are changed or gone, new notes, and other new files beside an input or an output. Anything else in a
    /// folder of the job's own making is taken for scratch work.
    pub(super) fn dropped_files(&self) -> Vec<WorkPath> {
        let work = self.stage.work();
        let outputs = &self.job.due.intent.contract.outputs;
        let is_undeclared =
            |path: &WorkPath| !outputs.iter().any(|output| output.holds(path)) && !self.is_editable(path);
        let version = |file: &Path| file.symlink_metadata().and_then(|found| Ok((found.len(), found.modified()?))).ok();
        // A copy has the time of its source, so only a file that differs in that need be hashed.
        let is_changed = |(path, source): &(&WorkPath, &std::path::PathBuf)| {
            let copy = work.join(path);
            version(&copy) != version(source) && self.stage.inputs.get(path).is_some_and(|digest| !digest.is_of(&copy))
        };
        let changed = self.sources.iter().filter(|(path, _)| is_undeclared(path)).filter(is_changed);

        let declared = self.sources.keys().chain(outputs.iter().map(|output| &output.path));
        let folders: BTreeSet<_> = declared.filter_map(|path| path.as_ref().parent()).chain([Path::new("")]).collect();
        let is_plain = |entry: &DirEntry| !is_hidden(entry.path()) && entry.file_name() != "node_modules";
        let files = WalkDir::new(&work).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_plain).flatten();
        let files = files
            .filter(|entry| entry.file_type().is_file())
            .filter_map(|entry| WorkPath::below(&work, entry.path()).ok());
        let is_meant = |path: &WorkPath| {
            is_note(path.as_ref()) || path.as_ref().parent().is_some_and(|folder| folders.contains(folder))
        };
        let new = files.filter(|path| !self.sources.contains_key(path) && is_undeclared(path) && is_meant(path));
        let named = changed.map(|(path, _)| path.clone()).chain(new).take(MAX_NAMED);
        named.filter_map(|path| WorkPath::new(self.redact(path.as_str())).ok()).collect()
    }
}
