//! Questions for a review: what a policy would have said to a past run, and whether an approval still fits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jiff::civil::Date;
use mdos_ledger::event::{Basis, Committed, FileDigest, Granted, Started};
use mdos_ledger::state::{Approval, State};
use mdos_ledger::{AgentName, Digest, WorkPath};
use mdos_workspace::intent::{Intent, Needs};
use mdos_workspace::policy::{Capability, Decision, PolicyRequest, Rules};
use mdos_workspace::scan::Workspace;
use mdos_workspace::settings::Settings;

use super::ask_reason::AskReason;
use super::asks::acts;
use super::result::all_requests_of;
use super::rows::caller;
use super::spending::above_limit;
use super::{Citation, GateInput, NotCleared};
use crate::hold::Hold;
use crate::paths::GrantedPath;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Verdict {
    pub decision: Decision,
    /// Empty for `allow`.
    pub reason: String,
}

/// A run, as the ledger has recorded it.
pub struct PastRun<'a> {
    pub started: &'a Started,
    pub inputs: &'a [FileDigest],
    pub result: Option<&'a Committed>,
    /// Its intent, if one of the two versions under review is the one that ran.
    pub intent: Option<&'a Intent>,
    /// What a granted path is today.
    pub place: &'a dyn Fn(&String) -> GrantedPath,
}

/// Judges past runs by one version of the workspace.
pub struct PastRunJudge<'a> {
    workspace: &'a Workspace,
    settings: &'a Settings,
    folder: &'a Path,
    state: &'a State,
    today: Date,
    /// A month has many runs from each source.
    rules: BTreeMap<WorkPath, Rules<'a>>,
}

/// How far an approval fits what the gate would ask for.
pub struct ApprovalFit {
    /// The contract, the parameters, the connector and the grants are those that were approved.
    pub has_same_scope: bool,
    pub is_signer_accepted: bool,
    /// The causes to ask that the approval does not cover, each by its key.
    pub open_causes: BTreeMap<String, String>,
}

impl Verdict {
    const ALLOWED: Self = Self { decision: Decision::Allow, reason: String::new() };

    fn denied(hold: &Hold) -> Self {
        Self { decision: Decision::Deny, reason: hold.cause() }
    }
}

impl PastRun<'_> {
    /// The requests of the job itself, and those that need no row but that a row may restrict.
    fn requests(&self, workspace: &Path) -> (BTreeSet<PolicyRequest>, Vec<PolicyRequest>) {
        let Started { intent, connector, granted, worker, .. } = self.started;
        let Granted { read, write, network, models, sockets, repo, processes, secrets, memory, unconfined, .. } =
            granted;
        let plain = |capability, scope: &dyn std::fmt::Display| PolicyRequest::new(capability, scope, false);
        let connector = self.intent.map_or(connector.clone(), Intent::connector_scope);
        let mut requests = BTreeSet::from([plain(Capability::Connector, &connector)]);
        requests.extend(self.inputs.iter().map(|file| plain(Capability::Input, &file.path)));
        for (capability, paths) in [(Capability::Read, read), (Capability::Write, write), (Capability::Socket, sockets)]
        {
            requests.extend(paths.iter().map(|path| (self.place)(path).request(capability)));
        }
        requests.extend(read.iter().chain(repo).filter_map(|path| (self.place)(path).input_request(workspace)));
        requests.extend(repo.iter().map(|path| plain(Capability::Repo, path)));
        requests.extend(network.iter().map(PolicyRequest::network));
        requests.extend(models.iter().map(|name| plain(Capability::Model, name)));
        requests.extend(secrets.iter().map(|name| plain(Capability::Secret, name)));
        requests.extend(memory.iter().map(|access| plain(Capability::Memory, access)));
        requests.extend(worker.iter().map(|lease| plain(Capability::Pool, &lease.pool)));
        requests.extend(processes.then(|| plain(Capability::Processes, intent)));
        requests.extend(unconfined.then(|| plain(Capability::Unconfined, intent)));
        // A run that has failed names no output, but the gate would have asked for those of its intent.
        let outputs = self.intent.iter().flat_map(|intent| &intent.contract.outputs);
        let fixed = outputs.filter(|output| !output.path.as_str().contains("${"));
        requests.extend(fixed.map(|output| PolicyRequest::new(Capability::Output, &output.path, output.tree)));
        requests.extend(self.started.moves.iter().map(|moves| plain(Capability::Output, &moves.target())));

        let reads = write.iter().chain(repo).map(|path| (self.place)(path).request(Capability::Read));
        let moved = self.started.moves.iter().map(|moves| plain(Capability::Output, &moves.file.path));
        (requests, reads.chain(moved).collect())
    }
}

