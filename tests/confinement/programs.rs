//! Real programs doing real work. `.ci/run` runs this both as root and as an ordinary user.

use std::net::TcpListener;

use super::generous;
use super::postgres::Postgres;
use crate::harness::{block, lacks};
use crate::machines::{Machine, machines};
use crate::network::serve;

/// Each program, and a script that fails unless it has done its work. `$DATA` can be read, and has `a.txt`; `$OUT` can be written.
#[rustfmt::skip]
const PROGRAMS: &[(&str, &str)] = &[
    ("restic", r#"export RESTIC_PASSWORD=x RESTIC_REPOSITORY=$OUT/restic
        restic init; restic backup "$DATA"; restic dump latest "$DATA/a.txt" | grep alpha"#),
    ("rsync", r#"rsync -a --delete "$DATA/" "$OUT/mirror/"; cmp "$DATA/a.txt" "$OUT/mirror/a.txt""#),
    ("pg_dump", r#"pg_dump -h "${SOCKET%/*}" postgres | grep Rex"#),
    ("psql", r#"psql -h "${SOCKET%/*}" -Atc 'select name from pets' postgres | grep Rex"#),
    ("sqlite3", r#"sqlite3 "$OUT/a.db" 'pragma journal_mode=wal' 'create table t as select 7 n' ".backup copy.db"
        sqlite3 copy.db 'select n from t' | grep 7"#),
    ("gpg", r#"gpg --batch --pinentry-mode loopback --passphrase x -o a.gpg -c "$DATA/a.txt"
        gpg --batch --pinentry-mode loopback --passphrase x -d a.gpg | grep alpha; gpg-connect-agent 'getinfo pid' /bye | grep '^D '"#),
    ("ssh", "ssh -G example.org | grep '^hostname example.org'"),
    ("ssh-agent", "ssh-keygen -q -t ed25519 -N '' -f key; ssh-agent sh -c 'ssh-add key && ssh-add -l' | grep ED25519"),
    ("git", r#"git init -q a; git -C a -c user.name=a -c user.email=a@b commit -q --allow-empty -m first
        git clone -q --bare a "$OUT/a.git"; git -C "$OUT/a.git" log | grep first"#),
    ("python3", r#"mkdir -p p-1.dist-info; echo 'x = 7' > p.py; : > p-1.dist-info/RECORD
        printf 'Metadata-Version: 2.1\nName: p\nVersion: 1\n' > p-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > p-1.dist-info/WHEEL
        python3 -m zipfile -c p-1-py3-none-any.whl p.py p-1.dist-info; rm -r p.py p-1.dist-info
        /usr/bin/python3 -m venv v; v/bin/pip install -q --no-index p-1-*.whl; v/bin/python -c 'import p; print(p.x)' | grep 7"#),
    ("python3", r#"python3 -c 'import os, pty; a, b = os.openpty(); os.write(b, b"hi"); assert os.read(a, 2) == b"hi"'
        printf 'import multiprocessing as m\nif __name__ == "__main__":\n p = m.get_context("forkserver").Process(target=print, args=["forked"]); p.start(); p.join()' > f.py
        python3 f.py | grep forked"#),
    ("npm", r#"mkdir p; echo '{"name": "p", "version": "1.0.0"}' > p/package.json; echo 'module.exports = 7' > p/index.js
        echo '{}' > package.json; export npm_config_update_notifier=false
        npm pack ./p; npm install --offline --no-audit ./p-1.0.0.tgz; node -p 'require("p")' | grep 7"#),
    ("node", r#"node -e 'const s = require("http").createServer((_, r) => r.end("own")).listen(3000, async () => {
        for (const url of ["http://localhost:3000", process.env.URL]) console.log(await (await fetch(url)).text()); process.exit() })' > said
        grep own said; grep hello said"#),
    ("curl", r#"curl -fsS "$URL" | grep hello"#),
    ("wget", r#"wget -qO- "$URL" | grep hello"#),
    ("script", "script -qec 'test -t 0 && echo terminal' /dev/null | grep terminal"),
    ("tar", r#"tar -C "$DATA" -czf "$OUT/a.tgz" .; tar -xzOf "$OUT/a.tgz" ./a.txt | grep alpha"#),
    ("zip", r#"zip -qr a.zip "$DATA"; unzip -p a.zip | grep alpha"#),
    ("zstd", r#"zstd -T2 -c "$DATA/a.txt" | zstd -d | grep alpha"#),
    ("openssl", "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout k -out c; openssl verify -CAfile c c"),
    ("jq", r#"echo '{"a": [1, 2]}' | jq -e '.a | add == 3'"#),
    ("make", r"printf 'all: a b\na b:\n\techo $@ > $@\n' > Makefile; make -j2; cat a b"),
    ("cc", "echo 'int main() { return 0; }' > a.c; cc a.c; ./a.out"),
    ("perl", r#"perl -MFile::Temp=tempfile -e 'my ($f, $n) = tempfile(); print $f "x"; close $f; exit !-s $n'"#),
    ("sort", "seq 200000 | sort -R -S 100K | wc -l | grep 200000"),
    ("flock", r#"flock -n "$OUT/lock" timeout 5 df -P "$DATA" | grep %"#),
];

fn run_all(machine: Machine) {
    let Some(postgres) = Postgres::start() else { return };
    let root = generous(machine);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!("localhost:{}", listener.local_addr().unwrap().port());
    let _requests = serve(listener);
    root.write("~/data/a.txt", "alpha\n").write("~/out/.keep", "");
    let [data, out, socket] =
        [root.path("~/data"), root.path("~/out"), postgres.socket()].map(|path| path.display().to_string());
    let keys = format!(
        "needs: {{read: {data}, write: {out}, sockets: {socket}, network: '{host}'}}\nverify: exit-code\nbudget: {{time: 2m}}\n\
        env: {{DATA: {data}, OUT: {out}, SOCKET: {socket}, URL: 'http://{host}/'}}"
    );
    let installed: Vec<_> = PROGRAMS.iter().filter(|(program, _)| !lacks(program)).collect();
    for (index, (program, script)) in installed.iter().enumerate() {
        root.intent(&format!("{program}-{index}"), &keys, &block("sh run", script));
    }
    let ran = root.cycle();
    let logs: Vec<_> = root
        .events("operation.failed")
        .iter()
        .map(|entry| {
            entry["payload"]["log"].as_str().map(|log| root.read(&format!("ledger/logs/{log}"))).unwrap_or_default()
        })
        .collect();
    assert_eq!(root.events("operation.committed").len(), installed.len(), "{}\n{}", ran.stdout, logs.join("\n"));
    assert_eq!(root.events("operation.started")[0]["payload"]["enforced"]["namespaces"], machine.has_namespaces());
}

#[test]
fn with_namespaces() {
    machines().filter(|machine| machine.has_namespaces()).for_each(run_all);
}

#[test]
fn without_namespaces() {
    machines().filter(|machine| !machine.has_namespaces()).for_each(run_all);
}

#[test]
fn a_job_has_a_tmp_of_its_own() {
    for machine in machines().filter(|machine| machine.has_namespaces()) {
        let root = generous(machine);
        let theirs = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        let name = theirs.path().display();
        let blocks =
            block("sh run", &format!("test ! -e {name}; flock {name} sh -c 'echo job > {name}'; cp {name} out/a"))
                + &block("sh verify", &format!("test ! -e {name}"));
        root.intent("a", "outputs: out/a", &blocks).cycle().exits(0);
        assert_eq!((root.read("workspace/out/a"), std::fs::read(theirs.path()).unwrap()), ("job\n".into(), Vec::new()));

        // A job that is granted something directly in the machine's /tmp sees that one.
        root.job("b", &format!("needs: {{write: {name}}}\nverify: exit-code"), &format!("echo b > {name}"))
            .cycle()
            .exits(0);
        assert_eq!(std::fs::read(theirs.path()).unwrap(), b"b\n");
    }
}

#[test]
fn sockets_fit_below_home_and_tmpdir_in_a_root_with_a_long_path() {
    for machine in machines() {
        let root = generous(machine);
        let deep = "d".repeat(120);
        let script = "import os, socket
for folder in os.environ['HOME'], os.environ['TMPDIR'], '.':
    server = socket.socket(socket.AF_UNIX); server.bind(folder + '/a-socket'); server.listen()
    socket.socket(socket.AF_UNIX).connect(folder + '/a-socket')
    os.unlink(folder + '/a-socket')";
        root.intent("a", "verify: exit-code", &block("python run", script));
        root.shell(&format!("mkdir {deep}; mv mdos.yaml workspace {deep}")).exits(0);
        root.mdos(&format!("-C {deep} run-once")).exits(0).says("done");
    }
}

/// Only root can make such files, so there it mounts them for an ordinary user.
#[test]
fn files_that_root_owns_pass_sshs_check_and_the_agents_settings_can_be_read() {
    if lacks("ssh") || !rustix::process::geteuid().is_root() || crate::harness::lacks_namespaces() {
        return;
    }
    let root = generous(Machine::AsItIs);
    root.job(
        "a",
        "outputs: out/a",
        "ssh -G example.org | grep '^user ' > out/a; cat /etc/codex/config.toml /etc/gemini-cli/settings.json",
    );
    root.write("~/upper/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n");
    root.write("~/upper/ssh/ssh_config.d/a.conf", "Include /etc/nested.conf\n")
        .write("~/upper/nested.conf", "User nested\n");
    root.write("~/upper/codex/config.toml", "").write("~/upper/gemini-cli/settings.json", "{}");
    let script = r#"cp "$(command -v mdos)" ~; chown -R 65534:65534 .; chmod 755 ..
unshare --mount sh -ec 'mount -t overlay -o lowerdir=$HOME/upper:/etc none /etc
  setpriv --reuid=65534 --regid=65534 --clear-groups ~/mdos run-once'"#;
    root.shell(script).exits(0);
    assert_eq!(root.read("workspace/out/a"), "user nested\n");
}
