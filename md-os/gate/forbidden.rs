//! What no row can allow, but for `unconfined`.

use std::path::Path;

use mdos_ledger::WorkPath;

use super::Case;
use super::rows::destination;
use crate::resolve::Place;

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

impl Case<'_> {
    pub(super) fn forbidden(&self) -> Option<String> {
        self.forbidden_change().or_else(|| self.forbidden_sight())
    }

    fn forbidden_change(&self) -> Option<String> {
        let (Case { due, resolved, policy, linked, gate, .. }, workspace) = (self, &self.gate.layout.workspace);
        let guard = |path: &Path| {
            gate.guarded.iter().chain(&policy.files).chain(&policy.own_keys).find(|guarded| overlap(path, guarded))
        };
        if let Some((output, link)) = &resolved.linked_output {
            return Some(format!("the output `{output}` would go through the link `{link}`; name the real path"));
        }
        let moved =
            due.occasion.item().filter(|_| due.intent.contract.timing.move_to.is_some()).map(|item| item.path.clone());
        for path in
            due.intent.contract.outputs.iter().map(|output| output.path.clone()).chain(destination(due)).chain(moved)
        {
            // A file that is moved away may be reached through a linked folder.
            let real = resolved.inputs.get(&path).cloned().unwrap_or_else(|| workspace.join(&path));
            if let Some(guarded) = guard(&real) {
                return Some(format!(
                    "no row can allow a change to `{path}`: it would change {}",
                    gate.layout.show(guarded)
                ));
            }
            // It could lift a pause. What it has written itself counts for nothing until it is accepted.
            let is_persons =
                |file: &&WorkPath| self.state.maker_of(file).is_none() && due.occasion.accepted().is_none();
            if let Some(file) = self.agents.files.iter().filter(is_persons).find(|file| file.is_within(&path)) {
                return Some(format!("no row can allow a change to `{path}`: {file} is an agent's descriptor"));
            }
        }
        resolved.write.iter().find_map(|Place { path, .. }| {
            let cause = match guard(path) {
                _ if linked.iter().chain([workspace]).any(|notes| overlap(path, notes)) => {
                    "it reaches the workspace, which changes only through `outputs`".to_owned()
                }
                Some(guarded) => format!("it would reach {}", gate.layout.show(guarded)),
                None => return None,
            };
            Some(format!("no row can allow write `{}`: {cause}", path.display()))
        })
    }

    /// A secret reaches only the job that is granted it by name, and a key that can approve reaches none.
    fn forbidden_sight(&self) -> Option<String> {
        let (layout, resolved) = (self.gate.layout, self.resolved);
        let secrets = layout.secret_files.iter().filter(|(name, _)| !self.needs.secrets.contains(name));
        let secrets = secrets.map(|(name, file)| (file, format!("the secret `{name}`")));
        let keys = self.policy.own_keys.iter().map(|key| (key, "the key of an approver".to_owned()));
        let seen = || resolved.read.iter().map(|place| &place.path).chain(resolved.inputs.values());
        let reached =
            secrets.chain(keys).find_map(|(private, what)| Some((seen().find(|path| overlap(path, private))?, what)));
        // The sandbox takes `.mdos/` out of a wider grant.
        let of_others = || {
            Some((
                seen().find(|path| path.starts_with(&layout.local))?,
                "the stages and `HOME`s of other jobs".to_owned(),
            ))
        };
        let (path, what) = reached.or_else(of_others)?;
        Some(format!("no row can allow it to read `{}`: that would reach {what}; name less", path.display()))
    }
}
