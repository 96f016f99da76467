//! Writing back to the note of an item that is done.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::harness::{PAUSE, Root, WRITES_HOME, corpus, finish};

const NOTE: &str = "workspace/n.md";

fn ticked(note: impl AsRef<[u8]>) -> Vec<u8> {
    let root = Root::new();
    root.callable("a", "").write(NOTE, note).at("2026-01-02T09:00").exits(0);
    assert_eq!(root.starts(), "a");
    root.snapshot("workspace").remove("n.md").unwrap()
}

#[test]
fn a_line_is_ticked_in_its_own_dialect() {
    for (before, after) in [
        (
            "> [!todo]\n> 1.\t[ ] [run:: a] 📆\u{fe0f}\u{a0}2026-01-01  \n",
            "> [!todo]\n> 1.\t[x] [run:: a] 📆\u{fe0f}\u{a0}2026-01-01 ✅ 2026-01-02  \n",
        ),
        ("- x\n\t- [ ] [run:: a] ^b-1", "- x\n\t- [x] [run:: a] ✅ 2026-01-02 ^b-1"),
        ("- [ ] [run:: a] [due:: 2026-01-01]", "- [x] [run:: a] [due:: 2026-01-01] [completion:: 2026-01-02]"),
        ("- [ ] [run:: a]  [due:: 2026-01-01]", "- [x] [run:: a]  [due:: 2026-01-01]  [completion:: 2026-01-02]"),
        ("- [ ] [run:: a] %% a\nnote %%", "- [x] [run:: a] ✅ 2026-01-02 %% a\nnote %%"),
        ("a\n1. [ ] [run:: a] 🏁 delete\n2. [ ] b", "a\n1. [x] [run:: a] 🏁 delete ✅ 2026-01-02\n2. [ ] b"),
        ("- [ ] [run:: a] `a\n  b`", "- [x] [run:: a] ✅ 2026-01-02 `a\n  b`"),
        ("a\n- [ ] [run:: a] 🏁 delete\n- b\n", "a\n- b\n"),
        ("- [ ] [run:: a] 🏁 delete\n  - b\n", "- [x] [run:: a] 🏁 delete ✅ 2026-01-02\n  - b\n"),
        (
            "- [ ] [run:: a] 🔁 every day 🏁 delete 📅 2026-01-02",
            "- [ ] [run:: a] 🔁 every day 🏁 delete 📅 2026-01-03",
        ),
        (
            "\u{feff}- [ ] [run:: a] 🆔 x ➕ 2025-12-01 🔁 every week 📅 2026-01-02 ^b\r\nend",
            "\u{feff}- [ ] [run:: a] ➕ 2026-01-02 🔁 every week 📅 2026-01-09\r\n\
             - [x] [run:: a] 🆔 x ➕ 2025-12-01 🔁 every week 📅 2026-01-02 ✅ 2026-01-02 ^b\r\nend",
        ),
        (
            "a\r\n- [ ] [run:: a] [repeat:: every month] [start:: 2025-12-30] [due:: [[2025-12-31]]]",
            "a\r\n- [ ] [run:: a] [repeat:: every month] [start:: 2026-01-30] [due:: [[2026-01-31]]]\r\n\
             - [x] [run:: a] [repeat:: every month] [start:: 2025-12-30] [due:: [[2025-12-31]]] [completion:: 2026-01-02]",
        ),
    ] {
        assert_eq!(String::from_utf8(ticked(before)).unwrap(), after);
    }
}

#[test]
fn a_note_keeps_its_encoding() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>();
    assert_eq!(ticked(utf16("\u{feff}😀\n- [ ] [run:: a]\n")), utf16("\u{feff}😀\n- [x] [run:: a] ✅ 2026-01-02\n"));
    assert_eq!(
        ticked(b"\x80\n- [ ] Caf\xe9 [run:: a]\n\xff"),
        [b"\x80\n- [x] Caf\xe9 [run:: a]", " ✅ 2026-01-02\n".as_bytes(), b"\xff"].concat()
    );
    let root = Root::new();
    root.callable("a", "params: {to: string}")
        .write(NOTE, b"- [ ] [run:: a] [to:: Ren\xe9]")
        .cycle()
        .exits(1)
        .says("not UTF-8");
}

