//! Resolves a contract's paths and globs against the disk.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use mdos_decide::paths::{FileDigests, GrantedPath, LinkedOutput, ListingError, MAX_INPUTS, PathKind, Resolved};
use mdos_decide::plan::{Due, EdgeProblem};
use mdos_ledger::WorkPath;
use mdos_ledger::event::FileDigest;
use mdos_ledger::occasion::Cause;
use mdos_workspace::agents::PERSONA;
use mdos_workspace::glob::{Glob, escape};
use mdos_workspace::intent::{Contract, Inputs, Intent, Output};
use mdos_workspace::layout::{Layout, resolve as follow_links};
use mdos_workspace::scan::is_hidden;
use walkdir::{DirEntry, WalkDir};

use super::RunContext;

pub fn resolve(due: &Due, context: &RunContext<'_>) -> Resolved {
    let layout = &context.root.layout;
    let contract = &due.intent.contract;
    let profile = due.intent.profile();
    // A connector that edits its output folders needs their files staged.
    let unstaged: Vec<_> =
        contract.outputs.iter().filter(|output| !(profile.edits_outputs && output.tree)).cloned().collect();
    let mut resolved = with_places(matching_files(&contract.inputs, &unstaged, context), &due.intent, layout);
    resolved.missing.retain(|path| !due.intent.filled.optional_inputs.contains(path));
    add_edits(&mut resolved, &due.intent, context);
    add_edge_files(&mut resolved, due, context);
    if let Some(item) = due.occasion.item() {
        // The `each` file was hashed when it was found, and is checked against that digest as it is copied.
        expect(&mut resolved, item, follow_links(&layout.workspace.join(&item.path)));
    }
    if profile.calls_model {
        let persona = layout.workspace.join(PERSONA);
        context.dependencies.add(&persona);
        let path = WorkPath::new(PERSONA).ok().filter(|_| persona.is_file());
        resolved.inputs.extend(path.map(|path| (path, follow_links(&persona))));
    }
    // An output that is to be accepted is placed in the stage later, as if the job had made it.
    if due.occasion.cause == Cause::Accept {
        resolved.inputs.retain(|path, _| !contract.outputs.iter().any(|output| output.holds(path)));
    }
    resolved
}

/// Like [`resolve`], but with the given inputs instead of those that the globs and edges would give now.
pub fn resolve_with_inputs(
    due: &Due,
    layout: &Layout,
    inputs: BTreeMap<WorkPath, PathBuf>,
    expected: FileDigests,
) -> Resolved {
    with_places(Resolved { inputs, expected, ..Resolved::default() }, &due.intent, layout)
}

/// The files that paths and globs name.
pub fn matching_files(inputs: &Inputs, outputs: &[Output], context: &RunContext<'_>) -> Resolved {
    let mut listing = InputListing { inputs, outputs, context, found: Resolved::default() };
    if let Err(error) = inputs.include.iter().try_for_each(|glob| listing.expand(glob)) {
        listing.found.listing_error = Some(error);
    }
    listing.found
}

fn expect(resolved: &mut Resolved, file: &FileDigest, real: PathBuf) {
    resolved.expected.insert(file.path.clone(), file.sha256);
    resolved.inputs.insert(file.path.clone(), real);
}

/// The files that `edits` names are inputs too. One that is missing may be created.
fn add_edits(resolved: &mut Resolved, intent: &Intent, context: &RunContext<'_>) {
    let Contract { edits, outputs, .. } = &intent.contract;
    if edits.is_empty() {
        return;
    }
    let workspace = &context.root.layout.workspace;
    let found = matching_files(edits, outputs, context);
    resolved.listing_error = resolved.listing_error.take().or(found.listing_error);
    // A wildcard passes over what no job may change: guarded files, and those that are behind a link.
    let is_editable = |(path, real): &(WorkPath, PathBuf)| {
        *real == workspace.join(path) && !context.guarded.iter().any(|guarded| real.starts_with(guarded))
    };
    for (path, real) in found.inputs.into_iter().filter(is_editable) {
        resolved.edits.insert(path.clone());
        resolved.inputs.insert(path, real);
    }
    let mut fixed_parts =
        edits.include.iter().filter_map(|glob| WorkPath::new(glob.fixed_part().trim_end_matches('/')).ok());
    let linked =
        fixed_parts.find_map(|output| Some(LinkedOutput { link: link_on_the_way(workspace, &output)?, output }));
    resolved.linked_output = resolved.linked_output.take().or(linked);
}

