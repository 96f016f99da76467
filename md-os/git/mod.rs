//! All that mdos does with Git: it keeps out of a rebase, commits its own files, syncs, finds lost entries, and reads
//! a revision.

mod authorship;
mod commit;
mod delay;
mod history;
mod maintenance;
mod repository;
mod revision;
mod sync;
mod unfinished;
mod untrack;

use std::path::PathBuf;

use anyhow::Result;
use mdos_ledger::chain::Ledger;
use mdos_ledger::event::{Event, Problem};
use mdos_ledger::state::State;
use mdos_ledger::{Code, Reason};

use delay::Delay;
pub use history::History;
use repository::Repository;
pub use revision::Revision;
use sync::Pulled;
pub use unfinished::{check_no_rebase, check_nothing_unfinished, unfinished};

use crate::root::{Lock, Root, shutdown};

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Commit,
    Sync,
}

/// The Git work of one cycle. A transient failure is only a warning, since no job is at fault.
pub struct GitSession<'a> {
    root: &'a Root,
    lock: &'a Lock,
    /// The root's repository, and the workspace's if that is separate, each with the result of its pull.
    repositories: Vec<(Repository, Option<Pulled>)>,
    /// Setup that is missing, such as a repository or a remote, as messages for the user.
    lacks: Vec<String>,
    put_off: Vec<String>,
}

/// What a cycle's Git work has left undone.
#[derive(Default)]
pub struct Unfinished {
    /// Setup that is missing, as messages for the user.
    pub lacks: Vec<String>,
    /// Whether the next cycle must try something again.
    pub is_put_off: bool,
}

fn warn(root: &Root, what: &str, cause: impl std::fmt::Display) -> String {
    let warning = format!("the {what} is postponed to a later cycle: {cause:#}");
    root.warn(&warning);
    warning
}

impl<'a> GitSession<'a> {
    pub fn begin(root: &'a Root, lock: &'a Lock, sharing: Sharing) -> Result<Self> {
        let layout = &root.layout;
        let mut session = Self { root, lock, repositories: Vec::new(), lacks: Vec::new(), put_off: Vec::new() };
        let own = Repository::around(&layout.root).map_err(|error| session.lacks.push(format!("{error:#}"))).ok();
        let vault = Repository::around_if_any(&layout.workspace).unwrap_or_else(|error| {
            // If the root's repository fails too, it may be the same one, and is reported already.
            let cause = || format!("Git cannot use its repository: {}", error.root_cause());
            let is_news = own.is_some() && layout.workspace.is_dir();
            session.put_off.extend(is_news.then(|| warn(root, "commit of the workspace", cause())));
            None
        });
        let vault = vault.filter(|vault| own.as_ref() != Some(vault));
        check_nothing_unfinished(layout)?;
        for repository in own.into_iter().chain(vault) {
            let pulled = (sharing == Sharing::Sync).then(|| session.pull(&repository)).transpose()?;
            session.repositories.push((repository, pulled));
        }
        Ok(session)
    }

    fn pull(&mut self, repository: &Repository) -> Result<Pulled> {
        // Commit leftovers of a crash or of a cycle without `--commit`, which would block a merge. `finish` reports
        // errors.
        let _ = commit::own_files(repository, &self.root.layout, &self.root.layout.ledger);
        let pulled = sync::pull(repository, &self.root.layout, self.lock)?;
        match &pulled {
            Pulled::NoRemote if self.root.layout.root.starts_with(&repository.top) => {
                self.lacks.push("this branch has no remote to sync with; give it one with `git push -u`".into())
            }
            Pulled::Postponed(cause) => self.put_off.push(warn(self.root, "sync", cause)),
            _ => {}
        }
        Ok(pulled)
    }

    /// Whether a pull was asked for, and did not bring all that the remote has.
    pub fn is_behind(&self) -> bool {
        self.repositories.iter().any(|(_, pulled)| matches!(pulled, Some(Pulled::Postponed(_) | Pulled::Blocked(_))))
    }

