//! Sets a root up, and has `stories.mjs` use the page in headless Chromium.

use super::{Served, asking};
use crate::harness::{PAUSE, Root, WRITES_HOME, finish, lacks, skips_without};
use crate::peers;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/serve");

fn lacks_browser() -> bool {
    skips_without("target/peers/browser, from tests/peers/install", peers::path("browser").exists())
        || lacks("chromium")
        || lacks("node")
}

fn tell(story: &str, root: &Root) {
    let served = Served::start(root, "");
    let mut node = root.command("node");
    node.args([&format!("{HERE}/stories.mjs"), story, &served.url]).env("PEERS", peers::path(""));
    finish(node.spawn().unwrap()).exits(0);
}

/// It leaves its pictures in `target/screenshots`.
#[test]
fn every_view_is_accessible_and_fits_a_phone_in_light_and_dark() {
    if !lacks_browser() {
        let root = Root::absent();
        root.shell(&format!("'{HERE}/showcase' .")).exits(0);
        tell("tour", &root);
    }
}

#[test]
fn a_request_is_approved_by_keyboard_and_never_swapped() {
    if !lacks_browser() {
        let root = Root::new();
        asking(&root, "send", "first");
        root.cycle().exits(0);
        tell("approve", &root);
        assert_eq!((root.read("workspace/out/send").as_str(), root.events("approval.granted").len()), ("second\n", 1));
    }
}

#[test]
fn a_job_is_run_cancelled_resolved_and_another_rejected() {
    if !lacks_browser() {
        let root = Root::new();
        let keys = format!("params: {{to: string, loud: {{type: boolean, default: false}}}}\n{WRITES_HOME}");
        root.job(
            "send",
            &keys,
            &format!("echo \"$MDOS_PARAM_TO $MDOS_PARAM_LOUD\" > \"$MDOS_USER_HOME/sent\"; {PAUSE}"),
        );
        asking(&root, "risky", "no");
        root.cycle().exits(0);
        tell("decide", &root);
        assert_eq!(root.read("~/sent"), "a & b true\n");
        root.is("send", "done", "person").is("risky", "cancelled", "too risky");
    }
}

#[test]
fn text_from_notes_logs_and_artifacts_stays_text() {
    if !lacks_browser() {
        let root = Root::new();
        let markup = r#""'><img src=x onerror=alert(1)><svg onload=alert(1)>"#;
        let keys = format!("outputs: ['out/<i>.html']\nparams: {{p: {{default: '{}'}}}}", markup.replace('\'', "''"));
        let print = "echo \"$MDOS_PARAM_P\"";
        let script = format!("{print} | tee 'out/<i>.html'; echo '</pre><script>alert(1)</script>'");
        root.intent(
            &format!("{markup}?#%"),
            &format!("when: once\n{keys}"),
            &format!("# {markup}\n```sh run\n{script}\n```\n"),
        );
        root.job(
            "fails",
            &format!("when: once\non_failure: '<b>'\n{}", keys.replace("<i>", "f")),
            &format!("{print}; exit 1"),
        );
        root.job("<b>", "when: manual\nverify: exit-code", "true").job("<u>", &format!("{markup}: 1"), "");
        root.job("asks", "approval: required\nverify: exit-code", &format!("# \u{202e}\u{200b} {markup}"));
        root.write(&format!("workspace/{markup}.md"), format!("- [ ] {markup} [x](javascript:alert(1))\n"));
        root.cycle().exits(1);
        tell("text", &root);
    }
}

#[test]
fn the_page_asks_for_its_token() {
    if !lacks_browser() {
        tell("door", Root::new().simple("one"));
    }
}