/// `None` if no row decides the request.
fn by_row(rules: &Rules<'_>, request: &PolicyRequest) -> Option<Verdict> {
    let row = rules.decide(request)?;
    let citation = Citation::of(row);
    Some(match row.decision {
        Decision::Allow => Verdict::ALLOWED,
        Decision::Deny => Verdict::denied(&Hold::DeniedByRow { request: request.clone(), row: citation }),
        Decision::Ask => {
            Verdict { decision: Decision::Ask, reason: AskReason::Row { rule: &row.rule, request, citation }.message() }
        }
    })
}

impl<'a> PastRunJudge<'a> {
    /// `folder` is that of the workspace.
    pub fn new(
        workspace: &'a Workspace,
        settings: &'a Settings,
        folder: &'a Path,
        state: &'a State,
        today: Date,
    ) -> Self {
        Self { workspace, settings, folder, state, today, rules: BTreeMap::new() }
    }

    fn rules(&mut self, source: &WorkPath) -> &Rules<'a> {
        self.rules.entry(source.clone()).or_insert_with(|| self.workspace.policy.rules_for(source, self.today))
    }

    /// The strictest thing that the rows and the `limits` say of the run.
    pub fn judge(&mut self, run: &PastRun<'_>) -> Verdict {
        let Self { workspace, settings, folder, state, today, .. } = *self;
        let Started { intent, source, occasion, inputs, granted, .. } = run.started;
        let unreadable = workspace.policy.faults.first().map(|fault| Hold::PolicyUnreadable(Box::new(fault.clone())));
        let too_large = || above_limit(&run.intent?.contract.budget, &workspace.policy);
        let agent = occasion.agent.as_ref().map(|agent| workspace.agents.authority(agent, today)).transpose();
        let lineage = match (unreadable.or_else(too_large), agent) {
            (Some(hold), _) => return Verdict::denied(&hold),
            (_, Err(error)) => return Verdict::denied(&Hold::AgentCannotAct(error)),
            (_, Ok(agent)) => agent.map(|agent| agent.lineage).unwrap_or_default(),
        };

        let mut verdicts = Vec::new();
        for caller in lineage.iter().map(AgentName::source).chain(caller(occasion)) {
            let request = PolicyRequest::new(Capability::Run, intent, false);
            let found = by_row(self.rules(&caller), &request);
            verdicts.push(
                found.unwrap_or_else(|| Verdict::denied(&Hold::NoRowForCaller { caller, request, rows: vec![] })),
            );
        }
        let rules = self.rules(source);
        let (mut needed, restrictable) = run.requests(folder);
        needed.extend(run.result.iter().flat_map(|result| all_requests_of(result, rules)));
        for request in needed {
            let found = by_row(rules, &request);
            verdicts.push(
                found.unwrap_or_else(|| Verdict::denied(&Hold::NoRow { first: request, others: 0, rows: vec![] })),
            );
        }
        verdicts.extend(restrictable.iter().filter_map(|request| by_row(rules, request)));

        let Granted { write, network, sockets, unconfined, .. } = granted.clone();
        let needs = Needs { write, network, sockets, unconfined, ..Needs::default() };
        let version = run.intent.or_else(|| workspace.intents.get(intent).map(|intent| &**intent));
        let acts_on_inferred = inputs.basis == Basis::Inferred && acts(needs, version, settings);
        let is_inferred = |file: &&FileDigest| acts_on_inferred && state.basis_of(&file.path) == Some(Basis::Inferred);
        for FileDigest { path, .. } in run.inputs.iter().filter(is_inferred) {
            let scopes =
                [path.as_str(), intent.as_str()].map(|scope| PolicyRequest::new(Capability::Inferred, scope, false));
            let asked = || Verdict { decision: Decision::Ask, reason: AskReason::ActsOnInferred(path).message() };
            verdicts.push(scopes.iter().filter_map(|request| by_row(rules, request)).max().unwrap_or_else(asked));
        }
        verdicts.into_iter().rev().max_by_key(|verdict| verdict.decision).unwrap_or(Verdict::ALLOWED)
    }
}

impl GateInput<'_> {
    /// Whether the operation is allowed or must ask, whatever else it has to wait for. A denial is an error.
    pub fn verdict(&self) -> Result<Verdict, NotCleared> {
        self.check_bounds()?;
        let mut matches = self.matching_rows(self.authority()?.as_ref())?;
        self.budget()?;
        let cause = self.asks(&mut matches, &self.sources())?.into_values().next();
        Ok(cause.map_or(Verdict::ALLOWED, |reason| Verdict { decision: Decision::Ask, reason }))
    }

    pub fn fit_of(&self, approval: &Approval) -> Result<ApprovalFit, NotCleared> {
        let terms = &approval.grant.terms;
        let (mut matches, _) = self.match_requests(&self.due.intent.source);
        let mut open_causes = self.asks(&mut matches, &self.sources()).unwrap_or_default();
        open_causes.retain(|key, _| !terms.asks.contains(&Digest::of(key)));
        Ok(ApprovalFit {
            has_same_scope: Digest::of_json(&self.approval_scope()?) == terms.scope,
            is_signer_accepted: self.policy.front.accepts(approval.signer.as_deref()),
            open_causes,
        })
    }
}
