//! Runs a command from the settings. The root's owner wrote it, so it runs unconfined, with mdos's environment.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use mdos_workspace::layout::{Layout, expand};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::root::shutdown;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// No message holds what the command printed, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("its command cannot start: {0}")]
    NotStarted(io::Error),
    #[error("its command did not end in time")]
    TimedOut,
    #[error("its command left its output open")]
    OutputOpen,
    #[error("its command ended with {0}; what it printed is not kept, so try it by hand")]
    Failed(std::process::ExitStatus),
    #[error("its command was lost: {0}")]
    Lost(io::Error),
}

/// The first `max_bytes` that the command prints.
pub fn output(layout: &Layout, words: &[String], max_bytes: u64) -> Result<Vec<u8>, CommandError> {
    let deadline = Instant::now() + TIME_LIMIT;
    let mut child = start(layout, words, Stdio::null(), Stdio::piped())?;
    let stdout = child.stdout.take();
    let (sender, printed) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        sender.send(stdout.map(|stdout| stdout.take(max_bytes).read_to_end(&mut bytes)).transpose().map(|_| bytes))
    });
    wait(child, deadline)?;
    let left = deadline.saturating_duration_since(Instant::now());
    printed.recv_timeout(left).ok().and_then(Result::ok).ok_or(CommandError::OutputOpen)
}

/// Runs the command with `input` on its standard input.
pub fn feed(layout: &Layout, words: &[String], input: String) -> Result<(), CommandError> {
    let mut child = start(layout, words, Stdio::piped(), Stdio::null())?;
    let stdin = child.stdin.take();
    std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
    wait(child, Instant::now() + TIME_LIMIT)
}

fn start(layout: &Layout, words: &[String], stdin: Stdio, stdout: Stdio) -> Result<Child, CommandError> {
    let program = words
        .first()
        .map(|word| if word.contains('/') { expand(word, &layout.root, &layout.home) } else { word.into() });
    let argument = |word: &String| word.strip_prefix("~/").map_or(word.into(), |below| layout.home.join(below));
    let mut command = Command::new(program.unwrap_or_default());
    command.args(words.iter().skip(1).map(argument)).current_dir(&layout.root).process_group(0);
    command.stdin(stdin).stdout(stdout).stderr(Stdio::null()).spawn().map_err(CommandError::NotStarted)
}

fn wait(mut child: Child, deadline: Instant) -> Result<(), CommandError> {
    while matches!(child.try_wait(), Ok(None)) {
        if Instant::now() >= deadline || shutdown::is_urgent() {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.wait();
            return Err(CommandError::TimedOut);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let status = child.wait().map_err(CommandError::Lost)?;
    if status.success() { Ok(()) } else { Err(CommandError::Failed(status)) }
}
