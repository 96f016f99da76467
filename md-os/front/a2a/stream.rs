//! The answers that wait for a task: a stream of its events, and a result that comes late.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use mdos_ledger::OperationId;
use serde_json::{Value as Json, json};

use super::methods::Call;
use super::rpc::{RpcError, response};
use crate::app::agent::{OperationWatch, POLL, Task, TaskStage};

/// Something is written this often, so that the client does not time out, and so that the server notices if it has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// `CancelTask` answers after this long, even if the job has not ended yet.
const MAX_CANCEL_WAIT: Duration = Duration::from_secs(10);

/// One answer that is being written.
pub struct Follower<'a, W> {
    pub call: &'a Call,
    pub request_id: &'a Json,
    pub task_id: &'a OperationId,
    pub to: W,
}

enum Stopped {
    ClientGone(io::Error),
    Failed(RpcError),
}

impl From<io::Error> for Stopped {
    fn from(error: io::Error) -> Self {
        Self::ClientGone(error)
    }
}

impl<W: Write> Follower<'_, W> {
    /// Sends the task, and then each change of it. The stream stays open while the task awaits approval.
    pub fn events(mut self) -> io::Result<()> {
        let id = self.request_id;
        let send = |to: &mut W, answer| to.write_all(format!("data: {}\n\n", response(id, answer)).as_bytes());
        let mut last_status = None;
        let followed = self.follow(": waiting\n\n", None, |to, task, json| {
            let about = |kind: &str, key: &str, value: &Json| {
                json!({kind: {"taskId": task.id, "contextId": task.context_id, key: value}})
            };
            match last_status.replace(json["status"].clone()) {
                None => send(to, Ok(json!({"task": json})))?,
                Some(earlier) if earlier == json["status"] => {}
                Some(_) => {
                    for artifact in json["artifacts"].as_array().into_iter().flatten() {
                        let mut update = about("artifactUpdate", "artifact", artifact);
                        update["artifactUpdate"]["lastChunk"] = true.into();
                        send(to, Ok(update))?;
                    }
                    let mut update = about("statusUpdate", "status", &json["status"]);
                    update["statusUpdate"]["metadata"] = json["metadata"].clone();
                    send(to, Ok(update))?;
                }
            }
            Ok(end_if(has_stopped(task)))
        });
        followed?.map_or_else(|error| send(&mut self.to, Err(error)), |_| Ok(()))
    }

    pub fn when_settled(mut self) -> io::Result<()> {
        let is_settled = |task: &Task| has_stopped(task) || task.stage == TaskStage::AwaitingApproval;
        let task = self.follow(" ", None, |_, task, _| Ok(end_if(is_settled(task))))?;
        writeln!(self.to, "{}", response(self.request_id, task.map(|task| json!({"task": task}))))
    }

    pub fn when_cancelled(mut self) -> io::Result<()> {
        let task = self.follow(" ", Some(MAX_CANCEL_WAIT), |_, task, _| Ok(end_if(has_stopped(task))))?;
        writeln!(self.to, "{}", response(self.request_id, task))
    }

    /// Shows the task to `visit` now and after each change, and returns its last JSON. `filler` is text that the client
    /// ignores.
    fn follow(
        &mut self,
        filler: &str,
        max_wait: Option<Duration>,
        mut visit: impl FnMut(&mut W, &Task, &Json) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<Result<Json, RpcError>> {
        let began = Instant::now();
        let is_late = || max_wait.is_some_and(|most| began.elapsed() > most);
        let failed = |error: anyhow::Error| Stopped::Failed(error.into());
        let mut follow = || {
            let root = self.call.server.root().map_err(failed)?;
            let mut watch = OperationWatch::of(self.task_id);
            watch.changed(&root).map_err(failed)?;
            let mut filled = Instant::now();
            loop {
                let (task, json) = self.call.get(self.task_id.as_str()).map_err(Stopped::Failed)?;
                if visit(&mut self.to, &task, &json)?.is_break() || is_late() {
                    return Ok(json);
                }
                while watch.changed(&root).map_err(failed)?.is_none() && !is_late() {
                    if filled.elapsed() >= KEEP_ALIVE {
                        self.to.write_all(filler.as_bytes())?;
                        filled = Instant::now();
                    }
                    std::thread::sleep(POLL);
                }
            }
        };
        match follow() {
            Ok(json) => Ok(Ok(json)),
            Err(Stopped::Failed(error)) => Ok(Err(error)),
            Err(Stopped::ClientGone(error)) => Err(error),
        }
    }
}

/// Whether the task has ended, or will not go on until a person has found out what happened.
fn has_stopped(task: &Task) -> bool {
    task.stage.is_final() || task.stage == TaskStage::AwaitingResolution
}

fn end_if(is_over: bool) -> ControlFlow<()> {
    if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
