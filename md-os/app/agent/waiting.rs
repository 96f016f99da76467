//! Gets an agent's requests run, and waits for them. One cycle runs all the requests of an agent, side by side.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use mdos_ledger::event::WorkState;
use mdos_ledger::inbox::Inbox;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::State;
use mdos_ledger::{AgentName, OperationId};

use crate::app::cycle_options;
use crate::app::lookup::{head_mark, load_operation};
use crate::app::run::{has_answer, run_until_answered};
use crate::cycle::{CycleOptions, Selection};
use crate::root::{Lock, RescanSignal, Root, detached, machine};

pub const POLL: Duration = Duration::from_millis(25);
/// How often a request that waits for no person, such as a retry, gets another cycle.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// Notices each change of one operation, and reads the ledger only when its head has moved.
pub struct OperationWatch {
    id: OperationId,
    mark: Option<Vec<u8>>,
    latest: Option<Operation>,
}

impl OperationWatch {
    pub fn of(id: &OperationId) -> Self {
        Self { id: id.clone(), mark: None, latest: None }
    }

    /// The operation, if it has changed since the last call.
    pub fn changed(&mut self, root: &Root) -> Result<Option<&Operation>> {
        let mark = Some(head_mark(root));
        if self.mark == mark {
            return Ok(None);
        }
        self.mark = mark;
        let earlier = std::mem::replace(&mut self.latest, load_operation(root, &self.id)?);
        Ok(self.latest.as_ref().filter(|_| self.latest != earlier))
    }
}

/// Runs cycles in this process, on a thread of its own, until one request has an answer.
pub struct RequestRunner {
    watch: OperationWatch,
    thread: Option<JoinHandle<Result<Operation>>>,
}

impl RequestRunner {
    pub fn start(root: &Root, agent: &AgentName, id: &OperationId) -> Result<Self> {
        let mut watch = OperationWatch::of(id);
        // What the ledger says now may be outdated by an approval in the inbox, so only a change is an answer.
        watch.changed(root)?;
        let root = root.reopen()?;
        let only = Some(Selection::RequestsOf(agent.clone()));
        let id = id.clone();
        let run = move || {
            let options = CycleOptions { only, ..cycle_options(&root) };
            run_until_answered(&root, &options, &id).map(|(answered, _)| answered)
        };
        Ok(Self { watch, thread: Some(std::thread::spawn(run)) })
    }

    /// Waits for the answer, and returns `None` as soon as `goes_on` says not to. That is given the state so far.
    pub fn wait(&mut self, root: &Root, mut goes_on: impl FnMut(WorkState) -> bool) -> Result<Option<Operation>> {
        while goes_on(self.watch.latest.as_ref().map_or(WorkState::Waiting, Operation::state)) {
            if let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) {
                return thread.join().map_err(|_| anyhow!("the cycle met a bug in mdos"))?.map(Some);
            }
            // The cycle may go on for long after this answer, with the agent's other requests.
            if let Some(answered) = self.watch.changed(root)?.filter(|changed| has_answer(changed)) {
                return Ok(Some(answered.clone()));
            }
            sleep(POLL);
        }
        Ok(None)
    }

    /// Returns once this runner runs no cycle.
    pub fn finish(self) {
        drop(self.thread.map(JoinHandle::join));
    }
}

/// Starts cycles for an agent's requests in other processes, so that a job outlives the server that asked for it.
#[derive(Default)]
pub struct CycleStarter {
    inbox: BTreeSet<PathBuf>,
    mark: Vec<u8>,
    checked: Option<Instant>,
}

impl CycleStarter {
    /// Starts a cycle if something may have let a request go on: a new file in the inbox, a new entry, or time.
    pub fn start_if_needed(&mut self, root: &Root, agent: &AgentName) -> Result<()> {
        let layout = &root.layout;
        let files = Inbox::of(&layout.ledger).files()?;
        let has_new_file = files.iter().any(|file| !self.inbox.contains(&file.path));
        self.inbox = files.iter().map(|file| file.path.clone()).collect();
        if Lock::is_held(layout) {
            if has_new_file {
                RescanSignal::of(layout).send(None)?;
                // The holder may not be a cycle that runs these requests, so check again as soon as it has ended.
                self.checked = None;
            }
            return Ok(());
        }
        let has_moved = std::mem::replace(&mut self.mark, head_mark(root)) != self.mark;
        let is_time = self.checked.is_none_or(|checked| checked.elapsed() >= RETRY_INTERVAL);
        if !(has_new_file || has_moved || is_time) {
            return Ok(());
        }
        self.checked = Some(Instant::now());
        let (state, _) = State::load(&layout.ledger)?;
        let may_go_on = |open: &Operation| {
            let is_approved = state.intents[&open.intent].approvals.granted.iter().any(|one| one.operation == open.id);
            !open.state().needs_person() || open.is_cancelled || is_approved || has_new_file
        };
        let mut requests = state.open_operations().filter(|open| open.occasion.agent.as_ref() == Some(agent));
        let mut in_inbox = files.iter().flat_map(|file| &file.request).map(|request| request.action.agent());
        let is_needed = requests.any(may_go_on) || in_inbox.any(|asker| asker == Some(agent));
        if is_needed && machine::other_runner(&state).is_none() {
            detached::start_cycle_for(&layout.root, agent).context("no cycle could be started")?;
        }
        Ok(())
    }
}
