//! The methods. None of them can approve, or change policy.

use std::sync::Arc;

use jiff::Timestamp;
use mdos_ledger::{Digest, OperationId};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::message::Message;
use super::rpc::RpcError;
use super::task::{self, STATES, TaskRenderer};
use super::{Server, card};
use crate::app::agent::{AgentAccess, BadRequest, RunRequest, Task, TaskFilter, TaskStage};

const USUAL_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 100;

/// One call by a client that has the token.
pub struct Call {
    pub server: Arc<Server>,
    /// The address by which the client has reached the server.
    pub base: String,
}

pub enum Answer {
    Now(Json),
    /// The result of `SendMessage`, once the task has ended or waits for a person.
    WhenSettled(OperationId),
    /// The result of `CancelTask`, once the cancellation has taken effect.
    WhenCancelled(OperationId),
    Events(OperationId),
}

#[derive(Deserialize)]
struct SendParams {
    message: Message,
    #[serde(default)]
    configuration: SendConfiguration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SendConfiguration {
    return_immediately: bool,
    task_push_notification_config: Option<Json>,
}

#[derive(Deserialize)]
struct TaskParams {
    id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListParams {
    context_id: String,
    status: Option<String>,
    page_size: Option<usize>,
    page_token: String,
    status_timestamp_after: Option<Timestamp>,
    include_artifacts: bool,
}

fn read<T: DeserializeOwned>(params: Json) -> Result<T, RpcError> {
    serde_json::from_value(if params.is_null() { json!({}) } else { params }).map_err(RpcError::invalid)
}

fn find(access: &AgentAccess<'_>, id: &str) -> Result<Task, RpcError> {
    let id = OperationId::new(id).map_err(|_| RpcError::TaskNotFound)?;
    access.task(&id)?.ok_or(RpcError::TaskNotFound)
}

impl Call {
    pub fn answer(&self, method: &str, params: Json) -> Result<Answer, RpcError> {
        match method {
            "SendMessage" => {
                let params: SendParams = read(params)?;
                let id = self.send(&params)?;
                match params.configuration.return_immediately {
                    true => Ok(Answer::Now(json!({"task": self.get(id.as_str())?.1}))),
                    false => Ok(Answer::WhenSettled(id)),
                }
            }
            "SendStreamingMessage" => self.send(&read(params)?).map(Answer::Events),
            "GetTask" => self.get(&read::<TaskParams>(params)?.id).map(|(_, task)| Answer::Now(task)),
            "ListTasks" => self.list(read(params)?).map(Answer::Now),
            "CancelTask" => self.cancel(&read::<TaskParams>(params)?.id).map(Answer::WhenCancelled),
            "SubscribeToTask" => self.open_task(&read::<TaskParams>(params)?.id).map(|task| Answer::Events(task.id)),
            "GetExtendedAgentCard" => Ok(Answer::Now(card::card(&self.server, &self.base, true)?)),
            "CreateTaskPushNotificationConfig"
            | "GetTaskPushNotificationConfig"
            | "ListTaskPushNotificationConfigs"
            | "DeleteTaskPushNotificationConfig" => Err(RpcError::PushNotSupported),
            _ => Err(RpcError::MethodNotFound),
        }
    }

    fn with_access<T>(&self, work: impl FnOnce(&AgentAccess<'_>) -> Result<T, RpcError>) -> Result<T, RpcError> {
        self.server.with_access(|access| Ok(work(access)))?
    }

    /// The task as it is now, and its JSON.
    pub fn get(&self, id: &str) -> Result<(Task, Json), RpcError> {
        self.with_access(|access| {
            let task = find(access, id)?;
            let json = TaskRenderer::new(access, &self.base).with_artifacts(&task);
            Ok((task, json))
        })
    }

    fn open_task(&self, id: &str) -> Result<Task, RpcError> {
        let task = self.with_access(|access| find(access, id))?;
        if task.stage.is_final() { Err(RpcError::TaskEnded) } else { Ok(task) }
    }

    fn send(&self, SendParams { message, configuration }: &SendParams) -> Result<OperationId, RpcError> {
        message.check_ids()?;
        if configuration.task_push_notification_config.is_some() {
            return Err(RpcError::PushNotSupported);
        } else if !message.task_id.is_empty() {
            // A job takes no further input, so a message about its task only asks how it stands.
            let task = self.open_task(&message.task_id)?;
            return match message.context_id.is_empty() || message.context_id == task.context_id {
                true => Ok(task.id),
                false => Err(RpcError::invalid("the task has another `contextId`")),
            };
        }
        let (intent, arguments) = message.call()?;
        let operation = OperationId::from(Digest::of_json(&("a2a", &self.server.agent, &message.message_id)));
        let context_id = if message.context_id.is_empty() { operation.as_str() } else { &message.context_id };
        let request = RunRequest { context_id: Some(context_id.to_owned()), operation, intent, arguments };
        self.with_access(|access| match access.request_run(&request)? {
            Ok(_) => Ok(()),
            Err(BadRequest::KeyReused) => Err(RpcError::invalid("that `messageId` was used for another request")),
            Err(BadRequest::Call(error)) => Err(RpcError::invalid(error)),
        })?;
        self.server.start_cycle_if_needed(&self.server.root()?)?;
        Ok(request.operation)
    }

    fn cancel(&self, id: &str) -> Result<OperationId, RpcError> {
        let id = self.with_access(|access| {
            let task = find(access, id)?;
            let is_cancelled = task.stage == TaskStage::Cancelled || access.cancel(&task.id)?;
            is_cancelled.then_some(task.id).ok_or(RpcError::TaskNotCancelable)
        })?;
        self.server.start_cycle_if_needed(&self.server.root()?)?;
        Ok(id)
    }

    fn list(&self, params: ListParams) -> Result<Json, RpcError> {
        let limit = params.page_size.unwrap_or(USUAL_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&limit) {
            return Err(RpcError::invalid(format!("`pageSize` is from 1 to {MAX_PAGE_SIZE}")));
        }
        let stage_of = |status: String| {
            let found = STATES.iter().find(|(_, name)| *name == status);
            found.map(|(stage, _)| *stage).ok_or_else(|| RpcError::invalid("`status` is not a state of a task"))
        };
        let after = Some(params.page_token).filter(|token| !token.is_empty()).map(|token| token.parse());
        let filter = TaskFilter {
            context_id: Some(params.context_id).filter(|id| !id.is_empty()),
            stage: params.status.filter(|status| status != "TASK_STATE_UNSPECIFIED").map(stage_of).transpose()?,
            updated_since: params.status_timestamp_after,
            after: after.transpose().map_err(|_| RpcError::invalid("`pageToken` is not from this server"))?,
            limit,
        };
        self.with_access(|access| {
            let page = access.tasks(&filter)?;
            let mut renderer = TaskRenderer::new(access, &self.base);
            let render = |task| {
                if params.include_artifacts { renderer.with_artifacts(task) } else { task::without_artifacts(task) }
            };
            let tasks: Vec<_> = page.tasks.iter().map(render).collect();
            let next = page.next.map(|next| next.to_string()).unwrap_or_default();
            Ok(json!({"tasks": tasks, "nextPageToken": next, "pageSize": limit, "totalSize": page.total}))
        })
    }
}
