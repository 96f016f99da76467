//! `mdos allow`, `enable` and `disable`, and the denials that `check` foresees.

use serde_json::json;

use crate::harness::{HEADER, Root};

fn bare() -> Root {
    let root = Root::new();
    root.write("workspace/policies/default.md", HEADER);
    root
}

#[test]
fn allow_shows_the_narrowest_rows_and_adds_them_only_when_told() {
    let root = bare();
    root.write("~/data/a", "").write("workspace/todo.md", "- [ ] [run:: a] [name:: x] 📅 2100-01-01\n").simple("tell");
    let keys = "params: {name: {}}\ninputs: ['in/*.csv']\noutputs: ['out/${params.name}-${date}.txt']\non_failure: tell\n\
        needs: {read: ~/data, network: 'example.org:443'}";
    root.job("a", keys, r#"echo > "$MDOS_OUTPUT_1""#);
    let own = |rest: &str| format!("| allow | `intents/a.md` | {rest} |");
    let rows = [
        own("connector | `shell`"),
        own("output | `out/*-*.txt`"),
        own(&format!("read | `{}/**`", root.path("~/data").display())),
        own("network | `example.org:443`"),
        own("run | `tell`"),
        own("input | `in/*.csv`"),
        "| allow | `todo.md` | run | `a` |".to_owned(),
    ];
    root.mdos("allow a").exits(2).says(&format!("\n{}\n", rows.join("\n"))).says("--yes");
    assert!(!root.has("workspace/policies/allowed.md"));
    assert_eq!(root.mdos("allow a --yes --json").exits(0).json()["rows"], json!(rows));
    root.write("workspace/in/new.csv", "").mdos("run a name=x").exits(0);

    let policy = root.read("workspace/policies/allowed.md");
    root.mdos("allow a --yes").exits(0).says("needs no further");
    root.mdos("allow tell --yes").exits(0);
    assert!(root.read("workspace/policies/allowed.md").starts_with(&policy));
    root.mdos("run tell").exits(0);
}

#[test]
fn allow_asks_on_a_terminal() {
    if crate::harness::lacks("script") {
        return;
    }
    let root = bare();
    root.simple("a").shell("echo n | script -qec 'mdos allow a' /dev/null").exits(1).says("[y/N]");
    assert!(!root.has("workspace/policies/allowed.md"));
    root.shell("echo y | script -qec 'mdos allow a' /dev/null; mdos run a").exits(0);
}

#[test]
fn allow_never_overrides_a_deny_or_an_ask() {
    let root = bare();
    let rows = "| deny | `**` | network | `bad.example.org` |\n| ask | `**` | connector | `shell` |\n";
    root.write("workspace/policies/default.md", format!("{HEADER}{rows}"));
    root.job("a", "needs: {network: bad.example.org}\noutputs: out/a", "true");
    root.mdos("allow a --yes").exits(1).says("stays denied by policies/default.md:3").says("still needs an approval");
    let added = root.read("workspace/policies/allowed.md");
    assert!(added.contains("out/a") && !added.contains("network") && !added.contains("connector"), "{added}");
    root.is("a", "denied", "is denied by");
    root.job("b", "outputs: policies/more.md", "true").mdos("allow b --yes").exits(1).says("no row can allow");
}

#[test]
fn an_odd_name_gets_a_row_for_itself_alone_and_no_job_can_call_allow() {
    let root = bare();
    root.job("a", "outputs: ['out/a|b,c`.txt']", r#"echo > "$MDOS_OUTPUT_1""#).mdos("allow a --yes").exits(0);
    root.mdos("run a").exits(0);
    root.job("a", "outputs: ['out/a|b']", "true").mdos("run a").says("denied");

    let root = Root::new();
    root.write("mdos.yaml", "tools: [~/bin]").job(
        "wants",
        "needs: {network: example.org}\nwhen: manual\nverify: exit-code",
        "true",
    );
    root.policy("| allow | `**` | read | `/**` |").shell(r#"mkdir ~/bin; cp "$(command -v mdos)" ~/bin"#).exits(0);
    root.job("sly", "needs: {read: ..}\nverify: exit-code", r#"mdos -C "$MDOS_USER_HOME/../root" allow wants --yes"#);
    root.cycle().exits(1).says("failed");
    assert!(!root.has("workspace/policies/allowed.md"));
}

#[test]
fn check_shows_a_coming_denial_behind_a_failure_and_with_parameters() {
    let root = Root::new();
    root.job("a", "schedule: '@daily'\nverify: exit-code", "false").mdos("run a").exits(1);
    root.job("a", "schedule: '@daily'\nneeds: {network: example.org}\nverify: exit-code", "false");
    root.job("b", "params: {name: {}}\noutputs: 'other/${params.name}'", "true");
    root.job("c", "each: 'in/*.csv'\noutputs: 'other/${item}.json'", "true");
    root.job("d", "when: manual\nverify: exit-code", "true")
        .write("workspace/todo.md", "- [ ] [run:: d] 📅 2100-01-01\n");
    let ran =
        root.mdos("check").says("`a` is `failed`").says("\n| allow | `intents/a.md` | network | `example.org` |\n");
    ran.says("| output | `other/*` |")
        .says("| output | `other/in/*.csv.json` |")
        .says("| allow | `todo.md` | run | `d` |");
}

#[test]
fn enable_and_disable_change_only_that_key() {
    for (before, disabled, enabled) in [
        ("", "enabled: false\r\n", "enabled: true\r\n"),
        ("Enabled:  yes # why\r\n", "Enabled:  false # why\r\n", "Enabled:  true # why\r\n"),
        ("enabled:\r\n", "enabled: false\r\n", "enabled: true\r\n"),
        ("\"enabled\": \"true\"\r\n", "\"enabled\": false\r\n", "\"enabled\": true\r\n"),
    ] {
        let root = Root::new();
        let text = |key: &str| {
            let front =
                format!("\u{feff}---\r\nmdos: intent\r\n{key}env: {{enabled: x}}\r\nverify: exit-code\r\n---\r\n");
            [front.as_bytes(), b"enabled: caf\xe9\r\n```sh run\r\ntrue\r\n```"].concat()
        };
        let read = || std::fs::read(root.path("workspace/a.md")).unwrap();
        root.write("workspace/a.md", text(before)).mdos("enable a").exits(0).says("nothing had to change");
        root.mdos("disable a").exits(0);
        assert_eq!(String::from_utf8_lossy(&read()), String::from_utf8_lossy(&text(disabled)));
        root.is("a", "idle", "").mdos("enable a").exits(0);
        assert_eq!(read(), text(enabled));
    }
}

#[test]
fn allow_writes_no_row_for_a_machine_path_that_changes() {
    let root = bare();
    root.job("a", "params: {d: {}}\nneeds: {read: '~/${params.d}', write: '~/${date}'}\nverify: exit-code", "true");
    root.mdos("allow a --yes").exits(1).says("write that row yourself");
    let added = root.read("workspace/policies/allowed.md");
    assert!(!added.contains("| read |") && !added.contains("| write |"), "{added}");
}
