//! What stays the same for the length of a command, and the looking that the gate has done for it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use mdos_connectors::warden::{self, Means};
use mdos_ledger::state::State;
use mdos_ledger::{Digest, OperationId, WorkPath};
use mdos_workspace::listing::{Listing, Reach};
use mdos_workspace::pack::Library;
use mdos_workspace::policy::Policy;

use super::{Recorder, locked};
use crate::agents::Shown;
use crate::attempt::search_path;
use crate::clock::Clock;
use crate::gate::{Case, Clearance, Gate, Witness};
use crate::git::Sharing;
use crate::plan::{Due, Hold};
use crate::resolve::Resolved;
use crate::root::Root;
use crate::stillness::Stillness;

/// Who reads what a command prints of its cycle.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Audience {
    /// Nobody can be counted on to.
    #[default]
    Nobody,
    /// A person who waits for this operation, and may overlook the rest.
    Requester(OperationId),
    /// Whoever reads the output of `run-once` or `watch`. They are also told what other commands have recorded.
    Operator,
}

pub struct Setting<'a> {
    pub root: &'a Root,
    pub clock: Clock,
    pub jobs: usize,
    pub audience: Audience,
    /// Under `watch`, which leaves alone what is still being typed.
    pub stillness: Option<&'a Stillness>,
    /// This runner is to go on from a ledger that another wrote.
    pub takes_over: bool,
    pub sharing: Option<Sharing>,
    /// How often it scans while jobs run, without being rung.
    pub rescan: Option<Duration>,
    /// The one operation to run. All other work is left to the next cycle.
    pub only: Option<OperationId>,
    /// The intent or the operation for whose sake a rehearsal is made, if not for all.
    pub focus: Option<String>,
    pub reach: Reach,
    /// Taken while the ledger was being read, for the first scan.
    pub(super) listed: Mutex<Option<Listing>>,
    gate: Gate<'a>,
    means: OnceLock<Result<Means, String>>,
}

/// An operation, with what its paths mean.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub due: &'a Due,
    pub resolved: &'a Resolved,
    /// The digests of its inputs as they were copied, once they have been.
    pub staged: Option<&'a BTreeMap<WorkPath, Digest>>,
}

impl<'a> Setting<'a> {
    pub fn new(root: &'a Root, now: Option<Timestamp>, jobs: Option<u32>) -> Self {
        let layout = &root.layout;
        Self {
            root,
            clock: root.clock(now),
            jobs: jobs.or(root.settings.jobs).map_or_else(mdos_ledger::parallel::cores, |jobs| jobs as usize),
            audience: Audience::Nobody,
            stillness: None,
            takes_over: false,
            sharing: None,
            rescan: None,
            only: None,
            focus: None,
            reach: Reach::Work,
            listed: Mutex::default(),
            gate: Gate {
                layout,
                secrets: &root.settings.secrets,
                models: &root.settings.models,
                guarded: layout.guarded(),
            },
            means: OnceLock::new(),
        }
    }

    pub fn reaching(self, reach: Reach) -> Self {
        Self { reach, ..self }
    }

    pub(super) fn list(&self) -> Listing {
        let listed = locked(&self.listed).take();
        listed.unwrap_or_else(|| Listing::take(&self.root.layout, &self.root.settings, self.reach))
    }

    /// What this machine can enforce. Finding out starts a process, so an idle cycle does not ask.
    pub fn means(&self) -> &Result<Means, String> {
        self.means.get_or_init(warden::probe)
    }

    /// Asks the gate, as of now.
    pub fn decide(&self, applicant: Applicant<'_>, policy: &Policy, known: &Recorder) -> Result<Clearance, Hold> {
        self.judge(applicant, (policy, known), Shown::to(applicant, policy, self, &known.state), |case| case.decide())
    }

    /// Asks it as a worker.
    pub fn admit(&self, applicant: Applicant<'_>, policy: &Policy, known: &Recorder) -> Result<Clearance, Hold> {
        self.judge(applicant, (policy, known), Shown::default(), |case| case.admit())
    }

    fn judge(
        &self,
        applicant: Applicant<'_>,
        (policy, known): (&Policy, &Recorder),
        shown: Shown,
        judge: fn(&Case<'_>) -> Result<Clearance, Hold>,
    ) -> Result<Clearance, Hold> {
        let case = Case {
            gate: &self.gate,
            due: applicant.due,
            needs: applicant.due.intent.needs(),
            resolved: applicant.resolved,
            policy,
            state: &known.state,
            linked: &known.linked,
            agents: &known.agents,
            talks: &known.talks,
            shown,
            witness: &Disk { setting: self, applicant },
            today: known.today(),
            expiry: self.clock.expiry(),
        };
        judge(&case)
    }

    pub fn library<'s>(&'s self, state: &'s State) -> Library<'s> {
        Library { layout: &self.root.layout, settings: &self.root.settings, state, now: self.clock.now() }
    }

    pub fn is_settling(&self, path: &WorkPath) -> bool {
        self.stillness.is_some_and(|stillness| stillness.is_settling(&self.root.layout.workspace.join(path)))
    }

    /// Lets `watch` know that what `write` does to `paths` is no person's doing.
    pub(super) fn writing<'p, T>(&self, paths: impl IntoIterator<Item = &'p WorkPath>, write: impl FnOnce() -> T) -> T {
        match self.stillness {
            Some(stillness) => {
                stillness.writing(paths.into_iter().map(|path| self.root.layout.workspace.join(path)).collect(), write)
            }
            None => write(),
        }
    }
}

struct Disk<'a> {
    setting: &'a Setting<'a>,
    applicant: Applicant<'a>,
}

impl Disk<'_> {
    /// As the job would find it.
    fn locate(&self, word: &str) -> io::Result<PathBuf> {
        let layout = &self.setting.root.layout;
        match word.strip_prefix("./") {
            Some(file) => Ok(layout.connectors.join(file)),
            None => warden::find_program(word, &search_path(layout, &self.applicant.due.intent)),
        }
    }
}

impl Witness for Disk<'_> {
    fn inputs(&self) -> Result<BTreeMap<WorkPath, Digest>, String> {
        let hash = |(path, real): (&WorkPath, &PathBuf)| {
            self.setting
                .root
                .layout
                .files
                .digest(real)
                .map(|digest| (path.clone(), digest))
                .map_err(|error| format!("the input `{path}` cannot be read: {error}"))
        };
        self.applicant.staged.cloned().map_or_else(|| self.applicant.resolved.inputs.iter().map(hash).collect(), Ok)
    }

    fn program(&self, word: &str) -> Result<Digest, String> {
        self.locate(word)
            .and_then(|path| Digest::of_file(&path))
            .map_err(|error| format!("`{word}` cannot be read: {error}"))
    }

    fn is_tool(&self, word: &str) -> bool {
        self.locate(word).is_ok_and(|path| self.setting.root.layout.tools.iter().any(|tools| path.starts_with(tools)))
    }

    fn means(&self) -> &Result<Means, String> {
        self.setting.means()
    }
}
