//! The tool `run`, which waits for a job while other calls go on, reports progress, and can be cancelled.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use mdos_ledger::event::WorkState;
use mdos_ledger::operation::Operation;
use mdos_ledger::{AgentName, Digest, OperationId};
use mdos_workspace::listing::NoteFilter;
use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ProgressNotificationParam};
use rmcp::service::RequestContext;
use tokio::sync::mpsc;

use super::Server;
use super::catalogue::RunCall;
use super::tools::structured;
use crate::app::agent::{BadRequest, RequestRunner, RunOutcome, RunRequest, with_access};
use crate::front::term;
use crate::root::Root;

/// A client may take progress as the sign that the call is alive, so it is also sent when nothing has changed.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

enum Update {
    Progress(String),
    Answer(Box<Result<Operation>>),
}

pub async fn run(server: &Server, call: RunCall, context: RequestContext<RoleServer>) -> Result<CallToolResult> {
    ensure!(!call.idempotency_key.trim().is_empty(), "`idempotency_key` is empty");
    let id = OperationId::from(Digest::of_json(&("run", &server.agent, &call.idempotency_key)));
    let request = RunRequest { operation: id.clone(), intent: call.intent, arguments: call.params, context_id: None };
    let (is_repeat, outcome) = server.in_turn(move |root, agent| submit(root, agent, &request)).await?;
    if let Some(outcome) = outcome {
        return Ok(as_result(&outcome));
    }

    let (updates, mut received) = mpsc::unbounded_channel();
    let waiter = server.clone();
    let cancellation = context.ct.clone();
    server.spawn(move || {
        if let Err(error) = wait(&waiter, &id, &updates, || cancellation.is_cancelled()) {
            // After a cancellation the client is told nothing more.
            if cancellation.is_cancelled() {
                term::warn(&format!("operation {id} could not be cancelled: {error:#}"));
            }
            let _ = updates.send(Update::Answer(Box::new(Err(error))));
        }
    });
    let mut count = 0.0;
    let answered = loop {
        match (
            received.recv().await.ok_or_else(|| anyhow!("the call was cancelled"))?,
            context.meta.get_progress_token(),
        ) {
            (Update::Answer(answer), _) => break (*answer)?,
            (Update::Progress(message), Some(token)) => {
                count += 1.0;
                let _ = context
                    .peer
                    .notify_progress(ProgressNotificationParam::new(token, count).with_message(message))
                    .await;
            }
            (Update::Progress(_), None) => {}
        }
    };
    let show = move |root: &Root, agent: &AgentName| {
        with_access(root, agent, NoteFilter::Work, |access| Ok(as_result(&access.outcome(answered, is_repeat))))
    };
    server.in_turn(show).await
}

/// Returns whether the request is a repeat, and its outcome if there is nothing to wait for.
fn submit(root: &Root, agent: &AgentName, request: &RunRequest) -> Result<(bool, Option<RunOutcome>)> {
    with_access(root, agent, NoteFilter::Work, |access| {
        let accepted = access.request_run(request)?.map_err(|refusal| match refusal {
            BadRequest::KeyReused => anyhow!("that `idempotency_key` was used for another request; choose a new one"),
            BadRequest::Call(error) => error.into(),
        })?;
        let earlier = accepted.is_repeat.then(|| access.as_recorded(&request.operation)).transpose()?.flatten();
        let ended = earlier.filter(|earlier| !earlier.is_open()).map(|ended| access.outcome(ended, true));
        let elsewhere = accepted.elsewhere.map(|pending| RunOutcome::pending(request, &pending, accepted.is_repeat));
        Ok((accepted.is_repeat, ended.or(elsewhere)))
    })
}

/// Sends the answer, or cancels the operation. Returns only when its cycles have ended, which may be later.
fn wait(
    Server { folder, agent, .. }: &Server,
    id: &OperationId,
    updates: &mpsc::UnboundedSender<Update>,
    is_cancelled: impl Fn() -> bool,
) -> Result<()> {
    let root = Root::open(folder, term::notify)?;
    let began = Instant::now();
    let mut reported_state = WorkState::Waiting;
    let mut reported_at = began;
    let mut runner = RequestRunner::start(&root, agent, id)?;
    let answer = runner.wait(&root, |state| {
        if state != reported_state || reported_at.elapsed() >= PROGRESS_INTERVAL {
            reported_state = state;
            reported_at = Instant::now();
            let _ = updates.send(Update::Progress(format!("{state} after {} s", began.elapsed().as_secs())));
        }
        !is_cancelled()
    });
    let result = match answer.transpose() {
        Some(answer) => {
            let _ = updates.send(Update::Answer(Box::new(answer)));
            Ok(())
        }
        None => cancel(&root, agent, id),
    };
    runner.finish();
    result
}

fn cancel(root: &Root, agent: &AgentName, id: &OperationId) -> Result<()> {
    if with_access(root, agent, NoteFilter::Work, |access| access.cancel(id))? {
        RequestRunner::start(root, agent, id)?.finish();
    }
    Ok(())
}

fn as_result(outcome: &RunOutcome) -> CallToolResult {
    let mut result = structured(outcome);
    result.is_error = Some(outcome.state.is_trouble() || outcome.state == WorkState::Cancelled);
    result
}
