//! The command line.

pub mod agents;
mod decisions;
mod logs;
mod print;
mod review;
mod serve;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};
use jiff::Timestamp;
use mdos_ledger::{AgentName, PoolName, WorkerName};
use mdos_workspace::settings::MAX_JOBS;

pub use decisions::{Approve, Cancel, Git, Reject, Resolve, Signing};
pub use logs::{Logs, Show};
pub use print::{Print, Printable, SchemaName, Sharing};
pub use review::{Diff, Trace};
pub use serve::{A2a, Serve};

/// Run scripts and AI agents from a folder of Markdown, in a sandbox, and keep a record of what they did
#[derive(Parser)]
#[command(name = "mdos", version, max_term_width = 120)]
pub struct Cli {
    /// The root to use [default: $MDOS_ROOT, else the nearest mdos.yaml in this folder or above]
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
    /// Make a root, with a policy and two example jobs
    Init(Init),
    /// Write a new intent from a template, or install a recipe
    New(New),
    /// Find mistakes in intents, policy and settings
    Check {
        /// Check only this file or folder. A .json file is checked as a hello.task/v1 contract, and needs no root
        file: Option<PathBuf>,
        #[command(flatten)]
        at: At,
    },
    /// Show what your changes since a Git revision would allow
    Diff(Diff),
    /// Show mistakes in your editor as you type (a language server)
    Lsp {
        /// Some editors pass this; it changes nothing
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Turn a crontab or another format into paused intents
    Import(Import),
    /// List the connectors and models, or test your own connector
    Connectors {
        #[command(subcommand)]
        action: Option<Connectors>,
    },
    /// Run the jobs that are due, then exit; this is what cron calls
    RunOnce(RunOnce),
    /// Keep running, and start jobs as they become due
    Watch(Watch),
    /// Run jobs that other machines send over NATS
    Worker(Worker),
    /// Run one intent or checkbox now, and wait for its result
    Run(Run),
    /// Add the policy rows that an intent lacks, after asking you
    Allow {
        /// An intent, or a checkbox as NOTE:LINE
        id: String,
        /// Add them without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Resume a paused intent, by setting `enabled: true` in it
    Enable {
        /// The intent
        id: String,
    },
    /// Pause an intent, by setting `enabled: false` in it
    Disable {
        /// The intent
        id: String,
    },
    /// Show the state of each intent, and of each open checkbox that calls one
    Status {
        /// Show only these intents, or these checkboxes as NOTE:LINE
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// Exit 1 if anything is failed, unverified, denied, invalid, unknown or overdue, or if a result could not be
        /// copied into the workspace
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        at: At,
    },
    /// List the checkboxes in your notes, by date and priority
    Agenda(Agenda),
    /// Show why a job ran or did not, and what came of it
    Explain {
        /// An operation's id. An intent, or a checkbox as NOTE:LINE, stands for its latest operation
        id: String,
    },
    /// Print a job's output, or follow it while the job runs
    Logs(Logs),
    /// Print a file that a job made, even if the job failed
    Show(Show),
    /// Show where a file came from, and what was made from it
    Trace(Trace),
    /// List the entries of the ledger
    Log(Log),
    /// Serve the web page, with a JSON API, metrics and webhooks
    Serve(Serve),
    /// Show the state of your notification channels, or test them
    Notify {
        /// Send a test message to each channel
        #[arg(long)]
        test: bool,
    },
    /// Read a job's approval request, and let exactly that run
    Approve(Approve),
    /// Refuse an approval request, or withdraw an intent's approvals
    Reject(Reject),
    /// Stop a job that is running, or drop one that is waiting
    Cancel(Cancel),
    /// Say whether an interrupted job had its effect
    Resolve(Resolve),
    /// Mark a file that a job or an agent wrote as checked by you
    Accept {
        /// The file. If a job made it, it must still pass that job's schema and `verify` block
        path: PathBuf,
        #[command(flatten)]
        signing: Signing,
    },
    /// Reverse the changes that a job made to the workspace
    Undo {
        /// An operation's id, a checkbox as NOTE:LINE, or an intent's id for its latest operation that changed a file
        id: String,
        #[command(flatten)]
        signing: Signing,
    },
    /// Check that the ledger, or an exported bundle, is intact
    Verify(Verify),
    /// Rebuild the reports, or restore files, from the ledger
    Replay(Replay),
    /// Write the evidence for one operation to a folder
    Export {
        /// An operation's id, or an intent's id for its latest operation that ran
        id: String,
        /// The folder to make [default: INTENT-OPERATION, here]
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
        /// Export even if mdos cannot read one of the job's secrets, and so cannot check that the bundle is free of it
        #[arg(long)]
        unsearched: bool,
    },
    /// Remove old logs and old versions of files, to save space
    Gc(Gc),
    /// Repair a damaged ledger, without deleting anything
    Repair(Repair),
    /// Ask a model, which can read notes and run jobs as policy allows
    Ask(agents::Ask),
    /// Manage the facts that models are told
    Memory {
        #[command(subcommand)]
        action: Option<agents::Memory>,
        /// Pretend that it is this time, such as 2027-01-04T08:00:00Z
        #[arg(long, value_name = "TIME", value_parser = crate::root::parse_now, global = true)]
        now: Option<Timestamp>,
    },
    /// Print the memory and the notes that are relevant to a subject
    Context(agents::Context),
    /// Serve this root to an agent on this machine, over MCP
    Mcp {
        /// The agent's name. It may do what the policy allows to `agent:NAME`
        #[arg(long, value_name = "NAME", value_parser = agents::name)]
        agent: AgentName,
    },
    /// Serve this root to agents on the network, over A2A
    A2a(A2a),
    /// Print a cron line, a timer, completions or another set-up file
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
        /// Mark each job as safe to repeat, so that mdos runs it again if it is interrupted
        #[arg(long)]
        idempotent: bool,
        /// Import the jobs to run without a sandbox, instead of guessing their `needs`
        #[arg(long)]
        unconfined: bool,
    },
}

#[derive(Subcommand)]
pub enum Connectors {
    /// List the connectors with their settings, and the models (the default)
    List,
    /// Check that your connector follows the protocol. It gets no network or secrets, and its outputs are not kept
    Test(ConnectorTest),
}

#[derive(Args)]
pub struct ConnectorTest {
    /// The NAME of connectors/NAME.md
    pub name: String,
    /// Parameters for the test run. If the intent has `each`, name a file as item=PATH
    #[arg(value_name = "NAME=VALUE")]
    pub params: Vec<String>,
    /// Take settings, inputs and outputs from this intent [default: the first that uses the connector]
    #[arg(long, value_name = "ID")]
    pub intent: Option<String>,
}

#[derive(Args)]
pub struct At {
    /// Pretend that it is this time, such as 2027-01-04T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = crate::root::parse_now)]
    pub now: Option<Timestamp>,
}

#[derive(Args)]
pub struct New {
    /// The new intent's id, which becomes intents/NAME.md; or its path in the workspace
    pub name: String,
    /// Start from a ready-made job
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
    /// Also run the example jobs
    #[arg(long)]
    pub run: bool,
    /// Use this folder of notes, such as an Obsidian vault. No file in it is overwritten. `.` means the root itself
    #[arg(long, value_name = "PATH")]
    pub workspace: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    /// An intent; or a checkbox, as NOTE:LINE or as the id of one of its operations
    pub id: String,
    /// The intent's parameters. If it has `each`, name the file as item=PATH
    #[arg(value_name = "NAME=VALUE")]
    pub params: Vec<String>,
    /// After the run, list what the sandbox refused, as `needs` to paste. This runs a paused intent too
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
    /// Pretend that it is this time, such as 2027-01-04T08:00:00Z. Jobs really run, unless you add --dry-run
    #[arg(long, value_name = "TIME", value_parser = crate::root::parse_now)]
    pub now: Option<Timestamp>,
    #[command(flatten)]
    pub workers: Workers,
    #[command(flatten)]
    pub git: CycleGit,
    /// Make this machine the one that runs the jobs, in place of another
    #[arg(long)]
    pub take_over: bool,
    /// While jobs run, look for new work this often, such as `1m`. A systemd or launchd timer needs this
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
    /// Poll for changed files, as a network file system needs
    #[arg(long)]
    pub poll: bool,
    #[command(flatten)]
    pub workers: Workers,
}

#[derive(Args)]
pub struct Worker {
    /// Run the jobs whose `runs_on` has this name
    #[arg(long, value_name = "NAME", value_parser = |text: &str| PoolName::new(text))]
    pub pool: PoolName,
    /// This worker's name in the ledger [default: $MDOS_RUNNER, else the machine's name]
    #[arg(long, value_name = "NAME", value_parser = |text: &str| WorkerName::new(text))]
    pub name: Option<WorkerName>,
    #[command(flatten)]
    pub workers: Workers,
}

#[derive(Args)]
pub struct Agenda {
    /// Also list checkboxes that are ticked or cancelled
    #[arg(long)]
    pub all: bool,
    /// Only checkboxes of this project; may be repeated
    #[arg(long, value_name = "NAME")]
    pub project: Vec<String>,
    /// Only checkboxes in this note, folder or glob; may be repeated
    #[arg(long, value_name = "PATH")]
    pub path: Vec<String>,
    /// Only checkboxes with this tag, or a tag nested in it; may be repeated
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
    /// Fail unless everything is signed by this SSH public key
    #[arg(long, value_name = "PATH")]
    pub key: Option<PathBuf>,
}

#[derive(Args)]
pub struct Replay {
    /// Write nothing, and exit 1 if a report differs, or with --restore if an artifact is missing
    #[arg(long)]
    pub check: bool,
    /// Also bring back missing files that jobs made. No file is overwritten
    #[arg(long)]
    pub restore: bool,
    /// Write the reports and artifacts into this new folder, and leave the root alone
    #[arg(long, value_name = "DIR", conflicts_with_all = ["check", "restore"])]
    pub into: Option<PathBuf>,
    /// With --into, show the state as of this ledger entry
    #[arg(long, value_name = "SEQ", requires = "into", value_parser = value_parser!(u64).range(1..))]
    pub to: Option<u64>,
    /// Run operations again, without keeping anything, and say which give different files. Jobs with outside effects
    /// are skipped [default: each operation whose files are still current]
    #[arg(long, value_name = "ID", num_args = 0.., conflicts_with_all = ["check", "restore", "into"])]
    pub rerun: Option<Vec<String>>,
}

#[derive(Args)]
pub struct Gc {
    /// Say what would be removed, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Use this age, such as `30d`, in place of the periods under `retention` in mdos.yaml
    #[arg(long, value_name = "TIME", value_parser = mdos_workspace::duration)]
    pub older_than: Option<std::time::Duration>,
    #[command(flatten)]
    pub at: At,
}

#[derive(Args)]
pub struct Repair {
    /// Say what a repair would do, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Afterwards, ask for approval only of jobs that are not safe to repeat
    #[arg(long)]
    pub hold_writes_only: bool,
    /// Also make this machine the one that runs the jobs
    #[arg(long)]
    pub take_over: bool,
    /// With `signing_key`: sign the repaired ledger, even though mdos cannot prove that nobody tampered with it
    #[arg(long)]
    pub vouch: bool,
    #[command(flatten)]
    pub at: At,
}
