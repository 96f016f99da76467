//! What intents, notes and agents ask for, in the form of grants, so that it can be compared as a policy is.

use mdos_decide::gate::named_requests;
use mdos_ledger::WorkPath;
use mdos_ledger::event::SourceKind;
use mdos_workspace::glob::{Glob, escape};
use mdos_workspace::intent::{Intent, Output, any_filling, any_filling_of_glob};
use mdos_workspace::policy::{Capability, Decision, Grant, Grants, PolicyRequest, webhook_source};

use super::Version;

/// The capabilities whose rows an agent uses itself.
const OF_AGENTS: [Capability; 7] = {
    use Capability::*;
    [Connector, Input, Output, Run, Network, Secret, Memory]
};

/// A key whose globs are kept apart from the others', since a `!` excludes from one key.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    Inputs,
    Edits,
    Each,
    Other,
}

const KEYS: [Key; 4] = [Key::Inputs, Key::Edits, Key::Each, Key::Other];

struct RequestedGrant {
    key: Key,
    grant: Grant,
    /// Set if the scope is wider than what can be asked for. It says what the scope was estimated from.
    estimate: Option<String>,
}

#[derive(Default)]
pub struct RequestedGrants(Vec<RequestedGrant>);

/// What one value in an intent can name.
struct Scope {
    /// `None` if it cannot be told in advance.
    glob: Option<Glob>,
    estimate: Option<String>,
}

impl Scope {
    fn exact(glob: Option<Glob>) -> Self {
        Self { glob, estimate: None }
    }

    /// For a value that may have placeholders. What it can name then depends on the parameters that it uses.
    fn filled(glob: Option<Glob>, template: &str, intent: &Intent) -> Self {
        let estimate = || format!("{template} {}", intent.contract.params.definitions_used_in(template));
        Self { estimate: (glob.is_none() || template.contains("${")).then(estimate), glob }
    }
}

fn allow(source: &WorkPath, capability: Capability, scope: &Glob) -> Grant {
    Grant::new(Decision::Allow, &Glob::literal(source.as_str()), capability, scope)
}

fn everything() -> Option<Glob> {
    Glob::new("**").ok()
}

fn below(folder: &Glob) -> Option<Glob> {
    Glob::new(&format!("{}/**", folder.as_str())).ok()
}

fn glob_of(request: &PolicyRequest) -> Option<Glob> {
    match (Glob::new(&escape(&request.scope)).ok()?, request.tree) {
        (_, true) if request.scope.is_empty() => everything(),
        (scope, true) => below(&scope),
        (scope, false) => Some(scope),
    }
}

fn of_output(output: &Output, intent: &Intent) -> Scope {
    let glob = any_filling(output.path.as_str(), intent);
    let glob = glob.and_then(|path| if output.tree { below(&path) } else { Some(path) });
    Scope::filled(glob, output.path.as_str(), intent)
}

/// All that an entry of `inputs`, `edits` or `each` can name.
fn widened(written: &Glob, intent: &Intent, version: Version<'_>) -> Vec<Scope> {
    if let Some(files) = intent.vault.links.get(written.as_str()).filter(|files| !files.is_empty()) {
        return files.iter().map(|file| Scope::exact(Some(Glob::literal(file.as_str())))).collect();
    }
    let is_folder = written.is_literal() && version.root.layout.workspace.join(written.as_str()).is_dir();
    let glob =
        if written.as_str().contains("${") { any_filling_of_glob(written, intent) } else { Some(written.clone()) };
    let glob = glob.and_then(|glob| if is_folder { below(&glob) } else { Some(glob) });
    vec![Scope::filled(glob, written.as_str(), intent)]
}

impl RequestedGrants {
    /// `intent` is from `version`. The grants take their source from `named_as`, so that a move alone is no difference.
    pub fn of(intent: &Intent, named_as: &Intent, version: Version<'_>) -> Self {
        use Capability::{Delete, Input, Output};
        let contract = &intent.contract;
        let source = Glob::literal(named_as.source.as_str());
        let mut requested = Vec::new();
        let mut add = |key, decision, capability, scope: &Scope| {
            let grant =
                scope.glob.clone().or_else(everything).map(|glob| Grant::new(decision, &source, capability, &glob));
            requested.extend(grant.map(|grant| RequestedGrant { key, grant, estimate: scope.estimate.clone() }));
        };
        for (key, globs, capabilities) in [
            (Key::Inputs, &contract.inputs, &[Input][..]),
            (Key::Edits, &contract.edits, &[Input, Output, Delete]),
            (Key::Each, &contract.timing.each, &[Input]),
        ] {
            for (decision, written) in [(Decision::Allow, &globs.include), (Decision::Deny, &globs.exclude)] {
                for scope in written.iter().flat_map(|glob| widened(glob, intent, version)) {
                    capabilities.iter().for_each(|capability| add(key, decision, *capability, &scope));
                }
            }
        }
        for (capability, scope) in other_scopes(intent, version) {
            add(Key::Other, Decision::Allow, capability, &scope);
        }
        let id = Glob::literal(intent.id.as_str());
        let webhook = contract.timing.webhook.iter().map(|_| allow(&webhook_source(), Capability::Run, &id));
        requested.extend(webhook.map(|grant| RequestedGrant { key: Key::Other, grant, estimate: None }));
        Self(requested)
    }

    pub fn all(&self) -> impl Iterator<Item = &Grant> {
        self.0.iter().map(|request| &request.grant).filter(|grant| grant.decision == Decision::Allow)
    }

