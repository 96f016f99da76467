//! Sets a root up, and has `stories.mjs` use the page in headless Chromium.

use super::{Served, asking};
use crate::harness::{PAUSE, Root, WRITES_HOME, block, finish, lacks, skips_without};
use crate::peers;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/serve");

pub fn lacks_browser() -> bool {
    skips_without("target/peers/browser, from tests/peers/install", peers::path("browser").exists())
        || lacks("chromium")
        || lacks("node")
}

pub fn tell(story: &str, root: &Root) {
    let served = Served::start(root, "--host mdos.localhost");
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

#[test]
fn a_job_that_was_approved_and_ends_unknown_says_so() {
    if !lacks_browser() {
        let root = Root::new();
        root.job("dies", &format!("approval: required\n{WRITES_HOME}"), "kill -9 $$").cycle().exits(0);
        tell("unknown", &root);
    }
}

#[test]
fn a_live_log_keeps_to_its_end_and_cancelling_asks_first() {
    if !lacks_browser() {
        let root = Root::new();
        let more = r#"until [ -e "$MDOS_USER_HOME/more" ]; do sleep 0.02; done; seq 501 600"#;
        root.job("slow", &format!("when: manual\n{WRITES_HOME}"), &format!("seq 500; {more}; {PAUSE}"));
        tell("live", &root);
        root.is("slow", "unknown", "");
    }
}

#[test]
fn damage_and_stopped_cycles_need_a_person() {
    if !lacks_browser() {
        let root = Root::new();
        root.job("hourly", "schedule: '0 * * * *'\noutputs: out/a", "echo made > out/a")
            .at("2020-01-01T00:00")
            .exits(0);
        root.mdos("status --check").exits(1).says("cycles have stopped");
        tell("health", &root);
        root.mdos("status --check").exits(0);
    }
}

#[test]
fn totals_cover_all_runs_and_runs_can_be_filtered() {
    if !lacks_browser() {
        let root = Root::new();
        let script = r#"echo '{"cost": 1, "tokens": 10}' > $MDOS_USAGE"#;
        root.job("paid", "schedule: '0 * * * *'\ncatch_up: 100\nverify: exit-code", script).job(
            "bad",
            "verify: exit-code",
            "false",
        );
        root.at("2020-01-31T00:00").exits(1);
        root.at("2020-02-02T04:00").exits(0);
        tell("totals", &root);
    }
}

#[test]
fn each_wrong_field_is_marked_and_a_failure_is_run_again() {
    if !lacks_browser() {
        let root = Root::new();
        let script =
            r#"seq 3000 > out/sum; test -e "$MDOS_USER_HOME/mended"; echo "$MDOS_PARAM_A $MDOS_PARAM_B" >> out/sum"#;
        root.job("sum", "params: {a: integer, b: number, c: string}\nneeds: {read: ['~/']}\noutputs: out/sum", script);
        tell("form", &root);
        assert_eq!(root.read("~/saved"), root.read("workspace/out/sum"));
    }
}

#[test]
fn a_request_shows_its_inputs_or_its_diff_and_an_approval_is_withdrawn() {
    if !lacks_browser() {
        let root = Root::new();
        root.write("workspace/letter.md", "Dear\u{200b} all\n").write("workspace/out/list.md", "milk\n");
        root.job("send", "approval: required\ninputs: [letter.md]\nverify: exit-code", "true");
        root.job("tidy", "approval: result\nedits: [out/list.md]", "echo oats > out/list.md").cycle().exits(0);
        tell("review", &root);
        root.cycle().exits(0);
        assert_eq!(root.is("send", "awaiting_approval", "").events("approval.withdrawn").len(), 1);
    }
}

#[test]
fn on_a_phone_the_cause_comes_first_the_graph_fits_and_a_typo_gets_a_page() {
    if !lacks_browser() {
        let root = Root::new();
        root.simple("s0");
        for step in 1..=4 {
            let keys = format!("inputs: [{{from: s{}}}]\noutputs: out/s{step}", step - 1);
            root.intent(
                &format!("s{step}"),
                &keys,
                &block("sh run", &format!("echo the cause | tee out/s{step}; test {step} != 4")),
            );
        }
        root.cycle().exits(1);
        tell("phone", &root);
    }
}

#[test]
fn the_page_works_behind_a_tls_proxy() {
    if !lacks_browser() && !lacks("openssl") {
        let root = Root::new();
        peers::certificate(&root);
        asking(&root, "send", "proxied");
        root.cycle().exits(0);
        tell("proxy", &root);
        assert_eq!(root.read("workspace/out/send"), "proxied\n");
    }
}
