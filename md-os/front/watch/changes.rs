//! Detects changed files, from kernel events or else by polling.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mdos_workspace::layout::resolve;
use mdos_workspace::scan::is_hidden;
use mdos_workspace::settings::FILE_NAME;
use mdos_workspace::walk::{Visited, Walk};
use notify::{Config, ErrorKind, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::front::term;
use crate::observe::FileVersion;
use crate::root::Root;

const POLL: Duration = Duration::from_secs(1);
/// The pause between two polls is at least this many times as long as a poll takes.
const POLL_PAUSE_FACTOR: u32 = 20;

pub enum Change {
    /// Paths as the kernel names them.
    Notified(Vec<PathBuf>),
    /// Kernel events were lost, so anything may have changed.
    Unknown,
    Seen(Vec<PathBuf>),
}

pub struct Changes {
    /// `None` while polling.
    kernel: Option<RecommendedWatcher>,
    /// The folders of the workspace that are watched.
    folders: BTreeSet<PathBuf>,
    /// Maps the target of each symlinked note to the link.
    links: HashMap<PathBuf, PathBuf>,
    stamps: HashMap<PathBuf, Option<FileVersion>>,
    next_poll: Instant,
}

fn walk(root: &Root) -> Walk<'_> {
    Walk { layout: &root.layout, ignore: &root.settings.ignore, skips: &|_| false }
}

/// The folders beside the workspace whose files a cycle reads.
fn own_folders(root: &Root) -> [PathBuf; 3] {
    [root.layout.connectors.clone(), root.layout.policies.clone(), root.layout.ledger.folder.join("inbox")]
}

impl Changes {
    pub fn new(root: &Root, poll: bool, send: impl Fn(Change) + Send + 'static) -> Self {
        let handler = move |event: notify::Result<Event>| match event {
            Ok(event) if !event.need_rescan() => send(Change::Notified(event.paths)),
            _ => send(Change::Unknown),
        };
        // Ignore open and read events, so that one scan does not trigger another.
        let kernel = || RecommendedWatcher::new(handler, Config::default().with_event_kinds(EventKindMask::CORE));
        let folders = Default::default();
        let links = Default::default();
        let stamps = Default::default();
        let mut changes = Self { kernel: None, folders, links, stamps, next_poll: Instant::now() };
        match (!poll).then(kernel).transpose() {
            Ok(kernel) => changes.kernel = kernel,
            Err(error) => changes.fall_back(root, &error),
        }
        changes.start_over(root);
        changes
    }

    /// Sets up all watches afresh. Called at startup, and after a change of settings, which may name other folders.
    pub fn start_over(&mut self, root: &Root) {
        for folder in std::mem::take(&mut self.folders) {
            self.kernel.as_mut().map(|kernel| kernel.unwatch(&folder));
        }
        self.links.clear();
        self.add_missing_watches(root);
        if self.kernel.is_none() {
            self.stamps = stamps(root);
        }
    }

    /// Adds watches for folders that did not exist earlier.
    pub fn add_missing_watches(&mut self, root: &Root) {
        for folder in own_folders(root).iter().chain([&root.layout.root]) {
            self.watch(root, folder);
        }
        if self.kernel.is_some() && !self.folders.contains(&root.layout.workspace) {
            self.watch_tree(root, &root.layout.workspace);
        }
    }

    /// Watches a folder and all below it, and returns the files there.
    fn watch_tree(&mut self, root: &Root, top: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        // Watch each folder before listing it, so that no file created in between is missed.
        walk(root).run_from(top, &mut |path, met| match met {
            Visited::Folder if self.watch(root, path) => drop(self.folders.insert(path.to_owned())),
            Visited::File => {
                if path.is_symlink() {
                    let real = resolve(path);
                    self.watch(root, real.parent().unwrap_or(&real));
                    self.links.insert(real, path.to_owned());
                }
                files.push(path.to_owned());
            }
            _ => {}
        });
        files
    }

    fn watch(&mut self, root: &Root, folder: &Path) -> bool {
        match self.kernel.as_mut().map(|kernel| kernel.watch(folder, RecursiveMode::NonRecursive)) {
            Some(Err(error)) if matches!(error.kind, ErrorKind::MaxFilesWatch) => {
                self.fall_back(root, &error);
                false
            }
            watched => matches!(watched, Some(Ok(()))),
        }
    }

