//! What is gained and lost. A loss is a gain seen from the other side, so one comparison finds both.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use mdos_workspace::glob::{Glob, escape};
use mdos_workspace::intent::Intent;
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::{Capability, Decision, Grant, Grants};
use serde::Serialize;

use super::requested::{self, RequestedGrants};
use super::{Version, terms};

#[derive(Serialize)]
pub struct AuthorityChange {
    /// A note, an intent's file, `agent:NAME`, or the glob of a row.
    pub source: String,
    pub capability: Permission,
    pub scope: String,
    pub detail: String,
}

/// A capability of the policy's rows, or another thing that decides what may happen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    Row(Capability),
    Home,
    Budget,
    /// Running without being asked about.
    Unasked,
    Approve,
    DecideFrom,
    /// Acting as an agent.
    Act,
    Setting,
    /// Whatever is behind a link or in a submodule.
    Unknown,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Row(capability) => return capability.fmt(f),
            Self::Home => "home",
            Self::Budget => "budget",
            Self::Unasked => "unasked",
            Self::Approve => "approvers",
            Self::DecideFrom => "decide_from",
            Self::Act => "act",
            Self::Setting => "setting",
            Self::Unknown => "unknown",
        })
    }
}

impl Serialize for Permission {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl AuthorityChange {
    pub(super) fn uncompared(path: &str) -> Self {
        let detail = "this link or submodule has changed, and what it led to cannot be compared".to_owned();
        Self { source: "**".into(), capability: Permission::Unknown, scope: path.to_owned(), detail }
    }
}

/// Finds what `more` has and `less` lacks.
pub(super) struct AuthorityDiff<'a> {
    pub less: Version<'a>,
    pub more: Version<'a>,
    /// `more` is the working tree.
    pub is_gain: bool,
    /// The reason for each source, permission and scope.
    found: BTreeMap<(String, Permission, String), String>,
}

pub(super) fn gains(old: Version<'_>, new: Version<'_>) -> Vec<AuthorityChange> {
    AuthorityDiff { less: old, more: new, is_gain: true, found: BTreeMap::new() }.run()
}

pub(super) fn losses(old: Version<'_>, new: Version<'_>) -> Vec<AuthorityChange> {
    AuthorityDiff { less: new, more: old, is_gain: false, found: BTreeMap::new() }.run()
}

/// A scope as a person writes it in a row.
fn spelt(grant: &Grant, layout: &Layout) -> String {
    let text = grant.scope().as_str();
    match (grant.capability, text.split_once('/')) {
        (capability, _) if capability.is_for_machine_paths() => layout.from_home(Path::new(text)),
        (Capability::Network, None) => "*".to_owned(),
        (Capability::Network, Some((host, "**"))) => host.to_owned(),
        (Capability::Network, Some((host, port))) if host.contains(':') => format!("[{host}]:{port}"),
        (Capability::Network, Some((host, port))) => format!("{host}:{port}"),
        _ => text.to_owned(),
    }
}

/// The policy's rows, and what the settings keep every job from: reading a secret's file, and changing a tool.
fn grants_of(version: Version<'_>) -> Grants {
    let layout = &version.root.layout;
    let secrets = layout.secret_files.iter().map(|(_, file)| (Capability::Read, file));
    let guarded = secrets.chain(layout.tools.iter().map(|folder| (Capability::Write, folder)));
    let denials = guarded.filter_map(|(capability, path)| {
        let scope = Glob::new(&escape(&path.to_string_lossy())).ok()?;
        Some(Grant::new(Decision::Deny, &Glob::new("**").ok()?, capability, &scope))
    });
    Grants::of(&version.workspace.policy, version.today, denials.collect())
}

