//! Compares what no row states: budgets, who may approve and from where, agents' descriptors, and settings.

use std::collections::{BTreeMap, BTreeSet};

use mdos_ledger::AgentName;
use mdos_ledger::event::{Amount, Basis};
use mdos_workspace::agents::Authority;
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::intent::Intent;
use mdos_workspace::policy::{Capability, DecisionPlace, Policy, webhook_source};
use mdos_workspace::settings::Settings;

use super::authority::{AuthorityDiff, Permission};

/// The source of what holds for every intent, note and agent.
const ALL: &str = "**";

pub fn compare(diff: &mut AuthorityDiff<'_>) {
    // A policy with a fault allows nothing, whatever its front matter says.
    let policies = [diff.less, diff.more].map(|version| &version.workspace.policy);
    if policies[1].faults.is_empty() {
        diff.front_matter(policies);
    }
    for intent in diff.more.workspace.intents.values().filter(|intent| intent.enabled) {
        diff.intent(intent);
    }
    let descriptors = [diff.less, diff.more].into_iter().flat_map(|version| version.workspace.agents.descriptors());
    for name in descriptors.map(|descriptor| &descriptor.name).collect::<BTreeSet<_>>() {
        diff.agent(name);
    }
    let [less, more] = [diff.less, diff.more].map(|version| &version.root.settings.status_note);
    if let Some(note) = more.as_ref().filter(|_| less != more && policies[1].decides_from(DecisionPlace::Note)) {
        let reason = diff.words("a tick in this note is a decision", "a tick in this note is no decision");
        diff.add(ALL, Permission::DecideFrom, note, reason);
    }
    let before = granting_settings(&diff.less.root.settings);
    for ((permission, name), value) in granting_settings(&diff.more.root.settings) {
        let reason = match (before.get(&(permission, name.clone())), diff.is_gain) {
            (Some(earlier), true) if *earlier != value => "mdos.yaml defines it differently",
            (None, true) => "mdos.yaml adds it",
            (None, false) => "mdos.yaml no longer has it",
            _ => continue,
        };
        diff.add(ALL, permission, name, reason);
    }
}

/// The settings that give jobs something, run a program, or send data elsewhere. Their values are only compared, and
/// never shown, since an address may hold a token.
fn granting_settings(settings: &Settings) -> BTreeMap<(Permission, String), String> {
    let mut found = BTreeMap::new();
    let mut add = |permission, name: &dyn std::fmt::Display, value: &dyn std::fmt::Debug| {
        found.insert((permission, name.to_string()), format!("{value:?}"));
    };
    settings.secrets.iter().for_each(|(name, secret)| add(Permission::Row(Capability::Secret), name, secret));
    settings.models.iter().for_each(|(name, model)| add(Permission::Row(Capability::Model), name, model));
    settings.tools.iter().for_each(|folder| add(Permission::Row(Capability::Read), folder, &()));
    settings
        .notify
        .iter()
        .for_each(|channel| add(Permission::Setting, &format!("notify {}", channel.id), &channel.transport));
    settings.heartbeat.iter().for_each(|url| add(Permission::Setting, &"heartbeat", url));
    settings.resolve_items.iter().for_each(|agent| add(Permission::Setting, &"resolve_items", agent));
    settings.nats.iter().for_each(|nats| add(Permission::Setting, &"nats", &(&nats.urls, &nats.login, &nats.ca)));
    settings
        .worker
        .iter()
        .flat_map(|worker| &worker.trusts)
        .for_each(|key| add(Permission::Setting, &format!("worker.trusts {key}"), &()));
    found
}

/// With the default of each limit that has one.
fn with_defaults(budget: &Budget) -> Budget {
    let mut budget = budget.clone();
    [Limit::Time, Limit::Attempts, Limit::Processes]
        .into_iter()
        .for_each(|limit| budget.lower_to(limit, Amount::whole(u64::MAX)));
    budget
}

/// The lowest daily totals of an agent and its parents.
fn daily_of(authority: &Authority<'_>) -> Budget {
    let mut least = Budget::default();
    authority.descriptors.iter().for_each(|descriptor| least.narrow_to(&descriptor.daily));
    least
}

