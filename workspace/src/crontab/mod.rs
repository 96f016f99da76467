//! Turns a crontab into intents, reading it as Vixie cron does.

mod needs;

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use mdos_ledger::Digest;
use mdos_ledger::text::{clip, plain, shell_word};
use serde_json::json;

use crate::Diagnostic;
use crate::diagnostic::fault;
use crate::intent::is_variable_name;
use crate::layout::Layout;
use crate::note::lines;
use crate::schedule::Schedule;
use crate::shell::{self, Simple};
use crate::source::Source;
use needs::SeenNeeds;

const MAX_WORDS_OF_ID: usize = 4;
const NETWORK_PROGRAMS: &[&str] =
    &["curl", "wget", "ssh", "scp", "sftp", "rclone", "mail", "sendmail", "ping", "certbot"];

#[derive(Default)]
pub struct Import {
    pub intents: Vec<Imported>,
    /// What could not be carried over.
    pub losses: Vec<Diagnostic>,
}

pub struct Imported {
    /// A readable id, which other lines may share.
    pub name: String,
    /// The id that the first release gave this line.
    pub former_id: String,
    /// A line of `text` that is derived from the crontab's line, so that importing again creates no duplicate.
    pub mark: String,
    pub line: usize,
    pub text: String,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub idempotent: bool,
    pub unconfined: bool,
}

struct Context<'a> {
    layout: &'a Layout,
    options: Options,
    /// How often each job's line has been seen. The same line twice is two jobs, as it is to cron.
    times_seen: BTreeMap<String, usize>,
    env: BTreeMap<String, String>,
    timezone: Option<String>,
    home: Option<String>,
    bash: bool,
    /// The comment lines just above.
    comments: Vec<String>,
}

/// A cause and its fix.
type Loss = (String, String);

