//! Alerts and buttons, through a real ntfy server.

use serde_json::Value;

use super::root_with;
use crate::harness::{HEADER, Root, lacks, skips_without};
use crate::mock::{Answer, Mock};
use crate::peers::{self, Running};

struct Phone {
    root: Root,
    port: u16,
}

impl Phone {
    /// `keys` are more keys for the channel.
    fn new(keys: &str) -> Option<Self> {
        if skips_without("target/peers/ntfy, from tests/peers/install", peers::path("ntfy").exists()) || lacks("curl") {
            return None;
        }
        let port = peers::free_port();
        let secrets = "secrets: {TOKEN: {command: cat ~/token}}";
        let root = root_with(&format!("{secrets}\nnotify: [{{ntfy: 'http://127.0.0.1:{port}/home', {keys}}}]"));
        root.write("~/token", "none").write("workspace/policies/buttons.md", "---\ndecide_from: [ntfy]\n---\n");
        Some(Self { root, port })
    }

    fn start_server(&self, flags: &[&str]) -> Running {
        let mut command = self.root.command(peers::path("ntfy/bin/ntfy").to_str().unwrap());
        command.args(["serve", "--listen-http", &format!("127.0.0.1:{}", self.port), "--cache-file"]);
        command.arg(self.root.path("~/cache.db")).args(["--visitor-request-limit-burst", "1000"]).args(flags);
        Running::on(self.port, command)
    }

