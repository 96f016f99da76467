//! From a note to an [`Intent`], or to every reason why it is not one.

use std::collections::BTreeMap;
use std::path::Path;

use mdos_ledger::event::{Effect, When};
use mdos_ledger::text::clip;
use mdos_ledger::{Digest, IntentId, WorkPath};

use super::files::globs_alone;
use super::{
    BindError, Broken, Contract, Filled, Inputs, Intent, Needs, Output, Parameters, Phrases, Repo, Timing, VaultPaths,
    blocks, fill,
};
use crate::budget::{Budget, OF_BUDGET};
use crate::built_in::{BuiltIn, Definition};
use crate::diagnostic::{Diagnostic, Fault, fault, suggest};
use crate::fields::{Fields, Keys};
use crate::glob::composed;
use crate::layout::Layout;
use crate::manifest::{Manifest, Manifests, SHELL, built_in_name, built_in_names};
use crate::models::{self, Models};
use crate::note;
use crate::overlay::Overlay;
use crate::pack::ContextSettings;
use crate::settings::Settings;
use crate::source::Source;
use crate::yaml::{Node, Value};

#[rustfmt::skip]
pub(crate) const KEYS: Keys = Keys {
    known: &[
        "mdos", "id", "when", "connector", "with", "params", "inputs", "outputs", "needs", "effect", "idempotent",
        "budget", "verify", "enabled", "env", "schedule", "timezone", "catch_up", "each", "move_to", "once_per", "stop",
        "on_failure", "on_recovery", "overdue", "record", "priority", "project", "handles", "approval", "context",
        "runs_on", "edits", "settle", "lock", "notify", "webhook", "repo",
    ],
};

const NESTED_KEYS: &[&str] =
    &["with", "params", "inputs", "edits", "outputs", "needs", "budget", "env", "stop", "context", "webhook", "repo"];

#[derive(Clone, Copy, PartialEq)]
enum Approval {
    Required,
    Result,
    None,
}

const APPROVALS: &[(&str, Approval)] =
    &[("required", Approval::Required), ("result", Approval::Result), ("none", Approval::None)];

/// What an intent may refer to.
pub struct Context<'a> {
    pub workspace: &'a Path,
    pub connectors: &'a Path,
    pub overlay: &'a Overlay,
    pub built_ins: &'static [Definition],
    pub manifests: &'a Manifests,
    pub models: &'a Models,
    /// Whether the ledger has this contract as valid, so that its schemas need not be compiled again.
    pub is_known: &'a (dyn Fn(Digest) -> bool + Sync),
    /// Whether the intent may use this file as a schema. This is checked because a fault would quote the file.
    pub may_read: &'a (dyn Fn(&WorkPath) -> bool + Sync),
}

impl<'a> Context<'a> {
    pub fn new(layout: &'a Layout, settings: &'a Settings, manifests: &'a Manifests) -> Self {
        let Layout { workspace, connectors, overlay, .. } = layout;
        Self {
            overlay,
            workspace,
            connectors,
            built_ins: layout.built_ins,
            manifests,
            models: &settings.models,
            is_known: &|_| false,
            may_read: &|_| true,
        }
    }
}

/// Reads `text` as if it were the file at `path`.
pub fn read_text(path: &WorkPath, text: &str, context: &Context<'_>) -> Result<Intent, Broken> {
    read(path, Source::decode(path.as_str(), text.as_bytes()), context)
}

