//! What policy lets a person, an agent or an intent see and request, outside the gate of an operation.

use std::path::Path;

use jiff::civil::Date;
use mdos_ledger::event::Access;
use mdos_ledger::{IntentId, WorkPath};

use super::{Capability, Decision, Policy, PolicyRequest, Row, Rules};
use crate::agents::Authority;
use crate::layout::{Layout, resolve};

pub struct Reader<'a> {
    /// `person`, `agent:NAME` or the path of an intent.
    pub name: String,
    /// The reader's rules, and for an agent those of each parent. The strictest decision wins.
    rules: Vec<Rules<'a>>,
    /// The decision when no row matches.
    usual: Decision,
    policy: &'a Policy,
    layout: &'a Layout,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NotAllowed {
    #[error("policy cannot be read in full, so everything is denied")]
    PolicyUnreadable,
    #[error("{request} is not allowed to {viewer}, says {place}")]
    ByRow { request: PolicyRequest, viewer: String, place: String },
    #[error(
        "no policy row allows {viewer}{} {request}; add to a table under policies/:\n{row}",
        if *has_parents { " and each of its parents" } else { "" }
    )]
    NoRow { request: PolicyRequest, viewer: String, has_parents: bool, row: String },
}

impl<'a> Reader<'a> {
    pub fn intent(source: &WorkPath, policy: &'a Policy, layout: &'a Layout, today: Date) -> Self {
        Self {
            name: source.to_string(),
            rules: vec![policy.rules_for(source, today)],
            usual: Decision::Deny,
            policy,
            layout,
        }
    }

    pub fn agent(authority: &Authority<'_>, policy: &'a Policy, layout: &'a Layout, today: Date) -> Self {
        let rules = authority.lineage.iter().map(|name| policy.rules_for(&name.source(), today)).collect();
        Self { rules, ..Self::intent(&authority.name().source(), policy, layout, today) }
    }

    /// A person needs no `allow` row. But a pack is meant for a model, so what rows withhold from jobs stays out.
    pub fn person(policy: &'a Policy, layout: &'a Layout, today: Date) -> Self {
        let holds = |row: &&Row| !row.is_for_agents_alone() && row.until.is_none_or(|until| today <= until);
        let rules = vec![Rules { rows: policy.rows.iter().filter(holds).collect(), is_for_webhook: false }];
        Self { name: "person".into(), rules, usual: Decision::Allow, policy, layout }
    }

    pub fn decide(&self, request: &PolicyRequest) -> Decision {
        self.decide_else(request, self.usual)
    }

    fn decide_else(&self, request: &PolicyRequest, usual: Decision) -> Decision {
        let decisions = self.rules.iter().map(|rules| rules.decide(request).map_or(usual, |row| row.decision));
        decisions.max().filter(|_| self.policy.faults.is_empty()).unwrap_or(Decision::Deny)
    }

    pub fn require(&self, request: &PolicyRequest) -> Result<(), NotAllowed> {
        if self.decide(request) == Decision::Allow {
            return Ok(());
        } else if !self.policy.faults.is_empty() {
            return Err(NotAllowed::PolicyUnreadable);
        }
        let mut rows = self.rules.iter().filter_map(|rules| rules.decide(request));
        let viewer = self.name.clone();
        Err(match rows.find(|row| row.decision != Decision::Allow) {
            Some(row) => NotAllowed::ByRow { request: request.clone(), viewer, place: row.place.clone() },
            None => NotAllowed::NoRow {
                request: request.clone(),
                has_parents: self.rules.len() > 1,
                row: WorkPath::new(&*viewer).map(|source| request.allowing_row(&source, None)).unwrap_or_default(),
                viewer,
            },
        })
    }

    pub fn may_use_memory(&self, access: Access) -> bool {
        self.decide(&PolicyRequest::new(Capability::Memory, access, false)) == Decision::Allow
    }

    /// Whether the reader may run `intent`, perhaps only after a person's approval.
    pub fn may_run(&self, intent: &IntentId) -> bool {
        self.decide(&PolicyRequest::new(Capability::Run, intent, false)) != Decision::Deny
    }

    /// Whether the reader may see `path`. For a link, both the link and its target must be allowed.
    pub fn sees(&self, path: &WorkPath) -> bool {
        self.sees_at(path, &resolve(&self.layout.workspace.join(path)))
    }

    /// Like [`Self::sees`], given where the path leads. A link is judged both by its name and by that place.
    pub(crate) fn sees_at(&self, path: &WorkPath, real: &Path) -> bool {
        let is_link = real.as_os_str() != self.layout.workspace.join(path).as_os_str();
        (!is_link || self.decide(&PolicyRequest::new(Capability::Input, path, false)) == Decision::Allow)
            && self.sees_place(real, false)
    }

    /// Whether the reader may see `real`, a resolved path. With `tree`, it is a folder and all of its contents.
    pub fn sees_place(&self, real: &Path, tree: bool) -> bool {
        let mut private = self.layout.secret_files.iter().map(|(_, file)| file).chain(&self.policy.own_keys);
        let allows = |request| self.decide(&request) == Decision::Allow;
        !private.any(|file| file.starts_with(real))
            && (!self.layout.shows_memory(real) || self.may_use_memory(Access::Read))
            && match real.strip_prefix(&self.layout.workspace) {
                Ok(inside) => allows(PolicyRequest::new(Capability::Input, inside.display(), tree)),
                Err(_) if self.layout.workspace.starts_with(real) => false,
                Err(_) => allows(PolicyRequest::new(Capability::Read, real.display(), tree)),
            }
    }

    /// Whether a row explicitly withholds the file from the reader. An intent that the reader may run can be described
    /// without an `allow` row for its file.
    pub fn is_kept_from(&self, path: &WorkPath) -> bool {
        self.decide_else(&PolicyRequest::new(Capability::Input, path, false), Decision::Allow) != Decision::Allow
    }
}
