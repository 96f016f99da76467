use crate::harness::{Root, lacks};
use crate::machines::machines;
use crate::mock::{Answer, Mock};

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
        .says("waits for a person");
    let table: Vec<_> = ran.stdout.lines().filter(|line| line.starts_with('|')).collect();
    root.write("workspace/policies/cron.md", table.join("\n") + "\n| allow | `**` | write | `~` |\n")
        .mdos("check")
        .exits(0);
    root.at("2100-01-04T07:30").exits(0);
    assert!(root.starts().is_empty() && root.read("reports/README.md").contains(r"Greet \`everyone"));

    root.shell("for id in $(basename -s .md workspace/intents/*); do mdos enable $id; done").exits(0);
    root.at("2100-01-04T07:30").exits(0);
    root.at("2100-01-04T23:00").exits(0);
    assert_eq!(root.read("~/greeting"), "hello  world 100%\n");
    assert_eq!(root.read("~/letter"), "Dear Joe,\nit's ```fine```\n");
    assert_eq!(root.read("~/numbers"), "1 2 3\n");

    let before = root.snapshot("workspace");
    root.mdos("import crontab ../home/tab").exits(0).says("kept");
    assert!(root.snapshot("workspace") == before && root.snapshot("workspace/intents").len() == 3);
}

