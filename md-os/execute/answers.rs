//! Reads the two files in which a job answers its caller: `$MDOS_RESULT` and `$MDOS_MOVE_TO`.

use std::io::Read;
use std::{fs, io};

use mdos_ledger::event::Move;
use mdos_ledger::objects::MAX_KEPT_BYTES;
use mdos_ledger::text::clip;
use mdos_ledger::{Digest, WorkPath, disk};
use mdos_workspace::scan::{is_addressed, is_note};
use serde::{Deserialize, Serialize};

use super::{JobRunner, ReadBackError};
use crate::observe::link_on_the_way;

pub(super) const RESULT: &str = "result";
pub(super) const MOVE_TO: &str = "move-to";
/// Well above what is kept, so that a secret which begins in the kept part is seen whole and taken out.
const MAX_READ_BYTES: u64 = 128 << 10;
const MAX_RESULT_BYTES: usize = 2000;
const MAX_RESULT_LINES: usize = 20;

/// The texts of both files, without secrets. A worker sends them to its root.
#[derive(Default, Serialize, Deserialize)]
pub struct Answers {
    pub(super) result: Option<String>,
    pub(super) move_to: Option<String>,
}

impl JobRunner<'_> {
    /// Whether anybody reads `$MDOS_RESULT`: the note that called the job, or the channels of `notify`.
    pub(super) fn has_result(&self) -> bool {
        self.job.due.values.note.is_some() || self.job.due.intent.contract.timing.notifies_when_done
    }

    pub fn answers(&self) -> Answers {
        let read = |name: &str| {
            let file = Some(self.signal_file(name)).filter(|file| !file.is_symlink())?;
            let mut bytes = Vec::new();
            disk::open(&file).and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes)).ok()?;
            Some(self.secrets.redactor.redact(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
        };
        let values = &self.job.due.values;
        Answers {
            result: self.has_result().then(|| read(RESULT)).flatten().map(|text| shortened(&text)),
            move_to: values.item.as_ref().and_then(|_| read(MOVE_TO)),
        }
    }

    /// Puts a worker's answers where a local job would have written them.
    pub fn put_answers(&self, Answers { result, move_to }: Answers) -> io::Result<()> {
        for (name, text) in [(RESULT, result), (MOVE_TO, move_to)] {
            let file = self.signal_file(name);
            if let Some(text) = text {
                fs::create_dir_all(file.parent().unwrap_or(&file)).and_then(|()| fs::write(&file, text))?;
            }
        }
        Ok(())
    }

    /// The new path of the job's item, if that has to be settled now, so that links can follow it. `named` is the text of
    /// `$MDOS_MOVE_TO`.
    pub(super) fn item_target(&self, named: Option<&str>) -> Result<Option<WorkPath>, ReadBackError> {
        let contract = &self.job.due.intent.contract;
        let Some(item) = self.job.due.occasion.item() else { return Ok(None) };
        let by_folder = contract.timing.move_to.clone().filter(|_| !contract.edits.is_empty());
        let wanted = match named {
            Some(text) => self.named_target(text)?,
            None => by_folder.map(|folder| Move::into_folder(item.clone(), folder).target()),
        };
        let version =
            Digest::of_file(&self.stage.work().join(&item.path)).ok().filter(|_| self.is_editable(&item.path));
        let version = version.unwrap_or(item.sha256);
        let is_taken = |path: &WorkPath| {
            let place = self.layout().workspace.join(path);
            place.exists() && !version.is_of(&place)
        };
        Ok(wanted.map(|path| if is_taken(&path) { path.with_digest(version) } else { path }))
    }

    /// `None` if the item is to stay.
    fn named_target(&self, text: &str) -> Result<Option<WorkPath>, ReadBackError> {
        let Some(item) = self.job.due.occasion.item().map(|item| &item.path) else { return Ok(None) };
        let refuse = |cause| ReadBackError::BadTarget { text: clip(text, 200), cause };
        let workspace = &self.layout().workspace;
        let mut path = text.trim_start_matches("./").to_owned();
        if path.ends_with('/') {
            path += item.as_str().rsplit('/').next().unwrap_or_default();
        }
        let path = WorkPath::new(path).map_err(refuse)?;
        if path == *item {
            return Ok(None);
        }
        let is_intent = || disk::read(&workspace.join(item), MAX_KEPT_BYTES).is_ok_and(|bytes| is_addressed(&bytes));
        Err(refuse(match path.as_str() {
            text if text.contains(char::is_control) => "a path is one line, with no control character",
            text if text.split('/').any(|name| name.starts_with('.')) => "a file cannot be moved to a hidden place",
            text if text.split('/').any(|name| name.len() > 255) => "a name is at most 255 bytes long",
            _ if link_on_the_way(workspace, &path).is_some() => "the path goes through a link",
            _ if workspace.join(&path).is_dir() => {
                "that is a folder, and only with a `/` at its end does the file keep its name"
            }
            _ if path.as_ref().ancestors().skip(1).any(|above| workspace.join(above).is_file()) => {
                "a part of the path is a file"
            }
            _ if is_note(path.as_ref()) && is_intent() => "the file is an intent, and its path decides what it may do",
            _ => return Ok(Some(path)),
        }))
    }
}

fn shortened(text: &str) -> String {
    let mut lines: Vec<_> = text.lines().take(MAX_RESULT_LINES + 1).collect();
    if let Some(extra) = lines.get_mut(MAX_RESULT_LINES) {
        *extra = "…";
    }
    clip(&lines.join("\n"), MAX_RESULT_BYTES)
}
