//! Turns a crontab into intents, reading it as Vixie cron does.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use mdos_ledger::Digest;
use mdos_ledger::text::{clip, plain, shell_word};
use serde_json::json;

use crate::Diagnostic;
use crate::diagnostic::fault;
use crate::intent::is_variable_name;
use crate::note::lines;
use crate::schedule::Schedule;
use crate::source::Source;

const NETWORK_PROGRAMS: &[&str] =
    &["curl", "wget", "ssh", "scp", "sftp", "rclone", "mail", "sendmail", "ping", "certbot"];

#[derive(Default)]
pub struct Import {
    pub intents: Vec<Imported>,
    /// What could not be carried over.
    pub losses: Vec<Diagnostic>,
}

pub struct Imported {
    /// Derived from the crontab line, so importing again creates no duplicate.
    pub id: String,
    pub line: usize,
    pub text: String,
}

#[derive(Default)]
struct Context {
    env: BTreeMap<String, String>,
    timezone: Option<String>,
    home: Option<String>,
    bash: bool,
    /// The comment lines just above.
    comments: Vec<String>,
}

/// A cause and its fix.
type Loss = (String, String);

pub fn import(name: &str, bytes: &[u8]) -> Result<Import, Diagnostic> {
    let source = Source::decode(name, bytes)?.require_valid_encoding()?;
    let mut import = Import::default();
    let mut context = Context::default();
    for (index, (start, line)) in lines(&source.text).enumerate() {
        let content = line.trim();
        let losses = if let Some(comment) = content.strip_prefix('#') {
            context.comments.push(comment.trim_start_matches('#').trim().to_owned());
            continue;
        } else if content.is_empty() {
            Vec::new()
        } else if let Some((name, value)) = content.split_once('=').filter(|(name, _)| is_variable_name(name.trim())) {
            Vec::from_iter(context.set(name.trim(), value.trim()))
        } else {
            match context.job(content, index + 1) {
                Ok((mut intent, losses)) => {
                    // The same line twice is two jobs, as it is to cron.
                    let twins = import.intents.iter().filter(|other| other.id.starts_with(&intent.id)).count();
                    intent.id += &if twins > 0 { format!("-{}", twins + 1) } else { String::new() };
                    import.intents.push(intent);
                    losses
                }
                Err((cause, fix)) => vec![(format!("this line is not imported: {cause}"), fix)],
            }
        };
        context.comments.clear();
        import.losses.extend(
            losses.into_iter().map(|(cause, fix)| source.explain(fault(&(start..start + line.len()), cause, fix))),
        );
    }
    Ok(import)
}

impl Context {
    fn set(&mut self, name: &str, value: &str) -> Option<Loss> {
        let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        let value = unquoted.unwrap_or(value).to_owned();
        let lost = |fix: &str| Some((format!("`{name}` is not carried over"), fix.to_owned()));
        match name {
            "MAILTO" | "MAILFROM" => {
                return lost("give the intent an `on_failure` handler; its output goes to ledger/logs/");
            }
            "RANDOM_DELAY" | "TMPDIR" => return lost("mdos starts jobs on time, each with a `TMPDIR` of its own"),
            _ if name.starts_with("MDOS_") => return lost("mdos sets those itself"),
            "SHELL" if !value.ends_with("/sh") && !value.ends_with("/bash") => {
                return lost("the commands below are run by `sh`");
            }
            "SHELL" => self.bash = value.ends_with("/bash"),
            "CRON_TZ" if TimeZone::get(&value).is_err() => {
                return lost("name a zone such as `Europe/Berlin` in `timezone`");
            }
            "CRON_TZ" => self.timezone = Some(value),
            "HOME" => self.home = Some(value),
            _ => drop(self.env.insert(name.to_owned(), value)),
        }
        None
    }

