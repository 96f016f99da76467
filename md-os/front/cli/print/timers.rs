//! The files that make cron, systemd or launchd run a cycle each minute. Each format has its own escaping for paths.

use std::path::PathBuf;

use anyhow::{Context, Result};
use mdos_ledger::Digest;
use mdos_ledger::text::{entities, shell_word};
use mdos_workspace::secrets::Secret;

use super::File;
use crate::front::cli::args::Sharing;
use crate::front::term;
use crate::root::{Root, usage};

/// systemd and launchd start no second cycle while one runs, so the running cycle must rescan for new work.
const RESCAN: [&str; 2] = ["--rescan", "1m"];
/// cron cuts a longer command short.
const MAX_CRON_BYTES: usize = 998;

pub struct Timer {
    /// The stem of the timer's file names. It ends in a hash of the root's path, because two roots may share a name.
    name: String,
    program: String,
    arguments: Vec<String>,
    /// The value of `MDOS_RUNNER`. Without it, the timer's cycles would count as a different runner.
    runner: Option<String>,
}

/// The path of this binary, preferably as found in `PATH`: a package manager's symlink survives an upgrade, and its
/// target may not.
fn own_path() -> Result<PathBuf> {
    let real = std::env::current_exe()?.canonicalize()?;
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut links = std::env::split_paths(&folders).map(|folder| folder.join("mdos"));
    Ok(links.find(|link| link.is_absolute() && link.canonicalize().is_ok_and(|target| target == real)).unwrap_or(real))
}

impl Timer {
    pub fn new(root: &Root, sharing: &Sharing) -> Result<Self> {
        let folder = root.layout.root.display().to_string();
        let stem = root.layout.root.file_name().unwrap_or_default().to_string_lossy();
        let stem: String = stem.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(40).collect();
        let flag = sharing.sync.then_some("--sync").or(sharing.commit.then_some("--commit"));
        let timer = Self {
            name: format!("mdos-{stem}-{}", &Digest::of(&folder).short()[..6]),
            program: own_path()?.to_str().context("the path of mdos is not UTF-8; move it")?.to_owned(),
            arguments: ["-C", &folder, "run-once"].into_iter().chain(flag).map(str::to_owned).collect(),
            runner: std::env::var("MDOS_RUNNER").ok().filter(|name| !name.is_empty()),
        };
        timer.refuse(char::is_control, "a control character")?;
        for (name, secret) in &root.settings.secrets {
            if let Secret::Env(variable) = secret {
                term::warn(&format!(
                    "the secret `{name}` comes from `${variable}`, which a timer does not have; use `file`"
                ));
            }
        }
        Ok(timer)
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        [&self.program].into_iter().chain(&self.arguments).map(String::as_str)
    }

    fn refuse(&self, is_unfit: fn(char) -> bool, what: &str) -> Result<()> {
        match self.words().chain(self.runner.as_deref()).find(|word| word.contains(is_unfit)) {
            Some(word) => Err(usage(format!("`{word}` has {what}, which cannot be written there"), "rename it")),
            None => Ok(()),
        }
    }

    pub fn cron(&self) -> Result<Vec<File>> {
        // Some crons strip backslashes, and others do not.
        self.refuse(|c| c == '\\', "a backslash")?;
        // cron ends the command at a bare `%`. Outside the quotes, `\%` gives `%` whether cron or the shell strips the
        // backslash.
        let word = |word: &str| shell_word(word).replace('%', r"'\%'");
        let runner = self.runner.as_ref().map(|name| format!("MDOS_RUNNER={}", word(name)));
        let command = runner.into_iter().chain(self.words().map(word)).collect::<Vec<_>>().join(" ");
        if command.len() > MAX_CRON_BYTES {
            return Err(usage("the command is too long for cron", "move the root to a shorter path"));
        }
        Ok(vec![File { name: format!("{}.cron", self.name), text: format!("* * * * * {command}\n") }])
    }

    pub fn systemd(&self) -> Result<Vec<File>> {
        if self.program.contains(['"', '\'', '\\']) {
            return Err(usage("systemd runs no program with a quote or a backslash in its path", "move mdos"));
        }
        let quoted = |word: &str| format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"));
        // systemd expands `$` variables only in the arguments, so only they need `$$`.
        let arguments = self.words().skip(1).chain(RESCAN).map(|word| match word {
            _ if shell_word(word) == word => word.to_owned(),
            _ => quoted(&word.replace('$', "$$")),
        });
        let command = [quoted(&self.program)].into_iter().chain(arguments).collect::<Vec<_>>().join(" ");
        let runner =
            self.runner.as_ref().map(|name| format!("Environment={}\n", quoted(&format!("MDOS_RUNNER={name}"))));
        let name = &self.name;
        let runner = runner.unwrap_or_default();
        let service = format!(
            "[Unit]\nDescription=A cycle of {name}\n\n[Service]\nType=oneshot\n{runner}ExecStart={command}\n\
             # mdos ends its jobs itself, and records how.\nKillMode=mixed\n"
        );
        let timer = format!(
            "# systemctl --user daemon-reload && systemctl --user enable --now {name}.timer\n\
             [Unit]\nDescription=A cycle of {name} each minute\n\n[Timer]\nOnCalendar=minutely\nAccuracySec=1s\n\n\
             [Install]\nWantedBy=timers.target\n"
        );
        Ok(vec![
            File { name: format!("{name}.service"), text: service },
            File { name: format!("{name}.timer"), text: timer },
        ])
    }

    pub fn launchd(&self) -> Vec<File> {
        let string = |text: &str| format!("<string>{}</string>", entities(text));
        let arguments: String = self.words().chain(RESCAN).map(|word| format!("    {}\n", string(word))).collect();
        let runner = self.runner.as_ref().map(|name| {
            format!("  <key>EnvironmentVariables</key>\n  <dict><key>MDOS_RUNNER</key>{}</dict>\n", string(name))
        });
        let label = format!("local.{}", self.name);
        let runner = runner.unwrap_or_default();
        let text = format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<!-- launchctl bootstrap gui/$(id -u) on this file starts it. -->
<plist version="1.0">
<dict>
  <key>Label</key>
  <string>{label}</string>
  <key>ProgramArguments</key>
  <array>
{arguments}  </array>
{runner}  <key>StartInterval</key>
  <integer>60</integer>
  <key>RunAtLoad</key>
  <true/>
</dict>
</plist>
"#
        );
        vec![File { name: format!("{label}.plist"), text }]
    }
}