pub(crate) fn read(
    path: &WorkPath,
    source: Result<Source, Diagnostic>,
    context: &Context<'_>,
) -> Result<Intent, Broken> {
    let stem = composed(path.as_ref().file_stem().and_then(|stem| stem.to_str()).unwrap_or_default());
    let broken = |id, diagnostics| Broken { id, source: path.clone(), diagnostics };
    let source = source.map_err(|diagnostic| broken(IntentId::nearest(&stem), vec![diagnostic]))?;
    let parts = note::conflict_marker(&source.text).map_or_else(|| note::split(&source.text), Err);
    let (node, body) = parts.map_err(|fault| broken(IntentId::nearest(&stem), vec![source.explain(fault)]))?;
    let node = node.unwrap_or(Node { span: 0..0, value: Value::Map(Vec::new()) }).with_json_in(NESTED_KEYS);

    let mut faults = Vec::new();
    let fields = Fields::collect(&node, &KEYS, true, &mut faults);
    if let Err(fault) = kind(fields.get("mdos").unwrap_or(&node)) {
        return Err(broken(IntentId::nearest(&stem), vec![source.explain(fault)]));
    }
    let id = match fields.get("id") {
        Some(node) => node.intent_id(),
        None => IntentId::new(&*stem).map_err(|cause| node.fault(cause, "rename the file, or give it an `id`")),
    };
    let id = id.map_err(|fault| faults.push(fault)).unwrap_or_else(|()| IntentId::nearest(&stem));
    let enabled = fields.take("enabled", &mut faults, Node::boolean).unwrap_or(true);
    let priority = fields.take("priority", &mut faults, priority).unwrap_or_default();
    let project = fields.take("project", &mut faults, Node::intent_id);
    let body_span = body..source.text.len();
    let body = blocks::read(&source, body, &mut faults);
    let mut contract = contract(&fields, body.blocks, context, &mut faults);
    let route = fields.take("connector", &mut faults, |node| route(node, fields.get("with"), &mut contract, context));
    let (manifest, built_in) = route.unwrap_or_default();
    // A connector receives the prose as input, so invalid bytes in the prose are a fault too.
    faults.extend(
        fields.invalid_bytes(&source).or_else(|| manifest.as_ref().and_then(|_| source.invalid_bytes_in(body_span))),
    );

    let mut needs = contract.needs.clone();
    manifest.iter().for_each(|manifest| needs.add(&manifest.needs));
    let place = &fields.get("needs").or(fields.get("connector")).unwrap_or(&node).span;
    let models = models::of_needs(context.models, &needs).map_err(|error| faults.push(error.at(place)));

    let behaviour = Digest::of(canonical(&contract));
    contract.text = body.prose;
    // After an earlier fault, these checks would only report its consequences.
    if faults.is_empty() {
        let anchor = fields.get("mdos").unwrap_or(&node);
        faults.extend(key_conflicts(&contract, manifest.as_ref(), built_in.is_some(), &fields, anchor, &body.run_span));
        let mismatch = built_in.as_ref().and_then(|built_in| built_in.mismatch(&contract));
        faults.extend(mismatch.map(|mismatch| mismatch.error.at(&fields.get(mismatch.key).unwrap_or(anchor).span)));
    }
    let canonical = canonical(&contract);
    let digest = Digest::of(&canonical);
    if !(context.is_known)(digest) {
        faults.extend(contract.outputs.iter().filter_map(|output| {
            let cause = format!("this is not a usable schema: {}", output.schema.as_ref()?.compile().err()?);
            Some(fault(&output.schema_span, cause, "write JSON Schema 2020-12, with references only within it"))
        }));
    }
    if !faults.is_empty() {
        return Err(broken(id, source.explain_all(faults)));
    }
    Ok(Intent {
        title: clip(body.title.as_deref().unwrap_or(id.as_str()), 200),
        id,
        source: path.clone(),
        source_digest: Digest::of(&source.text),
        enabled,
        priority,
        project,
        contract,
        canonical,
        digest,
        behaviour,
        manifest,
        built_in,
        models: models.unwrap_or_default(),
        readings: BTreeMap::new(),
        copy_of: None,
        vault: VaultPaths::default(),
        filled: Filled::default(),
    })
}

/// Compact JSON with sorted keys. RFC 8785 would round large integers, and give two contracts one digest.
pub(super) fn canonical(contract: &Contract) -> Vec<u8> {
    let mut json = serde_json::json!(contract);
    json.sort_all_objects();
    json.to_string().into_bytes()
}

fn kind(node: &Node) -> Result<(), Fault> {
    let text =
        node.text().map_err(|_| node.fault("`mdos` needs a value", "write `mdos: intent`, with a plain space"))?;
    match text.to_lowercase().as_str() {
        "intent" => Ok(()),
        "agent" => {
            Err(node.fault("this is an agent's descriptor, which counts only in the workspace", "move it there"))
        }
        "policy" => Err(node.fault("policy counts only under `policies/`", "move the file there")),
        "connector" | "mcp" => {
            Err(node.fault("a manifest counts only in the root's `connectors/`", "move the file there"))
        }
        _ => Err(node
            .fault(format!("`mdos: {text}` is unknown to this version of mdos"), suggest(text, &["intent", "agent"]))),
    }
}

