//! All that mdos does with Git: it keeps out of a rebase, commits its own files, syncs, and finds lost entries.

mod authorship;
mod commit;
mod delay;
mod history;
mod repository;
mod rest;
mod sync;

use anyhow::Result;
use mdos_ledger::event::{Event, Problem};
use mdos_ledger::state::State;
use mdos_workspace::layout::Layout;

use delay::Delay;
pub use history::History;
use repository::Repository;
pub use rest::{check_at_rest, check_no_rebase, unfinished};
use sync::Pulled;

use crate::lock::Lock;
use crate::{halt, term};

/// The `file` of the problem that a sync is blocked.
pub const PROBLEM_FILE: &str = ".git";

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Commit,
    Sync,
}

/// The Git side of one cycle. Trouble that passes by itself is only warned of, since no job is at fault.
pub struct Shared<'a> {
    layout: &'a Layout,
    lock: &'a Lock,
    /// The root's, and the workspace's if that is another; with how a pull went.
    repositories: Vec<(Repository, Option<Pulled>)>,
    /// What a person has to set up first.
    lacks: Vec<String>,
    put_off: Vec<String>,
}

fn warn(what: &str, cause: impl std::fmt::Display) -> String {
    let warning = format!("the {what} is put off: {cause:#}");
    term::warn(&warning);
    warning
}

impl<'a> Shared<'a> {
    pub fn begin(layout: &'a Layout, lock: &'a Lock, sharing: Sharing) -> Result<Self> {
        let mut shared = Self { layout, lock, repositories: Vec::new(), lacks: Vec::new(), put_off: Vec::new() };
        let own = Repository::around(&layout.root).map_err(|error| shared.lacks.push(format!("{error:#}"))).ok();
        let vault = Repository::around(&layout.workspace).ok().filter(|vault| own.as_ref() != Some(vault));
        check_at_rest(layout)?;
        for repository in own.into_iter().chain(vault) {
            let pulled = (sharing == Sharing::Sync).then(|| shared.pull(&repository)).transpose()?;
            shared.repositories.push((repository, pulled));
        }
        Ok(shared)
    }

    fn pull(&mut self, repository: &Repository) -> Result<Pulled> {
        // What a crash or a plain cycle left would stand in the way of a merge. The cycle will say if this fails.
        let _ = commit::own_files(repository, self.layout);
        let pulled = sync::pull(repository, self.layout, self.lock)?;
        match &pulled {
            Pulled::Nowhere if self.layout.root.starts_with(&repository.top) => {
                self.lacks.push("this branch has no remote to sync with; give it one with `git push -u`".into())
            }
            Pulled::PutOff(cause) => self.put_off.push(warn("sync", cause)),
            _ => {}
        }
        Ok(pulled)
    }

    /// Whether a pull was asked for, and did not bring all that the remote has.
    pub fn is_behind(&self) -> bool {
        self.repositories.iter().any(|(_, pulled)| matches!(pulled, Some(Pulled::PutOff(_) | Pulled::Blocked(_))))
    }

    /// The entries that raise attention for a sync that is blocked or long put off, or end it.
    pub fn news(&self, state: &State) -> Vec<Event> {
        let pulls = || self.repositories.iter().filter_map(|(_, pulled)| pulled.as_ref());
        let blocked =
            pulls().find_map(|pulled| if let Pulled::Blocked(why) = pulled { Some(why.clone()) } else { None });
        let reason = blocked.or_else(|| Delay::of(self.layout).overdue());
        let now = reason.map(|reason| Problem { file: PROBLEM_FILE.into(), reason, item: None, operation: None });
        let known = state.problems.iter().find(|problem| problem.file == PROBLEM_FILE);
        let is_unsure =
            known.is_some_and(|known| !Delay::is_reason(&known.reason)) && (pulls().count() == 0 || self.is_behind());
        if known == now.as_ref() || now.is_none() && is_unsure {
            return Vec::new();
        }
        known.cloned().map(Event::ProblemCleared).into_iter().chain(now.map(Event::ProblemFound)).collect()
    }

    /// Returns what a person has to set up first.
    pub fn finish(mut self) -> Result<Vec<String>> {
        for (repository, pulled) in &self.repositories {
            if let Err(error) = commit::own_files(repository, self.layout) {
                self.put_off.push(warn("commit", error));
            } else if matches!(pulled, Some(Pulled::Done)) && !halt::is_asked() && sync::push(repository).is_err() {
                // Somebody may have pushed while the jobs ran. A conflict with that is the next cycle's news.
                let pushed = match sync::pull(repository, self.layout, self.lock)? {
                    Pulled::PutOff(cause) | Pulled::Blocked(cause) => Err(anyhow::anyhow!(cause)),
                    Pulled::Done | Pulled::Nowhere => sync::push(repository),
                };
                self.put_off.extend(pushed.err().map(|error| warn("push", error)));
            }
        }
        Delay::of(self.layout).note(self.put_off.first());
        Ok(self.lacks)
    }
}