impl AuthorityDiff<'_> {
    /// Adds each limit that `more` raises or lacks.
    fn limits(&mut self, source: impl ToString, key: &str, less: &Budget, more: &Budget) {
        for (&limit, &low) in less.0.iter().filter(|(limit, low)| more.get(**limit).is_none_or(|high| high > **low)) {
            let high = more.get(limit).map_or("no limit".to_owned(), |high| limit.show(high));
            let mut figures = [limit.show(low), high];
            figures.rotate_left(usize::from(!self.is_gain));
            self.add(
                source.to_string(),
                Permission::Budget,
                format!("{key}.{limit}"),
                format!("from {} to {}", figures[0], figures[1]),
            );
        }
    }

    fn words(&self, of_gain: &'static str, of_loss: &'static str) -> &'static str {
        if self.is_gain { of_gain } else { of_loss }
    }

    fn front_matter(&mut self, [less, more]: [&Policy; 2]) {
        for (key, ceilings) in
            [("limits", [&less.front.limits, &more.front.limits]), ("daily", [&less.front.daily, &more.front.daily])]
        {
            let [less, more] =
                ceilings.map(|all| Budget(all.iter().map(|(limit, (amount, _))| (*limit, *amount)).collect()));
            self.limits(ALL, key, &less, &more);
        }
        match (&less.front.approvers, &more.front.approvers) {
            (Some(_), None) => self.add(
                ALL,
                Permission::Approve,
                "anyone",
                self.words("a decision needs no signature", "a decision needs a signature"),
            ),
            (Some(before), Some(after)) => {
                let reason = self.words("this key may decide", "this key may no longer decide");
                after.difference(before).for_each(|key| self.add(ALL, Permission::Approve, key, reason));
            }
            (None, _) => {}
        }
        for (_, place) in
            DecisionPlace::WORDS.iter().filter(|(_, place)| more.decides_from(*place) && !less.decides_from(*place))
        {
            self.add(
                ALL,
                Permission::DecideFrom,
                place,
                self.words("a person may decide there", "nobody may decide there"),
            );
        }
    }

    fn intent(&mut self, intent: &Intent) {
        let earlier = self.counterpart(intent);
        if intent.needs().home && !earlier.is_some_and(|earlier| earlier.needs().home) {
            let reason = self.words("it keeps a `HOME` between runs", "it keeps no `HOME` between runs");
            self.add(&intent.source, Permission::Home, &intent.id, reason);
        }
        let Some(earlier) = earlier else { return };
        let [less, more] = [earlier, intent].map(|intent| &intent.contract);
        self.limits(&intent.source, "budget", &with_defaults(&less.budget), &with_defaults(&more.budget));
        if less.needs_approval && !more.needs_approval {
            self.add(
                &intent.source,
                Permission::Unasked,
                "run",
                self.words("`approval: required` is gone", "it has `approval: required`"),
            );
        }
        let [was_inferred, is_inferred] = [earlier, intent]
            .map(|intent| intent.manifest.as_ref().is_some_and(|manifest| manifest.basis == Basis::Inferred));
        if was_inferred && !is_inferred && less.connector == more.connector {
            let reason = self.words("its results are no longer `inferred`", "its results are `inferred`");
            self.add(&intent.source, Permission::Unasked, "basis", reason);
        }
        if let Some((before, after)) = less.timing.webhook.as_ref().zip(more.timing.webhook.as_ref())
            && before.secret != after.secret
        {
            let reason =
                format!("who has the secret `{}` may {} it", after.secret, self.words("call", "no longer call"));
            self.add(webhook_source(), Permission::Row(Capability::Run), &intent.id, reason);
        }
        if less.approves_result && !more.approves_result {
            self.add(
                &intent.source,
                Permission::Unasked,
                "result",
                self.words("`approval: result` is gone", "it has `approval: result`"),
            );
        }
    }

    fn agent(&mut self, name: &AgentName) {
        let source = name.source();
        let [less, more] =
            [self.less, self.more].map(|version| version.workspace.agents.authority(name, version.today));
        let (less, more) = match (less, more) {
            (Ok(less), Ok(more)) => (less, more),
            (Err(_), Ok(_)) if self.is_gain => {
                return self.add(source, Permission::Act, name, "its descriptor no longer stops it");
            }
            (Err(cause), Ok(_)) => return self.add(source, Permission::Act, name, cause),
            (_, Err(_)) => return,
        };
        let last_day =
            |authority: &Authority<'_>| authority.descriptors.iter().filter_map(|descriptor| descriptor.until).min();
        if let Some(day) = last_day(&less).filter(|day| last_day(&more).is_none_or(|later| later > *day)) {
            self.add(
                &source,
                Permission::Act,
                name,
                format!("{} after {day}", self.words("it may act", "it may not act")),
            );
        }
        for parent in less.lineage.iter().filter(|parent| !more.lineage.contains(parent)) {
            let reason =
                self.words("it is no longer held to the rows of this parent", "it is held to the rows of this parent");
            self.add(&source, Permission::Act, format!("beyond {}", parent.source()), reason);
        }
        let [was, is] = [&less, &more].map(|authority| {
            let own = authority.descriptors.iter().find(|descriptor| descriptor.name == *name);
            own.and_then(|descriptor| descriptor.model.as_deref()).unwrap_or("default")
        });
        if was != is {
            let reason = self.words("its descriptor names this model", "its descriptor names another model");
            self.add(&source, Permission::Row(Capability::Model), is, reason);
        }
        let none = Budget::default();
        self.limits(&source, "budget", &less.budget(&none), &more.budget(&none));
        self.limits(&source, "daily", &daily_of(&less), &daily_of(&more));
    }
}