    /// The events that record or clear a problem for a sync that is blocked or long postponed.
    pub fn problem_events(&self, state: &State) -> Vec<Event> {
        let pulls = || self.repositories.iter().filter_map(|(_, pulled)| pulled.as_ref());
        let blocked =
            pulls().find_map(|pulled| if let Pulled::Blocked(why) = pulled { Some(why.clone()) } else { None });
        let overdue = || Some(Reason::new(Code::SyncDelayed, Delay::of(&self.root.layout).overdue()?));
        let reason = blocked.map(|why| Reason::new(Code::SyncBlocked, why)).or_else(overdue);
        let now = reason.map(|Reason { code, text }| Problem {
            file: Problem::GIT.into(),
            reason: text,
            code,
            item: None,
            operation: None,
        });
        let known = state.problems.iter().find(|problem| problem.file == Problem::GIT);
        let is_unsure =
            known.is_some_and(|known| known.code == Code::SyncBlocked) && (pulls().count() == 0 || self.is_behind());
        if known == now.as_ref() || now.is_none() && is_unsure {
            return Vec::new();
        }
        known.cloned().map(Event::ProblemCleared).into_iter().chain(now.map(Event::ProblemFound)).collect()
    }

    /// The files by which a later cycle can tell that it should look for something to commit.
    pub fn state_files(&self) -> Result<Vec<PathBuf>> {
        let of_each: Result<Vec<_>> =
            self.repositories.iter().map(|(repository, _)| repository.state_files()).collect();
        Ok([of_each?.concat(), vec![self.root.layout.workspace.join(".git/HEAD")]].concat())
    }

    /// Commits, and pushes if syncing. `ledger` is the root's, perhaps known to be verified.
    pub fn finish(mut self, ledger: &Ledger) -> Result<Unfinished> {
        self.commit_and_push(ledger)?;
        Ok(Unfinished { is_put_off: !self.put_off.is_empty(), lacks: self.lacks })
    }

    /// Like [`Self::finish`], for a person who waits. The messages also cover all that was put off or blocked.
    pub fn finish_now(mut self) -> Result<Vec<String>> {
        self.commit_and_push(&self.root.layout.ledger)?;
        let pulls = self.repositories.into_iter().filter_map(|(_, pulled)| pulled);
        let blocked = pulls.filter_map(|pulled| if let Pulled::Blocked(why) = pulled { Some(why) } else { None });
        Ok(self.lacks.into_iter().chain(self.put_off).chain(blocked).collect())
    }

    fn commit_and_push(&mut self, ledger: &Ledger) -> Result<()> {
        for (repository, pulled) in &self.repositories {
            let committed = commit::own_files(repository, &self.root.layout, ledger);
            let has_new_objects = matches!(committed, Ok(true));
            if let Err(error) = committed {
                self.put_off.push(warn(self.root, "commit", error));
            } else if matches!(pulled, Some(Pulled::Done))
                && !shutdown::is_requested()
                && sync::push(repository).is_err()
            {
                // Somebody may have pushed while the jobs ran, so pull and retry. The next cycle records any conflict.
                let pushed = match sync::pull(repository, &self.root.layout, self.lock)? {
                    Pulled::Postponed(cause) | Pulled::Blocked(cause) => Err(anyhow::anyhow!(cause)),
                    Pulled::Done | Pulled::NoRemote => sync::push(repository),
                };
                self.put_off.extend(pushed.err().map(|error| warn(self.root, "push", error)));
            }
            if has_new_objects
                && !shutdown::is_requested()
                && let Err(error) = maintenance::run_if_due(repository)
            {
                warn(self.root, "maintenance of the repository", error);
            }
        }
        Delay::of(&self.root.layout).note(self.put_off.first());
        Ok(())
    }
}
