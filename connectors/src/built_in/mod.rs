//! The connectors inside the binary. Each runs as a process of its own, in the same sandbox as any other, and answers
//! in the same protocol. Only its request differs: a [`Task`], with its settings typed.

mod agent;
mod child;
mod files;
mod http;
mod llm;
mod mcp;
mod prompt;
mod task;

use std::io::{self, Write};
use std::time::Duration;

use mdos_ledger::event::{ToolSeen, Usage};
use mdos_ledger::text::clip;
use mdos_workspace::built_in::BuiltIn;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use llm::question::{Question, Said, Tool, ToolUse, Turn};
pub use mcp::session::{STATELESS, WITH_HANDSHAKE};
use task::Work;
pub use task::{Allowed, Input, Task, Wanted};

use crate::Redactor;
use crate::failure::{Failure, Harm, Retry};

/// The argument with which the binary must call [`serve`].
pub const ARGUMENT: &str = "--as-built-in-connector";

/// What a built-in connector learns on the way, however it ends. It adds to the result of the protocol.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub usage: Usage,
    /// It may have spent more than `usage` says.
    pub is_usage_partial: bool,
    pub tool: Option<ToolSeen>,
    /// The answer to a question.
    pub said: Option<Said>,
    /// The tokens that it spent, with a guess for what the server did not count.
    pub reckoned: u64,
    /// It had nothing to do.
    #[serde(skip)]
    is_idle: bool,
}

impl Findings {
    fn count(&mut self, name: &str, figure: Option<impl Into<serde_json::Value>>) {
        self.usage.extend(figure.and_then(|figure| Some((name.to_owned(), figure.into().as_number()?.clone()))));
    }
}

/// Reads a task on stdin, and prints its result.
pub fn serve() -> io::Result<()> {
    crate::sandbox::keep_private()?;
    let (work, mut findings) = (Work::new(serde_json::from_reader(io::stdin().lock())?), Findings::default());
    let ended = match &work.task.with {
        BuiltIn::Files(with) => files::run(with, &work),
        BuiltIn::Http(with) => http::run(with, &work, &mut findings),
        BuiltIn::Llm(with) => llm::run(with, &work, &mut findings),
        BuiltIn::Mcp(with) => mcp::run(with, &work, &mut findings),
        BuiltIn::Agent(with) => agent::run(with, &work, &mut findings),
    };
    // Cut first, half a secret would not be recognised.
    let redactor = Redactor::new(&work.secrets)?;
    let tell = |text: &str| clip(&redactor.redact(text.as_bytes()), 700);
    let mut result = json!(findings);
    let Failure { cause, retry, harm } = match ended {
        Ok(message) => {
            (result["status"], result["message"]) =
                (if findings.is_idle { "skip" } else { "ok" }.into(), json!(message.as_deref().map(tell)));
            return writeln!(io::stdout(), "{result}");
        }
        Err(failure) => failure,
    };
    let is_repeatable = work.task.is_repeatable;
    let (status, retryable, advice) = match (retry, harm) {
        (_, Harm::Unknown) if !is_repeatable => ("unknown", false, ""),
        // To a `write`, `retryable` says that an edit may run it again.
        (Retry::Useless, _) => ("failed", harm == Harm::None && !is_repeatable, " (a retry will not help)"),
        (_, Harm::Partial) if !is_repeatable => ("failed", false, " (a retry might help)"),
        _ => ("failed", true, " (a retry can help)"),
    };
    let asked = if let Retry::Helps(asked) = retry { asked } else { None };
    (result["status"], result["message"]) = (status.into(), (tell(&cause) + advice).into());
    (result["retryable"], result["permanent"]) = (retryable.into(), (retry == Retry::Useless).into());
    result["retry_after"] = json!(asked.as_ref().map(Duration::as_secs_f64));
    writeln!(io::stdout(), "{result}")
}

/// How a connector ended, with its message if it has one.
type Ended = Result<Option<String>, Failure>;
