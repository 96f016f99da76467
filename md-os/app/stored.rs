//! Reads what an operation left in the ledger's folder, for showing it to a person.

use std::io;

use mdos_ledger::event::FileDigest;
use mdos_ledger::objects::{Content, Objects, damaged};
use mdos_ledger::state::State;
use mdos_ledger::{Digest, WorkPath, disk};

use crate::root::{Root, usage};

pub enum StoredText {
    Text(String),
    /// It was too large to keep, or has been collected.
    NotKept,
    TooLarge,
    Binary,
}

impl StoredText {
    pub fn of(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).map_or(Self::Binary, Self::Text)
    }
}

/// An object's text, checked against its digest.
pub fn text(root: &Root, digest: Digest, max_bytes: u64) -> io::Result<StoredText> {
    let objects = Objects::of(&root.layout.ledger);
    Ok(match disk::optional(objects.open(digest).and_then(|content| content.size()))? {
        None => StoredText::NotKept,
        Some(bytes) if bytes > max_bytes => StoredText::TooLarge,
        Some(_) => StoredText::of(objects.read(digest)?),
    })
}

/// The digest in `text`, if that names an object: alone, after `sha256:`, or as the path of a loose object.
pub fn named_object(text: &str) -> Option<Digest> {
    let file = text.contains("ledger/objects/").then(|| text.rsplit('/').next()).flatten();
    file.or(text.strip_prefix("sha256:")).unwrap_or(text).to_ascii_lowercase().parse().ok()
}

/// The one object whose digest begins with `start`, as messages shorten it.
pub fn object_starting_with(root: &Root, start: &str) -> anyhow::Result<Option<Digest>> {
    let matches = Objects::of(&root.layout.ledger).starting_with(&start.to_ascii_lowercase())?;
    anyhow::ensure!(matches.len() < 2, usage(format!("several objects begin with `{start}`"), "give more digits"));
    Ok(matches.first().copied())
}

/// An object's bytes, checked against its digest.
pub fn open(root: &Root, digest: Digest) -> io::Result<Content> {
    Objects::of(&root.layout.ledger).open(digest)?.checked(digest).ok_or_else(|| damaged(digest))
}

/// Like [`open`], but also takes a current artifact from the workspace, which alone has the largest.
pub fn open_anywhere(root: &Root, digest: Digest) -> io::Result<Content> {
    open(root, digest).or_else(|error| {
        let artifacts = State::load(&root.layout.ledger).map(|(state, _)| state.artifacts).unwrap_or_default();
        let paths = artifacts.iter().filter(|(_, made)| made.left == Some(digest)).map(|(path, _)| path);
        in_workspace(root, paths, digest).ok_or(error)
    })
}

/// The first of these files that has the digest.
pub fn in_workspace<'a>(root: &Root, paths: impl IntoIterator<Item = &'a WorkPath>, digest: Digest) -> Option<Content> {
    let mut files = paths.into_iter().filter_map(|path| disk::open(&root.layout.workspace.join(path)).ok());
    files.find_map(|file| Content::File(file).checked(digest))
}

/// The contract as it was when an operation ran.
pub fn contract(root: &Root, digest: Digest) -> Option<Vec<u8>> {
    Objects::of(&root.layout.ledger).read(digest).ok()
}

/// The text that an input had, if the workspace or the objects still have those bytes.
pub fn input(root: &Root, file: &FileDigest, max_bytes: u64) -> io::Result<StoredText> {
    let place = root.layout.workspace.join(&file.path);
    match disk::read(&place, max_bytes) {
        Ok(bytes) if Digest::of(&bytes) == file.sha256 => Ok(StoredText::of(bytes)),
        Err(_) if place.metadata().is_ok_and(|found| found.len() > max_bytes) => Ok(StoredText::TooLarge),
        _ => text(root, file.sha256, max_bytes),
    }
}
