//! A request for approval, as a person reads it. All of it comes from objects that the digest covers.

use std::time::Duration;

use anyhow::{Context, Result};
use mdos_decide::gate::{ApprovalRequest, describe_ask};
use mdos_ledger::event::{Terms, ToolSeen};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::{Pin, State};
use mdos_ledger::text::{count, escape_invisible};
use mdos_ledger::{Digest, IntentId};
use serde::Serialize;
use serde_json::{Map, Value};
use similar::{ChangeTag, TextDiff};

use super::spelling::as_written;
use crate::app::stored::{self, StoredText};
use crate::root::Root;

#[derive(Serialize)]
pub struct RequestView {
    pub digest: Digest,
    pub request: ApprovalRequest,
    /// Kept as raw JSON, because the contract is only displayed.
    contract: Map<String, Value>,
    /// The lines that differ from the last approved request, prefixed with `-` or `+`. `None` without an earlier
    /// approval.
    changes: Option<Vec<String>>,
    /// For a result: what it would change in the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<Vec<String>>,
    /// The body of the webhook that called the intent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    body: Vec<String>,
}

/// A title and its lines.
pub type Section = (String, Vec<String>);

const RESULT_DIFF: &str = "What it would change";
const REQUEST_DIFF: &str = "Changed since the last approval";
const TOOL_DIFF: &str = "Its tool, from the pinned to the offered";

/// Whether the lines of the section with this title begin with `+` and `-` as those of a diff do.
pub fn is_diff(title: &str) -> bool {
    [RESULT_DIFF, REQUEST_DIFF, TOOL_DIFF].contains(&title)
}

/// The prose, each block, and the other keys.
pub fn contract_sections(mut keys: Map<String, Value>) -> Vec<Section> {
    let lines =
        |text: &Value| text.as_str().unwrap_or_default().split_terminator('\n').map(str::to_owned).collect::<Vec<_>>();
    let mut sections = Vec::from_iter(keys.remove("text").map(|text| ("Prose".to_owned(), lines(&text))));
    for (role, block) in
        ["check", "run", "verify", "reconcile"].into_iter().filter_map(|role| Some((role, keys.remove(role)?)))
    {
        let language = escape_invisible(block["language"].as_str().unwrap_or_default());
        sections.push((format!("The {role} block, in {language}"), lines(&block["code"])));
    }
    sections.push(("Contract".to_owned(), keys.iter().map(|(key, value)| as_written(key, value)).collect()));
    sections.retain(|(_, lines)| !lines.is_empty());
    sections
}

impl RequestView {
    pub fn load(root: &Root, state: &State, intent: &IntentId, terms: &Terms) -> Result<Self> {
        let objects = Objects::of(&root.layout.ledger);
        let read = |digest: Digest| -> Result<Self> {
            let object = |digest| objects.read(digest).context("cannot read the object that holds the request");
            let request: ApprovalRequest = serde_json::from_slice(&object(digest)?)?;
            Ok(Self {
                digest,
                contract: serde_json::from_slice(&object(request.scope.contract)?)?,
                body: request.delivery.as_ref().map(|delivery| body_lines(root, delivery.body)).unwrap_or_default(),
                request,
                changes: None,
                diff: None,
            })
        };
        let mut view = read(terms.digest)?;
        anyhow::ensure!(view.request.terms() == *terms, "the ledger's entry does not match the request that it names");
        if let Some(result) = &view.request.result {
            return Ok(Self { diff: Some(super::diff::of_result(root, result)), ..view });
        }
        let last = state.intents.get(intent).and_then(|record| record.approvals.last);
        view.changes =
            last.map(|last| read(last).map_or_else(|error| vec![format!("{error}")], |last| view.changes_since(&last)));
        Ok(view)
    }

