//! `mdos print`: files for other programs.

#![expect(clippy::disallowed_methods, reason = "these files can be printed again")]

mod manual;
mod timers;

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::{CommandFactory, ValueEnum};
use clap_complete::Generator;
use mdos_ledger::disk;
use mdos_ledger::text::plain;
use serde::Serialize;
use serde_json::json;

use timers::Timer;

use super::args::{Cli, Print, Printable, SchemaName};
use crate::front::exit::Exit;
use crate::front::term;
use crate::root::{Root, usage};

#[derive(Serialize)]
struct File {
    name: String,
    text: String,
}

pub fn print(open: impl Fn() -> Result<Root>, Print { what, into }: Print, json: bool) -> Result<Exit> {
    let files = match &what {
        Printable::Cron(sharing) => Timer::new(&open()?, sharing)?.cron()?,
        Printable::Systemd(sharing) => Timer::new(&open()?, sharing)?.systemd()?,
        Printable::Launchd(sharing) => Timer::new(&open()?, sharing)?.launchd(),
        Printable::Apparmor { program } => vec![apparmor(program.as_deref())?],
        Printable::Schema { name } => vec![schema(*name)],
        Printable::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "mdos", &mut script);
            vec![File { name: shell.file_name("mdos"), text: String::from_utf8(script)? }]
        }
        Printable::Man => manual::pages()?.into_iter().take(if into.is_some() { usize::MAX } else { 1 }).collect(),
        Printable::Reference => vec![manual::reference()],
        Printable::Skill => vec![File { name: "SKILL.md".to_owned(), text: include_str!("skill.md").to_owned() }],
    };
    let is_timer = matches!(what, Printable::Cron(_) | Printable::Systemd(_) | Printable::Launchd(_));
    into.iter().try_for_each(|folder| write(folder, &files, is_timer))?;
    match (&into, &files[..]) {
        _ if json && (into.is_some() || !matches!(what, Printable::Schema { .. })) => {
            term::json(&json!({"files": files}))
        }
        (Some(folder), _) => files
            .iter()
            .for_each(|file| term::print(format!("wrote {}", plain(&folder.join(&file.name).to_string_lossy())))),
        (None, [only]) => term::print(only.text.trim_end()),
        (None, _) => files.iter().for_each(|file| term::print(format!("# {}\n{}", file.name, file.text))),
    }
    Ok(Exit::Success)
}

fn apparmor(program: Option<&Path>) -> Result<File> {
    let program = program.map_or_else(std::env::current_exe, std::path::absolute)?;
    let is_plain = |path: &&str| path.chars().all(|c| c.is_alphanumeric() || "/._-+ ".contains(c));
    let Some(path) = program.to_str().filter(is_plain) else {
        let cause = format!("AppArmor would read {} as a pattern", program.display());
        return Err(usage(cause, "install mdos at a path with only letters, digits and `/._-+`"));
    };
    let text = format!(
        "# Lets mdos make the user namespaces in which it confines its jobs. It restricts nothing.\n\n\
        abi <abi/4.0>,\ninclude <tunables/global>\n\n\
        profile mdos \"{path}\" flags=(unconfined) {{\n  userns,\n\n  include if exists <local/mdos>\n}}\n"
    );
    Ok(File { name: "mdos".to_owned(), text })
}

fn schema(name: SchemaName) -> File {
    let word = name.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let schema = match name {
        SchemaName::Event => mdos_ledger::schema::of_line(),
        _ => mdos_workspace::formats::schema(&word, mdos_connectors::built_in::ALL),
    };
    File { name: format!("mdos-{word}.schema.json"), text: format!("{schema:#}\n") }
}

/// Refuses to overwrite a timer, which a person may have edited. Other files belong to the binary's version, and are
/// overwritten.
fn write(folder: &Path, files: &[File], is_timer: bool) -> Result<()> {
    let is_there = |file: &&File| folder.join(&file.name).symlink_metadata().is_ok();
    let differs = |file: &&File| !fs::read(folder.join(&file.name)).is_ok_and(|held| held == file.text.as_bytes());
    if let Some(file) = files.iter().filter(|file| is_timer && is_there(file)).find(differs) {
        return Err(usage(
            format!("{} is there already, and differs", folder.join(&file.name).display()),
            "remove it first",
        ));
    }
    fs::create_dir_all(folder).map_err(|error| disk::failed("make", folder, &error))?;
    for File { name, text } in files.iter().filter(differs) {
        fs::write(folder.join(name), text).map_err(|error| disk::failed("write", &folder.join(name), &error))?;
    }
    Ok(())
}
