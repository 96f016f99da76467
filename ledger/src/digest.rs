//! SHA-256 digests, which identify every line, contract and artifact.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct Digest([u8; 32]);

/// Eight bytes of a digest are spread as evenly as all of them.
impl std::hash::Hash for Digest {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.number());
    }
}

impl Digest {
    pub const ZERO: Self = Self([0; 32]);

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::of_parts(&[bytes.as_ref()])
    }

    /// The digest of `value` as compact JSON.
    pub fn of_json(value: &impl serde::Serialize) -> Self {
        Self::of(serde_json::json!(value).to_string())
    }

    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        parts.iter().for_each(|part| hasher.update(part));
        Self(hasher.finalize().into())
    }

    /// The digest of a regular file, which is streamed.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let mut hashing = Hashing::new(crate::disk::open(path)?);
        io::copy(&mut hashing, &mut io::sink())?;
        Ok(hashing.digest())
    }

    /// Whether the file can be read, and has this digest.
    pub fn is_of(self, path: &Path) -> bool {
        Self::of_file(path).is_ok_and(|held| held == self)
    }

    /// Lower-case hex. It uses no branches or tables, so that the compiler can vectorize it.
    pub fn hex(&self) -> [u8; 64] {
        let mut digits = [0; 64];
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(self.0) {
            *pair = [byte >> 4, byte & 15].map(|half| half + b'0' + u8::from(half > 9) * (b'a' - b'0' - 10));
        }
        digits
    }

    /// Upper case is refused so that a digest has one spelling, and no byte of a line can change unnoticed.
    pub fn from_hex(digits: &[u8]) -> Option<Self> {
        let digits = <&[u8; 64]>::try_from(digits).ok()?;
        let mut bytes = [0; 32];
        for (byte, pair) in bytes.iter_mut().zip(digits.as_chunks::<2>().0) {
            let [high, low] = pair.map(|digit| (digit & 15) + (digit >> 6) * 9);
            *byte = high << 4 | low;
        }
        Some(Self(bytes)).filter(|digest| digest.hex() == *digits)
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The first eight bytes.
    pub(crate) fn number(&self) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[0])
    }

    /// Enough digits to tell digests apart by eye.
    pub fn short(&self) -> String {
        String::from_utf8_lossy(&self.hex()[..12]).into_owned()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.hex()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::from_hex(text.as_bytes()).ok_or("a digest is 64 lower-case hex digits")
    }
}

impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Hex;
        impl serde::de::Visitor<'_> for Hex {
            type Value = Digest;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Digest, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Hex)
    }
}

/// Hashes what passes through, so that a copy and its digest cannot disagree.
pub struct Hashing<R> {
    reader: R,
    hasher: Sha256,
}

impl<R: Read> Hashing<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, hasher: Sha256::new() }
    }

    pub fn digest(self) -> Digest {
        Digest(self.hasher.finalize().into())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
