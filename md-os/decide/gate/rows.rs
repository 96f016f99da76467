//! The capabilities that an operation requests, and the policy rows that match them.

use std::collections::BTreeSet;
use std::path::Path;

use mdos_ledger::event::{Access, SourceKind};
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::{AgentName, WorkPath};
use mdos_workspace::agents::Authority;
use mdos_workspace::intent::Intent;
use mdos_workspace::policy::{Capability, Decision, PolicyRequest, Row, webhook_source};

use super::GateInput;
use super::missing_rows::{row_for_caller, suggested_rows};
use crate::hold::Hold;
use crate::paths::{GrantedPath, PathKind};
use crate::plan::{Due, Purpose};

/// The most missing rows that one message suggests.
pub(super) const MAX_SUGGESTED_ROWS: usize = 10;

/// A request, and the row that allows it or asks about it.
pub(super) struct RowMatch<'a> {
    pub request: PolicyRequest,
    pub row: &'a Row,
}

/// A policy row, as a message names it.
#[derive(Clone, Debug, PartialEq)]
pub struct Citation {
    /// `file:line`
    pub place: String,
    pub why: String,
}

impl Citation {
    pub(super) fn of(row: &Row) -> Self {
        Self { place: row.place.clone(), why: row.why.clone() }
    }
}

impl std::fmt::Display for Citation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.why.is_empty() { f.write_str(&self.place) } else { write!(f, "{} ({})", self.place, self.why) }
    }
}

impl<'a> GateInput<'a> {
    /// The row for each request. An agent's model call needs its rows for the agent and for each of its parents.
    pub(super) fn matching_rows(&self, agent: Option<&Authority<'_>>) -> Result<Vec<RowMatch<'a>>, Hold> {
        let lineage = agent.into_iter().flat_map(|agent| &agent.lineage).map(AgentName::source);
        if self.due.purpose != Purpose::Conversation {
            return self.rows_for(&self.due.intent.source, lineage.chain(caller(&self.due.occasion)));
        }
        let mut matches = Vec::new();
        for source in lineage {
            matches.extend(self.rows_for(&source, std::iter::empty())?);
        }
        Ok(matches)
    }

    pub(super) fn rows_for(
        &self,
        source: &WorkPath,
        callers: impl Iterator<Item = WorkPath>,
    ) -> Result<Vec<RowMatch<'a>>, Hold> {
        let due = self.due;
        let (mut matches, unmatched) = self.match_requests(source);
        let rows = || suggested_rows(&due.intent, source, &unmatched, self.layout).take(MAX_SUGGESTED_ROWS);

        // The caller needs a `run` row. The called intent does not inherit the caller's grants.
        for caller in callers {
            let request = PolicyRequest::new(Capability::Run, &due.intent.id, false);
            let Some(row) = self.rules(&caller).decide(&request) else {
                let rows = [row_for_caller(&due.intent, &caller)].into_iter().chain(rows()).collect();
                return Err(Hold::NoRowForCaller { rows, caller, request });
            };
            matches.push(RowMatch { request, row });
        }

        if let Some(denial) = matches.iter().find(|found| found.row.decision == Decision::Deny) {
            return Err(Hold::DeniedByRow { request: denial.request.clone(), row: Citation::of(denial.row) });
        }
        match unmatched.first() {
            None => Ok(matches),
            Some(first) => {
                Err(Hold::NoRow { first: first.clone(), others: unmatched.len() - 1, rows: rows().collect() })
            }
        }
    }

    /// The requests that a row decides, and those that none does.
    pub(super) fn match_requests(&self, source: &WorkPath) -> (Vec<RowMatch<'a>>, Vec<PolicyRequest>) {
        let Self { due, resolved, .. } = self;
        let rules = self.rules(source);
        let mut matches = Vec::new();
        let mut unmatched = Vec::new();
        for request in self.requests() {
            match rules.decide(&request) {
                Some(row) => matches.push(RowMatch { request, row }),
                None => unmatched.push(request),
            }
        }

        // A folder or a glob may match nothing yet, and a job should not run only to have its files refused.
        for glob in due.intent.contract.edits.include.iter().filter(|glob| !glob.is_literal()) {
            let folder = glob.fixed_part().trim_end_matches('/');
            if !rules.permit_within(Capability::Output, folder)
                && !resolved.edits.iter().any(|path| glob.matches(path.as_str()))
            {
                unmatched.push(PolicyRequest::new(Capability::Output, folder, true));
            }
        }

        // Write access and a clone imply read access, so a row that restricts reading a path also applies to those.
        // Likewise, a row that restricts changing a file also restricts moving it away.
        let reads = resolved.write.iter().chain(&resolved.repo).map(|place| place.request(Capability::Read));
        let moved = destination(due)
            .and(due.occasion.item())
            .map(|item| PolicyRequest::new(Capability::Output, &item.path, false));
        for request in reads.chain(moved) {
            let restriction = rules.decide(&request).filter(|row| row.decision != Decision::Allow);
            matches.extend(restriction.map(|row| RowMatch { request, row }));
        }

        (matches, unmatched)
    }

