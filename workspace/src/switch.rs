//! Sets `enabled` in the text of an intent, and changes no other byte.

use crate::encoding::Decoded;
use crate::note::{self, FrontMatter};
use crate::yaml::{Node, Value};

/// The key `name` at the top of the front matter, with the offset of the key.
fn find(text: &str, name: &str) -> Option<(usize, Node)> {
    let (Some(Node { value: Value::Map(entries), .. }), _) = note::split(text).ok()? else { return None };
    entries
        .into_iter()
        .find(|(key, _)| key.name.trim().eq_ignore_ascii_case(name))
        .map(|(key, value)| (key.span.start, value))
}

/// `None` if the front matter has a form in which that cannot be done.
pub fn with_enabled(bytes: &[u8], is_enabled: bool) -> Option<Vec<u8>> {
    let decoded = Decoded::new(bytes);
    let text = &decoded.text;
    let FrontMatter::Closed { yaml, .. } = note::front_matter(text) else { return None };
    let line_end = |at: usize| text[at..].find(['\r', '\n']).map_or(text.len(), |end| at + end);
    let edit = match find(text, "enabled") {
        Some((key, value)) if value.is_null() => (key..line_end(key), format!("enabled: {is_enabled}")),
        Some((_, value)) => (value.span, is_enabled.to_string()),
        None => {
            let (key, _) = find(text, "mdos")?;
            let indent = text[..key].rsplit('\n').next()?;
            let ending = if text[..yaml.end].ends_with("\r\n") { "\r\n" } else { "\n" };
            (line_end(key)..line_end(key), format!("{ending}{indent}enabled: {is_enabled}"))
        }
    };
    let whole = 0..text.len();
    let edited = decoded.with(whole.clone(), &decoded.edited(whole, &[edit]));
    let (_, value) = find(&Decoded::new(&edited).text, "enabled")?;
    (value.boolean().ok() == Some(is_enabled)).then_some(edited)
}
