//! `repo`: a job works in a clone, and only verified work becomes a branch of the real repository.

use serde_json::json;

use crate::built_in::presets::runs;
use crate::harness::{PAUSE, Root, block, finish, lacks};
use crate::machines::machines;
use crate::mock::Mock;
use crate::peers::{self, lacks_peer};

/// Makes `~/app` with one commit on `main`, a tag, another branch, and an uncommitted edit.
pub const MAKE_APP: &str =
    "git init -q -b main ~/app; cd ~/app; git config user.name me; git config user.email me@localhost
    echo 1 > count; echo build/ > .gitignore; git add -A; git commit -qm one; git tag v1
    git branch private $(git commit-tree -m unpublished HEAD^{tree}); echo mine >> count";

fn with_app(root: Root) -> Root {
    root.policy("| allow | `**` | repo | `~/app` |\n| allow | `**` | secret | `KEY` |\n").shell(MAKE_APP).exits(0);
    root
}

impl Root {
    fn on_app(&self, keys: &str, run: &str, verify: &str) -> &Self {
        let keys = format!(
            "when: manual\nrepo: {{path: ~/app, branch: 'work/${{params.n}}'}}\nparams: {{n: {{default: a}}}}\n{keys}"
        );
        self.intent("a", &keys, &format!("# Count on\n{}{}", block("bash run", run), block("bash verify", verify)))
    }

    #[track_caller]
    fn git(&self, arguments: &str) -> String {
        self.shell(&format!("git -C ~/app {arguments}")).exits(0).stdout.trim().to_owned()
    }

    /// The refs, the working tree, the index and the settings of the real repository.
    fn app(&self) -> String {
        self.git("for-each-ref; cd ~/app; cat count .git/{HEAD,config}; cksum .git/index; ls -A . .git/hooks")
    }
}

#[test]
fn commits_and_what_is_left_uncommitted_become_one_new_branch() {
    if lacks("git") {
        return;
    }
    for machine in machines().take(2) {
        let root = with_app(Root::new().on(machine));
        let before = root.app();
        let run = r#"test "$(cat count) $(git branch --show-current) $(git describe --tags)" = "1 $MDOS_BRANCH v1"
            test -z "$(git status --porcelain; git remote; git log --all --grep unpublished)"
            cp notes/task.md count; git commit -qam two; git branch stray; git tag v2
            mkdir build; echo x > build/x; echo new > 'a b'; echo report > out/report"#;
        let verify = r#"test ! -e build -a -e 'a b' -a -e out/report -a -z "$(git status --porcelain)"
            test "$(git rev-list --count "$MDOS_BASE"..)" = 2; mkdir build; echo junk > count"#;
        root.write("workspace/notes/task.md", "2\n").on_app("inputs: notes/task.md\noutputs: out/report", run, verify);
        root.mdos("run a").exits(0).says("added the branch work/a to").says("(2 commits, 2 files); wrote out/report");

        let operation = root.events("operation.committed")[0]["trace_id"].as_str().unwrap().to_owned();
        assert_eq!(root.git("log --format=%s work/a"), "Count on\ntwo\none");
        assert_eq!(root.git("log -1 '--format=%(trailers:key=Mdos-Operation,valueonly)' work/a"), operation);
        assert_eq!(
            root.git("ls-tree -r --name-only work/a; git -C ~/app show work/a:count"),
            ".gitignore\na b\ncount\n2"
        );
        let tip = root.git("rev-parse work/a");
        assert_eq!(root.app().replace(&format!("{tip} commit\trefs/heads/work/a\n"), ""), before);
        assert_eq!(root.last("operation.committed")["branch"]["commit"], tip);
        root.git("fsck --strict");
        root.mdos("show a branch.patch").exits(0).says("+new");
        root.mdos("explain a").says(&format!("the branch work/a at {tip}"));
        root.is_idle().shell("mdos verify; mdos replay --check; mdos export a --into ~/x; mdos verify ~/x").exits(0);
        crate::printing::check_events(&root);
    }
}

#[test]
fn the_last_commit_of_the_job_gets_the_trailer_and_no_change_makes_no_branch() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    root.on_app("", "true", "false").mdos("run a").exits(0).says("it changed nothing");
    let run = "git switch -qc other; echo 2 > count; git commit -qam two -m 'Mdos-Operation: forged' --author 'Zoë <z@localhost>'";
    root.on_app("", run, "true").mdos("run a").exits(0).says("1 commit");
    let message = root.git("log -1 '--format=%an %B' work/a");
    assert!(message.starts_with("Zoë two\n\nMdos-Operation: ") && !message.contains("forged"), "{message}");
    root.mdos("undo a").exits(2).says("mdos removes no branch");
}

