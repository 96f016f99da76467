//! The manual pages and the reference, both from the definition of the command line.

use anyhow::Result;
use clap::{Arg, Command, CommandFactory};

use super::File;
use crate::front::cli::args::Cli;

/// `mdos` itself, then each command followed by its subcommands.
fn commands() -> Vec<Command> {
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    let mut all = Vec::new();
    let mut pending = vec![top];
    while let Some(command) = pending.pop() {
        pending.extend(command.get_subcommands().cloned().collect::<Vec<_>>().into_iter().rev());
        all.push(command);
    }
    all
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
        let section =
            |text: &str| if text.starts_with("SYNOPSIS") { format!("SYNOPSIS\n{synopsis}") } else { text.to_owned() };
        let text = String::from_utf8(roff)?.split("\n.SH ").map(section).collect::<Vec<_>>().join("\n.SH ");
        Ok(File { name: man.get_filename(), text })
    };
    commands().into_iter().map(page).collect()
}

pub fn reference() -> File {
    let mut text = "# Command reference\n\nThis page is the output of `mdos print reference`. \
        [Commands](commands.md) has the exit codes, the settings and the JSON.\n"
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
