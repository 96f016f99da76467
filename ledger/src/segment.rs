//! The journal's files. Each is named `SEQ.ndjson` after its first entry, or `SEQ.ndjson.gz` once `gc` has packed it.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};

use crate::disk;
use crate::line::MAX_LINE_BYTES;

/// Files are kept small: Git stores a changed file in full until it repacks, and hosts show no diffs of large files.
pub(crate) const ROLL_OVER_BYTES: u64 = 1 << 20;
/// The limit for reading a whole file. It leaves room for both sides of a conflict, and for concatenated files.
pub const MAX_BYTES: u64 = 32 * MAX_LINE_BYTES as u64;

/// Whether the next entry begins a new file.
pub(crate) fn is_full(bytes: u64) -> bool {
    #[cfg(feature = "faults")]
    if let Some(limit) = *crate::faults::SEGMENT_BYTES {
        return bytes >= limit;
    }
    bytes >= ROLL_OVER_BYTES
}

pub fn name(first_seq: u64) -> String {
    format!("{first_seq:012}.ndjson")
}

pub fn is_segment(path: &Path) -> bool {
    [".ndjson", ".ndjson.gz"].iter().any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}

pub fn is_packed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

pub fn packed(path: &Path) -> PathBuf {
    path.with_added_extension("gz")
}

/// The journal's files in chain order. If a crash left a file both plain and packed, only the plain one is listed.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = disk::list(folder)?;
    files.retain(|file| is_segment(file));
    files.dedup_by(|next, file| is_packed(next) && *next == packed(file));
    Ok(files)
}

/// Opens a file at `offset`, or else its packed form: readers take no lock, so `gc` may have packed it meanwhile.
pub fn open_at(path: &Path, offset: u64) -> io::Result<impl BufRead + use<>> {
    let unpacked = |file| {
        let mut reader = MultiGzDecoder::new(file);
        io::copy(&mut reader.by_ref().take(offset), &mut io::sink()).map(|_| Box::new(reader))
    };
    let reader: Box<dyn Read> = match disk::open(path) {
        Ok(file) if is_packed(path) => unpacked(file)?,
        Ok(mut file) => file.seek(SeekFrom::Start(offset)).map(|_| Box::new(file))?,
        Err(error) => unpacked(disk::open(&packed(path)).map_err(|_| error)?)?,
    };
    Ok(BufReader::with_capacity(1 << 16, reader))
}

/// The text of a file, decompressed if it is packed. For a damaged archive, as much as can be decoded.
pub fn text(path: &Path, bytes: Vec<u8>) -> Vec<u8> {
    if !is_packed(path) {
        return bytes;
    }
    let mut text = Vec::new();
    let _ = MultiGzDecoder::new(&bytes[..]).take(MAX_BYTES).read_to_end(&mut text);
    text
}

/// Replaces a plain file by its packed form.
pub fn pack(path: &Path) -> io::Result<()> {
    let plain = disk::read(path, MAX_BYTES)?;
    let mut bytes = Vec::new();
    let target = packed(path);
    GzEncoder::new(&plain[..], Compression::best()).read_to_end(&mut bytes)?;
    disk::replace(&target, &bytes)?;
    disk::sync_parent(&target)?;
    if text(&target, disk::read(&target, MAX_BYTES)?) != plain {
        return Err(io::Error::other(format!("{} does not read back as it was written", target.display())));
    }
    disk::remove(path)
}
