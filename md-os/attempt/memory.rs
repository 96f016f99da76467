//! Reads back what a job has asked to have remembered. Each error here makes it `unverified`.

use mdos_ledger::disk;
use mdos_ledger::event::{Access, Memo};
use mdos_workspace::document;
use mdos_workspace::memory::{Draft, MAX_AT_ONCE, Origin};

use super::execute::Executor;

const MAX_BYTES: u64 = 1 << 20;

pub(super) fn read(executor: &Executor<'_>) -> Result<Vec<Memo>, String> {
    let (path, intent, clock) = (executor.signal("remember"), &executor.due.intent, &executor.cycle.setting.clock);
    let unfit = |cause: &dyn std::fmt::Display| format!("$MDOS_REMEMBER cannot be taken: {cause}");
    if path.symlink_metadata().is_err() {
        return Ok(Vec::new());
    } else if !executor.clearance.granted.memory.contains(&Access::Write) {
        return Err(unfit(&"the job has no `needs: {memory: write}`"));
    } else if path.is_symlink() {
        return Err(unfit(&"it is a link"));
    }
    let text = document::text(&disk::read(&path, MAX_BYTES).map_err(|error| unfit(&error))?)
        .ok_or_else(|| unfit(&"it is not text"))?;
    if executor.redact(&text) != text {
        return Err(unfit(&"it holds a secret"));
    }
    let basis = intent.basis().max(executor.clearance.basis);
    let origin = Origin { source: intent.source.as_str(), basis, now: clock.now(), zone: &clock.zone };
    let mut memos = Vec::new();
    for (line, draft) in Draft::read_lines(&text) {
        let memo =
            draft.and_then(|draft| draft.into_memo(origin)).map_err(|cause| unfit(&format!("line {line}: {cause}")))?;
        if executor.redact(&memo.text) != memo.text {
            return Err(unfit(&format!("line {line} holds a secret")));
        } else if memos.len() == MAX_AT_ONCE {
            return Err(unfit(&format!("it has more than {MAX_AT_ONCE} entries")));
        }
        memos.push(memo);
    }
    Ok(memos)
}
