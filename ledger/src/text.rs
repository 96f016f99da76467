//! Makes text from notes and jobs fit for a line of the ledger, a report or a terminal.

/// `text` cut to about `max_bytes`, with a mark where it was cut.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
    }
}

/// `text` on one line, with control characters and bidirectional overrides escaped.
pub fn plain(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' | '\r' | '\u{2028}' | '\u{2029}' => line.push(' '),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => line.extend(c.escape_unicode()),
            c if c.is_control() => line.extend(c.escape_unicode()),
            c => line.push(c),
        }
    }
    line
}

/// One line for each name and its details, within `max_bytes` in all. The details are cut first, so that as many names
/// as possible stay. Details may have further lines, which are indented.
pub fn listing(items: &[(String, String)], max_bytes: usize) -> String {
    const ROOM_FOR_COUNT: usize = 50;
    let line = |(name, details): &(String, String), most: usize| {
        let lines: Vec<_> = details.lines().map(plain).collect();
        if most == 0 {
            plain(name)
        } else {
            format!("{}: {}", plain(name), clip(&lines.join("\n"), most).replace('\n', "\n  "))
        }
    };
    let with_details = |most: usize| items.iter().map(|item| line(item, most)).collect::<Vec<_>>().join("\n");
    let mut tries = [2600, 1200, 600, 300, 150, 80, 40, 0].into_iter().map(with_details);
    tries.find(|text| text.len() <= max_bytes).unwrap_or_else(|| {
        let mut text = String::new();
        let mut names = items.iter().map(|item| line(item, 0) + "\n").peekable();
        while let Some(name) = names.next_if(|name| text.len() + name.len() + ROOM_FOR_COUNT <= max_bytes) {
            text += &name;
        }
        text + &format!("and {} more, which `mdos status` shows", names.count())
    })
}

/// Takes the policy rows off the end of a message, where each has a line of its own.
pub fn split_rows(message: &str) -> (&str, Vec<String>) {
    let (text, rows) = message.split_at(message.find("\n| allow | ").unwrap_or(message.len()));
    (text, rows.lines().skip(1).map(plain).collect())
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `text` as one word of a shell command that a message suggests.
pub fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// "40 ms", "2.5 s", "10 min".
pub fn duration(ms: u64) -> String {
    match ms {
        0..1_000 => format!("{ms} ms"),
        1_000..120_000 => format!("{} s", (ms / 100) as f64 / 10.0),
        120_000..7_200_000 => format!("{} min", ms / 60_000),
        7_200_000..172_800_000 => format!("{} h", ms / 3_600_000),
        _ => format!("{} days", ms / 86_400_000),
    }
}

/// The wait that a connector asked for.
pub fn wait_until(end: jiff::Timestamp) -> String {
    format!("as its connector asked, the intent waits until {end:.0}")
}

/// "512 B", "1.5 MiB".
pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let number = (bytes as f64 * 10.0 / (1u64 << (10 * power)) as f64).round() / 10.0;
    format!("{number} {}", ["B", "KiB", "MiB", "GiB", "TiB"][power as usize])
}

/// `text` with each invisible or control character replaced by its Unicode escape.
pub fn escape_invisible(text: &str) -> String {
    // `escape_debug` finds those characters, except that it also escapes tabs, quotes and `\`, and misses some blanks.
    let is_blank = |c: char| matches!(c, '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{ffa0}');
    let is_seen = |c: char| matches!(c, '\t' | '\\' | '\'' | '"') || c.escape_debug().len() == 1 && !is_blank(c);
    text.chars().map(|c| if is_seen(c) { c.to_string() } else { c.escape_unicode().to_string() }).collect()
}

/// `text` for XML or HTML, between tags or in an attribute.
pub fn entities(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(text.to_owned(), |text, (c, entity)| text.replace(*c, entity))
}