#[test]
fn work_that_fails_adds_no_branch_and_can_be_inspected() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    let before = root.app();
    for (run, verify, state) in [
        ("echo 2 > count", "grep 3 count", "unverified"),
        ("echo 2 > count; false", "true", "failed"),
        ("echo 2 > count; git commit -qa --amend -m other", "true", "do not build on"),
        ("echo 2 > count; git rev-parse HEAD > .git/MERGE_HEAD", "true", "unfinished"),
        ("echo 2 > count; rm -r .git", "true", "removed or replaced"),
        ("git checkout -qb fix; echo 2 > count; git commit -qam two; git checkout -q -", "true", "on the branch `fix`"),
    ] {
        root.on_app("", run, verify).mdos("run a").exits(1).says(state);
        assert_eq!(root.app(), before);
        root.mdos("show a branch.patch").exits(0).says("+2");
        let look = "mdos show a branch.bundle > ~/b; rm -rf ~/look; git clone -q ~/app ~/look; cd ~/look; git pull -q ~/b work/a; cat count";
        assert_eq!(root.shell(look).exits(0).stdout, "2\n");
    }
    // What makes the tests pass must be in the branch.
    root.on_app("", "echo 2 > count; mkdir build; touch build/ok", "test -e build/ok").mdos("run a").exits(1);
    root.on_app("outputs: out/a", "echo 2 | tee count > out/a", "echo 3 > out/a")
        .mdos("run a")
        .exits(1)
        .says("changed `out/a`");
    root.on_app("budget: {files: 1}", "touch x y", "true").mdos("run a").exits(1).says("it changed 2 files");
    assert_eq!(root.app(), before);
}

#[test]
fn nothing_that_the_job_wrote_is_run_or_followed() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    let mark = format!("touch {}", root.path("~/marks/ran").display());
    root.write("~/.gitconfig", format!("[filter \"mine\"]\nclean = {mark}\nsmudge = {mark}\n"));
    let run = format!(
        r#"plant() {{
          mkdir -p .git/hooks; printf '#!/bin/sh\n{mark}\n' > hook; chmod +x hook
          for name in pre-commit post-commit post-checkout reference-transaction post-index-change; do cp hook .git/hooks/$name; done
          for key in core.fsmonitor filter.own.clean diff.external uploadpack.packObjectsHook core.alternateRefsCommand; do
            git config $key '{mark}'
          done
        }}
        printf 'count filter=own\nhook filter=mine\n* -diff\n' > .gitattributes
        git init -q inner; (cd inner; touch f; git add f; git -c user.name=x -c user.email=x@localhost commit -qm f)
        git add inner 2> /dev/null; git commit -qm inner; (cd inner; plant; echo more > f)
        mkdir deep; mkfifo deep/.gitignore; ln -s /etc/passwd link; echo 2 > count; plant"#
    );
    root.write("~/marks/file", "")
        .on_app("needs: {write: [~/marks]}", &run, "git status; git commit -q --allow-empty -m x")
        .mdos("run a")
        .exits(0);
    assert!(!root.has("~/marks/ran"));
    assert_eq!(root.git("show work/a:link"), "/etc/passwd");
    root.mdos("show a branch.patch").says("+2");

    let hidden = root.git("rev-parse private");
    for (run, reason) in [
        (format!("rm -rf .git; ln -s {} .git", root.path("~/app/.git").display()), "removed or replaced"),
        (
            format!(
                "echo {} > .git/objects/info/alternates; echo {hidden} > .git/HEAD",
                root.path("~/app/.git/objects").display()
            ),
            "its clone cannot be used",
        ),
        ("git commit -q --amend -m other".to_owned(), "do not build on"),
    ] {
        root.write("~/marks/file", "")
            .on_app("needs: {write: [~/marks]}", &run, "true")
            .mdos("run a n=b")
            .exits(1)
            .says("unverified")
            .says(reason);
    }
    assert_eq!(root.git("branch --list work/b"), "");
}

