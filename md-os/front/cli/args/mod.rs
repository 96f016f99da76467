//! The command line.

pub mod agents;
mod decisions;
mod logs;
mod print;
mod serve;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};
use jiff::Timestamp;
use mdos_ledger::{AgentName, PoolName, WorkerName};
use mdos_workspace::settings::MAX_JOBS;

pub use decisions::{Approve, Cancel, Git, Reject, Resolve, Signing};
pub use logs::{Logs, Show};
pub use print::{Print, Printable, SchemaName, Sharing};
pub use serve::{A2a, Serve};

const EXIT_CODES: &str = "\
Exit codes:
  0  fine
  1  something newly failed, was unverified or denied, or is invalid or unknown
  2  wrong usage
  3  the ledger cannot be trusted";

/// Run jobs from a folder of Markdown: gated by policy, sandboxed, verified and recorded.
#[derive(Parser)]
#[command(name = "mdos", version, after_help = EXIT_CODES, max_term_width = 120)]
pub struct Cli {
    /// The root [default: $MDOS_ROOT, else the nearest folder upward with mdos.yaml]
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 100)]
    pub root: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a root with a starter policy and intents; never overwrites a file
    Init(Init),
    /// Write a new intent from a template, or install a recipe
    New(New),
    /// Say what is wrong with the files, when intents run next, and what this machine can enforce; runs nothing
    Check {
        /// Report on this file only; one that ends in .json is checked as a hello.task/v1 contract, and needs no root
        file: Option<PathBuf>,
        #[command(flatten)]
        at: At,
    },
    /// Turn a hello.task/v1 contract, an MD-OS program or a crontab into intents, switched off
    Import(Import),
    /// List the connectors with their settings, and the models; or test an outside connector
    Connectors {
        #[command(subcommand)]
        action: Option<Connectors>,
    },
    /// Run one cycle; prints nothing if there is nothing to do
    RunOnce(RunOnce),
    /// Run a cycle whenever a file has changed or something is due, until stopped
    Watch(Watch),
    /// Run the jobs that roots send to a pool, over NATS, until stopped
    Worker(Worker),
    /// Run one intent or agenda item now, and wait for its result
    Run(Run),
    /// Show the policy rows that an intent lacks, and add them after asking
    Allow {
        /// The intent; or an agenda item, as NOTE:LINE
        id: String,
        /// Add them without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Set `enabled: true` in an intent, and change nothing else
    Enable {
        /// The intent
        id: String,
    },
    /// Pause an intent with `enabled: false`, and change nothing else
    Disable {
        /// The intent
        id: String,
    },
    /// Show where each intent and each opted-in checkbox stands
    Status {
        /// Exit 1 if anything is failed, unverified, denied, invalid, unknown, overdue or unpublished
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        at: At,
    },
    /// List the checkboxes of the workspace by date and priority; as Markdown when piped
    Agenda(Agenda),
    /// Show what an operation meant, was allowed, did and proved
    Explain {
        /// An operation; or for its latest, an intent or an agenda item as NOTE:LINE
        id: String,
    },
    /// Print what a job has printed, or follow it while it runs
    Logs(Logs),
    /// Print a file that an operation made, even one that failed
    Show(Show),
    /// List the entries of the ledger
    Log(Log),
    /// Serve a page to look at and decide from, with a JSON API, metrics and webhooks
    Serve(Serve),
    /// Show how the channels of `notify` stand, or try them
    Notify {
        /// Send a test message to each channel
        #[arg(long)]
        test: bool,
    },
    /// Show what an operation asks for, and let exactly that run
    Approve(Approve),
    /// Turn down a request; for an intent, also withdraw its approvals
    Reject(Reject),
    /// End an operation that is running, queued or waiting for a retry; or reject its request
    Cancel(Cancel),
    /// Say how an `unknown` operation went
    Resolve(Resolve),
    /// Put a hand-edited artifact through its producer's verifiers, and commit it as yours; or adopt an agent's proposal
    Accept {
        /// The file
        path: PathBuf,
        #[command(flatten)]
        signing: Signing,
    },
    /// Put back the files that an operation replaced; its outside effects stay
    Undo {
        /// An operation, or an intent for its latest that changed a file
        id: String,
        #[command(flatten)]
        signing: Signing,
    },
    /// Check the hash chain, the objects and the checkpoint; or a bundle
    Verify(Verify),
    /// Rebuild the reports from the ledger alone; restore artifacts, show the past, or rerun
    Replay(Replay),
    /// Write one operation's evidence as a bundle that `mdos verify` checks anywhere
    Export {
        /// An operation, or an intent for its latest that has run
        id: String,
        /// The folder to make [default: INTENT-OPERATION, here]
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
        /// Go on even if a secret of the operation cannot be fetched, and so cannot be sought in the bundle
        #[arg(long)]
        unsearched: bool,
    },
    /// Remove old logs and artifacts, and compress old files of the journal
    Gc(Gc),
    /// Mend a ledger that is refused: keep every byte, and hold what might run twice
    Repair(Repair),
    /// Ask an agent, which answers from its persona, memory and notes, and may run what policy lets it
    Ask(agents::Ask),
    /// List, add, search and retire what is remembered
    Memory {
        #[command(subcommand)]
        action: Option<agents::Memory>,
        /// Take this for the time (RFC 3339)
        #[arg(long, value_name = "TIME", value_parser = crate::root::parse_now, global = true)]
        now: Option<Timestamp>,
    },
    /// Print what memory, notes and artifacts have on a subject, within a budget
    Context(agents::Context),
    /// Serve this root to an agent, as an MCP server on stdio
    Mcp {
        /// Whose policy rows hold
        #[arg(long, value_name = "NAME", value_parser = agents::name)]
        agent: AgentName,
    },
    /// Serve this root to other agents, over A2A on HTTP
    A2a(A2a),
    /// Print a cron line, a systemd or launchd timer, an AppArmor profile, a JSON Schema, shell completions or the manual
    Print(Print),
}

