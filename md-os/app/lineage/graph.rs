//! Which version of which file each operation has read and written, over the whole ledger.
//!
//! A node's parents are what it was made from. They are always older, so one sweep in each direction finds all that
//! a node came from and all that came from it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use mdos_ledger::event::{
    Before, Committed, Event, FileAction, FileDigest, Packed, Published, SourceKind, Started, Undone,
};
use mdos_ledger::line::Entry;
use mdos_ledger::occasion::Cause;
use mdos_ledger::{AgentName, MemoId, OperationId};
use mdos_workspace::layout::resolve;

pub type NodeId = usize;

pub struct Node {
    pub kind: Kind,
    pub parents: Vec<NodeId>,
}

pub enum Kind {
    /// An attempt, or a conversation with an agent.
    Operation(OperationId),
    /// One version of a file. A path in the workspace is relative, and any other is absolute. With no operation among
    /// its parents, it is a person's.
    File {
        path: PathBuf,
        /// The version that it has replaced.
        previous: Option<NodeId>,
        /// The version that was moved here.
        moved_from: Option<NodeId>,
    },
    /// All that has been in a folder up to some time. A job that may read the folder may have read any of it.
    Folder(PathBuf),
    Memory,
}

pub struct Graph<'a> {
    workspace: &'a Path,
    pub nodes: Vec<Node>,
    /// The present version at each path.
    pub current: BTreeMap<PathBuf, NodeId>,
    /// The latest node of each folder that a job has been granted, and the versions that have been written in it since.
    folders: HashMap<PathBuf, (NodeId, Vec<NodeId>)>,
    /// Where each path that has been read leads, if that is elsewhere.
    targets: HashMap<PathBuf, Option<PathBuf>>,
    memos: HashMap<MemoId, NodeId>,
    /// The node that stands for every entry of the memory so far.
    memory: Option<NodeId>,
    /// The latest node of each operation.
    operations: HashMap<OperationId, NodeId>,
    /// The commits that are yet to be published.
    unpublished: HashMap<OperationId, Committed>,
    /// The operations that accept a person's edit, and so add to a file's history.
    accepting: HashSet<OperationId>,
    /// The operations with a result, which a tick writes below the calling line.
    answering: HashSet<OperationId>,
    /// The conversation that each agent is in, and the requests that came from one.
    conversations: BTreeMap<AgentName, NodeId>,
    requests: HashMap<OperationId, NodeId>,
}

impl<'a> Graph<'a> {
    pub fn new(workspace: &'a Path) -> Self {
        Self {
            workspace,
            nodes: Vec::new(),
            current: BTreeMap::new(),
            folders: HashMap::new(),
            targets: HashMap::new(),
            memos: HashMap::new(),
            memory: None,
            operations: HashMap::new(),
            unpublished: HashMap::new(),
            accepting: HashSet::new(),
            answering: HashSet::new(),
            conversations: BTreeMap::new(),
            requests: HashMap::new(),
        }
    }

    /// `inputs` gives all the inputs of an attempt, of which its entry may list only some.
    pub fn apply(&mut self, entry: &Entry, inputs: &mut dyn FnMut(&Started) -> Vec<FileDigest>) {
        let id = &entry.trace;
        match &entry.event {
            Some(Event::Started(started)) => self.start(id, started, &inputs(started)),
            Some(Event::Committed(committed)) => {
                self.answering.extend(committed.result.as_ref().map(|_| id.clone()));
                self.unpublished.extend(committed.needs_publishing().then(|| (id.clone(), committed.clone())));
            }
            Some(Event::Published(published)) => self.publish(id, published),
            Some(Event::Undone(undone)) => self.undo(id, undone),
            Some(Event::Ticked(ticked)) => {
                let writer = self.operations.get(id).copied().filter(|_| self.answering.remove(id));
                writer.into_iter().for_each(|writer| self.write(ticked.checkbox.key.note.as_ref(), writer, true));
            }
            Some(Event::Remembered(written)) => {
                let Some(&writer) = self.operations.get(id) else { return };
                let memo = self.add(Kind::Memory, vec![writer]);
                self.memos.insert(written.memo.id.clone(), memo);
                self.memory = Some(self.add(Kind::Memory, self.memory.into_iter().chain([memo]).collect()));
            }
            Some(Event::Asked(asked)) => {
                let mut parents = self.shown(asked.context.as_ref());
                parents.extend(asked.persona.iter().map(|file| self.read(file.path.as_ref())));
                parents
                    .extend(asked.parent.iter().chain(&asked.continues).filter_map(|other| self.operations.get(other)));
                let node = self.add_operation(id, parents);
                self.conversations.insert(asked.agent.clone(), node);
            }
            Some(Event::Replied(reply)) => drop(self.conversations.remove(&reply.agent)),
            Some(Event::SessionStart(_)) => self.conversations.clear(),
            Some(Event::Requested(requested)) => {
                let conversation = requested.occasion.agent.as_ref().and_then(|agent| self.conversations.get(agent));
                self.requests.extend(conversation.map(|node| (id.clone(), *node)));
            }
            _ => {}
        }
    }

