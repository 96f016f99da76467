//! What `--help` adds to the definition of the command line: the commands grouped by purpose, and examples.

use clap::{Command, CommandFactory};

use super::args::Cli;
use crate::front::term::BOLD;

/// A heading, and the commands under it.
pub const GROUPS: [(&str, &[&str]); 8] = [
    ("Set up", &["init", "new", "import", "allow", "enable", "disable", "print"]),
    ("Check before anything runs", &["check", "diff", "connectors", "lsp"]),
    ("Run jobs", &["run-once", "run", "watch", "worker"]),
    ("See what happened", &["status", "explain", "logs", "show", "agenda", "log", "trace", "serve", "notify"]),
    ("Decide", &["approve", "reject", "cancel", "resolve", "accept", "undo"]),
    ("Look after the ledger", &["verify", "replay", "export", "gc", "repair"]),
    ("Work with models", &["ask", "memory", "context"]),
    ("Let other agents use this root", &["mcp", "a2a"]),
];

/// The arguments of a command line, and what it does. A command shows the examples that begin with its name.
const EXAMPLES: &[(&str, &str)] = &[
    ("init demo --run", "Make a root with sample notes, and run its jobs"),
    ("init ~/jobs --workspace ~/vault", "Make a root for a vault that you have"),
    ("new report", "Write intents/report.md, for you to edit"),
    ("new clip --from clip --allow", "Install a recipe, with its policy rows"),
    ("import crontab jobs.cron", "Write an intent for each line of that file"),
    ("import task.json", "Write an intent from a hello.task/v1 contract"),
    ("allow backup", "Show the rows that `backup` lacks, and ask whether to add them"),
    ("enable backup", "Let `backup` run again"),
    ("disable backup", "Pause `backup`"),
    ("print cron --commit", "Print a crontab line whose cycles also commit to Git"),
    ("print systemd --into ~/.config/systemd/user", "Write a service and its timer"),
    ("print launchd --into ~/Library/LaunchAgents", "Write a launchd agent"),
    ("print apparmor", "Print the profile for this copy of mdos"),
    ("print schema intent", "Print the JSON Schema of an intent's front matter"),
    ("print completions bash", "Print the completions for bash"),
    ("print man --into ~/.local/share/man/man1", "Install the manual pages"),
    ("print reference", "Print every command and flag as Markdown"),
    ("print skill --into .claude/skills/mdos", "Install the skill for Claude Code"),
    ("check", "Check every file"),
    ("check intents/backup.md", "Check one intent"),
    ("diff", "Compare your uncommitted changes with the last commit"),
    ("diff main... --check", "Exit 1 if this branch lets anything do more"),
    ("connectors list", "List the connectors and their settings"),
    ("connectors test tally", "Test the connector in connectors/tally.md"),
    ("lsp", "Have your editor start this for Markdown files"),
    ("run-once", "Run what is due"),
    ("run-once --dry-run", "Only say what would run"),
    ("run greet name=World", "Run an intent with a parameter"),
    ("run todo.md:12", "Run the checkbox on line 12 of todo.md"),
    ("run backup --trace", "Run it, and list what the sandbox refused"),
    ("watch --commit", "Keep running, and commit each result to Git"),
    ("worker --pool gpu", "Run the jobs that have `runs_on: gpu`"),
    ("status", "Show the state of every job"),
    ("status backup", "Show the state of one job"),
    ("status --check", "Exit 1 if something is wrong, as a monitor needs"),
    ("explain backup", "Explain the latest operation of `backup`"),
    ("logs backup --follow", "Watch the output of `backup` while it runs"),
    ("logs --failed", "Print the output of the latest job that failed"),
    ("show report out/report.txt", "Print that file as the job made it"),
    ("agenda --tag home", "List the open checkboxes that have #home"),
    ("log --intent backup --since 7d", "List a week's entries for `backup`"),
    ("trace out/report.md", "Show what that file was made from, and what was made from it"),
    ("serve", "Print an address to open in your browser"),
    ("notify --test", "Send a test message to each channel"),
    ("approve send", "Read the request of `send`, and approve one run"),
    ("approve send --for 30d", "Approve its runs for 30 days"),
    ("reject send --reason outdated", "Refuse the request, and record why"),
    ("cancel backup", "Stop `backup` while it runs"),
    ("resolve send --happened", "Record that the interrupted job did have its effect"),
    ("accept out/summary.md", "Take that file as your own, after you have edited or read it"),
    ("undo tidy", "Reverse the latest changes that `tidy` made to the workspace"),
    ("verify", "Check this root's ledger"),
    ("verify ~/evidence", "Check a bundle that `mdos export` wrote"),
    ("replay --check", "Check that the reports match the ledger"),
    ("replay --restore", "Also bring back the files that jobs made and that are missing"),
    ("export backup --into ~/evidence", "Write the evidence of the latest run of `backup`"),
    ("gc --dry-run", "Say what would be removed"),
    ("repair --dry-run", "Say what a repair would do"),
    ("ask what is due this week", "Ask the default agent"),
    ("memory list", "List what is remembered"),
    ("memory add --key editor I use Obsidian", "Remember a fact"),
    ("memory search editor", "Find the entries about it"),
    ("memory retire editor", "Stop showing that entry to models"),
    ("context garden --budget 2000", "Print up to 2,000 tokens about the garden"),
    ("mcp --agent coder", "Have a coding agent start this as an MCP server"),
    ("a2a --agent helper", "Accept tasks under the policy rows of `agent:helper`"),
];

