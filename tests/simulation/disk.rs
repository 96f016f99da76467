//! A disk that keeps no more promises than POSIX makes.
//!
//! A file's bytes are durable once the file is synced, and a name once its folder is. Until then each write and each
//! change of a name may outlive a power cut or not, in any order, and a write may do so in part.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mdos_ledger::disk::Step;

use super::dice::Dice;

/// `None` is a folder.
pub type Tree = BTreeMap<PathBuf, Option<Vec<u8>>>;

#[derive(Clone, Default)]
pub struct Disk {
    files: Vec<File>,
    /// What programs see.
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    unsynced: Vec<Reference>,
    /// The file that a person's program has open, whatever its name is by now, and what it held if that has emptied it.
    writer: Option<(usize, Option<Vec<u8>>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Folder,
    File(usize),
}

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Write>,
}

#[derive(Clone)]
enum Write {
    /// With whether it can tear. Within one sector it cannot.
    At(usize, Vec<u8>, bool),
    Length(usize),
}

/// Changes to one folder that happen together or not at all.
#[derive(Clone)]
struct Reference {
    changes: Vec<(PathBuf, Option<Node>)>,
    /// It cannot outlive an earlier change to one of these.
    follows: Vec<PathBuf>,
}

/// What a crash does to all that is not synced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    /// Only the process dies. Nothing is lost, and nothing becomes durable.
    Kill,
    LoseAll,
    /// By this seed.
    LoseSome(u64),
}

impl Write {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Length(length) => file.resize(*length, 0),
            Self::At(offset, bytes, _) => {
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
        }
    }

    /// Its start or its end alone. What was never written reads as zeros.
    fn torn(&self, dice: &mut Dice) -> Self {
        let Self::At(offset, bytes, true) = self else { return self.clone() };
        let at = dice.below(bytes.len() + 1);
        match dice.flip() {
            true => Self::At(*offset, bytes[..at].to_vec(), true),
            false => Self::At(offset + at, bytes[at..].to_vec(), true),
        }
    }
}

impl File {
    fn write(&mut self, write: Write) {
        write.apply(&mut self.bytes);
        self.unsynced.push(write);
    }
}

impl Disk {
    /// All of it durable.
    pub fn of(tree: &Tree) -> Self {
        let mut disk = Self::default();
        for (path, bytes) in tree {
            let node = bytes.as_ref().map_or(Node::Folder, |bytes| disk.new_file(bytes));
            disk.names.insert(path.clone(), node);
        }
        Self { durable_names: disk.names.clone(), ..disk }
    }

    pub fn tree(&self) -> Tree {
        let mut tree = Tree::new();
        for (path, node) in &self.names {
            if path.parent().is_some_and(|folder| folder == Path::new("") || tree.contains_key(folder)) {
                let bytes = if let Node::File(file) = node { Some(self.files[*file].bytes.clone()) } else { None };
                tree.insert(path.clone(), bytes);
            }
        }
        tree
    }

    pub fn read(&self, path: &Path) -> Option<&[u8]> {
        let Node::File(file) = self.names.get(path)? else { return None };
        Some(&self.files[*file].bytes)
    }

    pub fn has_unsynced(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let mut writes = self.files.iter().flat_map(|file| &file.unsynced);
        writes.any(|write| matches!(write, Write::At(_, bytes, _) if is_wanted(&String::from_utf8_lossy(bytes))))
    }

    fn new_file(&mut self, bytes: &[u8]) -> Node {
        self.files.push(File { bytes: bytes.to_vec(), durable: bytes.to_vec(), unsynced: Vec::new() });
        Node::File(self.files.len() - 1)
    }

    /// Makes it if it is not there.
    fn file(&mut self, path: &Path) -> &mut File {
        if !self.names.contains_key(path) {
            let node = self.new_file(b"");
            self.name([(path, Some(node))], None);
        }
        let Node::File(file) = self.names[path] else { panic!("{} is a folder", path.display()) };
        &mut self.files[file]
    }

    fn name<const N: usize>(&mut self, changes: [(&Path, Option<Node>); N], after: Option<&Path>) {
        let changes = changes.map(|(path, node)| (path.to_owned(), node)).to_vec();
        let follows = changes.iter().map(|(path, _)| path.clone()).chain(after.map(Path::to_owned)).collect();
        change(&mut self.names, &changes);
        self.unsynced.push(Reference { changes, follows });
    }