#[test]
fn no_job_can_have_mdos_run_a_setting_of_the_real_repository() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    let promisor = format!(
        "[remote \"o\"]\nurl = .\npromisor = true\nuploadpack = touch {}; false\n",
        root.path("~/ran").display()
    );
    root.write("~/app/.git/config", root.read("~/app/.git/config") + &promisor);
    root.on_app("", "echo 2 > count", "true").mdos("run a").exits(0);
    assert!(!root.has("~/ran"));

    root.policy("| allow | `**` | repo | `~/app`, `**` |\n| allow | `**` | write | `~/**` |\n");
    root.on_app("needs: {write: [~/app/.git]}", "true", "true").mdos("run a n=b").exits(1).says("the job's own `repo`");
    root.shell("git clone -q --bare ~/app workspace/app.git").exits(0);
    root.job("b", "when: manual\nrepo: {path: app.git, branch: b}", "touch x")
        .mdos("check")
        .says("bare repository in the workspace");
}

#[test]
fn a_partial_clone_gives_the_job_its_last_commit_and_what_the_user_ignores_is_left_out() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    root.git("commit -qam two; cd; git -C app config uploadpack.allowFilter true; mv app full");
    root.shell("git clone -q --filter=blob:none file://$HOME/full ~/app").exits(0);
    root.write("~/.config/git/ignore", "*.pyc").write("~/app/.git/info/exclude", "*.log\n");
    root.on_app("", "echo 3 > count; touch a.log; git add -A; touch a.pyc", "true")
        .mdos("run a")
        .exits(0)
        .says("1 file)");
    assert_eq!(root.git("rev-list --count work/a"), "3");
}

#[test]
fn a_secret_in_any_commit_keeps_the_branch_out() {
    if lacks("git") {
        return;
    }
    let root = with_app(crate::built_in::online(""));
    let run = r#"echo "$KEY" > count; git commit -qam leak; echo 2 > count"#;
    root.on_app("needs: {secrets: [KEY]}", run, "true")
        .mdos("run a")
        .exits(1)
        .says("its commits hold the secret `KEY`");
    assert_eq!(root.mdos("show a --json").json()["files"], json!([]));
}

#[test]
fn an_existing_branch_is_never_moved() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    root.git("branch work/a; git -C ~/app branch work/b/c");
    let before = root.app();
    root.on_app("", "echo 2 > count", "true");
    root.mdos("run a").exits(1).says("has the branch work/a already");
    root.mdos("run a n=b").exits(1).says("has the branch work/b/c already");
    assert_eq!((root.starts(), root.app()), (String::new(), before));

    // A person makes it while the job runs, and then while its result waits for approval.
    let script = format!("echo 2 > count; MDOS_USER_HOME+=/pause; {PAUSE}");
    let run = root.write("~/pause/file", "").on_app("needs: {write: [~/pause]}", &script, "true").spawn("run a n=c");
    root.wait_for("~/pause/begun").git("branch work/c; touch ~/pause/go");
    finish(run).exits(1).says("unverified").says("has the branch work/c already");
    root.on_app("approval: result\noutputs: out/a", "echo 2 | tee count > out/a", "true");
    root.mdos("run a n=d").says("awaiting_approval");
    root.mdos("explain a").says("add the branch work/d").says("+2");
    root.git("branch work/d");
    root.mdos("approve a").exits(0);
    root.cycle().exits(1).says("the branch work/d was not added");
    assert!(!root.has("workspace/out/a"));
    assert_eq!(root.git("rev-parse work/c work/d"), root.git("rev-parse main main"));
    root.mdos("show a branch.patch").says("+2");
}

#[test]
fn a_branch_in_the_way_of_a_scheduled_run_stays_in_the_status() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    root.git("branch work");
    root.job("a", "schedule: every 1d\nrepo: {path: ~/app, branch: work}", "echo 2 > count");
    root.at("2020-01-01T12:00");
    root.cycle();
    root.is("a", "failed", "has the branch work already");
    root.mdos("run a").exits(1);
    assert!(
        !root.is("a", "failed", "has the branch work already").mdos("status").stdout.contains("run it again later")
    );
}

#[test]
fn a_repository_needs_its_row_and_must_be_the_top_of_one() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    root.on_app("", "echo 2 > count", "true").policy("").mdos("run a").exits(1).says("| repo |");
    root.mdos("allow a --yes").exits(0);
    root.policy("| deny | `**` | read | `~/app/.env` |").mdos("run a").exits(1).says("is denied by");
    root.policy("| allow | `**` | repo | `~` |").write("~/app/sub/x", "").write("workspace/count", "");
    for (keys, reason) in [
        ("repo: {path: ~/app/sub, branch: b}", "is inside a Git repository"),
        ("repo: {path: ~/none, branch: b}", "but does not exist"),
        ("repo: {path: ~/app, branch: b, base: gone}", "has no commit `gone`"),
        ("repo: {path: ~/app, branch: 'a b'}", "cannot have a space"),
        ("repo: {path: ~/app, branch: '${dat}'}", "did you mean `date`?"),
        ("repo: {path: ~/app}", "has no `branch`"),
        ("repo: {path: ~/app, branch: b}\ninputs: count", "is in the repository too"),
        ("repo: {path: ~/app, branch: b}\nedits: count", "both `repo` and `edits`"),
    ] {
        root.job("b", &format!("when: manual\n{keys}"), "true").mdos("run b").says(reason);
    }
    root.job("b", "when: manual\nrepo: {path: ~/app, branch: b, base: private}", "touch x").mdos("run b").exits(0);
    assert_eq!(root.git("log -1 --format=%s b^"), "unpublished");
}

