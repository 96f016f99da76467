//! Finds the notes that a cycle has to read. Most hold nothing that could run, and are skipped by their cached file
//! stamps.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError, mpsc};

use borsh::{BorshDeserialize, BorshSerialize};
use mdos_ledger::cache::{Stamp, StampTime};
use mdos_ledger::{Digest, WorkPath, disk, parallel};
use memchr::memmem::Finder;

use crate::agenda::{self, MAX_NOTE_BYTES, Vault};
use crate::layout::Layout;
use crate::links::FileIndex;
use crate::scan::{is_addressed, is_note};
use crate::settings::Settings;
use crate::unscanned::{self, skipped_by_scan};
use crate::walk::{Reached, Walk};

const NAME: &str = "notes";
/// Reading this many notes takes a noticeable time.
const SLOW_NOTE_COUNT: usize = 5000;
const BATCH: usize = 64;
/// Limited because each queued batch holds a folder's file descriptor open.
const MAX_WAITING_BATCHES: usize = 32;

/// How much a note matters to a cycle, judged by its content alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum Relevance {
    None,
    /// The note has items with ids, on which other items can depend.
    Ids,
    /// The note is addressed to mdos, has items that opt in, or could not be read.
    Work,
}

/// Which notes are wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum NoteFilter {
    /// The notes that affect what runs.
    Work,
    /// All notes, for their plain checkboxes. Each is listed as `Relevance::Work`.
    All,
}

#[derive(Clone)]
pub struct Note {
    pub path: PathBuf,
    pub relevance: Relevance,
    stamp: Option<Stamp>,
    /// The position of the note's folder in the walk.
    number: usize,
}

#[derive(Clone, Default)]
pub struct Listing {
    pub vault: Vault,
    /// In the order of the walk.
    pub notes: Vec<Note>,
    pub unreadable: Vec<(PathBuf, Arc<io::Error>)>,
    /// All files of the workspace. Listing them costs another walk, which only a `[[link]]` needs.
    pub(crate) files: Arc<OnceLock<FileIndex>>,
    /// The targets of the links that the walk followed.
    pub linked: BTreeSet<PathBuf>,
}

/// The state of one thread that classifies notes.
struct Classifier<'a> {
    walk: &'a Walk<'a>,
    known: &'a [(Stamp, Relevance)],
    started: StampTime,
    reach: NoteFilter,
    notes: Vec<Note>,
    stamps: Vec<(Stamp, Relevance)>,
    read: usize,
    bytes: Vec<u8>,
}

impl Listing {
    pub fn take(layout: &Layout, settings: &Settings, reach: NoteFilter) -> Self {
        let vault = Vault::around(&layout.workspace);
        let skips = skipped_by_scan(layout, &vault);
        let walk = Walk { layout, ignore: &settings.ignore, skips: &|path| skips(path).is_some() };
        let cache = &layout.ledger.cache;
        let known: Vec<_> = (reach == NoteFilter::Work).then(|| cache.load(NAME)).flatten().unwrap_or_default();
        let started = StampTime::now();
        let mut listing = Self::default();
        let new = || Classifier {
            walk: &walk,
            known: &known,
            started,
            reach,
            notes: vec![],
            stamps: vec![],
            read: 0,
            bytes: vec![],
        };
        let (queue, batches) = mpsc::sync_channel(MAX_WAITING_BATCHES);
        let batches = Mutex::new(batches);
        let next = || batches.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
        let drain = |mut classifier: Classifier<'_>| {
            std::iter::from_fn(next).for_each(|(number, files)| classifier.sort_batch(number, files));
            (classifier.notes, classifier.stamps, classifier.read)
        };
        let lead = || {
            let mut classifier = new();
            let mut number = 0;
            listing.linked = walk.explore(&layout.workspace, &mut |path, reached| {
                number += 1;
                match reached {
                    Reached::Folder => {}
                    Reached::Unreadable(error) => listing.unreadable.push((path.to_owned(), Arc::new(error))),
                    Reached::Linked if is_note(path) => classifier.sort(number, || path.metadata(), || path.to_owned()),
                    Reached::Linked => {}
                    Reached::Files(mut files) => {
                        while !files.is_empty() {
                            let batch = (number, files.split_off(files.len().saturating_sub(BATCH)));
                            if let Err(mpsc::TrySendError::Full((number, files))) = queue.try_send(batch) {
                                classifier.sort_batch(number, files);
                            }
                        }
                    }
                }
            });
            drop(queue);
            drain(classifier)
        };
        let mut stamps = Vec::new();
        let mut read = 0;
        for (notes, own_stamps, own_read) in parallel::share(|| drain(new()), lead) {
            listing.notes.extend(notes);
            stamps.extend(own_stamps);
            read += own_read;
        }
        listing.notes.sort_unstable_by(|one, other| {
            (one.number, one.path.as_os_str()).cmp(&(other.number, other.path.as_os_str()))
        });
        // Stale stamps in the cache are harmless, so it is not rewritten for only a few changes.
        if read > stamps.len() / 200 && cache.keeps(read >= SLOW_NOTE_COUNT) {
            stamps.sort_unstable();
            cache.store(NAME, &stamps);
        }
        drop(skips);
        Self { vault, ..listing }
    }

    /// Adds the notes of the layout's overlay that a walk would reach.
    pub(crate) fn with_overlay(mut self, layout: &Layout, settings: &Settings) -> Self {
        let overlaid: BTreeSet<_> = layout.overlay.files_in(&layout.workspace).into_iter().collect();
        if overlaid.is_empty() {
            return self;
        }
        self.notes.retain(|note| !overlaid.contains(&note.path));
        for path in overlaid {
            if self.reaches(&path, layout, settings) {
                self.notes.push(Note { path, relevance: Relevance::Work, stamp: None, number: usize::MAX });
            }
        }
        self
    }

    /// Whether a scan would read a note at `path`.
    pub fn reaches(&self, path: &Path, layout: &Layout, settings: &Settings) -> bool {
        unscanned::in_vault(path, layout, settings, &self.vault).is_none()
    }

    /// A digest that changes whenever a scan's result could. `None` if a note changed too recently for its stamp to be
    /// trusted.
    pub fn signature(&self) -> Option<Digest> {
        let mut bytes = format!("{:?}{:?}{:?}", self.vault, self.linked, self.unreadable).into_bytes();
        for note in &self.notes {
            (note.path.as_os_str().as_encoded_bytes(), note.stamp?).serialize(&mut bytes).ok()?;
        }
        Some(Digest::of(bytes))
    }
}

