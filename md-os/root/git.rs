//! Runs `git`, so that it neither asks a question nor keeps a cycle waiting for ever.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use mdos_ledger::text::{clip, duration};
use rustix::process::{Pid, Signal, kill_process_group};

use super::shutdown;

/// How long a local command may print nothing. It is generous because a hook may be slow.
const LOCAL_SILENCE: Duration = Duration::from_secs(120);
/// How long a fetch or push may print nothing. Both show progress, so silence means a stall.
const REMOTE_SILENCE: Duration = Duration::from_secs(20);
const MAX_DURATION: Duration = Duration::from_mins(30);
/// A small tree that a job has crafted can have a listing of any length.
const MAX_OUTPUT_BYTES: usize = 1 << 30;
/// Variables that are set when a Git hook calls mdos. They are removed, as they may name another repository or index.
const INHERITED: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"];

pub struct Git {
    pub command: Command,
    verb: &'static str,
    input: Vec<u8>,
    /// The file that takes standard output, if it is not to be returned.
    output: Option<File>,
    /// How many settings are passed in the environment.
    settings: usize,
    max_silence: Duration,
    is_stopped_by_shutdown: bool,
}

pub struct GitOutput {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    /// The most informative line of standard error.
    pub error_line: String,
}

impl Git {
    pub fn new(folder: &Path, verb: &'static str) -> Self {
        let mut command = Command::new("git");
        INHERITED.iter().fold(&mut command, Command::env_remove);
        command.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0"), ("LC_ALL", "C")]);
        command.current_dir(folder).arg(verb).stdin(Stdio::null()).process_group(0);
        // Settings that the environment has already must stay.
        let settings = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or_default();
        let is_remote = matches!(verb, "fetch" | "push");
        let max_silence = if is_remote { REMOTE_SILENCE } else { LOCAL_SILENCE };
        Self {
            command,
            verb,
            input: Vec::new(),
            output: None,
            settings,
            max_silence,
            is_stopped_by_shutdown: is_remote,
        }
    }

    /// A command that stays on this machine and starts no hook, and nothing in the background.
    pub fn without_hooks(folder: &Path, verb: &'static str) -> Self {
        Self::new(folder, verb).with_hooks_off()
    }

    fn with_hooks_off(self) -> Self {
        let verb = self.verb;
        let settings = [
            ("core.hooksPath", "/dev/null"),
            ("core.fsmonitor", "false"),
            ("core.alternateRefsCommand", "true"),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            ("protocol.version", "2"),
        ];
        // Any command may otherwise fetch a missing object, and so run the program that a remote's settings name.
        let git =
            Self { max_silence: LOCAL_SILENCE, is_stopped_by_shutdown: false, ..self }.env("GIT_NO_LAZY_FETCH", "1");
        let git = git.env("GIT_ALLOW_PROTOCOL", if verb == "fetch" { "file" } else { "none" });
        settings.iter().fold(git, |git, (key, value)| git.setting(key, value))
    }

    /// Like [`Self::without_hooks`], and without the user's settings. An attribute in a job's file could name a filter there.
    pub fn isolated(folder: &Path, verb: &'static str) -> Self {
        let mut git = Self { settings: 0, ..Self::new(folder, verb) }.with_hooks_off();
        let own: Vec<_> =
            git.command.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))).collect();
        git.command.env_clear().envs(own).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_ATTR_NOSYSTEM", "1").env("GIT_NO_REPLACE_OBJECTS", "1")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn setting(mut self, key: &str, value: &str) -> Self {
        let number = self.settings;
        self.settings += 1;
        let git = self.env(&format!("GIT_CONFIG_KEY_{number}"), key).env(&format!("GIT_CONFIG_VALUE_{number}"), value);
        git.env("GIT_CONFIG_COUNT", (number + 1).to_string())
    }

    pub fn with<Word: AsRef<OsStr>>(mut self, words: impl IntoIterator<Item = Word>) -> Self {
        self.command.args(words);
        self
    }

    pub fn input(mut self, input: Vec<u8>) -> Self {
        self.command.stdin(Stdio::piped());
        Self { input, ..self }
    }

    pub fn silent_for_up_to(self, max_silence: Duration) -> Self {
        Self { max_silence, ..self }
    }

    pub fn stopped_by_shutdown(self) -> Self {
        Self { is_stopped_by_shutdown: true, ..self }
    }

    pub fn output_to(self, file: File) -> Self {
        Self { output: Some(file), ..self }
    }

    pub fn succeeds(self) -> bool {
        self.bytes().is_ok()
    }

    pub fn line(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim_end().to_owned())
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        let verb = self.verb;
        let output = self.run()?;
        if output.code == Some(0) {
            Ok(output.stdout)
        } else {
            Err(anyhow!("`git {verb}` failed: {}", output.error_line))
        }
    }

    pub fn run(mut self) -> Result<GitOutput> {
        let stdout = self.output.take().map_or_else(Stdio::piped, Stdio::from);
        let mut child = self.command.stdout(stdout).stderr(Stdio::piped()).spawn().context("cannot start `git`")?;
        let stdin = child.stdin.take();
        let (sender, chunks) = mpsc::channel::<(usize, Vec<u8>)>();
        std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&self.input)));
        forward(child.stdout.take(), 0, sender.clone());
        forward(child.stderr.take(), 1, sender);
        let mut streams = [Vec::new(), Vec::new()];
        let began = Instant::now();
        let mut last_output = Instant::now();
        let status = loop {
            let received = chunks.recv_timeout(Duration::from_millis(200));
            if let Ok((stream, chunk)) = &received {
                streams[*stream].extend(chunk);
                last_output = Instant::now();
            } else if let Some(status) = child.try_wait()? {
                // A daemon that Git started may keep the pipes open, so 2 s of silence also counts as end of output.
                while let Ok((stream, chunk)) = chunks.recv_timeout(Duration::from_secs(2)) {
                    streams[stream].extend(chunk);
                }
                break status;
            } else if received == Err(RecvTimeoutError::Disconnected) {
                std::thread::sleep(Duration::from_micros(200));
            }
            if last_output.elapsed() > self.max_silence
                || began.elapsed() > MAX_DURATION
                || streams[0].len() > MAX_OUTPUT_BYTES
                || self.is_stopped_by_shutdown && shutdown::is_requested()
            {
                // SIGTERM lets Git remove its lock files. A process stopped at a prompt needs SIGCONT to receive it.
                let group = Pid::from_child(&child);
                let _ = [Signal::TERM, Signal::CONT].map(|signal| kill_process_group(group, signal));
                std::thread::sleep(Duration::from_millis(200));
                let _ = kill_process_group(group, Signal::KILL);
                let _ = child.wait();
                bail!("`git {}` was stopped after {}", self.verb, duration(began.elapsed().as_millis() as u64));
            }
        };
        let [stdout, stderr] = streams;
        let stderr = String::from_utf8_lossy(&stderr);
        let lines = || {
            stderr.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("warning:"))
        };
        let first_error =
            lines().find_map(|line| ["fatal: ", "error: ", "! "].iter().find_map(|mark| line.strip_prefix(mark)));
        let error_line = clip(first_error.or(lines().next_back()).unwrap_or("it gave no reason"), 300);
        Ok(GitOutput { code: status.code(), stdout, error_line })
    }
}

fn forward(mut pipe: Option<impl Read + Send + 'static>, stream: usize, chunks: mpsc::Sender<(usize, Vec<u8>)>) {
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Some(Ok(count @ 1..)) = pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            let _ = chunks.send((stream, buffer[..count].to_vec()));
        }
    });
}
