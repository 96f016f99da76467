//! What must hold once mdos has recovered, whatever happened before.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mdos_ledger::census::Census;
use mdos_ledger::chain::Ledger;
use mdos_ledger::disk::Step;
use mdos_ledger::event::{Event, Problem, Repaired, Ticked, WorkState};
use mdos_ledger::inbox::InboxRequest;
use mdos_ledger::objects::{Objects, is_pack, objects_in};
use mdos_ledger::segment;
use mdos_ledger::state::State;

use super::disk::Tree;
use super::rig::Rig;
use super::stories::{CLEANING, NFS, PACKING, Story};
use super::world::{Moment, World};

/// Marks an error as one that a user would suffer from. Any other only shows that mdos is untidy, or the simulation wrong.
#[derive(Debug, thiserror::Error)]
#[error("a promise is broken")]
pub struct BrokenPromise;

/// No promise is broken, but a temporary file stays in the workspace.
#[derive(Debug, thiserror::Error)]
#[error("the workspace is untidy")]
pub struct LeftoverDraft;

/// The root after a recovery.
struct Ending<'a> {
    world: &'a World,
    tree: Tree,
    state: State,
    /// Each as `STATE INTENT`.
    outcomes: BTreeSet<String>,
    has_promised_line: bool,
    repairs: Vec<Repaired>,
}

/// Returns the repairs that the ledger tells of.
pub fn ending(story: &Story, rig: &Rig, world: &World) -> Result<Vec<Repaired>> {
    let tree = rig.tree();
    assert!(tree == world.disk.tree(), "the model differs from the real folder, so a write went round the seam");
    let state = Default::default();
    let outcomes = Default::default();
    let repairs = Default::default();
    let has_promised_line = world.promised_line.is_empty();
    let mut ending = Ending { world, tree, state, outcomes, has_promised_line, repairs };
    ending.promises(story, rig).context(BrokenPromise)?;
    ending.no_draft_is_left().context(LeftoverDraft)?;
    ensure!(!world.has_published_early || ending.is_incomplete(), "work was published before its commit was durable");
    Ok(ending.repairs)
}

/// After a failed write or sync, nobody knows what the journal holds.
pub fn nothing_follows_a_failure(moments: &[Moment]) -> Result<()> {
    let journal = moments.iter().filter_map(Moment::step).filter(|(_, path, _)| segment::is_segment(path));
    let mut later = journal.skip_while(|(.., failed)| !failed).skip(1);
    ensure!(!later.any(|(step, ..)| *step == Step::Append), "an entry was appended after a failure");
    Ok(())
}

