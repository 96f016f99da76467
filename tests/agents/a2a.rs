use serde_json::{Value, json};

use super::PRIVATE;
use crate::harness::{Root, WRITES_HOME, eventually, finish};
use crate::peers::{self, lacks_peer};
use crate::serve::Served;

const ASKS: &str = "when: manual\napproval: required\noutputs: [out/asks]";

fn start(root: &Root, agent: &str) -> Served {
    Served::command(root, &format!("a2a --json --listen 0 --keep-token --agent {agent}"))
}

fn rpc(server: &Served, method: &str, params: Value) -> Value {
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
    // HTTP/1.0 keeps a late answer free of chunks.
    let Served { address, token, .. } = server;
    let head = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\nA2A-Version: 1.0");
    server
        .raw(&format!("POST / HTTP/1.0\r\n{head}\r\nContent-Length: {}\r\n\r\n{request}", request.len()))
        .is(200)
        .json()
}

fn message(id: &str, text: &str) -> Value {
    json!({"message": {"messageId": id, "role": "ROLE_USER", "parts": [{"text": text}]}})
}

fn send(server: &Served, id: &str, text: &str) -> Value {
    rpc(server, "SendMessage", message(id, text))["result"]["task"].take()
}

fn send_without_waiting(server: &Served, id: &str, text: &str) -> Value {
    let mut params = message(id, text);
    params["configuration"] = json!({"returnImmediately": true});
    rpc(server, "SendMessage", params)["result"]["task"].take()
}

fn state(task: &Value) -> &str {
    task["status"]["state"].as_str().unwrap_or_else(|| panic!("{task}")).trim_start_matches("TASK_STATE_")
}

fn reaches(server: &Served, task: &Value, wanted: &str) {
    eventually(wanted, || state(&rpc(server, "GetTask", json!({"id": task["id"]}))["result"]) == wanted);
}

#[test]
fn the_official_client_runs_follows_an_approval_cancels_and_is_refused() {
    if lacks_peer("sdks") {
        return;
    }
    let root = Root::new();
    root.grant("allow agent:a run greet; allow agent:a run asks; allow agent:a run slow; allow agent:a input out/**");
    root.job(
        "greet",
        "when: manual\nparams: {n: integer}\noutputs: out/greeting",
        "echo hello $MDOS_PARAM_N > out/greeting",
    );
    root.job("asks", ASKS, "echo yes > out/asks").job(
        "slow",
        "when: manual\nidempotent: true\nverify: exit-code",
        "sleep 100",
    );
    let server = start(root.manual("other").simple("due"), "a");
    let mut client = root.command(&peers::path("sdks/bin/python").to_string_lossy());
    client.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/a2a_client.py"));
    let printed = finish(client.args([&format!("http://{}", server.address), &server.token]).spawn().unwrap()).exits(0);
    let expected = [
        "skills asks greet slow",
        r"allowed ['hello 2\n'] True",
        r"approved ['yes\n'] ['yes\n']",
        "cancelled CANCELED",
        "refused denied: not started: no policy row allows agent:a to run `other`",
        "listed REJECTED CANCELED COMPLETED COMPLETED",
        "TaskNotCancelableError",
        "TaskNotFoundError",
    ];
    assert_eq!(printed.stdout.lines().collect::<Vec<_>>(), expected);
    assert_eq!(root.starts(), "greet asks slow");
    assert_eq!(root.last("operation.cancelling")["agent"], "a");
}