    fn has_estimate_of(&self, request: &RequestedGrant) -> bool {
        let kind = |request: &RequestedGrant| (request.grant.decision, request.grant.capability);
        self.0.iter().any(|own| own.estimate == request.estimate && kind(own) == kind(request))
    }

    /// The grants of each key that `counts`.
    fn grants(&self, counts: impl Fn(&RequestedGrant) -> bool) -> [Grants; 4] {
        KEYS.map(|key| {
            self.0
                .iter()
                .filter(|request| request.key == key && counts(request))
                .map(|request| request.grant.clone())
                .collect()
        })
    }

    /// What is wanted here and not in `before`. That includes what `before` excludes.
    pub fn beyond(&self, before: &Self) -> Vec<Grant> {
        // An estimate is too wide to rule anything out. It covers only the very same estimate, and excludes only as before.
        let is_allow = |request: &RequestedGrant| request.grant.decision == Decision::Allow;
        let mut own =
            self.grants(|request| request.estimate.is_none() || is_allow(request) != before.has_estimate_of(request));
        // An exclusion that is gone also matters for an estimate that stays.
        for request in self.0.iter().filter(|request| request.estimate.is_some() && is_allow(request)) {
            own[request.key as usize].imply(request.grant.clone());
        }
        let before = before.grants(|request| request.estimate.is_none() || !is_allow(request));
        let gains = own.iter().zip(&before).map(|(own, before)| own.gains_over(before));
        let allowed = |grant: &Grant| Grant::new(Decision::Allow, grant.source(), grant.capability, grant.scope());
        let is_in_no_key = |grant: &Grant| {
            let alone = Grants::from_iter([grant.clone()]);
            before.iter().map(|before| alone.gains_over(before)).all(|(added, lifted)| added.len() + lifted.len() > 0)
        };
        gains.flat_map(|(added, lifted)| added.into_iter().chain(lifted)).map(allowed).filter(is_in_no_key).collect()
    }
}

/// What the other keys ask for.
fn other_scopes(intent: &Intent, version: Version<'_>) -> Vec<(Capability, Scope)> {
    let contract = &intent.contract;
    let timing = &contract.timing;
    let needs = intent.needs();
    let named = named_requests(intent);
    let mut scopes: Vec<_> = named
        .iter()
        .map(|request| (request.capability, Scope::filled(glob_of(request), &request.scope, intent)))
        .collect();
    let repo = Vec::from_iter(contract.repo.as_ref().map(|repo| repo.path.clone()));
    for (capability, paths) in [
        (Capability::Read, &needs.read),
        (Capability::Write, &needs.write),
        (Capability::Socket, &needs.sockets),
        (Capability::Repo, &repo),
    ] {
        let places = paths.iter().map(|path| version.root.layout.place(path).to_string_lossy().into_owned());
        scopes.extend(places.map(|place| (capability, Scope::filled(any_filling(&place, intent), &place, intent))));
    }
    scopes.extend(contract.outputs.iter().map(|output| (Capability::Output, of_output(output, intent))));
    scopes.extend(timing.move_to.iter().map(|folder| {
        let files =
            any_filling(folder.as_str(), intent).and_then(|glob| Glob::new(&format!("{}/*", glob.as_str())).ok());
        (Capability::Output, Scope::filled(files, folder.as_str(), intent))
    }));
    for edge in &contract.inputs.edges {
        let producer = version.workspace.intents.get(&edge.from).filter(|_| edge.path.is_none());
        let outputs = producer.into_iter().flat_map(|producer| {
            let handed_on = producer.contract.outputs.iter().filter(|output| output.append.is_none());
            handed_on.map(|output| of_output(output, producer))
        });
        let named = edge.path.iter().flat_map(|path| widened(path, intent, version));
        scopes.extend(outputs.chain(named).map(|scope| (Capability::Input, scope)));
    }
    let handlers = timing.on_failure.iter().chain(&timing.on_recovery);
    scopes.extend(handlers.map(|handler| (Capability::Run, Scope::exact(Some(Glob::literal(handler.as_str()))))));
    scopes.extend(contract.context.iter().flat_map(|context| &context.from).map(|kind| match kind {
        SourceKind::Memory => (Capability::Memory, Scope::exact(Some(Glob::literal("read")))),
        _ => (Capability::Input, Scope::filled(None, &format!("context from {kind}"), intent)),
    }));
    if intent.profile().has_variable_host {
        let address = contract.with.as_ref().and_then(|with| with.get("url")?.as_str());
        scopes.push((Capability::Network, Scope::filled(None, address.unwrap_or_default(), intent)));
    }
    scopes
}

/// An `each` needs no row to move its file away, but a row that restricts changing or deleting the file counts.
pub fn moves(intent: &Intent) -> impl Iterator<Item = Grant> {
    let globs = intent.contract.timing.each.include.iter();
    globs.flat_map(|glob| {
        [Capability::Output, Capability::Delete].map(|capability| allow(&intent.source, capability, glob))
    })
}

/// The calls of open checkboxes, and all that an agent with a descriptor could ask for.
pub fn of_notes_and_agents(version: Version<'_>) -> Vec<Grant> {
    let calls: std::collections::BTreeSet<_> =
        version.workspace.agenda.all_calls().map(|(id, call)| (&call.item.note, id)).collect();
    let mut wanted: Vec<_> =
        calls.iter().map(|(note, id)| allow(note, Capability::Run, &Glob::literal(id.as_str()))).collect();
    for (agent, scope) in version.workspace.agents.descriptors().zip(everything().iter().cycle()) {
        wanted.extend(OF_AGENTS.map(|capability| allow(&agent.name.source(), capability, scope)));
    }
    wanted
}
