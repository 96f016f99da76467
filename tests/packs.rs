//! `objects: packed`: packs, large objects, and the migration from loose ones.

use mdos_ledger::Digest;

use crate::git::{git, on_laptop, with_remote};
use crate::harness::{Root, lacks};
use crate::repair::COMMIT;

const PACKED: &str = "timezone: UTC\nobjects: packed\n";
const LATER: &str = "gc --now 2100-01-01T00:00:00Z";
/// Each run makes other bytes.
const VERSIONS: &str = "when: manual\nparams: {v: string}\noutputs: out/a";

fn packed() -> Root {
    let root = Root::new();
    root.write("mdos.yaml", PACKED);
    root
}

fn packs(root: &Root) -> Vec<String> {
    root.snapshot("ledger/objects/packs").into_keys().map(|name| format!("ledger/objects/packs/{name}")).collect()
}

fn loose(root: &Root) -> Vec<String> {
    root.snapshot("ledger/objects").into_keys().filter(|name| name.find('/') == Some(2)).collect()
}

fn change_pack(root: &Root, pack: &str, change: impl Fn(String) -> String) {
    root.write(pack, change(root.read(pack)));
}

fn large_job(root: &Root) {
    root.job("a", VERSIONS, "yes $MDOS_PARAM_V | head -c 2000000 > out/a");
}

fn large(version: &str) -> String {
    format!("{version}\n").repeat(1_000_000)
}

#[test]
fn a_new_root_packs_its_objects_and_each_command_finds_them() {
    let root = Root::absent();
    root.mdos("init . --run").exits(0);
    root.policy("").write("workspace/out/a", "by hand\n").job("a", VERSIONS, "echo v$MDOS_PARAM_V > out/a");
    let by_hand = Digest::of("by hand\n");
    root.mdos("run a v=1").exits(0).says(&format!("kept as the object that `mdos show {by_hand}` prints"));
    assert_eq!(root.mdos("show a --json").exits(0).json()["replaced"][0]["sha256"], by_hand.to_string());
    root.shell("mdos run a v=2; mdos run a v=2; mdos run a v=3").exits(0);
    assert_eq!((packs(&root).len(), loose(&root).len()), (1, 0));
    assert_eq!(root.read(&packs(&root)[0]).matches("\nv2\n").count(), 1);

    for name in [by_hand.to_string(), by_hand.short(), format!("sha256:{by_hand}")] {
        assert_eq!(root.mdos(&format!("show {name}")).exits(0).stdout, "by hand\n");
    }
    let shown = root.mdos(&format!("show {by_hand} --json")).exits(0).json();
    assert_eq!((&shown["text"], &shown["bytes"]), (&"by hand\n".into(), &8.into()));
    root.mdos(&format!("show {}", Digest::of("other"))).exits(1).says("is not in `ledger/objects/`");
    assert_eq!(root.mdos("show a out/a").exits(0).stdout, "v3\n");
    root.shell("mdos export a --into ~/bundle; mdos verify ~/bundle; mdos explain a").exits(0);
    root.remove("workspace/out/a").shell("mdos replay --restore; grep v3 workspace/out/a").exits(0);
    root.shell("mdos undo a; grep v2 workspace/out/a; mdos verify; mdos replay --check").exits(0);
}

#[test]
fn an_artifact_that_is_too_large_to_keep_is_shown_from_the_workspace() {
    let root = packed();
    root.job("a", "outputs: out/a", "head -c 17000000 /dev/zero > out/a").cycle().exits(0);
    let show = format!("show {}", Digest::of(vec![0; 17_000_000]));
    assert_eq!(root.mdos(&show).exits(0).stdout.len(), 17_000_000);
    root.write("workspace/out/a", "").mdos(&show).exits(1).says("is not in `ledger/objects/`");
    root.mdos("show 0123456789").exits(2).says("may have been cleaned up");
}

#[test]
fn a_rerun_takes_an_earlier_input_from_a_pack() {
    let root = packed();
    root.job("a", VERSIONS, "echo v$MDOS_PARAM_V > out/a");
    root.job("b", "when: manual\ninputs: [out/a]\noutputs: out/b", "cp out/a out/b");
    root.shell("mdos run a v=1; mdos run b; mdos run a v=2").exits(0);
    root.mdos("replay --rerun b").exits(0).says("it gave the same bytes");
}

