//! Captures the output of a connector's child process.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// Only the end of the output is kept, since that is where an agent prints its result.
const MAX_KEPT_BYTES: usize = 16 << 20;
/// How long to wait for end of file. A process that the child left behind may hold the pipe open for ever.
const DRAIN_TIME: Duration = Duration::from_millis(500);

pub struct OutputReader {
    kept: Arc<Mutex<VecDeque<u8>>>,
    /// Disconnects when the pipe reaches end of file.
    ended: Receiver<()>,
}

impl OutputReader {
    /// Reads `pipe` on a thread and copies it to stderr as it arrives, so that a killed child still leaves a log.
    pub fn relay(pipe: Option<impl Read + Send + 'static>) -> Self {
        let kept = Arc::new(Mutex::new(VecDeque::new()));
        let (open, ended) = mpsc::channel::<()>();
        let keeping = kept.clone();
        let mut pipe = pipe;
        let mut buffer = vec![0; 1 << 16];
        std::thread::spawn(move || {
            while let Some(Ok(length @ 1..)) = pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
                let _ = std::io::stderr().write_all(&buffer[..length]);
                let mut kept = keeping.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(MAX_KEPT_BYTES);
                kept.drain(..excess);
            }
            drop(open);
        });
        Self { kept, ended }
    }

    /// The captured output. Call this after the child has ended.
    pub fn text(&self) -> String {
        let _ = self.ended.recv_timeout(DRAIN_TIME);
        String::from_utf8_lossy(self.kept.lock().unwrap_or_else(PoisonError::into_inner).make_contiguous()).into_owned()
    }
}
