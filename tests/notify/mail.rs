//! Mail, through aiosmtpd.

use super::root_with;
use crate::harness::{Root, lacks, skips_without};
use crate::peers::{self, Running};

fn server(root: &Root, mode: &str) -> Option<Running> {
    if skips_without("target/peers/mail, from tests/peers/install", peers::path("mail").exists()) || lacks("openssl") {
        return None;
    }
    peers::certificate(root);
    root.shell("mkdir ~/mail").exits(0);
    Some(Running::start(|port| {
        let mut command = root.command(peers::path("mail/bin/python").to_str().unwrap());
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/mail.py")).arg(port.to_string());
        command.arg(root.path("~/mail")).arg(mode).args([root.path("~/cert.pem"), root.path("~/key.pem")]);
        command
    }))
}

#[test]
fn an_alert_arrives_by_mail_and_a_jobs_text_adds_no_header() {
    let root = root_with("");
    let Some(server) = server(&root, "plain") else { return };
    root.write(
        "mdos.yaml",
        format!("notify: [{{mail: [me@example.org, you@example.org], smtp: 'smtp://127.0.0.1:{}'}}]", server.port),
    );
    root.job("Größe", "verify: exit-code", r"printf 'x\rBcc: other@example.org\r.\r'; false").cycle().exits(1);
    let mail = root.read("~/mail/0");
    for part in [
        "Subject: mdos (root): failed Größe\n",
        "Recipients: ['me@example.org', 'you@example.org']",
        "with 1: Bcc: other",
    ] {
        assert!(mail.contains(part), "{mail}");
    }

    // A result is sent whole, so its carriage returns get as far as the mail.
    let result = r#"printf 'x\rBcc: other@example.org\r.\ry' > "$MDOS_RESULT""#;
    root.job("news", "notify: done\nverify: exit-code", result).cycle().exits(0);
    let mail = root.read("~/mail/1");
    assert!(mail.contains("Recipients: ['me@example.org', 'you@example.org']"), "{mail}");
    assert!(mail.contains("x Bcc: other@example.org . y") && !mail.contains("\nBcc:"), "{mail}");
}

#[test]
fn a_password_is_sent_only_to_a_server_that_is_trusted() {
    for (mode, scheme) in [("smtps", "smtps"), ("starttls", "smtp")] {
        let root = root_with("");
        let Some(server) = server(&root, mode) else { return };
        let test = |password: &str, ca: &str| {
            let smtp = format!("{scheme}://me@example.org@localhost:{}", server.port);
            let channel = format!("{{mail: me@example.org, smtp: '{smtp}', password: PASSWORD, {ca}}}");
            root.write("mdos.yaml", format!("secrets: {{PASSWORD: {{file: ~/password}}}}\nnotify: [{channel}]"));
            root.write("~/password", password).mdos("notify --test")
        };
        test("letter-opener", "").exits(1);
        test("wrong-password", "ca: ~/cert.pem").exits(1).says("535");
        assert!(!root.has("~/mail/0"));
        test("letter-opener", "ca: ~/cert.pem").exits(0);
        assert!(root.read("~/mail/0").contains("Authenticated: True"));
    }
}