    fn job(&self, content: &str, line: usize) -> Result<(Imported, Vec<Loss>), Loss> {
        let mut rest = content;
        for _ in 0..if content.starts_with('@') { 1 } else { 5 } {
            rest = rest.trim_start_matches(|c: char| !c.is_whitespace()).trim_start();
        }
        let schedule =
            Schedule::parse(&content[..content.len() - rest.len()]).map_err(|error| (error.cause, error.fix))?;
        let (command, stdin) = split_percent(rest);
        let Some(program) = command.split_whitespace().next() else {
            return Err(("it has no command".into(), "add one".into()));
        };

        let mut losses = Vec::new();
        if program == "root" {
            losses.push((
                "the user field of a system crontab is not carried over".into(),
                "remove it from the `run` block".into(),
            ));
        }
        let words = command.split(|c: char| c.is_whitespace() || "<>|;&=\"'()".contains(c));
        if command.contains("://")
            || words.clone().any(|word| NETWORK_PROGRAMS.contains(&word.rsplit('/').next().unwrap_or(word)))
        {
            losses.push((
                "cron's access to the network is not carried over".into(),
                "list its hosts under `needs.network`, and add a `network` row".into(),
            ));
        }
        let is_outside = |word: &&str| {
            ["/", "~", "$HOME"].iter().any(|top| word.starts_with(top))
                && !["/usr/", "/bin/", "/sbin/", "/dev/null"].iter().any(|open| word.starts_with(open))
        };
        let paths: Vec<_> = words.filter(is_outside).collect();
        if !paths.is_empty() {
            let cause = format!("cron's access to `{}` is not carried over", paths.join("`, `"));
            losses.push((
                cause,
                "list what it uses under `needs.read` and `needs.write`, and allow that in policy".into(),
            ));
        }
        let stem = program.rsplit('/').next().unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let id = format!("cron-{}-{}", stem[..stem.len().min(30)].trim_matches('-'), &Digest::of(content).short()[..6]);
        Ok((Imported { text: self.render(&schedule, &command, stdin.as_deref()), id, line }, losses))
    }

    fn render(&self, schedule: &Schedule, command: &str, stdin: Option<&str>) -> String {
        let mut keys = format!("mdos: intent\nenabled: false\nschedule: {}\n", json!(schedule.as_str()));
        keys.extend(self.timezone.iter().map(|zone| format!("timezone: {zone}\n")));
        keys += "effect: write\nverify: exit-code\nbudget: {time: 24h}\n";
        if !self.env.is_empty() {
            keys += "env:\n";
            keys.extend(self.env.iter().map(|(name, value)| format!("  {name}: {}\n", json!(value))));
        }
        // As under cron: in the home folder, and with no stop at the first error.
        let home = self.home.as_deref().map_or("$MDOS_USER_HOME".to_owned(), shell_word);
        let (language, options) = if self.bash { ("bash", "+e +o pipefail") } else { ("sh", "+e") };
        let script = match stdin {
            Some(stdin) => format!("printf '%s' {} | {{\n{command}\n}}", shell_word(stdin)),
            None => command.to_owned(),
        };
        let fence = "`".repeat(script.split(|c| c != '`').map(str::len).max().unwrap_or_default().max(2) + 1);
        let prose = |text: &str| {
            plain(text)
                .chars()
                .flat_map(|c| "\\`~<%".contains(c).then_some('\\').into_iter().chain([c]))
                .collect::<String>()
        };
        let title = self.comments.first().filter(|title| !title.is_empty()).map_or(clip(command, 60), String::clone);
        let comments: String = self.comments.iter().skip(1).map(|comment| format!("{}\n", prose(comment))).collect();
        format!(
            "---\n{keys}---\n# {}\n{comments}\nImported from a crontab. Give it the `needs` that it has, then remove `enabled: false`.\n\n\
             {fence}{language} run\nset {options}\nHOME={home}\ncd || exit\n{script}\n{fence}\n",
            prose(&title)
        )
    }
}

/// The first unescaped `%` ends the command. The rest is its standard input, where each further `%` is a newline.
fn split_percent(text: &str) -> (String, Option<String>) {
    let mut parts = vec![String::new()];
    let mut chars = text.chars();
    while let (Some(c), Some(part)) = (chars.next(), parts.last_mut()) {
        match c {
            '%' => parts.push(String::new()),
            '\\' => match chars.next() {
                Some('%') => part.push('%'),
                other => part.extend(['\\'].into_iter().chain(other)),
            },
            c => part.push(c),
        }
    }
    let command = parts.remove(0);
    let input = parts.join("\n");
    (command, (!input.is_empty()).then(|| input.strip_suffix('\n').unwrap_or(&input).to_owned() + "\n"))
}
