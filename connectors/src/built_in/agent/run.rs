//! `connector: agent`: runs an agent's own program in the stage. Its report is kept, but is not evidence of success.

use std::fs::{self, File};
use std::process::Stdio;

use super::Agent;
use mdos_workspace::labelled::{Part, labelled};

use super::account::AgentReport;

use crate::built_in::child::OutputReader;
use crate::built_in::task::{Work, unstarted, with_newline, write};
use crate::built_in::{Ended, Findings, prompt};
use crate::failure::{Failure, SideEffect};
use crate::{last_error_line, protocol};

/// How many inputs the prompt names. The agent can list the rest itself.
const MAX_NAMED_INPUTS: usize = 200;

pub(super) fn run(with: &Agent, work: &Work, findings: &mut Findings) -> Ended {
    // An agent that cannot be started has cost nothing.
    findings.usage = protocol::no_usage();
    // The prompt is a file, not a pipe, so that mdos does not block if the agent never reads it.
    let prompt_file = std::env::temp_dir().join("prompt.md");
    let persona = prompt::system_prompt(work, None)?.map(|text| text + "\n\n").unwrap_or_default();
    fs::write(&prompt_file, persona + &prompt(with, work))?;
    let mut command = work.command(work.task.env.get("PATH"))?;
    with.preset.map(|preset| super::presets::configure(&mut command, preset, with, work)).transpose()?;
    command.args(&with.args).envs(&work.task.env).stdin(File::open(prompt_file)?);
    let started = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|error| unstarted(&command, error))?;
    findings.usage.clear();
    let stdout = OutputReader::relay(child.stdout.take());
    let stderr = OutputReader::relay(child.stderr.take());
    let status = child.wait().map_err(Failure::lost)?;

    let printed = stdout.text();
    let complained = stderr.text();
    let AgentReport { reply, error, usage } = super::account::read(with.preset, &printed, &complained, &work.secrets);
    let last_error_line =
        last_error_line(&complained).or(last_error_line(&printed)).map(|line| format!(": {line}")).unwrap_or_default();
    findings.is_usage_partial = usage.is_empty() || status.code().is_none();
    findings.usage = usage;
    // A preset reports only on the calls that the gateway has counted, and by prices of its own.
    if with.preset.is_some() && !work.task.models.is_empty() {
        let is_priced = work.task.models.iter().all(|(_, model)| model.price.is_some());
        findings.usage.retain(|name, _| name == "cost" && !is_priced);
    }
    let name = with.preset.map_or("the agent".to_owned(), |preset| format!("`{preset}`"));
    match (status.code(), error) {
        (None, _) => Err(Failure::lost(format!("{name} was killed ({status}){last_error_line}"))),
        (_, Some(error)) => {
            Err(Failure::transient(format!("{name} says that it failed: {error}")).with(SideEffect::Partial))
        }
        (Some(0), None) => {
            // If the agent said nothing, no reply file is written, and read-back reports the output as missing.
            if let Some((path, reply)) = with.reply.as_ref().zip(reply.clone()) {
                write(path, with_newline(reply)).map_err(|error| Failure::from(error).with(SideEffect::Partial))?;
            }
            Ok(reply.filter(|_| with.reply.is_none()))
        }
        (Some(code), None) => {
            Err(Failure::transient(format!("{name} exited with {code}{last_error_line}")).with(SideEffect::Partial))
        }
    }
}

fn prompt(with: &Agent, work: &Work) -> String {
    let task = &work.task;
    let mut parts = prompt::values(work);
    let mut names: String =
        task.inputs.iter().take(MAX_NAMED_INPUTS).map(|input| format!("{} ({})\n", input.path, input.basis)).collect();
    names.extend((task.inputs.len() > MAX_NAMED_INPUTS).then_some("and more\n"));
    parts.extend((!names.is_empty()).then(|| Part::new("value", "input files", names)));
    let mut text = format!("{}\n\nNobody is there to answer questions. Work in the current folder.\n", task.prose);
    for output in task.outputs.iter().filter(|output| Some(&output.path) != with.reply.as_ref()) {
        let kind = if output.tree { "files in the folder" } else { "the file" };
        let path = serde_json::json!(output.path);
        let schema = output.schema.as_ref().map(|schema| format!(", which must fit the JSON Schema {}", schema.json()));
        text += &format!("Write {kind} {path}{}.\n", schema.unwrap_or_default());
    }
    if !task.edits.is_empty() {
        text +=
            &format!("You may change, create, move and delete files that match {}.\n", serde_json::json!(task.edits));
    }
    text += match task.has_repo {
        true => {
            "It is a clone of a Git repository. Your commits and all that you leave uncommitted become one branch. Do not push."
        }
        false => "No other file there is kept.",
    };
    format!("{text}\n\n{}{}", labelled(&parts), task.context.as_deref().unwrap_or_default())
}
