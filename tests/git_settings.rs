//! `--commit` and `--sync` in repositories that are set up in less usual ways.

use crate::git::{git, on_laptop, with_remote};
use crate::harness::{Root, lacks, skips_without};
use crate::repair::COMMIT;

#[test]
fn a_merge_is_signed_if_commits_are() {
    let Some(root) = with_remote().filter(|_| !lacks("ssh-keygen")) else { return };
    let settings = "git config gpg.format ssh; git config user.signingkey ~/key; git config commit.gpgsign true";
    root.shell(&format!("ssh-keygen -qt ed25519 -N '' -f ~/key; {settings}")).exits(0);
    on_laptop(&root, &format!("echo two > workspace/other.md; {COMMIT}; git push -q")).exits(0);
    root.shell(&format!("echo three > workspace/note.md; {COMMIT}; mdos run-once --sync")).exits(0);
    let merge = git(&root, "cat-file commit $(git rev-list --merges -1 HEAD)");
    assert!(merge.contains("mdos: merge") && merge.contains("gpgsig"), "{merge}");
}

#[test]
fn maintenance_has_ended_when_the_cycle_does() {
    let Some(root) = with_remote() else { return };
    let two_packs = format!("git repack -q; echo two > workspace/note.md; {COMMIT}; git repack -q");
    root.shell(&format!("{two_packs}; git config gc.autoPackLimit 1; git config maintenance.strategy gc")).exits(0);
    root.write(".git/hooks/pre-auto-gc", "#!/bin/sh\nsleep 1; touch ~/packed\n")
        .shell("chmod +x .git/hooks/*")
        .exits(0);
    root.simple("a").shell("git config maintenance.auto false; mdos run-once --commit").exits(0);
    assert!(!root.has("~/packed"));
    let packs_before = root.snapshot(".git/objects/pack");
    root.simple("b").shell("git config --unset maintenance.auto; mdos run-once --commit > /dev/null 2>&1").exits(0);
    let packs = root.snapshot(".git/objects/pack");
    assert!(root.has("~/packed") && packs_before.keys().all(|old| !old.ends_with(".pack") || !packs.contains_key(old)));
}

#[test]
fn a_vault_whose_repository_git_refuses_is_warned_of() {
    let Some(root) = with_remote() else { return };
    root.shell("git init -q workspace; git -C workspace config core.repositoryformatversion 99").exits(0);
    root.simple("a").mdos("run-once --commit").exits(0).says("the commit of the workspace is postponed");
}

#[test]
fn an_unfinished_cherry_pick_is_seen_in_a_reftable() {
    let root = Root::new();
    if lacks("git") || skips_without("Git 2.45", root.shell("git init -q --ref-format=reftable").code == Some(0)) {
        return;
    }
    root.write("~/.gitconfig", "[user]\nname = test\nemail = test@localhost\n");
    let commits = format!("for n in 1 2 3; do echo $n > file; {COMMIT}; done");
    root.shell(&format!("{commits}; git cherry-pick HEAD~ || true")).exits(0);
    root.simple("a").cycle().exits(1).says("`git cherry-pick` is under way");
    root.shell("git cherry-pick --abort; mdos run-once").exits(0).says("done");
}

#[test]
fn a_push_waits_for_a_silent_hook() {
    let Some(root) = with_remote() else { return };
    root.write(".git/hooks/pre-push", "#!/bin/sh\nsleep 22\n").shell("chmod +x .git/hooks/pre-push").exits(0);
    root.simple("a").mdos("run-once --sync").exits(0);
    assert_eq!(git(&root, "rev-parse HEAD"), git(&root, "-C ../remote rev-parse main"));
}

#[test]
fn an_idle_cycle_starts_no_git_until_a_commit_may_be_missing() {
    let Some(root) = with_remote() else { return };
    root.write("~/bin/git", "#!/bin/sh\necho \"$1\" >> ~/calls; PATH=${PATH#*:} exec git \"$@\"\n");
    let cycle = |flags: &str| {
        let cycle = format!("PATH=~/bin:$PATH mdos run-once --now 2100-01-01T00:00:00Z {flags}");
        root.shell(&format!("chmod +x ~/bin/git; : > ~/calls; sleep 0.1; {cycle}")).exits(0);
        root.read("~/calls")
    };
    let settle = |flags: &str| assert!((0..5).any(|_| cycle(flags).is_empty()));
    root.simple("a");
    [cycle(""), cycle(""), cycle("")].iter().for_each(|calls| assert_eq!(calls, ""));
    assert!(cycle("--commit").contains("commit\n"));
    settle("--commit");
    git(&root, "reset -q --soft HEAD~");
    assert!(cycle("--commit").contains("commit\n"));
    settle("--commit");
}