impl Ending<'_> {
    fn promises(&mut self, story: &Story, rig: &Rig) -> Result<()> {
        self.verify(&Ledger::new(rig.root.path("ledger"), &rig.root.path(".mdos")))?;
        self.nothing_acknowledged_is_lost()?;
        self.no_effect_happened_twice()?;
        self.no_edit_is_gone()?;
        self.replay_equals_the_live_state()?;
        self.all_is_finished(story)?;
        if self.is_incomplete() { Ok(()) } else { self.the_workspace_matches_the_ledger() }
    }

    fn verify(&mut self, ledger: &Ledger) -> Result<()> {
        let mut census = Census::default();
        let mut commits = Vec::new();
        ledger.read(|entry, line| {
            census.apply(entry);
            self.outcomes.extend(self.state.apply(entry).map(|told| format!("{} {}", told.state, told.subject)));
            self.has_promised_line |= line == self.world.promised_line.trim_ascii_end();
            match &entry.event {
                Some(Event::Repaired(repaired)) => self.repairs.push(repaired.clone()),
                Some(Event::Ticked(Ticked { edit: None, .. })) => self.outcomes.extend(["ticked by hand".into()]),
                // An undo of a change set that conflicts leaves all as it was.
                Some(Event::Undone(undone)) if undone.reverted.is_empty() && undone.intent.as_str() == "tidy" => {}
                Some(Event::Undone(undone)) => self.outcomes.extend([format!("undone {}", undone.intent)]),
                Some(Event::Collected(_)) => self.outcomes.extend(["collected objects".into()]),
                Some(Event::Committed(_)) => commits.push(entry.trace.clone()),
                _ => {}
            }
        })?;
        ensure!(commits.len() == BTreeSet::from_iter(&commits).len(), "an operation was committed twice");
        let audit = census.audit(&Objects::of(ledger).inventory()?);
        ensure!(audit.defects.is_empty(), "an object is missing or damaged");
        ensure!(audit.lacking.is_empty(), "a large object is missing");
        Ok(())
    }

    /// Whether entries were lost, so that the ledger may not know of all that happened.
    fn is_incomplete(&self) -> bool {
        self.repairs.iter().any(|repaired| repaired.incomplete)
    }

    fn is(&self, state: &str, job: &str) -> bool {
        self.outcomes.contains(&format!("{state} {job}"))
    }

    fn text(&self, path: &str) -> Option<&str> {
        str::from_utf8(self.tree.get(Path::new(path))?.as_ref()?).ok()
    }

    /// Whether a person has saved a file at or below `path` while mdos was at work on it.
    fn has_save_in(&self, path: &str) -> bool {
        self.world.typed.iter().any(|(at, text)| at.starts_with(path) && text.starts_with("typed before step"))
    }

    fn nothing_acknowledged_is_lost(&self) -> Result<()> {
        ensure!(self.has_promised_line, "an entry is lost that a command had left");
        for told in &self.world.told {
            ensure!(self.outcomes.contains(told), "`{told}` was printed, and is not in the ledger");
        }
        for text in &self.world.promised_requests {
            let request: InboxRequest = serde_json::from_slice(text)?;
            ensure!(self.state.requests.contains(&request.id), "a request is lost: {:?}", request.action);
        }
        Ok(())
    }

    fn no_effect_happened_twice(&self) -> Result<()> {
        for job in ["send", "put", "pay", "call", "asked", "poke", "dies", "lost", "branch"] {
            let effects: Vec<_> = self.world.effects.iter().filter(|effect| effect.starts_with(job)).collect();
            // What is idempotent may be repeated, but only with its key.
            let distinct = if job == "put" { BTreeSet::from_iter(&effects).len() } else { effects.len() };
            ensure!(distinct <= 1, "`{job}` had its effect twice");
            ensure!(distinct == 1 || !self.is("done", job), "`{job}` is done without its effect");
            let is_known = self.is("done", job) || self.is("unknown", job) || self.is_incomplete();
            ensure!(distinct == 0 || is_known, "the ledger does not know that `{job}` ran");
        }
        Ok(())
    }

    /// Without leases, a late write goes to a displaced file, and a person must be told of that.
    fn is_reported(&self, kept: &Path) -> bool {
        self.state.problems.iter().any(|problem| Path::new("workspace").join(&problem.file) == kept)
    }

    fn no_edit_is_gone(&self) -> Result<()> {
        for (path, typed) in &self.world.typed {
            let is_in = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(typed);
            // Only a whole record of a pack counts.
            let has_it = |place: &Path, bytes: &[u8]| match is_pack(place) {
                true => objects_in(bytes).any(|(_, object)| is_in(object)),
                false => is_in(bytes),
            };
            let is_lasting = |place: &Path| place.extension().is_none_or(|ending| ending != "tmp");
            // What is typed in a note stays in the note. Other files can be moved, or be displaced into the objects.
            let is_note = path.extension().is_some_and(|ending| ending == "md");
            let is_right = |place: &Path| match place.extension() {
                Some(ending) if ending == "kept" => self.is_reported(place) || !is_note,
                // A change set may have moved the note to another folder.
                _ if is_note && path.starts_with("workspace/n") => place.file_name() == path.file_name(),
                _ if is_note => place == path,
                _ => is_lasting(place),
            };
            let is_kept = self
                .tree
                .iter()
                .any(|(place, bytes)| is_right(place) && has_it(place, bytes.as_deref().unwrap_or_default()));
            ensure!(is_kept, "`{typed}` is gone from {}", path.display());
        }
        Ok(())
    }

    /// The cycle wrote the reports from the state that it had in memory.
    fn replay_equals_the_live_state(&self) -> Result<()> {
        for (name, page) in mdos_reports::render(&self.state) {
            let held = self.text(&format!("reports/{name}"));
            ensure!(held == Some(&page), "reports/{name} has {held:?}, and a replay gives {page:?}");
        }
        Ok(())
    }

    fn all_is_finished(&self, story: &Story) -> Result<()> {
        for job in story.due {
            let may_be_unknown = ["send", "call", "dies", "fades"].contains(job);
            let has_conflicted = *job == "tidy" && self.is("failed", job) && self.has_save_in("workspace/n");
            let has_ended = self.is("done", job) || may_be_unknown && self.is("unknown", job) || has_conflicted;
            ensure!(has_ended, "`{job}` did not get done");
        }
        let is_told = self.world.effects.iter().any(|effect| effect.starts_with("told "));
        ensure!(self.state.channels.all.is_empty() || is_told, "the channel was never told of `liar`");
        ensure!(self.state.channels.all.values().all(|channel| channel.queue.is_empty()), "a notice is left unsent");
        for open in self.state.open_operations() {
            let needs_person = matches!(open.state(), WorkState::Unknown | WorkState::AwaitingApproval);
            ensure!(needs_person, "`{}` is left open: {}", open.intent, open.reason());
        }
        ensure!(self.state.intents.values().all(|record| record.checkboxes.unticked.is_empty()), "a tick is owed");
        ensure!(!self.is("ticked", "by hand"), "mdos does not know its own tick");
        ensure!(self.state.undoing.is_empty(), "an undo is unfinished");
        ensure!(story.name != CLEANING.name || self.is("collected", "objects"), "nothing was cleaned");
        let is_loose_folder =
            |path: &&PathBuf| path.starts_with("ledger/objects") && path.as_os_str().len() == "ledger/objects/ab".len();
        let unpacked = self.tree.keys().find(is_loose_folder).filter(|_| story.name == PACKING.name);
        ensure!(unpacked.is_none(), "{unpacked:?} is not packed");
        let has_late_writer = story.name == NFS.name && self.world.has_had_open_writer;
        let is_late_write = |problem: &Problem| has_late_writer && problem.file.ends_with(".kept");
        ensure!(self.state.problems.iter().all(is_late_write), "{:?}", self.state.problems);
        Ok(())
    }

    fn no_draft_is_left(&self) -> Result<()> {
        let draft =
            self.tree.keys().find(|path| path.starts_with("workspace") && path.to_string_lossy().ends_with(".tmp"));
        // A power cut may bring it back if its removal was not synced: because that failed, or because of a kill.
        let may_be_back = self.world.crashes > 1 || self.world.has_failed_workspace_sync && self.world.has_lost_power;
        ensure!(draft.is_none() || may_be_back, "a draft is left: {draft:?}");
        Ok(())
    }

    fn a_change_set_is_whole_or_absent(&self, stands: bool) -> Result<()> {
        for (name, text, is_new) in [
            ("a.md", "tidied", true),
            ("new.md", "created", true),
            ("run.sh", "true", true),
            ("sub/b.md", "typed by hand", true),
            ("b.md", "typed by hand", false),
            ("old.txt", "obsolete", false),
        ] {
            let path = format!("workspace/n/{name}");
            let held = self.text(&path);
            // A save that crosses a move or a deletion may leave a file at either place.
            let is_crossed = match name {
                "a.md" => false,
                "b.md" | "sub/b.md" => self.has_save_in("workspace/n/b.md") || self.has_save_in("workspace/n/sub"),
                _ => self.has_save_in(&path),
            };
            let times = held.unwrap_or_default().matches(text).count();
            let is_right = if stands == is_new { times == 1 } else { times == 0 && (held.is_none() || name == "a.md") };
            ensure!(is_right || is_crossed && times <= 1, "half a change set: {path} has {held:?}");
        }
        let has_empty_file = self.text("workspace/n/z/empty").is_some();
        ensure!(has_empty_file == stands || self.has_save_in("workspace/n/z"), "half a change set: the empty file");
        Ok(())
    }

    fn the_workspace_matches_the_ledger(&self) -> Result<()> {
        let stands = |job| self.is("done", job) && !self.is("undone", job);
        let is_edited =
            |path: &str| self.world.typed.iter().any(|(at, text)| at == Path::new(path) && text.ends_with('\n'));
        let count = |path, text| self.text(path).unwrap_or_default().matches(text).count();
        ensure!(self.text("workspace/out/lie").is_none(), "unverified work is in the workspace");
        for (job, path, text) in
            [("send", "workspace/out/send", "sent\n"), ("make", "workspace/out/new/made", "made\n")]
        {
            ensure!(count(path, text) <= usize::from(self.is("done", job)), "{path} is there without a commit");
            ensure!(is_edited(path) || (self.text(path) == Some(text)) == stands(job), "{path} has the wrong bytes");
        }
        for note in ["workspace/log.md", "workspace/out/fresh.md"] {
            ensure!(count(note, "logged") == usize::from(stands("log")), "{note} has {:?}", self.text(note));
        }
        if let Some(note) = self.text("workspace/out/twice.md") {
            ensure!(note.matches("noted").count() == 1 + usize::from(stands("again")), "twice.md has {note:?}");
        }
        if self.text("workspace/n/a.md").is_some() {
            self.a_change_set_is_whole_or_absent(stands("tidy"))?;
            ensure!(count("workspace/n/a.md", "drafted") == usize::from(stands("draft")), "the held result is wrong");
        }
        if let Some(note) = self.text("workspace/mdos.md").filter(|_| !self.world.has_had_open_writer) {
            ensure!(note.matches("## Needs you").count() == 1, "the status note has {note:?}");
        }
        if let Some(todo) = self.text("workspace/todo.md") {
            let is_ticked = todo.starts_with("- [x] Call") && todo.matches('✅').count() == 1;
            ensure!(is_ticked == self.is("done", "call"), "the note has {todo:?}");
        }
        ensure!(self.text("workspace/out/told").is_some() == self.is("done", "branch"), "the branch's output is wrong");
        if let Some(note) = self.text("workspace/fades.md") {
            ensure!(note.starts_with("- [x]") == self.is("done", "fades"), "the note has {note:?}");
        }
        if self.state.intents.keys().any(|id| id.as_str() == "file") {
            let places = ["workspace/in/a", "workspace/out/done/a"].map(|path| self.text(path).is_some());
            let is_moved = places == [false, true];
            ensure!(
                is_edited("workspace/in/a")
                    || is_edited("workspace/out/done/a")
                    || is_moved == stands("file") && places[0] != places[1],
                "{places:?}"
            );
        }
        Ok(())
    }
}
