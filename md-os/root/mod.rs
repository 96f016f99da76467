//! The lowest layer: a root and its settings, the clock, the lock, signals and signing.

mod clock;
pub mod detached;
mod error;
pub mod git;
mod lock;
pub mod machine;
mod rescan;
pub mod shutdown;
pub mod signing;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mdos_connectors::built_in;
use mdos_ledger::Digest;
use mdos_ledger::cache::StampTime;
use mdos_ledger::state::Outcome;
use mdos_workspace::layout::Layout;
use mdos_workspace::overlay::Overlay;
use mdos_workspace::settings::{FILE_NAME, Settings};

pub use clock::{Clock, parse_now};
pub use error::{BadSettings, Unsigned, Usage, UsageDetail, usage, usage_with};
pub use lock::Lock;
pub use rescan::{Rescan, RescanSignal};

pub struct Root {
    pub layout: Layout,
    pub settings: Settings,
    /// Taken before anything was read, so that a file which has changed since is not cached.
    pub look: StampTime,
    pub notify: Notify,
}

/// Only the front end prints. Lower layers call this function with messages that cannot wait until they return.
pub type Notify = fn(Notice<'_>);

pub enum Notice<'a> {
    Warning(&'a str),
    /// Something has failed, and the command goes on.
    Error(&'a str),
    /// An extra detail of an error that is about to be returned.
    Detail(&'a str),
    /// The command needs the lock, and a cycle has it.
    WaitingForLock,
    /// An outcome to print: the ledger counts it as reported, but the command's result does not include it.
    Outcome(&'a Outcome),
}

/// For ids and keys that must differ between roots and runs.
pub fn random() -> io::Result<Digest> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(Digest::of(bytes))
}

/// `-C DIR`, else `MDOS_ROOT`, else the nearest folder upward that has the settings file.
pub fn find(given: Option<PathBuf>) -> Result<PathBuf> {
    let is_root = |folder: &Path| folder.join(FILE_NAME).symlink_metadata().is_ok();
    let fix = "go to the folder of your root, or name it with `-C DIR`; `mdos init DIR` makes a new one";
    let folder = match given
        .or_else(|| std::env::var_os("MDOS_ROOT").filter(|root| !root.is_empty()).map(PathBuf::from))
    {
        Some(folder) if is_root(&folder) => folder,
        Some(folder) => return Err(usage(format!("{} is not a root: it has no {FILE_NAME}", folder.display()), fix)),
        None => {
            let here = std::env::current_dir().context("cannot tell the current folder")?;
            let nearest = here.ancestors().find(|folder| is_root(folder));
            nearest.ok_or_else(|| usage(format!("there is no {FILE_NAME} here or in a folder above"), fix))?.to_owned()
        }
    };
    Ok(folder.canonicalize()?)
}

impl Root {
    pub fn open(folder: &Path, notify: Notify) -> Result<Self> {
        Self::open_through(Overlay::default(), folder, notify)
    }

    /// The root as it would be with the overlay's files. It is only for dry runs.
    pub fn open_through(overlay: Overlay, folder: &Path, notify: Notify) -> Result<Self> {
        ensure!(folder.to_str().is_some(), "the path of the root is not UTF-8; rename {}", folder.display());
        let look = StampTime::now();
        let settings = Settings::load_through(&overlay, folder).map_err(BadSettings)?;
        Ok(Self { layout: Layout { overlay, ..Layout::new(folder, &settings, built_in::ALL) }, settings, look, notify })
    }

    /// For a command that needs only the ledger: an audit must work even if the settings are broken.
    pub fn open_for_audit(folder: &Path, notify: Notify) -> Self {
        let look = StampTime::now();
        let settings = Settings::load(folder).unwrap_or_default();
        Self { layout: Layout::new(folder, &settings, built_in::ALL), settings, look, notify }
    }

    /// The same root, with its settings read again.
    pub fn reopen(&self) -> Result<Self> {
        Self::open(&self.layout.root, self.notify)
    }

    pub fn warn(&self, message: &str) {
        (self.notify)(Notice::Warning(message));
    }

    /// How many jobs may run at once. `given` is from the command line.
    pub fn jobs(&self, given: Option<u32>) -> usize {
        given.or(self.settings.jobs).map_or_else(mdos_ledger::parallel::cores, |jobs| jobs as usize)
    }

    pub fn clock(&self, now: Option<Timestamp>) -> Clock {
        Clock::new(self.settings.timezone.clone().unwrap_or_else(TimeZone::system), now)
    }
}
