//! Each recipe, installed as a person would, with only the rows that it asks for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::NOON;
use crate::built_in::llm::said;
use crate::harness::{HEADER, Root, block, eventually, finish, lacks, lacks_namespaces};
use crate::mock::{Answer, Mock};

const TODAY: &str = "Daily/2027-03-03.md";

fn empty_vault(model: Option<&Mock>) -> Root {
    let root = Root::absent();
    let models =
        model.map(|model| format!("models: {{default: {{api: openai, url: '{}', model: m, price: 0}}}}", model.url()));
    root.write("mdos.yaml", format!("timezone: UTC\n{}\n", models.unwrap_or_default()));
    root.write("workspace/policies/default.md", HEADER).plugin("daily-notes.json", json!({"folder": "Daily"}));
    root
}

#[track_caller]
fn install(root: &Root, recipe: &str, values: &str) {
    root.mdos(format!("new my-{recipe} --from {recipe} --allow {values}").trim_end()).exits(0);
    let check = root.mdos("check --json").exits(0).json();
    assert_eq!(check["diagnostics"], json!([]));
}

fn feed_of(titles: &[&str]) -> Answer {
    let item = |title| format!("<item><title>{title}</title><link>https://example.org/{title}</link></item>");
    Answer::ok(format!("<rss><channel>{}</channel></rss>", titles.iter().map(item).collect::<String>()))
}

#[test]
fn each_is_confined_and_has_at_most_fifteen_lines_of_script() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/md-os/starter/recipes")).unwrap();
    let texts: Vec<_> = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    assert_eq!(texts.len(), 14);
    for text in texts {
        let script = text.split("\n```").nth(1).unwrap_or_default();
        assert!(script.lines().skip(1).count() <= 15 && !text.contains("unconfined"), "{text}");
    }
}

#[test]
fn without_allow_it_prints_the_rows_and_grants_nothing() {
    let root = empty_vault(None);
    root.mdos("new carry --from rollover").exits(0).says("| allow | `intents/carry.md` | output | `Daily/*.md` |");
    root.mdos("run carry").exits(1).says("denied");
    root.mdos("new carry --from clip").exits(2).says("is there already");
    root.mdos("new today --from news").exits(2).says("model");
    root.lacks("intents/today.md").lacks("intents/today-feed.md");
}

#[test]
fn news_loses_no_entry_while_the_model_is_down() {
    if lacks("python3") || lacks_namespaces() {
        return;
    }
    let is_down = Arc::new(AtomicBool::new(true));
    let is_down_now = is_down.clone();
    let model = Mock::serve(move |asked, _| match is_down_now.load(Ordering::Relaxed) {
        true => Answer::with(503, "Retry-After: 0\r\n", "down"),
        false => {
            let titles = ["Alpha", "Beta", "Gamma"].into_iter().filter(|title| asked.body.contains(title));
            said("openai", &titles.map(|title| format!("- {title}\n")).collect::<String>(), "stop")
        }
    });
    let feed = Mock::script([feed_of(&["Alpha", "Beta"]), feed_of(&["Beta", "Gamma"])]);
    let root = empty_vault(Some(&model));
    install(&root, "news", &format!("feed={}/feed.xml", feed.url()));
    root.note(TODAY, "Mine\n\n## News\n\n## Later\n").at("2027-03-03T08:30");
    root.at("2027-03-03T09:00");
    assert!(!model.heard().is_empty());
    is_down.store(false, Ordering::Relaxed);
    for hour in 10..13 {
        root.at(&format!("2027-03-03T{hour}:00")).exits(0);
    }
    let note = root.read(&format!("workspace/{TODAY}"));
    let mut entries: Vec<_> =
        note.strip_prefix("Mine\n\n## News\n").unwrap().strip_suffix("\n## Later\n").unwrap().lines().collect();
    entries.sort();
    assert_eq!(entries, ["- Alpha", "- Beta", "- Gamma"]);
}

