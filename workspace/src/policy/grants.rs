//! Compares two policies, to tell what one permits and the other does not. It looks at no file, so the answer also holds
//! for notes and intents that are yet to be written. It may find a gain where there is none, but never misses something
//! that is newly allowed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;

use super::{Capability, Decision, Policy, Row, WEBHOOK_SOURCE, names_agents};
use crate::glob::{Glob, PathSet};
use crate::scan::is_note;

/// One source and one scope of a row.
#[derive(Clone, Debug)]
pub struct Grant {
    pub decision: Decision,
    pub capability: Capability,
    source: Glob,
    scope: Glob,
    pub until: Option<Date>,
    /// The row's `file:line`. It is empty for a grant that no row states.
    pub place: String,
    /// What it permits, and for `ask` and `deny` what it restricts, which includes the contents of a folder.
    permits: RequestSet,
    restricts: RequestSet,
}

#[derive(Clone, Debug)]
struct RequestSet {
    sources: PathSet,
    scopes: PathSet,
}

/// All the grants of a policy.
#[derive(Clone, Default)]
pub struct Grants {
    /// By capability, and by [`Grant::only_source`]. A large policy has mostly `allow` rows for one intent each.
    stated: BTreeMap<Capability, BTreeMap<Option<String>, Vec<Grant>>>,
    /// What needs no row, and yet a row can restrict. Reading a path that one may write to is such a thing.
    implied: Vec<Grant>,
}

impl RequestSet {
    fn alternatives(&self) -> Vec<Self> {
        let scopes = self.scopes.alternatives();
        let with = |sources: PathSet| {
            scopes.iter().map(move |scopes| Self { sources: sources.clone(), scopes: scopes.clone() })
        };
        self.sources.alternatives().into_iter().flat_map(with).collect()
    }
}

/// For a scope that may name `mcp` or one of its servers, the scopes of all that it thereby names too.
fn tools_of(scopes: &PathSet) -> Option<PathSet> {
    let set = |text: &str| Glob::new(text).ok().map(|glob| PathSet::new(&glob, false));
    let may_be_mcp = ["mcp", "mcp:*"].into_iter().filter_map(set).any(|mcp| mcp.may_overlap(scopes));
    set(&format!("{}:*", scopes.glob().as_str())).filter(|_| may_be_mcp)
}

impl Grant {
    pub fn new(decision: Decision, source: &Glob, capability: Capability, scope: &Glob) -> Self {
        let is_machine_path = capability.is_for_machine_paths();
        Self {
            decision,
            capability,
            source: source.clone(),
            scope: scope.clone(),
            until: None,
            place: String::new(),
            permits: RequestSet { sources: PathSet::new(source, false), scopes: PathSet::new(scope, is_machine_path) },
            restricts: RequestSet {
                sources: PathSet::new(source, source.ends_in_name()),
                scopes: PathSet::new(scope, is_machine_path || scope.ends_in_name()),
            },
        }
    }

    fn of_row(row: &Row) -> impl Iterator<Item = Self> {
        let pairs = row.sources.iter().flat_map(|source| row.scopes.iter().map(move |scope| (source, scope)));
        pairs.map(|(source, scope)| Self {
            until: row.until,
            place: row.place.clone(),
            ..Self::new(row.decision, source, row.capability, scope)
        })
    }

    pub fn source(&self) -> &Glob {
        &self.source
    }

    pub fn scope(&self) -> &Glob {
        &self.scope
    }

    /// For an `allow` grant whose source is one path, that path.
    pub fn only_source(&self) -> Option<String> {
        self.source.only_path().filter(|_| self.decision == Decision::Allow)
    }

    /// The part of this grant that concerns what one source wants, if there may be any.
    pub fn narrowed_to(&self, wanted: &Self) -> Option<Self> {
        let requests = self.requests();
        let is_for_source = self.capability == wanted.capability
            && requests.sources.includes(&wanted.permits.sources)
            && (self.decision != Decision::Allow || self.is_open_to_sources_of(wanted));
        if !is_for_source || !self.scopes_may_overlap(requests, &wanted.permits) {
            return None;
        }
        let narrow = if self.scopes_include(requests, &wanted.permits) { wanted } else { self };
        let requests = RequestSet { sources: wanted.permits.sources.clone(), scopes: narrow.permits.scopes.clone() };
        Some(Self {
            source: wanted.source.clone(),
            scope: narrow.scope.clone(),
            permits: requests.clone(),
            restricts: requests,
            ..self.clone()
        })
    }

