//! The names that editors, sync tools and file servers give to their copies of a note.

use std::path::Path;

use mdos_ledger::WorkPath;

use crate::agenda::day_in_path;

/// Folders that hold only backups, versions or deleted files. Hidden ones are passed over anyway.
const BACKUP_FOLDERS: [&str; 10] = [
    "logseq/bak",
    "logseq/version-files",
    "@eaDir",
    "#recycle",
    "#snapshot",
    "@Recycle",
    "@Recently-Snapshot",
    "$RECYCLE.BIN",
    "__MACOSX",
    "lost+found",
];
/// Phrases that mark a conflict copy in brackets after the name: Dropbox's in several languages, and those of
/// Nextcloud, Obsidian Sync, Seafile, pCloud, Proton Drive and Unison.
const IN_BRACKETS: [&str; 18] = [
    "conflicted copy",
    "case conflict",
    "encoding conflict",
    "sync conflict",
    "konflikt stehende kopie",
    "copie en conflit",
    "copia en conflicto",
    "copia conflictiva",
    "問題のあるコピー",
    "case clash",
    "sfconflict",
    "conflicted)",
    "conflicted]",
    "# edit conflict",
    "# delete conflict",
    "# name clash",
    "conflict_on_",
    "conflict #",
];
/// Markers that a number follows in a conflict copy of Syncthing, ownCloud, Autosync or `git mergetool`.
const BEFORE_NUMBER: [&str; 7] =
    [".sync-conflict-", "_conflict-", "(conflict ", "_BACKUP_", "_BASE_", "_LOCAL_", "_REMOTE_"];

pub fn is_backup_folder(path: &Path) -> bool {
    BACKUP_FOLDERS.iter().any(|folder| path.ends_with(folder))
}

/// Whether a file or a folder on `path` has a name that only the losing side of a conflict gets.
pub fn is_conflict_copy(path: &Path) -> bool {
    path.iter().any(|name| is_conflict_name(&name.to_string_lossy()))
}

fn is_conflict_name(name: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let lower = name.to_lowercase();
    let in_brackets = lower.split_once(['(', '[']).map_or("", |(_, rest)| rest);
    let stem = lower.rsplit_once('.').map_or(&*lower, |(stem, _)| stem);
    let unnumbered = stem.trim_end_matches(is_digit).trim_end_matches('_');
    // Synology Drive writes a timestamp and then `_Conflict` or `_CaseConflict`.
    let is_synologys = unnumbered.rsplit_once('_').is_some_and(|(time, word)| {
        word.ends_with("conflict")
            && time.rsplit_once('-').is_some_and(|(_, year)| year.len() == 4 && year.chars().all(is_digit))
    });
    IN_BRACKETS.iter().any(|words| in_brackets.contains(words))
        || BEFORE_NUMBER.iter().any(|words| name.split_once(words).is_some_and(|(_, rest)| rest.starts_with(is_digit)))
        // Resilio and Remotely Save add a suffix such as `.Conflict1` or `.dup`.
        || [".conflict", ".dup"].iter().any(|ending| unnumbered.ends_with(ending))
        || is_synologys
}

/// The notes of which `note` may be a copy, by its name: `a 2.md`, `a (1).md` and `a-LAPTOP.md` all lead to `a.md`.
/// Each comes with whether the rest of the name is only a number or the word "copy".
pub fn possible_originals(note: &WorkPath) -> Vec<(String, bool)> {
    let (stem, extension) = note.as_str().rsplit_once('.').unwrap_or((note.as_str(), ""));
    let name_start = stem.rfind('/').map_or(0, |slash| slash + 1);
    let ends = stem.match_indices([' ', '-', '_', '.', '(']).map(|(at, _)| at).filter(|at| *at > name_start);
    let is_counter = |text: &str| text.len() <= 3 && text.chars().all(|c| c.is_ascii_digit());
    let original = |end: usize| {
        let suffix = stem[end..].to_lowercase().replace("another copy", "").replace("copy", "");
        let is_usual = stem[end..].starts_with([' ', '(']) && is_counter(suffix.trim_matches([' ', '(', ')', '-']));
        (format!("{}.{extension}", &stem[..end]), is_usual)
    };
    ends.map(original).collect()
}

/// Whether one note has the name of the other or of a copy of it, in any folder. Notes for different days never do.
pub fn are_related(one: &WorkPath, other: &WorkPath) -> bool {
    let is_copy_of = |copy: &WorkPath, original: &WorkPath| {
        let mut paths = possible_originals(copy).into_iter().map(|(path, _)| path).chain([copy.to_string()]);
        paths.any(|path| Path::new(&path).file_name() == original.as_ref().file_name())
    };
    let are_other_days = day_in_path(one).zip(day_in_path(other)).is_some_and(|(one, other)| one != other);
    !are_other_days && (is_copy_of(one, other) || is_copy_of(other, one))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_copy_is_known_by_its_name() {
        for name in [
            "a.sync-conflict-20270104-101112-ABCDEFG.md",
            "a (Ann's conflicted copy 2027-01-04).md",
            "a (Conflicted copy phone 202701041011).md",
            "a (In Konflikt stehende Kopie von Ann 2027-01-04).md",
            "d (Selective Sync Conflict)/a.md",
            "a_conflict-20270104-101112.md",
            "a (SFConflict ann 2027-01-04-10-11-12).md",
            "a_Laptop_Jan-04-101112-2027_Conflict.md",
            "a_Laptop_Jan-04-1011-2027_CaseConflict_1.md",
            "a.Conflict1.md",
            "a [conflicted].md",
            "a (# Edit conflict 2027-01-04 abc #).md",
            "a (conflict_on_2027-01-04).md",
            "a.dup.md",
            "a_REMOTE_4242.md",
        ] {
            assert!(is_conflict_copy(name.as_ref()), "{name}");
        }
        for name in ["conflict.md", "Talk (about a conflict).md", "role_conflict.md", "db_backup_2027.md", "a 2.md"] {
            assert!(!is_conflict_copy(name.as_ref()), "{name}");
        }
    }

    #[test]
    fn notes_are_related_by_their_names() {
        let related = |one, other| are_related(&WorkPath::new(one).unwrap(), &WorkPath::new(other).unwrap());
        for copy in [
            "d/a 2.md",
            "d/a (1).md",
            "d/a(1).md",
            "d/a - Copy (2).md",
            "d/a-LAPTOP-1A.md",
            "backup/a.md",
            "old/a_1.md",
        ] {
            assert!(related(copy, "d/a.md") && related("d/a.md", copy), "{copy}");
        }
        assert!(!related("Week 1.md", "Week 2.md") && !related("2027/01/04.md", "2027/02/04.md"));
        assert!(!related("ab.md", "a.md") && !related("2027-01-04.md", "2027-01-05.md"));
    }
}
