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
    /// Who answers, and whose policy rows hold
    #[arg(long, value_name = "NAME", value_parser = name, default_value = "default")]
    pub agent: AgentName,
    /// Go on from this agent's last conversation
    #[arg(long = "continue")]
    pub continues: bool,
    /// An entry of `models`, in place of the agent's
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Call the model, and use tools, at most this often [default and limit: the descriptor's `budget`; without one the default is 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1000))]
    pub calls: Option<u64>,
    /// Spend at most this many tokens [default: 100000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub tokens: Option<u64>,
    /// Start nothing after this long [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = mdos_workspace::duration)]
    pub time: Option<Duration>,
    #[command(flatten)]
    pub at: At,
}

#[derive(Subcommand)]
pub enum Memory {
    /// The same as no subcommand
    List,
    /// Write an entry, as stated by you
    Add {
        /// What is to be remembered
        #[arg(required = true)]
        text: Vec<String>,
        /// What it is about; entries that differ under one key are flagged
        #[arg(long)]
        key: Option<String>,
        /// core, recall or archive
        #[arg(long, value_parser = |text: &str| word(text, Tier::WORDS), default_value = "recall")]
        tier: Tier,
        /// A length of time such as `30d`, or its last day
        #[arg(long, value_name = "TIME")]
        expires: Option<String>,
        /// In place of what you have said under that key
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
        /// The entry's id, or a key that only it has
        id: String,
    },
}

#[derive(Args)]
pub struct Context {
    /// The subject
    #[arg(required = true)]
    pub query: Vec<String>,
    /// As this agent would see it [default: all but what policy keeps from jobs]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub agent: Option<AgentName>,
    /// The most tokens that it may have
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
