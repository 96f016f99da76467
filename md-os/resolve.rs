//! Looks at the disk for what a contract's paths and globs mean right now, so that the gate can be pure.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use mdos_ledger::event::Check;
use mdos_ledger::occasion::Cause;
use mdos_ledger::text::shell_word;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::agents::PERSONA;
use mdos_workspace::built_in::BuiltIn;
use mdos_workspace::glob::{Glob, escape};
use mdos_workspace::intent::{Inputs, Intent, Output};
use mdos_workspace::layout::{Layout, resolve as follow_links};
use mdos_workspace::pack::Pack;
use mdos_workspace::scan::is_hidden;
use walkdir::{DirEntry, WalkDir};

use crate::plan::{Due, Hold};

const MAX_INPUTS: usize = 200_000;

#[derive(Debug, Default)]
pub struct Resolved {
    /// Each input, and the file that it really is.
    pub inputs: BTreeMap<WorkPath, PathBuf>,
    /// Inputs that were named one by one and are not there.
    pub missing: Vec<WorkPath>,
    /// The digests that the files from its edges, and its item, must have.
    pub expected: BTreeMap<WorkPath, Digest>,
    /// Why the inputs cannot be had.
    pub unavailable: Option<String>,
    /// Why an edge is closed.
    unsound: Option<String>,
    /// An output, and the link that lies on the way to it.
    pub linked_output: Option<(WorkPath, WorkPath)>,
    pub read: Vec<Place>,
    pub write: Vec<Place>,
    /// Made by the first look of the gate, so that each later one is at the same text.
    pub pack: OnceLock<Arc<Pack>>,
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

/// With these inputs, in place of what its globs and edges would give now.
pub fn resolve_given<'a>(due: &Due, layout: &Layout, inputs: impl Iterator<Item = &'a WorkPath>) -> Resolved {
    let inputs = inputs.map(|path| (path.clone(), follow_links(&layout.workspace.join(path)))).collect();
    Resolved { inputs, ..Resolved::default() }.with_places(&due.intent, layout)
}

pub fn resolve(due: &Due, layout: &Layout) -> Resolved {
    let contract = &due.intent.contract;
    // An agent is there to edit a tree, and read-back finds out one that has left it as it was.
    let is_agent = matches!(due.intent.built_in.as_deref(), Some(BuiltIn::Agent(_)));
    let unstaged: Vec<_> = contract.outputs.iter().filter(|output| !(is_agent && output.tree)).cloned().collect();
    let mut resolved = Resolved::matching(&contract.inputs, &unstaged, layout).with_places(&due.intent, layout);
    let handed = due.handed.as_deref().map_err(|reason| resolved.unsound = Some(reason.clone())).unwrap_or_default();
    handed.iter().for_each(|handed| layout.files.witness(&layout.workspace.join(&handed.file.path)));
    let handed = handed.iter().filter(|handed| handed.is_current || layout.workspace.join(&handed.file.path).exists());
    for (file, from) in
        handed.map(|handed| (&handed.file, Some(&handed.from))).chain(due.occasion.item().map(|item| (item, None)))
    {
        let real = follow_links(&layout.workspace.join(&file.path));
        // An item was hashed when it was found, and is compared again as it is copied.
        if let Some(from) = from.filter(|_| layout.files.digest(&real).ok() != Some(file.sha256)) {
            let (path, word) = (&file.path, shell_word(file.path.as_str()));
            resolved.unsound.get_or_insert_with(|| match real.exists() {
                true => format!("`{path}` was edited since it was verified; undo that, or run `mdos accept {word}`"),
                false => format!("`{path}` is gone; put it back, or run `mdos run {}`", shell_word(from.as_str())),
            });
        }
        resolved.expected.insert(file.path.clone(), file.sha256);
        resolved.inputs.insert(file.path.clone(), real);
    }
    due.intent.calls_model().then(|| layout.files.witness(&layout.workspace.join(PERSONA)));
    let persona =
        WorkPath::new(PERSONA).ok().filter(|path| due.intent.calls_model() && layout.workspace.join(path).is_file());
    resolved.inputs.extend(persona.map(|path| (path, follow_links(&layout.workspace.join(PERSONA)))));
    // The file to accept is not this run's to make, and may be all that there is of a cursor.
    if due.occasion.cause == Cause::Accept {
        resolved.inputs.retain(|path, _| !contract.outputs.iter().any(|output| output.holds(path)));
    }
    resolved
}

/// The first part of `path` that is a symbolic link.
pub fn link_on_the_way(base: &Path, path: &WorkPath) -> Option<WorkPath> {
    let ends = path.as_str().match_indices('/').map(|(end, _)| end).chain([path.as_str().len()]);
    ends.map(|end| &path.as_str()[..end])
        .find(|part| base.join(part).is_symlink())
        .and_then(|part| WorkPath::new(part).ok())
}

/// `folder` is the last one that was resolved, and where it leads.
fn real_path(entry: &DirEntry, folder: &mut (PathBuf, PathBuf)) -> PathBuf {
    let Some(parent) = entry.path().parent().filter(|_| entry.depth() > 0 && !entry.path_is_symlink()) else {
        return follow_links(entry.path());
    };
    if folder.0 != parent {
        *folder = (parent.to_owned(), follow_links(parent));
    }
    folder.1.join(entry.file_name())
}

