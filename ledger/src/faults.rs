//! Fault injection for tests, at the Nth step in `disk.rs`. With `MDOS_FAULT`:
//!
//! - `kill:N` kills the process before it, and `stop:N` stops the process there until it is continued;
//! - `full:N` and `eio:N` fail it, a write halfway; `stays-full:N` also fails each later write;
//! - `trace:0` prints each step.
//!
//! With `MDOS_TAPE`, each step is added to that file as a [`Taped`], and no sync reaches the real disk: the reader of
//! the tape keeps track of what is durable. `MDOS_OMIT` names the `FILE:LINE` of a sync that is left out.
//! `MDOS_SEGMENT_BYTES` makes the journal roll over sooner. `MDOS_PACK_BYTES` does that for packs, and an object of twice
//! that size is then large. `MDOS_NFS` takes away exchanges and file leases.
//! `MDOS_LONG_QUEUE` is the number of waiting operations from which a cycle uses group commit.

#![expect(clippy::disallowed_methods, reason = "it writes the tape, and tears writes on purpose")]

use std::fs::{self, File};
use std::io::{self, Write};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustix::io::Errno;
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

use crate::disk::Step;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Taped {
    /// `bytes` is what the step wrote. Failed steps are recorded only if they are writes or syncs.
    Step {
        step: Step,
        path: PathBuf,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
        failed: bool,
    },
    /// The `FILE:LINE` of a call that syncs.
    Site(String),
}

/// The step counter. It stays locked during each step, so that the tape has the steps in their true order.
static STEPS: Mutex<u64> = Mutex::new(0);

static FAULT: LazyLock<Option<(String, u64)>> = LazyLock::new(|| {
    let setting = std::env::var("MDOS_FAULT").ok()?;
    let (kind, step) = setting.split_once(':')?;
    Some((kind.to_owned(), step.parse().ok()?))
});

pub(crate) static SEGMENT_BYTES: LazyLock<Option<u64>> =
    LazyLock::new(|| std::env::var("MDOS_SEGMENT_BYTES").ok()?.parse().ok());

pub(crate) static PACK_BYTES: LazyLock<Option<u64>> =
    LazyLock::new(|| std::env::var("MDOS_PACK_BYTES").ok()?.parse().ok());

pub(crate) static SIMULATES_NFS: LazyLock<bool> = LazyLock::new(|| std::env::var_os("MDOS_NFS").is_some());

pub(crate) static LONG_QUEUE: LazyLock<Option<usize>> =
    LazyLock::new(|| std::env::var("MDOS_LONG_QUEUE").ok()?.parse().ok());

static TAPE: LazyLock<Option<File>> =
    LazyLock::new(|| File::options().append(true).open(std::env::var_os("MDOS_TAPE")?).ok());

fn tape(taped: &Taped) -> io::Result<()> {
    TAPE.as_ref().map_or(Ok(()), |mut tape| tape.write_all((serde_json::to_string(taped)? + "\n").as_bytes()))
}

pub(crate) fn omits(site: &Location<'_>) -> bool {
    let site = format!("{}:{}", site.file(), site.line());
    let is_omitted = std::env::var("MDOS_OMIT").is_ok_and(|omitted| omitted == site);
    let _ = tape(&Taped::Site(site));
    is_omitted
}

/// Under `stop:N` with a tape, the process also stops where it would wait for a writer. Returns whether it did.
pub(crate) fn yields_to_writer() -> bool {
    let is_watched = TAPE.is_some() && FAULT.as_ref().is_some_and(|(kind, _)| kind == "stop");
    is_watched && signal_hook::low_level::raise(Signal::STOP.as_raw()).is_ok()
}

pub(crate) fn around(step: &Step, path: &Path, action: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    if FAULT.is_none() && TAPE.is_none() {
        return action();
    }
    let mut count = STEPS.lock().unwrap_or_else(PoisonError::into_inner);
    *count += 1;
    let error = fault(*count, step, path)?;
    let grows = matches!(step, Step::Create | Step::Append);
    let from = match step {
        Step::Append => path.metadata()?.len(),
        Step::Overwrite(offset) => *offset,
        _ => 0,
    };
    match error {
        Some(_) if grows => {
            action()?;
            let file = File::options().write(true).open(path)?;
            file.set_len(from.midpoint(file.metadata()?.len()))?;
        }
        Some(error) if *step != Step::Sync => return Err(error.into()),
        None if *step != Step::Sync || TAPE.is_none() => action()?,
        _ => {}
    }
    let writes = TAPE.is_some() && (grows || matches!(step, Step::Overwrite(_)));
    let bytes = if writes { fs::read(path)?.split_off(from as usize) } else { Vec::new() };
    tape(&Taped::Step { step: step.clone(), path: path.to_owned(), bytes, failed: error.is_some() })?;
    error.map_or(Ok(()), |error| Err(error.into()))
}

fn fault(count: u64, step: &Step, path: &Path) -> io::Result<Option<Errno>> {
    let Some((kind, at)) = &*FAULT else { return Ok(None) };
    let needs_room = matches!(step, Step::MakeFolder | Step::Create | Step::Append);
    match kind.as_str() {
        "trace" => eprintln!("{} {}", step.verb(), path.display()),
        "stays-full" if count > *at && needs_room => return Ok(Some(Errno::NOSPC)),
        _ if count != *at => {}
        "kill" => kill_process(getpid(), Signal::KILL)?,
        // `raise` signals this thread, so the thread stops before it can perform the step.
        "stop" => signal_hook::low_level::raise(Signal::STOP.as_raw())?,
        "full" | "stays-full" => return Ok(Some(Errno::NOSPC)),
        "eio" => return Ok(Some(Errno::IO)),
        _ => {}
    }
    Ok(None)
}
