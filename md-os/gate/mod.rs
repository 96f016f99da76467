//! The gate: whether an operation may start, and on what terms. It does no I/O.

mod admission;
mod approval;
mod ask_reason;
mod asks;
mod forbidden;
mod petition;
mod rows;
mod spending;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use jiff::civil::Date;
use mdos_connectors::warden::Means;
use mdos_ledger::event::{Amounts, Basis, Check, Enforced, Granted, WorkState};
use mdos_ledger::state::{Pin, State};
use mdos_ledger::{AgentName, Digest, OperationId, WorkPath};
use mdos_workspace::agents::{Agents, Authority};
use mdos_workspace::built_in::BuiltIn;
use mdos_workspace::intent::Needs;
use mdos_workspace::layout::Layout;
use mdos_workspace::models::Models;
use mdos_workspace::policy::{Policy, Rules};
use mdos_workspace::secrets::Secret;

pub use petition::Petition;
pub use rows::named_requests;
pub use spending::Allowance;

use crate::agents::{self, Shown};
use crate::plan::{Due, Hold, Purpose};
use crate::resolve::{Kind, Place, Resolved};

/// What the gate knows of the root.
pub struct Gate<'a> {
    pub layout: &'a Layout,
    pub secrets: &'a BTreeMap<String, Secret>,
    pub models: &'a Models,
    pub guarded: Vec<PathBuf>,
}

/// What is costly to find out, and so is asked for only if a decision turns on it.
pub trait Witness {
    fn inputs(&self) -> Result<BTreeMap<WorkPath, Digest>, String>;
    /// The file that a word of the connector's command names.
    fn program(&self, word: &str) -> Result<Digest, String>;
    /// Whether that is in one of the `tools` folders.
    fn is_tool(&self, word: &str) -> bool;
    fn means(&self) -> &Result<Means, String>;
}

/// One operation, and all that it is judged by.
pub struct Case<'a> {
    pub gate: &'a Gate<'a>,
    pub due: &'a Due,
    pub needs: Needs,
    pub resolved: &'a Resolved,
    pub policy: &'a Policy,
    pub state: &'a State,
    /// Where the workspace's links lead.
    pub linked: &'a BTreeSet<PathBuf>,
    pub agents: &'a Agents,
    /// What the conversations under way have spent.
    pub talks: &'a [(AgentName, Amounts)],
    pub shown: Shown,
    pub witness: &'a dyn Witness,
    /// The day on which it would be counted.
    pub today: Date,
    /// The time by which approvals expire, and its day, by which rows do.
    pub expiry: (Timestamp, Date),
}

pub struct Clearance {
    pub allowed_by: Vec<String>,
    pub approval: Option<OperationId>,
    pub granted: Granted,
    pub enforced: Enforced,
    pub allowance: Allowance,
    /// The least sure among all that it can read.
    pub basis: Basis,
    /// The definitions with which its tool may be called: the pinned one, and one that was approved.
    pub pins: Vec<Digest>,
    pub shown: Shown,
}

fn denied(reason: impl Into<String>) -> Hold {
    Hold::new(WorkState::Denied, Check::Policy, reason)
}

