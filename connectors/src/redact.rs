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
    let percent = |space: &str| {
        let encode = |byte: u8| match byte {
            b' ' => space.to_owned(),
            _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        value.bytes().map(encode).collect::<String>()
    };
    let json = serde_json::json!(value).to_string();
    let mut forms = BTreeSet::from([percent("%20"), percent("+"), json[1..json.len() - 1].to_owned()]);
    forms.insert(value.bytes().map(|byte| format!("{byte:02x}")).collect());
    // Within longer base64, as in `Authorization: Basic`, it may start at any of three offsets.
    for (offset, engine) in (0..3).flat_map(|offset| [(offset, STANDARD_NO_PAD), (offset, URL_SAFE_NO_PAD)]) {
        let encoded = engine.encode([&[0; 2][..offset], value.as_bytes()].concat());
        forms.extend(encoded.get((offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6).map(str::to_owned));
    }
    // A key of several lines is often printed line by line. Its armour is the same for every key.
    forms.extend(
        value
            .lines()
            .map(str::trim)
            .filter(|line| line.len() >= 3 * MIN_PIECE_BYTES && !line.contains(' '))
            .map(str::to_owned),
    );
    forms.retain(|form| form.len() >= MIN_PIECE_BYTES);
    forms.extend([value.to_owned(), value.trim().to_owned()].into_iter().filter(|form| !form.is_empty()));
    forms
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

    /// How much of a secret can lie on one side of a cut.
    pub fn longest(&self) -> usize {
        self.forms.as_ref().map_or(0, AhoCorasick::max_pattern_len)
    }

    pub fn redact(&self, bytes: &[u8]) -> String {
        let mut found: Vec<_> = self.forms.iter().flat_map(|forms| forms.find_overlapping_iter(bytes)).collect();
        found.sort_by_key(|found| found.start());
        let (mut text, mut end) = (String::new(), 0);
        for found in found {
            if let Some(before) = bytes.get(end..found.start()) {
                text += &format!("{}[secret {}]", String::from_utf8_lossy(before), self.names[found.pattern()]);
            }
            end = end.max(found.end());
        }
        text + &String::from_utf8_lossy(&bytes[end..])
    }

    /// The name of a secret that `content` holds.
    pub fn find(&self, content: impl Read) -> io::Result<Option<&str>> {
        let found = self.forms.as_ref().and_then(|forms| forms.stream_find_iter(content).next()).transpose()?;
        Ok(found.map(|found| self.names[found.pattern()].as_str()))
    }
}
