//! Finds secrets in what a job leaves behind: as they are, and in the encodings that programs put them in unasked.

use std::collections::BTreeSet;
use std::io::{self, Read};

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

/// A shorter piece of a secret, or of its encoding, would be found by chance.
const MIN_PIECE_BYTES: usize = 8;

#[derive(Default)]
pub struct Redactor {
    /// `None` if there are no secrets.
    forms: Option<AhoCorasick>,
    /// For each form, the secret that it is of.
    names: Vec<String>,
}

fn forms(value: &str) -> BTreeSet<String> {
    let percent = |space: &str, kept: &[u8]| {
        let encode = |byte: u8| match byte {
            b' ' => space.to_owned(),
            _ if byte.is_ascii_alphanumeric() || kept.contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        value.bytes().map(encode).collect::<String>()
    };
    let json = serde_json::json!(value).to_string();
    let mut forms = BTreeSet::from([percent("+", b"-._~"), json[1..json.len() - 1].to_owned()]);
    forms.extend([&b"-._~"[..], b"-._~/", b"-._~!*'()"].map(|kept| percent("%20", kept)));
    forms.insert(value.bytes().map(|byte| format!("{byte:02x}")).collect());
    // Within longer base64, as in `Authorization: Basic`, it may start at any of three offsets.
    for (offset, engine) in (0..3).flat_map(|offset| [(offset, STANDARD_NO_PAD), (offset, URL_SAFE_NO_PAD)]) {
        let encoded = engine.encode([&[0; 2][..offset], value.as_bytes()].concat());
        forms.extend(encoded.get((offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6).map(str::to_owned));
    }
    // A key of several lines is often printed line by line. Its armour is the same for every key.
    forms
        .extend(value.lines().map(str::trim).filter(|line| line.len() >= 12 && !line.contains(' ')).map(str::to_owned));
    forms.retain(|form| form.len() >= MIN_PIECE_BYTES);
    forms.extend([value.to_owned(), value.trim().to_owned()].into_iter().filter(|form| !form.is_empty()));
    forms.into_iter().map(|form| form.split_ascii_whitespace().collect()).collect()
}

/// Encoders wrap their lines and shells join them, so white space is passed over in every search.
fn is_kept(byte: &u8) -> bool {
    !byte.is_ascii_whitespace()
}

struct Unwrapped<R>(R);

impl<R: Read> Read for Unwrapped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (length, mut kept) = (self.0.read(buffer)?, 0);
            for at in 0..length {
                buffer[kept] = buffer[at];
                kept += usize::from(is_kept(&buffer[kept]));
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a String, &'a String)>) -> io::Result<Self> {
        let named = secrets
            .into_iter()
            .flat_map(|(name, value)| forms(value).into_iter().map(move |form| (name.clone(), form)));
        let (names, forms): (Vec<_>, Vec<_>) = named.unzip();
        Ok(Self {
            forms: (!forms.is_empty()).then(|| AhoCorasick::new(forms)).transpose().map_err(io::Error::other)?,
            names,
        })
    }

    /// How much of a secret can lie on one side of a cut, with room for line endings.
    pub fn longest(&self) -> usize {
        self.forms.as_ref().map_or(0, |forms| 2 * forms.max_pattern_len())
    }

    pub fn redact(&self, bytes: &[u8]) -> String {
        let Some(forms) = &self.forms else { return String::from_utf8_lossy(bytes).into_owned() };
        let (places, unwrapped): (Vec<_>, Vec<_>) =
            bytes.iter().copied().enumerate().filter(|(_, byte)| is_kept(byte)).unzip();
        let mut found: Vec<_> = forms.find_overlapping_iter(&unwrapped).collect();
        found.sort_by_key(|found| found.start());
        let (mut text, mut end) = (String::new(), 0);
        for found in found {
            if let Some(before) = bytes.get(end..places[found.start()]) {
                text += &format!("{}[secret {}]", String::from_utf8_lossy(before), self.names[found.pattern()]);
            }
            end = end.max(places[found.end() - 1] + 1);
        }
        text + &String::from_utf8_lossy(&bytes[end..])
    }

    /// The name of a secret that `content` holds.
    pub fn find(&self, content: impl Read) -> io::Result<Option<&str>> {
        let found =
            self.forms.as_ref().and_then(|forms| forms.stream_find_iter(Unwrapped(content)).next()).transpose()?;
        Ok(found.map(|found| self.names[found.pattern()].as_str()))
    }
}
