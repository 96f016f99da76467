//! How to run each vendor's agent unattended. The agent's own sandbox and permission prompts are turned off: it runs
//! inside mdos's sandbox, where its own cannot be set up. Telemetry is off too, since mdos would block it.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use super::{Agent, Preset};
use mdos_workspace::models::{Api, Model};
use serde_json::{Value as Json, json};

use crate::built_in::task::Work;

const CODEX_MARK: &str = "# Written by mdos for each run.\n";
/// A person or Gemini CLI would write this with spaces.
const GEMINI_MARK: &str = r#""privacy":{"usageStatisticsEnabled":false}"#;
const CLAUDE_MODEL_VARIABLES: [&str; 5] = [
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
];

/// How an agent reaches its model: through the gateway, or with a key of its own.
struct Access<'a> {
    model: Option<&'a String>,
    key: Option<String>,
    url: Option<String>,
    /// The entry of `models`, if it is through the gateway.
    gateway: Option<&'a Model>,
}

impl<'a> Access<'a> {
    fn of(preset: Preset, with: &'a Agent, work: &'a Work) -> Self {
        match work.task.models.iter().find(|(name, _)| with.usable.contains(name)) {
            Some((_, entry)) => {
                let names = preset.api().variables();
                let [key, url] = [names.key, names.url].map(|name| std::env::var(name).ok());
                Self { model: Some(&entry.model), key, url, gateway: Some(entry) }
            }
            None => Self {
                model: with.model.as_ref(),
                key: with.key.as_ref().and_then(|name| work.secrets.get(name)).cloned(),
                url: with.url.as_ref().map(|url| url.to_string().trim_end_matches('/').to_owned()),
                gateway: None,
            },
        }
    }
}

pub fn configure(command: &mut Command, preset: Preset, with: &Agent, work: &Work) -> io::Result<()> {
    let (arguments, key_variable) = match preset {
        Preset::Claude => (
            "--print --output-format json --permission-mode bypassPermissions --no-session-persistence",
            "ANTHROPIC_API_KEY",
        ),
        Preset::Codex => (
            "exec --json --skip-git-repo-check --ephemeral --dangerously-bypass-approvals-and-sandbox",
            "CODEX_API_KEY",
        ),
        Preset::Gemini => ("--output-format json --approval-mode yolo --skip-trust", "GEMINI_API_KEY"),
    };
    let Access { model, key, url, gateway } = Access::of(preset, with, work);
    command.args(arguments.split(' ')).args(model.map(|model| format!("--model={model}")));
    command.envs(key.iter().map(|key| (key_variable, key)));
    match preset {
        Preset::Claude => {
            // Without `IS_SANDBOX`, Claude Code refuses `bypassPermissions` when it runs as root.
            command.env("IS_SANDBOX", "1").env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
            command.env("CLAUDE_CODE_TMPDIR", std::env::temp_dir()).envs(url.map(|url| ("ANTHROPIC_BASE_URL", url)));
            // Claude Code gives small tasks and subagents to other models, which the gateway would refuse.
            command.envs(gateway.iter().flat_map(|entry| CLAUDE_MODEL_VARIABLES.map(|name| (name, &entry.model))));
            let is_measured = gateway.is_some_and(|entry| entry.price.is_some());
            let cost = work.task.allowed.cost.filter(|cost| cost.number() > 0.0 && !is_measured);
            command.args(cost.map(|cost| format!("--max-budget-usd={cost}")));
            Ok(())
        }
        Preset::Codex => {
            let url = url.map(|url| format!("openai_base_url = {}\n", json!(url))).unwrap_or_default();
            let settings = format!("{CODEX_MARK}{url}[analytics]\nenabled = false\n[features]\nplugins = false\n");
            // These are arguments, so that they hold whatever a lasting `HOME` or the repository has in its settings.
            if gateway.is_some() {
                let url = format!(
                    "openai_base_url={}",
                    json!(std::env::var(Api::OpenAi.variables().url).unwrap_or_default())
                );
                command.args([&*url, "web_search=\"disabled\""].iter().flat_map(|setting| ["--config", setting]));
            }
            write_settings(".codex/config.toml", &settings, |old| old.starts_with(CODEX_MARK))
        }
        Preset::Gemini => {
            command.envs(url.map(|url| ("GOOGLE_GEMINI_BASE_URL", url)));
            let mut settings = json!({"privacy": {"usageStatisticsEnabled": false}});
            // With a custom base URL, Gemini CLI would not choose API key authentication by itself.
            if key.is_some() {
                settings["security"]["auth"]["selectedType"] = "gemini-api-key".into();
            }
            if let Some(entry) = gateway {
                settings["modelConfigs"]["customOverrides"] = gemini_overrides(&entry.model);
            }
            write_settings(".gemini/settings.json", &settings.to_string(), |old| old.contains(GEMINI_MARK))
        }
    }
}

/// Gemini CLI gives summaries and subagents to other models, which the gateway would refuse.
fn gemini_overrides(model: &str) -> Json {
    let scopes = ["core", "codebase_investigator", "cli_help"].map(|scope| json!({"overrideScope": scope}));
    let matches = scopes.into_iter().chain([json!({"model": "base"})]);
    matches.map(|matched| json!({"match": matched, "modelConfig": {"model": model}})).collect()
}

/// Writes a settings file below `HOME`, unless a persistent `HOME` already has one that mdos did not write.
fn write_settings(name: &str, settings: &str, is_ours: impl Fn(&str) -> bool) -> io::Result<()> {
    let path = PathBuf::from(std::env::var_os("HOME").unwrap_or_default()).join(name);
    match fs::read_to_string(&path) {
        Ok(old) if !is_ours(&old) => Ok(()),
        _ => fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, settings)),
    }
}
