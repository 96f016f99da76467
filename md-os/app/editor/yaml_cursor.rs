//! Tells under which keys a place in YAML stands. Text that is being typed is seldom valid, so this goes by indentation
//! and brackets, and needs no parse.

use mdos_workspace::note;

#[derive(Debug, Default, PartialEq)]
pub struct YamlPlace {
    /// In lower case, the outermost first.
    pub keys: Vec<String>,
    /// Both are true at the start of a list's item.
    pub takes_key: bool,
    pub takes_value: bool,
    /// Where the word that is being typed begins.
    pub start: usize,
}

/// A key that is written already.
pub struct WrittenKey<'a> {
    pub parents: Vec<String>,
    pub name: &'a str,
    /// What follows it on its line.
    pub rest: &'a str,
}

/// An open `{` or `[`.
struct Bracket {
    is_map: bool,
    key: Option<String>,
}

#[derive(Default)]
struct Scanner<'a> {
    /// The keys outside brackets, each with its indentation.
    blocks: Vec<(usize, String)>,
    brackets: Vec<Bracket>,
    written: Vec<WrittenKey<'a>>,
}

/// The place at the end of `yaml`.
pub fn place_at_end(yaml: &str) -> YamlPlace {
    Scanner::default().scan(yaml)
}

pub fn written_keys(yaml: &str) -> Vec<WrittenKey<'_>> {
    let mut scanner = Scanner::default();
    scanner.scan(yaml);
    scanner.written
}

impl<'a> Scanner<'a> {
    fn keys(&self) -> Vec<String> {
        let in_brackets = self.brackets.iter().filter_map(|bracket| bracket.key.clone());
        self.blocks.iter().map(|(_, key)| key.clone()).chain(in_brackets).collect()
    }

    fn scan(&mut self, yaml: &'a str) -> YamlPlace {
        let last = yaml.rfind('\n').map_or(0, |at| at + 1);
        for (_, line) in
            note::lines(&yaml[..last]).filter(|(_, line)| !matches!(line.trim_start().chars().next(), None | Some('#')))
        {
            self.scan_line(line);
        }
        let place = self.scan_line(&yaml[last..]);
        YamlPlace { keys: self.keys(), start: last + place.start, ..place }
    }

    /// Returns the place at the line's end, without its keys.
    fn scan_line(&mut self, line: &'a str) -> YamlPlace {
        let mut content = line.trim_start();
        let mut is_item = false;
        while let Some(item) = content.strip_prefix("- ") {
            content = item.trim_start();
            is_item = true;
        }
        let indent = line.len() - content.len();
        // A bracket that is never closed must not swallow the keys below it.
        if indent == 0 && !content.starts_with([']', '}']) {
            self.brackets.clear();
        }
        if self.brackets.is_empty() {
            self.blocks.retain(|(outer, _)| *outer < indent);
        }
        let mut has_key = !self.brackets.is_empty();
        let mut start = indent;
        let mut quote = None;
        for (at, c) in line.char_indices().skip_while(|(at, _)| *at < indent) {
            let next = at + c.len_utf8();
            let is_at_start = at == start;
            let is_in_brackets = !self.brackets.is_empty();
            let takes_key = self.brackets.last().map_or(!has_key, |bracket| bracket.is_map && bracket.key.is_none());
            match c {
                _ if quote.is_some() => quote = quote.filter(|opening| *opening != c),
                '"' | '\'' if is_at_start => quote = Some(c),
                '#' if is_at_start || line[..at].ends_with(' ') => return YamlPlace::default(),
                ':' if takes_key && line[next..].chars().next().is_none_or(char::is_whitespace) => {
                    let name = line[start..at].trim().trim_matches(['"', '\'']);
                    self.written.push(WrittenKey { parents: self.keys(), name, rest: line[next..].trim() });
                    match self.brackets.last_mut() {
                        Some(bracket) => bracket.key = Some(name.to_lowercase()),
                        None => self.blocks.push((indent, name.to_lowercase())),
                    }
                    has_key = true;
                    start = next;
                }
                '{' | '[' if is_at_start => {
                    self.brackets.push(Bracket { is_map: c == '{', key: None });
                    has_key = true;
                    start = next;
                }
                '}' | ']' if is_in_brackets => drop(self.brackets.pop()),
                ',' if is_in_brackets => {
                    self.brackets.last_mut().into_iter().for_each(|bracket| bracket.key = None);
                    start = next;
                }
                _ if is_at_start && c.is_whitespace() => start = next,
                _ => {}
            }
        }
        let takes_key = self.brackets.last().map_or(!has_key, |bracket| bracket.is_map && bracket.key.is_none());
        let is_quoted = line[start..].starts_with(['"', '\'']);
        let takes_value = !takes_key || is_item && self.brackets.is_empty();
        YamlPlace { keys: Vec::new(), takes_key, takes_value, start: start + usize::from(is_quoted) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_place_follows_indentation_and_brackets() {
        for (yaml, keys, takes, word) in [
            ("mdos: intent\nsch", "", "key", "sch"),
            ("when: ma", "when", "value", "ma"),
            ("needs:\n  read: [a]\n\n  # note\n  net", "needs", "key", "net"),
            ("needs:\n  read: [a]\nbud", "", "key", "bud"),
            ("needs: {read: ['a, b: c'], secrets: [A, B", "needs secrets", "value", "B"),
            ("needs: {read: [a], ", "needs", "key", ""),
            ("inputs:\n- a\n- fr", "inputs", "both", "fr"),
            ("inputs:\n  - from: a\n    max", "inputs", "key", "max"),
            ("inputs: [\n  {from: \"é", "inputs from", "value", "é"),
            ("inputs: [a\nWhen: ", "when", "value", ""),
            ("with:\n  url: http://a:80/${x", "with url", "value", "http://a:80/${x"),
        ] {
            let place = place_at_end(yaml);
            let found = if !place.takes_value {
                "key"
            } else if place.takes_key {
                "both"
            } else {
                "value"
            };
            assert_eq!((&*place.keys.join(" "), found, &yaml[place.start..]), (keys, takes, word), "{yaml}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn the_word_is_on_the_last_line(yaml in "([a é📅:,#'\"\n\\[\\]{}\u{a0}]|- |: ){0,30}") {
            prop_assert!(!yaml[place_at_end(&yaml).start..].contains('\n'));
        }
    }
}
