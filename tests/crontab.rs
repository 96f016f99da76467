use crate::harness::Root;

const CRONTAB: &str = r#"GREETING = "hello  world"
MAILTO=me
CRON_TZ=Europe/Berlin

# Greet `everyone`
# ```
30  8 * * mon-fri	false; echo "$GREETING 100\%" > greeting
@daily cat > letter%Dear Joe,%it's ```fine```
@reboot start-server
61 * * * * never
SHELL=/bin/bash
*/5 * * * * false | echo {1..3} > ~/numbers
"#;

#[test]
fn imported_jobs_are_off_and_then_do_what_cron_would() {
    let root = Root::new();
    root.write("~/tab", CRONTAB.replace('\n', "\r\n")).remove("workspace/policies");
    let ran = root
        .mdos("import crontab ../home/tab")
        .exits(0)
        .says("`MAILTO`")
        .says("tab:9:1")
        .says("tab:10:1")
        .says("`~/numbers`");
    let table: Vec<_> = ran.stdout.lines().filter(|line| line.starts_with('|')).collect();
    root.write("workspace/policies/cron.md", table.join("\n") + "\n| allow | `**` | write | `~` |\n")
        .mdos("check")
        .exits(0);
    root.at("2100-01-04T07:30").exits(0);
    assert!(root.starts().is_empty() && root.read("reports/README.md").contains(r"Greet \`everyone"));

    root.shell("sed -i \"s|^enabled: false|needs: {write: ['~/']}|\" workspace/intents/*").exits(0);
    root.at("2100-01-04T07:30").exits(0);
    root.at("2100-01-04T23:00").exits(0);
    assert_eq!(root.read("~/greeting"), "hello  world 100%\n");
    assert_eq!(root.read("~/letter"), "Dear Joe,\nit's ```fine```\n");
    assert_eq!(root.read("~/numbers"), "1 2 3\n");

    let before = root.snapshot("workspace");
    root.mdos("import crontab ../home/tab").exits(0).says("kept");
    assert!(root.snapshot("workspace") == before && root.snapshot("workspace/intents").len() == 3);
}
