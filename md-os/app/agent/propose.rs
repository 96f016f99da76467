//! An agent's proposal: a new intent, which the ledger marks as the agent's before the file exists.

use anyhow::{Result, anyhow, bail, ensure};
use mdos_ledger::event::{Drafted, FileDigest};
use mdos_ledger::inbox::Action;
use mdos_ledger::{Code, Digest, IntentId, Reason, WorkPath};
use mdos_workspace::agenda::{Vault, items, requests_in};
use mdos_workspace::intent::{Context, Intent, Output, read_text};
use mdos_workspace::policy::Capability;
use serde::Serialize;

use super::AgentAccess;
use crate::app::files::write_new;
use crate::observe::link_on_the_way;

const MAX_BYTES: usize = 64 << 10;
/// The most proposals that one agent may have open, that is, neither accepted nor deleted by a person.
const MAX_OPEN: usize = 20;

#[derive(Serialize)]
pub struct Proposal {
    intent: IntentId,
    source: WorkPath,
    #[serde(flatten)]
    reason: Reason,
}

impl AgentAccess<'_> {
    pub fn propose(&self, id: &IntentId, text: &str, folder: Option<&str>) -> Result<Proposal> {
        let root = self.context.root;
        let folder = folder.unwrap_or("intents").trim_end_matches('/');
        let path = WorkPath::new(format!("{folder}/{id}.md")).map_err(|cause| anyhow!(cause))?;
        let layout = &root.layout;
        let place = root.layout.workspace.join(&path);
        // The file system may be case-insensitive.
        let lower = |path: &std::path::Path| std::path::PathBuf::from(path.to_string_lossy().to_lowercase());
        let is_guarded = layout.guarded().iter().any(|guarded| lower(&place).starts_with(lower(guarded)));
        let is_hidden = path.as_str().split('/').any(|name| name.starts_with('.'));
        ensure!(
            !is_guarded && !is_hidden && link_on_the_way(&layout.workspace, &path).is_none(),
            "denied: no row can allow a proposal in that folder"
        );
        self.require(Capability::Output, &path)?;

        let file = FileDigest { path: path.clone(), sha256: Digest::of(text) };
        let is_own = self.state.drafts.get(&path) == Some(self.agent);
        let reply = Proposal {
            intent: id.clone(),
            source: path.clone(),
            reason: Reason::new(
                Code::ApprovalNeeded,
                "it is only a proposal, and each run of it awaits a person's approval",
            ),
        };
        if is_own && file.sha256.is_of(&place) {
            return Ok(reply);
        }
        let open = self
            .state
            .drafts
            .iter()
            .filter(|(path, agent)| *agent == self.agent && layout.workspace.join(path).exists());
        ensure!(open.count() < MAX_OPEN, "{MAX_OPEN} of your proposals wait for a person already");
        ensure!(text.len() <= MAX_BYTES, "a proposal is at most 64 KiB long");
        let has_id = items(&path, text.as_bytes(), &Vault::default()).iter().any(|item| item.fields.id.is_some());
        ensure!(
            !has_id && requests_in(text.as_bytes()).is_empty(),
            "a proposal cannot hold a checkbox that runs or has an id"
        );
        let may_read = &|file: &WorkPath| self.reader.sees(file);
        let intent = read_text(
            &path,
            text,
            &Context { may_read, ..Context::new(layout, &root.settings, &self.workspace.manifests) },
        )
        .map_err(|broken| {
            anyhow!(
                "this is not a valid intent: {}",
                broken.diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
            )
        })?;
        ensure!(intent.id == *id, "its front matter gives it another `id`");
        ensure!(
            place.symlink_metadata().is_err() && !self.state.intents.contains_key(id),
            "that id is taken; choose another"
        );
        self.harms_no_other(&intent)?;
        if let Some(reason) = self.record(Action::Propose(Drafted { agent: self.agent.clone(), file }))? {
            bail!("nothing was written, since the ledger must have it first, and {reason}; try again later");
        }
        ensure!(write_new(&place, text)?, "that id is taken; choose another");
        Ok(reply)
    }

    /// Rejects a proposal that would affect other intents before anyone approves it. Sharing an output makes both
    /// intents invalid, an item that matches two `handles` phrases is invalid, and an identical intent could be taken
    /// for a rename and inherit the other's history.
    fn harms_no_other(&self, proposed: &Intent) -> Result<()> {
        let overlap = |one: &Output, other: &Output| {
            one.append.is_none()
                && other.append.is_none()
                && (one.path.is_within(&other.path) || other.path.is_within(&one.path))
        };
        let mut others = self.workspace.intents.values().flat_map(|other| &other.contract.outputs);
        ensure!(
            !others.any(|other| proposed.contract.outputs.iter().any(|own| overlap(own, other))),
            "another intent writes one of its outputs"
        );
        ensure!(proposed.contract.handles.is_empty(), "a proposal cannot have `handles`; a person can add them");
        let mut known = self.state.intents.values().filter_map(|record| record.seen.as_ref());
        ensure!(
            !known.any(|seen| seen.behaviour == proposed.behaviour),
            "an intent that does the very same is known already"
        );
        Ok(())
    }
}