fn add_edge_files(resolved: &mut Resolved, due: &Due, context: &RunContext<'_>) {
    resolved.edge_problem = due.edge_files.as_ref().err().cloned();
    for taken in due.edge_files.iter().flatten() {
        let path = &taken.file.path;
        let place = context.root.layout.workspace.join(path);
        context.dependencies.add(&place);
        if !taken.is_current && !place.exists() {
            continue;
        }
        let real = follow_links(&place);
        if context.digests.of(&real).ok() != Some(taken.file.sha256) {
            resolved.edge_problem.get_or_insert_with(|| match real.exists() {
                true => EdgeProblem::Edited { path: path.clone() },
                false => EdgeProblem::Gone { path: path.clone(), from: taken.from.clone() },
            });
        }
        expect(resolved, &taken.file, real);
    }
}

fn with_places(resolved: Resolved, intent: &Intent, layout: &Layout) -> Resolved {
    let contract = &intent.contract;
    let place = |text: &String| {
        let path = layout.place(text);
        let kind = match path.metadata() {
            Ok(found) if found.is_dir() => PathKind::Folder,
            Ok(_) => PathKind::File,
            // The path may exist on the worker. A folder needs the wider grant, so that is the safe guess.
            Err(_) if contract.runs_on.is_some() => PathKind::Folder,
            Err(_) => PathKind::Missing,
        };
        GrantedPath { path, kind }
    };
    let needs = intent.needs();
    let mut outputs = contract.outputs.iter().map(|output| &output.path).chain(&contract.timing.move_to);
    Resolved {
        linked_output: outputs.find_map(|path| {
            Some(LinkedOutput { link: link_on_the_way(&layout.workspace, path)?, output: path.clone() })
        }),
        read: needs.read.iter().map(place).collect(),
        write: needs.write.iter().map(place).collect(),
        sockets: needs.sockets.iter().map(place).collect(),
        repo: contract.repo.as_ref().map(|repo| place(&repo.path)),
        ..resolved
    }
}

/// The first part of `path` that is a symbolic link.
pub fn link_on_the_way(base: &Path, path: &WorkPath) -> Option<WorkPath> {
    let ends = path.as_str().match_indices('/').map(|(end, _)| end).chain([path.as_str().len()]);
    ends.map(|end| &path.as_str()[..end])
        .find(|part| base.join(part).is_symlink())
        .and_then(|part| WorkPath::new(part).ok())
}

/// Follows the links in the paths of a walk, once for each folder.
#[derive(Default)]
struct RealPaths {
    folder: PathBuf,
    real_folder: PathBuf,
}

impl RealPaths {
    fn of(&mut self, entry: &DirEntry) -> PathBuf {
        let Some(parent) = entry.path().parent().filter(|_| entry.depth() > 0 && !entry.path_is_symlink()) else {
            return follow_links(entry.path());
        };
        if self.folder != parent {
            *self = Self { folder: parent.to_owned(), real_folder: follow_links(parent) };
        }
        self.real_folder.join(entry.file_name())
    }
}

struct InputListing<'a> {
    inputs: &'a Inputs,
    outputs: &'a [Output],
    context: &'a RunContext<'a>,
    found: Resolved,
}

