//! One attempt at an operation, from its stage to its last entry. Whoever asks, this is the only way anything runs.

mod execute;
mod read_back;
mod stage;

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use mdos_connectors::Exit;
use mdos_connectors::warden::Warden;
use mdos_ledger::event::{
    Artifact, Basis, Check, Committed, Ended, Event, Evidence, FileDigest, Inputs, Run, Started, WorkState,
};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::State;
use mdos_ledger::text::clip;
use mdos_ledger::{Digest, WorkPath, disk};
use mdos_workspace::policy::Policy;

use execute::{Claim, Executor, NOT_FOUND, Role};
pub use stage::Stage;

use crate::cycle::{Cycle, random};
use crate::gate::Clearance;
use crate::plan::{Due, Hold, cut_short};
use crate::resolve::{Place, Resolved, resolve};

/// With more inputs than this, the entry names an object that lists them.
const MAX_LISTED_INPUTS: usize = 10;

/// Returns whether anything changed that calls for another survey. An error is one of the ledger's, and ends the cycle.
pub fn make(cycle: &Cycle<'_>, due: &Due, warden: &mut Option<Warden>) -> io::Result<bool> {
    let layout = &cycle.setting.root.layout;
    if !due.intent.is_current(layout) {
        return Ok(true);
    }
    let resolved = resolve(&due.intent, layout);
    let attempt = Attempt { cycle, due, resolved: &resolved };
    match attempt.prepare(warden)? {
        Ok(prepared) => attempt.run(prepared).map(|()| true),
        Err(hold) => {
            let mut recorder = cycle.recorder();
            let step = hold.step(&due.intent.id, &due.operation, &recorder.state);
            recorder.record(step).and_then(|()| recorder.sync()).map(|()| due.requested)
        }
    }
}

struct Attempt<'a> {
    cycle: &'a Cycle<'a>,
    due: &'a Due,
    resolved: &'a Resolved,
}

/// All that is known just before the start.
struct Prepared<'a> {
    executor: Executor<'a>,
    clearance: Clearance,
    /// What the workspace holds at the outputs.
    replaces: BTreeMap<WorkPath, Digest>,
}

impl<'a> Attempt<'a> {
    /// Reads the policy afresh: a row may have changed while this waited its turn.
    fn gate(&self) -> Result<Clearance, Hold> {
        let setting = self.cycle.setting;
        let policy = Policy::load(&setting.root.layout);
        setting.decide(&self.due.intent, self.resolved, &policy, &self.cycle.recorder().state)
    }

