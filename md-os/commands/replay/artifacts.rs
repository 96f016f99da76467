//! Brings artifacts back from the objects.

use std::collections::BTreeSet;
use std::fs;

use mdos_ledger::WorkPath;
use mdos_ledger::event::{FileDigest, Withheld};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::State;
use mdos_workspace::layout::Layout;

use crate::presence;
use crate::publish;

const NOT_KEPT: &str = "its bytes are not among the objects; running its intent makes it anew";

#[derive(Default)]
pub struct Restored {
    pub restored: Vec<WorkPath>,
    pub missing: Vec<Withheld>,
}

impl Restored {
    /// Those that the workspace lacks. With `check` they are only listed.
    pub fn of(layout: &Layout, state: &State, check: bool) -> Self {
        // The next cycle puts these in place, and knows what they replace.
        let unpublished = state.open_operations().flat_map(|open| open.artifacts());
        let (unpublished, guarded): (BTreeSet<_>, _) = (unpublished.map(|made| &made.path).collect(), layout.guarded());
        let is_missing =
            |path: &WorkPath| layout.workspace.join(path).symlink_metadata().is_err() && !unpublished.contains(path);
        let absence = presence::absence(layout, state);
        Self::each(state, is_missing, |file, executable| {
            // The ledger may have come from anywhere.
            let (path, target) = (&file.path, layout.workspace.join(&file.path));
            if guarded.iter().any(|own| target.starts_with(own))
                || path.as_str().to_lowercase().split('/').any(|part| part == ".git")
            {
                Err("no artifact may be written there".to_owned())
            } else if let Some(absence) = &absence {
                Err(absence.to_string())
            } else if check {
                Err("`mdos replay --restore` tries to bring it back".to_owned())
            } else {
                restore(layout, file, executable)
            }
        })
    }

    /// All of them, into the workspace of `past`.
    pub fn copies(now: &Layout, past: &Layout, state: &State) -> Self {
        Self::each(
            state,
            |_| true,
            |file, executable| {
                restore(past, file, executable).or_else(|cause| {
                    // One that is too large to be kept may not have changed since.
                    let (current, copy) = (now.workspace.join(&file.path), past.workspace.join(&file.path));
                    let is_same = file.sha256.is_of(&current);
                    let copied = || {
                        fs::create_dir_all(copy.parent().unwrap_or(&copy))
                            .and_then(|()| fs::copy(&current, &copy).map(drop))
                    };
                    if is_same { copied().map_err(|error| error.to_string()) } else { Err(cause) }
                })
            },
        )
    }

    fn each(
        state: &State,
        wanted: impl Fn(&WorkPath) -> bool,
        bring: impl Fn(&FileDigest, bool) -> Result<(), String>,
    ) -> Self {
        let mut all = Self::default();
        for (path, made) in state.artifacts.iter().filter(|(path, _)| wanted(path)) {
            let Some(sha256) = made.left else { continue };
            match bring(&FileDigest { path: path.clone(), sha256 }, made.executable) {
                Ok(()) => all.restored.push(path.clone()),
                Err(reason) => all.missing.push(Withheld { path: path.clone(), reason }),
            }
        }
        all
    }
}

fn restore(layout: &Layout, file: &FileDigest, executable: bool) -> Result<(), String> {
    if !Objects::of(&layout.ledger).holds(file.sha256) {
        return Err(NOT_KEPT.to_owned());
    }
    match publish::restore(layout, file, executable) {
        Ok(true) => Ok(()),
        Ok(false) => Err("a file has appeared there meanwhile".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}