    /// One request for each thing that the operation or its connector needs.
    fn requests(&self) -> BTreeSet<PolicyRequest> {
        let GateInput { due, resolved, .. } = self;
        let workspace = &self.layout.workspace;
        let intent = &self.due.intent;
        let mut requests = named_requests(intent);
        // On a worker that lacks the entry, its address and key are the root's choice, so a `model` row is not enough.
        for (_, model) in intent.models.iter().filter(|(name, _)| !self.settings.models.contains_key(*name)) {
            requests.insert(PolicyRequest::network(&model.url.endpoint()));
            requests.extend(model.key.iter().map(|key| PolicyRequest::new(Capability::Secret, key, false)));
        }
        let inputs = resolved.inputs.keys().chain(&resolved.missing);
        requests.extend(inputs.map(|path| PolicyRequest::new(Capability::Input, path, false)));
        // A link is judged both by its name and by where it leads.
        requests.extend(resolved.inputs.values().map(|real| match real.strip_prefix(workspace) {
            Ok(inside) => PolicyRequest::new(Capability::Input, inside.display(), false),
            Err(_) => PolicyRequest::new(Capability::Read, real.display(), false),
        }));
        // A repository may hold the workspace, or lie in it.
        let read_places = || resolved.read.iter().chain(&resolved.repo);
        let mut readable = resolved.inputs.values().chain(read_places().map(|place| &place.path));
        if !self.state.memory.is_empty() && readable.any(|place| self.layout.shows_memory(place)) {
            requests.insert(PolicyRequest::new(Capability::Memory, Access::Read, false));
        }
        // Check the context pack's sources again, since a row may have changed after the pack was built.
        requests.extend(self.context_parts().map(|part| match part.from {
            SourceKind::Memory => PolicyRequest::new(Capability::Memory, Access::Read, false),
            _ => PolicyRequest::new(Capability::Input, &part.source, false),
        }));
        let outputs = intent.contract.outputs.iter();
        requests.extend(outputs.map(|output| PolicyRequest::new(Capability::Output, &output.path, output.tree)));
        for path in resolved.edits.iter().cloned().chain(intent.contract.edits.named_paths()) {
            requests.extend(
                [Capability::Input, Capability::Output].map(|capability| PolicyRequest::new(capability, &path, false)),
            );
        }
        requests.extend(destination(due).map(|path| PolicyRequest::new(Capability::Output, path, false)));
        requests.extend(resolved.write.iter().map(|place| place.request(Capability::Write)));
        requests.extend(resolved.sockets.iter().map(|place| place.request(Capability::Socket)));
        requests.extend(resolved.read.iter().map(|place| place.request(Capability::Read)));
        requests.extend(
            resolved.repo.iter().map(|place| PolicyRequest::new(Capability::Repo, place.path.display(), false)),
        );
        requests.extend(read_places().filter_map(|place| place.input_request(workspace)));
        requests
    }
}

/// The requests that do not depend on what the disk holds.
pub fn named_requests(intent: &Intent) -> BTreeSet<PolicyRequest> {
    let needs = intent.needs();
    let mut requests = BTreeSet::from([PolicyRequest::new(Capability::Connector, intent.connector_scope(), false)]);
    requests.extend(needs.network.iter().map(PolicyRequest::network));
    requests.extend(needs.models.iter().map(|name| PolicyRequest::new(Capability::Model, name, false)));
    requests.extend(needs.secrets.iter().map(|name| PolicyRequest::new(Capability::Secret, name, false)));
    requests.extend(needs.memory.iter().map(|access| PolicyRequest::new(Capability::Memory, access, false)));
    requests.extend(intent.contract.runs_on.iter().map(|pool| PolicyRequest::new(Capability::Pool, pool, false)));
    requests.extend(needs.processes.then(|| PolicyRequest::new(Capability::Processes, &intent.id, false)));
    requests.extend(needs.unconfined.then(|| PolicyRequest::new(Capability::Unconfined, &intent.id, false)));
    requests
}

/// The note that calls the intent, `webhook`, or for a handler, the file of the intent that triggered it.
pub(super) fn caller(occasion: &Occasion) -> Option<WorkPath> {
    if occasion.cause == Cause::Webhook {
        return Some(webhook_source());
    }
    let facts = occasion.facts.as_ref().filter(|_| occasion.cause == Cause::Handler);
    occasion.key().map(|key| key.note.clone()).or_else(|| WorkPath::new(facts?.first.source.as_ref()?).ok())
}

impl GrantedPath {
    /// Reading a place that is in the workspace, or that holds it, also answers to the `input` rows.
    pub(super) fn input_request(&self, workspace: &Path) -> Option<PolicyRequest> {
        match self.path.strip_prefix(workspace) {
            Ok(inside) => Some(PolicyRequest::new(Capability::Input, inside.display(), self.kind == PathKind::Folder)),
            Err(_) => workspace.starts_with(&self.path).then(|| PolicyRequest::new(Capability::Input, "", true)),
        }
    }

    pub(super) fn request(&self, capability: Capability) -> PolicyRequest {
        PolicyRequest::new(capability, self.path.display(), self.kind == PathKind::Folder)
    }
}

/// Where the file of an `each` is moved to.
pub(super) fn destination(due: &Due) -> Option<WorkPath> {
    let (folder, item) = due.intent.contract.timing.move_to.as_ref().zip(due.occasion.item())?;
    WorkPath::new(format!("{folder}/{}", item.path.as_str().rsplit('/').next()?)).ok()
}
