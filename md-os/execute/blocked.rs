//! Turns what the sandbox has refused into the grants that would allow it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use mdos_connectors::Blocked;
use mdos_ledger::event::{ConnectionOutcome, Connections, Refusable, Refusal};
use mdos_ledger::text::clip;
use mdos_ledger::{Endpoint, Reason, WorkPath};

use super::JobRunner;

const MAX_SCOPE_BYTES: usize = 1000;
/// What the proxy calls the hosts past its limit.
const OTHERS: &str = "others";

/// The grant that would allow a refused connection.
fn grant_for(made: &Connections) -> Option<Refusal> {
    let capability = match made.outcome {
        ConnectionOutcome::NotGranted if made.to.starts_with('/') => Refusable::Socket,
        ConnectionOutcome::NotGranted if made.to != OTHERS && Endpoint::new(&made.to).is_ok() => Refusable::Network,
        _ => return None,
    };
    Some(Refusal { capability, scope: made.to.clone() })
}

/// Whether the grant for `wide` would also allow `narrow`.
pub fn covers(wide: &Refusal, narrow: &Refusal) -> bool {
    match (wide.capability, narrow.capability) {
        (Refusable::Write, Refusable::Read | Refusable::Write) | (Refusable::Read, Refusable::Read) => {
            Path::new(&narrow.scope).starts_with(&wide.scope)
        }
        // The name without a port was only looked up.
        (Refusable::Network, Refusable::Network) => mdos_ledger::split_port(&wide.scope).0 == narrow.scope,
        _ => false,
    }
}

/// The keys below `needs` that would allow the refusals, each with its value as YAML.
pub fn needs_for(refusals: &[Refusal], spell: impl Fn(&Path) -> String) -> Vec<String> {
    let list = |key: &str, capability| {
        let scopes = refusals.iter().filter(|refusal| refusal.capability == capability);
        let quoted: Vec<_> =
            scopes.map(|refusal| serde_json::json!(spell(refusal.scope.as_ref())).to_string()).collect();
        (!quoted.is_empty()).then(|| format!("{key}: [{}]", quoted.join(", ")))
    };
    let sees_processes = refusals.iter().any(|refusal| refusal.capability == Refusable::Processes);
    let keys = [
        list("read", Refusable::Read),
        list("write", Refusable::Write),
        list("network", Refusable::Network),
        list("sockets", Refusable::Socket),
        sees_processes.then(|| "processes: true".to_owned()),
    ];
    keys.into_iter().flatten().collect()
}

impl JobRunner<'_> {
    /// The job chose these host names, so they may hold a secret.
    pub(super) fn note_connections(&mut self, made: Connections) {
        self.transcript.connections.push(Connections { to: clip(&self.redact(&made.to), 300), ..made });
    }

    /// `names` has the granted host for each address that stands in for one.
    pub(super) fn note_blocked(&mut self, blocked: Vec<(Blocked, u64)>, names: &BTreeMap<IpAddr, Endpoint>) {
        for (blocked, count) in blocked {
            let refused = |to| Connections { to, outcome: ConnectionOutcome::NotGranted, count, sent: 0, received: 0 };
            let (capability, scope) = match blocked {
                Blocked::Network(endpoint) => {
                    let named = endpoint.address().and_then(|address| Some(names.get(&address)?.on(endpoint.port?)));
                    self.note_connections(refused(named.unwrap_or(endpoint).to_string()));
                    continue;
                }
                Blocked::Socket(path) => {
                    self.note_connections(refused(path));
                    continue;
                }
                Blocked::Read(path) => (Refusable::Read, path),
                Blocked::Write(path) => (Refusable::Write, path),
                Blocked::Processes => (Refusable::Processes, self.job.due.intent.id.to_string()),
                Blocked::Missing(path) if self.is_left_out(&path) => (Refusable::Input, path),
                Blocked::Missing(_) => continue,
            };
            self.transcript.refusals.insert(Refusal { capability, scope: clip(&self.redact(&scope), MAX_SCOPE_BYTES) });
        }
    }

    /// Whether the workspace has a file that the job could have had as an input.
    fn is_left_out(&self, path: &str) -> bool {
        let is_hidden = path.split('/').any(|name| name.starts_with('.'));
        let is_unstaged =
            |path: WorkPath| !self.stage.inputs.contains_key(&path) && self.layout().workspace.join(path).exists();
        !is_hidden && WorkPath::new(path).is_ok_and(is_unstaged)
    }

    /// All that the job was refused, less what a wider grant in the list takes in.
    pub(super) fn refusals(&self) -> Vec<Refusal> {
        let of_connections = self.transcript.connections.iter().filter_map(grant_for);
        let all: BTreeSet<_> = self.transcript.refusals.iter().cloned().chain(of_connections).collect();
        all.iter().filter(|narrow| !all.iter().any(|wide| wide != *narrow && covers(wide, narrow))).cloned().collect()
    }

    /// Adds each connection that was not made to the reason for a bad end.
    pub(super) fn with_refused_connections(&self, reason: Reason) -> Reason {
        let connections = &self.transcript.connections;
        let grants: Vec<_> = connections.iter().filter_map(grant_for).collect::<BTreeSet<_>>().into_iter().collect();
        let others =
            connections.iter().filter(|made| made.outcome != ConnectionOutcome::Connected && grant_for(made).is_none());
        let mut remarks: Vec<_> = others.map(ToString::to_string).collect();
        if !grants.is_empty() {
            let keys = needs_for(&grants, |path| self.layout().from_home(path)).join(", ");
            remarks.insert(0, format!("the sandbox refused connections, which `needs: {{{keys}}}` would allow"));
        }
        if remarks.is_empty() { reason } else { reason.reworded(|text| format!("{text} ({})", remarks.join("; "))) }
    }
}
