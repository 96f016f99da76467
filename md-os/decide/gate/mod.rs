//! The gate: whether an operation may start, and on what terms.
//!
//! Some facts are costly to find out, and most verdicts do not turn on them. So the gate answers [`NotCleared::Needs`]
//! when it lacks one. The caller then gathers that fact, holding no lock, and asks again.

mod admission;
mod approval;
mod approval_request;
mod ask_reason;
mod asks;
mod forbidden;
mod job_context;
mod missing_rows;
mod rehearsal;
mod result;
mod rows;
mod spending;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use jiff::civil::Date;
use mdos_connectors::supervisor::{NoSandbox, SandboxSupport};
use mdos_ledger::event::{Amounts, Basis, Enforced, Granted, Packed};
use mdos_ledger::state::{Pin, State};
use mdos_ledger::{AgentName, Digest, OperationId, WorkPath};
use mdos_workspace::agents::{Agents, Authority, CannotAct};
use mdos_workspace::intent::Needs;
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::{Policy, Rules};
use mdos_workspace::settings::Settings;

pub use approval::PastApproval;
pub use approval_request::{ApprovalRequest, ResultToApprove};
pub use ask_reason::describe_ask;
pub use forbidden::Forbidden;
pub use job_context::JobContext;
pub use missing_rows::MissingRows;
pub use rehearsal::{ApprovalFit, PastRun, PastRunJudge, Verdict};
pub use result::{AsksForResult, revoked_request};
pub use rows::{Citation, named_requests};
pub use spending::{Allowance, DailyCap};

use crate::hold::Hold;
use crate::paths::{FileDigests, GrantedPath, PathKind, Resolved};
use crate::plan::{Due, Purpose};

/// One operation, and everything that the gate needs to judge it.
pub struct GateInput<'a> {
    pub due: &'a Due,
    pub resolved: &'a Resolved,
    pub facts: &'a Facts,
    pub policy: &'a Policy,
    pub state: &'a State,
    pub layout: &'a Layout,
    pub settings: &'a Settings,
    /// The paths that no operation may change.
    pub guarded: &'a [PathBuf],
    /// The targets of the workspace's symbolic links.
    pub linked: &'a BTreeSet<PathBuf>,
    pub agents: &'a Agents,
    pub conversations: &'a [Conversation],
    pub time: GateTime,
}

#[derive(Clone, Copy)]
pub struct GateTime {
    pub now: Timestamp,
    /// The day whose totals would count the operation.
    pub today: Date,
    pub expiry: Expiry,
}

/// The time and day against which approvals and policy rows expire. `--now` cannot move either into the past.
#[derive(Clone, Copy)]
pub struct Expiry {
    pub time: Timestamp,
    pub day: Date,
}

/// A conversation in progress. Its spending reaches the ledger only when it ends.
#[derive(Clone)]
pub struct Conversation {
    pub agent: AgentName,
    pub spent: Amounts,
}

/// The costly facts. Each is `None` until the gate has asked for it.
#[derive(Default)]
pub struct Facts {
    pub input_digests: Option<Result<FileDigests, Hold>>,
    /// The digest of each file that the connector's command names or its manifest pins, by its word in the command.
    pub programs: Option<BTreeMap<String, Result<Digest, Hold>>>,
    pub sandbox: Option<Result<SandboxSupport, NoSandbox>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    InputDigests,
    Programs,
    Sandbox,
    /// Stored in [`Resolved::pack`], not in [`Facts`].
    ContextPack,
}

#[derive(Debug, PartialEq)]
pub enum NotCleared {
    Held(Hold),
    Needs(Fact),
}

impl From<Hold> for NotCleared {
    fn from(hold: Hold) -> Self {
        Self::Held(hold)
    }
}

/// The terms on which an operation may start.
pub struct Clearance {
    /// The policy rows that allow the operation, each as `file:line`.
    pub allowed_by: Vec<String>,
    /// The id of the inbox request that approved the operation, if it needs approval.
    pub approval: Option<OperationId>,
    pub granted: Granted,
    pub enforced: Enforced,
    pub allowance: Allowance,
    /// The least trusted basis among everything that the operation can read.
    pub basis: Basis,
    /// Digests of the tool definitions that the job may call: the pinned one, and a changed one that was approved.
    pub pins: Vec<Digest>,
    pub context: Option<Packed>,
    pub job_context: JobContext,
}