impl Classifier<'_> {
    fn sort_batch(&mut self, number: usize, files: Vec<DirEntry>) {
        for file in files.iter().filter(|file| is_note(file.file_name().as_ref())) {
            self.sort(number, || file.metadata(), || file.path());
        }
    }

    fn sort(
        &mut self,
        number: usize,
        metadata: impl Fn() -> io::Result<std::fs::Metadata>,
        path: impl Fn() -> PathBuf,
    ) {
        let stamp = (!self.known.is_empty()).then(|| self.started.stamp(&metadata().ok()?)).flatten();
        let known = stamp.and_then(|stamp| self.known.binary_search_by_key(&stamp, |(known, _)| *known).ok());
        let known = known.map(|index| self.known[index]);
        self.stamps.extend(known);
        let Some(path) = known
            .is_none_or(|(_, relevance)| relevance != Relevance::None)
            .then(path)
            .filter(|path| !self.walk.is_skipped(path))
        else {
            return;
        };
        let (stamp, relevance) = match known {
            Some((stamp, relevance)) => (Some(stamp), relevance),
            None if self.reach == NoteFilter::All => (None, Relevance::Work),
            None => self.read(&path).unwrap_or((None, Relevance::Work)),
        };
        self.notes.extend((relevance != Relevance::None).then_some(Note { path, relevance, stamp, number }));
    }

    fn read(&mut self, path: &Path) -> io::Result<(Option<Stamp>, Relevance)> {
        let (file, metadata) = disk::open_with_metadata(path)?;
        disk::within(metadata.len(), MAX_NOTE_BYTES)?;
        // Bytes appended since `metadata` was read are ignored, like any other change made after the listing started.
        self.bytes.resize(metadata.len() as usize, 0);
        (&file).read_exact(&mut self.bytes)?;
        let stamp = self.started.stamp(&metadata);
        let relevance = relevance(&self.bytes);
        self.stamps.extend(stamp.map(|stamp| (stamp, relevance)));
        self.read += usize::from(stamp.is_some());
        Ok((stamp, relevance))
    }
}

pub fn relevance(bytes: &[u8]) -> Relevance {
    if bytes.iter().take(2).any(|byte| matches!(byte, 0 | 0xfe | 0xff)) {
        return Relevance::Work;
    } else if !may_be_relevant(bytes) {
        return Relevance::None;
    }
    let Ok(note) = WorkPath::new("note") else { return Relevance::Work };
    let vault = Vault::default();
    let items = agenda::items(&note, bytes, &vault);
    let of_item = |item: agenda::Item| match item.fields.is_opted_in() {
        true => Relevance::Work,
        false => item.fields.id.map_or(Relevance::None, |_| Relevance::Ids),
    };
    let of_items = items.into_iter().map(of_item).max().unwrap_or(Relevance::None);
    let is_work = of_items == Relevance::Work
        || is_addressed(bytes)
        || !agenda::malformed_requests(&note, bytes, &vault).is_empty();
    if is_work { Relevance::Work } else { of_items }
}

/// Whether `bytes` contain `mdos`, `🆔`, or a field that could be `run` or `id`. This is much faster than parsing.
fn may_be_relevant(bytes: &[u8]) -> bool {
    static SIGNS: LazyLock<[Finder<'static>; 3]> = LazyLock::new(|| ["mdos", "🆔", "::"].map(Finder::new));
    let [name, id, field] = &*SIGNS;
    let lower = bytes.to_ascii_lowercase();
    let is_key = |at: usize| {
        let letters = lower[..at].iter().rev().take(200).filter(|byte| byte.is_ascii_lowercase());
        let backwards: Vec<_> = letters.take(7).copied().collect();
        let key = backwards.strip_prefix(b"etad").unwrap_or(&backwards);
        key.starts_with(b"nur") || key.starts_with(b"di")
    };
    name.find(&lower).or_else(|| id.find(&lower)).is_some() || field.find_iter(&lower).any(is_key)
}
