//! Guesses whether a file is completely written. Scanners, downloads and copies write files in parts.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use mdos_decide::plan::Unfinished;
use mdos_ledger::{WorkPath, disk};
use mdos_workspace::glob::Glob;

use super::writers::{Writers, wait_until_closed};

/// How long a file must be unmodified to count as complete.
const USUAL_WAIT: SignedDuration = SignedDuration::from_secs(2);
/// The wait for a file that is empty, or whose writers cannot be detected.
const UNSURE_WAIT: SignedDuration = SignedDuration::from_mins(1);
/// The wait for a file that lacks its format's end marker. After that it is assumed damaged, and its job can say so.
pub const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(10);

/// The endings that browsers, sync tools and download managers give a file until it is whole.
const UNFINISHED_ENDINGS: [&str; 13] = [
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".download",
    ".opdownload",
    ".tmp",
    ".temp",
    ".!qb",
    ".!ut",
    ".!sync",
    ".aria2",
    ".ytdl",
];
/// For PDF, PNG, JPEG and ZIP: the magic bytes, the end marker, and the marker's greatest distance from the end.
const FORMATS: [(&[u8], &[u8], u64); 4] = [
    (b"%PDF-", b"%%EOF", 1024),
    (b"\x89PNG\r\n", b"IEND", 1024),
    (b"\xff\xd8\xff", b"\xff\xd9", 1024),
    (b"PK\x03\x04", b"PK\x05\x06", 22 + 0xffff),
];

/// Whether the file, or a folder above it, has a temporary name such as `a.part`. An ending that one of `globs` spells
/// out does not count.
pub fn has_unfinished_name(path: &WorkPath, globs: &[Glob]) -> bool {
    let path = path.as_str().to_lowercase();
    let is_asked_for = |mark: &str| globs.iter().any(|glob| glob.as_str().to_lowercase().contains(mark));
    let has_ending = |ending: &&str| path.split('/').any(|name| name.ends_with(ending)) && !is_asked_for(ending);
    // Microsoft Office keeps a `~$` lock file beside each open document.
    UNFINISHED_ENDINGS.iter().any(has_ending)
        || path.split('/').any(|name| name.starts_with("~$")) && !is_asked_for("~$")
}

/// Checks whether the files of one `each` are completely written.
pub struct CompletionChecker {
    now: Timestamp,
    /// The intent's `settle`, which takes the place of the usual wait.
    pub settle: Option<Duration>,
    /// The folders that have been listed, and the files in them that have a part file.
    listed: BTreeSet<PathBuf>,
    with_part_file: BTreeSet<PathBuf>,
}

impl CompletionChecker {
    pub fn at(now: Timestamp) -> Self {
        Self { now, settle: None, listed: BTreeSet::new(), with_part_file: BTreeSet::new() }
    }

    pub fn unfinished(&mut self, file: &Path) -> Option<Unfinished> {
        let Some((metadata, still_for)) = file.metadata().ok().and_then(|found| {
            let modified = Timestamp::try_from(found.modified().ok()?).ok()?;
            Some((found, self.now.duration_since(modified).abs()))
        }) else {
            return Some(Unfinished::Recent);
        };
        match Writers::of(file) {
            Writers::Some => Some(Unfinished::Open),
            _ if self.settle.is_some_and(|settle| still_for.unsigned_abs() < settle) => Some(Unfinished::Settling),
            Writers::Unknown if still_for < UNSURE_WAIT => Some(Unfinished::Recent),
            _ if self.settle.is_none() && still_for < USUAL_WAIT => Some(Unfinished::Recent),
            _ if self.has_part_file(file) => Some(Unfinished::HasPartFile),
            // An empty file without an extension is taken as a deliberate marker, as from `touch`.
            _ if still_for < UNSURE_WAIT && metadata.len() == 0 && file.extension().is_some() => {
                Some(Unfinished::Empty)
            }
            _ if still_for < LONGEST_WAIT && lacks_end(file, metadata.len()) => Some(Unfinished::LacksEnd),
            _ => None,
        }
    }

    /// aria2 keeps `a.pdf.aria2` beside `a.pdf`.
    /// Firefox keeps an empty `a.pdf`, and writes `a.pdf.part` or `a.RANDOM.pdf.part`.
    fn has_part_file(&mut self, file: &Path) -> bool {
        let folder = file.parent().unwrap_or(file);
        if self.listed.insert(folder.to_owned()) {
            for path in disk::list(folder).unwrap_or_default() {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let Some(whole) = [".part", ".aria2"].iter().find_map(|ending| name.strip_suffix(ending)) else {
                    continue;
                };
                self.with_part_file.insert(folder.join(whole));
                if let Some((stem, rest)) = whole.split_once('.')
                    && let Some((_, extension)) = rest.split_once('.')
                {
                    let placeholder = folder.join(format!("{stem}.{extension}"));
                    self.with_part_file
                        .extend(placeholder.metadata().is_ok_and(|found| found.len() == 0).then_some(placeholder));
                }
            }
        }
        self.with_part_file.contains(file)
    }
}

fn lacks_end(path: &Path, length: u64) -> bool {
    let Ok(file) = disk::open(path) else { return false };
    let read = |offset: u64, count: u64| {
        let mut bytes = vec![0; count.min(length) as usize];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes).unwrap_or_default()
    };
    let start = read(0, 8);
    FORMATS.iter().find(|(magic, ..)| start.starts_with(magic)).is_some_and(|(_, end, reach)| {
        !read(length.saturating_sub(*reach), *reach).windows(end.len()).any(|bytes| bytes == *end)
    })
}

/// Whether a plain input is still being written. A log or a database stays open indefinitely, so an open file counts
/// only if it is new or empty, or if its change triggered the job (`is_trigger`).
pub fn is_input_being_written(file: &Path, is_trigger: bool) -> bool {
    let is_recent =
        |time: Option<Timestamp>| time.is_some_and(|time| Timestamp::now().duration_since(time) < LONGEST_WAIT);
    let may_be_arriving = |found: &Metadata| {
        let is_new = is_recent(found.created().ok().and_then(|time| time.try_into().ok()));
        is_recent(Timestamp::from_second(found.ctime()).ok()) && (is_trigger || is_new || found.len() == 0)
    };
    let Some(found) = file.metadata().ok().filter(may_be_arriving) else { return false };
    !wait_until_closed(file) || found.len() == 0 && CompletionChecker::at(Timestamp::now()).has_part_file(file)
}
