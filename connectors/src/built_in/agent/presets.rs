//! How to run each vendor's agent unattended. The agent's own sandbox and permission prompts are turned off: it runs
//! inside mdos's sandbox, where its own cannot be set up. Telemetry is off too, since mdos would block it.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use super::{Agent, Preset};
use serde_json::json;

use crate::built_in::task::Work;

const CODEX_MARK: &str = "# Written by mdos for each run.\n";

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
    command.args(arguments.split(' ')).args(with.model.iter().map(|model| format!("--model={model}")));
    command.envs(with.key.as_ref().and_then(|name| work.secrets.get(name)).map(|key| (key_variable, key)));
    let url = with.url.as_ref().map(|url| url.to_string().trim_end_matches('/').to_owned());
    match preset {
        Preset::Claude => {
            // Without `IS_SANDBOX`, Claude Code refuses `bypassPermissions` when it runs as root.
            command.env("IS_SANDBOX", "1").env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
            command.env("CLAUDE_CODE_TMPDIR", std::env::temp_dir()).envs(url.map(|url| ("ANTHROPIC_BASE_URL", url)));
            let cost = work.task.allowed.cost.filter(|cost| cost.number() > 0.0);
            command.args(cost.map(|cost| format!("--max-budget-usd={cost}")));
            Ok(())
        }
        Preset::Codex => {
            let url = url.map(|url| format!("openai_base_url = {}\n", json!(url))).unwrap_or_default();
            let settings = format!("{CODEX_MARK}{url}[analytics]\nenabled = false\n[features]\nplugins = false\n");
            write_settings(".codex/config.toml", &settings, |old| old.starts_with(CODEX_MARK))
        }
        Preset::Gemini => {
            command.envs(url.map(|url| ("GOOGLE_GEMINI_BASE_URL", url)));
            let mut settings = json!({"privacy": {"usageStatisticsEnabled": false}});
            // With a custom base URL, Gemini CLI would not choose API key authentication by itself.
            with.key.iter().for_each(|_| settings["security"]["auth"]["selectedType"] = "gemini-api-key".into());
            write_settings(".gemini/settings.json", &settings.to_string(), |_| false)
        }
    }
}

/// Writes a settings file below `HOME`, unless a persistent `HOME` already has one that mdos did not write.
fn write_settings(name: &str, settings: &str, is_ours: impl Fn(&str) -> bool) -> io::Result<()> {
    let path = PathBuf::from(std::env::var_os("HOME").unwrap_or_default()).join(name);
    match fs::read_to_string(&path) {
        Ok(old) if !is_ours(&old) => Ok(()),
        _ => fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, settings)),
    }
}
