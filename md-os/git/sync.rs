//! Pulls and pushes. A merge is computed outside the working tree, so a conflict or a crash never leaves one half done.

use std::time::Duration;

use anyhow::{Result, bail};
use mdos_ledger::chain::Untrusted;
use mdos_ledger::text::clip;
use mdos_workspace::layout::Layout;

use super::Repository;
use crate::root::Lock;

/// A pre-push hook may run a whole test suite and print nothing.
const MAX_HOOK_SILENCE: Duration = Duration::from_mins(10);

pub enum Pulled {
    Done,
    /// There is no remote.
    NoRemote,
    /// The pull failed, and the next cycle retries it.
    Postponed(String),
    /// A person has to merge.
    Blocked(String),
}

struct Upstream {
    remote: String,
    /// The branch on the remote.
    branch: String,
    /// The remote-tracking ref of that branch.
    fetched: String,
}

fn upstream(repository: &Repository) -> Option<Upstream> {
    let name = repository.git("symbolic-ref").with(["-q", "--short", "HEAD"]).line().ok()?;
    let setting = |key: String| repository.git("config").with(["--get", &key]).line().ok();
    // Default to `origin` only if it has this branch or no branches at all. Otherwise the branch may be private.
    let may_use_origin = || {
        let known = repository.git("for-each-ref").with(["--count=1", "refs/remotes/origin"]).line();
        known.is_ok_and(|known| known.is_empty()) || exists(repository, &format!("refs/remotes/origin/{name}"))
    };
    let origin = || setting("remote.origin.url".into()).filter(|_| may_use_origin()).map(|_| "origin".to_owned());
    let remote = setting(format!("branch.{name}.remote")).or_else(origin)?;
    let branch = setting(format!("branch.{name}.merge")).unwrap_or(format!("refs/heads/{name}"));
    let fetched = repository.git("rev-parse").with(["--symbolic-full-name", "@{upstream}"]).line();
    let usual = format!("refs/remotes/{remote}/{}", branch.trim_start_matches("refs/heads/"));
    Some(Upstream { fetched: fetched.unwrap_or(usual), remote, branch })
}

fn contains(repository: &Repository, commit: &str, ancestor: &str) -> bool {
    repository.git("merge-base").with(["--is-ancestor", ancestor, commit]).succeeds()
}

fn exists(repository: &Repository, commit: &str) -> bool {
    repository.git("rev-parse").with(["-q", "--verify", commit]).succeeds()
}

/// Fetches and merges. An error means that the remote has ledger entries that cannot be merged.
pub fn pull(repository: &Repository, layout: &Layout, lock: &Lock) -> Result<Pulled> {
    let Some(Upstream { remote, fetched, .. }) = upstream(repository) else { return Ok(Pulled::NoRemote) };
    let reached = repository.git("fetch").with(["--progress", "--no-tags", "--", &remote]).bytes();
    // Merge what an earlier fetch brought, even if the remote is down.
    let merged = match exists(repository, &fetched) && !contains(repository, "HEAD", &fetched) {
        true => merge(repository, &fetched, lock).unwrap_or_else(|error| Pulled::Postponed(format!("{error:#}"))),
        false => Pulled::Done,
    };
    let (Pulled::Postponed(cause) | Pulled::Blocked(cause)) = &merged else {
        return Ok(reached.map_or_else(|error| Pulled::Postponed(format!("{error:#}")), |_| Pulled::Done));
    };
    let head_file = layout.ledger.head_file();
    let theirs = repository.git("diff").with(["--name-only", &format!("HEAD...{fetched}"), "--"]);
    if head_file.starts_with(&repository.top)
        && theirs.with([repository.literal(&head_file)]).line().is_ok_and(|names| !names.is_empty())
    {
        let cause = format!("`{remote}` has entries that are not here, and they cannot be pulled: {cause}");
        let fix = "run `git pull --no-rebase`, and if two clones both wrote, `mdos repair`";
        return Err(Untrusted::new(&head_file, None, cause).with_fix(fix).into());
    }
    Ok(merged)
}

fn merge(repository: &Repository, fetched: &str, lock: &Lock) -> Result<Pulled> {
    let mut target = fetched.to_owned();
    let name = fetched.trim_start_matches("refs/remotes/");
    let blocked =
        |cause: &str| Ok(Pulled::Blocked(format!("{name} cannot be merged: {}; merge it by hand", clip(cause, 500))));
    if exists(repository, "HEAD") && !contains(repository, fetched, "HEAD") {
        let ours = repository.git("rev-parse").with(["HEAD"]).line()?;
        let tried = repository
            .git("merge-tree")
            .with(["--write-tree", "--name-only", "--no-messages", "-z", &ours, fetched])
            .run()?;
        let text = String::from_utf8_lossy(&tried.stdout);
        let words: Vec<_> = text.split_terminator('\0').collect();
        let tree = match (tried.code, &words[..]) {
            (Some(0), [tree, ..]) => tree,
            (Some(1), [_, files @ ..]) => return blocked(&format!("both sides changed {}", files.join(", "))),
            _ => return blocked(&format!("`git merge-tree`, which needs Git 2.38, says: {}", tried.error_line)),
        };
        let message = format!("mdos: merge {name}");
        target = repository
            .git_with_identity("commit-tree")
            // Unlike `git commit`, this command does not read that setting itself.
            .with(repository.flag("commit.gpgSign").filter(|signs| *signs).map(|_| "--gpg-sign"))
            .with([tree, "-p", &ours, "-p", fetched, "-m", &message])
            .line()?;
    }
    // This refuses to write over anything that is not committed, and leaves all else that is staged as it is.
    let mut forward = repository.git_with_identity("merge").with([
        "--quiet",
        "--ff-only",
        "--no-autostash",
        "--no-overwrite-ignore",
        &target,
    ]);
    // Git inherits the jobs lock, so if mdos is killed, the next cycle waits for Git as it would for a job.
    forward.command.stdin(lock.jobs.try_clone()?);
    match forward.run()? {
        output if output.code == Some(0) => Ok(Pulled::Done),
        output if output.error_line.contains("would be overwritten") => {
            blocked("it changes files whose edits here are not committed")
        }
        output => bail!("`git merge` failed: {}", output.error_line),
    }
}

pub fn push(repository: &Repository) -> Result<()> {
    let is_ahead = |upstream: &Upstream| exists(repository, "HEAD") && !contains(repository, &upstream.fetched, "HEAD");
    let Some(Upstream { remote, branch, .. }) = upstream(repository).filter(is_ahead) else { return Ok(()) };
    let hook = repository.git("rev-parse").with(["--git-path", "hooks/pre-push"]).line()?;
    let mut push = repository.git("push");
    if repository.top.join(hook).is_file() {
        push = push.silent_for_up_to(MAX_HOOK_SILENCE);
    }
    push.with(["--progress", "--", &remote, &format!("HEAD:{branch}")]).bytes().map(drop)
}
