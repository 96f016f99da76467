//! `needs.network`, against servers of the test's own on the loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::json;

use crate::harness::{Ran, Root, block, lacks, lacks_namespaces};
use crate::machines::{Machine, machines};

/// Answers each request with `hello`, and hands on its first line. A connection that says nothing counts too.
pub fn serve(listener: TcpListener) -> Receiver<String> {
    let (heard, requests) = channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let _ = heard.send(head.first().cloned().unwrap_or_default());
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nhello\n");
        }
    });
    requests
}

/// Two servers on one port, at 127.0.0.2 and 127.0.0.3.
pub fn twins() -> (u16, Receiver<String>, Receiver<String>) {
    loop {
        let first = TcpListener::bind("127.0.0.2:0").unwrap();
        let port = first.local_addr().unwrap().port();
        if let Ok(second) = TcpListener::bind(("127.0.0.3", port)) {
            return (port, serve(first), serve(second));
        }
    }
}

fn online() -> Root {
    let root = Root::new();
    root.policy("| allow | `**` | network | `*` |\n");
    root
}

#[test]
fn a_job_that_is_granted_one_server_cannot_reach_the_other() {
    if lacks("curl") {
        return;
    }
    for machine in machines() {
        let root = online().on(machine);
        let (port, granted, other) = twins();
        let (elsewhere, third) =
            TcpListener::bind("127.0.0.2:0").map(|listener| (listener.local_addr().unwrap(), serve(listener))).unwrap();
        let script = format!(
            "for how in '' --proxytunnel --noproxy=; do
           get() {{ curl -fsS $(echo $how | sed 's/=/ 127.0.0.0\\/8/') http://$1/x; }}
           get 127.0.0.2:{port} >> out/a
           if get 127.0.0.3:{port} || get {elsewhere}; then exit 1; fi
         done"
        );
        let check = block("sh check", &format!("! curl -fsS http://127.0.0.2:{port}/check"));
        root.intent(
            "a",
            &format!("needs: {{network: '127.0.0.2:{port}'}}\noutputs: out/a"),
            &(block("sh run", &script) + &check),
        )
        .cycle()
        .exits(0);
        assert_eq!(
            (root.read("workspace/out/a"), granted.try_iter().collect::<Vec<_>>()),
            ("hello\n".repeat(3), vec!["GET /x HTTP/1.1".to_owned(); 3])
        );
        assert_eq!(other.try_iter().chain(third.try_iter()).count(), 0);
        let made = root.events("operation.committed")[0]["payload"]["connections"].clone();
        let of = |to: String| {
            made.as_array()
                .unwrap()
                .iter()
                .find(|made| made["to"] == to)
                .map(|made| json!([made["outcome"], made["count"]]))
        };
        assert_eq!(
            (of(format!("127.0.0.2:{port}")), of(format!("127.0.0.3:{port}"))),
            (Some(json!(["connected", 3])), Some(json!(["not_granted", 2])))
        );
    }
}

#[test]
fn everyday_clients_get_through_and_the_loopback_is_the_jobs_own() {
    if ["curl", "git", "python3", "node"].into_iter().any(lacks) {
        return;
    }
    for machine in machines() {
        let root = online().on(machine);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let heard = serve(listener);
        let script = format!(
            r#"url=http://localhost:{port}
curl -fsS $url/curl; git ls-remote $url/git || true
python3 -c "import urllib.request as r; r.urlopen('$url/python').read()"
node -e "fetch('$url/node').then(reply => reply.text())"
python3 -c "import socket as s; own = s.create_server(('127.0.0.1', 0)); s.create_connection(own.getsockname())"
bash -c 'echo raw > /dev/tcp/localhost/{port}'"#
        );
        root.job("a", &format!("needs: {{network: 'localhost:{port}'}}\nverify: exit-code"), &script).cycle().exits(0);
        let heard: String = heard.iter().take_while(|line| line != "raw").collect();
        assert!(["/curl", "/git", "/python", "/node"].iter().all(|path| heard.contains(path)), "{heard}");
        root.job("b", "needs: {network: localhost}\nverify: exit-code", &format!("curl -fsS localhost:{port}"))
            .cycle()
            .exits(0);
        root.job("c", "needs: {network: '*'}\nverify: exit-code", &format!("curl -fsS localhost:{port}"))
            .cycle()
            .exits(0);
    }
}

#[test]
fn a_public_name_that_leads_to_a_local_address_is_refused() {
    if lacks("curl") || lacks_namespaces() {
        return;
    }
    let root = online();
    let (port, heard, _) = twins();
    let script = format!("! curl -fsS --noproxy '*' api.example.org:{port}; curl -fsS api.example.org:{port}");
    root.write("~/hosts", "127.0.0.2 api.example.org\n").job(
        "a",
        &format!("needs: {{network: 'API.example.org.:{port}'}}\nverify: exit-code"),
        &script,
    );
    let with_hosts = "unshare --map-root-user --mount sh -ec 'mount --bind ~/hosts /etc/hosts; mdos run-once'";
    root.shell(with_hosts).exits(1).says("2 connections not made, as its name leads to a local address");
    let without = with_hosts.replace(
        "mdos run-once",
        "echo 0 > /proc/sys/user/max_user_namespaces; setpriv --bounding-set=-sys_admin mdos run a",
    );
    root.shell(&without).exits(1).says("2 connections not made, as its name leads to a local address");
    assert_eq!(root.events("operation.started")[1]["payload"]["enforced"]["namespaces"], false);
    assert_eq!(heard.try_iter().count(), 0);
}

#[test]
fn rows_speak_for_hosts_and_ports() {
    let root = Root::new();
    let rows = "| allow | `**` | network | `*.Example.org`, `b.test:443`, `[::1]:80` |\n\
            | deny | `**` | network | `mail.example.org:25` |\n";
    for (more, host, reason) in [
        ("", "a.example.org:22", None),
        ("", "b.test:443", None),
        ("", "[0::1]:80", None),
        ("", "mail.example.org:587", None),
        ("", "b.test", Some("| network | `b.test` |")),
        ("", "example.org", Some("no policy row")),
        ("", "Mail.example.org.", Some("denied by")),
        ("| allow | `**` | network | `*` |", "*", Some("denied by")),
        ("", "127.1", Some("not a host name")),
        ("", "https://a.example.org/x", Some("web address")),
    ] {
        // The approval holds back what the rows allow, so no host is ever asked for.
        root.policy(&format!("{rows}{more}")).job(
            "a",
            &format!("needs: {{network: '{host}'}}\nverify: exit-code\napproval: required"),
            "true",
        );
        let row = root.row("a");
        assert!(row["reason"].as_str().unwrap().contains(reason.unwrap_or("approval: required")), "{host}: {row}");
    }
}

/// Runs Python with `ask()`, which connects to a server that treats each client as `treat` does.
fn against(machine: Machine, script: &str, treat: impl Fn(TcpStream) + Clone + Send + 'static) -> Ran {
    let root = online().on(machine);
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for (client, treat) in listener.incoming().flatten().zip(std::iter::repeat(treat)) {
            std::thread::spawn(move || treat(client));
        }
    });
    let script = format!("import socket\nask = lambda: socket.create_connection(('127.0.0.2', {port}))\n{script}");
    root.intent(
        "a",
        &format!("needs: {{network: '127.0.0.2:{port}'}}\nverify: exit-code"),
        &block("python run", &script),
    )
    .cycle()
}