impl Clearance {
    /// A clearance without rows, approval or context, for an operation that has passed those checks elsewhere.
    pub fn bare(granted: Granted, enforced: Enforced, allowance: Allowance, basis: Basis) -> Self {
        Self {
            allowed_by: Vec::new(),
            approval: None,
            granted,
            enforced,
            allowance,
            basis,
            pins: Vec::new(),
            context: None,
            job_context: JobContext::default(),
        }
    }
}

/// Whether an agent can act today, and under which descriptors.
pub fn agent_authority<'a>(
    agents: &'a Agents,
    state: &State,
    name: &AgentName,
    today: Date,
) -> Result<Authority<'a>, CannotAct> {
    let authority = agents.authority(name, today)?;
    for descriptor in &authority.descriptors {
        if let Some(author) = state.author_of(&descriptor.file.path) {
            return Err(CannotAct::WrittenByJob { author: author.intent, file: descriptor.file.path.clone() });
        }
    }
    Ok(authority)
}

impl<'a> GateInput<'a> {
    pub fn decide(&self) -> Result<Clearance, NotCleared> {
        self.check_bounds()?;
        let authority = self.authority()?;
        if self.due.intent.contract.context.is_some() && self.resolved.pack.get().is_none() {
            return Err(NotCleared::Needs(Fact::ContextPack));
        }
        let mut matches = self.matching_rows(authority.as_ref())?;
        let budget = self.budget()?;
        let sources = self.sources();
        let asks = self.asks(&mut matches, &sources)?;

        // A worker has its own programs and secrets, and checks those itself.
        let runs_here = self.due.pool().is_none();
        self.check_pins(|word| runs_here || word.starts_with("./"))?;
        if let Some(name) = self.missing_secret().filter(|_| runs_here) {
            return Err(Hold::SecretUndefined(name).into());
        }
        if let Some(hold) = self.resolved.obstacle() {
            return Err(hold.into());
        }

        // Check approval before the daily totals, so that a person can approve even while today's total is used up.
        let job_context = self.job_context();
        let approval = self.approval(&asks, &job_context)?;
        let allowance = self.allowance(budget, authority.as_ref())?;
        let used: BTreeSet<_> = matches.iter().map(|found| &found.row.place).collect();
        Ok(Clearance {
            allowed_by: self
                .policy
                .rows
                .iter()
                .map(|row| &row.place)
                .filter(|place| used.contains(place))
                .cloned()
                .collect(),
            approval,
            granted: self.granted(),
            enforced: if runs_here { self.enforceable()? } else { Enforced::default() },
            allowance,
            basis: sources.iter().map(|(_, basis)| *basis).max().unwrap_or(Basis::Stated),
            pins: self.pin().map(Pin::digests).unwrap_or_default(),
            context: self.context(),
            job_context,
        })
    }

    fn needs(&self) -> Needs {
        self.due.intent.needs()
    }

    /// The checks that no policy row can override.
    fn check_bounds(&self) -> Result<(), Hold> {
        if let Some(fault) = self.policy.faults.first() {
            return Err(Hold::PolicyUnreadable(Box::new(fault.clone())));
        }
        self.forbidden().map_or(Ok(()), |forbidden| Err(Hold::Forbidden(forbidden)))
    }

    fn missing_secret(&self) -> Option<String> {
        let keys = self.due.intent.models.values().filter_map(|model| model.key.clone());
        self.needs().secrets.into_iter().chain(keys).find(|name| !self.settings.secrets.contains_key(name))
    }