#[test]
fn packs_roll_over_and_only_grow_at_their_end() {
    let root = packed();
    root.job("a", VERSIONS, "yes $MDOS_PARAM_V | head -c 200000 > out/a");
    for version in 1..=8 {
        let before = root.snapshot("ledger/objects/packs");
        root.mdos(&format!("run a v={version}")).exits(0);
        let after = root.snapshot("ledger/objects/packs");
        assert!(before.iter().all(|(name, bytes)| after[name].starts_with(bytes)));
    }
    assert_eq!(packs(&root).len(), 3);
    let first = "1\n".repeat(100_000);
    for _ in ["with the cache", "without"] {
        assert!(root.mdos(&format!("show {}", Digest::of(&first))).exits(0).stdout == first);
        root.shell("rm -rf .mdos/cache").exits(0);
    }
    // An object in an older pack is not stored again.
    let before = root.snapshot("ledger/objects/packs");
    root.mdos("run a v=1").exits(0);
    assert!(root.snapshot("ledger/objects/packs") == before);
}

#[test]
fn turning_it_on_migrates_and_turning_it_off_loses_nothing() {
    let root = Root::new();
    large_job(&root);
    root.write("workspace/out/a", "by hand\n")
        .simple("b")
        .shell("mdos run-once; mdos run a v=1; mdos run a v=2")
        .exits(0);
    let objects = root.mdos("verify --json").exits(0).json()["objects"].clone();
    let by_hand = format!("ledger/objects/{0:.2}/{0}", Digest::of("by hand\n").to_string());
    assert!(root.has(&by_hand) && packs(&root).is_empty());

    let reports = root.snapshot("reports");
    assert_eq!(root.write("mdos.yaml", PACKED).cycle().exits(0).stdout, "");
    assert_eq!((loose(&root).len(), root.snapshot("ledger/objects/large").len()), (0, 3));
    assert_eq!(root.is_idle().mdos("verify --json").exits(0).json()["objects"], objects);
    assert_eq!(root.mdos(&format!("show {by_hand}")).exits(0).stdout, "by hand\n");
    root.remove("reports").mdos("replay").exits(0);
    assert!(root.snapshot("reports") == reports);

    root.write("mdos.yaml", "timezone: UTC\n").simple("c").shell("mdos run-once; mdos undo a; mdos verify").exits(0);
    assert!(!loose(&root).is_empty() && root.read("workspace/out/a") == large("1"));
}

#[test]
fn a_damaged_loose_object_is_not_migrated_out_of_sight() {
    let root = Root::new();
    root.simple("a").cycle().exits(0);
    let object = format!("ledger/objects/{0:.2}/{0}", Digest::of("a\n").to_string());
    root.write(&object, "rot\n").write("mdos.yaml", PACKED).cycle().exits(0);
    root.mdos("verify").exits(3).says(&object);
    root.shell("mdos repair; mdos verify").exits(0);
    assert!(root.keeps("rot\n") && root.keeps("a\n") && loose(&root).is_empty());
}

#[test]
fn damage_in_a_pack_is_found_hides_no_other_object_and_is_repaired() {
    if lacks("git") {
        return;
    }
    let root = Root::in_git();
    root.write("mdos.yaml", PACKED).job("a", VERSIONS, "echo v$MDOS_PARAM_V > out/a");
    root.shell("mdos run a v=1; mdos run a v=2; mdos run-once --commit; mdos run a v=3; mdos run a v=4").exits(0);
    let pack = &packs(&root)[0];
    change_pack(&root, pack, |text| {
        text.replace("\nv1\n", "\nv!\n").replace("\nv3\n", "\nv\n").replace("\nv4\n", "\nv?\n")
    });
    let refusal = root.mdos("verify").exits(3).says(pack).says("3 objects are so");
    refusal.says(&format!("{} does not match its hash", Digest::of("v1\n")));
    assert!(root.keeps("v2\n"));

    // Git has the first, the workspace has the last, and the third is lost.
    let repair = root.mdos("repair --json").exits(0).json();
    assert_eq!(repair["found_objects"], 2);
    assert_eq!(repair["repaired"]["lost_objects"], serde_json::json!([Digest::of("v3\n")]));
    root.shell("mdos verify; mdos run a v=5; mdos verify").exits(0);
    assert!(root.keeps("v1\n") && root.read(pack).contains("\nv!\n"));
}