#[test]
fn a_task_outlives_its_server_and_a_message_id_runs_once() {
    let root = Root::new();
    root.grant("allow agent:* run *; allow agent:* input out/**").manual("x").job("asks", ASKS, "echo 1 > out/asks");
    root.job("slow", "when: manual\noutputs: out/slow", "sleep 1; echo 1 > out/slow");
    let server = start(&root, "a");
    let asking = send(&server, "1", "asks");
    let running = send_without_waiting(&server, "2", "slow");
    reaches(&server, &running, "WORKING");
    let token = server.token.clone();
    drop(server);
    root.mdos("approve asks").exits(0);

    let server = start(&root, "a");
    assert!(server.token == token && state(&asking) == "AUTH_REQUIRED");
    reaches(&server, &asking, "COMPLETED");
    reaches(&server, &running, "COMPLETED");
    let tasks = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| send(&server, "3", "x"))).map(|t| t.join().unwrap())
    });
    assert!(
        tasks.iter().all(|task| *task == tasks[0]) && tasks[0]["artifacts"][0]["parts"][0]["text"] == "made by x\n"
    );
    assert_eq!(rpc(&server, "SendMessage", message("3", "slow"))["error"]["code"], -32602);
    assert_eq!(root.starts(), "slow asks x");

    let other = start(&root, "b");
    assert_ne!(other.token, token);
    assert_eq!(rpc(&other, "GetTask", json!({"id": running["id"]}))["error"]["code"], -32001);
    assert_eq!(rpc(&other, "ListTasks", json!({}))["result"]["totalSize"], 0);
}

#[test]
fn no_message_approves_and_an_agent_can_take_its_request_back() {
    let root = Root::new();
    let server = start(root.grant("allow agent:a run *").job("asks", ASKS, "echo 1 > out/asks"), "a");
    let asking = send(&server, "1", "asks");
    let mut approval = message("2", "approve");
    approval["message"]["taskId"] = asking["id"].clone();
    assert_eq!(state(&rpc(&server, "SendMessage", approval.clone())["result"]["task"]), "AUTH_REQUIRED");
    for _ in 0..2 {
        let cancelled = rpc(&server, "CancelTask", json!({"id": asking["id"]}))["result"].take();
        assert!(state(&cancelled) == "CANCELED" && cancelled["metadata"]["code"] != "rejected", "{cancelled}");
    }
    assert_eq!(rpc(&server, "SendMessage", approval)["error"]["code"], -32004);
    assert_eq!(root.starts(), "");
}

#[test]
fn a_job_that_may_have_had_its_effect_is_not_called_cancelled() {
    let root = Root::new();
    root.grant("allow agent:a run *").job("pay", &format!("when: manual\n{WRITES_HOME}"), "sleep 100");
    let server = start(&root, "a");
    let task = send_without_waiting(&server, "1", "pay");
    reaches(&server, &task, "WORKING");
    let ended = rpc(&server, "CancelTask", json!({"id": task["id"]}))["result"].take();
    assert!(state(&ended) == "INPUT_REQUIRED" && ended["metadata"]["state"] == "unknown", "{ended}");
}

#[test]
fn an_artifact_is_given_only_if_the_agent_may_read_it() {
    let root = Root::new();
    root.grant("allow agent:a run *; allow agent:a input out/open/**").write("workspace/secret.md", PRIVATE);
    let script =
        format!("cd out; echo {PRIVATE} > closed; printf 'a\\0' > open/raw; yes | head -c 5000000 > 'open/a b'");
    root.job("x", "when: manual\noutputs: [out/closed, out/open/raw, out/open/a b]", &script);
    root.job("fails", "when: manual\ninputs: secret.md\nverify: exit-code", "cat secret.md >&2; exit 1");
    let server = start(&root, "a");
    let (task, failed) = (send(&server, "1", "x"), send(&server, "2", "fails"));
    assert!(state(&failed) == "FAILED" && !format!("{task}{failed}").contains(PRIVATE));
    let part = |name: &str| {
        let artifacts = task["artifacts"].as_array().unwrap();
        artifacts.iter().find(|artifact| artifact["name"] == name).map(|artifact| artifact["parts"][0].clone())
    };
    assert!(part("out/open/raw").unwrap()["raw"] == "YQA=" && part("out/closed").is_none());
    let url = part("out/open/a b").unwrap()["url"].as_str().unwrap().replace(&format!("http://{}", server.address), "");
    assert_eq!(server.get(&url).is(200).body.len(), 5_000_000);
    server.get(&url.replace("open%2Fa%20b", "closed")).is(404);
    server.raw(&format!("GET {url} HTTP/1.1\r\nHost: localhost\r\n\r\n")).is(401);
}