impl<'a> AuthorityDiff<'a> {
    fn run(mut self) -> Vec<AuthorityChange> {
        let before = grants_of(self.less);
        let mut after = grants_of(self.more);
        let intents = || self.more.workspace.intents.values().filter(|intent| intent.enabled);
        let requested: Vec<_> =
            intents().map(|intent| (&**intent, RequestedGrants::of(intent, intent, self.more))).collect();
        intents().flat_map(|intent| requested::moves(intent)).for_each(|grant| after.imply(grant));

        let of_callers = requested::of_notes_and_agents(self.more);
        let wanted: Vec<_> = requested.iter().flat_map(|(_, requested)| requested.all()).chain(&of_callers).collect();
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        wanted.iter().for_each(|wanted| by_source.entry(wanted.only_source()).or_default().push(*wanted));
        let (_, lifted) = after.gains_over(&before);
        for grant in lifted {
            let narrowed = wanted.iter().filter_map(|wanted| grant.narrowed_to(wanted));
            let narrowed: Vec<_> = narrowed.filter(|narrowed| after.has_lifted(narrowed)).collect();
            let reason = self.about_restriction(grant);
            narrowed.iter().chain([grant]).for_each(|grant| self.add_grant(grant, &reason));
        }
        for grant in after.not_in(&before) {
            // An `ask` row for a name also reaches what is below it. That is a gain only where something is wanted there.
            let is_gain = after.permits_more(grant, &before);
            if !is_gain && grant.decision != Decision::Ask {
                continue;
            }
            let concerned = grant.only_source().map_or(Some(&wanted), |source| by_source.get(&Some(source)));
            let narrowed = concerned.into_iter().flatten().filter_map(|wanted| grant.narrowed_to(wanted));
            let narrowed: Vec<_> = narrowed.filter(|narrowed| after.permits_more(narrowed, &before)).collect();
            let reason = self.about_permission(grant);
            narrowed.iter().chain(is_gain.then_some(grant)).for_each(|grant| self.add_grant(grant, &reason));
        }
        for (intent, requested) in &requested {
            self.add_requested(intent, requested, &after);
        }
        terms::compare(&mut self);
        let rows = self.found.into_iter();
        rows.map(|((source, capability, scope), detail)| AuthorityChange { source, capability, scope, detail })
            .collect()
    }

    /// What an intent asks for anew, as far as the policy permits it.
    fn add_requested(&mut self, intent: &Intent, requested: &RequestedGrants, policy: &Grants) {
        let earlier = self.counterpart(intent);
        let before = earlier.map(|earlier| RequestedGrants::of(earlier, intent, self.less)).unwrap_or_default();
        let is_invalid = self.less.workspace.broken.iter().any(|broken| broken.id == intent.id);
        let reason = match (self.is_gain, earlier.is_some(), self.less.workspace.intents.get(&intent.id)) {
            (true, true, _) => "its intent now asks for it",
            (false, true, _) => "its intent no longer asks for it",
            (true, false, Some(other)) if !other.enabled => "its intent is switched on",
            (false, false, Some(other)) if !other.enabled => "its intent is paused",
            (_, false, Some(_)) => "its intent has moved to where other rows apply",
            (true, false, None) if is_invalid => "its intent is valid again",
            (false, false, None) if is_invalid => "its intent has a mistake",
            (true, false, None) => "its intent is new",
            (false, false, None) => "its intent is gone",
        };
        for wanted in requested.beyond(&before) {
            match policy.best_for(&wanted) {
                Decision::Allow => self.add_grant(&wanted, reason),
                Decision::Ask => self.add_grant(&wanted, &format!("{reason}; with approval")),
                Decision::Deny => {}
            }
        }
    }

    /// The same intent on the other side, if it can run there. One that has moved must come under the same rows.
    pub fn counterpart(&self, intent: &Intent) -> Option<&'a Intent> {
        let others = &self.less.workspace.intents;
        let is_renamed = |other: &Intent| {
            (other.source == intent.source || other.behaviour == intent.behaviour)
                && !self.more.workspace.intents.contains_key(&other.id)
        };
        let other = others.get(&intent.id).or_else(|| others.values().find(|other| is_renamed(other)))?;
        let mut rows = self.more.workspace.policy.rows.iter();
        let has_same_rows =
            other.source == intent.source || rows.all(|row| row.is_for(&other.source) == row.is_for(&intent.source));
        (other.enabled && has_same_rows).then_some(&**other)
    }

    fn about_permission(&self, Grant { decision, until, place, .. }: &Grant) -> String {
        let how = if *decision == Decision::Ask { " with approval" } else { "" };
        let until = until.map(|until| format!(" until {until}")).unwrap_or_default();
        match self.is_gain {
            true => format!("allowed{how}{until} by {place}"),
            false if !self.less.workspace.policy.faults.is_empty() => "the policy cannot be read".to_owned(),
            false => format!("{place} allowed it{how}{until}, and is gone or narrower"),
        }
    }

    fn about_restriction(&self, Grant { decision, place, .. }: &Grant) -> String {
        match self.is_gain {
            true if place.is_empty() => "mdos.yaml no longer keeps jobs from it".to_owned(),
            false if place.is_empty() => "mdos.yaml now keeps jobs from it".to_owned(),
            true => format!("the `{decision}` row at {place} is gone, narrower or ends sooner"),
            false => format!("the `{decision}` row at {place} now applies"),
        }
    }

    fn add_grant(&mut self, grant: &Grant, reason: &str) {
        let scope = spelt(grant, &self.more.root.layout);
        self.add(Glob::as_str(grant.source()), Permission::Row(grant.capability), scope, reason);
    }

    /// The first reason for a row is kept.
    pub fn add(&mut self, source: impl ToString, permission: Permission, scope: impl ToString, reason: impl ToString) {
        self.found.entry((source.to_string(), permission, scope.to_string())).or_insert_with(|| reason.to_string());
    }
}