#[test]
fn a_torn_record_or_a_stray_file_stops_nothing() {
    let root = packed();
    root.simple("a").cycle().exits(0);
    change_pack(&root, &packs(&root)[0], |text| format!("{text}\0object {} 900\nhal", Digest::of("b\n")));
    root.mdos("verify").exits(0);
    root.simple("b").shell("mdos run-once; mdos verify").exits(0);
    assert_eq!(packs(&root).len(), 1);

    // A link from a remote must not lead a write out of the ledger.
    let next = packs(&root)[0].replace("00000001", "00000002");
    root.write("~/mine", "mine").link(&next, "~/mine").simple("c").shell("mdos run-once; mdos verify").exits(0);
    assert!(root.read("~/mine") == "mine" && root.keeps("c\n"));
}

#[test]
fn a_small_object_cannot_be_passed_off_as_a_large_one() {
    let root = packed();
    root.simple("a").cycle().exits(0);
    let digest = Digest::of("a\n");
    change_pack(&root, &packs(&root)[0], |text| {
        text.replace(&format!("object {digest} 2\na\n\n"), &format!("large {digest} 9000000\n"))
    });
    root.mdos("verify").exits(3).says(&format!("{digest} is missing"));
}

#[test]
fn large_artifacts_stay_out_of_git_and_a_clone_says_so() {
    let Some(root) = with_remote() else { return };
    large_job(&root);
    root.write(".gitignore", root.read(".gitignore") + "*.pack\n").write("mdos.yaml", PACKED).shell(COMMIT).exits(0);
    root.shell("mdos run a v=1; mdos run a v=2; mdos run-once --sync").exits(0);
    let sizes = git(&root, "cat-file --batch-all-objects --batch-check='%(objectsize)'");
    assert!(sizes.lines().all(|size| size.parse::<u64>().unwrap() < 1 << 20));
    assert_eq!(git(&root, "status --porcelain"), "?? workspace/out/a\n");
    assert_eq!(git(&root, "ls-files ledger/objects").lines().collect::<Vec<_>>(), packs(&root));
    assert_eq!(root.mdos("verify --json").exits(0).json()["lacking"], serde_json::json!([]));

    on_laptop(&root, "git pull -q; mdos verify; mdos replay --check").exits(0).says("lacks 2 large objects");
    on_laptop(&root, &format!("mdos show {}", Digest::of(large("2")))).exits(1).says("is large, so it is not in Git");
    on_laptop(&root, "mdos replay --restore").exits(1).says("copy `ledger/objects/large/`");
    on_laptop(&root, "mdos repair").exits(0).says("nothing to repair");
    on_laptop(&root, "mdos show first out/first").exits(0).says("first");

    root.shell("mdos undo a; mdos verify").exits(0);
    assert!(root.read("workspace/out/a") == large("1"));
    root.write(&format!("ledger/objects/large/{}", Digest::of(large("1"))), "rot").mdos("verify").exits(3);
    root.shell("mdos repair; mdos verify").exits(0);
    root.remove("ledger/objects/large").mdos("verify").exits(3).says("is missing");
    root.shell("mdos repair; mdos verify").exits(0).says("found again in Git or the workspace: 1 object");
    assert!(root.keeps(large("1")) && loose(&root).is_empty());
}

#[test]
fn an_artifact_that_becomes_large_is_taken_out_of_git() {
    let Some(root) = with_remote() else { return };
    root.write("mdos.yaml", PACKED)
        .job("a", VERSIONS, "head -c $MDOS_PARAM_V /dev/zero > out/a")
        .shell(COMMIT)
        .exits(0);
    root.write("staged", "mine").shell("git add staged; mdos run a v=100; mdos run-once --sync").exits(0);
    on_laptop(&root, "git pull -q; test -e workspace/out/a").exits(0);
    root.shell("mdos run a v=2000000; mdos run-once --sync").exits(0);
    assert_eq!(git(&root, "status --porcelain"), "A  staged\n?? workspace/out/a\n");
    on_laptop(&root, "git pull -q; test ! -e workspace/out/a; test ! -e staged").exits(0);
    root.shell("mdos run a v=200; mdos run-once --sync").exits(0);
    assert_eq!(git(&root, "status --porcelain"), "A  staged\n");
}

