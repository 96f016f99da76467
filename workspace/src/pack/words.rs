//! Splits text into search terms.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Stop words, which would match nearly every note.
const STOP_WORDS: &str = "a about an and are as at be by can could did do does for from had has have how i in is it its me \
    my of on or our please s should t tell that the their there this to was we were what when where which who why will \
    with would you your";

/// Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts with no space between words, or before particles.
fn is_unspaced(c: char) -> bool {
    matches!(c as u32, 0xe00..=0xeff | 0x1000..=0x109f | 0x1780..=0x17ff)
        || matches!(c as u32, 0x3005 | 0x3040..=0x30ff | 0x3400..=0x9fff | 0xac00..=0xd7af | 0x20000..=0x323af)
}

/// Normalises `text`: lower case, Unicode compatibility forms, and no accents, which people often omit when typing.
fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.nfkd()
        .filter(|c| !('\u{300}'..='\u{36f}').contains(c))
        .nfc()
        .flat_map(char::to_lowercase)
        .collect::<String>()
        .replace('ß', "ss")
}

/// An English word without its commonest endings.
fn stem(word: &str) -> &str {
    let cut = |word, ending| str::strip_suffix(word, ending).filter(|rest: &&str| rest.len() >= 3 && rest.is_ascii());
    let word = cut(word, "s").filter(|rest| !rest.ends_with('s')).unwrap_or(word);
    let word = ["ing", "ed", "ie", "e", "y"].into_iter().find_map(|ending| cut(word, ending)).unwrap_or(word);
    match word.as_bytes() {
        [_, _, .., before, last] if before == last && last.is_ascii_lowercase() => &word[..word.len() - 1],
        _ => word,
    }
}

/// Visits each word, and in a script without spaces each character and each pair of them.
fn each_word(text: &str, mut visit: impl FnMut(&str)) {
    for run in folded(text).split(|c: char| !c.is_alphanumeric() && !is_combining_mark(c)) {
        let mut word = 0;
        let mut last = None;
        for (at, c) in run.char_indices().filter(|(_, c)| is_unspaced(*c)) {
            let end = at + c.len_utf8();
            match last.filter(|_| word == at) {
                Some(before) => visit(&run[before..end]),
                None if word < at => visit(&run[word..at]),
                None => {}
            }
            visit(&run[at..end]);
            word = end;
            last = Some(at);
        }
        if word < run.len() {
            visit(&run[word..]);
        }
    }
}

/// The FNV-1a hash of a word's stem. If two words share one, a search for either only finds a passage too many.
pub type Term = u32;

fn term(word: &str) -> Term {
    stem(word).bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// Sorted, and each as often as it occurs.
pub fn terms_of(text: &str) -> Vec<Term> {
    let mut terms = Vec::new();
    each_word(text, |word| terms.push(term(word)));
    terms.sort_unstable();
    terms
}

/// The terms of a query, without stop words unless it has nothing else.
pub fn sought(query: &str) -> Vec<Term> {
    let mut keywords = Vec::new();
    let mut stop_words = Vec::new();
    each_word(query, |word| {
        if STOP_WORDS.split(' ').any(|stop_word| stop_word == word) { &mut stop_words } else { &mut keywords }
            .push(term(word))
    });
    if keywords.is_empty() { stop_words } else { keywords }
}

/// Estimates a token count: one for every four ASCII characters, and one for each other character.
pub fn tokens(text: &str) -> u64 {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    (ascii.div_ceil(4) + text.chars().count() - ascii) as u64
}