    /// The requests on which the grant has a say.
    fn requests(&self) -> &RequestSet {
        if self.decision == Decision::Allow { &self.permits } else { &self.restricts }
    }

    fn key(&self) -> (Decision, &str, &str, Option<Date>) {
        (self.decision, self.source.as_str(), self.scope.as_str(), self.until)
    }

    fn names_webhook(&self) -> bool {
        self.source.as_str() == WEBHOOK_SOURCE
    }

    fn outlasts(&self, other: &Self) -> bool {
        self.until.is_none_or(|own| other.until.is_some_and(|other| other <= own))
    }

    /// Whether `other` permits no source that this grant's globs match and yet leave out.
    fn is_open_to_sources_of(&self, other: &Self) -> bool {
        let is_closed_to_notes = |grant: &Self| grant.decision == Decision::Allow && names_agents(&grant.source);
        let is_no_note = other.source.is_literal() && !is_note(other.source.as_str().as_ref());
        (self.names_webhook() || !other.names_webhook())
            && (!is_closed_to_notes(self) || names_agents(&other.source) || is_no_note)
    }

    fn scopes_include(&self, own: &RequestSet, other: &RequestSet) -> bool {
        let is_of_tool = self.capability == Capability::Connector && other.scopes.glob().as_str().starts_with("mcp:");
        own.scopes.includes(&other.scopes)
            || is_of_tool && tools_of(&own.scopes).is_some_and(|tools| tools.includes(&other.scopes))
    }

    fn scopes_may_overlap(&self, own: &RequestSet, other: &RequestSet) -> bool {
        let by_tools = |one: &RequestSet, other: &RequestSet| {
            tools_of(&one.scopes).is_some_and(|tools| tools.may_overlap(&other.scopes))
        };
        own.scopes.may_overlap(&other.scopes)
            || self.capability == Capability::Connector && (by_tools(own, other) || by_tools(other, own))
    }

    fn includes(&self, requests: &RequestSet) -> bool {
        self.scopes_include(self.requests(), requests) && self.requests().sources.includes(&requests.sources)
    }
}

impl FromIterator<Grant> for Grants {
    fn from_iter<T: IntoIterator<Item = Grant>>(all: T) -> Self {
        let mut grants = Self::default();
        for grant in all {
            if matches!(grant.capability, Capability::Write | Capability::Repo) && grant.decision != Decision::Deny {
                grants.imply(Grant { capability: Capability::Read, ..grant.clone() });
            }
            grants.stated.entry(grant.capability).or_default().entry(grant.only_source()).or_default().push(grant);
        }
        grants
    }
}

impl Grants {
    /// A policy with a fault has none. `fixed` are restrictions that hold whatever the rows say.
    pub fn of(policy: &Policy, today: Date, fixed: Vec<Grant>) -> Self {
        let holds = |row: &&Row| policy.faults.is_empty() && row.until.is_none_or(|until| today <= until);
        policy.rows.iter().filter(holds).flat_map(Grant::of_row).chain(fixed).collect()
    }

    pub fn imply(&mut self, grant: Grant) {
        self.implied.push(grant);
    }

    pub fn all(&self) -> impl Iterator<Item = &Grant> {
        self.stated.values().flat_map(BTreeMap::values).flatten()
    }

    fn with(&self, capability: Capability) -> impl Iterator<Item = &Grant> + Clone {
        self.stated.get(&capability).into_iter().flat_map(BTreeMap::values).flatten()
    }

    /// The grants that may have a say on what `other` permits.
    fn concerning(&self, other: &Grant) -> Vec<&Grant> {
        let Some(source) = other.source.only_path() else { return self.with(other.capability).collect() };
        let of_source = |source| self.stated.get(&other.capability)?.get(&source);
        [None, Some(source)].into_iter().filter_map(of_source).flatten().collect()
    }

