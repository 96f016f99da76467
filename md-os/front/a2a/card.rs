//! The agent card. Its skills are the intents that the agent may run.

use mdos_connectors::built_in::Tool;
use mdos_ledger::IntentId;
use serde_json::{Value as Json, json};

use super::{Server, rpc};

pub const PATH: &str = "/.well-known/agent-card.json";
const DESCRIPTION: &str = "Runs jobs that are gated by policy, verified and recorded. To run a skill, send the data part \
    {\"intent\": ID, \"params\": {…}}, or the text `ID name=value`. Only a person approves.";

/// `base` is the address by which the client has reached the server.
pub fn card(server: &Server, base: &str, has_token: bool) -> anyhow::Result<Json> {
    let runnable = match server.with_access(|access| Ok(access.runnable())) {
        // The reason could name files, so a client without the token only learns that there are no skills.
        Err(_) if !has_token => Vec::new(),
        runnable => runnable?,
    };
    let skills: Vec<_> = runnable.iter().map(|(id, tool)| skill(id, has_token.then_some(tool))).collect();
    Ok(json!({
        "name": server.agent,
        "description": DESCRIPTION,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{"url": format!("{base}/"), "protocolBinding": "JSONRPC", "protocolVersion": rpc::VERSION}],
        "capabilities": {"streaming": true, "pushNotifications": false, "extendedAgentCard": true},
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"token": {"list": []}}}],
        "defaultInputModes": ["application/json", "text/plain"],
        "defaultOutputModes": ["text/plain", "application/octet-stream"],
        "skills": skills,
    }))
}

/// An intent's prose and parameters come from the workspace, so they are only for a client with the token.
fn skill(id: &IntentId, details: Option<&Tool>) -> Json {
    let description = match details {
        Some(Tool { description, schema, .. }) if schema["properties"] != json!({}) => {
            format!("{description}\n\nIts `params`, as a JSON Schema: {schema}")
        }
        Some(Tool { description, .. }) => description.clone(),
        None => format!("Runs `{id}`."),
    };
    let example = json!({"intent": id}).to_string();
    json!({"id": id, "name": id, "description": description, "tags": ["intent"], "examples": [example]})
}