    fn add(&mut self, kind: Kind, parents: Vec<NodeId>) -> NodeId {
        self.nodes.push(Node { kind, parents });
        self.nodes.len() - 1
    }

    fn add_operation(&mut self, id: &OperationId, mut parents: Vec<NodeId>) -> NodeId {
        parents.sort_unstable();
        parents.dedup();
        let node = self.add(Kind::Operation(id.clone()), parents);
        self.operations.insert(id.clone(), node);
        node
    }

    fn add_file(&mut self, path: &Path, parents: Vec<NodeId>, moved_from: Option<NodeId>) -> NodeId {
        let previous = self.current.get(path).copied();
        let node = self.add(Kind::File { path: path.to_owned(), previous, moved_from }, parents);
        self.current.insert(path.to_owned(), node);
        for above in path.ancestors() {
            self.folders.get_mut(above).into_iter().for_each(|(_, written)| written.push(node));
        }
        node
    }

    /// The present version of a file. A person's edit makes no new one, so a file keeps its origin through edits.
    pub fn read(&mut self, path: &Path) -> NodeId {
        self.current.get(path).copied().unwrap_or_else(|| self.add_file(path, Vec::new(), None))
    }

    /// The file, and its target if it is a link. The ledger has only the link's name, so today's links are followed.
    fn read_through_links(&mut self, path: &Path) -> Vec<NodeId> {
        if !self.targets.contains_key(path) {
            let target = resolve(&self.workspace.join(path));
            let target = target.strip_prefix(self.workspace).unwrap_or(&target);
            self.targets.insert(path.to_owned(), (target != path).then(|| target.to_owned()));
        }
        let target = self.targets[path].clone();
        [path].into_iter().chain(target.as_deref()).map(|path| self.read(path)).collect()
    }

    /// With `keeps_rest`, what the file held before is still part of it.
    fn write(&mut self, path: &Path, writer: NodeId, keeps_rest: bool) {
        let earlier = self.current.get(path).copied().filter(|_| keeps_rest);
        self.add_file(path, earlier.into_iter().chain([writer]).collect(), None);
    }

    fn move_file(&mut self, from: &Path, to: &Path, mover: NodeId) {
        let moved = self.read(from);
        self.current.remove(from);
        self.add_file(to, vec![moved, mover], Some(moved));
    }

    /// The versions that a grant to read a path of the machine reaches.
    fn read_granted(&mut self, granted: &Path) -> Vec<NodeId> {
        let holds_workspace = self.workspace.starts_with(granted) && self.workspace != granted;
        let own = granted.strip_prefix(self.workspace).unwrap_or(granted);
        // A job that may write to a folder above may have written this.
        let written_above: Vec<_> =
            own.ancestors().skip(1).filter_map(|above| self.current.get(above).copied()).collect();
        let folders = [own].into_iter().chain(holds_workspace.then_some(Path::new("")));
        folders.map(|folder| self.read_folder(folder)).chain(written_above).collect()
    }