fn contract(fields: &Fields<'_>, blocks: blocks::Blocks, context: &Context<'_>, faults: &mut Vec<Fault>) -> Contract {
    let mut params = fields.take("params", faults, Parameters::read).unwrap_or_default();
    let handles = fields.take("handles", faults, |node| {
        let handles = Phrases::read(node)?;
        params.adopt(&handles).map_err(|error| error.at(&node.span)).map(|()| handles)
    });
    let handles = handles.unwrap_or_default();
    let inputs = fields.take("inputs", faults, Inputs::read).unwrap_or_default();
    let usual =
        match (params.is_empty() && handles.is_empty() && fields.get("webhook").is_none(), inputs.edges.is_empty()) {
            (false, _) => When::Manual,
            (true, false) => When::Changed,
            (true, true) => When::Once,
        };
    let approval = fields.take("approval", faults, |node| node.word(APPROVALS));
    Contract {
        text: String::new(),
        timing: Timing::read(fields, usual, &params, faults),
        connector: fields
            .get("connector")
            .and_then(|node| connector_name(node, context).ok())
            .unwrap_or(SHELL)
            .to_owned(),
        with: fields.take("with", faults, with),
        params,
        handles,
        inputs,
        edits: fields.take("edits", faults, |node| globs_alone(node, "edits", "notes/*.md")).unwrap_or_default(),
        outputs: fields.take("outputs", faults, |node| Output::read_all(node, context)).unwrap_or_default(),
        repo: fields.take("repo", faults, Repo::read),
        needs: fields.take("needs", faults, Needs::read).unwrap_or_default(),
        effect: fields.take("effect", faults, |node| node.word(Effect::WORDS)),
        idempotent: fields.take("idempotent", faults, Node::boolean).unwrap_or_default(),
        budget: fields.take("budget", faults, |node| Budget::read(node, &OF_BUDGET)).unwrap_or_default(),
        needs_approval: approval == Some(Approval::Required),
        approves_result: approval == Some(Approval::Result),
        trust_exit_code: fields.take("verify", faults, |node| node.word(&[("exit-code", true)])).unwrap_or_default(),
        env: fields.take("env", faults, env).unwrap_or_default(),
        context: fields.take("context", faults, ContextSettings::read).flatten(),
        runs_on: fields.take("runs_on", faults, crate::workers::pool),
        blocks,
    }
}

/// Finds conflicts between keys that are each valid alone.
fn key_conflicts(
    contract: &Contract,
    manifest: Option<&Manifest>,
    is_built_in: bool,
    fields: &Fields<'_>,
    anchor: &Node,
    run: &std::ops::Range<usize>,
) -> Vec<Fault> {
    let mut faults = Vec::new();
    let at = |key| fields.get(key).unwrap_or(anchor);
    match (manifest, &contract.blocks.run) {
        (None, None) => {
            faults.push(anchor.fault("there is nothing to run", "add a fenced block that opens with ```sh run"))
        }
        (Some(_), Some(_)) => {
            faults.push(fault(
                run,
                format!("`{}` would not run this block", contract.connector),
                "remove it, or `connector`",
            ));
        }
        _ => {}
    }
    if manifest.is_none() && contract.with.is_some() {
        faults.push(at("with").fault("the shell connector has no settings", "use `env` for fixed variables"));
    }
    if let Some(schema) = manifest.and_then(|manifest| manifest.with.as_ref())
        && !serde_json::json!(contract.with).to_string().contains("${")
        && let Err(cause) =
            schema.compile().and_then(|schema| schema.check(&contract.with.clone().unwrap_or_default().into()))
    {
        let fix = format!("see `with` in connectors/{}.md", contract.connector);
        faults.push(at("with").fault(format!("`with` does not suit `{}`: {cause}", contract.connector), fix));
    }
    let changes_files = !contract.outputs.is_empty() || !contract.edits.is_empty() || contract.repo.is_some();
    if !changes_files && contract.blocks.verify.is_none() && !contract.trust_exit_code {
        let fix = "declare `outputs` or `edits`, add a `verify` block, or say `verify: exit-code`";
        faults.push(anchor.fault("mdos would have no way to check that this job worked", fix));
    }
    for (key, text) in contract.templates() {
        let is_built_in_with = key == "with" && (is_built_in || contract.connector == SHELL);
        faults.extend(fill::check(&text, contract, is_built_in_with).err().map(|error| error.at(&at(key).span)));
    }
    let is_inside = |path: &&String| !path.starts_with(['/', '~']);
    if let Some(path) = contract.needs.read.iter().find(is_inside).filter(|_| contract.runs_on.is_some()) {
        faults.push(
            at("needs").fault(format!("a worker has no workspace to read `{path}` in"), "make it one of the `inputs`"),
        );
    }
    if contract.runs_on.is_some() && !contract.edits.is_empty() {
        faults.push(at("edits").fault("a job on a worker cannot have `edits`", "use `outputs`, or remove `runs_on`"));
    }
    if contract.repo.is_some() && contract.runs_on.is_some() {
        faults.push(at("repo").fault("a job on a worker cannot have a `repo`", "remove `runs_on`"));
    }
    if contract.repo.is_some() && !contract.edits.is_empty() {
        faults.push(at("repo").fault("a job cannot have both `repo` and `edits`", "write its notes as `outputs`"));
    }
    if contract.approves_result && !changes_files && contract.timing.when != When::Each {
        let fix = "use `approval: required`, which asks before the job runs";
        faults.push(at("approval").fault("it changes no file, so it has no result to approve", fix));
    }
    let is_edited = |output: &&Output| contract.edits.include.iter().any(|glob| glob.as_str() == output.path.as_str());
    if let Some(output) = contract.outputs.iter().find(is_edited) {
        faults.push(at("edits").fault(format!("`{}` is one of its `outputs` too", output.path), "keep one of the two"));
    }
    if contract.timing.record_changes && contract.runs_on.is_some() {
        faults.push(at("record").fault("every run on a worker is recorded", "remove `record: changes`"));
    }
    let is_input = |output: &&Output| contract.inputs.include.iter().any(|glob| glob.as_str() == output.path.as_str());
    if let Some(output) = contract.outputs.iter().filter(|output| output.append.is_some()).find(is_input) {
        let cause = format!("`{}` cannot be an input too: in the stage it holds only the text to append", output.path);
        faults.push(
            at("inputs")
                .fault(cause, "keep what the job must remember in another file, which is both an input and an output"),
        );
    }
    if contract.timing.when != When::Manual
        && let Err(BindError::Missing { name, .. }) = contract.params.bind(&BTreeMap::new())
    {
        let cause = format!("the parameter `{name}` is missing");
        faults.push(at("when").fault(
            format!("this intent runs by itself, with nobody to pass parameters, so {cause}"),
            "give it a `default`, or use `when: manual`",
        ));
    }
    faults
}

