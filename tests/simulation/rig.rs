//! Puts a world in a real folder, runs the real binary there, and reads back the tape.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use mdos_ledger::disk::Step;
use mdos_ledger::faults::Taped;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::disk::Tree;
use super::world::{Moment, World};
use crate::harness::{MDOS, Ran, Root, finish};

/// Small enough that each story rolls over.
pub const SEGMENT_BYTES: &str = "6000";

pub struct Rig {
    pub root: Root,
    /// The `FILE:LINE` of a sync that mdos is to leave out.
    pub omitted: String,
}

#[derive(Clone, Debug, Default)]
pub enum Fault {
    #[default]
    None,
    /// A kind of `MDOS_FAULT`, and the step.
    Error(&'static str, usize),
    /// A person saves this file just before the step, in place or by renaming.
    Save(usize, PathBuf, bool),
}

pub struct Run {
    pub ran: Ran,
    pub moments: Vec<Moment>,
}

/// What does not go through the seam, because it can be lost at any time.
fn is_scratch(path: &Path) -> bool {
    path.starts_with("ledger/logs")
        || path.starts_with(".mdos")
            && ![".mdos", ".mdos/head", ".mdos/head.tmp", ".mdos/repair", ".mdos/repair.tmp"]
                .map(Path::new)
                .contains(&path)
}

impl Rig {
    pub fn tree(&self) -> Tree {
        let top = self.root.path("");
        let entries = walkdir::WalkDir::new(&top).min_depth(1).into_iter().map(Result::unwrap);
        let named = entries.map(|entry| (entry.path().strip_prefix(&top).unwrap().to_owned(), entry));
        let read = |entry: walkdir::DirEntry| entry.file_type().is_file().then(|| fs::read(entry.path()).unwrap());
        named.filter(|(path, _)| !is_scratch(path)).map(|(path, entry)| (path, read(entry))).collect()
    }

    pub fn show(&self, world: &World) {
        let (top, before, tree) = (self.root.path(""), self.tree(), world.disk.tree());
        for (path, _) in before.iter().rev().filter(|(path, bytes)| tree.get(*path) != Some(bytes)) {
            fs::remove_file(top.join(path)).or_else(|_| fs::remove_dir_all(top.join(path))).unwrap();
        }
        for (path, bytes) in tree.iter().filter(|(path, bytes)| before.get(*path) != Some(bytes)) {
            match bytes {
                Some(bytes) => put(&top.join(path), bytes),
                None => fs::create_dir(top.join(path)).unwrap(),
            }
        }
        let boot = if world.has_rebooted { Vec::new() } else { fs::read("/proc/sys/kernel/random/boot_id").unwrap() };
        fs::write(top.join(".mdos/reports"), boot).unwrap();
        let _ = fs::remove_file(top.join(".mdos/starts"));
        // Jobs look for their effects here.
        self.root.write("~/tape", world.effects.iter().map(|effect| format!("was {effect}\n")).collect::<String>());
    }

    /// Runs a command in the folder as it is.
    pub fn run(&self, arguments: &str, fault: &Fault) -> Run {
        let path = self.root.path("~/tape");
        let (mut tape, start) = (File::options().append(true).open(&path).unwrap(), path.metadata().unwrap().len());
        let mut command = self.root.command(&MDOS);
        command.args(arguments.split(' ')).stdout(tape.try_clone().unwrap());
        command.env("MDOS_TAPE", &path).env("MDOS_OMIT", &self.omitted).env("MDOS_SEGMENT_BYTES", SEGMENT_BYTES);
        match fault {
            Fault::None => &mut command,
            Fault::Error(kind, step) => command.env("MDOS_FAULT", format!("{kind}:{step}")),
            Fault::Save(step, ..) => command.env("MDOS_FAULT", format!("stop:{step}")),
        };
        let (child, mut saved) = (command.spawn().unwrap(), None);
        if let Fault::Save(step, note, in_place) = fault {
            let (pid, either) = (Pid::from_child(&child), WaitIdOptions::STOPPED | WaitIdOptions::EXITED);
            waitid(WaitId::Pid(pid), either | WaitIdOptions::NOWAIT).unwrap();
            saved = Some(self.save(note, &format!("typed before step {step}\n"), *in_place));
            tape.write_all(b"saved\n").unwrap();
            kill_process(pid, Signal::CONT).unwrap();
        }
        let (ran, text) = (finish(child), fs::read_to_string(path).unwrap());
        let moment = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            _ if line.starts_with('{') => Some(self.seam(serde_json::from_str(line).unwrap())),
            ["did", job, key] => Some(Moment::Effect(format!("{job} {key}"))),
            ["saved"] => saved.clone(),
            [state @ ("done" | "unverified" | "unknown" | "failed" | "awaiting_approval"), intent, ..] => {
                Some(Moment::Told(format!("{state} {intent}")))
            }
            _ => None,
        };
        let mut moments: Vec<_> = text[start as usize..].lines().filter_map(moment).collect();
        moments.extend((matches!(ran.code, Some(0 | 1)) && !ran.stderr.contains("error")).then_some(Moment::Ended));
        Run { ran, moments }
    }

    pub fn save(&self, note: &Path, text: &str, in_place: bool) -> Moment {
        let path = self.root.path("").join(note);
        let bytes = [fs::read(&path).unwrap_or_default(), text.into()].concat();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if !in_place {
            let _ = fs::remove_file(&path);
        }
        put(&path, &bytes);
        Moment::Saved { path: note.to_owned(), text: text.to_owned(), in_place }
    }

    fn seam(&self, mut taped: Taped) -> Moment {
        let relative = |path: &mut PathBuf| *path = path.strip_prefix(self.root.path("")).unwrap().to_owned();
        if let Taped::Step { step, path, .. } = &mut taped {
            relative(path);
            if let Step::Rename(from) | Step::Exchange(from) = step {
                relative(from);
            }
        }
        Moment::Seam(taped)
    }
}

/// Long ago, so that an `each` need not wait for it to be still.
fn put(path: &Path, bytes: &[u8]) {
    let mut file = File::create(path).unwrap();
    file.write_all(bytes).and_then(|()| file.set_modified(UNIX_EPOCH)).unwrap();
}
