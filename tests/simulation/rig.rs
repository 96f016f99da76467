//! Puts a world in a real folder, runs the real binary there, and reads back the tape.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant, UNIX_EPOCH};

use mdos_ledger::disk::Step;
use mdos_ledger::faults::Taped;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::disk::Tree;
use super::world::{Moment, World};
use crate::harness::{MDOS, Ran, Root, finish};

/// Small enough that each story rolls over.
pub const SEGMENT_BYTES: &str = "6000";

/// The same for packs. An object of twice this size is large.
const PACK_BYTES: &str = "1000";

pub struct Rig {
    pub root: Root,
    /// The `FILE:LINE` of a sync that mdos is to leave out.
    pub omitted: String,
    /// mdos has neither exchanges nor file leases.
    pub is_on_nfs: bool,
    /// Any queue counts as long, so that mdos uses group commit and lets `HEAD` lag.
    pub has_long_queue: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Fault {
    #[default]
    None,
    /// A kind of `MDOS_FAULT`, and the step.
    Error(&'static str, usize),
    /// A person's program begins to save this file just before the step.
    Save(usize, PathBuf, Saving),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saving {
    InPlace,
    ByRenaming,
    /// It empties the file, and writes once mdos waits for it, as `cmd > note.md` does.
    Slow,
    /// It keeps the file open, and adds to it once mdos has ended.
    HeldOpen,
}

/// A save that has opened its file, and has yet to write.
struct Writer {
    file: File,
    bytes: Vec<u8>,
    moment: Moment,
}

impl Writer {
    fn finish(mut self, tape: &mut File) -> Moment {
        self.file.write_all(&self.bytes).and_then(|()| self.file.set_modified(UNIX_EPOCH)).unwrap();
        tape.write_all(b"saved\n").unwrap();
        self.moment
    }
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
        let top = self.root.path("");
        let before = self.tree();
        let tree = world.disk.tree();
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
        // No cache is valid after a reboot, and the rig cannot change the kernel's boot id.
        if world.has_rebooted {
            let _ = fs::remove_dir_all(top.join(".mdos/cache"));
        }
        // These speak of the run that wrote them, which may not have happened in this world.
        for file in [".mdos/starts", ".mdos/next-cleaning", ".mdos/cache/pack-synced"] {
            let _ = fs::remove_file(top.join(file));
        }
        // A cycle writes its idle cache last, so one that this world cuts short has not written it.
        if before != tree {
            let _ = fs::remove_file(top.join(".mdos/cache/lull"));
        }
        if self.root.has("~/app") {
            let branch = self.root.path("~/app/.git/refs/heads/work");
            match world.effects.iter().find_map(|effect| effect.strip_prefix("branch ")) {
                Some(commit) => fs::write(branch, format!("{commit}\n")).unwrap(),
                None => drop(fs::remove_file(branch)),
            }
        }
        // Jobs look for their effects here.
        self.root.write("~/tape", world.effects.iter().map(|effect| format!("was {effect}\n")).collect::<String>());
    }

    /// Runs a command in the folder as it is.
    pub fn run(&self, arguments: &str, fault: &Fault) -> Run {
        let path = self.root.path("~/tape");
        let mut tape = File::options().append(true).open(&path).unwrap();
        let start = path.metadata().unwrap().len();
        let mut command = self.root.command(&MDOS);
        command.args(arguments.split(' ')).stdout(tape.try_clone().unwrap());
        command.env("MDOS_TAPE", &path).env("MDOS_OMIT", &self.omitted).env("MDOS_SEGMENT_BYTES", SEGMENT_BYTES);
        command.env("MDOS_PACK_BYTES", PACK_BYTES);
        command.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", self.root.path("~/bin").display()));
        match fault {
            Fault::None => &mut command,
            Fault::Error(kind, step) => command.env("MDOS_FAULT", format!("{kind}:{step}")),
            Fault::Save(step, ..) => command.env("MDOS_FAULT", format!("stop:{step}")),
        };
        command.envs(self.is_on_nfs.then_some(("MDOS_NFS", "1")));
        command.envs(self.has_long_queue.then_some(("MDOS_LONG_QUEUE", "1")));
        let child = command.spawn().unwrap();
        let saves = match fault {
            Fault::Save(step, note, saving) => {
                self.save_during(&child, note, &format!("typed before step {step}\n"), *saving, &mut tape)
            }
            _ => Vec::new(),
        };
        let mut saves = saves.into_iter();
        let ran = finish(child);
        let text = fs::read_to_string(path).unwrap();
        let moment = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            _ if line.starts_with('{') => Some(self.seam(serde_json::from_str(line).unwrap())),
            ["did", job, key] => Some(Moment::Effect(format!("{job} {key}"))),
            ["saved"] => saves.next(),
            [state @ ("done" | "unverified" | "unknown" | "failed" | "awaiting_approval"), intent, ..] => {
                Some(Moment::Told(format!("{state} {intent}")))
            }
            _ => None,
        };
        let mut moments: Vec<_> = text[start as usize..].lines().filter_map(moment).collect();
        moments.extend((matches!(ran.code, Some(0 | 1)) && !ran.stderr.contains("error")).then_some(Moment::Ended));
        Run { ran, moments }
    }

    /// mdos stops before the step of the save, and wherever it would wait for a writer. Returns once it has ended, with
    /// a moment for each mark that this has left on the tape.
    fn save_during(&self, mdos: &Child, note: &Path, text: &str, saving: Saving, tape: &mut File) -> Vec<Moment> {
        let pid = Pid::from_child(mdos);
        let stops = || {
            let options =
                WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
            let deadline = Instant::now() + Duration::from_secs(60);
            while Instant::now() < deadline {
                match waitid(WaitId::Pid(pid), options).unwrap() {
                    Some(status) => return status.stopped(),
                    None => std::thread::sleep(Duration::from_millis(1)),
                }
            }
            kill_process(pid, Signal::KILL).unwrap();
            panic!("mdos neither stopped nor ended, with {saving:?} of {}", note.display());
        };
        stops();
        let (begun, mut writer) = match saving {
            Saving::InPlace | Saving::ByRenaming => (self.save(note, text, saving == Saving::InPlace), None),
            Saving::Slow | Saving::HeldOpen => {
                let truncates = saving == Saving::Slow;
                (Moment::Opened { path: note.to_owned(), truncates }, Some(self.open(note, text, truncates)))
            }
        };
        tape.write_all(b"saved\n").unwrap();
        let mut moments = vec![begun];
        kill_process(pid, Signal::CONT).unwrap();
        while stops() {
            moments.extend(writer.take_if(|_| saving == Saving::Slow).map(|writer| writer.finish(tape)));
            kill_process(pid, Signal::CONT).unwrap();
        }
        moments.extend(writer.map(|writer| writer.finish(tape)));
        moments
    }

    fn open(&self, note: &Path, text: &str, truncates: bool) -> Writer {
        let path = self.root.path("").join(note);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let rewritten = if truncates { fs::read(&path).unwrap_or_default() } else { Vec::new() };
        let file = File::options().create(true).write(true).truncate(truncates).append(!truncates).open(path).unwrap();
        let moment = Moment::Wrote { path: note.to_owned(), text: text.to_owned() };
        Writer { file, bytes: [rewritten, text.into()].concat(), moment }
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
