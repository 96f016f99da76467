//! Reads what an operation left in the ledger's folder, for showing it to a person.

use std::io;

use mdos_ledger::event::FileDigest;
use mdos_ledger::objects::Objects;
use mdos_ledger::{Digest, disk};

use crate::root::Root;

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
    Ok(match objects.path(digest).metadata() {
        Err(_) => StoredText::NotKept,
        Ok(file) if file.len() > max_bytes => StoredText::TooLarge,
        Ok(_) => StoredText::of(objects.read(digest)?),
    })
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