    pub fn take(&mut self, step: &Step, path: &Path, bytes: &[u8], failed: bool) {
        match step {
            Step::MakeFolder => self.name([(path, Some(Node::Folder))], None),
            Step::Open => drop(self.file(path)),
            Step::Create | Step::Append => {
                let file = self.file(path);
                file.write(Write::At(file.bytes.len(), bytes.to_vec(), true));
            }
            Step::Overwrite(offset) => {
                let file = self.file(path);
                let end = *offset as usize + bytes.len();
                file.write(Write::At(*offset as usize, bytes.to_vec(), end > 512));
                if file.bytes.len() > end {
                    file.write(Write::Length(end));
                }
            }
            Step::Truncate(length) => self.file(path).write(Write::Length(*length as usize)),
            Step::Sync => self.sync(path, failed),
            Step::Rename(from) if from.parent() == path.parent() => {
                self.name([(path, Some(self.names[from])), (from, None)], None);
            }
            // Two folders reach the disk apart, so a file may keep its old name beside the new one.
            Step::Rename(from) => {
                self.name([(path, Some(self.names[from]))], None);
                self.name([(from, None)], Some(path));
            }
            Step::Exchange(one) => self.name([(path, Some(self.names[one])), (one, Some(self.names[path]))], None),
            Step::Remove => self.name([(path, None)], None),
        }
    }

    fn sync(&mut self, path: &Path, failed: bool) {
        match self.names.get(path) {
            // Linux calls the bytes clean after a failed sync, and a later one passes them over.
            Some(Node::File(file)) if failed => self.files[*file].unsynced.clear(),
            Some(Node::File(file)) => {
                let File { bytes, durable, unsynced } = &mut self.files[*file];
                unsynced.drain(..).for_each(|write| write.apply(durable));
                durable.resize(bytes.len(), 0);
            }
            _ if failed => {}
            _ => self.keep(|_, naming| naming.changes[0].0.parent() == Some(path)),
        }
    }

    /// Makes the changes of names that are `chosen` durable, with those that they follow.
    fn keep(&mut self, mut chosen: impl FnMut(usize, &Reference) -> bool) {
        let mut needed = Vec::new();
        let mut kept = Vec::new();
        let mut left = Vec::new();
        for (age, naming) in std::mem::take(&mut self.unsynced).into_iter().rev().enumerate() {
            if chosen(age, &naming) || naming.changes.iter().any(|(path, _)| needed.contains(path)) {
                needed.extend(naming.follows.iter().cloned());
                kept.push(naming);
            } else {
                left.insert(0, naming);
            }
        }
        kept.iter().rev().for_each(|naming| change(&mut self.durable_names, &naming.changes));
        self.unsynced = left;
    }

    /// A person adds `text` to a file. Their editor sees to it that this lasts, and to nothing else.
    pub fn save(&mut self, path: &Path, text: &str, in_place: bool) {
        let bytes = [self.read(path).unwrap_or_default(), text.as_bytes()].concat();
        for folder in path.ancestors().skip(1).filter(|folder| *folder != Path::new("")) {
            if !self.names.contains_key(folder) {
                self.name([(folder, Some(Node::Folder))], None);
            }
        }
        match self.names.get(path) {
            Some(Node::File(file)) if in_place => {
                self.files[*file] = File { durable: bytes.clone(), bytes, unsynced: Vec::new() };
            }
            _ => {
                let node = self.new_file(&bytes);
                self.name([(path, Some(node))], None);
                self.keep(|age, _| age == 0);
            }
        }
        self.keep(|_, naming| naming.changes.iter().any(|(other, _)| path.starts_with(other)));
    }

    pub fn begin_save(&mut self, path: &Path, truncates: bool) {
        self.save(path, "", true);
        let Node::File(file) = self.names[path] else { panic!("{} is a folder", path.display()) };
        self.writer = Some((file, truncates.then(|| std::mem::take(&mut self.files[file]).bytes)));
    }

    pub fn finish_save(&mut self, text: &str) {
        let (file, emptied) = self.writer.take().unwrap();
        let mut bytes = std::mem::take(&mut self.files[file].bytes);
        match emptied {
            Some(old) => Write::At(0, [old, text.into()].concat(), false).apply(&mut bytes),
            None => bytes.extend(text.as_bytes()),
        }
        self.files[file] = File { durable: bytes.clone(), bytes, unsynced: Vec::new() };
    }

    pub fn crash(&mut self, crash: Crash) {
        if let Crash::LoseSome(seed) = crash {
            let mut dice = Dice(seed);
            // Some faults show only if nearly all is kept, and others only if nearly all is lost.
            let odds = [2, 5, 8][dice.below(3)];
            self.keep(|_, _| dice.below(10) < odds);
            for File { durable, unsynced, .. } in &mut self.files {
                for write in unsynced {
                    match dice.below(3) {
                        0 => write.apply(durable),
                        1 => write.torn(&mut dice).apply(durable),
                        _ => {}
                    }
                }
            }
        }
        if crash != Crash::Kill {
            self.names.clone_from(&self.durable_names);
            self.files.iter_mut().for_each(|file| file.bytes.clone_from(&file.durable));
            *self = Self::of(&self.tree());
        }
    }
}

fn change(names: &mut BTreeMap<PathBuf, Node>, changes: &[(PathBuf, Option<Node>)]) {
    for (path, node) in changes {
        match node {
            Some(node) => names.insert(path.clone(), *node),
            None => names.remove(path),
        };
    }
}