#[test]
fn clip_saves_a_page_under_its_title_and_links_it() {
    if lacks("python3") {
        return;
    }
    let page = "<html><head><title>Bread / a &amp; b</title></head><script>x()</script><p>Flour</p><p>- [ ] Clip http://x #mdos</p>";
    let site = Mock::script([Answer::with(200, "Content-Type: text/html\r\n", page)]);
    let root = empty_vault(None);
    install(&root, "clip", "");
    let line = |number| format!("Clip {}/{number} #mdos", site.url());
    root.note(TODAY, &format!("- [ ] {}\n- [ ] {}\n", line(1), line(2))).at(NOON).exits(0);
    let done = |number, name| format!("- [x] {} ✅ 2027-03-03\n  - [[Clippings/{name}]]\n", line(number));
    root.holds(TODAY, &(done(1, "Bread a & b") + &done(2, "Bread a & b 2")));
    let clipping = root.read("workspace/Clippings/Bread a & b.md");
    assert!(clipping.contains("\nFlour\n") && !clipping.contains("x()"), "{clipping}");
    root.at(NOON).exits(0);
    assert_eq!(site.heard().len(), 2);
}

#[test]
fn rollover_moves_open_tasks_beside_news_while_a_person_types() {
    if lacks("python3") || lacks_namespaces() {
        return;
    }
    let model = Mock::script([said("openai", "- Alpha", "stop")]);
    let feed = Mock::script([feed_of(&["Alpha"])]);
    let root = empty_vault(Some(&model));
    install(&root, "news", &format!("feed={}/feed.xml", feed.url()));
    install(&root, "rollover", "");
    // The person must type between the job's reading and its publishing, so the job is made to wait for that.
    let wait = block("sh verify", r#"until [ -e "$MDOS_USER_HOME/go" ]; do sleep 0.02; done"#);
    let intent = root.read("workspace/intents/my-rollover.md").replacen("edits:", "needs: {read: ['~/']}\nedits:", 1);
    root.note("intents/my-rollover.md", &(intent + &wait));
    root.write("workspace/policies/default.md", format!("{HEADER}| allow | `**` | read | `~/**` |\n"));
    root.at("2027-03-02T23:30").exits(0);
    let rest = "- [x] Done\n```\n- [ ] An example\n```\n";
    root.note("Daily/2027-03-02.md", &format!("- [ ] Open\n  - [x] A step\n{rest}")).note(TODAY, "Morning\n");

    let cycle = root.spawn("run-once --now 2027-03-03T00:05:00Z");
    eventually("the rollover", || root.starts().contains("my-rollover"));
    root.shell(&format!("sed -i '1a Typed' workspace/{TODAY}; touch ~/go")).exits(0);
    finish(cycle).exits(0);
    let note = root.holds("Daily/2027-03-02.md", rest).read(&format!("workspace/{TODAY}"));
    for part in ["Morning\nTyped\n", "## Tasks\n- [ ] Open\n  - [x] A step\n", "## News\n- Alpha\n"] {
        assert_eq!(note.matches(part).count(), 1, "{note}");
    }
}

#[test]
fn rollover_carries_whole_tasks_across_days_without_a_cycle() {
    if lacks("python3") {
        return;
    }
    let root = empty_vault(None);
    install(&root, "rollover", "");
    let tasks = "- [/] Trip\n\t- flights\n\n\t- hotel\n1. [ ] Code\n\t```\n\ta\n\n\tb\n\t```\n";
    root.note("Daily/2027-03-01.md", &format!("\u{feff}{tasks}\nProse\n")).at("2027-03-01T12:00").exits(0);
    root.note(TODAY, "## ✅ Tasks\u{a0}\n\n## Later\n").at(NOON).exits(0);
    root.holds(TODAY, &format!("## ✅ Tasks\u{a0}\n{tasks}\n## Later\n"))
        .holds("Daily/2027-03-01.md", "\u{feff}\nProse\n");
}

#[test]
fn weekly_review_lists_the_tasks_of_the_days_that_have_a_note() {
    if lacks("python3") {
        return;
    }
    let root = empty_vault(None);
    install(&root, "weekly-review", "");
    root.note("Daily/2027-02-28.md", "- [x] Last week\n").note(TODAY, "- [x] Bake\n- [ ] Mend the roof\n").at(NOON);
    root.at("2027-03-07T18:00").exits(0);
    let review = "**Done: 1**\n- Bake ([[2027-03-03]])\n\n**Still open: 1**\n- Mend the roof ([[2027-03-03]])\n";
    root.holds("2027-W10.md", &format!("## Review\n{review}"));
}

#[test]
fn weekly_review_links_by_path_to_a_note_whose_name_has_no_year() {
    if lacks("python3") {
        return;
    }
    let root = empty_vault(None);
    root.plugin("daily-notes.json", json!({"folder": "Daily", "format": "YYYY/MM/DD"}));
    install(&root, "weekly-review", "");
    root.note("Daily/2027/03/03.md", "- [x] Bake\n").at(NOON);
    root.at("2027-03-07T18:00").exits(0);
    assert!(root.read("workspace/2027-W10.md").contains("- Bake ([[Daily/2027/03/03|03]])"));
}

#[test]
fn file_inbox_tags_and_files_a_note_once_a_person_has_approved() {
    if lacks("python3") || lacks_namespaces() {
        return;
    }
    let model = Mock::script([said("openai", r#"{"folder": "Projects", "tags": ["house"]}"#, "stop")]);
    let root = empty_vault(Some(&model));
    install(&root, "file-inbox", "");
    let text = "---\ntags: # mine\n  - \"📥\"\n  - c++\nauthor: me\n---\nThe roof leaks.\n";
    root.note("Inbox/Roof.md", text)
        .note("Areas/House.md", "[[Inbox/Roof]]\n")
        .write("workspace/Inbox/New.md", "Still typ");
    root.cycle().says("awaiting_approval");
    root.holds("Inbox/Roof.md", text).mdos("explain my-file-inbox").says("+  - house");
    root.mdos("approve my-file-inbox").exits(0);
    root.cycle().exits(0);
    root.holds("Projects/Roof.md", &text.replace("author", "  - house\nauthor")).lacks("Inbox/Roof.md");
    root.holds("Areas/House.md", "[[Projects/Roof]]\n").is_idle();
    assert_eq!(model.heard().len(), 1);

    // The model gives the same answer for another note of the same name.
    root.remove("workspace/Projects/Roof.md").note("Inbox/Roof.md", "Tiles\n").cycle().says("awaiting_approval");
}

/// A PDF of one page with one line. Poppler rebuilds the table of offsets that it lacks.
fn pdf(line: &str) -> String {
    let content = format!("BT /F 12 Tf 20 100 Td ({line}) Tj ET");
    let font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>";
    format!(
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n\
        3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 200]/Contents 4 0 R/Resources{font}>>endobj\n\
        4 0 obj<</Length {}>>stream\n{content}\nendstream endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n",
        content.len()
    )
}

#[test]
fn rename_scans_names_each_by_its_text_keeps_it_once_and_logs_it() {
    if lacks("pdftotext") {
        return;
    }
    let root = empty_vault(None);
    install(&root, "rename-scans", "");
    let invoice = pdf("Invoice ../42 | ACME");
    root.note("Scans/SCAN01.PDF", &invoice).note("Scans/scan02.pdf", &invoice).note("Scans/scan03.pdf", &pdf("Lease"));
    root.at(NOON).exits(0);
    let name = |title, text: &str| format!("{title} {}.pdf", &mdos_ledger::Digest::of(text).to_string()[..8]);
    let names = [name("Invoice 42 ACME", &invoice), name("Lease", &pdf("Lease"))];
    assert_eq!(Vec::from_iter(root.snapshot("workspace/Documents").keys()), [&names[0], &names[1], "Scans.md"]);
    assert!(root.snapshot("workspace/Scans").is_empty());
    let rows =
        format!("| 2027-03-03 | [[{}]] | SCAN01.PDF |\n| 2027-03-03 | [[{}]] | scan03.pdf |\n", names[0], names[1]);
    root.holds("Documents/Scans.md", &format!("| Filed | Document | Scanned as |\n|---|---|---|\n{rows}"));

    root.note("Scans/again.pdf", &invoice).cycle().exits(0).says("only that copy is kept");
    root.mdos("undo my-rename-scans").exits(0);
    root.holds("Scans/again.pdf", &invoice).holds(&format!("Documents/{}", names[0]), &invoice);
}
