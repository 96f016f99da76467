//! Reads the memory entries that a job wrote to `$MDOS_REMEMBER`. Any error here makes the job `unverified`.

use std::io;

use mdos_ledger::disk;
use mdos_ledger::event::{Access, Memo};
use mdos_workspace::document;
use mdos_workspace::memory::{Draft, MAX_AT_ONCE, MemoError, Origin};

use super::JobRunner;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error("the job has no `needs: {{memory: write}}`")]
    NotGranted,
    #[error("it is a link")]
    Link,
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is not text")]
    NotText,
    #[error("it holds a secret")]
    Secret,
    #[error("line {0} holds a secret")]
    SecretInLine(usize),
    #[error("line {line}: {cause}")]
    BadLine { line: usize, cause: MemoError },
    #[error("it has more than {MAX_AT_ONCE} entries")]
    TooMany,
}

impl JobRunner<'_> {
    pub(super) fn read_memos(&self) -> Result<Vec<Memo>, MemoryError> {
        let path = self.signal_file("remember");
        if path.symlink_metadata().is_err() {
            return Ok(Vec::new());
        } else if !self.clearance.granted.memory.contains(&Access::Write) {
            return Err(MemoryError::NotGranted);
        } else if path.is_symlink() {
            return Err(MemoryError::Link);
        }
        let text = document::text(&disk::read(&path, MAX_BYTES)?).ok_or(MemoryError::NotText)?;
        if self.redact(&text) != text {
            return Err(MemoryError::Secret);
        }
        let intent = &self.job.due.intent;
        let clock = &self.job.host.context.clock;
        let basis = intent.basis().max(self.clearance.basis);
        let origin = Origin { source: intent.source.as_str(), basis, now: clock.now(), zone: &clock.zone };
        let mut memos = Vec::new();
        for (line, draft) in Draft::read_lines(&text) {
            let memo = draft
                .and_then(|draft| draft.into_memo(origin))
                .map_err(|cause| MemoryError::BadLine { line, cause })?;
            if self.redact(&memo.text) != memo.text {
                return Err(MemoryError::SecretInLine(line));
            } else if memos.len() == MAX_AT_ONCE {
                return Err(MemoryError::TooMany);
            }
            memos.push(memo);
        }
        Ok(memos)
    }
}
