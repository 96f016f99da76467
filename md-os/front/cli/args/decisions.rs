//! The arguments of the commands by which a person decides.

use std::path::PathBuf;

use clap::Args;

use crate::app::SigningKey;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("answer").required(true))]
pub struct Resolve {
    /// An operation's id. An intent, or a checkbox as NOTE:LINE, stands for its `unknown` operation
    pub id: String,
    /// It had its effect: record it as done
    #[arg(long, group = "answer")]
    pub happened: bool,
    /// It had no effect: run it again
    #[arg(long, group = "answer")]
    pub not_happened: bool,
    #[command(flatten)]
    pub signing: Signing,
    #[command(flatten)]
    pub git: Git,
}

#[derive(Args)]
pub struct Signing {
    /// Sign with this SSH key [default: one in ~/.ssh that is among the policy's `approvers`]
    #[arg(long, value_name = "PATH", env = "MDOS_KEY")]
    pub key: Option<PathBuf>,
}

impl From<Signing> for SigningKey {
    fn from(Signing { key }: Signing) -> Self {
        key.map_or(Self::Own, Self::At)
    }
}

#[derive(Args)]
pub struct Approve {
    /// An operation's id, an intent, or a checkbox as NOTE:LINE
    pub id: String,
    /// Approve every run for this long, such as `30d`, provided that the intent and its parameters stay the same
    #[arg(long = "for", value_name = "TIME", value_parser = mdos_workspace::duration)]
    pub period: Option<std::time::Duration>,
    /// Approve without asking, but only if the request still has this digest. Its first 12 digits are enough
    #[arg(long, value_name = "HEX")]
    pub digest: Option<String>,
    #[command(flatten)]
    pub signing: Signing,
    #[command(flatten)]
    pub git: Git,
}

#[derive(Args)]
pub struct Reject {
    /// An operation's id, an intent, or a checkbox as NOTE:LINE
    pub id: String,
    /// Your reason, which the ledger records
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub signing: Signing,
    #[command(flatten)]
    pub git: Git,
}

#[derive(Args)]
pub struct Cancel {
    /// An operation's id, an intent, or a checkbox as NOTE:LINE
    pub id: String,
    #[command(flatten)]
    pub signing: Signing,
    #[command(flatten)]
    pub git: Git,
}

#[derive(Args, Clone, Copy)]
pub struct Git {
    /// In a Git clone: pull first, and afterwards commit the decision and push it
    #[arg(long)]
    pub sync: bool,
}