#[test]
fn a_note_keeps_its_mode_its_owner_and_its_link() {
    let root = Root::new();
    root.simple("a").job("a", "when: manual\noutputs: out/a", "echo > out/a").policy("| allow | n.md | run | a |");
    let real = root.write("~/real.md", "\u{feff}a\r\n- [ ] [run:: a]").link(NOTE, "~/real.md").path("~/real.md");
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o600)).unwrap();
    // Only root can give a file away, and only root could take one by mistake.
    let _ = std::os::unix::fs::chown(&real, Some(1), Some(1));
    let before = real.metadata().unwrap();
    root.at("2026-01-02T09:00").exits(0);
    let after = real.metadata().unwrap();
    assert_eq!((after.mode(), after.uid(), after.gid()), (before.mode(), before.uid(), before.gid()));
    assert_eq!(root.read("~/real.md"), "\u{feff}a\r\n- [x] [run:: a] ✅ 2026-01-02");
    assert!(root.path(NOTE).is_symlink() && root.snapshot("~/").len() == 1);
}

const LINE: &str = "- [ ] Send [run:: a]\n";
const TICKED: &str = "- [x] Send [run:: a] ✅ 2100-01-04\n";

/// Runs the item while `edit` changes the workspace.
fn edited_meanwhile(edit: impl Fn(&Root) -> &Root) -> Root {
    let root = Root::new();
    root.callable("a", "").job("a", &format!("when: manual\n{WRITES_HOME}"), PAUSE).write(NOTE, LINE);
    let cycle = root.spawn("run-once --now 2100-01-04T09:00:00Z");
    edit(root.wait_for("~/begun").item_is(1, "running", "")).write("~/go", "");
    finish(cycle).exits(0);
    assert_eq!(root.is_idle().starts(), "a");
    root
}

#[test]
fn edits_made_during_the_run_stay() {
    let root =
        edited_meanwhile(|root| root.write(NOTE, format!("- [ ] one\n- [ ] two\n{}", LINE.replace("Send", "Post"))));
    assert_eq!(root.read(NOTE), format!("- [ ] one\n- [ ] two\n{}", TICKED.replace("Send", "Post")));

    let root = edited_meanwhile(|root| root.remove(NOTE).write("workspace/m.md", LINE));
    assert!(root.read("workspace/m.md") == TICKED && !root.has(NOTE));

    let root = edited_meanwhile(|root| root.write(NOTE, LINE.replace("[ ]", "[x]")));
    assert_eq!(root.read(NOTE), LINE.replace("[ ]", "[x]"));
    root.write(NOTE, LINE).cycle().says("its box is empty again");
}

#[test]
fn a_line_that_was_deleted_during_the_run_is_ticked_if_it_comes_back() {
    let root = edited_meanwhile(|root| root.write(NOTE, "gone\n"));
    assert_eq!(root.read(NOTE), "gone\n");
    root.write(NOTE, LINE).item_is(1, "done", "ticks").cycle().exits(0);
    assert_eq!((root.is_idle().starts(), root.read(NOTE)), ("a".into(), TICKED.into()));
}

#[test]
fn a_kill_at_any_write_runs_and_ticks_once() {
    let workload = || {
        let root = Root::new();
        root.callable("a", "").write(NOTE, "- [ ] [run:: a] 🔁 every 900 years 📅 2020-01-01\n");
        root
    };
    let mut resolved = 0;
    for step in 1..=workload().cycle_with_fault("trace:0").stderr.lines().count() {
        let root = workload();
        root.cycle_with_fault(&format!("kill:{step}"));
        root.write(NOTE, format!("typed later\n{}", root.read(NOTE))).cycle();
        if root.row("a")["state"] == "unknown" {
            let answer = if root.has("~/a") { "--happened" } else { "--not-happened" };
            root.shell(&format!("mdos resolve a {answer}; mdos run-once")).exits(0);
            resolved += 1;
        }
        let note = root.is_idle().read(NOTE);
        assert!(
            note.starts_with("typed later\n- [ ] [run:: a] 🔁 every 900 years 📅 2920-01-01\n- [x]"),
            "step {step}: {note}"
        );
        assert_eq!(
            (note.lines().count(), root.read("~/a"), root.snapshot("workspace").len()),
            (3, "\n".into(), 3),
            "step {step}"
        );
    }
    assert!(resolved > 0);
}

