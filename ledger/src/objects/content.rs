//! The bytes of an object, from a file of its own or from a pack.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};

use crate::{Digest, Hashing};

pub enum Content {
    File(File),
    Bytes(Cursor<Vec<u8>>),
}

impl Content {
    pub fn size(&self) -> io::Result<u64> {
        match self {
            Self::File(file) => Ok(file.metadata()?.len()),
            Self::Bytes(bytes) => Ok(bytes.get_ref().len() as u64),
        }
    }

    /// Reads all of it, and returns it from its start again if it has this digest.
    pub fn checked(mut self, digest: Digest) -> Option<Self> {
        let mut hashing = Hashing::new(&mut self);
        io::copy(&mut hashing, &mut io::sink()).ok()?;
        (hashing.digest() == digest && self.rewind().is_ok()).then_some(self)
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(buffer),
            Self::Bytes(bytes) => bytes.read(buffer),
        }
    }
}

impl Seek for Content {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        match self {
            Self::File(file) => file.seek(position),
            Self::Bytes(bytes) => bytes.seek(position),
        }
    }
}
