//! The gate: whether an operation may start, and on which rows. It does no I/O.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use mdos_ledger::WorkPath;
use mdos_ledger::event::{Basis, Check, Enforced, WorkState};
use mdos_ledger::occasion::Cause;
use mdos_ledger::state::State;
use mdos_ledger::text::count;
use mdos_workspace::agenda::Signature;
use mdos_workspace::intent::Intent;
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::{Capability, Decision, Policy, Request, Row};

use crate::plan::{Due, Hold};
use crate::resolve::{Kind, Place, Resolved};

/// How many of the rows that an intent lacks one message prints.
const MAX_SUGGESTED_ROWS: usize = 4;

/// What the gate knows of the root and the machine.
pub struct Gate<'a> {
    pub layout: &'a Layout,
    pub guarded: Vec<PathBuf>,
    pub sandbox: Result<Enforced, String>,
}

pub struct Clearance {
    pub allowed_by: Vec<String>,
    pub enforced: Enforced,
}

impl Gate<'_> {
    pub fn decide(
        &self,
        due: &Due,
        resolved: &Resolved,
        policy: &Policy,
        state: &State,
        linked: &BTreeSet<PathBuf>,
        today: Date,
    ) -> Result<Clearance, Hold> {
        let intent = &*due.intent;
        let denied = |reason| Hold::new(WorkState::Denied, Check::Policy, reason);
        if let Some(fault) = policy.faults.first() {
            return Err(denied(format!("policy cannot be read in full, so everything is denied: {fault}")));
        }
        if let Some(reason) = self.forbidden(due, resolved, policy, linked) {
            return Err(denied(reason));
        }

        let rules = policy.rules_for(&intent.source, today);
        let requests = self.requests(due, resolved);
        let mut verdicts: Vec<_> = requests.iter().map(|request| (request, rules.decide(request))).collect();
        // What can be written can be read, so a row that keeps a place from being read holds against writers too.
        let mut peeks: Vec<_> = resolved.write.iter().map(|place| place.request(Capability::Read)).collect();
        // Likewise, a row that keeps a file from being changed keeps it from being moved away.
        peeks.extend(
            destination(due).and(due.occasion.item()).map(|item| Request::new(Capability::Output, &item.path, false)),
        );
        let restrictions = peeks.iter().map(|peek| (peek, rules.decide(peek)));
        verdicts.extend(restrictions.filter(|(_, row)| row.is_some_and(|row| row.decision != Decision::Allow)));
        // An intent is called in the name of a note or of a handler's owner, and runs on its own grants.
        let call = Request::new(Capability::Run, &intent.id, false);
        let owner = due
            .occasion
            .facts
            .as_ref()
            .filter(|_| due.occasion.cause == Cause::Handler)
            .and_then(|facts| facts.first.source.as_ref());
        let note = due.occasion.key().map(|key| key.note.clone());
        if let Some(owner) = note.or(owner.and_then(|source| WorkPath::new(source).ok())) {
            let row = policy.rules_for(&owner, today).decide(&call);
            let lacking = || {
                format!(
                    "no policy row allows {owner} to {call}; add to a table under policies/: {}",
                    call.allowing_row(&owner, None)
                )
            };
            verdicts.push((&call, Some(row.ok_or_else(|| denied(lacking()))?)));
        }
        let first = |decision| {
            verdicts.iter().find_map(|&(request, row)| Some((request, row.filter(|row| row.decision == decision)?)))
        };

        if let Some((request, row)) = first(Decision::Deny) {
            return Err(denied(format!("{request} is denied by {}", cite(row))));
        }
        let unmatched: Vec<_> = verdicts.iter().filter(|(_, row)| row.is_none()).map(|(request, _)| *request).collect();
        if !unmatched.is_empty() {
            return Err(denied(lacking(intent, &unmatched)));
        }
        if let Some(hold) = resolved.obstacle() {
            return Err(hold);
        }
        let asked = first(Decision::Ask)
            .map(|(request, row)| format!("{request} needs a person's approval, says {}", cite(row)));
        let made =
            state.artifacts.get(&intent.source).filter(|made| made.basis != Basis::Stated).map(|made| &made.intent);
        let proposed = made.or(state.appended.get(&intent.source).and_then(BTreeSet::first)).map(|author| {
            format!("`{author}` wrote to this intent, so it is only a proposal; read it, and move the file to adopt it")
        });
        let written = due.item.as_ref().and_then(|item| {
            let signature = Signature::of(&item.fields);
            let made =
                state.artifacts.get(&item.note).filter(|made| made.basis != Basis::Stated).map(|made| &made.intent);
            let author = made.or(state.proposals.author(&item.note, signature.call, signature.line))?;
            Some(format!("`{author}` wrote this item, so it is only a proposal"))
        });
        if let Some(reason) = asked.or(proposed).or(written) {
            return Err(Hold::new(WorkState::AwaitingApproval, Check::Approval, reason));
        }
        if let Some(place) = resolved.read.iter().chain(&resolved.write).find(|place| place.kind == Kind::Missing) {
            return Err(Hold::waiting(
                Check::Capability,
                format!("{} is not there to be granted; create it", place.path.display()),
            ));
        }
        let enforced = self.sandbox.clone().map_err(|cause| Hold::new(WorkState::Denied, Check::Capability, cause))?;
        let used: BTreeSet<_> = verdicts.iter().filter_map(|(_, row)| Some(&row.as_ref()?.place)).collect();
        let rows = policy.rows.iter().map(|row| &row.place).filter(|place| used.contains(place));
        Ok(Clearance { allowed_by: rows.cloned().collect(), enforced })
    }

    /// What no row can allow.
    fn forbidden(&self, due: &Due, resolved: &Resolved, policy: &Policy, linked: &BTreeSet<PathBuf>) -> Option<String> {
        let workspace = &self.layout.workspace;
        let overlap = |one: &Path, other: &Path| one.starts_with(other) || other.starts_with(one);
        let guard = |path: &Path| self.guarded.iter().chain(&policy.files).find(|guarded| overlap(path, guarded));
        if let Some((output, link)) = &resolved.linked_output {
            return Some(format!("the output `{output}` would go through the link `{link}`; name the real path"));
        }
        let moved =
            due.occasion.item().filter(|_| due.intent.contract.timing.move_to.is_some()).map(|item| item.path.clone());
        for path in
            due.intent.contract.outputs.iter().map(|output| output.path.clone()).chain(destination(due)).chain(moved)
        {
            // A file that is moved away may be reached through a linked folder.
            let real = resolved.inputs.get(&path).cloned().unwrap_or_else(|| workspace.join(&path));
            if let Some(guarded) = guard(&real) {
                return Some(format!(
                    "no row can allow a change to `{path}`: it would change {}",
                    self.layout.show(guarded)
                ));
            }
        }
        resolved.write.iter().find_map(|Place { path, .. }| {
            let cause = match guard(path) {
                _ if linked.iter().chain([workspace]).any(|notes| overlap(path, notes)) => {
                    "it reaches the workspace, which changes only through `outputs`".to_owned()
                }
                Some(guarded) => format!("it would reach {}", self.layout.show(guarded)),
                None => return None,
            };
            Some(format!("no row can allow write `{}`: {cause}", path.display()))
        })
    }

    /// One request for each thing that the operation or its connector needs.
    fn requests(&self, due: &Due, resolved: &Resolved) -> BTreeSet<Request> {
        let (workspace, intent) = (&self.layout.workspace, &due.intent);
        let mut requests = BTreeSet::from([Request::new(Capability::Connector, &intent.contract.connector, false)]);
        let inputs = resolved.inputs.keys().chain(&resolved.missing);
        requests.extend(inputs.map(|path| Request::new(Capability::Input, path, false)));
        // A link is judged both by its name and by where it leads.
        requests.extend(resolved.inputs.values().map(|real| match real.strip_prefix(workspace) {
            Ok(inside) => Request::new(Capability::Input, inside.display(), false),
            Err(_) => Request::new(Capability::Read, real.display(), false),
        }));
        let outputs = intent.contract.outputs.iter();
        requests.extend(outputs.map(|output| Request::new(Capability::Output, &output.path, output.tree)));
        requests.extend(destination(due).map(|path| Request::new(Capability::Output, path, false)));
        requests.extend(resolved.write.iter().map(|place| place.request(Capability::Write)));
        for place in &resolved.read {
            requests.insert(place.request(Capability::Read));
            if let Ok(inside) = place.path.strip_prefix(workspace) {
                requests.insert(Request::new(Capability::Input, inside.display(), place.kind == Kind::Folder));
            } else if workspace.starts_with(&place.path) {
                requests.insert(Request::new(Capability::Input, "", true));
            }
        }
        requests
    }
}

