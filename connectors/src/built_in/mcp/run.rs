//! `connector: mcp`: finds one tool, checks its definition against its pin, calls it, and writes its result.

use super::{MAX_MESSAGE_BYTES, Mcp};
use mdos_ledger::Digest;
use mdos_ledger::event::ToolSeen;
use mdos_ledger::text::clip;
use mdos_workspace::server::Transport;
use mdos_workspace::{document, nearest};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::session::{Link, Session};

use crate::built_in::task::{Work, locate, read, write};
use crate::built_in::{Ended, Findings};
use crate::failure::{Failure, Retry, SideEffect};
use crate::web::Risk;

const MAX_PAGES: usize = 1000;
/// How much of a tool's definition is kept for a person to read. The digest covers all of it.
const MAX_SHOWN_BYTES: usize = 32 << 10;
/// The members of a tool's definition that the pin covers: those that a caller or a model relies on.
const PINNED: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Tool>,
    next_cursor: Option<String>,
}

#[derive(Deserialize, serde::Serialize)]
struct Tool {
    name: String,
    #[serde(flatten)]
    definition: Map<String, Json>,
}

pub(super) fn run(with: &Mcp, work: &Work, findings: &mut Findings) -> Ended {
    let arguments = arguments(with, work)?;
    let link: Box<dyn Link> = match &with.reach {
        Transport::Stdio { env } => Box::new(super::stdio::Server::start(env, with.timeout, work)?),
        Transport::Http { url, headers } => Box::new(super::remote::Server::new(url, headers, with, work)?),
    };
    let harmless = |failure: Failure| failure.with(SideEffect::None);
    let mut session = Session::open(link).map_err(harmless)?;
    let tools = tools(&mut session).map_err(harmless)?;
    let output = work.task.outputs.first();
    let Some(name) = &with.tool else {
        let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
        output.map(|output| write(&output.path, format!("{:#}\n", json!(tools)))).transpose()?;
        return Ok(Some(format!("`{}` has the tools {}", with.server, names.join(", "))));
    };
    let tool = tools.iter().find(|tool| tool.name == *name).ok_or_else(|| unknown(with, name, &tools))?;
    let seen = findings.tool.insert(seen(with, tool, &work.task.pins));
    if !work.task.pins.is_empty() && !work.task.pins.contains(&seen.sha256) {
        return Err(Failure::permanent("the tool has changed since it was pinned"));
    }
    if work.task.allowed.calls == Some(0) {
        return Err(Failure::permanent("`budget.calls` allows no call"));
    }
    let held = || output.and_then(|output| Digest::of_file(output.path.as_ref()).ok());
    let before = held();
    let risk = if work.task.is_repeatable { Risk::Idempotent } else { Risk::Once };
    let result: super::content::Outcome =
        session.call(name, arguments, tool.definition.get("inputSchema"), risk, &work.task.idempotency_key)?;
    result.check_schema(name, tool.definition.get("outputSchema"))?;
    // If the tool wrote the output file itself, its result is only a confirmation and must not overwrite the file.
    super::content::deliver(name, result, output.filter(|_| held() == before))
}

fn arguments(with: &Mcp, work: &Work) -> Result<Map<String, Json>, Failure> {
    let mut arguments = Map::new();
    if let Some(file) = &with.file {
        let path = locate(file)?;
        let name = path.display().to_string();
        let text = document::text(&read(&path, MAX_MESSAGE_BYTES)?);
        match document::parse(&name, &text.unwrap_or_default()).map_err(Failure::permanent)?.0 {
            Json::Object(all) => arguments = all,
            _ => return Err(Failure::permanent(format!("`{name}` is not a JSON or YAML file with one object"))),
        }
    }
    arguments.extend(with.arguments.json(&work.secrets).as_object().cloned().unwrap_or_default());
    Ok(arguments)
}

fn tools(session: &mut Session) -> Result<Vec<Tool>, Failure> {
    let mut all = Vec::<Tool>::new();
    let mut cursor = None::<String>;
    let mut bytes = 0;
    for _ in 0..MAX_PAGES {
        let page = session.ask("tools/list", cursor.as_ref().map_or(json!({}), |cursor| json!({"cursor": cursor})));
        // An empty cursor is a cursor like any other. But some servers mean the end by it, and refuse it or start again.
        let starts_again =
            |page: &Page| page.tools.first().map(|tool| &tool.name) == all.first().map(|tool| &tool.name);
        let is_empty_cursor = cursor.as_deref() == Some("");
        if is_empty_cursor && page.as_ref().map_or_else(|failure| failure.retry == Retry::Useless, starts_again) {
            return Ok(all);
        }
        let Page { tools, next_cursor } = page?;
        let is_past_end = is_empty_cursor && tools.is_empty() && next_cursor == cursor;
        bytes += json!(tools).to_string().len() as u64;
        all.extend(tools);
        cursor = next_cursor;
        if cursor.is_none() || is_past_end {
            return Ok(all);
        } else if bytes > MAX_MESSAGE_BYTES {
            break;
        }
    }
    Err(Failure::permanent(format!("the server's list of tools goes on past {MAX_PAGES} pages or 32 MiB")))
}

fn unknown(with: &Mcp, name: &str, tools: &[Tool]) -> Failure {
    let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
    let fix = nearest(name, names.iter().copied())
        .map_or_else(|| format!("it has: {}", names.join(", ")), |near| format!("did you mean `{near}`?"));
    Failure::permanent(format!("`{}` has no tool `{name}`; {fix}", with.server))
}

fn seen(with: &Mcp, tool: &Tool, pins: &[Digest]) -> ToolSeen {
    let pinned = tool.definition.iter().filter(|(key, _)| PINNED.contains(&key.as_str()));
    let mut definition: Json = pinned.map(|(key, value)| (key.clone(), value.clone())).collect();
    definition.sort_all_objects();
    // A pin of the first release is of the lists in the server's order.
    if !pins.contains(&Digest::of_json(&definition)) {
        definition = ToolSeen::canonical(definition);
    }
    ToolSeen {
        server: with.server.clone(),
        tool: tool.name.clone(),
        sha256: Digest::of_json(&definition),
        definition: clip(&definition.to_string(), MAX_SHOWN_BYTES),
    }
}
