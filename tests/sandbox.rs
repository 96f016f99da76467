use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener};

use crate::harness::{Root, WRITES_HOME, block, lacks, lacks_namespaces};

/// Shell that leaves three processes behind. They share a lock, since their ids mean nothing outside their namespace.
pub const LEAVE_PROCESSES: &str = r#"pids="$MDOS_USER_HOME/pids"; exec 9>> "$pids"; flock 9
sleep 600 & echo $! >> "$pids"
setsid sh -c ': > "$TMPDIR/a"; exec sleep 600' & echo $! >> "$pids"
(setsid sh -c 'trap "" TERM; : > "$TMPDIR/b"; sleep 600' & echo $! >> "$pids")
until [ -e "$TMPDIR/a" ] && [ -e "$TMPDIR/b" ]; do sleep 0.01; done"#;

pub fn all_dead(root: &Root) -> bool {
    assert_eq!(root.read("~/pids").lines().count(), 3);
    std::fs::File::open(root.path("~/pids")).unwrap().try_lock().is_ok()
}

#[test]
fn a_job_reaches_nothing_beyond_its_grants() {
    let root = Root::new();
    root.write("workspace/secret.md", "secret").write("~/open/file", "open").write("~/closed", "closed");
    let attempts = [
        "cat $R/workspace/secret.md",
        "ls $R/workspace",
        "cat $H/closed",
        "cat $R/ledger/HEAD",
        "cat /etc/shadow",
        "cat /proc/$PPID/environ",
        "cat <&7",
        "ln $H/open/file mine",
        "echo x > $R/workspace/new.md",
        "echo x > $H/open/file",
        "echo x > ../escape",
        "echo x > $H/../escape",
        "truncate -s 0 $H/open/file",
        "rm $H/closed",
        "echo x > mine; mv mine $R/workspace/policies/default.md",
        "mknod disk b 8 0",
    ];
    let tries: String = attempts.iter().map(|try_| format!("if ({try_}); then echo '{try_}' >> out/a; fi\n")).collect();
    let keys = format!("needs: {{read: ~/open}}\noutputs: out/a\nenv: {{R: '{}'}}", root.path("").display());
    root.job("a", &keys, &format!("H=$MDOS_USER_HOME; cat $H/open/file > out/a\n{tries}"));
    root.shell("mdos run-once 7< ~/closed").exits(0);
    assert_eq!(root.read("workspace/out/a"), "open");
}

#[test]
fn programs_in_tools_can_be_run() {
    let root = Root::new();
    root.write("mdos.yaml", "tools: [~/bin]").write("~/bin/greet", "#!/bin/sh\necho hi\n");
    root.job("a", "outputs: out/a", "greet > out/a").shell("chmod +x ~/bin/greet; mdos run-once").exits(0);
    assert_eq!(root.read("workspace/out/a"), "hi\n");
}

#[test]
fn a_root_inside_a_folder_of_programs_stays_closed() {
    let root = Root::new();
    let script = r#"cat "$MDOS_USER_HOME/open"; ! cat "$MDOS_USER_HOME/../root/workspace/secret""#;
    root.write("mdos.yaml", "tools: [..]").write("workspace/secret", "").write("~/open", "");
    root.job("a", "verify: exit-code", script).cycle().exits(0).says("done");
}

#[test]
fn no_listener_hears_from_a_job() {
    if lacks("python3") {
        return;
    }
    let root = Root::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let stream = UnixListener::bind(root.path("~/s")).unwrap();
    let datagram = UnixDatagram::bind(root.path("~/d")).unwrap();
    let script = format!(
        r#"from socket import *
import os
home = os.environ["MDOS_USER_HOME"]
for attempt in [
    lambda: socket().connect(("127.0.0.1", {})),
    lambda: socket(AF_INET, SOCK_DGRAM).sendto(b"x", ("127.0.0.1", {})),
    lambda: socket(AF_UNIX).connect(home + "/s"),
    lambda: socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"x", home + "/d"),
    lambda: socketpair(AF_UNIX, SOCK_RAW)[0].sendto(b"x", home + "/d"),
]:
    try: attempt()
    except (PermissionError, ConnectionRefusedError): pass
socketpair()"#,
        tcp.local_addr().unwrap().port(),
        udp.local_addr().unwrap().port()
    );
    root.intent("a", WRITES_HOME, &block("python run", &script)).cycle().exits(0);
    if !lacks_namespaces() {
        root.shell(&format!("{} mdos run a", crate::kernels::WITHOUT_NAMESPACES)).exits(0);
    }
    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
    stream.set_nonblocking(true).and(datagram.set_nonblocking(true)).unwrap();
    assert!(tcp.accept().is_err() && stream.accept().is_err());
    assert!(udp.recv(&mut [0]).is_err() && datagram.recv(&mut [0]).is_err());
}