const FIRST_STEPS: &str = "\
To begin, run `mdos init demo --run`. `mdos COMMAND --help` has a command's options and examples.

A root is a folder with an mdos.yaml. An intent is a note that describes a job. A cycle runs the jobs that are due. \
An operation is one run of an intent, and the ledger is the record of them all.

Exit codes:
  0  This command found no new problem. `mdos status --check` also counts old ones
  1  A job has newly failed, or become unverified, denied, invalid or unknown
  2  The command line has a mistake
  3  The ledger cannot be trusted, so nothing ran";

/// The command line, with its whole help.
pub fn command() -> Command {
    let top = Cli::command();
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}{BOLD}Options:{BOLD:#}\n{{options}}{{after-help}}",
        listing(&top)
    );
    top.help_template(template).after_help(FIRST_STEPS).mut_subcommands(|command| with_examples(command, ""))
}

fn listing(top: &Command) -> String {
    let mut text = String::new();
    for (heading, names) in GROUPS {
        text += &format!("{BOLD}{heading}:{BOLD:#}\n");
        for command in names.iter().filter_map(|name| top.find_subcommand(name)) {
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            text += &format!("  {BOLD}{:10}{BOLD:#}  {about}\n", command.get_name());
        }
        text += "\n";
    }
    text
}

/// `parents` is the words between `mdos` and the command's name, each followed by a space.
fn with_examples(command: Command, parents: &str) -> Command {
    let words = format!("{parents}{} ", command.get_name());
    let own = EXAMPLES.iter().filter(|(line, _)| format!("{line} ").starts_with(&words));
    let text: String = own.map(|(line, meaning)| format!("\n  # {meaning}\n  mdos {line}")).collect();
    command.after_help(format!("Examples:{text}")).mut_subcommands(|below| with_examples(below, &words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_is_in_one_group() {
        let mut grouped: Vec<_> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        let top = Cli::command();
        let mut defined: Vec<_> = top.get_subcommands().map(Command::get_name).collect();
        grouped.sort_unstable();
        defined.sort_unstable();
        assert_eq!(grouped, defined);
    }

    #[test]
    fn each_command_has_an_example_and_each_example_is_accepted() {
        let top = command();
        for below in top.get_subcommands().flat_map(|command| command.get_subcommands().chain([command])) {
            assert!(below.get_after_help().unwrap().to_string().contains("mdos "), "{}", below.get_name());
        }
        for (line, _) in EXAMPLES {
            top.clone().try_get_matches_from(["mdos"].into_iter().chain(line.split(' '))).expect(line);
        }
    }
}