    fn rules(&self, source: &WorkPath) -> Rules<'a> {
        self.policy.rules_for(source, self.time.expiry.day)
    }

    /// The authority of the requesting agent, if there is one. Only new work needs it, so an operation that has already
    /// run can still be reconciled after its agent is paused.
    fn authority(&self) -> Result<Option<Authority<'a>>, Hold> {
        let is_new_work = matches!(self.due.purpose, Purpose::Run | Purpose::Conversation);
        let Some(agent) = self.due.occasion.agent.as_ref().filter(|_| is_new_work) else { return Ok(None) };
        agent_authority(self.agents, self.state, agent, self.time.expiry.day).map(Some).map_err(Hold::AgentCannotAct)
    }

    /// The pinned definition of the tool that the operation calls.
    fn pin(&self) -> Option<&'a Pin> {
        let profile = self.due.intent.profile();
        self.state.tools.get(profile.server?, profile.tool?)
    }

    fn granted(&self) -> Granted {
        let paths = |places: &[GrantedPath]| places.iter().map(|place| place.path.display().to_string()).collect();
        let Needs { network, models, processes, secrets, memory, home, unconfined, .. } = self.needs();
        Granted {
            read: paths(&self.resolved.read),
            write: paths(&self.resolved.write),
            network,
            models,
            sockets: paths(&self.resolved.sockets),
            repo: self.resolved.repo.as_ref().map(|place| place.path.display().to_string()),
            processes,
            secrets,
            memory,
            home,
            unconfined,
        }
    }

    fn programs(&self) -> Result<&'a BTreeMap<String, Result<Digest, Hold>>, NotCleared> {
        self.facts.programs.as_ref().ok_or(NotCleared::Needs(Fact::Programs))
    }

    /// Checks each pinned program for which `is_here` returns true against its pinned digest.
    fn check_pins(&self, is_here: impl Fn(&str) -> bool) -> Result<(), NotCleared> {
        let intent = &self.due.intent;
        for (word, pinned) in
            intent.manifest.iter().flat_map(|manifest| &manifest.pins).filter(|(word, _)| is_here(word))
        {
            let unhashed = || Hold::ProgramUnreadable { word: word.clone(), cause: "it was not found".to_owned() };
            let found = self.programs()?.get(word).cloned().ok_or_else(unhashed)??;
            if found != *pinned {
                let manifest = intent.profile().server.unwrap_or(&intent.contract.connector).to_owned();
                return Err(Hold::ProgramNotAsPinned { word: word.clone(), manifest, found }.into());
            }
        }
        Ok(())
    }

    /// What the kernel will enforce, if that covers all of the operation's grants.
    fn enforceable(&self) -> Result<Enforced, NotCleared> {
        let needs = self.needs();
        let Resolved { read, write, sockets, repo, .. } = self.resolved;
        let mut places = read.iter().chain(write).chain(sockets).chain(repo);
        if let Some(place) = places.find(|place| place.kind == PathKind::Missing) {
            return Err(Hold::PathMissing(place.path.clone()).into());
        } else if needs.unconfined {
            return Ok(Enforced::default());
        }
        self.sandbox_support()
    }

    /// What this machine enforces, if it can confine a job with these needs.
    fn sandbox_support(&self) -> Result<Enforced, NotCleared> {
        let needs = self.needs();
        let found = self.facts.sandbox.as_ref().ok_or(NotCleared::Needs(Fact::Sandbox))?;
        let SandboxSupport { enforced, shortfall, lacks_broker } =
            found.as_ref().map_err(|cause| Hold::NoSandbox(cause.clone()))?;
        let Some(lacks_broker) = lacks_broker else { return Ok(*enforced) };
        let needs_proxy = (needs.is_online() || !needs.models.is_empty()) && !needs.has_open_network();
        if let Some(shortfall) = shortfall.as_ref().filter(|_| needs_proxy) {
            return Err(
                Hold::NoNetworkNamespace { shortfall: shortfall.clone(), lacks_broker: lacks_broker.clone() }.into()
            );
        } else if !needs.sockets.is_empty() || needs.processes {
            let cause = format!("`needs.sockets` and `needs.processes` cannot be enforced, since {lacks_broker}");
            return Err(Hold::NoSandbox(NoSandbox::Other(cause)).into());
        }
        Ok(*enforced)
    }

    /// A denial that any run would meet, whatever it has to wait for first.
    pub fn coming_denial(&self) -> Result<(), NotCleared> {
        self.check_bounds()?;
        self.matching_rows(None)?;
        self.check_fits_a_day(self.budget()?)?;
        let is_confined_here = self.due.pool().is_none() && !self.needs().unconfined;
        is_confined_here.then(|| self.sandbox_support()).transpose().map(drop)
    }
}
