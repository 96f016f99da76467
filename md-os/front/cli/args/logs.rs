//! The arguments of `logs` and `show`.

use clap::Args;

#[derive(Args)]
pub struct Logs {
    /// An operation's id. An intent, or a checkbox as NOTE:LINE, stands for its latest operation
    #[arg(required_unless_present = "failed")]
    pub id: Option<String>,
    /// Keep printing while the job runs
    #[arg(long, short)]
    pub follow: bool,
    /// Take the latest run that failed, was unverified or is unknown. Without ID, look at every intent
    #[arg(long)]
    pub failed: bool,
    /// This attempt of the operation, counted from 1 [default: its latest]
    #[arg(long, value_name = "N", conflicts_with = "failed")]
    pub attempt: Option<u32>,
}

#[derive(Args)]
pub struct Show {
    /// An operation's id, or an object's digest. An intent, or a checkbox as NOTE:LINE, stands for its latest run that
    /// made the file
    pub id: String,
    /// The file, as a path in the workspace [default: list the files]
    pub path: Option<String>,
}
