//! The arguments of `logs` and `show`.

use clap::Args;

#[derive(Args)]
pub struct Logs {
    /// An operation; or for its latest, an intent or an agenda item as NOTE:LINE
    #[arg(required_unless_present = "failed")]
    pub id: Option<String>,
    /// Go on printing while the job runs
    #[arg(long, short)]
    pub follow: bool,
    /// The latest run that failed, was unverified or is unknown; without ID, of any intent
    #[arg(long)]
    pub failed: bool,
    /// This attempt of the operation, counted from 1 [default: its latest]
    #[arg(long, value_name = "N", conflicts_with = "failed")]
    pub attempt: Option<u32>,
}

#[derive(Args)]
pub struct Show {
    /// An operation; or for its latest that made the file, an intent or an agenda item as NOTE:LINE
    pub id: String,
    /// The file, as a path in the workspace [default: list the files]
    pub path: Option<String>,
}
