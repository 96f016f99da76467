//! Reads a line of shell well enough to guess what it needs. Nothing is allowed or run on the strength of it.

/// Programs that run the rest of their arguments as a command.
const WRAPPERS: [&str; 11] =
    ["nice", "ionice", "timeout", "nohup", "env", "chronic", "time", "exec", "flock", "setsid", "xargs"];
const KEYWORDS: [&str; 9] = ["if", "then", "else", "elif", "while", "until", "do", "!", "{"];
const PROCESS_LISTERS: [&str; 7] = ["ps", "pgrep", "pidof", "pkill", "killall", "top", "pstree"];
/// What a command substitution becomes in a word.
const SUBSTITUTION: &str = "$_";

/// One program with its arguments, without their quotes.
#[derive(Debug, Default, PartialEq)]
pub struct Simple {
    pub words: Vec<String>,
    /// The words that the shell expands to file names, since they have a `*` outside quotes.
    pub patterns: Vec<String>,
    /// The files after `<`.
    pub reads: Vec<String>,
    /// The files after `>` and `>>`.
    pub writes: Vec<String>,
    /// It ends in `&`.
    pub is_background: bool,
    /// Its output goes into a `|`.
    pub is_piped: bool,
}

impl Simple {
    /// The program and its arguments, past any keywords, assignments and wrappers such as `nice -n 5`.
    pub fn unwrapped(&self) -> &[String] {
        let mut words = &self.words[..];
        while let [first, rest @ ..] = words {
            let name = file_name(first);
            let is_option = |word: &&String| word.starts_with('-') || word.starts_with(|c: char| c.is_ascii_digit());
            words = if WRAPPERS.contains(&name) {
                let options = rest.iter().take_while(is_option).count();
                rest.get(options + usize::from(name == "flock")..).unwrap_or_default()
            } else if KEYWORDS.contains(&name) || first.contains('=') {
                rest
            } else {
                break;
            };
        }
        words
    }

    pub fn program(&self) -> &str {
        self.unwrapped().first().map_or("", |word| file_name(word))
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The state of reading one level of command substitution.
#[derive(Default)]
struct Level {
    command: Simple,
    word: Option<String>,
    is_pattern: bool,
    quote: Option<char>,
    /// The `<` or `>` before the word.
    redirection: Option<char>,
    /// The character that ends this level.
    closer: Option<char>,
}

impl Level {
    fn push(&mut self, c: char) {
        self.word.get_or_insert_default().push(c);
    }

    fn end_word(&mut self) {
        let Some(word) = self.word.take() else { return };
        self.command.patterns.extend(std::mem::take(&mut self.is_pattern).then(|| word.clone()));
        match self.redirection.take() {
            // `2>&1` names no file.
            Some(_) if word.starts_with('&') => {}
            Some('<') => self.command.reads.push(word),
            Some(_) => self.command.writes.push(word),
            None => self.command.words.push(word),
        }
    }

    fn end_command(&mut self, found: &mut Vec<Simple>) {
        self.end_word();
        found.extend(Some(std::mem::take(&mut self.command)).filter(|command| *command != Simple::default()));
    }
}

/// The commands of a script. One in a substitution comes before the one around it.
pub fn commands(script: &str) -> Vec<Simple> {
    let mut found = Vec::new();
    let mut outer = Vec::new();
    let mut level = Level::default();
    let mut chars = script.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, level.quote) {
            (_, Some(quote)) if c == quote => level.quote = None,
            (_, Some('\'')) => level.push(c),
            ('\\', _) => chars.next().into_iter().filter(|c| *c != '\n').for_each(|c| level.push(c)),
            (_, None) if Some(c) == level.closer => {
                level.end_command(&mut found);
                level = outer.pop().unwrap_or_default();
            }
            ('$' | '`', _) if c == '`' || chars.next_if_eq(&'(').is_some() => {
                SUBSTITUTION.chars().for_each(|c| level.push(c));
                let inner = Level { closer: Some(if c == '`' { '`' } else { ')' }), ..Level::default() };
                outer.push(std::mem::replace(&mut level, inner));
            }
            (_, Some(_)) => level.push(c),
            ('\'' | '"', _) => level.quote = Some(c),
            ('#', _) if level.word.is_none() => while chars.next_if(|c| *c != '\n').is_some() {},
            ('<' | '>', _) => {
                // The number of a descriptor is no argument.
                level.word.take_if(|word| word.len() == 1 && word.starts_with(|c: char| c.is_ascii_digit()));
                level.end_word();
                level.redirection = Some(c);
            }
            ('&', _) if level.redirection.is_some() && level.word.is_none() => level.push(c),
            ('&', _) if chars.peek() == Some(&'>') => {}
            ('&' | '|' | ';' | '(' | ')' | '\n', _) => {
                level.command.is_piped = c == '|' && chars.next_if_eq(&'|').is_none();
                level.command.is_background = c == '&' && chars.next_if_eq(&'&').is_none();
                level.end_command(&mut found);
            }
            _ if c.is_whitespace() => level.end_word(),
            _ => {
                level.is_pattern |= c == '*';
                level.push(c);
            }
        }
    }
    [level].into_iter().chain(outer).for_each(|mut level| level.end_command(&mut found));
    found
}

/// The first program of a script that lists processes. In other languages, one that is named in a call is found too.
pub fn process_lister(script: &str) -> Option<&'static str> {
    let commands = commands(script);
    let is_called = |name: &str| {
        let in_call = |quote: &str| script.contains(&format!("[{quote}{name}{quote}"));
        commands.iter().any(|command| command.program().split(' ').next() == Some(name))
            || ["'", "\""].into_iter().any(in_call)
    };
    PROCESS_LISTERS.into_iter().find(|name| is_called(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_falls_into_programs_and_files() {
        for (line, expected) in [
            ("nice -n 5 /bin/tar 'a b' \"c\"d>>log 2>&1 <in # no", "tar[a b,cd]<in>log"),
            ("A=1 flock -n /l x && y | z &> all; w &", "x[] y[] z[]>all w[]&"),
            ("cp a \"b-$(date +\"x)\")\".gz", "date[+x)] cp[a,b-$_.gz]"),
            ("if ! pgrep -x `cat f`; then a\\;b; fi", "cat[f] pgrep[-x,$_] a;b[] fi[]"),
            ("echo \"$(unclosed 'x", "unclosed[x] echo[$_]"),
        ] {
            let show = |command: &Simple| {
                let files =
                    |sign: &str, files: &[String]| files.iter().map(|file| format!("{sign}{file}")).collect::<String>();
                let arguments = command.unwrapped()[1..].join(",");
                let end = if command.is_background { "&" } else { "" };
                format!(
                    "{}[{arguments}]{}{}{end}",
                    command.program(),
                    files("<", &command.reads),
                    files(">", &command.writes)
                )
            };
            assert_eq!(commands(line).iter().map(show).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
