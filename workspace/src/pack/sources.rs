//! Reads the notes and artifacts that a reader may see, in passages.

use std::cell::OnceCell;
use std::path::Path;

use mdos_ledger::cache::StampTime;
use mdos_ledger::event::{Basis, Excerpt, SourceKind};
use mdos_ledger::{WorkPath, disk, parallel};

use super::index::{Index, IndexedPassage, index, passages};
use super::rank::Ranking;
use super::words::terms_of;
use super::{Match, PackSources};
use crate::agenda::{MAX_NOTE_BYTES, Vault};
use crate::agents::PERSONA;
use crate::copies::is_conflict_copy;
use crate::layout::resolve;
use crate::policy::Reader;
use crate::scan::{is_addressed, is_note};
use crate::walk::{Visited, Walk};

/// The files that a search went through.
#[derive(Default)]
pub struct Searched {
    files: Vec<SearchedFile>,
    pub withheld: usize,
    pub unreadable: Vec<WorkPath>,
}

type Lines = (usize, usize);

struct SearchedFile {
    path: WorkPath,
    from: SourceKind,
    basis: Basis,
    /// Its passages, which are read only once one of them may go into the pack.
    texts: OnceCell<Vec<(Lines, String)>>,
}

/// A passage that matches.
#[derive(Clone, Copy)]
pub struct Passage {
    /// An index into the searched files.
    pub file: usize,
    number: usize,
    pub lines: Lines,
    pub tokens: u64,
}

enum Content {
    Unwanted,
    Withheld,
    Unreadable,
    Cached,
    Read(Vec<IndexedPassage>),
}