#[test]
fn import_writes_the_needs_that_it_can_see() {
    let root = Root::new();
    root.shell("mkdir ~/www ~/backup ~/logs ~/app; touch ~/app/app.db ~/run.sh").exits(0);
    root.write("~/tidy", "#!/usr/bin/env bash\n# ls ~/app\nls ~/www ~/absent > ~/logs/list\n~/tidy\n");
    for (command, id, needs) in [
        (
            "tar czf ~/backup/www-$(date +\\%F).tgz ~/www 2>> ~/logs/tar.log",
            "tar-czf",
            r#"read: ["~/www"] write: ["~/backup","~/logs"]"#,
        ),
        ("nice rsync -a $HOME/www/ me@nas.lan:www", "rsync-www", r#"read: ["~/www"] network: ["nas.lan:22"]"#),
        ("curl -fsS 'https://ping.example.org/a?b' > /dev/null", "curl-ping", r#"network: ["ping.example.org:443"]"#),
        ("find ~/logs -name '*.log' -mtime +9 -delete", "find-logs", r#"write: ["~/logs"]"#),
        (
            "pg_dump shop | gzip > backup/shop.gz",
            "pg-dump-shop",
            r#"write: ["~/backup"] sockets: ["/var/run/postgresql/.s.PGSQL.5432"]"#,
        ),
        ("sqlite3 ~/app/app.db \".backup $HOME/backup/a.db\"", "sqlite3-app", r#"write: ["~/app","~/backup"]"#),
        ("flock -n /tmp/a.lock ./run.sh", "run", r#"read: ["~/run.sh"]"#),
        ("sed /^#/d ~/www/$1 /$2", "sed-d", r#"read: ["~/www"]"#),
        ("~/tidy", "tidy", r#"read: ["~/tidy","~/www"] write: ["~/logs"]"#),
        ("PGHOST=/run/pg PGPORT=7 psql shop", "psql-shop", r#"sockets: ["/run/pg/.s.PGSQL.7"]"#),
        ("tar cf - ~/www | sum", "tar-cf", r#"read: ["~/www"]"#),
        ("pgrep -x nginx || echo down", "pgrep-nginx", "processes: true"),
    ] {
        root.write("~/tab", format!("@daily {command}\n")).mdos("import crontab ../home/tab").exits(0);
        let text = root.read(&format!("workspace/intents/cron-{id}.md"));
        let written =
            text.split("needs:\n").nth(1).unwrap_or_default().lines().map_while(|line| line.strip_prefix("  "));
        assert_eq!(written.collect::<Vec<_>>().join(" "), needs, "{command}");
    }
}

#[test]
fn import_warns_of_what_would_go_wrong_and_takes_its_flags() {
    let root = Root::new();
    root.write(
        "~/tab",
        "0 15 6 * * * * echo hi\n# Is it up?\n@hourly ps ax | grep -q x || serve &\n@daily a && b\n@daily a && b\n",
    );
    let ran = root
        .mdos("import crontab ../home/tab")
        .exits(0)
        .says("more than five fields")
        .says("`ps` in a job")
        .says("waits for a person");
    assert_eq!(ran.stdout.matches("starts with `&`").count(), 1);
    assert_eq!(
        Vec::from_iter(root.snapshot("workspace/intents").into_keys()),
        ["cron-a-2.md", "cron-a.md", "cron-is-it-up.md"]
    );

    let root = Root::new();
    let ran = root.write("~/tab", "@daily touch ~/done\n").mdos("import crontab ../home/tab --idempotent --unconfined");
    assert!(!ran.exits(0).says("| unconfined | `cron-touch-done` |").stdout.contains("waits for a person"));
    root.shell("mdos allow cron-touch-done --yes; mdos enable cron-touch-done; mdos run cron-touch-done").exits(0);
    assert!(root.has("~/done") && root.last("operation.started")["idempotent"] == true);
}

#[test]
fn import_warns_of_a_pipeline_and_of_a_signal() {
    let root = Root::new();
    root.write("~/tab", "@daily false | cat\n@daily false || echo '|'\n@daily kill -0 1\n");
    let ran = root.mdos("import crontab ../home/tab").exits(0).says("even `kill -0` fails");
    assert_eq!(ran.stdout.matches("only the last command of its pipeline").count(), 1);
    root.mdos("run cron-false --trace").exits(0).says("blocked nothing that `cron-false`");
}

#[test]
fn a_command_that_becomes_a_title_keeps_its_asterisks() {
    let root = Root::new();
    root.write("~/tab", "@daily echo '*.log.*'\n").mdos("import crontab ../home/tab").exits(0);
    assert!(root.cycle().exits(0).stdout.is_empty());
    assert_eq!(root.events("intent.seen")[0]["payload"]["title"], "echo '*.log.*'");
}

#[test]
fn a_ten_line_crontab_runs_confined_after_one_round_of_import_trace_and_allow() {
    if ["rsync", "sqlite3", "curl", "git", "pgrep"].into_iter().any(lacks) {
        return;
    }
    for machine in machines().take(2) {
        let site = Mock::script([Answer::ok("pong")]);
        let root = Root::new().on(machine);
        root.write("workspace/policies/default.md", crate::harness::HEADER).write("~/www/index.html", "home");
        root.write(
            "~/bin/report",
            format!(
                "#!/bin/sh\nc=~/etc; u={}\ncat $c/report.conf > ~/reports/today\ncurl -fsS $u/report\n",
                site.url()
            ),
        );
        let prepare = "cd; mkdir backup mirror logs app etc reports; chmod +x bin/report; echo conf > etc/report.conf
            touch -d 2001-01-01 logs/old.log; echo text > logs/app.log; sqlite3 app/app.db 'pragma journal_mode=wal' 'create table t(n)'
            git init -q notes; echo note > notes/a";
        root.shell(prepare).exits(0);
        let tab = format!(
            r#"0 1 * * * tar czf ~/backup/www-$(date +\%F).tgz -C ~/www .
0 2 * * * rsync -a --delete ~/www/ ~/mirror/
0 3 * * * sqlite3 ~/app/app.db ".backup $HOME/backup/app.db"
0 4 * * * find ~/logs -name '*.log' -mtime +30 -delete
0 5 * * * gzip -k ~/logs/app.log -c > ~/backup/app.log.gz
0 6 * * * curl -fsS {}/ping > ~/logs/ping.log
0 7 * * * pgrep -x mdos > /dev/null || echo down >> ~/logs/alerts
0 8 * * * cd ~/notes && git add -A && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m auto
0 9 * * * df -h / >> ~/logs/disk.log
0 10 * * * ~/bin/report >> ~/logs/report.log 2>&1
"#,
            site.url()
        );
        let imported = root.write("~/tab", tab).mdos("import crontab ../home/tab --json").exits(0).json();
        for imported in imported["intents"].as_array().unwrap() {
            let id = imported["intent"].as_str().unwrap();
            let file = format!("workspace/intents/{id}.md");
            root.mdos(&format!("allow {id} --yes")).exits(0);
            let needs = root.mdos(&format!("run {id} --trace --json")).json()["needs"].as_str().unwrap().to_owned();
            if !needs.is_empty() {
                let text = root.read(&file);
                let (before, rest) = text.split_once("needs:\n").unwrap();
                root.write(&file, format!("{before}{needs}{}", &rest[rest.find("x-crontab").unwrap()..]));
                root.mdos(&format!("allow {id} --yes")).exits(0);
            }
            root.mdos(&format!("enable {id}")).exits(0);
        }
        root.at("2100-01-01T00:00");
        let ran = root.at("2100-01-01T12:00").exits(0);
        assert_eq!(ran.stdout.matches(" done ").count(), 10, "{}", ran.stdout);
        let check = "set -x; cd; grep conf reports/today; grep pong logs/report.log logs/ping.log; test ! -e logs/alerts -a ! -e logs/old.log
            cmp www/index.html mirror/index.html; tar tzf backup/www-*.tgz; sqlite3 backup/app.db 'select * from t'; git -C notes show HEAD:a";
        root.shell(check).exits(0);
    }
}

#[test]
fn a_script_that_is_found_through_path_is_read_for_its_needs() {
    let root = Root::new();
    root.write("~/bin/tidy", "#!/bin/sh\ntouch ~/Scans/seen\n").write("~/Scans/seen", "");
    root.shell(r#"printf 'PATH=%s/bin:/usr/bin:/bin\n@daily tidy\n' "$HOME" | mdos import crontab -"#).exits(0);
    let intent = root.read("workspace/intents/cron-tidy.md");
    assert!(intent.contains(r#"read: ["~/bin/tidy"]"#) && intent.contains(r#"write: ["~/Scans/seen"]"#), "{intent}");
}

#[test]
fn after_cd_only_a_pattern_that_the_shell_expands_names_a_folder() {
    for (command, needs) in [
        ("jq -s '.[0]*2' *.json", r#"read: ["~/app"]"#),
        ("cat */*.log", r#"read: ["~/app"]"#),
        ("rm -f logs/*.log old/*.log", r#"write: ["~/app/logs"]"#),
        ("find logs -name '*.log' -delete", r#"write: ["~/app/logs"]"#),
        (r"find logs -name \*.log -delete", r#"write: ["~/app/logs"]"#),
        ("sed 's/a.*/b/' logs/a.log", r#"read: ["~/app/logs/a.log"]"#),
        ("cd logs && cd .. && rm -f *.tmp", r#"write: ["~/app"]"#),
    ] {
        let root = Root::new();
        root.write("~/app/logs/a.log", "").write("~/cron", format!("# Sum\n@daily cd ~/app && {command}\n"));
        root.shell("mdos import crontab ~/cron").exits(0);
        let intent = root.read("workspace/intents/cron-sum.md");
        assert!(intent.contains(&format!("needs:\n  {needs}\nx-crontab")), "{intent}");
    }
}
