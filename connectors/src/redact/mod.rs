//! Finds secrets in a job's logs and outputs, both verbatim and in the encodings that programs commonly apply.

mod stream;

use std::collections::BTreeSet;
use std::io::{self, Read};

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

pub use stream::RedactedStream;

/// Shorter encodings of a secret are not searched for, since they would match by chance.
const MIN_PIECE_BYTES: usize = 8;
/// A form at least this long is matched ignoring white space, since encoders wrap lines and shells join them. A shorter
/// form could match ordinary words that way.
const MIN_LOOSE_BYTES: usize = 16;

#[derive(Default)]
pub struct Redactor(Vec<Search>);

struct Search {
    forms: AhoCorasick,
    /// For each form, the name of its secret.
    names: Vec<String>,
    sorted_forms: Vec<String>,
    is_loose: bool,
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
    let in_ascii = json[1..json.len() - 1]
        .encode_utf16()
        .map(|unit| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") });
    let in_ascii = in_ascii.collect::<String>();
    let hex = value.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    forms.extend([in_ascii.replace('/', "\\/"), in_ascii, hex.to_uppercase(), hex, mdos_ledger::text::entities(value)]);
    // Within longer base64, as in `Authorization: Basic`, the secret may start at any of three offsets.
    for (offset, engine) in (0..3).flat_map(|offset| [(offset, STANDARD_NO_PAD), (offset, URL_SAFE_NO_PAD)]) {
        let encoded = engine.encode([&[0; 2][..offset], value.as_bytes()].concat());
        forms.extend(encoded.get((offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6).map(str::to_owned));
    }
    // A multi-line secret is often printed line by line, so match each line, except PEM armour and short settings.
    for line in value.lines().filter(|_| value.trim().contains('\n')).map(str::trim) {
        let (part, least) =
            line.trim_end_matches('=').split_once(['=', ':']).map_or((line, 12), |(_, setting)| (setting.trim(), 20));
        forms.extend((part.len() >= least && !part.contains(' ')).then(|| part.to_owned()));
    }
    // The secret parts of a webhook URL are its random segments, and its server may echo those alone.
    let target = value.strip_prefix("http").and_then(|rest| rest.split_once("://")?.1.split_once('/'));
    let is_random = |part: &&str| {
        let has = |kind: fn(&u8) -> bool| part.as_bytes().iter().any(kind);
        part.len() >= 16 && (has(u8::is_ascii_digit) || has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase))
    };
    forms.extend(
        target
            .into_iter()
            .flat_map(|(_, target)| target.split(['/', '?', '&', '=']))
            .filter(is_random)
            .map(str::to_owned),
    );
    // A host name is recorded in lower case.
    forms.insert(value.to_lowercase());
    forms.retain(|form| form.len() >= MIN_PIECE_BYTES);
    forms.extend([value.to_owned(), value.trim().to_owned()].into_iter().filter(|form| !form.is_empty()));
    forms
}

/// A reader that skips white space if `is_loose` is set.
struct WithoutWhitespace<R> {
    inner: R,
    is_loose: bool,
}

impl<R: Read> Read for WithoutWhitespace<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.inner.read(buffer)?;
            let mut kept = 0;
            for at in 0..length {
                buffer[kept] = buffer[at];
                kept += usize::from(!self.is_loose || !buffer[kept].is_ascii_whitespace());
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}

impl Search {
    /// The bytes that this search compares, and the index of each in `bytes`.
    fn compared(&self, bytes: &[u8]) -> (Vec<usize>, Vec<u8>) {
        bytes.iter().copied().enumerate().filter(|(_, byte)| !self.is_loose || !byte.is_ascii_whitespace()).unzip()
    }
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a String, &'a String)>) -> io::Result<Self> {
        let mut exact = Vec::new();
        let mut loose = Vec::new();
        for (name, form) in
            secrets.into_iter().flat_map(|(name, value)| forms(value).into_iter().map(move |form| (name.clone(), form)))
        {
            match form.split_ascii_whitespace().collect::<String>() {
                squeezed if squeezed.len() >= MIN_LOOSE_BYTES => loose.push((name, squeezed)),
                _ => exact.push((name, form)),
            }
        }
        let search = |(named, is_loose): (Vec<(String, String)>, bool)| {
            let (names, forms): (_, Vec<_>) = named.into_iter().unzip();
            let mut sorted_forms = forms.clone();
            sorted_forms.sort();
            Ok(Search { forms: AhoCorasick::new(forms).map_err(io::Error::other)?, names, sorted_forms, is_loose })
        };
        [(exact, false), (loose, true)]
            .into_iter()
            .filter(|(named, _)| !named.is_empty())
            .map(search)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    /// The start, the end and the secret's name of each match, in order. Matches may overlap.
    fn matches(&self, bytes: &[u8]) -> Vec<(usize, usize, &str)> {
        let mut found = Vec::new();
        for search in &self.0 {
            let (places, compared) = search.compared(bytes);
            for one in search.forms.find_overlapping_iter(&compared) {
                found.push((places[one.start()], places[one.end() - 1] + 1, search.names[one.pattern()].as_str()));
            }
        }
        found.sort();
        found
    }

    pub fn redact(&self, bytes: &[u8]) -> String {
        let mut text = String::new();
        let mut done = 0;
        for (start, end, name) in self.matches(bytes) {
            if let Some(before) = bytes.get(done..start) {
                text += &format!("{}[secret {name}]", String::from_utf8_lossy(before));
            }
            done = done.max(end);
        }
        text + &String::from_utf8_lossy(&bytes[done..])
    }

    /// The name of a secret that occurs in the stream from `open`, if any does.
    pub fn find<R: Read>(&self, open: impl Fn() -> io::Result<R>) -> io::Result<Option<&str>> {
        for Search { forms, names, is_loose, .. } in &self.0 {
            if let Some(found) =
                forms.stream_find_iter(WithoutWhitespace { inner: open()?, is_loose: *is_loose }).next()
            {
                return Ok(Some(&names[found?.pattern()]));
            }
        }
        Ok(None)
    }
}
