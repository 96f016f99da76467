//! Finds files that a glob misses only by letter case. Vaults come from systems on which case does not matter.

use std::path::Path;

use mdos_ledger::WorkPath;
use mdos_workspace::Diagnostic;
use mdos_workspace::glob::Glob;
use mdos_workspace::intent::{Inputs, Intent, Values};
use mdos_workspace::scan::is_hidden;
use walkdir::{DirEntry, WalkDir};

use super::RunContext;

/// A warning for each of `inputs`, `edits` and `each` that has such a file.
pub fn near_misses(intent: &Intent, context: &RunContext<'_>) -> Vec<Diagnostic> {
    let filled = intent.filled(&Values::on(context.clock.local().date(), intent));
    let contract = &filled.as_ref().unwrap_or(intent).contract;
    let warning = |(key, globs): (&str, &Inputs)| {
        let (glob, path) = globs.include.iter().find_map(|glob| Some((glob, near_miss(glob, globs, context)?)))?;
        let cause = format!("`{}` in `{key}` does not match `{path}`, only because of letter case", glob.as_str());
        Some(Diagnostic::new(&intent.source, cause, "spell it as the file is spelt, or give both, as in `*.{pdf,PDF}`"))
    };
    [("inputs", &contract.inputs), ("edits", &contract.edits), ("each", &contract.timing.each)]
        .into_iter()
        .filter_map(warning)
        .collect()
}

fn near_miss(glob: &Glob, all: &Inputs, context: &RunContext<'_>) -> Option<WorkPath> {
    let workspace = &context.root.layout.workspace;
    let lower = glob.to_lowercase()?;
    let name = |path: &Path| path.strip_prefix(workspace).unwrap_or(path).to_string_lossy().to_lowercase();
    let matches = |name: &str| if lower.is_literal() { lower.matches_at_or_above(name) } else { lower.matches(name) };
    let may_match = |entry: &DirEntry| {
        let name = name(entry.path());
        !is_hidden(entry.path())
            && !context.root.layout.is_own(entry.path())
            && (matches(&name) || lower.reaches_into(&name))
    };
    if glob.is_literal() && workspace.join(glob.as_str()).exists() {
        return None;
    }
    let files =
        WalkDir::new(workspace).min_depth(1).into_iter().filter_entry(may_match).take(context.max_walked()).flatten();
    let alike = files.filter(|entry| entry.file_type().is_file() && matches(&name(entry.path())));
    let is_excluded = |path: &WorkPath| all.exclude.iter().any(|excluded| excluded.matches_at_or_above(path.as_str()));
    alike
        .filter_map(|entry| WorkPath::below(workspace, entry.path()).ok())
        .filter(|path| !all.cover(path) && !is_excluded(path))
        .min()
}