    fn messages(&self) -> Vec<Value> {
        let token = "$(grep tk_ ~/token | sed 's/^/Authorization: Bearer /')";
        let poll = format!("curl -sSf -H \"{token}\" '127.0.0.1:{}/home/json?poll=1'", self.port);
        self.root.shell(&poll).exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn last(&self) -> Value {
        self.messages().pop().unwrap()
    }

    /// Does what the ntfy app does for an `http` action.
    fn press(&self, message: &Value, label: &str) {
        let action = message["actions"].as_array().unwrap().iter().find(|action| action["label"] == label).unwrap();
        let text = |member: &str| action[member].as_str().unwrap();
        assert_eq!((text("action"), text("method")), ("http", "POST"));
        self.root.shell(&format!("curl -sSf -d '{}' '{}'", text("body"), text("url"))).exits(0);
    }

    fn asking(&self) -> &Root {
        let keys = "when: changed\napproval: required\ninputs: [in]\nneeds: {write: ['~/']}\nverify: exit-code";
        self.root.drop_file("workspace/in", "one\n").job("send", keys, r#"cat in >> "$MDOS_USER_HOME/sent""#)
    }
}

#[test]
fn a_server_that_is_down_for_the_first_failure_gets_the_alert_later() {
    let Some(phone) = Phone::new("") else { return };
    phone
        .root
        .job("a", "verify: exit-code", "echo 'no disk ü'; false")
        .at("2030-01-01T00:00")
        .exits(1)
        .says("will be tried again");
    let _server = phone.start_server(&[]);
    phone.root.at("2030-01-01T00:01").exits(0);
    phone.root.at("2030-01-01T00:02").exits(0);
    let messages = phone.messages();
    assert_eq!((messages.len(), &messages[0]["title"]), (1, &"mdos (root): failed a".into()));
    assert!(messages[0]["message"].as_str().unwrap().contains("no disk ü"));
}

#[test]
fn a_button_approves_once_and_a_replayed_or_stale_token_is_refused() {
    let Some(phone) = Phone::new("") else { return };
    let _server = phone.start_server(&[]);
    let root = phone.asking();
    root.cycle().exits(0);
    let first = phone.last();
    assert!(phone.messages().len() == 1 && first["message"].as_str().unwrap().contains("| cat in >>"), "{first}");
    let token = first["actions"][0]["body"].as_str().unwrap();
    assert!(root.snapshot("").values().all(|bytes| !String::from_utf8_lossy(bytes).contains(token)));

    phone.press(&first, "Approve");
    root.drop_file("workspace/in", "two, not one\n").cycle().exits(0).says("is out of date");
    let second = phone.last();
    assert!(!root.has("~/sent") && second["actions"] != first["actions"]);

    root.shell(&format!("curl -sSf -d guess 127.0.0.1:{}/home-replies", phone.port)).exits(0);
    phone.press(&second, "Approve");
    root.cycle().exits(0).says("done");
    assert_eq!(phone.last()["title"], "mdos (root): done send");

    // The same bytes make the same request again, which the used token must not approve.
    root.drop_file("workspace/in", "three\n").cycle().exits(0);
    root.drop_file("workspace/in", "two, not one\n").shell("mdos run send").says("awaiting_approval");
    phone.press(&second, "Approve");
    root.cycle().exits(0).says("was used already");
    assert_eq!((&*root.read("~/sent"), root.events("approval.granted").len()), ("two, not one\n", 1));
    root.is_idle();

    phone.press(&phone.last(), "Reject");
    root.cycle().exits(0);
    assert_eq!(root.events("approval.rejected")[0]["payload"]["reason"], "by a button");
    root.mdos("verify").exits(0);
}

#[test]
fn no_button_gets_round_approvers() {
    let Some(phone) = Phone::new("").filter(|_| !lacks("ssh-keygen")) else { return };
    let _server = phone.start_server(&[]);
    let root = phone.asking();
    root.cycle().exits(0);
    phone.press(&phone.last(), "Approve");
    root.shell("ssh-keygen -qt ed25519 -N '' -f ~/key").exits(0);
    root.write("workspace/policies/keys.md", format!("---\napprovers: [{:?}]\n---\n{HEADER}", root.read("~/key.pub")));
    root.job("other", "approval: required\nverify: exit-code", "true").cycle().exits(0);
    root.is("send", "awaiting_approval", "").mdos("check").says("a button has no signature");
    assert_eq!(
        (&phone.last()["title"], &phone.last()["actions"]),
        (&"mdos (root): awaiting approval other".into(), &Value::Null)
    );
}

#[test]
fn on_a_private_server_the_buttons_do_not_carry_the_channels_token() {
    let Some(phone) = Phone::new("token: TOKEN") else { return };
    let users = phone.root.path("~/users.db").display().to_string();
    let _server = phone.start_server(&["--auth-file", &users, "--auth-default-access", "deny-all"]);
    let ntfy = |words: &str| {
        let variables = format!("NTFY_PASSWORD=x NTFY_AUTH_FILE='{users}' NTFY_AUTH_DEFAULT_ACCESS=deny-all");
        phone.root.shell(&format!("{variables} '{}' 2>&1 {words}", peers::path("ntfy/bin/ntfy").display())).exits(0)
    };
    phone.root.mdos("notify --test").exits(1).says("check the token");
    ntfy("user add --role admin me");
    ntfy("token add me | grep -o 'tk_[a-z0-9]*' > ~/token");
    phone.root.mdos("notify --test").exits(1).says("a button cannot post");
    ntfy("access everyone home-replies write");
    phone.root.mdos("notify --test").exits(0);
    phone.asking().cycle().exits(0);
    assert!(!phone.last().to_string().contains("tk_"));
    phone.press(&phone.last(), "Approve");
    phone.root.cycle().exits(0).says("done");
}

#[test]
fn replies_are_polled_only_while_a_request_waits() {
    let server = Mock::script([Answer::ok("")]);
    let root = root_with(&format!("notify: [{{ntfy: '{}/home'}}]", server.url()));
    root.write("workspace/policies/buttons.md", "---\ndecide_from: [ntfy]\n---\n").simple("a").cycle().exits(0);
    assert_eq!(root.is_idle().is_idle().events("notification.sent").len() + server.heard().len(), 0);
    root.job("asks", "approval: required\nverify: exit-code", "true").cycle().exits(0);
    root.is_idle().mdos("approve asks").exits(0);
    root.cycle().exits(0);
    root.is_idle();
    assert_eq!(server.lines(), ["POST /", "GET /home-replies/json?poll=1&since=all", "POST /"]);
}

#[test]
fn a_reply_topic_that_cannot_be_read_needs_a_person_only_while_a_request_waits() {
    let server =
        Mock::serve(|heard, _| if heard.line.starts_with("GET") { Answer::status(403, "") } else { Answer::ok("") });
    let root = root_with(&format!("notify: [{{ntfy: '{}/home'}}]", server.url()));
    root.write("workspace/policies/buttons.md", "---\ndecide_from: [ntfy]\n---\n");
    root.job("first", "approval: required\nverify: exit-code", "true");
    for time in ["00:00", "00:05", "00:10"] {
        root.at(&format!("2030-01-01T{time}")).exits(0);
    }
    root.at("2030-01-01T00:20").exits(1).says("reply topic that cannot be read");
    root.mdos("reject first").exits(0);
    root.at("2030-01-01T00:21").exits(0);
    root.mdos("notify").exits(0);
    root.job("second", "approval: required\nverify: exit-code", "true").at("2030-01-20T00:00").exits(0);
}
