//! What holds with namespaces, without them, and with no sandbox at all.

use crate::harness::{Root, WRITES_HOME, block, lacks, lacks_namespaces};
use crate::machines::Machine;
use crate::sandbox::{LEAVE_PROCESSES, all_dead};

/// Runs what follows where no namespace can be made, as in most containers.
pub const WITHOUT_NAMESPACES: &str = "exec unshare --map-root-user sh -ec \
    'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-sys_admin \"$@\"' sh";

/// Runs its arguments with `landlock_create_ruleset` answering "not implemented".
const WITHOUT_LANDLOCK: &str = r#"import ctypes, os, struct, sys
code = ctypes.create_string_buffer(struct.pack("HBBI" * 4, 0x20, 0, 0, 0, 0x15, 0, 1, 444, 6, 0, 0, 0x50026, 6, 0, 0, 0x7FFF0000))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])"#;

#[test]
fn modes_times_and_other_processes_are_out_of_reach() {
    if lacks_namespaces() {
        return;
    }
    let root = Root::new();
    let script = r#"R=$MDOS_USER_HOME/../root; echo > out/a; cd "$MDOS_USER_HOME"
for file in closed read/file $R/workspace/policies/default.md $R/ledger $R/mdos.yaml; do
  if chmod 777 $file || touch -c -d 2001-01-01 $file || chown $(id -u) $file; then exit 1; fi
done
chmod 700 write/file; touch -d 2001-01-01 write/file
test $(ls -d /proc/[0-9]* | wc -l) -lt 8"#;
    root.write("~/closed", "").write("~/read/file", "").write("~/write/file", "");
    root.job("a", "needs: {read: ~/read, write: ~/write}\noutputs: out/a", script).cycle().exits(0);
    assert_eq!(root.events("operation.started")[0]["payload"]["enforced"]["namespaces"], true);
    root.mdos("check").says("seccomp and namespaces");
}

#[test]
fn multiprocessing_and_renames_from_tmpdir_work() {
    if lacks("python3") || lacks_namespaces() {
        return;
    }
    let script = "import multiprocessing, os, ssl, tempfile
if __name__ == '__main__':
    assert multiprocessing.Pool(2).map(abs, [-1, -2]) == [1, 2]
    assert not os.path.exists('/etc/resolv.conf') or open('/etc/resolv.conf')
    ssl.create_default_context()
    os.replace(tempfile.mkstemp()[1], 'out/a')";
    Root::new().intent("a", "outputs: out/a", &block("python run", script)).cycle().exits(0);
}

#[test]
fn without_namespaces_jobs_are_confined_and_check_names_the_cause() {
    if lacks_namespaces() {
        return;
    }
    let root = Root::new();
    let script = format!("{LEAVE_PROCESSES}\n! cat $MDOS_USER_HOME/../root/mdos.yaml");
    root.policy("| allow | `**` | network | `*` |").job("a", WRITES_HOME, &script);
    root.job("b", "needs: {network: 127.0.0.1}\nverify: exit-code", "true").job(
        "c",
        "needs: {network: '*'}\nverify: exit-code",
        "true",
    );
    root.shell(&format!("{WITHOUT_NAMESPACES} mdos run-once")).exits(0);
    assert!(all_dead(root.is("a", "done", "").is("b", "done", "").is("c", "done", "")));
    assert_eq!(root.events("operation.started")[0]["payload"]["enforced"]["namespaces"], false);
    root.shell(&format!("{WITHOUT_NAMESPACES} mdos check"))
        .says("Without namespaces")
        .says("sysctl -w user.max_user_namespaces");
}

#[test]
fn with_neither_namespaces_nor_a_broker_named_hosts_are_refused_and_there_are_no_sockets() {
    if lacks("python3") {
        return;
    }
    let root = Root::new().on(Machine::NoBroker);
    root.policy("| allow | `**` | network | `*` |").job("a", "needs: {network: 127.0.0.1}\nverify: exit-code", "true");
    root.job(
        "b",
        "verify: exit-code",
        "for f in INET UNIX; do ! python3 -c \"from socket import *; socket(AF_$f)\" || exit; done",
    );
    root.cycle().exits(1).says("cannot be limited to named hosts");
    root.is("b", "done", "").mdos("check").says("named hosts, `needs.sockets`");
}

#[test]
fn without_landlock_only_what_is_allowed_unconfined_runs() {
    if lacks("python3") {
        return;
    }
    let root = Root::new();
    let blocks = block("sh run", &format!("{LEAVE_PROCESSES}\necho > out/b")) + &block("sh check", "true");
    root.simple("a").intent("b", "needs: {unconfined: true}\noutputs: out/b", &blocks).job(
        "c",
        "needs: {unconfined: true}\nverify: exit-code",
        "true",
    );
    root.policy("| allow | `**` | unconfined | b |").write("~/bare.py", WITHOUT_LANDLOCK);
    root.shell("python3 ~/bare.py mdos run-once").exits(1).says("offers no Landlock").says("allows unconfined `c`");
    assert!(root.starts() == "b" && all_dead(&root));
    let started = &root.events("operation.started")[0]["payload"];
    assert!(started["enforced"]["landlock_abi"] == 0 && started["unconfined"] == true && started["effect"] == "write");
}

#[test]
fn an_unconfined_verifier_cannot_change_an_output_unnoticed() {
    let root = Root::new();
    let blocks = block("sh run", "echo > out/a") + &block("sh verify", "echo more >> out/a");
    root.policy("| allow | `**` | unconfined | `*` |").intent(
        "a",
        "needs: {unconfined: true}\noutputs: out/a",
        &blocks,
    );
    root.cycle().exits(1).says("the verify block changed");
}

#[test]
fn a_home_that_lasts_is_its_intents_alone() {
    let root = Root::new();
    for id in ["a", "b"] {
        root.job(
            id,
            &format!("needs: {{home: true}}\noutputs: out/{id}"),
            &format!("echo {id} >> ~/log; cp ~/log out/{id}; ! ls ~/.."),
        );
    }
    root.shell("mdos run-once; mdos run a").exits(0);
    assert_eq!((root.read("workspace/out/a"), root.read("workspace/out/b")), ("a\na\n".into(), "b\n".into()));
    root.policy("| allow | `**` | read | `/**` |")
        .job("c", "needs: {read: ../.mdos}\nverify: exit-code", "true")
        .is("c", "denied", "`HOME`s");
    let script = r#"cd "$MDOS_USER_HOME/../root"; ls; cat mdos.yaml; ! cat .mdos/homes/a/log"#;
    root.job("c", "needs: {read: ..}\nverify: exit-code", script).cycle().exits(0).says("done");
}
