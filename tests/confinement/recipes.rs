//! The recipes for a server, each with only the rows that it asks for.

use super::postgres::Postgres;
use crate::harness::{HEADER, Root, lacks};
use crate::machines::machines;
use crate::mock::{Answer, Mock};

fn bare(root: Root) -> Root {
    root.write("workspace/policies/default.md", HEADER);
    root
}

#[test]
fn restic_backs_up_checks_and_only_then_prunes() {
    if lacks("restic") {
        return;
    }
    for machine in machines().take(2) {
        let root = bare(Root::new().on(machine));
        root.write("mdos.yaml", "timezone: UTC\nsecrets: {RESTIC_PASSWORD: {file: ~/password}}")
            .write("~/password", "open sesame");
        root.write("~/my-files/a b.txt", "alpha").shell("mkdir ~/repo").exits(0);
        root.mdos("new safe --from restic --allow source=~/my-files repository=~/repo").exits(0);
        root.at("2100-01-01T00:00").exits(0);
        root.at("2100-01-01T02:30").exits(0);
        assert_eq!(root.starts(), "safe safe-check safe-prune");
        root.shell(r#"restic -r ~/repo -p ~/password dump latest ~/my-files/"a b.txt""#).exits(0).says("alpha");

        root.remove("~/my-files/a b.txt").at("2100-01-02T02:30").exits(1).says("has no file");
        assert_eq!(root.starts(), "safe safe-check safe-prune safe safe-check");
    }
}

#[test]
fn pg_dump_keeps_seven_dumps_and_loses_none_when_it_fails() {
    for machine in machines() {
        let Some(postgres) = Postgres::start() else { return };
        let root = bare(Root::new().on(machine));
        for day in 1..9 {
            root.write(&format!("~/dumps/db-2099-12-0{day}.dump"), "old");
        }
        root.write("~/dumps/other.dump", "");
        root.mdos(&format!("new db --from pg-dump --allow folder=~/dumps socket={}", postgres.socket().display()))
            .exits(0);
        root.at("2100-01-01T00:00").exits(0);
        root.at("2100-01-01T03:00").exits(0);
        let dumps = root.snapshot("~/dumps");
        assert_eq!((dumps.len(), dumps.keys().next().unwrap().as_str()), (8, "db-2099-12-03.dump"));
        root.shell("pg_restore -f - ~/dumps/db-2100-01-01.dump").says("Rex");

        root.shell("sed -i 's/PGDATABASE: \"postgres\"/PGDATABASE: absent/' workspace/intents/db.md").exits(0);
        root.at("2100-01-02T03:00").exits(1);
        assert!(dumps.iter().all(|(name, bytes)| root.snapshot("~/dumps").get(name) == Some(bytes)));
    }
}

#[test]
fn health_check_is_quiet_until_something_is_down() {
    if lacks("curl") || lacks("pgrep") {
        return;
    }
    for machine in machines() {
        let site = Mock::script([Answer::ok(""), Answer::ok(""), Answer::status(503, ""), Answer::ok("")]);
        let root = bare(Root::new().on(machine));
        root.mdos(&format!("new site --from health-check --allow url={}/health", site.url())).exits(0);
        let set = |values: &str| {
            root.shell(&format!("sed -i 's/FULL_AT_PERCENT: .*}}/{values}}}/' workspace/intents/site.md")).exits(0)
        };
        set("FULL_AT_PERCENT: 101, PROCESS: mdos");
        root.at("2100-01-01T00:00").exits(0).says("done");
        assert_eq!(root.at("2100-01-01T00:05").exits(0).stdout, "");
        root.at("2100-01-01T00:10").exits(1).says("is down");
        set("FULL_AT_PERCENT: 101, PROCESS: no-such-name");
        root.at("2100-01-01T00:15").says("no-such-name is not running");
        set("FULL_AT_PERCENT: 0");
        root.at("2100-01-01T00:20").says("% full");
    }
}