    fn read_folder(&mut self, folder: &Path) -> NodeId {
        let parents = match self.folders.get_mut(folder) {
            Some((node, written)) if written.is_empty() => return *node,
            Some((node, written)) => written.drain(..).chain([*node]).collect(),
            None => self.current.iter().filter(|(path, _)| is_within(path, folder)).map(|(_, node)| *node).collect(),
        };
        let node = self.add(Kind::Folder(folder.to_owned()), parents);
        self.folders.insert(folder.to_owned(), (node, Vec::new()));
        node
    }

    fn shown(&mut self, pack: Option<&Packed>) -> Vec<NodeId> {
        let parts = pack.into_iter().flat_map(|pack| &pack.parts);
        let nodes = parts.filter_map(|part| match part.from {
            SourceKind::Memory => self.memos.get(&MemoId::new(&part.source).ok()?).copied(),
            _ => Some(self.read(Path::new(&part.source))),
        });
        nodes.collect()
    }

    fn start(&mut self, id: &OperationId, started: &Started, inputs: &[FileDigest]) {
        let Started { occasion, granted, .. } = started;
        let mut parents = self.shown(started.context.as_ref());
        let files = inputs.iter().map(|file| &file.path).chain(occasion.key().map(|key| &key.note));
        parents.extend(files.flat_map(|path| self.read_through_links(path.as_ref())));
        // A job can read where it can write.
        let readable = granted.read.iter().chain(&granted.write).chain(&granted.repo);
        parents.extend(readable.flat_map(|path| self.read_granted(Path::new(path))));
        parents.extend(self.memory.filter(|_| started.memory_sha256.is_some()));
        let alerts = occasion.facts.iter().flat_map(|facts| [&facts.first].into_iter().chain(&facts.more));
        let earlier = started.inputs.commits.iter().chain(alerts.filter_map(|alert| alert.operation.as_ref()));
        parents.extend(earlier.chain([id]).filter_map(|other| self.operations.get(other)));
        parents.extend(self.requests.remove(id));
        let node = self.add_operation(id, parents);
        // What a job writes outside the workspace is there even if the job fails.
        granted.write.iter().for_each(|path| self.write(Path::new(path), node, true));
        self.accepting.extend((occasion.cause == Cause::Accept).then(|| id.clone()));
    }

    fn publish(&mut self, id: &OperationId, published: &Published) {
        let is_accepted = self.accepting.remove(id);
        let committed = self.unpublished.remove(id).filter(|_| !published.conflicted);
        let Some((committed, &writer)) = committed.as_ref().zip(self.operations.get(id)) else { return };
        for made in
            committed.artifacts.iter().filter(|made| published.withheld.iter().all(|file| file.path != made.path))
        {
            self.write(made.path.as_ref(), writer, made.append.is_some() || is_accepted);
        }
        for change in committed.changes() {
            match &change.action {
                FileAction::Move { from, .. } => self.move_file(from.as_ref(), change.path.as_ref(), writer),
                FileAction::Create { .. } => self.write(change.path.as_ref(), writer, false),
                FileAction::Edit { .. } | FileAction::Delete { .. } => self.write(change.path.as_ref(), writer, true),
            }
        }
        if let Some((moves, to)) = committed.moves.as_ref().zip(published.moved_to.as_ref()) {
            self.move_file(moves.file.path.as_ref(), to.as_ref(), writer);
        }
    }

    /// What was made from a version meanwhile stays linked to it.
    fn undo(&mut self, id: &OperationId, undone: &Undone) {
        for reversal in &undone.reverted {
            let path: &Path = reversal.path.as_ref();
            let Some(Node { kind: Kind::File { previous, moved_from, .. }, parents }) =
                self.current.get(path).map(|node| &self.nodes[*node])
            else {
                continue;
            };
            if !self.operations.get(id).is_some_and(|writer| parents.contains(writer)) {
                continue;
            }
            if let (Before::Place(former) | Before::Copy(former), Some(moved)) = (&reversal.before, moved_from) {
                self.current.insert(former.as_ref().to_owned(), *moved);
            }
            match *previous {
                Some(previous) => self.current.insert(path.to_owned(), previous),
                None => self.current.remove(path),
            };
        }
    }
}

/// An empty `folder` is the workspace, which holds no absolute path.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    path.is_absolute() == folder.is_absolute() && path.starts_with(folder)
}
