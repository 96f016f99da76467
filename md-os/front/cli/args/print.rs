//! The arguments of `print`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

#[derive(Args)]
pub struct Print {
    #[command(subcommand)]
    pub what: Printable,
    /// Write it to a file in this folder. A timer that is there already is never overwritten
    #[arg(long, value_name = "DIR", global = true)]
    pub into: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Printable {
    /// A line for `crontab -e` that runs this root each minute
    Cron(Sharing),
    /// A systemd service and timer that run this root each minute, for ~/.config/systemd/user
    Systemd(Sharing),
    /// A launchd file that runs this root each minute, for ~/Library/LaunchAgents
    Launchd(Sharing),
    /// An AppArmor profile that lets mdos make namespaces, for /etc/apparmor.d/mdos on Ubuntu 24.04 and later
    Apparmor {
        /// Where mdos is installed [default: this very file]
        #[arg(long, value_name = "PATH")]
        program: Option<PathBuf>,
    },
    /// The JSON Schema of a kind of front matter, of the settings, or of a line of the ledger
    Schema {
        /// What it describes
        name: SchemaName,
    },
    /// A script that completes commands and flags
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
    /// The manual page; with --into, also one for each command
    Man,
    /// Every command and flag, as Markdown
    Reference,
    /// A SKILL.md that teaches a coding agent to write, check and propose intents, for a folder named mdos
    Skill,
}

#[derive(Args)]
pub struct Sharing {
    /// Have each cycle commit to Git
    #[arg(long)]
    pub commit: bool,
    /// Have each cycle pull, commit and push
    #[arg(long)]
    pub sync: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaName {
    Intent,
    Policy,
    Connector,
    Agent,
    Settings,
    Event,
}
