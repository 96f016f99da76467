//! Runs the roots under `examples/`. Those that need a model, an MCP server or an agent run in `built_in/`.

use crate::harness::{Root, finish, lacks, lacks_namespaces};
use crate::peers::Running;

#[test]
fn backup() {
    if lacks("python3") {
        return;
    }
    let root = Root::example("backup");
    root.shell(
        "mkdir -p ~/backups ~/Documents/a; head -c 20M /dev/zero > ~/Documents/a/big; echo one > ~/Documents/note",
    )
    .exits(0);
    root.mdos("check").exits(0).says("0 warnings");
    root.at("2100-01-04T02:30").exits(0).says("passed its verify block");
    assert!(root.has("~/backups/documents-2100-01-04.tar.gz") && !root.has("workspace/alerts.md"));

    // With a folder in the archive's place, the job exits 0 and there is nothing to restore.
    root.shell("mkdir ~/backups/documents-2100-01-0{5,6}.tar.gz").exits(0);
    root.at("2100-01-05T02:30").exits(1).says("unverified");
    root.at("2100-01-06T02:30").exits(1);
    root.at("2100-01-07T02:30").exits(0);
    let alerts = root.read("workspace/alerts.md");
    let alerts: Vec<_> = alerts.lines().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(alerts, ["- 2100-01-05 failure of backup", "- 2100-01-07 recovery of backup"]);
    assert!(root.read("reports/projects/home.md").contains("[backup](../intents/backup.md)"));
}

#[test]
fn feed() {
    let root = Root::example("feed");
    let note = "workspace/daily/2100-01-04.md";
    root.write(note, "# Monday\n\n## Feed\n\n## Mine\n").at("2100-01-04T08:00").exits(0);
    let typing =
        format!("until [ -e ~/stop ]; do n=$((n + 1)); echo \"line $n\" >> {note}; sleep 0.002; done; echo $n");
    let editor = root.command("sh").args(["-c", &typing]).spawn().unwrap();
    for entry in 3..=9 {
        root.shell(&format!("printf '{entry}\\tEntry {entry}\\n' >> workspace/feed.tsv")).exits(0);
        root.at(&format!("2100-01-04T1{entry}:00")).exits(0);
        root.at(&format!("2100-01-04T1{entry}:05")).exits(0);
    }
    root.write("~/stop", "");
    let typed = finish(editor).stdout.trim().parse::<usize>().unwrap();
    let text = root.read(note);
    let (feed, mine) = text.split_once("## Mine\n").unwrap();
    assert_eq!((feed.matches("\n- ").count(), feed.matches("Entry 5").count()), (9, 1), "{text}");
    assert_eq!(mine.lines().count(), typed, "{text}");
    assert_eq!(root.read("workspace/state/cursor.txt"), "9\n");
}

#[test]
fn drop_folder() {
    let root = Root::example("drop-folder");
    root.drop_file("workspace/inbox/bad.csv", "seeds,lots\n").drop_file("workspace/inbox/it's $(a) [1].csv", "a,1\n");
    root.at("2140-01-01T00:00").exits(1).says("inbox/bad.csv: the run block exited with 1: line 1 has no amount");
    assert_eq!(root.read("workspace/out/inbox/january.csv.json"), "{\"total\": 22.20}\n");
    assert_eq!((root.snapshot("workspace/processed").len(), root.snapshot("workspace/inbox").len()), (2, 1));
    root.is("total", "failed", "bad.csv").is_idle().drop_file("workspace/inbox/bad.csv", "seeds,2\n").cycle().exits(0);
    assert_eq!(root.is("total", "done", "").is_idle().events("operation.started").len(), 4);
}

#[test]
fn pipeline() {
    let root = Root::example("pipeline");
    root.cycle().exits(0);
    assert_eq!(root.read("workspace/out/rain.md"), "It rained 15 mm.\n");

    root.write("workspace/data/rain.csv", "Monday,-4\n").cycle().exits(1);
    root.is("extract", "unverified", "schema").is("total", "waiting", "unverified").is_idle();
    root.write("workspace/data/rain.csv", "Monday,4\n").cycle().exits(0);
    assert_eq!(root.starts(), "extract total report extract extract total report");

    root.write("workspace/out/readings.ndjson", r#"{"day": "Monday", "mm": "lots"}"#).cycle().exits(0);
    root.is("total", "waiting", "mdos accept")
        .is_idle()
        .mdos("accept workspace/out/readings.ndjson")
        .exits(1)
        .says("schema");
    assert_eq!(root.is("extract", "done", "").read("workspace/out/rain.md"), "It rained 4 mm.\n");
    root.write("workspace/out/readings.ndjson", r#"{"day": "Monday", "mm": 5}"#)
        .mdos("accept out/readings.ndjson")
        .exits(0);
    assert_eq!(root.is_idle().read("workspace/out/rain.md"), "It rained 5 mm.\n");
    let reports = root.snapshot("reports");
    root.remove("reports").remove(".mdos").mdos("replay").exits(0);
    assert!(root.is_idle().snapshot("reports") == reports);
}

#[test]
fn connector() {
    if lacks("python3") {
        return;
    }
    let root = Root::example("connector");
    root.cycle().exits(0);
    assert_eq!(root.read("workspace/out/spending.json"), "{\"seeds\": 7.3, \"tools\": 18.0}\n");
    root.write("workspace/data/bad.csv", "category,amount\nseeds,lots\n")
        .mdos("run spending")
        .exits(1)
        .says("bad.csv:2");
}

#[test]
fn files() {
    let root = Root::example("files");
    root.cycle().exits(0);
    let shelf = "# 2 of 12 books\n\n- [[walden|Walden]] (1854): Two years in a hut by a pond.\n- [[middlemarch|";
    assert!(root.read("workspace/out/reader.md").starts_with(shelf));
    root.remove("workspace/books/walden.md").cycle().exits(0);
    assert!(root.is_idle().read("workspace/out/reader.md").starts_with("# 1 of 12"));
}

#[test]
fn http() {
    if lacks("python3") || lacks_namespaces() {
        return;
    }
    let root = Root::example("http");
    let site = Running::start(|port| {
        let mut command = root.command("python3");
        command.args(["-m", "http.server", "-b", "127.0.0.1", "-d", "site", &port.to_string()]);
        command
    });
    root.aim(8000, site.port).mdos("run rain").exits(0).says("passed its schema");
    assert_eq!(root.read("workspace/out/rain.json"), root.read("site/rain.json"));
}