    fn fall_back(&mut self, root: &Root, error: &notify::Error) {
        let cause = if matches!(error.kind, ErrorKind::MaxFilesWatch) {
            "the quota is used up".into()
        } else {
            error.to_string()
        };
        term::warn(&format!(
            "cannot watch every folder ({cause}), so mdos falls back to polling; \
            raise `fs.inotify.max_user_watches`, or `ignore` more"
        ));
        self.kernel = None;
        self.stamps = stamps(root);
    }

    /// The files affected by `change` that matter to a cycle.
    pub fn files(&mut self, root: &Root, change: Change) -> Vec<PathBuf> {
        let layout = &root.layout;
        let mut files = Vec::new();
        let paths = match change {
            Change::Notified(paths) => paths,
            Change::Seen(files) => return files,
            Change::Unknown => {
                self.start_over(root);
                return vec![layout.workspace.clone()];
            }
        };
        let own = own_folders(root);
        for path in paths {
            let is_in = |folders: &dyn Fn(&Path) -> bool| path.parent().is_some_and(folders);
            if let Some(link) = self.links.get(&path) {
                files.push(link.clone());
            } else if path == layout.workspace
                || is_in(&|folder| self.folders.contains(folder)) && !walk(root).is_skipped(&path)
            {
                files.extend(self.in_workspace(root, path));
            } else if path == layout.root.join(FILE_NAME)
                || own.contains(&path)
                || layout.status_note.as_ref() == Some(&path)
            {
                files.push(path);
            } else if is_in(&|folder| own.iter().any(|own| own == folder)) && !is_hidden(&path) {
                // Ignore deletions in the inbox, which a cycle empties itself.
                files.extend(Some(path).filter(|path| path.exists() || !path.starts_with(&layout.ledger.folder)));
            }
        }
        files
    }

    /// Updates the watches for a changed workspace path, and returns what changed: the files in a new folder, or else
    /// the path itself.
    fn in_workspace(&mut self, root: &Root, path: PathBuf) -> Vec<PathBuf> {
        let below: Vec<_> =
            self.folders.range(path.clone()..).take_while(|folder| folder.starts_with(&path)).cloned().collect();
        for folder in &below {
            self.folders.remove(folder);
            self.kernel.as_mut().map(|kernel| kernel.unwatch(folder));
        }
        let is_folder = path.is_dir();
        let was_folder = !below.is_empty();
        let mut files = if is_folder || path.is_symlink() { self.watch_tree(root, &path) } else { Vec::new() };
        files.extend((!is_folder || was_folder).then_some(path));
        files
    }

    pub fn next_poll(&self) -> Option<Duration> {
        self.kernel.is_none().then(|| self.next_poll.saturating_duration_since(Instant::now()))
    }

    pub fn poll(&mut self, root: &Root) -> Option<Change> {
        self.next_poll().filter(Duration::is_zero)?;
        let began = Instant::now();
        let mut before = std::mem::replace(&mut self.stamps, stamps(root));
        let changed = self.stamps.iter().filter(|(path, stamp)| before.remove(*path).as_ref() != Some(stamp));
        let changed: Vec<_> = changed.map(|(path, _)| path.clone()).collect();
        self.next_poll = Instant::now() + POLL.max(began.elapsed() * POLL_PAUSE_FACTOR);
        Some(Change::Seen(changed.into_iter().chain(before.into_keys()).collect()))
    }
}

fn stamps(root: &Root) -> HashMap<PathBuf, Option<FileVersion>> {
    let mut files = vec![root.layout.root.join(FILE_NAME)];
    files.extend(root.layout.status_note.clone());
    files.extend(
        own_folders(root)
            .iter()
            .flat_map(|folder| mdos_ledger::disk::list(folder).unwrap_or_default())
            .filter(|path| !is_hidden(path)),
    );
    walk(root).run(&mut |path, met| files.extend(matches!(met, Visited::File).then(|| path.to_owned())));
    files.into_iter().map(|path| (path.clone(), FileVersion::of(&path))).collect()
}