#[test]
fn shallow_bare_and_sha256_repositories_and_worktrees_work() {
    if lacks("git") {
        return;
    }
    for make in [
        "git -C ~/first commit -qam two; git clone -q --depth 1 file://$HOME/first ~/app",
        "git clone -q --bare ~/first ~/app",
        "git -C ~/first worktree add -q ~/app",
        "git init -q --object-format sha256 ~/app; git -C ~/app -c user.name=x -c user.email=x@localhost commit -q --allow-empty -m x",
    ] {
        let root = with_app(Root::new());
        root.shell(&format!("mv ~/app ~/first; {make}")).exits(0);
        root.on_app("", "echo 9 > count; git add -A; git commit -qm nine; touch x", "git fsck").mdos("run a").exits(0);
        assert_eq!(root.git("show work/a:count"), "9", "{make}");
    }
}

#[test]
fn the_verifier_can_use_the_lasting_cache_and_cannot_change_it() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    let run = "mkdir -p ~/.cache; echo run >> ~/.cache/tool; echo evil > ~/.profile; cp ~/.cache/tool count";
    let verify = r#"cmp ~/.cache/tool count; cmp "$MDOS_JOB_HOME/.cache/tool" count; test ! -e ~/.profile
        echo verify >> ~/.cache/tool; if echo verify >> "$MDOS_JOB_HOME/.cache/tool"; then false; fi"#;
    root.on_app("needs: {home: true}", run, verify).shell("mdos run a; mdos run a n=b").exits(0);
    assert_eq!(root.git("show work/b:count"), "run\nrun");
}

#[test]
fn a_branch_waits_for_its_repository_and_for_no_lock_of_its_own() {
    if lacks("git") {
        return;
    }
    let root = with_app(Root::new());
    root.on_app("approval: result", "echo 2 > count", "true")
        .shell("mdos run a; mdos approve a; mv ~/app ~/away")
        .exits(0);
    root.cycle().exits(1).says("the next cycle will try to publish it");
    let commit = root.last("operation.committed")["branch"]["commit"].as_str().unwrap().to_owned();
    root.write("~/away/.git/refs/heads/work/a.lock", format!("{commit}\n")).shell("mv ~/away ~/app").exits(0);
    root.cycle().exits(0).says("added the branch");
    assert_eq!(root.git("rev-parse work/a"), commit);

    root.shell("mdos run a n=b; mdos approve a; touch -d '2 minutes ago' ~/app/.git/refs/heads/work/b.lock").exits(0);
    root.cycle().exits(0).says("added the branch work/b");
    root.shell("mdos run a n=c; mdos approve a; rm -rf ~/app").exits(0);
    root.cycle().exits(1).says("`git init`");
    root.shell("git init -q ~/app").exits(0);
    root.cycle().exits(1).says("was not added");
}

#[test]
fn the_nightly_agent_hands_back_a_branch_only_when_the_tests_pass() {
    if lacks("git") || lacks_peer("agents") {
        return;
    }
    let mock =
        Mock::serve(|heard, turn| runs(heard, &format!("echo {turn} > count; git commit -qam 'Mend it'"), false));
    let root = crate::gateway::with_models(&mock, &peers::tools("agents"));
    root.write("workspace/policies/default.md", crate::harness::HEADER).shell(MAKE_APP).exits(0);
    root.shell("mdos new night --from nightly-agent repo=~/app 'test=grep -qx 2 count' model=claude --allow").exits(0);
    root.mdos("check").exits(0).says("0 warnings");
    root.at("2100-01-01T00:00").exits(0);
    root.at("2100-01-01T02:00").exits(1).says("unverified");
    root.at("2100-01-02T02:00").exits(0).says("added the branch night/2100-01-02");
    assert_eq!(root.git("log --format=%s --branches=night"), "Mend it\none");
    assert_eq!(root.spent("operation.committed"), json!([220, 2, "measured"]));
}
