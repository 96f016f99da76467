//! What a failure's reason and `run --trace` say of what was refused.

use std::os::unix::net::UnixListener;

use serde_json::json;

use super::generous;
use crate::harness::{Root, lacks};
use crate::machines::machines;
use crate::network::twins;

/// Each row of `blocked`, with the home folder as `~`.
#[track_caller]
fn traced(root: &Root, id: &str) -> Vec<String> {
    let answer = root.mdos(&format!("run {id} --trace --json")).json();
    let home = root.path("~/").display().to_string();
    let row =
        |row: &serde_json::Value| format!("{} {}", row["capability"].as_str().unwrap(), row["scope"].as_str().unwrap());
    answer["blocked"]
        .as_array()
        .expect("no `blocked`")
        .iter()
        .map(|found| row(found).replace(home.trim_end_matches('/'), "~"))
        .collect()
}

#[test]
fn a_failure_names_every_refused_connection_with_its_grant() {
    if lacks("curl") {
        return;
    }
    for machine in machines() {
        let root = generous(machine);
        let (port, ..) = twins();
        let _server = UnixListener::bind(root.path("~/db.sock")).unwrap();
        let script = format!(
            r#"curl -s localhost:{port} || curl -s 127.0.0.2:{port} || curl -s https://api.example.org ||
curl -s --unix-socket "$MDOS_USER_HOME/db.sock" http://db/"#
        );
        let needs = format!(
            r#"`needs: {{network: ["127.0.0.1:{port}", "127.0.0.2:{port}", "api.example.org"], sockets: ["~/db.sock"]}}`"#
        );
        root.job("offline", "verify: exit-code", &script).cycle().exits(1).says(&needs);

        let script = "curl -s --noproxy '*' db.example.org:5432 || curl -s https://api.example.org || true";
        root.job("online", "needs: {network: 'db.example.org:443'}\noutputs: out/a", script);
        root.cycle().exits(1).says("unverified").says(r#"network: ["api.example.org:443", "db.example.org:5432"]"#);
    }
}

#[test]
fn a_trace_lists_files_sockets_hosts_and_processes_even_if_the_job_exits_with_0() {
    if ["curl", "node", "pgrep"].into_iter().any(lacks) {
        return;
    }
    for machine in machines() {
        let root = generous(machine);
        root.write("~/data/a", "").write("~/logs/old", "").write("~/conf", "").write("workspace/list.md", "");
        let _server = UnixListener::bind(root.path("~/db.sock")).unwrap();
        let script = r#"set +e; H=$MDOS_USER_HOME; cat $(seq 600) 2> /dev/null; cat list.md "$H/conf" "$H/absent"; ls "$H/data"; cat "$H/data/a"
echo >> "$H/logs/old"; echo > "$H/logs/new"; pgrep cron
curl -s https://api.example.org; curl -s --unix-socket "$H/db.sock" http://db/
node -e 'require("net").connect(587, "mail.example.org").on("error", () => {})'; true"#;
        root.job("a", "enabled: false\nverify: exit-code", script);
        let expected = [
            "input list.md",
            "read ~/conf",
            "read ~/data",
            "write ~/logs",
            "network api.example.org:443",
            "network mail.example.org:587",
            "socket ~/db.sock",
            "processes a",
        ];
        assert_eq!(traced(&root, "a"), expected);
        assert!(!root.has("~/logs/new"));
        root.mdos("run a --trace").exits(0).says("needs:\n  read: [\"~/conf\", \"~/data\"]\n  write: [\"~/logs\"]\n");
    }
}

#[test]
fn a_trace_leaves_out_what_programs_only_try() {
    if ["git", "node", "ssh"].into_iter().any(lacks) {
        return;
    }
    for machine in machines() {
        let root = generous(machine);
        let script = r#"git init -q .; node -e 1; id; date; ls -l > /dev/stdout; mktemp; echo > ~/a; bash -c 'cat <(echo)'
cd "$MDOS_USER_HOME"; python3 -c 'import json, ssl, uuid'; find /usr/bin -name sh; df /; mkdir -p /usr"#;
        assert_eq!(traced(root.job("a", "verify: exit-code", script), "a"), Vec::<String>::new());
    }
}

#[test]
fn the_needs_that_a_trace_prints_let_sqlite_back_up_a_wal_database() {
    if lacks("sqlite3") {
        return;
    }
    for machine in machines() {
        let root = generous(machine);
        root.shell("mkdir ~/app; sqlite3 ~/app/app.db 'pragma journal_mode=wal' 'create table t(n)'").exits(0);
        let script = r#"sqlite3 "$MDOS_USER_HOME/app/app.db" '.backup out/app.db'"#;
        root.job("a", "when: manual\nneeds: {read: ~/app, home: true}\noutputs: out/app.db", script);
        let answer = root.mdos("run a --trace --json").exits(1).json();
        assert_eq!(answer["blocked"], json!([{"capability": "write", "scope": root.path("~/app")}]));
        assert_eq!(answer["needs"], "needs:\n  write: [\"~/app\"]\n  home: true\n");
        root.job("a", &format!("when: manual\n{}outputs: out/app.db", answer["needs"].as_str().unwrap()), script);
        root.mdos("run a").exits(0);
        assert_eq!(root.last("operation.started")["home"], true);
    }
}

#[test]
fn a_refused_name_or_path_that_holds_a_secret_is_redacted() {
    if lacks("curl") {
        return;
    }
    for machine in machines() {
        let root = Root::new().on(machine);
        root.write("mdos.yaml", "secrets: {KEY: {file: ~/key}}")
            .write("~/key", "Hunter2Hunter2")
            .write("~/d/Hunter2Hunter2", "");
        root.policy("| allow | `**` | secret | `KEY` |");
        let script = r#"curl -s --noproxy '*' "$KEY.example.org" || cat "$MDOS_USER_HOME/d/$KEY""#;
        root.job("a", "when: manual\nneeds: {secrets: KEY}\nverify: exit-code", script);
        let said = root.mdos("run a --trace").exits(1).says("example.org").stdout;
        let journal = root.read(crate::ledger::JOURNAL);
        assert!(!(said + &journal).to_lowercase().contains("hunter2"), "{journal}");
    }
}

#[test]
fn a_trace_asks_for_no_folder_that_holds_the_root_and_its_failure_is_not_reported_again() {
    let root = Root::new();
    root.job("other", "verify: exit-code", "false");
    root.job("a", "when: manual\nverify: exit-code", r#"mkdir "$MDOS_USER_HOME/../cache""#);
    let answer = root.mdos("run a --trace --json").exits(1).json();
    assert_eq!(answer["blocked"], json!([{"capability": "write", "scope": root.path("~/").with_file_name("cache")}]));
    assert!(!root.cycle().exits(1).says("other").stdout.contains("mkdir"));
}
