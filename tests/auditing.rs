//! Checkpoints and bundles: what someone with only the public key can check.

use crate::harness::{Root, lacks};
use crate::ledger::{JOURNAL, resealed};

fn signed() -> Option<Root> {
    let root = (!lacks("ssh-keygen")).then(Root::new)?;
    root.shell(
        "for k in key other; do ssh-keygen -q -t ed25519 -N '' -f ~/$k; done; echo 'signing_key: ~/key' >> mdos.yaml",
    )
    .exits(0);
    root.simple("a").cycle().exits(0);
    Some(root)
}

/// Changes the journal as someone would who can write all of it.
fn rewrite(root: &Root) {
    let mut prev = "0".repeat(64);
    let mut journal = String::new();
    let mut count = 0;
    for line in root.read(JOURNAL).replace("\"attempt\":1", "\"attempt\":2").lines() {
        let start = line.len() - 140;
        let end = line.len() - 76;
        let line = resealed(&format!("{}{prev}{}", &line[..start], &line[end..]));
        prev = line[line.len() - 66..line.len() - 2].to_owned();
        count += 1;
        journal += &(line + "\n");
    }
    root.write(JOURNAL, journal).write("ledger/HEAD", format!("{count} {prev}\n"));
}

#[test]
fn a_rewritten_chain_is_caught_with_the_public_key_alone() {
    let Some(root) = signed() else { return };
    let audit = || {
        root.shell("rm -rf ../copy; mkdir ../copy; cp -r ledger ../copy; touch ../copy/mdos.yaml; mdos -C ../copy verify --key ~/key.pub")
    };
    root.is_idle();
    audit().exits(0).says("signed up to entry 6");
    root.shell("mdos verify --key ~/other.pub").exits(3).says("not by");
    let checkpoint = root.read("ledger/CHECKPOINT");
    rewrite(&root);
    audit().exits(3).says("rewritten after it was signed");
    root.write("ledger/CHECKPOINT", root.read("ledger/HEAD") + checkpoint.split_once('\n').unwrap().1);
    audit().exits(3).says("not sound");
    root.shell("(cat ledger/HEAD; ssh-keygen -Y sign -n mdos-checkpoint -f ~/other < ledger/HEAD) > ledger/CHECKPOINT")
        .exits(0);
    audit().exits(3).says("not by");
    root.remove("ledger/CHECKPOINT");
    audit().exits(3).says("no checkpoint");
    // The runner must not lend its signature to that.
    root.cycle().exits(3);
    root.mdos("repair").exits(3).says("--vouch");
    root.write(".mdos/head", "").cycle().exits(3).says("--take-over");
    root.remove(".mdos").cycle().exits(3).says("--take-over");
    root.mdos("run-once --take-over").exits(0);
    audit().exits(0);
}

#[test]
fn entries_after_the_checkpoint_do_not_pass_an_audit() {
    let Some(root) = signed() else { return };
    root.shell("mv ~/key ~/away; mdos run a").says("not signed");
    root.shell("mdos verify --key ~/key.pub").exits(3).says("entries 7 to");
    root.shell("mv ~/away ~/key; mdos run-once; mdos verify --key ~/key.pub").exits(0);
    root.job("b", "needs: {read: ~/key}\nverify: exit-code", "true").is("b", "denied", "");
}

#[test]
fn a_bundle_checks_elsewhere_and_shows_any_change() {
    let Some(root) = signed() else { return };
    root.shell("mdos export a --into ~/bundle; cd /; mdos verify ~/bundle --key ~/key.pub").exits(0).says("out/a");
    root.shell("mdos verify ~/bundle --key ~/other.pub").exits(3);
    for (name, bytes) in root.snapshot("~/bundle") {
        let path = format!("~/bundle/{name}");
        let mut changed = bytes.clone();
        changed[bytes.len() / 2] ^= 1;
        root.write(&path, changed).shell("mdos verify ~/bundle --key ~/key.pub").exits(3);
        assert_ne!(root.remove(&path).shell("mdos verify ~/bundle --key ~/key.pub").code, Some(0), "{name}");
        root.write(&path, bytes);
    }
    root.write("~/bundle/extra", "").shell("mdos verify ~/bundle").exits(3).says("no entry names");
}

#[test]
fn a_bundle_carries_no_secret_approval_or_other_operation() {
    let root = Root::new();
    root.write("mdos.yaml", "secrets: {TOKEN: {file: ~/token}}").write("~/token", "swordfish-123").simple("other");
    root.policy("| ask | `**` | secret | `TOKEN` |").write("workspace/out/a", "private words");
    root.job("a", "needs: {secrets: [TOKEN]}\noutputs: out/a", "echo $TOKEN; echo 1 > out/a");
    root.shell("mdos run-once; mdos approve a; mdos run-once; mdos export a --into ~/bundle; mdos verify ~/bundle")
        .exits(0)
        .says("not signed");
    let all = String::from_utf8(root.snapshot("~/bundle").into_values().flatten().collect()).unwrap();
    assert!(all.contains("operation.committed") && all.contains("echo $TOKEN"));
    assert!(
        ["swordfish", "approval.granted", "private words", "\"other\""].iter().all(|text| !all.contains(text)),
        "{all}"
    );
    root.job("typed", "outputs: out/typed", "# swordfish-123\necho > out/typed").cycle().exits(0);
    root.shell("mdos export typed --into ~/second").exits(1).says("holds the secret `TOKEN`");
    assert!(!root.has("~/second"));
}

#[test]
fn an_auditor_is_told_of_a_repair_that_a_person_vouched_for() {
    let Some(root) = signed() else { return };
    rewrite(&root);
    root.shell("mdos repair --vouch; mdos verify --key ~/key.pub").exits(0).says("not all as they were first written");
}

#[test]
fn a_bundle_that_cannot_be_searched_for_its_secret_is_refused() {
    let root = Root::new();
    root.write("mdos.yaml", "secrets: {TOKEN: {env: ONLY_IN_CRON}}").policy("| allow | `**` | secret | `*` |");
    root.job("a", "needs: {secrets: TOKEN}\nverify: exit-code", "true");
    root.shell("ONLY_IN_CRON=swordfish mdos run-once; mdos export a --into ~/b").exits(1).says("--unsearched");
    root.shell("mdos export a --into ~/b --unsearched").exits(0).says("not searched");
}
