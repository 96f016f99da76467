//! The connectors inside the binary. Each runs as a process of its own, in the same sandbox as any other, and answers
//! in the same protocol. Only its request differs: a [`Task`], with its settings typed.

#![expect(clippy::disallowed_methods, reason = "a connector can write only to its stage")]

/// Declares `KEYS`, the keys of a connector's `with`, and `SETTINGS`, their descriptions for `mdos connectors`.
macro_rules! settings {
    ($($key:literal => $meaning:literal,)*) => {
        const KEYS: mdos_workspace::built_in::Keys = mdos_workspace::built_in::Keys { known: &[$($key),*] };
        const SETTINGS: &[(&str, &str)] = &[$(($key, $meaning)),*];
    };
}

/// Declares each folder as a module, and lists its connector in [`ALL`].
macro_rules! register {
    ($($folder:ident::$connector:ident,)*) => {
        $(pub mod $folder;)*

        pub const ALL: &[Definition] = &[$(definition::<$folder::$connector>()),*];
        const RUNNERS: &[fn(&Work, &mut Findings) -> Ended] = &[$(run::<$folder::$connector>),*];
    };
}

register! {
    files::Files,
    http::Http,
    llm::Llm,
    mcp::Mcp,
    agent::Agent,
}

mod child;
#[cfg(test)]
mod example;
mod prompt;
mod task;

use std::io::{self, Write};
use std::time::Duration;

use mdos_ledger::event::{ToolSeen, Usage};
use mdos_ledger::text::clip;
use mdos_workspace::built_in::{BuiltIn, Definition, Fault, Node};
use mdos_workspace::intent::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use llm::question::{ModelMessage, Question, Tool, ToolUse, Turn};
pub use mcp::session::{STATELESS, WITH_HANDSHAKE};
use task::Work;
pub use task::{Allowed, Input, Task, Wanted};

use crate::Redactor;
use crate::failure::{Failure, Retry, SideEffect};

/// The argument with which the binary must call [`serve`].
pub const ARGUMENT: &str = "--as-built-in-connector";

/// A built-in connector. The type holds its settings, and [`BuiltIn`] is what it declares to the gate.
pub trait Connector: BuiltIn + Clone + Serialize + DeserializeOwned + 'static {
    const NAME: &str;
    const SUMMARY: &str;
    const SETTINGS: &[(&str, &str)];

    /// Reads an intent's `with`, during a scan.
    fn read(with: &Node, context: &Context<'_>) -> Result<Self, Fault>;

    /// Does the work, inside the sandbox, with the stage as the current folder.
    fn run(&self, work: &Work, findings: &mut Findings) -> Ended;
}

const fn definition<T: Connector>() -> Definition {
    Definition {
        name: T::NAME,
        summary: T::SUMMARY,
        settings: T::SETTINGS,
        read: |with, context| Ok(Box::new(T::read(with, context)?)),
    }
}

fn run<T: Connector>(work: &Work, findings: &mut Findings) -> Ended {
    T::deserialize(&work.task.with).map_err(Failure::permanent)?.run(work, findings)
}

/// What a built-in connector reports beyond the protocol's result, whether it succeeds or fails.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub usage: Usage,
    /// The connector may have spent more than `usage` says.
    pub is_usage_partial: bool,
    pub tool: Option<ToolSeen>,
    /// The model's answer to [`Task::question`].
    pub said: Option<ModelMessage>,
    /// [`Question::turns_reasoning_off`], for the next turn.
    pub turns_reasoning_off: bool,
    /// The tokens spent, including an estimate for those that the server did not count.
    pub reckoned: u64,
    /// The connector had nothing to do.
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
    let work = Work::new(serde_json::from_reader(io::stdin().lock())?);
    let mut findings = Findings::default();
    let index = ALL.iter().position(|definition| definition.name == work.task.connector);
    let ended = RUNNERS[index.ok_or(io::ErrorKind::InvalidInput)?](&work, &mut findings);
    // Redact before clipping, since half a secret would not be recognised.
    let redactor = Redactor::new(&work.secrets)?;
    let tell = |text: &str| clip(&redactor.redact(text.as_bytes()), 700);
    let mut result = json!(findings);
    let Failure { cause, retry, harm } = match ended {
        Ok(message) => {
            result["status"] = if findings.is_idle { "skip" } else { "ok" }.into();
            result["message"] = json!(message.as_deref().map(tell));
            return writeln!(io::stdout(), "{result}");
        }
        Err(failure) => failure,
    };
    let is_repeatable = work.task.is_repeatable;
    let (status, retryable, advice) = match (retry, harm) {
        (_, SideEffect::Unknown) if !is_repeatable => ("unknown", false, ""),
        // For a non-idempotent `write`, `retryable` lets the job run again once the intent is edited.
        (Retry::Useless, _) => ("failed", harm == SideEffect::None && !is_repeatable, " (a retry will not help)"),
        (_, SideEffect::Partial) if !is_repeatable => ("failed", false, " (a retry might help)"),
        _ => ("failed", true, " (a retry can help)"),
    };
    let asked = if let Retry::Helps(asked) = retry { asked } else { None };
    result["status"] = status.into();
    result["message"] = (tell(&cause) + advice).into();
    result["retryable"] = retryable.into();
    result["permanent"] = (retry == Retry::Useless).into();
    result["retry_after"] = json!(asked.as_ref().map(Duration::as_secs_f64));
    writeln!(io::stdout(), "{result}")
}

/// How a connector ended, with its message if it has one.
type Ended = Result<Option<String>, Failure>;

#[cfg(test)]
mod tests {
    use mdos_ledger::WorkPath;
    use mdos_ledger::event::{Basis, Effect};
    use mdos_workspace::intent::read_text;
    use mdos_workspace::layout::Layout;
    use mdos_workspace::settings::Settings;

    use super::*;

    #[test]
    fn a_connector_that_declares_nothing_is_exempt_from_nothing() {
        const ONLY_EXAMPLE: &[Definition] = &[definition::<example::Example>()];
        let settings = Settings::default();
        let layout = Layout::new("/no/such/root".as_ref(), &settings, ONLY_EXAMPLE);
        let text = "---\nmdos: intent\nconnector: example\nwith: {text: hello}\noutputs: out/a\n---\n";
        let read =
            read_text(&WorkPath::new("a.md").unwrap(), text, &Context::new(&layout, &settings, &Default::default()));
        let intent = read.unwrap_or_else(|broken| panic!("{}", broken.diagnostics[0]));
        assert_eq!((intent.effect(), intent.basis()), (Effect::Write, Basis::Inferred));
        assert!(intent.needs().is_empty());
        assert!(!intent.profile().only_asks_models && !intent.profile().is_free_offline);
    }
}