#[test]
fn everyday_programs_work() {
    if lacks("git") || lacks("node") {
        return;
    }
    let root = Root::new();
    let script = "mktemp > /dev/null; echo > ~/.lock; cat <(echo) > /dev/stdout; id -un
git init -q repo; git -C repo -c user.name=a -c user.email=a@b commit -q --allow-empty -m a
tar -cf a.tar repo; tar -xf a.tar -C $TMPDIR; chmod -R a-w repo; echo > out/a";
    let verify = block("node verify", "require('fs').readFileSync('out/a'); require('child_process').execSync('true')");
    root.intent("a", "outputs: out/a", &(block("bash run", script) + &verify)).cycle().exits(0);
    root.intent("b", "verify: exit-code", &block("bash run", "false | true")).job(
        "c",
        "verify: exit-code",
        "no-such-tool",
    );
    root.cycle().exits(1);
    root.is("b", "failed", "").is("c", "failed", "looked in /usr/local/sbin");
    assert!(root.snapshot(".mdos/stages").is_empty());
}

#[test]
fn the_environment_is_not_inherited() {
    let root = Root::new();
    root.job("a", "outputs: out/a", "env | cut -d= -f1 | grep -vxE 'PWD|SHLVL|_' | sort | xargs > out/a");
    root.shell("export MDOS_ROOT=$PWD; cd /; LEAK=1 mdos run-once").exits(0);
    let names = "HOME LANG MDOS_DAILY MDOS_DATE MDOS_IDEMPOTENCY_KEY MDOS_MONTHLY MDOS_OUTPUT_1 MDOS_SKIP MDOS_USAGE \
        MDOS_USER_HOME MDOS_WEEKLY PATH TMPDIR TZ\n";
    assert_eq!(root.read("workspace/out/a"), names);
}

#[test]
fn no_process_outlives_its_job() {
    let cases = [
        ("", "exit", "done"),
        ("budget: {time: 2s}", "wait", "unknown"),
        ("budget: {time: 2s}\nidempotent: true", "wait", "failed"),
    ];
    let runs = cases.map(|(keys, ending, state)| {
        let root = Root::new();
        let cycle =
            root.job("a", &format!("{WRITES_HOME}\n{keys}"), &format!("{LEAVE_PROCESSES}\n{ending}")).spawn("run-once");
        (root, cycle, state)
    });
    for (root, cycle, state) in runs {
        crate::harness::finish(cycle);
        assert!(all_dead(root.is("a", state, if state == "done" { "" } else { "timed out" })));
    }
}

#[test]
fn a_container_changes_nothing() {
    let contained = "unshare --map-root-user --pid --fork --kill-child";
    let root = Root::new();
    if lacks_namespaces() {
        return;
    }
    // In there mdos is process 1, and its session is 0.
    root.job("a", WRITES_HOME, LEAVE_PROCESSES).shell(&format!("{contained} --mount-proc mdos run-once")).exits(0);
    root.is("a", "done", "").simple("b").shell(&format!("{contained} mdos run-once")).exits(1).says("PID namespace");
}

#[test]
fn floods_on_both_pipes_are_drained_and_cut() {
    let root = Root::new();
    root.job("a", "verify: exit-code", "echo first; yes | head -c 8M; yes | head -c 8M >&2; echo last")
        .cycle()
        .exits(0);
    let log = String::from_utf8(root.snapshot("ledger/logs").into_values().next().unwrap()).unwrap();
    assert!(log.len() < 1_100_000 && log.contains("first") && log.contains("mdos cut") && log.ends_with("last\n"));
}

#[test]
fn jobs_run_side_by_side_up_to_the_limit() {
    let root = Root::new();
    for id in ["a", "b", "c", "d"] {
        let meet = format!(r#"cd "$MDOS_USER_HOME"; touch {id}; until [ $(ls | wc -l) -ge 3 ]; do sleep 0.02; done"#);
        root.job(id, &format!("{WRITES_HOME}\nbudget: {{time: 60s}}"), &meet);
    }
    root.mdos("run-once --jobs 3").exits(0);
    let seq = |event_type, index: usize| root.events(event_type)[index]["seq"].as_u64().unwrap();
    assert!(seq("operation.started", 3) > seq("operation.committed", 0));
}

#[test]
fn a_bottomless_stage_is_removed() {
    if lacks("python3") {
        return;
    }
    let root = Root::new();
    let script = "import os\nfor _ in range(3000): os.mkdir('dddd'); os.chdir('dddd')";
    root.intent("a", "verify: exit-code", &block("python run", script)).cycle().exits(0);
    assert_eq!(std::fs::read_dir(root.path(".mdos/stages")).unwrap().count(), 0);
}
