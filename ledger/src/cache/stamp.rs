//! Detects from its metadata alone that a file is unchanged, as Git's index does.

use std::fs::Metadata;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use borsh::{BorshDeserialize, BorshSerialize};

const SECOND: i128 = 1_000_000_000;
/// Files get their times from a clock that ticks at least every 10 ms.
const TICK: i128 = SECOND / 40;
/// FAT's timestamps have a resolution of 2 s.
const COARSE_TICK: i128 = 2 * SECOND + TICK;

/// A hash of a file's device, inode, size, mtime and ctime. The ctime is included because no program can set it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub struct Stamp(u64);

/// A time taken before reading the files that are stamped with it.
#[derive(Clone, Copy, Debug)]
pub struct StampTime(i128);

pub(super) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn times(file: &Metadata) -> [i128; 2] {
    [(file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec())]
        .map(|(seconds, nanoseconds)| i128::from(seconds) * SECOND + i128::from(nanoseconds))
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        let [modified, changed] = times(file);
        Self(hash([file.dev(), file.ino(), file.len(), modified as u64, changed as u64]))
    }

    /// The stamp of the file at `path`, even if it has only just changed. `None` if there is no such file.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|file| Self::of(&file))
    }
}

impl StampTime {
    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i128))
    }

    /// `None` if the file changed so recently that another change could leave its timestamps the same.
    pub fn stamp(self, file: &Metadata) -> Option<Stamp> {
        self.is_past(times(file)).then(|| Stamp::of(file))
    }

    /// The stamp for a file that may be written through `mmap`, as databases are. The kernel updates the timestamps
    /// only on the first write to a page until writeback, which takes up to 35 s. So this stamp changes once more, a
    /// minute after the last change.
    pub fn content_stamp(self, file: &Metadata) -> Option<Stamp> {
        self.stamp(file).map(|stamp| Stamp(hash((stamp, times(file)[1] + 60 * SECOND < self.0))))
    }

    fn is_past(self, [modified, changed]: [i128; 2]) -> bool {
        // Some file systems keep only the mtime. An mtime far in the future was set by hand, and is ignored.
        let latest = if modified > self.0 + 60 * SECOND { changed } else { modified.max(changed) };
        latest + if latest % SECOND == 0 { COARSE_TICK } else { TICK } < self.0
    }
}

#[test]
fn a_file_gets_no_stamp_within_the_tick_of_its_last_change() {
    let is_past = |changed, later| StampTime(changed + later).is_past([5 * SECOND, changed]);
    assert_eq!([SECOND / 100, SECOND / 10].map(|later| is_past(100 * SECOND + 1, later)), [false, true]);
    assert_eq!([2 * SECOND, 3 * SECOND].map(|later| is_past(100 * SECOND, later)), [false, true]);
}
