use std::time::Duration;

use serde_json::json;

use super::{SECRET, online};
use crate::harness::{Root, lacks, lacks_namespaces};
use crate::mock::{Answer, Mock};
use crate::peers::Running;

/// A root with the intent `a`. `URL` in `with` stands for the mock.
fn calling(mock: &Mock, with: &str, keys: &str) -> Root {
    let root = online("");
    root.intent(
        "a",
        &format!("connector: http\nwith: {}\noutputs: out/a\n{keys}", with.replace("URL", &mock.url())),
        "",
    );
    root
}

#[test]
fn a_get_is_a_read_and_values_stay_in_their_places() {
    if lacks_namespaces() {
        return;
    }
    let mock = Mock::script([Answer::ok("hello")]);
    let with = "{url: 'URL/ü/${params.v}?a=${params.v}', query: {b: ['${params.v}', 2]}, \
        headers: {X-V: '${params.v}'}, basic_auth: {user: me, password: '${secrets.KEY}'}}";
    let root = calling(&mock, with, "params: {v: string}");
    root.mdos("run a v=../x?y=1&z#%41").exits(0);
    let heard = &mock.heard()[0];
    let started = root.last("operation.started");
    let value = "..%2Fx%3Fy%3D1%26z%23%2541";
    assert_eq!(heard.line, format!("GET /%C3%BC/{value}?a={value}&b={value}&b=2"));
    assert_eq!(heard.header("x-v"), "../x?y=1&z#%41");
    assert_eq!(heard.header("authorization"), "Basic bWU6aHVudGVyMi9odW50ZXIyK2h1bnRlcjI=");
    assert_eq!(heard.header("idempotency-key"), started["idempotency_key"]);
    assert_eq!(
        json!([started["effect"], started["network"], started["secrets"]]),
        json!(["read", [mock.address], ["KEY"]])
    );
    assert_eq!(root.read("workspace/out/a"), "hello");

    root.mdos("run a v=..").exits(1).says("cannot be part of the path");
    root.mdos("run a v=x\r\nEvil:1").exits(1).says("line break");
    assert_eq!(mock.heard().len(), 1);
    root.hides_the_secret();
}