impl InputListing<'_> {
    /// Keeps the alphabetically first error, so that the reason does not depend on the order of the walk.
    fn refuse(&mut self, error: ListingError) {
        let errors = self.found.listing_error.take().into_iter().chain([error]);
        self.found.listing_error = errors.min_by_key(ToString::to_string);
    }

    fn expand(&mut self, glob: &Glob) -> Result<(), ListingError> {
        let Self { inputs, outputs, context, .. } = *self;
        let layout = &context.root.layout;
        let workspace = &layout.workspace;
        if !glob.is_literal() {
            context.dependencies.add(&workspace.join(glob.as_str()));
        }
        // `[draft] plan.md` is more likely a name than a pattern, if there is such a file.
        let is_file_name = !glob.is_literal() && workspace.join(glob.as_str()).exists();
        let is_named = is_file_name || glob.is_literal();
        let prefix = if is_file_name { glob.as_str() } else { glob.fixed_part() };
        let glob = &if is_file_name { Glob::new(&escape(glob.as_str()))? } else { glob.clone() };
        // The file system may use another Unicode normalization than the intent, and then only a walk finds the name.
        let start = Some(workspace.join(prefix))
            .filter(|start| prefix.is_ascii() || start.exists())
            .unwrap_or(workspace.clone());
        context.dependencies.add(&start);
        context.dependencies.add(&workspace.join(prefix));

        let relative = |path: &Path| path.strip_prefix(workspace).unwrap_or(path).to_string_lossy().into_owned();
        let matches = |path: &str| if is_named { glob.matches_at_or_above(path) } else { glob.matches(path) };
        let is_excluded = |path: &str| inputs.exclude.iter().any(|excluded| excluded.matches_at_or_above(path));
        let is_wanted = |entry: &DirEntry| {
            let path = relative(entry.path());
            let is_skipped = entry.depth() > 0
                && (layout.is_own(entry.path())
                    || is_hidden(entry.path()) && !glob.names_hidden(&entry.file_name().to_string_lossy()));
            !is_skipped
                && !is_excluded(&path)
                && (matches(&path) || entry.file_type().is_dir() && glob.reaches_into(&path))
        };
        // A dangling link is an error: its disk may be unmounted, and the job would then see only part of its inputs.
        let is_dangling_input = |link: &Path| {
            let path = relative(link);
            let is_dangling = link.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
            link.is_symlink() && is_dangling && matches(&path) && !is_excluded(&path) && !is_hidden(link)
        };
        let is_own_output = |path: &WorkPath| outputs.iter().any(|output| output.holds(path));

        let mut has_match = false;
        let mut real_paths = RealPaths::default();
        for entry in
            WalkDir::new(&start).follow_links(true).into_iter().filter_entry(is_wanted).take(context.max_walked())
        {
            if let Some(path) = entry.as_ref().map_or_else(walkdir::Error::path, |entry| Some(entry.path())) {
                context.dependencies.add(path);
            }
            let entry = match entry {
                Ok(entry) if entry.file_type().is_file() => entry,
                Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::PermissionDenied) => {
                    self.refuse(ListingError::Unreadable(error.to_string()));
                    continue;
                }
                Err(error) if !is_named && error.path().is_some_and(is_dangling_input) => {
                    self.refuse(ListingError::DanglingLink(error.path().map(relative).unwrap_or_default()));
                    continue;
                }
                // Folders, FIFOs and loops of links are no inputs.
                _ => continue,
            };
            let path = match WorkPath::below(workspace, entry.path()) {
                Ok(path) => path,
                Err(cause) => {
                    self.refuse(ListingError::BadName { path: relative(entry.path()), cause });
                    continue;
                }
            };
            has_match = true;
            // Stage the job's own output only if it is named as an input, or the last run's file would pass for this
            // run's.
            if !is_own_output(&path) || is_named && matches(path.as_str()) && glob.matches(path.as_str()) {
                self.found.inputs.insert(path, real_paths.of(&entry));
            }
            if self.found.inputs.len() > MAX_INPUTS {
                return Err(ListingError::TooMany);
            }
        }
        if is_named && !has_match && !workspace.join(prefix).is_dir() && !is_excluded(prefix) {
            self.found.missing.extend(WorkPath::new(prefix).ok().filter(|path| !is_own_output(path)));
        }
        Ok(())
    }
}