impl PackSources<'_> {
    /// Each file that a scan would visit, in a deterministic order.
    pub fn files(&self) -> Vec<WorkPath> {
        let layout = self.layout;
        let vault = Vault::around(&self.layout.workspace);
        let mut files = Vec::new();
        let policies = layout.workspace.join("policies");
        let skips = |path: &Path| path == layout.policies || path == policies || vault.is_template(path);
        Walk { layout, ignore: &self.settings.ignore, skips: &skips }.run(&mut |path, met| {
            files.extend(WorkPath::below(&layout.workspace, path).ok().filter(|_| matches!(met, Visited::File)));
        });
        files
    }

    /// The files that a pack draws on, for a reader who may see them all.
    pub fn notes_and_artifacts(&self) -> impl Iterator<Item = (WorkPath, SourceKind)> {
        self.files().into_iter().filter_map(|path| {
            let kind = match self.state.basis_of(&path) {
                Some(_) => Some(SourceKind::Artifacts),
                None => is_note(path.as_ref()).then_some(SourceKind::Notes),
            };
            kind.filter(|_| path.as_str() != PERSONA && !is_conflict_copy(path.as_ref())).map(|kind| (path, kind))
        })
    }

    /// `None` if the file cannot be read or is not text, or if it is an intent or a descriptor, which no pack has either.
    pub fn text_of(&self, path: &WorkPath) -> Option<(String, Basis)> {
        let real = resolve(&self.layout.workspace.join(path));
        Some((searched_text(&disk::read(&real, MAX_NOTE_BYTES).ok()?)?, self.basis_of(path, &real)))
    }

    /// `real` is where the path leads. A link to an artifact has the basis of that.
    fn basis_of(&self, path: &WorkPath, real: &Path) -> Basis {
        let workspace = &self.layout.workspace;
        let target = (real.as_os_str() != workspace.join(path).as_os_str()).then(|| WorkPath::below(workspace, real));
        let linked = target.and_then(|target| self.state.basis_of(&target.ok()?));
        self.state.basis_of(path).max(linked).unwrap_or(Basis::Stated)
    }

    /// One of the person's own notes, if there is any. Intents and descriptors do not count.
    pub fn any_note(&self, is_wanted: impl Fn(&WorkPath) -> bool) -> Option<WorkPath> {
        let is_plain = |path: &WorkPath| self.text_of(path).is_some();
        let notes = self.notes_and_artifacts().filter(|(_, kind)| *kind == SourceKind::Notes);
        notes.map(|(path, _)| path).find(|path| is_wanted(path) && is_plain(path))
    }

    /// Adds each passage that the reader may see to `ranking`, and returns the files in which they are.
    pub(super) fn rank(
        &self,
        reader: &Reader<'_>,
        wanted: &dyn Fn(SourceKind, &WorkPath) -> bool,
        ranking: &mut Ranking<Match>,
    ) -> Searched {
        let cache = &self.layout.ledger.cache;
        let started = StampTime::now();
        let (cached, files) = std::thread::scope(|scope| {
            let loading = scope.spawn(|| Index::load(cache));
            let files: Vec<_> =
                self.notes_and_artifacts().map(|(path, from)| (wanted(from, &path), path, from)).collect();
            (loading.join().unwrap_or_default(), files)
        });
        let looks = parallel::map(&files, |(is_wanted, path, _)| {
            let real = resolve(&self.layout.workspace.join(path));
            let stamp = real.metadata().ok().and_then(|found| started.stamp(&found));
            let content = match (is_wanted, *is_wanted && reader.sees_at(path, &real)) {
                (false, _) => Content::Unwanted,
                (true, false) => Content::Withheld,
                _ if cached.get(stamp).is_some() => Content::Cached,
                _ => disk::read(&real, MAX_NOTE_BYTES).map_or(Content::Unreadable, |bytes| {
                    Content::Read(index(&searched_text(&bytes).unwrap_or_default()))
                }),
            };
            (stamp, self.basis_of(path, &real), content)
        });
        let current = looks.iter().filter_map(|(stamp, ..)| *stamp).collect();
        let mut searched = Searched::default();
        let mut read = Vec::new();
        for ((_, path, from), (stamp, basis, content)) in files.into_iter().zip(looks) {
            let passages = match &content {
                Content::Unwanted => continue,
                Content::Withheld => {
                    searched.withheld += 1;
                    continue;
                }
                Content::Unreadable => {
                    searched.unreadable.push(path);
                    continue;
                }
                Content::Cached => cached.get(stamp).unwrap_or_default(),
                Content::Read(passages) => passages,
            };
            let name = terms_of(path.as_str().rsplit_once('.').map_or(path.as_str(), |(name, _)| name));
            let file = searched.files.len();
            for (number, passage) in passages.iter().enumerate() {
                let found = || Match::Passage(Passage { file, number, lines: passage.lines, tokens: passage.tokens });
                ranking.add(&[&name, &passage.terms], found);
            }
            searched.files.push(SearchedFile { path, from, basis, texts: OnceCell::new() });
            if let (Some(stamp), Content::Read(passages)) = (stamp, content) {
                read.push((stamp, passages));
            }
        }
        cached.update(cache, read, current);
        searched
    }

    /// `None` if the file has changed since it was searched, so that it no longer has that passage.
    pub(super) fn text_of_passage<'s>(&self, searched: &'s Searched, passage: &Passage) -> Option<&'s str> {
        let file = &searched.files[passage.file];
        let texts = file.texts.get_or_init(|| {
            let (text, _) = self.text_of(&file.path).unwrap_or((String::new(), file.basis));
            passages(&text).into_iter().map(|(lines, text)| (lines, text.to_owned())).collect()
        });
        texts.get(passage.number).filter(|(lines, _)| *lines == passage.lines).map(|(_, text)| text.as_str())
    }
}

impl Searched {
    pub fn excerpt(&self, passage: &Passage) -> Excerpt {
        let SearchedFile { path, from, basis, .. } = &self.files[passage.file];
        Excerpt { from: *from, source: path.to_string(), lines: Some(passage.lines), basis: *basis }
    }
}

/// `None` for what is not text, and for an intent or a descriptor.
fn searched_text(bytes: &[u8]) -> Option<String> {
    crate::document::text(bytes).filter(|_| !is_addressed(bytes))
}