#[derive(Args)]
#[command(arg_required_else_help = true)]
pub struct Import {
    /// A contract (.json) or a program (.md)
    pub file: Option<PathBuf>,
    #[command(subcommand)]
    pub other: Option<Other>,
}

#[derive(Subcommand)]
pub enum Other {
    /// Write an intent for each line of a crontab
    Crontab {
        /// The crontab, or - for standard input
        file: PathBuf,
        /// Say that each job is safe to repeat, so that one which is interrupted runs again by itself
        #[arg(long)]
        idempotent: bool,
        /// Ask for no sandbox, in place of the `needs` that can be seen
        #[arg(long)]
        unconfined: bool,
    },
}

#[derive(Subcommand)]
pub enum Connectors {
    /// The same as no subcommand
    List,
    /// Try an outside connector against the protocol, granted nothing beyond its stage; keeps nothing
    Test(ConnectorTest),
}

#[derive(Args)]
pub struct ConnectorTest {
    /// The NAME of connectors/NAME.md
    pub name: String,
    /// The parameters of the sample; for an `each`, the file as item=PATH
    #[arg(value_name = "NAME=VALUE")]
    pub params: Vec<String>,
    /// Take settings, inputs and outputs from this intent [default: the first that uses the connector]
    #[arg(long, value_name = "ID")]
    pub intent: Option<String>,
}

#[derive(Args)]
pub struct At {
    /// Take this for the time (RFC 3339)
    #[arg(long, value_name = "TIME", value_parser = crate::root::parse_now)]
    pub now: Option<Timestamp>,
}

#[derive(Args)]
pub struct New {
    /// Its id, which puts it in intents/; or a workspace path
    pub name: String,
    /// A ready-made job
    #[arg(long, value_name = "RECIPE", value_parser = crate::app::new::RECIPES.each_ref().map(|recipe| recipe.name))]
    pub from: Option<String>,
    /// Also write the policy rows that the recipe needs, to policies/NAME.md
    #[arg(long, requires = "from")]
    pub allow: bool,
    /// The recipe's values, such as feed=URL
    #[arg(value_name = "KEY=VALUE", requires = "from")]
    pub values: Vec<String>,
}

#[derive(Args)]
pub struct Init {
    /// The folder of the new root
    pub dir: PathBuf,
    /// Run a first cycle
    #[arg(long)]
    pub run: bool,
    /// Use this folder of notes, such as an Obsidian vault; from the current folder, but `.` is the root itself
    #[arg(long, value_name = "PATH")]
    pub workspace: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    /// The intent; or an agenda item, as NOTE:LINE or one of its operations
    pub id: String,
    /// Its parameters; for an `each`, the file as item=PATH
    #[arg(value_name = "NAME=VALUE")]
    pub params: Vec<String>,
    /// End with what the sandbox refused it, and the `needs` that would allow that; runs a paused intent too
    #[arg(long)]
    pub trace: bool,
    /// Print the job's output as it comes; with --json, to standard error
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Args)]
pub struct RunOnce {
    /// Say what would happen; run and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Set the cycle's clock (RFC 3339); the ledger says that it was given
    #[arg(long, value_name = "TIME", value_parser = crate::root::parse_now)]
    pub now: Option<Timestamp>,
    #[command(flatten)]
    pub workers: Workers,
    #[command(flatten)]
    pub git: CycleGit,
    /// Become the runner of a ledger that another has written
    #[arg(long)]
    pub take_over: bool,
    /// While jobs run, scan again this often; for a timer that starts no second cycle
    #[arg(long, value_name = "TIME", value_parser = mdos_workspace::duration)]
    pub rescan: Option<std::time::Duration>,
    /// mdos has started this cycle itself, and nobody reads its output
    #[arg(long, hide = true)]
    pub detached: bool,
    /// Run only what this agent has asked for
    #[arg(long, hide = true, requires = "detached", value_parser = agents::name)]
    pub agent: Option<AgentName>,
}

