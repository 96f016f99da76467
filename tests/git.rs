//! `--commit` and `--sync`, with real repositories.

use crate::harness::{Ran, Root, lacks};
use crate::repair::{COMMIT, sender};

/// Shell, in the laptop's clone.
pub fn on_laptop(root: &Root, script: &str) -> Ran {
    root.shell(&format!("cd ../laptop; export MDOS_RUNNER=laptop; {script}"))
}

/// The root is the server's clone, and has run once.
pub fn with_remote() -> Option<Root> {
    let root = (!lacks("git")).then(Root::in_git)?;
    root.simple("first").write("workspace/note.md", "one\n").shell(COMMIT).exits(0);
    let remote = "git init -q --bare ../remote; git remote add origin ../remote; git push -qu origin main";
    root.shell(&format!("{remote}; mdos run-once --sync; git clone -q ../remote ../laptop")).exits(0);
    Some(root)
}

pub fn git(root: &Root, arguments: &str) -> String {
    root.shell(&format!("git {arguments}")).exits(0).stdout
}

#[test]
fn a_commit_has_only_what_mdos_wrote() {
    let Some(root) = with_remote() else { return };
    root.callable("call", "")
        .write("workspace/a.md", "- [ ] [run:: call]\n")
        .write("workspace/b.md", "- [ ] [run:: call]\n");
    root.job("file", "each: 'in/*'\nmove_to: out/done\nverify: exit-code", "true").drop_file("workspace/in/x", "x");
    root.shell(COMMIT).exits(0);
    root.simple("odd").job("names", "outputs: out/tree/", r#"touch 'out/tree/*' 'out/tree/:(x) "y"' out/tree/-f"#);
    root.write("workspace/out/tree/mine", "").write("draft.md", "draft").write("ledger/notes.txt", "mine");
    root.shell("git add draft.md; echo typed >> workspace/b.md; mdos run-once --commit").exits(0);
    let status = concat!(
        "A  draft.md\n",
        " M workspace/b.md\n",
        "?? ledger/notes.txt\n",
        "?? workspace/intents/names.md\n",
        "?? workspace/intents/odd.md\n",
        "?? workspace/out/tree/mine\n",
    );
    assert_eq!(git(&root, "status --porcelain"), status);
    let message = git(&root, "log -1 --format=%B");
    assert!(message.starts_with("mdos: ") && message.contains("- odd done: wrote out/odd"), "{message}");
    assert!(message.contains(&format!("Ledger-Head: {}", root.read("ledger/HEAD"))), "{message}");
    let head = git(&root, "rev-parse HEAD");
    let idle = root.mdos("run-once --commit").exits(0);
    assert_eq!((git(&root, "rev-parse HEAD"), idle.stdout + &idle.stderr), (head, String::new()));
    root.shell("git clone -q . ../copy; mdos -C ../copy verify; mdos -C ../copy replay --check").exits(0);
}

#[test]
fn a_commit_that_is_put_off_is_caught_up_with() {
    let Some(root) = with_remote() else { return };
    for (obstacle, path) in [("touch", ".git/index.lock"), ("install /bin/false", ".git/hooks/pre-commit")] {
        root.shell(&format!("{obstacle} {path}; mdos run first; mdos run-once --commit"))
            .exits(0)
            .says("the commit is postponed");
        root.remove(path).mdos("run-once --commit").exits(0);
        assert_eq!(git(&root, "status --porcelain"), "");
        assert_eq!(git(&root, "log -1 --format=%s"), "mdos: first done\n");
    }
}

#[test]
fn nothing_starts_during_a_rebase_or_a_merge() {
    for command in ["rebase", "merge", "cherry-pick"] {
        let Some(root) = with_remote() else { return };
        let diverge = format!(
            "git checkout -qb side; echo a > workspace/note.md; {COMMIT}; git checkout -q main; echo b > workspace/note.md; {COMMIT}"
        );
        root.shell(&format!("{diverge}; ! git {command} side")).exits(0);
        root.simple("a").cycle().exits(1).says(&format!("git {command} --abort"));
        root.shell(&format!("test ! -e workspace/out/a; git {command} --abort; mdos run-once")).exits(0).says("done");
    }
}

#[test]
fn a_checkout_of_the_commit_before_runs_nothing_again() {
    let Some(root) = with_remote() else { return };
    sender(&root, "a", "").shell(&format!("{COMMIT}; mdos run-once --commit; git checkout -q HEAD~")).exits(0);
    root.cycle().exits(3).says("newer ledger");
    git(&root, "checkout -q main");
    assert_eq!(root.is_idle().read("~/a"), "x\n");
}

#[test]
fn an_item_typed_and_approved_on_the_laptop_runs_once_on_the_server() {
    let Some(root) = with_remote() else { return };
    root.callable("send", "approval: required").shell(&format!("{COMMIT}; mdos run-once --sync")).exits(0);
    let typed = format!("git pull -q; echo '- [ ] Send [run:: send]' >> workspace/note.md; {COMMIT}; git push -q");
    on_laptop(&root, &typed).exits(0);
    on_laptop(&root, "mdos run-once").exits(3).says("runner");
    root.mdos("run-once --sync").exits(0).says("awaiting_approval");
    on_laptop(
        &root,
        "git pull -q; mdos approve workspace/note.md:2; cp -r ledger/inbox ~/inbox; ! mdos run-once --sync",
    )
    .exits(0);
    root.mdos("run-once --sync").exits(0).says("done");
    let again = format!(
        "git pull -q; mdos verify; mdos replay --check; grep -F '[x]' workspace/note.md; cp -r ~/inbox ledger; {COMMIT}; git push -q"
    );
    on_laptop(&root, &again).exits(0);
    root.shell("mdos run-once --sync; mdos run-once --sync").exits(0);
    assert_eq!(
        (root.is_idle().read("~/send").lines().count(), git(&root, "status -sb")),
        (1, "## main...origin/main\n".into())
    );
}

#[test]
fn a_remote_that_is_down_stops_no_local_work() {
    let Some(root) = with_remote() else { return };
    on_laptop(&root, &format!("echo two >> workspace/note.md; {COMMIT}; git push -q; mv ../remote ../away")).exits(0);
    root.simple("a").mdos("run-once --sync").exits(0).says("done").says("the sync is postponed");
    root.shell("mv ../away ../remote; mdos run-once --sync").exits(0);
    on_laptop(&root, "git pull -q; cat workspace/out/a; mdos verify").exits(0);
    assert_eq!(root.read("workspace/note.md"), "one\ntwo\n");
}

#[test]
fn a_conflict_is_backed_out_and_raises_attention_once() {
    for here in [COMMIT, "true"] {
        let Some(root) = with_remote() else { return };
        sender(&root, "alarm", "when: attention").shell(&format!("{COMMIT}; mdos run-once --sync")).exits(0);
        on_laptop(&root, &format!("git pull -q; echo theirs > workspace/note.md; {COMMIT}; git push -q")).exits(0);
        root.write("workspace/note.md", "mine\n").shell(here).exits(0);
        root.simple("a").mdos("run-once --sync").exits(1).says("cannot be merged").says("wrote out/a");
        root.mdos("run-once --sync").exits(0);
        assert!(
            root.read("workspace/note.md") == "mine\n" && !root.has(".git/MERGE_HEAD") && root.read("~/alarm") == "x\n"
        );
        root.mdos("status --check").exits(1).says("merge it by hand");
        root.shell(&format!("{COMMIT}; git pull -q --no-rebase -X ours; mdos run-once --sync; mdos status --check"))
            .exits(0);
        on_laptop(&root, "git pull -q; grep mine workspace/note.md").exits(0);
    }
}

#[test]
fn two_clones_that_both_wrote_become_one_again() {
    let Some(root) = with_remote() else { return };
    sender(&root, "both", "").shell(&format!("{COMMIT}; git push -q; mdos run-once --commit")).exits(0);
    on_laptop(&root, "git pull -q").exits(0);
    let theirs = root.read("workspace/intents/both.md").replace("both", "theirs");
    root.write("../laptop/workspace/intents/theirs.md", theirs);
    on_laptop(&root, &format!("{COMMIT}; mdos run-once --take-over --sync")).exits(0);
    root.mdos("run-once --sync").exits(3).says("git pull --no-rebase");
    root.shell("! git pull -q --no-rebase; mdos run-once").exits(3).says("two clones both wrote");
    let repaired = root.mdos("repair").exits(0).says("git add ledger reports").stdout;
    assert!(repaired.contains("ran twice  both") && repaired.contains("held  theirs"), "{repaired}");
    root.shell("git add ledger reports; git commit -q --no-edit; mdos run-once --sync; mdos verify").exits(0);
    assert_eq!(root.is("theirs", "awaiting_approval", "set aside").read("~/theirs"), "x\n");
    on_laptop(&root, "git pull -q; mdos status").exits(3);
    on_laptop(&root, "mdos repair; mdos status; mdos replay --check; test -z \"$(git status --porcelain)\"").exits(0);
}

#[test]
fn without_a_repository_or_a_remote_the_jobs_still_run() {
    if lacks("git") {
        return;
    }
    let root = Root::new();
    root.simple("a").mdos("run-once --commit").exits(1).says("done").says("Git repository");
    // Git would otherwise guess a name, on a machine that has a mail domain.
    root.shell("git init -q; git config user.useConfigOnly true; mdos run-once --sync").exits(1).says("no remote");
    assert_eq!(git(&root, "log '--format=%an %s'"), "mdos mdos: a done\n");
}

#[test]
fn settings_that_a_pull_brings_count_at_once() {
    let Some(root) = with_remote() else { return };
    root.callable("call", "").shell(&format!("{COMMIT}; mdos run-once --sync")).exits(0);
    let typed = "echo 'ignore: [t.md]' >> mdos.yaml; echo '- [ ] [run:: call]' > workspace/t.md";
    on_laptop(&root, &format!("git pull -q; {typed}; {COMMIT}; git push -q")).exits(0);
    root.mdos("run-once --sync").exits(0);
    assert!(root.has("workspace/t.md") && !root.has("~/call"));
}

#[test]
fn nobody_takes_over_without_the_remote_and_no_private_branch_is_pushed() {
    let Some(root) = with_remote() else { return };
    root.shell("git checkout -qb draft; mdos run-once --sync").exits(1).says("git push -u");
    assert!(!git(&root, "ls-remote origin").contains("draft"));
    on_laptop(&root, "mv ../remote ../away; mdos run-once --sync --take-over").exits(3).says("once a pull");
}

#[test]
fn a_sync_that_is_put_off_for_a_day_needs_a_person() {
    let Some(root) = with_remote() else { return };
    root.shell("mv ../remote ../away; mdos run-once --sync; touch -d '2 days ago' .mdos/put-off").exits(0);
    root.mdos("run-once --sync").exits(1).says("more than a day");
    root.shell("mv ../away ../remote; mdos run-once --sync; mdos run-once --sync; mdos status --check").exits(0);
}

#[test]
fn neither_an_undone_draft_nor_changed_line_endings_make_a_commit() {
    let Some(root) = with_remote() else { return };
    root.write("workspace/out/a", "my draft")
        .simple("a")
        .shell("mdos run-once; mdos undo a; mdos run-once --commit")
        .exits(0);
    assert!(git(&root, "status --porcelain").contains("?? workspace/out/a"));
    root.write(".gitattributes", "* text=auto\n/ledger/** -text\n").shell(COMMIT).exits(0);
    let idle = root.shell("git clone -qc core.autocrlf=true . ../copy; mdos -C ../copy run-once --commit").exits(0);
    assert_eq!(idle.stdout + &idle.stderr, "");
}

#[test]
fn approve_with_sync_makes_the_whole_round_trip() {
    let Some(root) = with_remote() else { return };
    root.job("send", "approval: required\noutputs: out/send", "echo > out/send").shell(COMMIT).exits(0);
    root.mdos("run-once --sync").exits(0);
    on_laptop(&root, "mv ../remote ../away; mdos approve send --sync").exits(1).says("nothing was decided");
    on_laptop(&root, "mv ../away ../remote; echo mine >> workspace/note.md; mdos approve send --sync")
        .exits(0)
        .says("is pushed");
    assert_eq!(on_laptop(&root, "git status --porcelain").stdout, " M workspace/note.md\n");
    root.mdos("run-once --sync").exits(0).says("wrote out/send");
}