    /// The grants that `other` does not have in the same words.
    pub fn not_in(&self, other: &Self) -> Vec<&Grant> {
        let known: BTreeSet<_> = other.all().map(|grant| (grant.capability, grant.key())).collect();
        self.all().filter(|grant| !known.contains(&(grant.capability, grant.key()))).collect()
    }

    /// The grants that differ, and that may let something happen here which `before` denies or asks about. Those are the
    /// `allow` and `ask` grants that have come, and the `deny` and `ask` grants that have gone.
    pub fn gains_over<'a>(&'a self, before: &'a Self) -> (Vec<&'a Grant>, Vec<&'a Grant>) {
        let added = self.not_in(before).into_iter().filter(|grant| self.permits_more(grant, before));
        let lifted = before.not_in(self).into_iter().filter(|grant| self.has_lifted(grant));
        (added.collect(), lifted.collect())
    }

    /// Whether `added`, which is one of these grants, permits something that `before` does not.
    pub fn permits_more(&self, added: &Grant, before: &Self) -> bool {
        // Without a row, acting on what a model made asks already.
        let usual = if added.capability == Capability::Inferred { Decision::Ask } else { Decision::Deny };
        let lasting = |grant: &&Grant| grant.outlasts(added);
        let earlier = before.concerning(added).into_iter().filter(lasting);
        let earlier = earlier.filter(|grant| grant.decision <= added.decision && grant.is_open_to_sources_of(added));
        // A row that names `webhook` lets one in, even where another row then asks.
        let overrules =
            |grant: &&Grant| grant.decision > if added.names_webhook() { Decision::Ask } else { added.decision };
        let overruling = self.concerning(added).into_iter().filter(lasting).filter(overrules);
        added.decision < usual && !are_enough(earlier.chain(overruling), &added.permits)
    }

    /// Whether something is permitted here that `restriction` would deny or ask about.
    pub fn has_lifted(&self, restriction: &Grant) -> bool {
        let Grant { capability, decision, restricts, .. } = restriction;
        let own = self.with(*capability);
        let as_strict = own.clone().filter(|grant| grant.decision >= *decision && grant.outlasts(restriction));
        let implied = self.implied.iter().filter(|grant| grant.capability == *capability);
        let mut weaker = own.chain(implied).filter(|grant| grant.decision < *decision);
        // For `inferred`, a row for the file and one for the intent both count, whatever their scopes.
        let is_inferred = *capability == Capability::Inferred;
        let meets = |grant: &Grant| {
            grant.requests().sources.may_overlap(&restricts.sources)
                && (is_inferred || restriction.scopes_may_overlap(restricts, grant.requests()))
        };
        *decision != Decision::Allow
            && (is_inferred && *decision == Decision::Deny || weaker.any(meets))
            && !are_enough(as_strict, restricts)
    }

    /// The most that these grants give to any part of what is wanted.
    pub fn best_for(&self, wanted: &Grant) -> Decision {
        let own = self
            .concerning(wanted)
            .into_iter()
            .filter(|grant| grant.requests().sources.includes(&wanted.permits.sources));
        let is_possible = |decision: Decision| {
            let mut permitting = own.clone().filter(|grant| grant.decision == decision);
            permitting.any(|grant| grant.scopes_may_overlap(grant.requests(), &wanted.permits))
                && own.clone().any(|grant| grant.is_open_to_sources_of(wanted))
                && !are_enough(own.clone().filter(|grant| grant.decision > decision), &wanted.permits)
        };
        [Decision::Allow, Decision::Ask].into_iter().find(|decision| is_possible(*decision)).unwrap_or(Decision::Deny)
    }
}

/// Whether the grants together have a say on all of `requests`.
fn are_enough<'a>(grants: impl Iterator<Item = &'a Grant> + Clone, requests: &RequestSet) -> bool {
    requests.alternatives().iter().all(|alternative| grants.clone().any(|grant| grant.includes(alternative)))
}