impl<'a> Case<'a> {
    pub fn decide(&self) -> Result<Clearance, Hold> {
        self.check_bounds()?;
        let authority = self.authority().map_err(denied)?;
        let mut verdicts = self.verdicts(authority.as_ref()).map_err(denied)?;
        let (budget, sources) = (self.budget().map_err(denied)?, self.sources());
        let asks = self.asks(&mut verdicts, &sources).map_err(denied)?;
        // A worker has its own programs and secrets, and checks those.
        let is_here = self.due.pool().is_none();
        self.check_pins(|word| is_here || word.starts_with("./")).map_err(denied)?;
        if let Some(reason) = self.missing_secret().filter(|_| is_here) {
            return Err(Hold::new(WorkState::Invalid, Check::Semantic, reason));
        }
        self.resolved.obstacle().map_or(Ok(()), Err)?;
        // A request can be answered tonight, though the day's total is used up.
        let approval = self.approval(&asks)?;
        let allowance = self.allowance(budget, authority.as_ref())?;
        let used: BTreeSet<_> = verdicts.iter().map(|(_, row)| &row.place).collect();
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
            shown: self.shown.clone(),
            granted: self.granted(),
            enforced: if is_here { self.enforceable()? } else { Enforced::default() },
            allowance,
            basis: sources.iter().map(|(_, basis)| *basis).max().unwrap_or(Basis::Stated),
            pins: self
                .pin()
                .iter()
                .flat_map(|pin| pin.offered.iter().chain([&pin.pinned]))
                .map(|seen| seen.sha256)
                .collect(),
        })
    }

    /// What holds whatever the rows say.
    fn check_bounds(&self) -> Result<(), Hold> {
        if let Some(fault) = self.policy.faults.first() {
            return Err(denied(format!("policy cannot be read in full, so everything is denied: {fault}")));
        }
        self.forbidden().map_or(Ok(()), |reason| Err(denied(reason)))
    }

    fn missing_secret(&self) -> Option<String> {
        let name = self.needs.secrets.iter().find(|name| !self.gate.secrets.contains_key(*name))?;
        Some(format!("there is no secret `{name}`; add it to `secrets` in mdos.yaml"))
    }

    fn rules(&self, source: &WorkPath) -> Rules<'a> {
        self.policy.rules_for(source, self.expiry.1)
    }

    /// Of the agent that asks. What has run can be looked into whatever has become of that.
    fn authority(&self) -> Result<Option<Authority<'a>>, String> {
        let agent =
            self.due.occasion.agent.as_ref().filter(|_| matches!(self.due.purpose, Purpose::Run | Purpose::Talk));
        agent.map(|name| agents::authority(self.agents, self.state, name, self.expiry.1)).transpose()
    }

    /// Of the MCP tool that it calls.
    fn pin(&self) -> Option<&'a Pin> {
        let Some(BuiltIn::Mcp(mcp)) = self.due.intent.built_in.as_deref() else { return None };
        self.state.tools.get(&mcp.server, mcp.tool.as_ref()?)
    }

    fn granted(&self) -> Granted {
        let paths = |places: &[Place]| places.iter().map(|place| place.path.display().to_string()).collect();
        let Needs { network, secrets, memory, home, unconfined, .. } = self.needs.clone();
        Granted {
            read: paths(&self.resolved.read),
            write: paths(&self.resolved.write),
            network,
            secrets,
            memory,
            home,
            unconfined,
        }
    }

    fn check_pins(&self, is_own: impl Fn(&str) -> bool) -> Result<(), String> {
        let intent = &self.due.intent;
        let name = if let Some(BuiltIn::Mcp(mcp)) = intent.built_in.as_deref() {
            &mcp.server
        } else {
            &intent.contract.connector
        };
        for (word, pinned) in
            intent.manifest.iter().flat_map(|manifest| &manifest.pins).filter(|(word, _)| is_own(word))
        {
            let found = self.witness.program(word)?;
            if found != *pinned {
                return Err(format!(
                    "`{word}` is not what connectors/{name}.md pins by `sha256`; restore it, or pin {found}"
                ));
            }
        }
        Ok(())
    }

    /// What the kernel will hold it to, if that is all that it must.
    fn enforceable(&self) -> Result<Enforced, Hold> {
        if let Some(place) =
            self.resolved.read.iter().chain(&self.resolved.write).find(|place| place.kind == Kind::Missing)
        {
            return Err(Hold::waiting(
                Check::Capability,
                format!("{} is not there to be granted; create it", place.path.display()),
            ));
        }
        let refused = |reason: String| Err(Hold::new(WorkState::Denied, Check::Capability, reason));
        match self.witness.means() {
            _ if self.needs.unconfined => Ok(Enforced::default()),
            Err(cause) => {
                refused(format!("{cause}; only a job that asks for and is allowed `unconfined` can run here"))
            }
            Ok(Means { shortfall: Some(cause), .. }) if self.needs.is_online() && !self.needs.has_open_network() => {
                let need = "a job can be held to named hosts only in a network namespace";
                let fix = "allow user namespaces, or ask for \"*\"";
                refused(format!("{need}, and none can be made here ({cause}); {fix}"))
            }
            Ok(means) => Ok(means.enforced),
        }
    }
}
