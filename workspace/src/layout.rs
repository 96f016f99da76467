//! Where things are. Every path here is absolute and has its links resolved, so that paths can be compared.

use std::path::{Component, Path, PathBuf};

use mdos_ledger::chain::Ledger;
use mdos_ledger::disk;

use crate::built_in::Definition;
use crate::overlay::Overlay;
use crate::settings::{self, Settings};
use crate::workers::Nats;

#[derive(Clone, Debug)]
pub struct Layout {
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub policies: PathBuf,
    pub connectors: PathBuf,
    pub reports: PathBuf,
    pub status_note: Option<PathBuf>,
    /// `.mdos/`
    pub local: PathBuf,
    pub ledger: Ledger,
    /// The connectors that are inside the binary, and not in the folder `connectors`.
    pub built_ins: &'static [Definition],
    pub home: PathBuf,
    pub tools: Vec<PathBuf>,
    pub signing_key: Option<PathBuf>,
    /// Each secret that is kept in a file, by name. This includes the signing key and the NATS login, under names that
    /// no grant can match.
    pub secret_files: Vec<(String, PathBuf)>,
    /// Settings, policies, manifests, schemas and notes are read through this.
    pub overlay: Overlay,
}

impl Layout {
    pub fn new(root: &Path, settings: &Settings, built_ins: &'static [Definition]) -> Self {
        // Without `$HOME` this reads the user database, so `~` is the same under `env -i` as in a terminal.
        let home = resolve(&std::env::home_dir().unwrap_or_else(|| "/nonexistent".into()));
        let place = |text: &str| resolve(&expand(text, root, &home));
        let workspace = place(settings.workspace.as_deref().unwrap_or("workspace"));
        let local = place(".mdos");
        let ledger = Ledger::new(place("ledger"), &local).with_objects(settings.objects);
        let signing_key = settings.signing_key.as_deref().map(place);
        Self {
            root: root.to_owned(),
            policies: resolve(&workspace.join("policies")),
            connectors: place("connectors"),
            reports: place("reports"),
            status_note: settings.status_note.as_ref().map(|note| workspace.join(note)),
            built_ins,
            ledger,
            tools: settings.tools.iter().map(|tool| place(tool)).collect(),
            secret_files: settings
                .secrets
                .iter()
                .filter_map(|(name, secret)| Some((name.clone(), place(secret.file()?))))
                .chain(
                    settings
                        .nats
                        .iter()
                        .flat_map(Nats::private_files)
                        .map(|file| ("nats login".to_owned(), place(file))),
                )
                .chain(signing_key.iter().map(|key| ("signing key".to_owned(), key.clone())))
                .collect(),
            overlay: Overlay::default(),
            signing_key,
            workspace,
            local,
            home,
        }
    }

    /// A path from an intent or a policy: absolute, below `~`, or else in the workspace.
    pub fn place(&self, text: &str) -> PathBuf {
        self.overlay.resolve(&expand(text, &self.workspace, &self.home))
    }

    /// Whether the settings or a symbolic link put the workspace elsewhere. If not, its folder may just not exist yet.
    pub fn is_workspace_chosen(&self) -> bool {
        let usual = self.root.join("workspace");
        self.workspace != usual || usual.is_symlink()
    }

    /// A path on the machine as a person would write it in `needs`.
    pub fn from_home(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home).ok().filter(|_| self.home.parent().is_some()) {
            Some(below) => format!("~/{}", below.display()),
            None => path.display().to_string(),
        }
    }

    /// Whether `path` is one of mdos's own folders, or the status note. No scan or glob takes these in.
    pub fn is_own(&self, path: &Path) -> bool {
        [&self.ledger.folder, &self.reports, &self.connectors, &self.local]
            .into_iter()
            .chain(&self.status_note)
            .any(|own| own == path)
    }

    /// Whether reading `place`, a resolved path, would reveal memory entries.
    pub fn shows_memory(&self, place: &Path) -> bool {
        let pages = ["memory.md", "boot.md"].map(|page| self.reports.join(page));
        let is_journal = place.parent() == Some(&self.ledger.folder) && place.to_string_lossy().contains(".ndjson");
        is_journal || pages.iter().chain([&self.ledger.folder]).any(|own| own.starts_with(place))
    }

    /// The folder of the persistent `HOME`s, one for each intent.
    pub fn homes(&self) -> PathBuf {
        self.local.join("homes")
    }

    /// The paths that no operation may change, whatever the policy says.
    pub fn guarded(&self) -> Vec<PathBuf> {
        let mut guarded = vec![self.root.join(settings::FILE_NAME), self.workspace.join("policies")];
        guarded.extend([&self.connectors, &self.ledger.folder, &self.reports, &self.local].map(PathBuf::clone));
        guarded.extend(self.tools.iter().cloned().chain(std::env::current_exe()));
        guarded.extend(self.status_note.clone());
        guarded.extend(self.secret_files.iter().map(|(_, file)| file.clone()));
        for folder in [&self.root, &self.workspace] {
            let names = [".git", ".gitattributes", ".gitignore", ".obsidian", ".vscode", ".idea"];
            guarded.extend(names.map(|name| folder.join(name)));
            guarded.extend(folder.ancestors().skip(1).map(|above| above.join(".git")).filter(|git| git.exists()));
        }
        // Guard both a link and its target.
        let targets: Vec<_> = guarded.iter().map(|path| resolve(path)).collect();
        guarded.extend(targets);
        guarded.sort();
        guarded.dedup();
        guarded
    }

    /// `path` for display: relative to the root if it is inside the root.
    pub fn show(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).ok().filter(|below| *below != Path::new("")).unwrap_or(path).display().to_string()
    }
}

pub fn expand(text: &str, base: &Path, home: &Path) -> PathBuf {
    match Path::new(text).strip_prefix("~") {
        Ok(below) => home.join(below),
        Err(_) => base.join(text),
    }
}

/// An absolute path with its links followed, as far as it exists.
pub fn resolve(path: &Path) -> PathBuf {
    if disk::is_direct(path) {
        return path.components().collect();
    }
    path.canonicalize().unwrap_or_else(|_| {
        let mut resolved = PathBuf::new();
        for component in path.components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
                resolved = resolved.canonicalize().unwrap_or(resolved);
            }
        }
        resolved
    })
}