#[test]
fn each_kind_of_body_arrives_with_its_type() {
    if lacks_namespaces() {
        return;
    }
    for (with, method, kind, body) in [
        (
            "json: {n: '${params.n}', s: 'a ${params.v}', t: true}",
            "POST",
            "application/json",
            r#"{"n":7,"s":"a \"<&","t":true}"#,
        ),
        (r#"body: '{"s": "${params.v}"}'"#, "POST", "application/json", r#"{"s": "\"<&"}"#),
        ("body: '<a>${params.v}</a>', headers: {content-type: text/xml}", "POST", "text/xml", "<a>&quot;&lt;&amp;</a>"),
        ("body: '[x] ${params.v}', method: patch", "PATCH", "text/plain; charset=utf-8", "[x] \"<&"),
        ("form: {a b: '${params.v}'}", "POST", "application/x-www-form-urlencoded", "a%20b=%22%3C%26"),
        ("file: 'in-${params.n}.csv', method: PUT", "PUT", "text/csv", "a,b\n"),
        ("json: [1], method: DELETE", "DELETE", "application/json", "[1]"),
        ("method: MKCOL", "MKCOL", "", ""),
    ] {
        let mock = Mock::script([Answer::status(201, "made")]);
        let root = calling(&mock, &format!("{{url: URL, {with}}}"), "params: {v: string, n: integer}");
        root.write("workspace/in-7.csv", "a,b\n").mdos("run a v=\"<& n=7").exits(0);
        let heard = &mock.heard()[0];
        assert_eq!((&*heard.line, heard.header("content-type"), &*heard.body), (&*format!("{method} /"), kind, body));
        assert_eq!(root.last("operation.started")["effect"], "write");
    }
}

#[test]
fn a_post_whose_answer_is_lost_is_unknown_unless_it_is_idempotent() {
    if lacks_namespaces() {
        return;
    }
    let malformed = Answer::Bytes(b"220 mail ready\r\n\r\n".to_vec());
    for lost in [Answer::dropped(), Answer::Stall, Answer::cut(), malformed, Answer::status(504, "")] {
        let mock = Mock::script([lost.clone(), lost, Answer::ok("fine")]);
        let with = "{url: URL, json: {}, timeout: 1s}";
        let root = calling(&mock, with, "effect: read\nbudget: {attempts: 3}");
        root.cycle().exits(1);
        root.is("a", "unknown", "mdos resolve").at("2100-01-01T00:00").exits(0);
        assert_eq!(mock.heard().len(), 1);

        calling(&mock, with, "idempotent: true").cycle().exits(0);
        let keys: Vec<_> = mock.heard().iter().map(|heard| heard.header("idempotency-key").to_owned()).collect();
        assert!(keys.len() == 3 && keys[0] != keys[1] && keys[1] == keys[2], "{keys:?}");
    }
}

#[test]
fn errors_say_whether_a_retry_can_help() {
    if lacks_namespaces() {
        return;
    }
    let busy = Answer::with(503, "Retry-After: 0\r\n", "");
    // The answer, the method, how often it is sent, and where the operation then stands.
    for (answer, method, tries, state, reason) in [
        (
            Answer::status(404, r#"{"message": "no such thing"}"#),
            "GET",
            1,
            "failed",
            "404 Not Found: no such thing (a retry will not help)",
        ),
        (Answer::status(500, SECRET), "GET", 2, "waiting", "[secret KEY] (a retry can help)"),
        (Answer::status(500, ""), "POST", 1, "failed", "part of its work"),
        (Answer::status(429, ""), "POST", 2, "waiting", "429"),
        (busy, "POST", 2, "waiting", "503"),
        (Answer::Stall, "GET", 2, "waiting", "no complete answer within 1 s"),
        (Answer::cut(), "GET", 2, "waiting", "was cut"),
        (Answer::status(206, "x"), "GET", 1, "failed", "only a part"),
        (Answer::Flood, "GET", 1, "failed", "larger than 1 KiB (`max_size`)"),
        (Answer::ok("x".repeat(1025)), "POST", 1, "failed", "part of its work"),
    ] {
        let mock = Mock::script([answer]);
        let with = format!("{{url: URL, method: {method}, retries: 1, timeout: 1s, max_size: 1k}}");
        let root = calling(&mock, &with, "budget: {attempts: 2}\nneeds: {secrets: KEY}");
        root.write("workspace/out/a", "earlier").cycle().exits(1);
        assert_eq!(
            (mock.heard().len(), &*root.is("a", state, reason).read("workspace/out/a")),
            (tries, "earlier"),
            "{reason}"
        );
        root.hides_the_secret();
    }
    let mock = Mock::script([Answer::status(404, "gone")]);
    calling(&mock, "{url: URL, expect: [2xx, 404]}", "").cycle().exits(0);

    // A port that is bound, and on which nothing listens.
    let socket = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let closed = std::net::SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
    for keys in ["", "needs: {network: '*'}"] {
        let root = calling(&mock, &format!("{{url: 'http://{closed}', json: 1, retries: 0}}"), keys);
        root.policy("| allow | `**` | network | `*` |").cycle().exits(1).says("nothing was sent");
        assert_eq!(root.last("operation.failed")["retryable"], true);
    }
}

#[test]
fn retry_after_is_waited_for_or_left_to_the_next_attempt() {
    if lacks_namespaces() {
        return;
    }
    let dated = "Date: Mon, 04 Jan 2100 08:00:00 GMT\r\nRetry-After: Mon, 04 Jan 2100 10:00:00 GMT\r\n";
    let mock =
        Mock::script([Answer::with(429, "Retry-After: 2\r\n", ""), Answer::with(429, dated, ""), Answer::ok("")]);
    let root = calling(&mock, "{url: URL, json: 1}", "budget: {attempts: 2}");
    root.at("2100-01-04T08:00").exits(1).says("asks for a wait of 2 h");
    assert!(mock.heard()[1].at - mock.heard()[0].at >= Duration::from_secs(2));
    root.at("2100-01-04T09:59").exits(0);
    assert_eq!(mock.heard().len(), 2);
    root.at("2100-01-04T10:01").exits(0).says("done");
    assert_eq!(mock.heard()[0].header("idempotency-key"), mock.heard()[2].header("idempotency-key"));
}

#[test]
fn a_wait_that_a_server_asks_for_holds_the_other_files_and_slots_too() {
    if lacks_namespaces() {
        return;
    }
    let busy_once = || Mock::script([Answer::with(429, "Retry-After: 3600\r\n", ""), Answer::ok("")]);
    let mock = busy_once();
    let root = calling(&mock, "{url: URL}", "each: 'in/*'");
    ["a", "b", "c"].iter().for_each(|name| _ = root.drop_file(&format!("workspace/in/{name}"), name));
    root.at("2100-01-04T08:00").exits(1);
    root.at("2100-01-04T08:30").exits(0);
    assert_eq!(mock.heard().len(), 1);
    root.is("a", "failed", "waits until 2100-01-04T09:00");
    root.at("2100-01-04T09:01").exits(0);
    assert_eq!(mock.heard().len(), 3);

    for (keys, asks) in [("", false), ("\nrecord: changes", false), ("", true)] {
        let mock = busy_once();
        let root = calling(&mock, "{url: URL}", &format!("schedule: every 10m{keys}"));
        root.at("2100-01-04T08:00").exits(1);
        root.at("2100-01-04T08:10").exits(0);
        root.at("2100-01-04T08:50").exits(0);
        assert_eq!(mock.heard().len(), 1);
        if asks {
            root.mdos("run a").exits(0);
        } else {
            root.at("2100-01-04T09:01").exits(0);
        }
        assert!(mock.heard().len() > 1);
    }
}

#[test]
fn a_redirect_is_gated_again_and_takes_no_credentials_elsewhere() {
    if lacks_namespaces() {
        return;
    }
    let other = Mock::script([Answer::ok("there")]);
    let away = format!("{}/end", other.url());
    let first = Mock::serve(move |heard, _| match &*heard.line {
        "GET /a/b" => Answer::redirect(301, "../c"),
        "GET /loop" => Answer::redirect(302, "/loop"),
        line => Answer::redirect(line.rsplit('/').next().unwrap().parse().unwrap_or(302), &away),
    });
    let with = "{url: URL/a/b, headers: {Authorization: 'Bearer ${secrets.KEY}', X-Key: plain, Accept: a/b}}";
    let granted = format!("needs: {{network: '{}'}}", other.address);
    calling(&first, with, "").cycle().exits(1).says(&format!("{} is not in `needs.network`", other.address));
    assert_eq!((first.heard()[1].header("authorization"), other.heard().len()), (&*format!("Bearer {SECRET}"), 0));

    let root = calling(&first, with, &granted);
    root.cycle().exits(0);
    let there = &other.heard()[0];
    assert_eq!(["authorization", "x-key", "accept"].map(|name| there.header(name)), ["", "", "a/b"]);
    assert_eq!(root.last("operation.started")["effect"], "read");

    calling(&first, "{url: URL/loop}", "").cycle().exits(1).says("`redirects` allows no more");
    calling(&first, "{url: URL/302, json: 1}", &granted).cycle().exits(1).says("does not say that the POST worked");
    calling(&first, "{url: URL/307, json: '${secrets.KEY}'}", &granted)
        .cycle()
        .exits(1)
        .says("the body holds a secret");
    calling(&first, "{url: URL/307, json: 1}", &granted).cycle().exits(0);
    calling(&first, "{url: URL/303, json: 1}", &granted).cycle().exits(0);
    assert_eq!(other.lines(), ["GET /end", "POST /end", "GET /end"]);
    // The POST was taken, so the failure of what follows must not make it look safe to send again.
    let root = calling(&first, "{url: URL/303, json: 1}", "");
    root.cycle().exits(1).says("part of its work");
}

#[test]
fn the_host_that_a_caller_or_a_secret_gives_is_gated() {
    if lacks_namespaces() {
        return;
    }
    let mock = Mock::serve(|heard, turn| Answer::status(if turn == 0 { 200 } else { 404 }, &heard.line));
    let root = calling(&mock, "{url: '${params.url}'}", "params: {url: string}");
    root.mdos(&format!("run a url={}/x?y=1", mock.url())).exits(0);
    root.mdos("run a url=http://127.0.0.2:9/").exits(1).says("no policy row allows network `127.0.0.2:9`");
    root.mdos("run a url=file:///etc/passwd").exits(1).says("starts with `https://`");
    let root = calling(&mock, "{url: '${params.url}'}", "params: {url: string}\nneeds: {network: localhost}");
    root.mdos(&format!("run a url={}", mock.url())).exits(1).says("not in `needs.network`");

    calling(&mock, "{url: '${secrets.KEY}'}", "").is("a", "invalid", "`needs.network` must name it");
    let root = calling(&mock, "{url: '${secrets.KEY}', json: 1}", "needs: {network: 127.0.0.1}");
    root.write("~/key", format!("{}/hook/hunter2hunter2hunter2", mock.url()))
        .cycle()
        .exits(1)
        .says("/hook/[secret KEY]");
    root.hides_the_secret();
    assert_eq!(mock.lines(), ["GET /x?y=1", "POST /hook/hunter2hunter2hunter2"]);
}

#[test]
fn only_a_whole_and_plain_answer_takes_the_place_of_a_file() {
    if lacks_namespaces() {
        return;
    }
    let root = online("");
    root.shell("printf unpacked | gzip > packed").exits(0);
    let packed = std::fs::read(root.path("packed")).unwrap();
    let head = format!("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n", packed.len());
    let answers = [Answer::cut(), Answer::Bytes([head.as_bytes(), &packed].concat()), Answer::status(304, "")];
    let mock = Mock::script([&answers[..], &[Answer::with(200, "Content-Encoding: br\r\n", "?")]].concat());
    let root = calling(&mock, "{url: URL, method: PUT, file: out/a, expect: [200, 304]}", "idempotent: true");
    root.write("workspace/out/a", "mine").cycle().exits(0);
    root.mdos("run a").exits(0).says("idle");
    root.mdos("run a").exits(1).says("compressed with `br`");
    assert_eq!((&*mock.heard()[1].body, &*root.read("workspace/out/a")), ("mine", "unpacked"));

    let page = Mock::script([Answer::ok("<html>Sign in")]);
    root.intent("b", &format!("connector: http\nwith: {{url: '{}'}}\noutputs: out/b.json", page.url()), "");
    root.cycle().exits(1).says("a body that is not JSON");

    let echo = Mock::serve(|heard, _| Answer::status(400, &heard.body));
    let root = calling(&echo, "{url: URL, body: '<a>${secrets.KEY}</a>', headers: {Content-Type: text/xml}}", "");
    root.write("~/key", "<hunter2&hunter2>").cycle().exits(1).says("<a>[secret KEY]</a>");
}

#[test]
fn a_handler_posts_its_event() {
    if lacks_namespaces() {
        return;
    }
    let mock = Mock::script([Answer::ok("")]);
    let root = calling(&mock, "{url: URL, file: $MDOS_EVENT}", "when: manual");
    root.job("bad", "verify: exit-code\non_failure: a", "false").cycle().exits(1);
    assert_eq!(mock.heard()[0].json()["intent"], "bad");

    let root = calling(&mock, "{url: URL, json: {text: '${event.intent}: ${event.reason}'}}", "when: manual");
    root.job("bad", "verify: exit-code\non_failure: a", "false").cycle().exits(1);
    assert_eq!(mock.heard()[1].json()["text"], "bad: the run block exited with 1");
}

#[test]
fn tls_is_checked_against_the_trusted_certificates() {
    if lacks("openssl") || lacks_namespaces() {
        return;
    }
    let root = online("");
    let make = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        openssl req -x509 $key -keyout ~/ca.key -out workspace/ca.pem -subj /CN=authority
        openssl req -x509 $key -keyout ~/site.key -out ~/site.pem -subj /CN=site -CA workspace/ca.pem -CAkey ~/ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    root.shell(make).exits(0);
    let site = Running::start(|port| {
        let mut command = root.command("openssl");
        command
            .current_dir(root.path("~/"))
            .args(["s_server", "-www", "-cert", "site.pem", "-key", "site.key", "-accept"]);
        command.arg(format!("127.0.0.1:{port}"));
        command
    });
    for (id, host, more) in [
        ("trusted", "127.0.0.1", "ca: ca.pem"),
        ("stranger", "127.0.0.1", "json: 1"),
        ("misnamed", "localhost", "ca: ca.pem"),
    ] {
        root.intent(
            id,
            &format!("connector: http\nwith: {{url: 'https://{host}:{}', {more}}}\noutputs: out/{id}", site.port),
            "",
        );
    }
    root.cycle().exits(1);
    root.is("trusted", "done", "").is("stranger", "failed", "nothing was sent: TLS").is(
        "misnamed",
        "failed",
        "not valid for name",
    );
}

#[test]
fn its_settings_are_checked_before_anything_runs() {
    let root = Root::new();
    for (with, reason) in [
        ("{}", "needs an address"),
        ("{url: example.org}", "starts with `https://`"),
        ("{url: 'https://me:pw@example.org'}", "basic_auth"),
        ("{url: 'https://example.org', method: PSOT}", "did you mean `POST`?"),
        ("{url: 'https://example.org', method: get, json: 1}", "a GET has no body"),
        ("{url: 'https://example.org', json: 1, form: {}}", "cannot both be given"),
        ("{url: 'https://example.org', headers: {Host: a}}", "sets `Host` itself"),
        ("{url: 'https://example.org', headers: {A: '${TOKEN}'}}", "write `${secrets.TOKEN}`"),
        ("{url: 'https://example.org', headers: {A: Bearer $TOKEN}}", "as it is written"),
        ("{url: 'https://example.org', expect: 2x0}", "not a status"),
        ("{url: 'https://example.org', timeout: 30}", "has no unit"),
        ("{url: 'https://example.org', header: {}}", "did you mean `headers`?"),
    ] {
        root.intent("a", &format!("connector: http\nwith: {with}\nverify: exit-code"), "");
        root.is("a", "invalid", reason).is("a", "invalid", "intents/a.md:4");
    }
}
