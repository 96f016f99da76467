//! Looks at the disk for what a contract's paths and globs mean right now, so that the gate can be pure.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mdos_ledger::WorkPath;
use mdos_workspace::glob::{Glob, escape};
use mdos_workspace::intent::{Contract, Intent};
use mdos_workspace::layout::{Layout, resolve as follow_links};
use mdos_workspace::scan::is_hidden;
use walkdir::{DirEntry, WalkDir};

const MAX_INPUTS: usize = 200_000;

#[derive(Debug, Default)]
pub struct Resolved {
    /// Each input, and the file that it really is.
    pub inputs: BTreeMap<WorkPath, PathBuf>,
    /// Inputs that were named one by one and are not there.
    pub missing: Vec<WorkPath>,
    /// Why the inputs could not be listed in full.
    pub unlisted: Option<String>,
    /// An output, and the link that lies on the way to it.
    pub linked_output: Option<(WorkPath, WorkPath)>,
    pub read: Vec<Place>,
    pub write: Vec<Place>,
}

/// A path of `needs`, resolved.
#[derive(Debug)]
pub struct Place {
    pub path: PathBuf,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    Folder,
    Missing,
}

pub fn resolve(intent: &Intent, layout: &Layout) -> Resolved {
    let place = |text: &String| {
        let path = layout.place(text);
        let kind =
            path.metadata().map_or(Kind::Missing, |found| if found.is_dir() { Kind::Folder } else { Kind::File });
        Place { path, kind }
    };
    let (needs, contract) = (intent.needs(), &intent.contract);
    let mut outputs = contract.outputs.iter().map(|output| &output.path);
    let mut resolved = Resolved {
        linked_output: outputs.find_map(|path| Some((path.clone(), link_on_the_way(&layout.workspace, path)?))),
        read: needs.read.iter().map(place).collect(),
        write: needs.write.iter().map(place).collect(),
        ..Resolved::default()
    };
    resolved.unlisted =
        contract.inputs.include.iter().try_for_each(|glob| resolved.expand(glob, contract, layout)).err();
    resolved
}

/// The first part of `path` that is a symbolic link.
pub fn link_on_the_way(base: &Path, path: &WorkPath) -> Option<WorkPath> {
    let ends = path.as_str().match_indices('/').map(|(end, _)| end).chain([path.as_str().len()]);
    ends.map(|end| &path.as_str()[..end])
        .find(|part| base.join(part).is_symlink())
        .and_then(|part| WorkPath::new(part).ok())
}

impl Resolved {
    fn expand(&mut self, glob: &Glob, contract: &Contract, layout: &Layout) -> Result<(), String> {
        let workspace = &layout.workspace;
        // `[draft] plan.md` is more likely a name than a pattern, if there is such a file.
        let exact =
            (!glob.is_literal() && workspace.join(glob.as_str()).exists()).then(|| Glob::new(&escape(glob.as_str())));
        let (named, prefix) = match &exact {
            Some(_) => (true, glob.as_str()),
            None => (glob.is_literal(), Glob::split_literal(glob.as_str()).0),
        };
        let glob = &exact.transpose()?.unwrap_or_else(|| glob.clone());
        // The disk may spell an accent otherwise than the intent does, and then only a walk finds the name.
        let start = Some(workspace.join(prefix))
            .filter(|start| prefix.is_ascii() || start.exists())
            .unwrap_or(workspace.clone());
        let relative = |path: &Path| path.strip_prefix(workspace).unwrap_or(path).to_string_lossy().into_owned();
        let matches = |path: &str| if named { glob.matches_at_or_above(path) } else { glob.matches(path) };
        let wanted = |entry: &DirEntry| {
            let path = relative(entry.path());
            let unasked = entry.depth() > 0
                && (layout.is_own(entry.path())
                    || is_hidden(entry.path()) && !glob.names_hidden(&entry.file_name().to_string_lossy()));
            let excluded = contract.inputs.exclude.iter().any(|excluded| excluded.matches_at_or_above(&path));
            !unasked && !excluded && (matches(&path) || entry.file_type().is_dir() && glob.reaches_into(&path))
        };
        let is_own_output = |path: &WorkPath| contract.outputs.iter().any(|output| output.holds(path));

        let mut found = false;
        for entry in WalkDir::new(&start).follow_links(true).into_iter().filter_entry(wanted) {
            let entry = match entry {
                Ok(entry) if entry.file_type().is_file() => entry,
                Err(error)
                    if error.io_error().is_some_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied) =>
                {
                    return Err(format!("its inputs cannot be listed: {error}"));
                }
                // Folders, FIFOs, loops of links and links to nowhere are no inputs.
                _ => continue,
            };
            let path = WorkPath::below(workspace, entry.path());
            let path = path.map_err(|cause| format!("the input {}: {cause}; rename it", relative(entry.path())))?;
            found = true;
            // Staged by accident, last time's output would pass for this time's.
            if !is_own_output(&path) || named && matches(path.as_str()) && glob.matches(path.as_str()) {
                self.inputs.insert(path, follow_links(entry.path()));
            }
            if self.inputs.len() > MAX_INPUTS {
                return Err(format!("it has more than {MAX_INPUTS} inputs; reach a tree that large with `needs.read`"));
            }
        }
        if named && !found && !workspace.join(prefix).is_dir() {
            let excluded = contract.inputs.exclude.iter().any(|excluded| excluded.matches_at_or_above(prefix));
            self.missing.extend(WorkPath::new(prefix).ok().filter(|path| !is_own_output(path) && !excluded));
        }
        Ok(())
    }
}