fn priority(node: &Node) -> Result<i32, Fault> {
    let words = [("highest", 2), ("high", 1), ("normal", 0), ("low", -1), ("lowest", -2)];
    node.text()?.parse().or_else(|_| node.word(&words))
}

fn connector_name<'a>(node: &'a Node, context: &Context<'_>) -> Result<&'a str, Fault> {
    node.text().map(|name| built_in_name(context.built_ins, name).unwrap_or(name))
}

/// The manifest of the connector that `node` names, and its `with` if it is built in.
fn route(
    node: &Node,
    with: Option<&Node>,
    contract: &mut Contract,
    context: &Context<'_>,
) -> Result<ConnectorParts, Fault> {
    let name = connector_name(node, context)?;
    if let Some(definition) = context.built_ins.iter().find(|definition| definition.name == name) {
        let empty = Node { span: node.span.clone(), value: Value::Map(Vec::new()) };
        let with = with.unwrap_or(&empty);
        let mut built_in = (definition.read)(with, context)?;
        contract.inputs.include.extend(built_in.inputs());
        let manifest = built_in.full_manifest(&contract.needs).map_err(|cause| with.fault(cause, "correct that"))?;
        return Ok((Some(manifest), Some(built_in)));
    }
    match context.manifests.get(name) {
        _ if name == SHELL => Ok((None, None)),
        Some(Ok(Manifest { server: Some(_), .. })) => Err(node.fault(
            format!("`{name}` is an MCP server"),
            format!("write `connector: mcp`, and `with: {{server: {name}, tool: TOOL}}`"),
        )),
        Some(Ok(manifest)) => Ok((Some(manifest.clone()), None)),
        Some(Err(_)) => {
            Err(node.fault(format!("the manifest of `{name}` is broken"), format!("correct connectors/{name}.md")))
        }
        None => {
            let mut names: Vec<_> = built_in_names(context.built_ins).collect();
            names.extend(context.manifests.keys().map(String::as_str));
            Err(node.fault(format!("unknown connector `{name}`"), suggest(name, &names)))
        }
    }
}

fn with(node: &Node) -> Result<serde_json::Map<String, serde_json::Value>, Fault> {
    Ok(node.pairs()?.iter().map(|(key, value)| (key.name.clone(), value.to_json())).collect())
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn env(node: &Node) -> Result<BTreeMap<String, String>, Fault> {
    let variable = |(key, value): &(crate::yaml::Key, Node)| match key.name.as_str() {
        name if !is_variable_name(name) => {
            Err(fault(&key.span, "this cannot name a variable", "use letters, digits and `_`"))
        }
        name if name.starts_with("MDOS_") || matches!(name, "HOME" | "TMPDIR") => {
            Err(fault(&key.span, format!("mdos sets `{name}` itself"), "choose another name"))
        }
        // The YAML parser reports a missing value as `~` with an empty span.
        name if value.span.is_empty() => Ok((name.to_owned(), String::new())),
        name => Ok((name.to_owned(), value.verbatim()?.to_owned())),
    };
    node.pairs()?.iter().map(variable).collect()
}

/// The manifest of a connector, and its settings if it is built in. The shell has neither.
type ConnectorParts = (Option<Manifest>, Option<Box<dyn BuiltIn>>);