#[derive(Args)]
pub struct CycleGit {
    /// After a cycle, commit to Git what mdos wrote, and nothing else
    #[arg(long)]
    pub commit: bool,
    /// Commit, and also pull before and push after
    #[arg(long)]
    pub sync: bool,
}

#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    pub git: CycleGit,
    /// Look for changes instead of being told of them, as a network file system needs
    #[arg(long)]
    pub poll: bool,
    #[command(flatten)]
    pub workers: Workers,
}

#[derive(Args)]
pub struct Worker {
    /// What intents name in `runs_on`
    #[arg(long, value_name = "NAME", value_parser = |text: &str| PoolName::new(text))]
    pub pool: PoolName,
    /// What the ledger calls this worker [default: $MDOS_RUNNER, else the machine's name]
    #[arg(long, value_name = "NAME", value_parser = |text: &str| WorkerName::new(text))]
    pub name: Option<WorkerName>,
    #[command(flatten)]
    pub workers: Workers,
}

#[derive(Args)]
pub struct Agenda {
    /// Also those that are ticked or cancelled
    #[arg(long)]
    pub all: bool,
    /// Only those of this project; may be repeated
    #[arg(long, value_name = "NAME")]
    pub project: Vec<String>,
    /// Only those in this note, folder or glob; may be repeated
    #[arg(long, value_name = "PATH")]
    pub path: Vec<String>,
    /// Only those with this tag, or one below it; may be repeated
    #[arg(long, value_name = "TAG")]
    pub tag: Vec<String>,
    #[command(flatten)]
    pub at: At,
}

#[derive(Args)]
pub struct Workers {
    /// Run at most this many operations at once [default: `jobs` in mdos.yaml, else the number of cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_JOBS)))]
    pub jobs: Option<u32>,
}

#[derive(Args)]
pub struct Log {
    /// Only entries of this intent
    #[arg(long, value_name = "ID")]
    pub intent: Option<String>,
    /// Only entries of this operation
    #[arg(long, value_name = "ID")]
    pub operation: Option<String>,
    /// Only this event type, such as `operation.committed`, or family, such as `operation`; may be repeated
    #[arg(long, value_name = "TYPE")]
    pub event: Vec<String>,
    /// From this time on: RFC 3339, a date, or a length of time ago such as `2h`
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Up to this time; a date includes that day
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
}

#[derive(Args)]
pub struct Verify {
    /// A folder that `mdos export` wrote; this needs no root
    pub bundle: Option<PathBuf>,
    /// Demand that all of it is signed by this SSH public key
    #[arg(long, value_name = "PATH")]
    pub key: Option<PathBuf>,
}

#[derive(Args)]
pub struct Replay {
    /// Write nothing, and exit 1 if a report differs, or with --restore if an artifact is missing
    #[arg(long)]
    pub check: bool,
    /// Also bring back the artifacts that are missing; never overwrites a file
    #[arg(long)]
    pub restore: bool,
    /// Write the reports and artifacts into this new folder, and leave the root alone
    #[arg(long, value_name = "DIR", conflicts_with_all = ["check", "restore"])]
    pub into: Option<PathBuf>,
    /// Stop at this entry
    #[arg(long, value_name = "SEQ", requires = "into", value_parser = value_parser!(u64).range(1..))]
    pub to: Option<u64>,
    /// Run operations without effects again in a scratch stage, and say which give other bytes [default: all whose
    /// artifacts are current]
    #[arg(long, value_name = "ID", num_args = 0.., conflicts_with_all = ["check", "restore", "into"])]
    pub rerun: Option<Vec<String>>,
}

#[derive(Args)]
pub struct Gc {
    /// Say what would go; change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// In place of each period under `retention`, such as `30d`
    #[arg(long, value_name = "TIME", value_parser = mdos_workspace::duration)]
    pub older_than: Option<std::time::Duration>,
    #[command(flatten)]
    pub at: At,
}

#[derive(Args)]
pub struct Repair {
    /// Say what would be done and held; change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Let what is safe to repeat run again unasked
    #[arg(long)]
    pub hold_writes_only: bool,
    /// Also become the runner, if another wrote the entries that stay
    #[arg(long)]
    pub take_over: bool,
    /// With `signing_key`: sign the result, though nothing proves that its entries are those that were written here
    #[arg(long)]
    pub vouch: bool,
    #[command(flatten)]
    pub at: At,
}
