//! The manual pages and the reference, both from the definition of the command line.

use anyhow::Result;
use clap::{Arg, Command};

use super::File;
use crate::front::cli::help::{self, GROUPS};

/// `mdos` itself, then each command in the order of `--help`, followed by its subcommands.
fn commands() -> Vec<Command> {
    let mut top = help::command().disable_help_subcommand(true);
    top.build();
    let grouped = GROUPS.iter().flat_map(|(_, names)| names.iter()).filter_map(|name| top.find_subcommand(name));
    let below = grouped.flat_map(|command| [command].into_iter().chain(command.get_subcommands()));
    [&top].into_iter().chain(below).cloned().collect()
}

pub fn pages() -> Result<Vec<File>> {
    let page = |command: Command| {
        // `clap_mangen` leaves the values of flags out of its synopsis, so build one from the usage.
        let usage = command.clone().render_usage().to_string().replace("Usage:", "").replace('-', r"\-");
        let synopsis = usage.lines().map(str::trim).collect::<Vec<_>>().join("\n.br\n");
        let man =
            clap_mangen::Man::new(command).source(concat!("mdos ", env!("CARGO_PKG_VERSION"))).manual("mdos manual");
        let mut roff = Vec::new();
        man.render(&mut roff)?;
        let section = |text: &str| match text.split_once('\n') {
            Some(("SYNOPSIS", _)) => format!("SYNOPSIS\n{synopsis}"),
            Some(("EXTRA", extra)) => match extra.strip_prefix("Examples:\n") {
                Some(examples) => format!("EXAMPLES\n{examples}"),
                None => format!("NOTES\n{extra}"),
            },
            _ => text.to_owned(),
        };
        let text = String::from_utf8(roff)?.split("\n.SH ").map(section).collect::<Vec<_>>().join("\n.SH ");
        Ok(File { name: man.get_filename(), text })
    };
    commands().into_iter().map(page).collect()
}

pub fn reference() -> File {
    let mut text = "# Command reference\n\nThis page is the output of `mdos print reference`. \
        It has the same text as `mdos COMMAND --help`. See also [Commands and exit codes](commands.md).\n"
        .to_owned();
    for (index, mut command) in commands().into_iter().enumerate() {
        let usage = command.render_usage().to_string();
        let usage: String =
            usage.trim_start_matches("Usage:").lines().map(|line| format!("    {}\n", line.trim())).collect();
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        text += &format!(
            "\n## {}\n\n{}.\n\n{usage}",
            command.get_bin_name().unwrap_or("mdos"),
            about.trim_end_matches('.')
        );
        let is_own = |argument: &&Arg| index == 0 || !matches!(argument.get_id().as_str(), "help" | "root" | "json");
        let rows: String =
            command.get_arguments().filter(is_own).filter(|argument| !argument.is_hide_set()).map(row).collect();
        if !rows.is_empty() {
            text += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
        }
        let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        if let Some(examples) = after_help.strip_prefix("Examples:") {
            text += &format!("\nFor example:\n{}\n", examples.replace("\n  ", "\n    "));
        }
    }
    File { name: "reference.md".to_owned(), text }
}

fn row(argument: &Arg) -> String {
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let choices: Vec<_> = argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        help.extend((!choices.is_empty()).then(|| format!(": {}", choices.join(", "))));
        help.extend(argument.get_default_values().iter().map(|usual| format!(" [default: {}]", usual.display())));
        help.extend(argument.get_env().map(|variable| format!(" [env: {}]", variable.display())));
    }
    format!("| `{argument}` | {} |\n", help.replace('|', "\\|").replace('~', "\\~"))
}
