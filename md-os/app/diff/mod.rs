//! Reviews a change: what the working tree lets happen that a Git revision does not, and the other way round. It makes a
//! dry run of each, and runs nothing.

mod approvals;
mod authority;
mod changes;
mod rehearsal;
mod requested;
mod terms;

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use mdos_decide::plan::Due;
use mdos_ledger::IntentId;
use mdos_ledger::occasion::Occasion;
use mdos_workspace::layout::Layout;
use mdos_workspace::listing::{Listing, NoteFilter};
use mdos_workspace::overlay::Replacement;
use mdos_workspace::scan::Workspace;
use mdos_workspace::settings::Settings;
use serde::Serialize;

pub use approvals::VoidedApproval;
pub use authority::AuthorityChange;
pub use changes::FileChange;
pub use rehearsal::{Rehearsed, RehearsedRuns};

use crate::cycle::{DryRun, Snapshot};
use crate::git::Revision;
use crate::observe::RunContext;
use crate::root::Root;

#[derive(Serialize)]
pub struct Review {
    /// As it was named.
    pub revision: String,
    pub commit: String,
    pub gains: Vec<AuthorityChange>,
    pub losses: Vec<AuthorityChange>,
    pub changes: Vec<FileChange>,
    pub voided: Vec<VoidedApproval>,
    pub due: Vec<NewlyDue>,
    pub denied: Vec<NewlyDenied>,
    pub rehearsal: Rehearsed,
    /// What limits the comparison, and the files that cannot be used.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct NewlyDue {
    pub intent: IntentId,
    /// `None` if it is planned only once the intent in `after` has run.
    pub occasion: Option<Occasion>,
    pub after: Option<IntentId>,
}

#[derive(Serialize)]
pub struct NewlyDenied {
    pub intent: IntentId,
    pub detail: String,
}

/// One of the two versions.
#[derive(Clone, Copy)]
struct Version<'a> {
    dry_run: &'a DryRun<'a>,
    root: &'a Root,
    workspace: &'a Workspace,
    /// The day against which rows and agents expire.
    today: Date,
}

impl<'a> Version<'a> {
    fn of(dry_run: &'a DryRun<'a>) -> Self {
        let context = dry_run.context;
        Self { dry_run, root: context.root, workspace: &dry_run.scan.workspace, today: context.clock.expiry().day }
    }
}

pub fn diff(root: &Root, name: &str, now: Option<Timestamp>) -> Result<Review> {
    let revision = Revision::read(&root.layout, name)?;
    let mut notes = revision.notes.clone();
    let old_root = Root::open_through(revision.overlay(), &root.layout.root, root.notify).unwrap_or_else(|_| {
        notes.push(format!("In `{name}`, mdos.yaml is missing or has a mistake, so nothing could run there."));
        without_files(root)
    });
    // Both are planned for one moment, or a slot could fall between them.
    let now = Some(now.unwrap_or_else(Timestamp::now));
    let contexts = [RunContext::new(&old_root, now), RunContext::new(root, now)];
    let snapshot = Snapshot::take(root, NoteFilter::Work)?;
    let mut old_snapshot = snapshot.clone();
    old_snapshot.listing = Listing::take(&old_root.layout, &old_root.settings, NoteFilter::Work);
    let ledger = old_snapshot.clone().state_with_inbox(&contexts[0])?;
    let dry_runs = [
        DryRun::from_snapshot(&contexts[0], old_snapshot, None)?,
        DryRun::from_snapshot(&contexts[1], snapshot, None)?,
    ];
    let [old, new] = dry_runs.each_ref().map(Version::of);

    notes.extend(unusable(old, new, name));
    let mut gains = authority::gains(old, new);
    gains.extend(revision.uncompared.iter().map(|path| AuthorityChange::uncompared(&root.layout.show(path))));
    Ok(Review {
        revision: name.to_owned(),
        gains,
        losses: authority::losses(old, new),
        changes: changes::between(old, new, &revision),
        voided: approvals::voided(&ledger, old, new, &revision),
        due: newly_due(old, new),
        denied: newly_denied(old, new),
        rehearsal: rehearsal::rehearse(old, new)?,
        commit: revision.commit,
        notes,
    })
}

/// A root in the same place, with no setting, policy or intent.
fn without_files(root: &Root) -> Root {
    let hidden = [&root.layout.root, &root.layout.workspace].map(|folder| (folder.clone(), Replacement::Absent));
    let layout = Layout { overlay: hidden.into_iter().collect(), ..root.layout.clone() };
    let settings = Settings { timezone: root.settings.timezone.clone(), ..Settings::default() };
    Root { layout, settings, ..*root }
}

/// A file that cannot be used grants nothing, which would otherwise look like a harmless loss.
fn unusable(old: Version<'_>, new: Version<'_>, name: &str) -> Vec<String> {
    let of_policy =
        [(old, format!("In `{name}`")), (new, "Now".to_owned())].into_iter().filter_map(|(version, when)| {
            Some(format!(
                "{when} the policy denies everything, since it cannot be read in full: {}",
                version.workspace.policy.faults.first()?
            ))
        });
    let faults = |version: Version<'_>| {
        let broken = version.workspace.broken.iter().map(|broken| &broken.diagnostics[0]);
        let items = version.workspace.agenda.invalid.iter().map(|invalid| &invalid.diagnostic);
        broken.chain(&version.workspace.problems).chain(items).cloned().collect::<Vec<_>>()
    };
    let known: BTreeSet<_> = faults(old).into_iter().map(|fault| (fault.file, fault.cause)).collect();
    let fresh = faults(new).into_iter().filter(|fault| !known.contains(&(fault.file.clone(), fault.cause.clone())));
    of_policy.chain(fresh.map(|fault| format!("This cannot be used: {fault}"))).collect()
}

/// The intents that the gate would deny, and did not before. A policy that cannot be read has a note of its own.
fn newly_denied(old: Version<'_>, new: Version<'_>) -> Vec<NewlyDenied> {
    let intents =
        new.workspace.intents.values().filter(|intent| intent.enabled && new.workspace.policy.faults.is_empty());
    let denied = intents.filter_map(|intent| {
        let hold = new.dry_run.coming_denial(&intent.id)?;
        let was_denied = old.dry_run.coming_denial(&intent.id).is_some();
        (!was_denied).then(|| NewlyDenied { intent: intent.id.clone(), detail: hold.cause() })
    });
    denied.collect()
}

/// What the next cycle would start, and would not have started without the change.
fn newly_due(old: Version<'_>, new: Version<'_>) -> Vec<NewlyDue> {
    let key = |Due { intent, occasion, .. }: &Due| {
        (intent.id.clone(), occasion.cause, occasion.item().map(|item| item.path.clone()), occasion.key().cloned())
    };
    let known: BTreeSet<_> = old.dry_run.ready.iter().map(key).collect();
    let ready = new.dry_run.ready.iter().filter(|due| !known.contains(&key(due)));
    let ready =
        ready.map(|due| NewlyDue { intent: due.intent.id.clone(), occasion: Some(due.occasion.clone()), after: None });
    let deferred = new.dry_run.scan.deferred.iter().filter(|(id, _)| !old.dry_run.scan.deferred.contains_key(id));
    let deferred =
        deferred.map(|(id, producer)| NewlyDue { intent: id.clone(), occasion: None, after: Some(producer.clone()) });
    ready.chain(deferred).collect()
}