#[test]
fn tasks_are_listed_in_pages_the_latest_first() {
    let root = Root::new();
    let server = start(root.grant("allow agent:a run x").manual("x").manual("y"), "a");
    root.request("a", "x", "not a task");
    let mut in_context = message("0", "x");
    in_context["message"]["contextId"] = "c".into();
    let first = rpc(&server, "SendMessage", in_context)["result"]["task"]["id"].take();
    let later =
        ["x", "y", "x"].iter().zip(1..).map(|(intent, id)| send(&server, &format!("{id}"), intent)["id"].take());
    let [second, third, fourth] = <[Value; 3]>::try_from(later.collect::<Vec<_>>()).unwrap();
    let list = |params: Value| {
        let page = rpc(&server, "ListTasks", params)["result"].take();
        (page["tasks"].as_array().unwrap().iter().map(|task| task["id"].clone()).collect::<Value>(), page)
    };
    let (ids, page) = list(json!({"pageSize": 3}));
    assert!(ids == json!([fourth, third, second]) && page["totalSize"] == 4, "{page}");
    let (ids, page) = list(json!({"pageSize": 3, "pageToken": page["nextPageToken"]}));
    assert!(ids == json!([first]) && page["nextPageToken"] == "");
    assert_eq!(list(json!({"contextId": "c"})).0, json!([first]));
    assert_eq!(list(json!({"status": "TASK_STATE_REJECTED"})).0, json!([third]));
    assert_eq!(list(json!({"statusTimestampAfter": "2999-01-01T00:00:00Z"})).0, json!([]));
}

#[test]
fn only_the_card_is_open_and_bad_requests_are_answered() {
    let root = Root::new();
    root.grant("allow agent:a run x").intent(
        "x",
        "when: manual\nverify: exit-code",
        &format!("{PRIVATE}\n```sh run\ntrue\n```"),
    );
    let server = start(&root, "a");
    let card = server.raw("GET /.well-known/agent-card.json HTTP/1.1\r\nHost: localhost:9\r\n\r\n").is(200);
    assert!(card.json()["skills"][0]["id"] == "x" && !card.body.contains(PRIVATE));
    assert_eq!(card.json()["supportedInterfaces"][0]["url"], "http://localhost:9/");
    server.get("/.well-known/agent-card.json").says(PRIVATE);
    server.raw("GET /.well-known/agent-card.json HTTP/1.1\r\nHost: rebound.example\r\n\r\n").is(403);
    server.raw("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}").is(401);
    let page = Served::start(&root, "--keep-token");
    page.raw(&format!(
        "GET /api/v1/status HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\r\n",
        server.token
    ))
    .is(401);

    let code = |body: &str| server.send("POST /", "", body).is(200).json()["error"]["code"].take();
    assert_eq!(
        [code("{"), code("[]"), code(r#"{"jsonrpc":"2.0","id":1,"method":"message/send"}"#)],
        [-32700, -32600, -32009]
    );
    for (method, params, code) in [
        ("Approve", json!({}), -32601),
        ("SendMessage", json!({}), -32602),
        ("SendMessage", message("1", "please run x"), -32602),
        ("SendMessage", message("1", "x n=1"), -32602),
        ("SendMessage", message("", "x"), -32602),
        ("SendStreamingMessage", message("1", "absent"), -32602),
        ("ListTasks", json!({"pageSize": 0}), -32602),
        ("SubscribeToTask", json!({"id": "../x"}), -32001),
        ("CreateTaskPushNotificationConfig", json!({}), -32003),
    ] {
        assert_eq!(rpc(&server, method, params)["error"]["code"], code, "{method}");
    }
    assert_eq!(root.starts(), "");
}
