//! Faults for tests. `MDOS_FAULT=kill:N` kills the process before the Nth step of the write seam, `full:N` fails that
//! step with "no space", and `trace:0` prints each step.

use std::io;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Signal, getpid, kill_process};

static STEPS: AtomicU64 = AtomicU64::new(0);
static FAULT: LazyLock<Option<(String, u64)>> = LazyLock::new(|| {
    let setting = std::env::var("MDOS_FAULT").ok()?;
    let (kind, step) = setting.split_once(':')?;
    Some((kind.to_owned(), step.parse().ok()?))
});

pub fn inject(verb: &str, path: &Path) -> io::Result<()> {
    let Some((kind, at)) = &*FAULT else { return Ok(()) };
    let due = STEPS.fetch_add(1, Ordering::SeqCst) + 1 == *at;
    match kind.as_str() {
        "trace" => eprintln!("{verb} {}", path.display()),
        "kill" if due => kill_process(getpid(), Signal::KILL)?,
        "full" if due => return Err(rustix::io::Errno::NOSPC.into()),
        _ => {}
    }
    Ok(())
}