    fn sections(&self) -> Vec<Section> {
        let ApprovalRequest { scope, inputs, input_count, .. } = &self.request;
        let mut sections = contract_sections(self.contract.clone());
        let connector = scope.connector.iter().flat_map(|connector| {
            let files = connector.files.iter().map(|(word, digest)| format!("{} {word}", digest.short()));
            let command = (!connector.command.is_empty()).then(|| format!("command: {:?}", connector.command));
            command.into_iter().chain([format!("{} its manifest", connector.manifest.short())]).chain(files)
        });
        let mut files: Vec<_> = inputs
            .iter()
            .chain(&self.request.accepts)
            .map(|file| format!("{} {}", file.sha256.short(), file.path))
            .collect();
        let rest = input_count.saturating_sub(inputs.len());
        files.extend(
            (rest > 0).then(|| {
                format!("{} all of them, with {}", self.request.input_digest.short(), count(rest, "other file"))
            }),
        );
        let caller = self.request.item.iter().map(|item| format!("a checkbox in {}", item.note));
        let caller = caller.chain(self.request.agent.iter().map(|agent| format!("the agent {agent}")));
        let caller = caller.chain(self.request.delivery.iter().map(|delivery| {
            let about: Vec<_> = delivery.event.iter().chain(&delivery.id).map(String::as_str).collect();
            format!("the webhook {}", about.join(", ")).trim_end().to_owned()
        }));
        files.extend(self.request.memory_sha256.map(|digest| format!("{} the memory", digest.short())));
        if let Some(pack) = &self.request.context {
            files.push(format!("{} its context, from:", pack.sha256.short()));
            files.extend(pack.parts.iter().map(|part| format!("  {part} ({})", part.basis)));
        }
        let granted = Some(self.request.granted.list()).filter(|list| !list.is_empty());
        let others = [
            ("Connector", connector.collect()),
            (
                "Called by",
                caller.chain(self.request.facts.iter().map(|facts| serde_json::json!(facts).to_string())).collect(),
            ),
            (
                "Parameters",
                scope.params.iter().map(|(name, value)| format!("{name} = {}", serde_json::json!(value))).collect(),
            ),
            ("The webhook's body", self.body.clone()),
            ("Inputs", files),
            (TOOL_DIFF, self.request.tool.iter().flat_map(tool_changes).collect()),
            ("Grants", granted.unwrap_or_else(|| vec!["nothing beyond its stage".to_owned()])),
            ("Why it asks", self.request.asks.iter().map(|key| describe_ask(key)).collect()),
        ];
        sections.extend(others.map(|(title, lines)| (title.to_owned(), lines)));
        sections.retain(|(_, lines)| !lines.is_empty());
        sections
    }

    fn changes_since(&self, last: &Self) -> Vec<String> {
        let flat = |view: &Self| {
            let sections = view.sections().into_iter();
            sections
                .flat_map(|(title, lines)| {
                    lines.into_iter().map(move |line| format!("{title}: {}\n", escape_invisible(&line)))
                })
                .collect::<String>()
        };
        let old = flat(last);
        let new = flat(self);
        let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
        let changed = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
        let mut changes: Vec<_> =
            changed.map(|change| format!("{} {}", change.tag(), change.value().trim_end_matches('\n'))).collect();
        changes.extend(
            (changes.is_empty() && last.digest != self.digest)
                .then(|| "the file or the checkbox that it is for".to_owned()),
        );
        changes
    }

    /// The request's sections, plus one that lists the changes since the last approval.
    pub fn all_sections(&self) -> Vec<Section> {
        let mut sections = self.sections();
        if let Some(diff) = &self.diff {
            // The job has run, so its contract and its grants are no longer in question.
            sections.retain(|(title, _)| matches!(title.as_str(), "Called by" | "Parameters" | "Why it asks"));
            sections.insert(0, (RESULT_DIFF.to_owned(), diff.clone()));
        }
        let changes =
            self.changes.clone().map(|changes| if changes.is_empty() { vec!["nothing".to_owned()] } else { changes });
        let at = sections.len().saturating_sub(2);
        sections.splice(at..at, changes.map(|changes| (REQUEST_DIFF.to_owned(), changes)));
        sections
    }
}

fn body_lines(root: &Root, body: Digest) -> Vec<String> {
    const MAX_SHOWN_BYTES: u64 = 64 << 10;
    match stored::text(root, body, MAX_SHOWN_BYTES) {
        Ok(StoredText::Text(text)) => text.lines().map(str::to_owned).collect(),
        _ => vec![format!(
            "(not shown, since it is long, not text or gone; it is {})",
            Objects::of(&root.layout.ledger).name(body)
        )],
    }
}

/// A full diff from the pinned tool definition to the one that the server offers.
fn tool_changes(Pin { pinned, offered }: &Pin) -> Vec<String> {
    let spread = |seen: &ToolSeen| match serde_json::from_str::<Value>(&seen.definition) {
        Ok(json) => format!("{json:#}\n"),
        Err(_) => format!("{}\n(too long to be shown whole)\n", seen.definition),
    };
    let old = spread(pinned);
    let new = offered.as_ref().map(spread).unwrap_or_default();
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
    diff.iter_all_changes()
        .map(|change| format!("{} {}", change.tag(), change.value().trim_end_matches('\n')))
        .collect()
}