impl Place {
    fn request(&self, capability: Capability) -> Request {
        Request::new(capability, self.path.display(), self.kind == Kind::Folder)
    }
}

/// Where the file of an `each` is moved to.
fn destination(due: &Due) -> Option<WorkPath> {
    let (folder, item) = due.intent.contract.timing.move_to.as_ref().zip(due.occasion.item())?;
    WorkPath::new(format!("{folder}/{}", item.path.as_str().rsplit('/').next()?)).ok()
}

fn cite(row: &Row) -> String {
    if row.why.is_empty() { row.place.clone() } else { format!("{} ({})", row.place, row.why) }
}

/// Names what no row speaks to, with rows to paste. A thousand notes get one row for each glob, not a thousand.
fn lacking(intent: &Intent, unmatched: &[&Request]) -> String {
    let mut rows = Vec::new();
    for request in unmatched {
        let glob = intent
            .contract
            .inputs
            .include
            .iter()
            .find(|glob| request.capability == Capability::Input && glob.matches(&request.scope));
        let row = request.allowing_row(&intent.source, glob);
        if !rows.contains(&row) && rows.len() < MAX_SUGGESTED_ROWS {
            rows.push(row);
        }
    }
    let more = if unmatched.len() > 1 {
        format!(" and {}", count(unmatched.len() - 1, "other request"))
    } else {
        String::new()
    };
    format!("no policy row allows {}{more}; add to a table under policies/: {}", unmatched[0], rows.join(" and "))
}
