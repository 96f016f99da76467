//! An MCP server that is a child of the connector, and so inside its sandbox.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use mdos_ledger::text;
use mdos_workspace::built_in::Text;
use serde_json::Value as Json;

use super::MAX_MESSAGE_BYTES;
use super::session::{Incoming, Link, Outgoing};
use crate::built_in::child::OutputReader;
use crate::built_in::http::run::named;
use crate::built_in::task::{Work, unstarted};
use crate::failure::Failure;

/// How long a server gets to save its files and exit after its stdin closes.
const GRACE: Duration = Duration::from_secs(2);

pub struct Server {
    child: Child,
    /// Both pipes have threads, so that a server which neither reads nor writes cannot outlast a timeout.
    input: Option<Sender<String>>,
    output: Receiver<Result<Incoming, Failure>>,
    stderr: OutputReader,
    timeout: Option<Duration>,
    deadline: Instant,
}

impl Server {
    pub fn start(env: &[(String, Text)], timeout: Option<Duration>, work: &Work) -> Result<Self, Failure> {
        // Run the server outside the working directory. There it could load an input as a module or a settings file,
        // and that input would run with the server's grants.
        let mut command = work.command(None)?;
        let folder = std::env::temp_dir().join("server");
        std::fs::create_dir(&folder)?;
        command.current_dir(folder);
        command.envs(named(env, &work.secrets)).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| unstarted(&command, error))?;
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        let stderr = OutputReader::relay(child.stderr.take());
        let (input, lines) = mpsc::channel::<String>();
        let (heard, output) = mpsc::sync_channel(0);
        std::thread::spawn(move || {
            stdin.map(|mut stdin| lines.iter().try_for_each(|line| stdin.write_all(line.as_bytes())))
        });
        std::thread::spawn(move || {
            stdout.map(|stdout| messages(stdout).try_for_each(|message| heard.send(message).ok()))
        });
        Ok(Self { child, input: Some(input), output, stderr, timeout, deadline: work.deadline })
    }

    /// Ignores errors: a server that has stopped reading is detected when it times out or exits.
    fn write(&self, json: &Json) {
        let _ = self.input.as_ref().map(|input| input.send(format!("{json}\n")));
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn ended(&mut self) -> Failure {
        let last = crate::last_error_line(&self.stderr.text()).map(|line| format!(": {line}")).unwrap_or_default();
        let status = self.child.try_wait().ok().flatten().map(|status| format!(" ({status})")).unwrap_or_default();
        Failure::lost(format!("the server ended without an answer{status}{last}"))
    }
}

/// Parses the server's stdout into messages. Other text, such as a banner, goes to the log.
fn messages(stdout: impl Read) -> impl Iterator<Item = Result<Incoming, Failure>> {
    let mut stdout = BufReader::new(stdout);
    std::iter::from_fn(move || {
        loop {
            let mut line = Vec::new();
            match stdout.by_ref().take(MAX_MESSAGE_BYTES + 1).read_until(b'\n', &mut line).ok()? as u64 {
                0 => return None,
                length if length > MAX_MESSAGE_BYTES => {
                    let cause = format!("a message of the server is larger than {}", text::size(MAX_MESSAGE_BYTES));
                    return Some(Err(Failure { retry: crate::failure::Retry::Useless, ..Failure::lost(cause) }));
                }
                _ => {}
            }
            // A banner without a final newline may share a line with the message.
            let start = line.iter().position(|byte| *byte == b'{').unwrap_or_default();
            let message = serde_json::from_slice(&line[start..]).ok();
            let stray = String::from_utf8_lossy(if message.is_some() { &line[..start] } else { &line });
            if !stray.trim().is_empty() {
                eprintln!("the server printed: {}", stray.trim_end());
            }
            if message.is_some() {
                return message.map(Ok);
            }
        }
    })
}

impl Link for Server {
    fn send(&mut self, message: &Outgoing<'_>) -> Result<Option<Incoming>, Failure> {
        self.write(&message.json);
        let began = Instant::now();
        let deadline = self.timeout.map_or(self.deadline, |timeout| self.deadline.min(began + timeout));
        while message.awaits_answer() {
            // Check the process itself, since a child that the server left behind may hold the pipe open.
            let has_ended = self.has_ended();
            match self.output.recv_timeout(Duration::from_millis(100)) {
                Ok(heard) => match heard? {
                    incoming if incoming.answers(message) => return Ok(Some(incoming)),
                    incoming => incoming.reply().iter().for_each(|reply| self.write(reply)),
                },
                Err(RecvTimeoutError::Timeout) if !has_ended => {}
                Err(_) => return Err(self.ended()),
            }
            if Instant::now() >= deadline {
                let params = serde_json::json!({"requestId": message.json["id"]});
                self.write(
                    &serde_json::json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}),
                );
                let time = text::duration(deadline.saturating_duration_since(began).as_millis() as u64);
                return Err(Failure::lost(format!("the server gave no answer within {time}")));
            }
        }
        Ok(None)
    }
}

impl Drop for Server {
    /// Closes the server's stdin and waits briefly for it to exit. The supervisor kills whatever is left.
    fn drop(&mut self) {
        self.input = None;
        let deadline = self.deadline.min(Instant::now() + GRACE);
        while !self.has_ended() && Instant::now() < deadline {
            let _ = self.output.recv_timeout(Duration::ZERO);
            std::thread::sleep(Duration::from_millis(2));
        }
        if self.has_ended() {
            self.stderr.text();
        }
    }
}
