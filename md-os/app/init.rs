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
/// The starter intents, each with the output path that it would overwrite.
const INTENTS: [((&str, &str), &str); 2] = [
    (starter!("intents/note-stats.md"), "out/note-stats.json"),
    (starter!("intents/open-tasks.md"), "out/open-tasks.md"),
];
const POLICY: (&str, &str) = starter!("policies/default.md");
const SETTINGS: &str = include_str!("../starter/mdos.yaml");
/// Each Git file's name, its text for the root, and the text to put in `ledger/` if the root has its own such file.
const GIT_FILES: [(&str, &str, &str); 2] = [
    (".gitignore", include_str!("../starter/gitignore"), "/logs/\n/objects/pending/\n*.tmp\n"),
    (".gitattributes", include_str!("../starter/gitattributes"), "* -text\n"),
];

pub struct Initialised {
    pub root: Root,
    /// The folder was not a root before.
    pub is_new: bool,
    /// The files that were written, as a person would name them.
    pub created: Vec<String>,
    /// The limitations of the workspace's file system, in words.
    pub warnings: Vec<String>,
}

/// `named` is the folder as the person wrote it.
pub fn init(named: &Path, workspace: Option<&Path>, notify: Notify) -> Result<Initialised> {
    let folder = resolve(&std::path::absolute(named)?);
    let setting = workspace.map(|given| workspace_setting(&folder, given)).transpose()?;
    let is_new = folder.join(FILE_NAME).symlink_metadata().is_err();
    let layout = Layout::new(
        &folder,
        &Settings { workspace: setting.clone(), ..Settings::default() },
        mdos_connectors::built_in::ALL,
    );
    if !is_new && setting.is_some() && Root::open(&folder, notify)?.layout.workspace != layout.workspace {
        return Err(usage(
            format!("{} is a root already, with another workspace", named.display()),
            "set `workspace` in its mdos.yaml",
        ));
    }
    // A cycle owns these folders, and would overwrite what is in them.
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
        // The settings file is written last, because it marks the folder as a root.
        let text = setting
            .map_or(SETTINGS.to_owned(), |path| SETTINGS.replace("# workspace: ~/vault", &for_vault(&path, &layout)));
        files.push((folder.join(FILE_NAME), text));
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

/// The settings for a vault that a person already has. The status note takes a name that none of their notes has.
fn for_vault(workspace: &str, layout: &Layout) -> String {
    let names = ["mdos.md".to_owned()].into_iter().chain((1..).map(|number| format!("mdos-status-{number}.md")));
    let note =
        names.into_iter().find(|name| layout.workspace.join(name).symlink_metadata().is_err()).unwrap_or_default();
    let plain = "plain_checkboxes: warn   # an impossible date in an ordinary task is a warning, and not an error";
    format!("workspace: {}\nstatus_note: {note}\n{plain}", json!(workspace))
}

/// The starter files to write. A workspace with a policy gets none, because the starter policy would widen it. A
/// workspace with notes gets no sample notes.
fn starter(layout: &Layout) -> Vec<(&'static str, &'static str)> {
    if !is_bare(&layout.policies) {
        return Vec::new();
    }
    let notes = NOTES.into_iter().filter(|_| is_bare(&layout.workspace));
    let is_free = |output: &str| !layout.workspace.join(output).exists();
    notes
        .chain(INTENTS.into_iter().filter(|(_, output)| is_free(output)).map(|(file, _)| file))
        .chain([POLICY])
        .collect()
}

/// Converts `--workspace`, which is relative to the current folder, into the setting, which is relative to the root.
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