#[test]
fn objects_that_a_person_keeps_out_of_git_stay_out_and_so_does_their_edit() {
    if lacks("git") {
        return;
    }
    let root = Root::in_git();
    root.write(".gitignore", root.read(".gitignore") + "/ledger/objects/\n").write("mdos.yaml", PACKED);
    root.job("a", VERSIONS, "echo v$MDOS_PARAM_V > out/a").shell("mdos run a v=1; mdos run-once --commit").exits(0);
    root.shell("echo mine >> workspace/out/a; mdos run a v=2; mdos undo a; mdos run-once --commit").exits(0);
    assert_eq!(root.read("workspace/out/a"), "v1\nmine\n");
    assert_eq!([git(&root, "ls-files ledger/objects"), git(&root, "show HEAD:workspace/out/a")], ["", "v1\n"]);
}

#[test]
fn a_migration_packs_the_oldest_objects_first() {
    let root = Root::new();
    root.job("a", VERSIONS, "echo v$MDOS_PARAM_V > out/a")
        .shell("for v in $(seq 20); do mdos run a v=$v; done")
        .exits(0);
    root.write("mdos.yaml", PACKED).cycle().exits(0);
    let pack = root.read(&packs(&root)[0]);
    assert!((1..20).map(|version| pack.find(&format!("\nv{version}\n")).unwrap()).is_sorted());
}

#[test]
fn what_a_failed_gc_has_left_goes_with_the_next() {
    let root = packed();
    root.job("a", VERSIONS, "echo v$MDOS_PARAM_V > out/a").shell("for v in 1 2 3 4; do mdos run a v=$v; done").exits(0);
    let obstacle = format!("{}.tmp", packs(&root)[0]);
    root.write(&format!("{obstacle}/file"), "");
    for _ in 0..2 {
        root.mdos(LATER).exits(1);
    }
    root.remove(&obstacle).mdos(LATER).exits(0).says("2 objects");
    assert!(!root.keeps("v1\n"));
    root.mdos(LATER).exits(0).says("0 objects");
}

#[test]
fn two_runners_never_append_to_the_same_pack() {
    let Some(root) = with_remote() else { return };
    root.write("mdos.yaml", PACKED).shell(&format!("{COMMIT}; mdos run-once --sync")).exits(0);
    root.job("a", VERSIONS, "echo v$MDOS_PARAM_V > out/a").shell(&format!("{COMMIT}; mdos run-once --sync")).exits(0);
    on_laptop(&root, "git pull -q; mdos run-once --take-over; mdos run a v=laptop; mdos run-once --sync").exits(0);
    root.shell("mdos run a v=server; mdos run-once --commit; git pull --no-rebase").exits(1);
    assert_eq!(git(&root, "diff --name-only --diff-filter=U -- ledger/objects"), "");
    root.shell("mdos repair; mdos verify").exits(0);
    assert!(root.keeps("vlaptop\n") && root.keeps("vserver\n"));
}

#[test]
fn gc_takes_objects_out_of_packs_and_removes_large_ones() {
    let root = packed();
    root.write("workspace/out/a", "by hand\n");
    root.job("a", VERSIONS, "case $MDOS_PARAM_V in 1) yes 1 | head -c 2000000;; *) echo v$MDOS_PARAM_V;; esac > out/a");
    root.shell("for v in 1 2 3 4 5; do MDOS_PACK_BYTES=50 mdos run a v=$v; done").exits(0);
    let count = packs(&root).len();
    assert_eq!(root.mdos(&format!("{LATER} --json")).exits(0).json()["bytes"], 2_000_006);
    let kept = |text| root.keeps(text);
    assert_eq!(["by hand\n", "v2\n", "v3\n", "v4\n", "v5\n"].map(kept), [true, false, false, true, true]);
    assert!(!root.keeps(large("1")) && packs(&root).len() < count);
    root.is_idle().shell("mdos verify; mdos undo a; grep v4 workspace/out/a; mdos run a v=2; mdos verify").exits(0);
}