#[test]
fn an_item_that_is_far_behind_catches_up_by_one_line_a_cycle() {
    let root = Root::new();
    root.callable("a", "").write(NOTE, "- [ ] [run:: a] 🔁 every day 📅 2020-01-01\n");
    root.shell("mdos run-once; mdos run-once").exits(0);
    assert!(root.starts() == "a a" && root.read(NOTE).starts_with("- [ ] [run:: a] 🔁 every day 📅 2020-01-03\n"));
}

/// The first line of the note once its only item is ticked on `today`.
fn next_line(line: &str, today: &str) -> String {
    let note = mdos_ledger::WorkPath::new("n.md").unwrap();
    let vault = Default::default();
    let mut parsed = mdos_workspace::agenda::ParsedNote::new(&note, line.as_bytes(), &vault);
    String::from_utf8(parsed.tick(0, &vault, today.parse().unwrap(), None)).unwrap().lines().next().unwrap().to_owned()
}

#[test]
fn rules_name_the_days_that_a_calendar_shows() {
    for (rule, due, next) in [
        ("every weekday", "2027-01-08", "2027-01-11"),
        ("every 2 weeks on Monday and Fri", "2027-01-08", "2027-01-18"),
        ("Every Sunday", "2027-01-04", "2027-01-10"),
        ("every month", "2027-01-31", "2027-02-28"),
        ("every month on the 31st", "2027-01-31", "2027-03-31"),
        ("every month on the 1st and the last", "2027-02-01", "2027-02-28"),
        ("every 3 months on the 2nd last Friday", "2027-01-22", "2027-04-23"),
        ("every January, June on the first Monday", "2027-01-04", "2027-06-07"),
        ("every year", "2028-02-29", "2029-02-28"),
        ("every 10 days when done", "2020-01-01", "2027-01-14"),
    ] {
        assert_eq!(next_line(&format!("- [ ] 🔁 {rule} 📅 {due}"), "2027-01-04"), format!("- [ ] 🔁 {rule} 📅 {next}"));
    }
}

#[test]
fn recurrence_gives_the_dates_of_the_tasks_plugin() {
    for case in corpus("recurrence.json").unwrap_or_default() {
        let line = |keys: [&str; 3]| {
            let dates = ["🛫", "⏳", "📅"]
                .iter()
                .zip(keys)
                .filter_map(|(sign, key)| Some(format!(" {sign} {}", case[key].as_str()?)));
            format!("- [ ] 🔁 {}{}", case["interval"].as_str().unwrap(), dates.collect::<String>())
        };
        let next = next_line(&line(["start", "scheduled", "due"]), case["today"].as_str().unwrap_or("2030-01-01"));
        assert_eq!(next, line(["nextStart", "nextScheduled", "nextDue"]));
    }
}

#[test]
fn a_line_that_was_there_before_is_not_taken_for_one_that_moved() {
    let root = Root::new();
    let blocked = "- [ ] Send [run:: a] ⛔ g\n- [ ] 🆔 g\n";
    root.callable("a", "").job("a", &format!("when: manual\n{WRITES_HOME}"), PAUSE).write(NOTE, LINE);
    let cycle = root.write("workspace/m.md", blocked).spawn("run-once");
    root.wait_for("~/begun").remove(NOTE).write("~/go", "");
    finish(cycle).exits(0);
    root.write("workspace/new.md", "- [ ] Other words, years later [run:: a]\n").at("2100-01-04T09:00").exits(0);
    assert_eq!((root.starts(), root.read("workspace/m.md")), ("a a".into(), blocked.into()));
}

#[test]
fn an_open_line_with_a_done_date_asks_and_then_gets_a_new_one() {
    let root = Root::new();
    root.callable("a", "")
        .write(NOTE, "- [ ] [run:: a] ✅ 2025-05-05 #x")
        .at("2100-01-04T09:00")
        .says("closed on 2025-05-05");
    root.mdos("approve n.md:1").exits(0);
    root.at("2100-01-04T09:01").exits(0);
    assert_eq!(root.read(NOTE), "- [x] [run:: a] ✅ 2100-01-04 #x");
}
