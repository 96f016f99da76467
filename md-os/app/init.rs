//! Makes a root, with a starter policy and intents. It never overwrites a file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mdos_ledger::disk;
use mdos_workspace::layout::{Layout, expand, resolve};
use mdos_workspace::settings::{FILE_NAME, Settings};
use serde_json::json;

use super::files::write_new;
use crate::observe::presence::is_bare;
use crate::publish::FileSystem;
use crate::root::{Notify, Root, usage};

macro_rules! starter {
    ($path:literal) => {
        ($path, include_str!(concat!("../starter/", $path)))
    };
}

const NOTES: [(&str, &str); 3] =
    [starter!("notes/garden.md"), starter!("notes/reading.md"), starter!("notes/welcome.md")];
/// Each with the output that it would replace.
const INTENTS: [((&str, &str), Option<&str>); 3] = [
    (starter!("intents/note-stats.md"), Some("out/note-stats.json")),
    (starter!("intents/open-tasks.md"), Some("out/open-tasks.md")),
    (starter!("intents/back-up-notes.md"), None),
];
const POLICY: (&str, &str) = starter!("policies/default.md");
const SETTINGS: &str = include_str!("../starter/mdos.yaml");
/// Each file's text for the root, and its text for `ledger/` where the root has such a file of its own.
const GIT_FILES: [(&str, &str, &str); 2] = [
    (".gitignore", include_str!("../starter/gitignore"), "/logs/\n/objects/pending/\n*.tmp\n"),
    (".gitattributes", include_str!("../starter/gitattributes"), "* -text\n"),
];

pub struct Initialised {
    pub root: Root,
    /// It was no root before.
    pub is_new: bool,
    /// The files that were written, as a person would name them.
    pub created: Vec<String>,
    /// What is weaker on the workspace's file system, in words.
    pub warnings: Vec<String>,
}

/// `shown` is the folder as the person has named it.
pub fn init(shown: &Path, workspace: Option<&Path>, notify: Notify) -> Result<Initialised> {
    let folder = resolve(&std::path::absolute(shown)?);
    let setting = workspace.map(|given| workspace_setting(&folder, given)).transpose()?;
    let is_new = folder.join(FILE_NAME).symlink_metadata().is_err();
    let layout = Layout::new(
        &folder,
        &Settings { workspace: setting.clone(), ..Settings::default() },
        mdos_connectors::built_in::ALL,
    );
    if !is_new && setting.is_some() && Root::open(&folder, notify)?.layout.workspace != layout.workspace {
        return Err(usage(
            format!("{} is a root already, with another workspace", shown.display()),
            "set `workspace` in its mdos.yaml",
        ));
    }
    // A cycle takes these folders for its own, and replaces what it finds there.
    if let Some(taken) = [&layout.reports, &layout.ledger.folder]
        .into_iter()
        .find(|own| is_new && !is_bare(own) && !layout.ledger.head_file().exists())
    {
        let fix = "make the root in a folder of its own, and point `--workspace` at your notes";
        return Err(usage(format!("{} is in use, and mdos needs that name", taken.display()), fix));
    }

    let mut files = Vec::new();
    for (name, whole, nested) in GIT_FILES {
        match disk::optional(disk::read(&folder.join(name), 1 << 20))? {
            Some(held) if held != whole.as_bytes() => files.push((layout.ledger.folder.join(name), nested.to_owned())),
            _ => files.push((folder.join(name), whole.to_owned())),
        }
    }
    if is_new {
        files.extend(starter(&layout).into_iter().map(|(path, text)| (layout.workspace.join(path), text.to_owned())));
        // Last, because it marks the root as made.
        let line = setting.map(|path| format!("workspace: {}", json!(path)));
        files.push((
            folder.join(FILE_NAME),
            SETTINGS.replace("# workspace: ~/vault", line.as_deref().unwrap_or("# workspace: ~/vault")),
        ));
    }
    let mut created = Vec::new();
    for (path, text) in files {
        created.extend(write_new(&path, &text)?.then(|| layout.show(&path)));
    }

    let root = Root::open(&folder, notify)?;
    let has_workspace = root.layout.workspace.is_dir();
    let warnings = if has_workspace { FileSystem::shortfalls(&FileSystem::probe(&root.layout)) } else { Vec::new() };
    Ok(Initialised { root, is_new, created, warnings })
}

/// A workspace that has a policy gets no starter, which would widen it. One that has notes gets no samples.
fn starter(layout: &Layout) -> Vec<(&'static str, &'static str)> {
    if !is_bare(&layout.policies) {
        return Vec::new();
    }
    let notes = NOTES.into_iter().filter(|_| is_bare(&layout.workspace));
    let is_free = |output: &Option<&str>| output.is_none_or(|output| !layout.workspace.join(output).exists());
    notes
        .chain(INTENTS.into_iter().filter(|(_, output)| is_free(output)).map(|(file, _)| file))
        .chain([POLICY])
        .collect()
}

/// A path on the command line is from the current folder, and one in the settings is from the root.
fn workspace_setting(root: &Path, given: &Path) -> Result<String> {
    let text = given.to_str().ok_or_else(|| usage("the path of the workspace is not UTF-8", "rename it"))?;
    let from_here = resolve(&expand(text, &std::env::current_dir()?, &std::env::home_dir().unwrap_or_default()));
    if from_here.is_file() {
        return Err(usage(format!("{text} is a file"), "name a folder of notes"));
    }
    if given.is_absolute()
        || given.starts_with("~")
        || given == Path::new(".")
        || !from_here.exists() && root.join(given).is_dir()
    {
        return Ok(text.to_owned());
    }
    let shared = root.components().zip(from_here.components()).take_while(|(one, other)| one == other).count();
    let up = root.components().skip(shared).map(|_| std::path::Component::ParentDir);
    let relative: PathBuf = up.chain(from_here.components().skip(shared)).collect();
    Ok(if from_here == root { ".".to_owned() } else { relative.display().to_string() })
}
