//! The reasons for which a scan leaves a file out.

use std::path::Path;

use crate::agenda::Vault;
use crate::copies::is_backup_folder;
use crate::glob::Glob;
use crate::layout::Layout;
use crate::scan::{is_hidden, is_note};
use crate::settings::Settings;

#[derive(Debug, thiserror::Error)]
pub enum Unscanned<'a> {
    #[error("it is outside the workspace")]
    Outside,
    #[error("its name does not end in `.md`")]
    NotMarkdown,
    #[error("it is hidden, or in a hidden folder")]
    Hidden,
    #[error("it is in a folder of packages or of backups")]
    Copies,
    #[error("it is among the files that mdos keeps for itself")]
    Own,
    #[error("`ignore` in mdos.yaml has the pattern `{}`", .0.as_str())]
    Ignored(&'a Glob),
    #[error("files in policies/ are read as policy")]
    Policy,
    #[error("the vault's settings name it, or its folder, as a template")]
    Template,
}

impl Unscanned<'_> {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Outside => "move it into the workspace",
            Self::NotMarkdown => "rename it",
            Self::Ignored(_) => "move it, or change `ignore`",
            Self::Hidden | Self::Copies | Self::Own | Self::Policy | Self::Template => "move it to another folder",
        }
    }
}

/// Why no walk of the workspace enters `path`, given that it enters the parent folder.
pub(crate) fn skipped_by_walk<'a>(path: &Path, layout: &Layout, ignore: &'a [Glob]) -> Option<Unscanned<'a>> {
    if is_hidden(path) {
        Some(Unscanned::Hidden)
    } else if path.ends_with("node_modules") || is_backup_folder(path) {
        Some(Unscanned::Copies)
    } else if layout.is_own(path) {
        Some(Unscanned::Own)
    } else {
        let name = || path.strip_prefix(&layout.workspace).unwrap_or(path).to_string_lossy();
        ignore.iter().find(|glob| glob.matches(&name())).map(Unscanned::Ignored)
    }
}

/// What a scan for intents and checkboxes leaves out, beyond what every walk does.
pub(crate) fn skipped_by_scan<'a>(
    layout: &'a Layout,
    vault: &'a Vault,
) -> impl Fn(&Path) -> Option<Unscanned<'static>> + Sync + 'a {
    let policies = layout.workspace.join("policies");
    move |path| match path == layout.policies || path == policies {
        true => Some(Unscanned::Policy),
        false => vault.is_template(path).then_some(Unscanned::Template),
    }
}

/// `None` if a scan would read a note at `path`.
pub fn why_not_scanned<'a>(path: &Path, layout: &Layout, settings: &'a Settings) -> Option<Unscanned<'a>> {
    in_vault(path, layout, settings, &Vault::around(&layout.workspace))
}

pub(crate) fn in_vault<'a>(
    path: &Path,
    layout: &Layout,
    settings: &'a Settings,
    vault: &Vault,
) -> Option<Unscanned<'a>> {
    if !path.starts_with(&layout.workspace) {
        return Some(Unscanned::Outside);
    }
    let by_scan = skipped_by_scan(layout, vault);
    let mut way = path.ancestors().take_while(|part| *part != layout.workspace);
    let skipped = way.find_map(|part| skipped_by_walk(part, layout, &settings.ignore).or_else(|| by_scan(part)));
    skipped.or((!is_note(path)).then_some(Unscanned::NotMarkdown))
}