    fn prepare(&self, warden: &'a mut Option<Warden>) -> io::Result<Result<Prepared<'a>, Hold>> {
        let (layout, intent) = (&self.cycle.setting.root.layout, &self.due.intent);
        let (attempt, key) = self.numbering()?;
        let prepare = || {
            let unready = |error: io::Error| Hold::new(WorkState::Failed, Check::State, error.to_string());
            let mut clearance = self.gate()?;
            let replaces = read_back::standing_outputs(&layout.workspace, &intent.contract.outputs).map_err(unready)?;
            let stage = Stage::build(layout, self.due, self.resolved).map_err(unready)?;
            let mut executor = Executor::new(self.cycle, self.due, self.resolved, stage, warden, (attempt, key));
            if let Some(block) = &intent.contract.blocks.check {
                let finished = executor.block(Role::Check, block).map_err(unready)?;
                // Unless a person asked, its words stay out of the reason: one that prints the time would always be news.
                let reason = match finished.exit {
                    ref exit if !self.due.requested && *exit != Exit::Code(NOT_FOUND) => {
                        format!("the check block {exit}")
                    }
                    _ => executor.describe("the check block", &finished),
                };
                match finished.exit {
                    Exit::Code(0) => clearance = self.gate()?,
                    Exit::Code(code) if code != NOT_FOUND => {
                        return Err(Hold::waiting(Check::Precondition, format!("not now: {reason}")));
                    }
                    _ => return Err(Hold::new(WorkState::Failed, Check::Precondition, reason)),
                }
            }
            Ok(Prepared { executor, clearance, replaces })
        };
        Ok(prepare())
    }

    /// The number of this attempt, and the key that all attempts of the operation share.
    fn numbering(&self) -> io::Result<(u32, String)> {
        let recorder = self.cycle.recorder();
        let open = recorder.state.intents.get(&self.due.intent.id).into_iter().flat_map(|record| &record.open);
        match open.filter(|open| open.id == self.due.operation).find_map(|open| open.started.as_ref()) {
            Some(before) => Ok((before.attempt + 1, before.idempotency_key.clone())),
            None => Ok((1, random()?.to_string()[..32].to_owned())),
        }
    }

    fn run(&self, Prepared { mut executor, clearance, replaces }: Prepared<'_>) -> io::Result<()> {
        let (operation, intent) = (&self.due.operation, &self.due.intent);
        let started = self.start(&executor, clearance)?;
        let clock = Instant::now();
        let (claim, mut run) = executor.connector();
        let verified = match &claim {
            Claim::Ok => read_back::verify(&mut executor, intent).map(Some),
            _ => Ok(None),
        };
        run.duration_ms = Some(clock.elapsed().as_millis() as u64);
        run.log = executor.save_log();

        let ended = |reason: String| Ended { run: run.clone(), ..Ended::because(&intent.id, clip(&reason, 2000)) };
        let event = match (claim, verified) {
            (_, Err(reason)) => Event::Unverified(ended(reason)),
            (Claim::Ok, Ok(verified)) => {
                let (artifacts, evidence) = verified.unwrap_or_default();
                self.commit(&executor.stage, &started, &replaces, artifacts, evidence, run)?
            }
            (Claim::Skip(reason), _) => Event::Skipped(ended(reason)),
            (Claim::Failed { reason, retryable }, _) => Event::Failed(Ended { retryable, ..ended(reason) }),
            (Claim::Unknown(reason), _) => Event::Unknown(ended(reason)),
            (Claim::Stopped(reason), _) if started.is_safe_to_repeat() => Event::Failed(ended(reason)),
            (Claim::Stopped(reason) | Claim::Lost(reason), _) => cut_short(&started, ended(reason)),
        };
        self.record_durably(event.clone())?;
        match event {
            Event::Committed(committed) if !committed.artifacts.is_empty() => self.cycle.publish(operation, &committed),
            _ => Ok(()),
        }
    }

    fn start(&self, executor: &Executor<'_>, clearance: Clearance) -> io::Result<Started> {
        let intent = &self.due.intent;
        let mut files: Vec<_> =
            executor.stage.inputs.iter().map(|(path, &sha256)| FileDigest { path: path.clone(), sha256 }).collect();
        let (count, basis) = (files.len(), basis_of(&files, &self.cycle.recorder().state));
        let objects = Objects::of(&self.cycle.setting.root.layout.ledger);
        let list = (count > MAX_LISTED_INPUTS).then(|| objects.put_bytes(&serde_json::to_vec(&files)?)).transpose()?;
        files.truncate(MAX_LISTED_INPUTS);
        let paths = |places: &[Place]| places.iter().map(|place| place.path.display().to_string()).collect();
        let started = Started {
            intent: intent.id.clone(),
            source: intent.source.clone(),
            attempt: executor.attempt,
            idempotency_key: executor.key.clone(),
            contract: intent.digest,
            connector: intent.contract.connector.clone(),
            params: self.due.params.clone(),
            effect: intent.effect(),
            idempotent: intent.contract.idempotent,
            inputs: Inputs { count, basis, files, list },
            allowed_by: clearance.allowed_by,
            read: paths(&self.resolved.read),
            write: paths(&self.resolved.write),
            enforced: clearance.enforced,
        };
        self.record_durably(Event::Started(Box::new(started.clone()))).map(|()| started)
    }

    /// Stores the outputs, and returns the event that makes them count.
    fn commit(
        &self,
        stage: &Stage,
        started: &Started,
        replaces: &BTreeMap<WorkPath, Digest>,
        made: Vec<read_back::Made>,
        evidence: Vec<Evidence>,
        run: Run,
    ) -> io::Result<Event> {
        let intent = &self.due.intent;
        let objects = Objects::of(&self.cycle.setting.root.layout.ledger);
        let basis =
            intent.manifest.as_ref().map_or(Basis::Observed, |manifest| manifest.basis).max(started.inputs.basis);
        let mut artifacts = Vec::new();
        for read_back::Made { path, sha256, bytes, executable } in made {
            let replaces = replaces.get(&path).copied();
            let last = self.cycle.recorder().state.artifacts.get(&path).map(|last| last.sha256);
            let replaces_edit = replaces.is_some_and(|held| Some(held) != last && held != sha256);
            let artifact = Artifact { path, sha256, bytes, basis, executable, replaces, replaces_edit };
            match disk::open(&stage.work().join(&artifact.path)) {
                Ok(file) => objects.put_artifact(file, &artifact)?,
                Err(error) => {
                    let reason = format!("the output `{}` cannot be read: {error}", artifact.path);
                    return Ok(Event::Unverified(Ended { run, ..Ended::because(&intent.id, reason) }));
                }
            }
            artifacts.push(artifact);
        }
        Ok(Event::Committed(Committed { intent: intent.id.clone(), evidence, artifacts, run }))
    }

    fn record_durably(&self, event: Event) -> io::Result<()> {
        let mut recorder = self.cycle.recorder();
        recorder.record([(self.due.operation.clone(), event)])?;
        recorder.sync()
    }
}

/// The least sure basis among `files`. What mdos did not make, a person stated.
fn basis_of(files: &[FileDigest], state: &State) -> Basis {
    files
        .iter()
        .filter_map(|file| state.artifacts.get(&file.path))
        .map(|made| made.basis)
        .max()
        .unwrap_or(Basis::Stated)
}
