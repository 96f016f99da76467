//! Turns what a job prints into its log, as it comes: without secrets, and with short paths.

use crate::capture::Capture;
use crate::{Logging, RedactedStream, Redactor};

pub struct LogWriter<'a> {
    stream: RedactedStream<'a>,
    sink: Sink<'a>,
}

struct Sink<'a> {
    logging: &'a Logging,
    capture: Capture,
    has_text: bool,
}

impl<'a> LogWriter<'a> {
    pub fn new(logging: &'a Logging, redactor: &'a Redactor) -> Self {
        Self {
            stream: RedactedStream::new(redactor),
            sink: Sink { logging, capture: Capture::default(), has_text: false },
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.sink.write(self.stream.push(bytes));
    }

    /// Returns the whole log. A job that was cut short may have been halfway through a secret, so what it printed last
    /// is left out if that could be so.
    pub fn finish(mut self, was_cut_short: bool) -> String {
        if !was_cut_short {
            self.sink.write(self.stream.finish());
        }
        if let Some(file) = self.sink.logging.file.as_ref().filter(|_| self.sink.has_text) {
            let _ = file.end_line();
        }
        String::from_utf8_lossy(&self.sink.capture.into_bytes()).into_owned()
    }
}

impl Sink<'_> {
    fn write(&mut self, mut text: String) {
        if text.is_empty() {
            return;
        }
        for (path, short) in &self.logging.short_paths {
            text = text.replace(path, short);
        }
        self.capture.push(text.as_bytes());
        if !std::mem::replace(&mut self.has_text, true) {
            text.insert_str(0, &self.logging.heading);
        }
        // A full disk must not stop the job, since no outcome depends on its log.
        if let Some(file) = &self.logging.file {
            let _ = file.append(&text);
        }
    }
}
