//! Picks the one line of a program's output, or of a server's answer, that says why it failed.

use std::ops::RangeInclusive;

use anstream::adapter::strip_str;

/// How far back from the end of a log to look.
const MAX_LINES: usize = 200;
/// How many lines of advice or of cleaning up may follow the error.
const MAX_LINES_AFTER_ERROR: usize = 5;

/// Programs put these before the message of an error.
const ERROR_LABELS: [&str; 5] = ["error:", "error[", "exception:", "fatal:", "panic:"];
/// The beginnings of words that tell of a failure.
const FAILURE_WORDS: [&str; 11] =
    ["error", "fatal", "fail", "cannot", "can't", "could not", "unable", "denied", "refused", "not found", "no such"];
/// The beginnings of lines that a tool prints after the real error.
const SUMMARIES: [&str; 16] = [
    "Node.js v",
    "ninja: build stopped",
    "collect2: error:",
    "cc1: all warnings",
    "compilation terminated",
    "error: could not compile",
    "error: aborting due to",
    "error: test failed",
    "error: Recipe `",
    "task: Failed to run task",
    "rsync error:",
    "tar: Exiting with failure",
    "tar: Error is not recoverable",
    "tar: Child returned",
    "FAILED (",
    "<!--",
];
/// The beginnings of lines of advice.
const HINTS: [&str; 5] = ["note: ", "hint: ", "help: ", "For more information", "Try '"];

/// The line of a log that is most likely to say why its program ended. `None` if it has only progress.
pub fn last_error_line(log: &str) -> Option<String> {
    let log = strip_str(log).to_string();
    let pieces = log.rsplit(['\n', '\r']).map(after_progress).filter(|line| !line.trim().is_empty());
    let mut lines: Vec<_> = pieces.take(MAX_LINES).collect();
    let Some(start) = lines.iter().position(|line| has_words(line) && !is_summary(line) && !is_hint(line)) else {
        // With nothing but summaries, the first that was printed is the most specific.
        return lines.iter().rfind(|line| has_words(line)).map(|line| line.trim().to_owned());
    };
    // A test report in the Test Anything Protocol ends with its totals or its last test, and not with the failure.
    if ["# ", "ok ", "1.."].iter().any(|opening| lines[start].starts_with(opening))
        && let Some(failed) = lines.iter().rfind(|line| line.trim_start().starts_with("not ok "))
    {
        return Some(failed.trim().to_owned());
    }
    if is_markup(lines[start])
        && let Some(title) = page_title(&log)
    {
        return Some(title);
    }
    // No one line of a JSON value says enough, so the value counts as one line.
    let json = json_at_end(&lines);
    if let Some((value, range)) = &json {
        lines.splice(range.clone(), [value.as_str()]);
    }
    lines.retain(|line| has_words(line));
    let start = lines.iter().position(|line| !is_summary(line) && !is_hint(line))?;
    let latest = lines[start];
    if !is_detail(latest) && (has_error_label(latest) || tells_of_failure(latest)) {
        return Some(latest.trim().to_owned());
    }
    // A summary shows that the error is further up, so a weaker sign is then enough.
    let follows_error = lines[..start].iter().any(|line| is_summary(line));
    let is_error = |line: &&str| has_error_label(line) || follows_error && tells_of_failure(line);
    let messages = lines[start + 1..].iter().copied().filter(|line| !is_summary(line) && !is_detail(line));
    let error =
        messages.take(MAX_LINES_AFTER_ERROR).filter(|line| !line.to_lowercase().contains("retry")).find(is_error);
    Some(error.unwrap_or(latest).trim().to_owned())
}