pub fn import(name: &str, bytes: &[u8], options: Options, layout: &Layout) -> Result<Import, Diagnostic> {
    let source = Source::decode(name, bytes)?.require_valid_encoding()?;
    let mut import = Import::default();
    let mut context = Context {
        layout,
        options,
        times_seen: BTreeMap::new(),
        env: BTreeMap::new(),
        timezone: None,
        home: None,
        bash: false,
        comments: Vec::new(),
    };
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
                Ok((intent, losses)) => {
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
    if !import.intents.is_empty() && !options.idempotent {
        let cause = "a job that is interrupted, as by a reboot, waits for a person to run `mdos resolve`";
        import.losses.push(Diagnostic::new(
            name,
            cause,
            "give each that is safe to repeat `idempotent: true`, or import with `--idempotent`",
        ));
    }
    Ok(import)
}

impl Context<'_> {
    fn set(&mut self, name: &str, value: &str) -> Option<Loss> {
        let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        let value = unquoted.unwrap_or(value).to_owned();
        let lost = |fix: &str| Some((format!("`{name}` is not carried over"), fix.to_owned()));
        match name {
            "MAILTO" | "MAILFROM" => {
                return lost(
                    "to be told of failures by mail, set `notify` in mdos.yaml; `mdos logs ID` shows what a job printed",
                );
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

    fn job(&mut self, content: &str, line: usize) -> Result<(Imported, Vec<Loss>), Loss> {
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

        if program.chars().all(|c| c.is_ascii_digit() || "*/,-?".contains(c)) {
            return Err((
                format!("its command would begin with `{program}`, so it has more than five fields of time"),
                "remove its seconds and its year".into(),
            ));
        }

        let commands = shell::commands(&command);
        let needs = SeenNeeds::of(&command, &self.env, self.home.as_deref(), self.layout);
        let mut losses = Vec::new();
        let mut warn = |cause: &str, fix: &str| losses.push((cause.to_owned(), fix.to_owned()));
        if program == "root" {
            warn("the user field of a system crontab is not carried over", "remove it from the `run` block");
        }
        if commands.iter().any(|command| command.is_background) {
            warn(
                "what a job starts with `&` is killed when the job exits",
                "remove the `&`, or end the script with `wait`",
            );
        }
        if commands.iter().any(|command| command.is_piped) {
            warn(
                "as under cron, only the last command of its pipeline can make it fail, so a failure of an earlier command would go unnoticed",
                match self.bash {
                    true => "remove `+o pipefail` from its block, or give it a `verify` block",
                    false => "make its block `bash run`, or give it a `verify` block",
                },
            );
        }
        if !self.options.unconfined {
            losses.extend(self.doubts(&command, &commands, &needs));
        }

        let times = self.times_seen.entry(content.to_owned()).and_modify(|times| *times += 1).or_insert(1);
        let twin = if *times > 1 { format!("-{times}") } else { String::new() };
        let digest = format!("{}{twin}", &Digest::of(content).short()[..6]);
        let stem = shell::file_name(program).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let former_id = format!("cron-{}-{digest}", stem[..stem.len().min(30)].trim_matches('-'));
        let mark = format!("x-crontab: \"{digest}\"\n");
        let keys = self.keys(&schedule, &needs) + &mark;
        let text = self.render(&keys, &command, stdin.as_deref());
        Ok((Imported { name: self.name(&commands), former_id, mark, line, text }, losses))
    }

    /// What the `needs` of a confined job may lack.
    fn doubts(&self, command: &str, commands: &[Simple], needs: &SeenNeeds) -> Vec<Loss> {
        let mut losses = Vec::new();
        if let Some(program) = shell::process_lister(command) {
            let fix = "it was given `needs.processes`, so it can see the machine's processes, but cannot signal them";
            losses.push((format!("`{program}` in a job sees only the job's own processes"), fix.to_owned()));
        }
        if commands.iter().any(|command| matches!(command.program(), "kill" | "pkill" | "killall")) {
            let fix =
                "use `ps -p PID` with `needs.processes` to see whether one is alive, or else make the job `unconfined`";
            losses.push((
                "a job can signal only its own processes, so even `kill -0` fails for others".into(),
                fix.into(),
            ));
        }
        if needs.network.is_empty() && commands.iter().any(|command| NETWORK_PROGRAMS.contains(&command.program())) {
            losses.push((
                "it uses the network, and the import cannot tell which hosts".into(),
                "`mdos run ID --trace` names them".into(),
            ));
        }
        let missing: BTreeSet<_> =
            needs.read.iter().chain(&needs.write).chain(&needs.sockets).filter(|path| !path.exists()).collect();
        for path in missing {
            let cause = format!("it will not run until `{}` exists", self.layout.from_home(path));
            losses.push((cause, "create that, or take it out of its `needs`".into()));
        }
        losses
    }

    /// `cron-`, and the first words of its comment or else of its main command.
    fn name(&self, commands: &[Simple]) -> String {
        let is_main = |command: &&Simple| !matches!(command.program(), "" | "cd" | "date" | "test" | "[" | "sleep");
        let of_command = commands.iter().find(is_main).or(commands.first()).map(|command| {
            let words = command.unwrapped().iter().filter(|word| !word.starts_with('-') && !word.contains(['=', ' ']));
            // An address is named by its host, and a path by its last part.
            let names = words.map(|word| match word.split_once("://") {
                Some((_, host)) => host,
                None => shell::file_name(word.trim_end_matches('/')),
            });
            let stems = names.filter_map(|name| name.split(['.', '/', ':']).next());
            stems.filter(|stem| !stem.contains(['$', '*', '@'])).take(2).collect::<Vec<_>>().join(" ")
        });
        // The header that `crontab -e` writes is no title, and nor is a line that is commented out.
        let is_title =
            |comment: &&String| self.comments.len() <= 3 && !comment.contains('*') && !comment.contains("dom mon dow");
        let titles = self.comments.first().filter(is_title).into_iter().chain(&of_command);
        let slug = |title: &String| {
            let words =
                title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(MAX_WORDS_OF_ID);
            words.flat_map(|word| ['-'].into_iter().chain(word.chars().take(16))).collect::<String>().to_lowercase()
        };
        format!("cron{}", titles.map(slug).find(|slug| !slug.is_empty()).unwrap_or("-job".to_owned()))
    }

    fn keys(&self, schedule: &Schedule, needs: &SeenNeeds) -> String {
        let mut keys = format!("mdos: intent\nenabled: false\nschedule: {}\n", json!(schedule.as_str()));
        keys.extend(self.timezone.iter().map(|zone| format!("timezone: {zone}\n")));
        keys += "effect: write\nverify: exit-code\nbudget: {time: 24h}\n";
        keys.extend(self.options.idempotent.then_some("idempotent: true\n"));
        let needs = if self.options.unconfined { "  unconfined: true\n".to_owned() } else { needs.yaml(self.layout) };
        keys.extend((!needs.is_empty()).then(|| format!("needs:\n{needs}")));
        if !self.env.is_empty() {
            keys += "env:\n";
            keys.extend(self.env.iter().map(|(name, value)| format!("  {name}: {}\n", json!(value))));
        }
        keys
    }

    fn render(&self, keys: &str, command: &str, stdin: Option<&str>) -> String {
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
                .flat_map(|c| "\\`~<%*[".contains(c).then_some('\\').into_iter().chain([c]))
                .collect::<String>()
        };
        let title = self.comments.first().filter(|title| !title.is_empty()).map_or(clip(command, 60), String::clone);
        let comments: String = self.comments.iter().skip(1).map(|comment| format!("{}\n", prose(comment))).collect();
        format!(
            "---\n{keys}---\n# {}\n{comments}\nImported from a crontab.\n\n\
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
