//! The arguments of `diff` and `trace`.

use std::path::PathBuf;

use clap::Args;

use super::At;

#[derive(Args)]
pub struct Diff {
    /// The Git revision to compare the working tree with; `main...` is where this branch left `main`
    #[arg(value_name = "REV", default_value = "HEAD")]
    pub revision: String,
    /// Exit 1 if anything would be allowed to do more than before
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub at: At,
}

#[derive(Args)]
pub struct Trace {
    /// A file or a folder, relative to the current folder or to the workspace. It need not exist any more
    pub path: PathBuf,
}
