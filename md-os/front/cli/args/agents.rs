//! The arguments of the commands for agents.

use std::time::Duration;

use clap::{Args, Subcommand, value_parser};
use mdos_ledger::AgentName;
use mdos_ledger::event::{SourceKind, Tier};
use mdos_workspace::glob::composed;
use mdos_workspace::{pack, word};

use super::At;

pub fn name(text: &str) -> Result<AgentName, &'static str> {
    AgentName::new(composed(text.trim_start_matches(AgentName::PREFIX)))
}

#[derive(Args)]
pub struct Ask {
    /// The message, or - for standard input
    #[arg(required = true)]
    pub text: Vec<String>,
    /// The agent that answers. It may do what the policy allows to `agent:NAME`
    #[arg(long, value_name = "NAME", value_parser = name, default_value = "default")]
    pub agent: AgentName,
    /// Continue this agent's last conversation
    #[arg(long = "continue")]
    pub continues: bool,
    /// Use this entry of `models` in mdos.yaml, instead of the agent's own
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The most model calls, and the most tool calls. It cannot exceed the agent's own `budget` [default: that, else
    /// 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1000))]
    pub calls: Option<u64>,
    /// Spend at most this many tokens [default: 100000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub tokens: Option<u64>,
    /// Make no further call after this long [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = mdos_workspace::duration)]
    pub time: Option<Duration>,
    #[command(flatten)]
    pub at: At,
}

#[derive(Subcommand)]
pub enum Memory {
    /// List the entries (the default)
    List,
    /// Add an entry
    Add {
        /// What is to be remembered
        #[arg(required = true)]
        text: Vec<String>,
        /// A name for its subject. Different entries with the same key are marked as conflicting
        #[arg(long)]
        key: Option<String>,
        /// When models are shown it: core (always), recall (when it is relevant) or archive (likewise, but ranked lower)
        #[arg(long, value_parser = |text: &str| word(text, Tier::WORDS), default_value = "recall")]
        tier: Tier,
        /// When it expires: after a length of time such as `30d`, or after a date
        #[arg(long, value_name = "TIME")]
        expires: Option<String>,
        /// Replace your earlier entry with that key
        #[arg(long, requires = "key")]
        replace: bool,
    },
    /// List the entries that match, the best first
    Search {
        /// The words to look for
        #[arg(required = true)]
        query: Vec<String>,
    },
    /// Take an entry out of the memory; the ledger still has its text
    Retire {
        /// The entry's id, or its key if no other entry has that key
        id: String,
    },
}

#[derive(Args)]
pub struct Context {
    /// The subject
    #[arg(required = true)]
    pub query: Vec<String>,
    /// Show only what this agent may read [default: everything that policy does not hide from jobs]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub agent: Option<AgentName>,
    /// Print at most this many tokens
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(pack::BUDGETS), default_value_t = pack::USUAL_TOKENS)]
    pub budget: u64,
    /// Only from these: memory, notes, artifacts
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = |text: &str| word(text, SourceKind::WORDS))]
    pub from: Vec<SourceKind>,
    /// Leave no entry in the ledger
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub at: At,
}