impl Resolved {
    /// These files, and nothing beyond the stage.
    pub fn of(inputs: BTreeMap<WorkPath, PathBuf>) -> Self {
        Self { inputs, ..Self::default() }
    }

    pub fn with_inputs(self, inputs: BTreeMap<WorkPath, PathBuf>) -> Self {
        Self { inputs, ..self }
    }

    /// The files that paths and globs name.
    pub fn matching(inputs: &Inputs, outputs: &[Output], layout: &Layout) -> Self {
        let mut resolved = Self::default();
        let listed = inputs.include.iter().try_for_each(|glob| resolved.expand(glob, inputs, outputs, layout));
        resolved.unavailable = listed.err().or(resolved.unavailable);
        resolved
    }

    fn with_places(self, intent: &Intent, layout: &Layout) -> Self {
        let place = |text: &String| {
            let path = layout.place(text);
            let kind =
                path.metadata().map_or(Kind::Missing, |found| if found.is_dir() { Kind::Folder } else { Kind::File });
            // What it is on a worker cannot be told here, and a folder asks for more.
            let kind = if kind == Kind::Missing && intent.contract.runs_on.is_some() { Kind::Folder } else { kind };
            Place { path, kind }
        };
        let (needs, contract) = (intent.needs(), &intent.contract);
        let mut outputs = contract.outputs.iter().map(|output| &output.path).chain(&contract.timing.move_to);
        Self {
            linked_output: outputs.find_map(|path| Some((path.clone(), link_on_the_way(&layout.workspace, path)?))),
            read: needs.read.iter().map(place).collect(),
            write: needs.write.iter().map(place).collect(),
            ..self
        }
    }

    /// Why the operation has to wait for its inputs.
    pub fn obstacle(&self) -> Option<Hold> {
        let absent = self
            .unavailable
            .clone()
            .or_else(|| self.missing.first().map(|path| format!("the input `{path}` is not there")));
        let unsound = self.unsound.as_ref().map(|reason| Hold::waiting(Check::Epistemic, reason));
        unsound.or(absent.map(|reason| Hold::waiting(Check::State, reason)))
    }

    /// Notes a file that cannot be had. Of several the least is kept, so that the reason does not depend on their order.
    fn refuse(&mut self, reason: String) {
        self.unavailable = self.unavailable.take().into_iter().chain([reason]).min();
    }

    fn expand(&mut self, glob: &Glob, inputs: &Inputs, outputs: &[Output], layout: &Layout) -> Result<(), String> {
        let workspace = &layout.workspace;
        (!glob.is_literal()).then(|| layout.files.witness(&workspace.join(glob.as_str())));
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
            let excluded = inputs.exclude.iter().any(|excluded| excluded.matches_at_or_above(&path));
            !unasked && !excluded && (matches(&path) || entry.file_type().is_dir() && glob.reaches_into(&path))
        };
        // Its disk may not be mounted, and the job would then work on a part of its inputs.
        let is_dangling_input = |link: &Path| {
            let path = relative(link);
            let is_excluded = inputs.exclude.iter().any(|excluded| excluded.matches_at_or_above(&path));
            let is_dangling = link.metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
            link.is_symlink() && is_dangling && matches(&path) && !is_excluded && !is_hidden(link)
        };
        let is_own_output = |path: &WorkPath| outputs.iter().any(|output| output.holds(path));

        let (mut found, mut folder) = (false, (PathBuf::new(), PathBuf::new()));
        [&start, &workspace.join(prefix)].into_iter().for_each(|path| layout.files.witness(path));
        for entry in WalkDir::new(&start).follow_links(true).into_iter().filter_entry(wanted) {
            entry
                .as_ref()
                .map_or_else(walkdir::Error::path, |entry| Some(entry.path()))
                .inspect(|path| layout.files.witness(path));
            let entry = match entry {
                Ok(entry) if entry.file_type().is_file() => entry,
                Err(error)
                    if error.io_error().is_some_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied) =>
                {
                    self.refuse(format!("its inputs cannot be listed: {error}"));
                    continue;
                }
                Err(error) if !named && error.path().is_some_and(is_dangling_input) => {
                    let link = error.path().map(relative).unwrap_or_default();
                    self.refuse(format!("the input `{link}` is a link that leads nowhere; mend it, or remove it"));
                    continue;
                }
                // Folders, FIFOs and loops of links are no inputs.
                _ => continue,
            };
            let named_badly = |cause| format!("the input {}: {cause}; rename it", relative(entry.path()));
            let Ok(path) = WorkPath::below(workspace, entry.path()).map_err(|cause| self.refuse(named_badly(cause)))
            else {
                continue;
            };
            found = true;
            // Staged by accident, last time's output would pass for this time's.
            if !is_own_output(&path) || named && matches(path.as_str()) && glob.matches(path.as_str()) {
                self.inputs.insert(path, real_path(&entry, &mut folder));
            }
            if self.inputs.len() > MAX_INPUTS {
                return Err(format!("it has more than {MAX_INPUTS} inputs; reach a tree that large with `needs.read`"));
            }
        }
        if named && !found && !workspace.join(prefix).is_dir() {
            let excluded = inputs.exclude.iter().any(|excluded| excluded.matches_at_or_above(prefix));
            self.missing.extend(WorkPath::new(prefix).ok().filter(|path| !is_own_output(path) && !excluded));
        }
        Ok(())
    }
}
