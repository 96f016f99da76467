//! Reads what an operation left in the ledger's folder, for showing it to a person.

use std::io;

use mdos_ledger::Digest;
use mdos_ledger::objects::Objects;

use crate::root::Root;

pub enum StoredText {
    Text(String),
    /// It was too large to keep, or has been collected.
    NotKept,
    TooLarge,
    Binary,
}

/// An object's text, checked against its digest.
pub fn text(root: &Root, digest: Digest, max_bytes: u64) -> io::Result<StoredText> {
    let objects = Objects::of(&root.layout.ledger);
    Ok(match objects.path(digest).metadata() {
        Err(_) => StoredText::NotKept,
        Ok(file) if file.len() > max_bytes => StoredText::TooLarge,
        Ok(_) => match String::from_utf8(objects.read(digest)?) {
            Ok(text) if !text.contains('\0') => StoredText::Text(text),
            _ => StoredText::Binary,
        },
    })
}

/// The contract as it was when an operation ran.
pub fn contract(root: &Root, digest: Digest) -> Option<Vec<u8>> {
    Objects::of(&root.layout.ledger).read(digest).ok()
}
