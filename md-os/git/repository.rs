//! Runs `git`, so that it neither asks a question nor keeps a cycle waiting for ever.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use mdos_ledger::text::{clip, duration};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::root::shutdown;

/// How long a local command may print nothing. It is generous because a hook may be slow.
const LOCAL_SILENCE: Duration = Duration::from_secs(120);
/// How long a fetch or push may print nothing. Both show progress, so silence means a stall.
const REMOTE_SILENCE: Duration = Duration::from_secs(20);
const MAX_DURATION: Duration = Duration::from_mins(30);
/// Variables that are set when a Git hook calls mdos. They are removed, as they may name another repository or index.
const INHERITED: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"];

#[derive(PartialEq)]
pub struct Repository {
    pub top: PathBuf,
}

pub struct Git {
    pub command: Command,
    verb: &'static str,
    input: Vec<u8>,
}

pub struct GitOutput {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    /// The most informative line of standard error.
    pub error_line: String,
}

impl Repository {
    pub fn around(folder: &Path) -> Result<Self> {
        let top = Self { top: folder.to_owned() }.git("rev-parse").with(["--show-toplevel"]).bytes();
        let mut top =
            top.with_context(|| format!("nothing is committed until {} is in a Git repository", folder.display()))?;
        top.pop();
        Ok(Self { top: PathBuf::from(OsString::from_vec(top)).canonicalize()? })
    }

    pub fn git(&self, verb: &'static str) -> Git {
        let mut command = Command::new("git");
        INHERITED.iter().fold(&mut command, Command::env_remove);
        command.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0"), ("LC_ALL", "C")]);
        command.current_dir(&self.top).arg(verb).stdin(Stdio::null()).process_group(0);
        Git { command, verb, input: Vec::new() }
    }

    /// For a command that makes a commit. A server often has no name set up, and mdos then gives its own.
    pub fn git_with_identity(&self, verb: &'static str) -> Git {
        let mut git = self.git(verb);
        for role in ["AUTHOR", "COMMITTER"] {
            if !self.git("var").with([format!("GIT_{role}_IDENT")]).succeeds() {
                git.command.env(format!("GIT_{role}_NAME"), "mdos").env(format!("GIT_{role}_EMAIL"), "mdos@localhost");
            }
        }
        git
    }

    /// The bytes that a checkout of the last commit would put at `path`.
    pub fn committed(&self, path: &Path) -> Option<Vec<u8>> {
        let mut name = OsString::from("HEAD:");
        name.push(path.strip_prefix(&self.top).ok()?);
        self.git("cat-file").with(["--filters"]).with([name]).bytes().ok()
    }

    /// A pathspec that matches `path` literally, not as a glob.
    pub fn literal(&self, path: &Path) -> OsString {
        let mut spec = OsString::from(":(top,literal)");
        spec.push(path.strip_prefix(&self.top).unwrap_or(path));
        spec
    }

    /// The absolute path for a name in Git's output.
    pub fn place(&self, name: &[u8]) -> PathBuf {
        self.top.join(OsStr::from_bytes(name))
    }
}

impl Git {
    pub fn with<Word: AsRef<OsStr>>(mut self, words: impl IntoIterator<Item = Word>) -> Self {
        self.command.args(words);
        self
    }

    /// Passes `paths` on standard input, since there may be more than a command line holds.
    pub fn for_paths<'a>(mut self, repository: &Repository, paths: impl Iterator<Item = &'a PathBuf>) -> Self {
        self.input = paths.flat_map(|path| repository.literal(path).into_vec().into_iter().chain([0])).collect();
        self.command.stdin(Stdio::piped());
        self.with(["--pathspec-from-file=-", "--pathspec-file-nul"])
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
        let mut child =
            self.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().context("cannot start `git`")?;
        let stdin = child.stdin.take();
        let (sender, chunks) = mpsc::channel::<(usize, Vec<u8>)>();
        std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&self.input)));
        forward(child.stdout.take(), 0, sender.clone());
        forward(child.stderr.take(), 1, sender);
        let is_remote = matches!(self.verb, "fetch" | "push");
        let max_silence = if is_remote { REMOTE_SILENCE } else { LOCAL_SILENCE };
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
            if last_output.elapsed() > max_silence
                || began.elapsed() > MAX_DURATION
                || is_remote && shutdown::is_requested()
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