/// What the body of an HTTP error says, in one line. Of a web page, that is its title.
pub fn body_in_brief(body: &str) -> String {
    let start = body.trim_start_matches('\u{feff}').trim_start().chars().take(1024).collect::<String>().to_lowercase();
    let tags = ["<!doctype html", "<html", "<head>", "<title", "<h1"];
    let is_page = start.starts_with('<') && tags.iter().any(|tag| start.contains(tag));
    if is_page { page_title(body).unwrap_or_default() } else { one_line(body) }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn has_words(line: &str) -> bool {
    line.contains(char::is_alphanumeric)
}

/// Whether the line ends with a closing tag, as the last line of a web page does.
fn is_markup(line: &str) -> bool {
    let tag = line.trim_end().strip_suffix('>').and_then(|rest| rest.rsplit_once("</"));
    tag.is_some_and(|(_, name)| name.chars().all(|c| c.is_ascii_alphanumeric()))
}

/// The JSON value that was printed last, over several of `lines`, and which those are. The latest line comes first.
fn json_at_end(lines: &[&str]) -> Option<(String, RangeInclusive<usize>)> {
    let last =
        lines.iter().position(|line| !is_summary(line)).filter(|&at| matches!(lines[at].trim_end(), "}" | "]"))?;
    let first = last + lines[last..].iter().position(|line| line.starts_with(['{', '[']))?;
    let value = one_line(&lines[last..=first].iter().rev().copied().collect::<Vec<_>>().join(" "));
    serde_json::from_str::<serde::de::IgnoredAny>(&value).is_ok().then_some((value, last..=first))
}

/// The title of the last web page in `text`, or else its main heading.
fn page_title(text: &str) -> Option<String> {
    let lower = text.to_ascii_lowercase();
    let page = lower.rfind("<html").unwrap_or(0);
    ["<title", "<h1"].into_iter().find_map(|tag| {
        let element = &text[page + lower[page..].find(tag)?..];
        let (content, _) = element.split_once('>')?.1.split_once('<')?;
        Some(one_line(&html_escape::decode_html_entities(content))).filter(|content| !content.is_empty())
    })
}

/// Removes a progress meter from the start of a line. curl prints its error right behind the meter.
fn after_progress(line: &str) -> &str {
    let is_header = ["% Total ", "Dload "].iter().any(|start| line.trim_start().starts_with(start));
    let mut previous = ' ';
    let is_text = |c: char| {
        let is_unit = previous.is_ascii_digit() && "kKMGT".contains(c);
        previous = c;
        !is_unit && !c.is_ascii_digit() && !" .:-%#=".contains(c)
    };
    let (meter, text) = line.split_at(line.find(is_text).unwrap_or(line.len()));
    let is_bar = meter.contains("####") && meter.contains('%');
    let has_times = meter.split_whitespace().filter(|column| column.contains(':')).count() >= 3;
    let is_curls =
        meter.split_whitespace().count() >= 8 && (has_times || text.is_empty() || text.starts_with("curl: "));
    match (is_header || is_wgets_progress(line), is_curls || is_bar) {
        (true, _) => "",
        (false, true) => text,
        (false, false) => line,
    }
}

/// Whether wget has printed the line about a download that is going well, such as `50K ..... ..... 100% 1.2M=0.1s`.
fn is_wgets_progress(line: &str) -> bool {
    let mut columns = line.split_whitespace();
    let is_size = |column: &str| column.strip_suffix('K').is_some_and(|number| number.parse::<u64>().is_ok());
    let is_dots = |column: &str| column == "100%" || column.chars().all(|c| c == '.');
    let steps = [
        ("--", "--  http"),
        ("Resolving ", ")... "),
        ("Connecting to ", "... connected."),
        ("HTTP request sent", "response... 2"),
        ("Length: ", "["),
        ("Saving to: ", ""),
        ("2", " saved ["),
    ];
    let is_step = steps.iter().any(|(start, middle)| line.starts_with(start) && line.contains(middle));
    is_step && !tells_of_failure(line) || columns.next().is_some_and(is_size) && columns.next().is_some_and(is_dots)
}

/// Whether the line only says that something above it has failed.
fn is_summary(line: &str) -> bool {
    let of_make = line.starts_with("make") || line.starts_with("gmake");
    let make_summaries =
        ["*** [", "*** Error ", "*** Waiting for", "Leaving directory", "Entering directory", "not remade"];
    // npm surrounds its message with short lines such as `npm error code ENOENT`.
    let of_npm = line.starts_with("npm error") || line.starts_with("npm ERR!");
    let is_npm_filler =
        line.split_whitespace().count() <= 4 || line.contains("A complete log") || line.contains("This is related");
    of_make && make_summaries.iter().any(|words| line.contains(words))
        || of_npm && is_npm_filler
        || SUMMARIES.iter().any(|start| line.starts_with(start))
}

fn is_hint(line: &str) -> bool {
    line.contains(": note: ") || HINTS.iter().any(|start| line.starts_with(start))
}

/// Whether the line belongs to the message above it, as a stack frame, an excerpt or a hint does.
fn is_detail(line: &str) -> bool {
    let is_excerpt = line.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(" |");
    line.starts_with([' ', '\t']) || is_excerpt || is_hint(line)
}

fn has_error_label(line: &str) -> bool {
    let line = line.to_lowercase();
    ERROR_LABELS.iter().any(|label| line.contains(label))
}

/// Neither `-Werror` nor `0 errors` does.
fn tells_of_failure(line: &str) -> bool {
    let line = format!(" {}", line.to_lowercase());
    let mut before_words = FAILURE_WORDS.iter().flat_map(|word| line.match_indices(word)).map(|(at, _)| &line[..at]);
    before_words.any(|before| !before.ends_with(char::is_alphabetic) && !before.ends_with(" 0 "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const METER: &str = "  % Total    % Received % Xferd  Average Speed   Time    Time     Time  Current\n\
        \x20                                Dload  Upload   Total   Spent    Left  Speed\n\
        \r  0     0    0     0    0     0      0      0 --:--:-- --:--:-- --:--:--     0";
    const WGET: &str = "--2027-01-02 03:04:05--  http://a.example/f\nResolving a.example (a.example)... 192.0.2.1\n\
        Connecting to a.example|192.0.2.1|:80... connected.\nHTTP request sent, awaiting response... 200 OK\n\
        Length: 3 [text/plain]\nSaving to: 'f'\n\n     0K     100% 1M=0s\n\n2027-01-02 03:04:05 (1 MB/s) - 'f' saved [3/3]\n";
    const FINISHED: &str = "\r100  12.5k  100  12.5k    0     0   512k      0 --:--:-- --:--:-- --:--:--  520k\n";

    #[test]
    fn the_line_that_a_person_would_pick_is_chosen() {
        let unresolved = "curl: (6) Could not resolve host: a.example";
        let undeclared = "a.c:3:5: error: 'x' undeclared";
        for (log, line) in [
            ("", None),
            (&format!("{METER}{FINISHED}"), None),
            (&format!("The feed is empty\n{METER}{FINISHED}"), Some("The feed is empty")),
            (&format!("{METER}{unresolved}\n"), Some(unresolved)),
            ("no space left\n\r######## 41.0%\r############ 100.0%\n", Some("no space left")),
            ("Collecting\nThe second source is down\n", Some("The second source is down")),
            ("error: retrying\nit failed again\n", Some("it failed again")),
            ("ERROR: disk full\nCleaning up\n", Some("ERROR: disk full")),
            ("error: timeout, retrying\nretry worked\nThe feed is empty\n", Some("The feed is empty")),
            ("Checked 10 files, 0 errors\n  the disk is full\n", Some("the disk is full")),
            ("2027-01-02 03:04:05 - 1234 - 503 - 12 rows", Some("2027-01-02 03:04:05 - 1234 - 503 - 12 rows")),
            ("\x1b[31mThe lock is taken\n\x1b[0m", Some("The lock is taken")),
            ("ls: unrecognized option\nTry 'ls --help' for more information.\n", Some("ls: unrecognized option")),
            ("tar: a: Cannot stat\ntar: Exiting with failure status\n", Some("tar: a: Cannot stat")),
            ("rsync: stat failed\nsent 9 bytes\nrsync error: some files\n", Some("rsync: stat failed")),
            ("cc -Werror a.c\nthe lock is taken\nmake: *** Error 2\n", Some("the lock is taken")),
            (
                "Building\nnpm error code ENOENT\nnpm error enoent Could not read it\nnpm error A complete log is here\n",
                Some("npm error enoent Could not read it"),
            ),
            ("<html><title>Gone</title>\n</html>\n<!-- padding -->\nmake: *** Error 2\n", Some("Gone")),
            ("The disk is full\n  0K ..... 50% 1M 0s\n 50K .. 100% 3M=1s\n", Some("The disk is full")),
            ("Asking\n{\n  \"error\": \"No key\",\n  \"id\": 7\n}\n", Some(r#"{ "error": "No key", "id": 7 }"#)),
            ("{\n  \"id\": 7\n}\nThe feed is empty\n", Some("The feed is empty")),
            ("<html><title>Not found &middot; Q&amp;A</title></html>", Some("Not found · Q&A")),
            (&format!("The feed is empty\n{WGET}"), Some("The feed is empty")),
            ("Resolving a (a)... failed: Name not known.\n", Some("Resolving a (a)... failed: Name not known.")),
            ("4K ./backup.tar\n", Some("4K ./backup.tar")),
            ("ERROR: disk full\n{\n  \"rows\": 3\n}\n", Some("ERROR: disk full")),
            ("[\n  {\n    \"id\": 7\n  }\n]\nmake: *** Error 2\n", Some(r#"[ { "id": 7 } ]"#)),
            ("<!doctype html>\n<title>404 Not Found</title>\n<p>No such URL.</p>\n", Some("404 Not Found")),
            ("<error>No key</error>\n", Some("<error>No key</error>")),
            ("counted\n   12 files\n", Some("12 files")),
            (
                "not ok 1 - adds\n  ---\n  error: 'no'\nok 2 - b\n1..2\n# fail 1\n# duration_ms 9\n",
                Some("not ok 1 - adds"),
            ),
            ("1..2\nnot ok 1 adds\nok 2 b\n", Some("not ok 1 adds")),
            ("not ok 1 adds\nThe disk is full\n", Some("The disk is full")),
            ("404 items are left", Some("404 items are left")),
            ("the database is locked\nmake: *** [Makefile:2: all] Error 2\n", Some("the database is locked")),
            ("make: *** No rule to make target 'b'.  Stop.\n", Some("make: *** No rule to make target 'b'.  Stop.")),
            ("make[1]: *** [a] Error 1\nmake: *** [all] Error 2\n", Some("make[1]: *** [a] Error 1")),
            (
                &format!(
                    "cc a.c\n{undeclared}\n    3 |   x = 1;\n      |   ^\na.c:3:5: note: once\nmake: *** Error 2\n"
                ),
                Some(undeclared),
            ),
            (
                "error[E0425]: no `x`\n --> a.rs:3:5\n3 | x\n\nFor more information, see.\nerror: could not compile `a`\n",
                Some("error[E0425]: no `x`"),
            ),
            ("Error: boom\n    at main (a.js:1:7) {\n  code: 'X'\n}\n\nNode.js v20.1.0\n", Some("Error: boom")),
            ("Traceback (most recent call last):\n  File \"a\"\nKeyError: 'b'\n", Some("KeyError: 'b'")),
            ("fatal: no remote.\n\nPlease make sure\nthat it exists.\n", Some("fatal: no remote.")),
            ("<html>\n<head><title>502 Bad Gateway</title></head>\n<body>x</body>\n</html>\n", Some("502 Bad Gateway")),
            (&format!("{METER}<HTML><H1 id=a>Gone</H1></HTML>{FINISHED}"), Some("Gone")),
        ] {
            assert_eq!(last_error_line(log).as_deref(), line, "{log}");
        }
    }

    #[test]
    fn a_web_page_is_told_by_its_title() {
        assert_eq!(body_in_brief("\n<!DOCTYPE html><html><title>\n Under\n repair </title><p>Long"), "Under repair");
        assert_eq!(body_in_brief("\u{feff}<?xml version='1.0'?><html><title>Gone</title></html>"), "Gone");
        assert_eq!(body_in_brief("<html><body>untitled</body></html>"), "");
        assert_eq!(body_in_brief("<h1>Bad key</h1><p>Ask for a new one</p>"), "Bad key");
        assert_eq!(body_in_brief("no <title>\nis here"), "no <title> is here");
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn the_chosen_line_is_text_from_the_log(log in "([ 0k:#%İé\n\r<>]|<title>|</html>|make: \\*\\*\\* \\[|error:){0,40}") {
            proptest::prop_assert!(last_error_line(&log).is_none_or(|line| !line.is_empty() && one_line(&log).contains(&one_line(&line))));
        }
    }
}
