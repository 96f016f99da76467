//! Accesses that no policy row can allow. Only an `unconfined` job escapes these limits.

use std::path::{Path, PathBuf};

use mdos_ledger::WorkPath;

use super::GateInput;
use super::rows::destination;
use crate::paths::{GrantedPath, LinkedOutput};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Forbidden {
    #[error("the output `{}` would go through the link `{}`", .0.output, .0.link)]
    OutputThroughLink(LinkedOutput),
    #[error("no row can allow a change to `{path}`: it would change {guarded}")]
    ChangesGuarded { path: WorkPath, guarded: String },
    #[error("no row can allow a change to `{path}`: {descriptor} is an agent's descriptor")]
    ChangesDescriptor { path: WorkPath, descriptor: WorkPath },
    #[error("no row can allow write `{}`: it reaches the workspace, which changes only through `outputs`", .0.display())]
    WritesWorkspace(PathBuf),
    #[error("no row can allow write `{}`: it would reach {guarded}", .path.display())]
    WritesGuarded { path: PathBuf, guarded: String },
    #[error("no row can allow write `{}`: it reaches the job's own `repo`, which changes only by a branch", .0.display())]
    WritesRepo(PathBuf),
    #[error("no row can allow it to read `{}`: that would reach {private}", .path.display())]
    ReadsPrivate { path: PathBuf, private: Private },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Private {
    #[error("the secret `{0}`")]
    Secret(String),
    #[error("the key of an approver")]
    ApproverKey,
    #[error("the stages and `HOME`s of other jobs")]
    OtherJobs,
}

impl Forbidden {
    pub fn fix(&self) -> Option<&'static str> {
        match self {
            Self::OutputThroughLink(_) => Some("name the real path"),
            Self::ReadsPrivate { .. } => Some("name a smaller folder in `needs`"),
            _ => None,
        }
    }
}

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

impl GateInput<'_> {
    pub(super) fn forbidden(&self) -> Option<Forbidden> {
        self.forbidden_change().or_else(|| self.forbidden_read())
    }

    /// The guarded path that `path` is, holds or lies in. The file system may ignore letter case.
    fn guard(&self, path: &Path) -> Option<String> {
        let lower = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
        let mut guarded = self.guarded.iter().chain(&self.policy.files).chain(&self.policy.own_keys);
        let status_note = || self.layout.status_note.as_ref().filter(|note| lower(note) == lower(path));
        guarded.find(|guarded| overlap(path, guarded)).or_else(status_note).map(|guarded| self.layout.show(guarded))
    }

    /// Why no job may change a path of the workspace.
    pub(super) fn forbidden_path(&self, path: &WorkPath) -> Option<Forbidden> {
        // A file that is moved away may be reached through a linked folder.
        let real = self.resolved.inputs.get(path).cloned().unwrap_or_else(|| self.layout.workspace.join(path));
        if let Some(guarded) = self.guard(&real) {
            return Some(Forbidden::ChangesGuarded { path: path.clone(), guarded });
        }
        // Changing an agent's descriptor could unpause the agent. A descriptor that a job wrote is exempt, because it
        // has no effect until a person accepts it.
        let is_persons =
            |file: &&WorkPath| self.state.maker_of(file).is_none() && self.due.occasion.accepted().is_none();
        let descriptor = self.agents.files.iter().filter(is_persons).find(|file| file.is_within(path))?;
        Some(Forbidden::ChangesDescriptor { path: path.clone(), descriptor: descriptor.clone() })
    }

    fn forbidden_change(&self) -> Option<Forbidden> {
        let Self { due, resolved, layout, .. } = self;
        let contract = &due.intent.contract;
        if let Some(linked) = &resolved.linked_output {
            return Some(Forbidden::OutputThroughLink(linked.clone()));
        }
        let moved = due.occasion.item().filter(|_| contract.timing.move_to.is_some()).map(|item| item.path.clone());
        let outputs = contract.outputs.iter().map(|output| output.path.clone());
        let mut changed = outputs.chain(destination(due)).chain(moved).chain(contract.edits.named_paths());
        if let Some(forbidden) = changed.find_map(|path| self.forbidden_path(&path)) {
            return Some(forbidden);
        }
        resolved.write.iter().find_map(|GrantedPath { path, .. }| {
            if self.linked.iter().chain([&layout.workspace]).any(|notes| overlap(path, notes)) {
                return Some(Forbidden::WritesWorkspace(path.clone()));
            } else if resolved.repo.iter().any(|repo| overlap(path, &repo.path)) {
                return Some(Forbidden::WritesRepo(path.clone()));
            }
            self.guard(path).map(|guarded| Forbidden::WritesGuarded { path: path.clone(), guarded })
        })
    }

    /// A secret reaches only the job that is granted it by name, and a key that can approve reaches no job.
    fn forbidden_read(&self) -> Option<Forbidden> {
        let granted = self.needs().secrets;
        let secrets = self.layout.secret_files.iter().filter(|(name, _)| !granted.contains(name));
        let secrets = secrets.map(|(name, file)| (file, Private::Secret(name.clone())));
        let keys = self.policy.own_keys.iter().map(|key| (key, Private::ApproverKey));
        let readable = || {
            self.resolved
                .read
                .iter()
                .chain(&self.resolved.repo)
                .map(|place| &place.path)
                .chain(self.resolved.inputs.values())
        };
        for (file, private) in secrets.chain(keys) {
            if let Some(path) = readable().find(|path| overlap(path, file)) {
                return Some(Forbidden::ReadsPrivate { path: path.clone(), private });
            }
        }
        if let Some(GrantedPath { path, .. }) =
            self.resolved.sockets.iter().find(|place| overlap(&place.path, &self.layout.local))
        {
            return Some(Forbidden::ReadsPrivate { path: path.clone(), private: Private::OtherJobs });
        }
        // Only a path inside `.mdos/` counts, since the sandbox takes that folder out of a wider grant.
        let path = readable().find(|path| path.starts_with(&self.layout.local))?;
        Some(Forbidden::ReadsPrivate { path: path.clone(), private: Private::OtherJobs })
    }
}
