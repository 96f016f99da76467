//! A task in the JSON of A2A.

use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mdos_ledger::event::Artifact;
use mdos_workspace::built_in::percent_encoded;
use mdos_workspace::document::media_type;
use serde_json::{Value as Json, json};

use crate::app::agent::{AgentAccess, Task, TaskStage};
use crate::app::stored::StoredText;

/// How many bytes of artifacts one answer holds. The other artifacts are given by their addresses.
const MAX_INLINE_BYTES: u64 = 4 << 20;

pub const STATES: [(TaskStage, &str); 8] = [
    (TaskStage::Queued, "TASK_STATE_SUBMITTED"),
    (TaskStage::Working, "TASK_STATE_WORKING"),
    (TaskStage::AwaitingApproval, "TASK_STATE_AUTH_REQUIRED"),
    (TaskStage::AwaitingResolution, "TASK_STATE_INPUT_REQUIRED"),
    (TaskStage::Succeeded, "TASK_STATE_COMPLETED"),
    (TaskStage::Failed, "TASK_STATE_FAILED"),
    (TaskStage::Refused, "TASK_STATE_REJECTED"),
    (TaskStage::Cancelled, "TASK_STATE_CANCELED"),
];

/// Renders the tasks of one answer.
pub struct TaskRenderer<'a> {
    access: &'a AgentAccess<'a>,
    /// The address by which the client has reached the server.
    base: &'a str,
    room: u64,
}

impl<'a> TaskRenderer<'a> {
    pub fn new(access: &'a AgentAccess<'a>, base: &'a str) -> Self {
        Self { access, base, room: MAX_INLINE_BYTES }
    }

    pub fn with_artifacts(&mut self, task: &Task) -> Json {
        let mut json = without_artifacts(task);
        json["artifacts"] = task.artifacts.iter().map(|made| self.artifact(task, made)).collect();
        json
    }

    fn artifact(&mut self, task: &Task, made: &Artifact) -> Json {
        let path = Path::new(made.path.as_str());
        let mut kind = media_type(&path.extension().unwrap_or_default().to_string_lossy().to_lowercase());
        let mut part = match self.read(task, made) {
            Some(bytes) => match StoredText::of(bytes.clone()) {
                StoredText::Text(text) => {
                    kind = if kind == media_type("") { media_type("txt") } else { kind };
                    json!({"text": text})
                }
                _ => json!({"raw": STANDARD.encode(bytes)}),
            },
            None => {
                let url = format!("{}/artifacts/{}?path={}", self.base, task.id, percent_encoded(made.path.as_str()));
                json!({"url": url})
            }
        };
        part["filename"] = json!(path.file_name().unwrap_or_default().to_string_lossy());
        part["mediaType"] = json!(kind.split(';').next());
        let metadata = json!({"sha256": made.sha256, "bytes": made.bytes, "basis": made.basis});
        json!({"artifactId": made.path, "name": made.path, "parts": [part], "metadata": metadata})
    }

    /// `None` if the bytes do not fit, or are no longer kept. In that case their address says why.
    fn read(&mut self, task: &Task, made: &Artifact) -> Option<Vec<u8>> {
        self.room = self.room.checked_sub(made.bytes)?;
        let mut bytes = Vec::new();
        self.access.open_artifact(task, made.path.as_str()).ok()?.read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }
}

pub fn without_artifacts(task: &Task) -> Json {
    let Task { id, context_id, intent, state, reason, .. } = task;
    let advice = match task.stage {
        TaskStage::AwaitingApproval => format!(". Only a person can approve it, with `mdos approve {id}`"),
        TaskStage::AwaitingResolution => {
            format!(". Only a person can say whether it happened, with `mdos resolve {id}`")
        }
        _ => String::new(),
    };
    let message = json!({
        "messageId": format!("{id}-{state}-{}", task.updated.as_millisecond()),
        "taskId": id,
        "contextId": context_id,
        "role": "ROLE_AGENT",
        "parts": [{"text": format!("{state}: {}{advice}", reason.text)}],
    });
    let name = STATES.iter().find(|(stage, _)| *stage == task.stage).map(|(_, name)| name);
    json!({
        "id": id,
        "contextId": context_id,
        "status": {"state": name, "message": message, "timestamp": task.updated.to_string()},
        "metadata": {"intent": intent, "state": state, "code": reason.code},
    })
}
