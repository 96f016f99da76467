//! Brings artifacts back from the objects.

#![expect(clippy::disallowed_methods, reason = "it copies only into a new folder outside the workspace")]

use std::collections::BTreeSet;
use std::{fs, io};

use mdos_ledger::event::{FileDigest, Withheld};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::State;
use mdos_ledger::{Code, Reason, WorkPath};
use mdos_workspace::Diagnostic;
use mdos_workspace::layout::Layout;

use crate::observe::presence;
use crate::publish;

#[derive(Debug, thiserror::Error)]
enum NotRestored {
    #[error("the ledger has no copy of it; run its intent to make it again")]
    NotKept,
    #[error("it is large, so it is not in Git; copy `ledger/objects/large/` from the machine that made it")]
    Lacking,
    #[error("no artifact may be written there")]
    Forbidden,
    #[error("{0}")]
    WorkspaceAbsent(Box<Diagnostic>),
    #[error("`mdos replay --restore` tries to bring it back")]
    OnlyChecked,
    #[error("a file has appeared there meanwhile")]
    Taken,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl NotRestored {
    fn code(&self) -> Code {
        match self {
            Self::NotKept | Self::Lacking => Code::ObjectMissing,
            Self::Forbidden => Code::Forbidden,
            Self::WorkspaceAbsent(_) => Code::WorkspaceAbsent,
            Self::OnlyChecked | Self::Taken | Self::Io(_) => Code::NotRestored,
        }
    }
}

#[derive(Default)]
pub struct Restored {
    pub restored: Vec<WorkPath>,
    pub missing: Vec<Withheld>,
}

impl Restored {
    /// Restores the artifacts that the workspace lacks. With `check`, only lists them.
    pub fn of(layout: &Layout, state: &State, check: bool) -> Self {
        // Leave unpublished artifacts to the next cycle, which knows what they replace.
        let unpublished = state.open_operations().flat_map(|open| open.artifacts());
        let unpublished: BTreeSet<_> = unpublished.map(|made| &made.path).collect();
        let guarded = layout.guarded();
        let is_missing =
            |path: &WorkPath| layout.workspace.join(path).symlink_metadata().is_err() && !unpublished.contains(path);
        let absence = presence::absence(layout, state);
        Self::each(state, is_missing, |file, executable| {
            // The ledger may come from an untrusted source, so check each path before writing to it.
            let path = &file.path;
            let target = layout.workspace.join(&file.path);
            if guarded.iter().any(|own| target.starts_with(own))
                || path.as_str().to_lowercase().split('/').any(|part| part == ".git")
            {
                Err(NotRestored::Forbidden)
            } else if let Some(absence) = &absence {
                Err(NotRestored::WorkspaceAbsent(Box::new(absence.clone())))
            } else if check {
                Err(NotRestored::OnlyChecked)
            } else {
                restore(layout, file, executable)
            }
        })
    }

    /// Copies every artifact into the workspace of `past`.
    pub fn copies(now: &Layout, past: &Layout, state: &State) -> Self {
        Self::each(
            state,
            |_| true,
            |file, executable| {
                restore(past, file, executable).or_else(|cause| {
                    // An artifact that was too large for the object store may still be unchanged in the workspace.
                    let current = now.workspace.join(&file.path);
                    let copy = past.workspace.join(&file.path);
                    let is_same = file.sha256.is_of(&current);
                    let copied = || {
                        fs::create_dir_all(copy.parent().unwrap_or(&copy))
                            .and_then(|()| fs::copy(&current, &copy).map(drop))
                    };
                    if is_same { Ok(copied()?) } else { Err(cause) }
                })
            },
        )
    }

    fn each(
        state: &State,
        wanted: impl Fn(&WorkPath) -> bool,
        bring: impl Fn(&FileDigest, bool) -> Result<(), NotRestored>,
    ) -> Self {
        let mut all = Self::default();
        for (path, made) in state.artifacts.iter().filter(|(path, _)| wanted(path)) {
            let Some(sha256) = made.left else { continue };
            match bring(&FileDigest { path: path.clone(), sha256 }, made.executable) {
                Ok(()) => all.restored.push(path.clone()),
                Err(error) => all.missing.push(Withheld::new(path, Reason::new(error.code(), error))),
            }
        }
        all
    }
}

fn restore(layout: &Layout, file: &FileDigest, executable: bool) -> Result<(), NotRestored> {
    let objects = Objects::of(&layout.ledger);
    if !objects.holds(file.sha256) {
        return Err(if objects.lacks(file.sha256) { NotRestored::Lacking } else { NotRestored::NotKept });
    }
    if publish::restore(layout, file, executable)? { Ok(()) } else { Err(NotRestored::Taken) }
}
