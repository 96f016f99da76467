//! Finds a root and reads its settings.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mdos_ledger::cache::Look;
use mdos_workspace::layout::Layout;
use mdos_workspace::settings::{FILE_NAME, Settings};

use crate::clock::Clock;
use crate::exit::{BadSettings, usage};

pub struct Root {
    pub layout: Layout,
    pub settings: Settings,
    /// From before anything was read.
    pub look: Look,
}

/// `-C DIR`, else `MDOS_ROOT`, else the nearest folder upward that has the settings file.
pub fn find(given: Option<PathBuf>) -> Result<PathBuf> {
    let is_root = |folder: &Path| folder.join(FILE_NAME).symlink_metadata().is_ok();
    let fix = "make one with `mdos init DIR`, or name one with `-C DIR`";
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
    pub fn open(folder: &Path) -> Result<Self> {
        ensure!(folder.to_str().is_some(), "the path of the root is not UTF-8; rename {}", folder.display());
        let (look, settings) = (Look::now(), Settings::load(folder).map_err(BadSettings)?);
        Ok(Self { layout: Layout::new(folder, &settings), settings, look })
    }

    /// For what needs only the ledger: an audit must not depend on the settings being sound.
    pub fn bare(folder: &Path) -> Self {
        let (look, settings) = (Look::now(), Settings::load(folder).unwrap_or_default());
        Self { layout: Layout::new(folder, &settings), settings, look }
    }

    pub fn clock(&self, now: Option<Timestamp>) -> Clock {
        Clock::new(self.settings.timezone.clone().unwrap_or_else(TimeZone::system), now)
    }
}