#[test]
fn the_proxy_loses_no_bytes_no_reset_and_no_connection() {
    if lacks("python3") {
        return;
    }
    for machine in machines() {
        let (got, totals) = channel();
        let slowly = move |mut client: TcpStream| {
            let parts = std::iter::from_fn(|| {
                std::thread::sleep(Duration::from_millis(40));
                std::io::copy(&mut Read::by_ref(&mut client).take(100_000), &mut std::io::sink())
                    .ok()
                    .filter(|bytes| *bytes > 0)
            });
            got.send(parts.sum::<u64>()).unwrap();
        };
        against(machine, "ask().sendall(b'x' * 12_000_000)", slowly).exits(0);
        assert_eq!(totals.recv().unwrap(), 12_000_000);

        let resets = |mut client: TcpStream| {
            client.read_exact(&mut [0]).unwrap();
            rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
        };
        against(machine, "s = ask(); s.send(b'?'); s.recv(1)", resets).exits(1).says("ConnectionResetError");

        let answers = |mut client: TcpStream| drop(client.read_exact(&mut [0]).and_then(|()| client.write_all(b"!")));
        against(
            machine,
            "for s in [ask() for _ in range(200)]:\n  with s: s.send(b'?'); assert s.recv(1) == b'!'",
            answers,
        )
        .exits(0);
    }
}

#[test]
fn a_port_that_one_job_used_is_free_for_the_next() {
    if lacks("python3") {
        return;
    }
    for machine in machines() {
        let script = "import socket\nown = socket.socket(); own.bind(('127.0.0.1', 8000)); own.listen()
client = socket.create_connection(('127.0.0.1', 8000)); own.accept()[0].close(); client.recv(1)";
        let root = Root::new().on(machine);
        let run = block("python run", script);
        root.intent("a", "verify: exit-code", &run)
            .intent("b", "verify: exit-code", &run)
            .mdos("run-once --jobs 1")
            .exits(0);
    }
}
