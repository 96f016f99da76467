//! Who is turned away.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use super::{Served, inbox};
use crate::harness::Root;

#[test]
fn without_the_token_nothing_of_the_root_is_told_or_done() {
    let root = Root::new();
    root.simple("private-name").cycle().exits(0);
    let served = Served::start(&root, "");
    let host = &served.address;
    let token = &served.token;
    assert!(host.starts_with("127.0.0.1:"));
    let ask = |line: &str, header: &str| served.raw(&format!("{line} HTTP/1.1\r\nHost: {host}\r\n{header}\r\n\r\n"));
    let wrong = [
        "X: y",
        "Authorization: Bearer ",
        &format!("Authorization: Bearer {}", &token[1..]),
        &format!("Cookie: token={token}"),
    ];
    for header in wrong {
        for path in ["/view/", "/metrics", "/api/v1/status", &format!("/api/v1/runs?token={token}"), "/../mdos.yaml"] {
            ask(&format!("GET {path}"), header).is(401);
        }
        ask("POST /api/v1/intents/private-name/run", header).is(401);
        ask("POST /session", header).is(401);
    }
    let page = ask("GET /", "X: y").is(200).says("default-src 'none'").says("frame-ancestors 'none'");
    assert!(!page.head.contains("unsafe") && page.body == ask("GET /intents/private-name", "X: y").body);
    served.get("/api/v1/intents/private-name/run").is(405);
    served.get("/../mdos.yaml").is(404);
    assert_eq!(inbox(&root), 0);
    assert!(!root.snapshot("").values().any(|bytes| String::from_utf8_lossy(bytes).contains(token)));
    assert_ne!(*token, Served::start(&root, "").token);
}

#[test]
fn another_name_or_site_is_refused_even_with_the_token() {
    let root = Root::new();
    let served = Served::start(root.simple("one"), "--host Jobs.example");
    let as_host = |host: &str| {
        served
            .raw(&format!("GET /api/v1/chain HTTP/1.1\r\n{host}\r\nAuthorization: Bearer {}\r\n\r\n", served.token))
            .status
    };
    for host in ["localhost:9", "127.0.0.1", "[::1]:80", "[::1]", "jobs.example", "JOBS.example:443"] {
        assert_eq!(as_host(&format!("Host: {host}")), 200, "{host}");
    }
    for host in
        ["other.example", "localhost.example", "127.0.0.1.example:80", "localhost:1@other.example", "192.0.2.1", ""]
    {
        assert_eq!(as_host(&format!("Host: {host}")), 403, "{host}");
    }
    assert_eq!((as_host("X: y"), as_host("Host: localhost\r\nHost: other.example")), (403, 400));
    for origin in ["null", "http://other.example", "http://127.0.0.1:1", &format!("http://{}.example", served.address)]
    {
        let reply = served.send("POST /api/v1/intents/one/run", &format!("Origin: {origin}\r\n"), "").is(403);
        assert!(!reply.head.contains("Access-Control"));
    }
    served.send("GET /api/v1/chain", &format!("Origin: http://{}\r\n", served.address), "").is(200);
    assert_eq!(inbox(&root), 0);
}

#[test]
fn no_job_reads_a_kept_token() {
    let root = Root::new();
    root.write("mdos.yaml", "workspace: .").write("notes/a.md", "token").link("notes/linked.md", ".mdos/token");
    let rows =
        ["connector", "input", "output", "read"].map(|capability| format!("| allow | `**` | {capability} | `**` |\n"));
    root.write(
        "policies/all.md",
        format!("{}{}| allow | `**` | read | `/**` |\n", crate::harness::HEADER, rows.concat()),
    );
    let served = Served::start(&root, "--keep-token");
    let file = root.path(".mdos/token");
    let top = root.path("").display().to_string();
    assert!(!served.url.contains(&served.token) && file.metadata().unwrap().permissions().mode() & 0o777 == 0o600);
    for (id, keys) in [
        ("wide", "needs: {read: ['/']}".to_owned()),
        ("exact", format!("needs: {{read: ['{}']}}", file.display())),
        ("input", "inputs: [.mdos/token]".to_owned()),
        ("linked", "inputs: [notes/linked.md]".to_owned()),
        ("pack", "inputs: [notes/a.md]\ncontext: {query: token linked}".to_owned()),
    ] {
        let script = format!("cat '{top}/.mdos/token' .mdos/token notes/* $MDOS_CONTEXT > out/{id} || true");
        root.write(
            &format!("{id}.md"),
            format!("---\nmdos: intent\n{keys}\noutputs: [out/{id}]\n---\n```sh run\n{script}\n```\n"),
        );
    }
    root.cycle().exits(1);
    root.is("exact", "denied", "").is("linked", "denied", "").is("pack", "done", "");
    let holders =
        root.snapshot("").into_iter().filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains(&served.token));
    assert_eq!(holders.map(|(name, _)| name).collect::<Vec<_>>(), [".mdos/token"]);

    // What a page stores is another, which ends with the server.
    let session = served.send("POST /session", "", "").is(200).json();
    let mut again = Served::start(&root, "--keep-token");
    assert_eq!(again.token, served.token);
    again.token = session["token"].as_str().unwrap().to_owned();
    again.get("/metrics").is(401);
}

#[test]
fn what_is_malformed_or_slow_stops_nobody_else() {
    let root = Root::new();
    let served = Served::start(&root, "");
    let mut silent: Vec<_> = (0..20).map(|_| TcpStream::connect(&served.address).unwrap()).collect();
    silent.iter_mut().for_each(|stream| stream.write_all(b"GET / HT").unwrap());
    served.raw("\u{16}\u{3}\u{1}hello\r\n\r\n").is(400);
    served.raw("GET http://other.example/ HTTP/1.1\r\n\r\n").is(400);
    served.raw("POST /api/v1/cycle HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n").is(413);
    served.raw("POST /api/v1/cycle HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n").is(411);
    served.send("GET /", &format!("X: {}\r\n", "x".repeat(100_000)), "").is(431);
    served.send("POST /api/v1/cycle", "", "{").is(400);
    served.get("/view/intents/%ff%00").is(200).says("Nothing has the id");
    assert_eq!(served.send("HEAD /metrics", "", "").is(200).body, "");
    root.mdos(&format!("serve --listen {}", served.address)).exits(2).says("--listen");
}
