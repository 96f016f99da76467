//! Graceful shutdown: after a signal nothing more starts, and running jobs get a moment to finish.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

const GRACE: Duration = Duration::from_secs(3);

static ASKED_AT: OnceLock<Instant> = OnceLock::new();
static ASKED_TWICE: AtomicBool = AtomicBool::new(false);

/// Installs signal handlers that request a shutdown and call `wake`.
pub fn listen(wake: impl Fn() + Send + 'static) -> io::Result<()> {
    // Handle SIGHUP only on a terminal: under `nohup` it is ignored, and must stay so.
    let hang_up = Some(SIGHUP).filter(|_| std::io::IsTerminal::is_terminal(&io::stdout()));
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    std::thread::spawn(move || {
        for _ in &mut signals {
            ASKED_TWICE.store(ASKED_AT.set(Instant::now()).is_err(), Ordering::Relaxed);
            wake();
        }
    });
    Ok(())
}

pub fn is_requested() -> bool {
    ASKED_AT.get().is_some()
}

/// Whether running jobs are to be killed.
pub fn is_urgent() -> bool {
    ASKED_AT.get().is_some_and(|at| at.elapsed() >= GRACE) || ASKED_TWICE.load(Ordering::Relaxed)
}
