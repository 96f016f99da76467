//! `needs.sockets` and `needs.processes`

use std::os::unix::net::UnixListener;

use serde_json::json;

use super::generous;
use crate::harness::{Root, lacks};
use crate::machines::{Machine, machines};

#[test]
fn a_socket_needs_its_row_counts_as_a_write_and_is_recorded() {
    let root = Root::new();
    let socket = root.path("~/db.sock").display().to_string();
    root.job("a", "when: manual\nneeds: {sockets: [~/db.sock]}\nverify: exit-code", "true");
    root.mdos("run a").exits(1).says(&format!("\n| allow | `intents/a.md` | socket | `{socket}` |\n"));
    root.policy("| allow | `**` | socket | `~/*.sock` |").mdos("run a").says("does not exist");
    let _server = UnixListener::bind(&socket).unwrap();
    root.mdos("run a").exits(0);
    let started = root.last("operation.started");
    assert_eq!((&started["sockets"], &started["effect"]), (&json!([socket]), &json!("write")));
}

#[test]
fn check_warns_of_sockets_that_run_any_command() {
    for (socket, is_strong) in [
        ("/var/run/docker.sock", true),
        ("/run/user/1000/bus", true),
        ("/run/systemd/private", true),
        ("/run", true),
        ("/run/postgresql/.s.PGSQL.5432", false),
    ] {
        let root = generous(Machine::AsItIs);
        root.job("a", &format!("enabled: false\nneeds: {{sockets: {socket}}}\nverify: exit-code"), "true");
        assert_eq!(root.mdos("check").stdout.contains("as strong as `unconfined`"), is_strong, "{socket}");
    }
}

#[test]
fn a_job_sees_the_machines_processes_and_can_do_nothing_to_them() {
    if lacks("pgrep") {
        return;
    }
    for machine in machines() {
        let root = generous(machine);
        let name = format!("nap{}", std::process::id());
        root.shell(&format!("ln -s /bin/sleep ~/{name}")).exits(0);
        let mut other = root.command(root.path(&format!("~/{name}")).to_str().unwrap()).arg("600").spawn().unwrap();
        let script = format!(
            r#"pid=$(pgrep -x {name}); ps -o args= -p $pid | grep 600; test $pid = {}
for try in "kill $pid" "cat /proc/$pid/environ" "head -c1 /proc/$pid/mem" "ls /proc/$pid/cwd/" "prlimit -p $pid --cpu=0"; do
  if $try; then echo "$try worked" >&2; exit 1; fi
done
if pgrep -f 'only-in-[p]grep|only-in-pgrep'; then exit 1; fi
sleep 600 & kill $!"#,
            other.id()
        );
        let ran = root.job("a", "needs: {processes: true}\nverify: exit-code", &script).cycle();
        let is_alive = other.try_wait().unwrap().is_none();
        other.kill().and_then(|()| other.wait()).unwrap();
        ran.exits(0);
        assert!(is_alive && root.last("operation.started")["processes"] == true);
    }
}

#[test]
fn processes_need_their_row_and_check_warns_of_pgrep_without_them() {
    let root = Root::new();
    root.job("a", "verify: exit-code", "pgrep -x postgres || echo down").mdos("check").says("`pgrep` sees only");
    root.job("a", "needs: {processes: true}\nverify: exit-code", "pgrep -x postgres || echo down");
    let ran = root.mdos("check").exits(1).says("\n| allow | `intents/a.md` | processes | `a` |\n");
    assert!(!ran.stdout.contains("sees only"));
}
