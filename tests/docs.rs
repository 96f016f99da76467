//! Runs the examples of each page. A block after `<!-- file: PATH -->` is written there. In a `console` block, lines
//! with `$` are run, and each other line must match one of the output, where `…` stands for anything.

use std::fs;

use crate::harness::{Root, lacks};
use crate::mock::{Answer, Mock};
use crate::peers::{self, Running, lacks_peer};

pub fn page(name: &str) -> String {
    fs::read_to_string(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn matches(pattern: &str, line: &str) -> bool {
    let squeeze = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = squeeze(line);
    squeeze(pattern).split('…').try_fold(line.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

fn follow(name: &str, root: &Root) {
    follow_text(name, &page(name), root);
}

fn follow_text(name: &str, text: &str, root: &Root) {
    let mut folder = String::new();
    let mut file = None;
    let mut commands = 0;
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(path) = line.strip_prefix("<!-- file: ") {
            file = path.strip_suffix(" -->");
        } else if line.starts_with("```") {
            let fence = line.trim_end_matches(char::is_alphabetic);
            let body: Vec<_> = lines.by_ref().take_while(|line| *line != fence).collect();
            if let Some(path) = file.take() {
                root.write(&format!("{folder}{path}"), body.join("\n") + "\n");
            }
            let mut output = String::new();
            for line in body.iter().filter(|_| line == "```console") {
                match line.strip_prefix("$ ") {
                    Some(command) if command.starts_with("cd ") => folder = format!("{}/", &command[3..]),
                    Some(command) => {
                        (output, commands) =
                            (root.shell(&format!("cd ./{folder}; {command}")).exits(0).stdout, commands + 1)
                    }
                    None => {
                        assert!(output.lines().any(|said| matches(line, said)), "{name}: no `{line}` in:\n{output}")
                    }
                }
            }
        }
    }
    assert!(commands > 0, "{name} has no example");
}

#[test]
fn getting_started() {
    follow("docs/getting-started.md", &Root::absent());
}

#[test]
fn pages_that_assume_the_starter() {
    for name in [
        "README.md",
        "docs/intents.md",
        "docs/policy.md",
        "docs/sandbox.md",
        "docs/schedules.md",
        "docs/pipelines.md",
        "docs/publishing.md",
        "docs/agenda.md",
        "docs/recipes.md",
        "docs/repositories.md",
        "docs/daily-notes.md",
        "docs/edits.md",
        "docs/status-note.md",
        "docs/logs.md",
        "docs/notifications.md",
        "docs/webhooks.md",
        "docs/dates.md",
        "docs/approvals.md",
        "docs/budgets.md",
        "docs/codes.md",
        "docs/crashes.md",
        "docs/repair.md",
        "docs/git.md",
        "docs/history.md",
        "docs/connectors/files.md",
        "docs/memory.md",
        "docs/mcp-server.md",
        "docs/importing.md",
        "docs/installing.md",
    ] {
        let root = Root::absent();
        root.mdos("init . --run").exits(0);
        let needs = |program: &str| page(name).contains(program.trim_end_matches('3')) && lacks(program);
        if !["python3", "ssh-keygen", "git"].into_iter().any(needs) {
            follow(name, &root);
        }
    }
}

#[test]
fn pages_with_a_server() {
    for (name, address) in [("docs/api.md", "127.0.0.1:7437"), ("docs/a2a.md", "127.0.0.1:7438")] {
        if !lacks("curl") {
            let root = Root::absent();
            let free = format!("127.0.0.1:{}", peers::free_port());
            root.mdos("init . --run").exits(0);
            follow_text(name, &page(name).replace(address, &free), &root);
        }
    }
}

#[test]
fn the_page_on_workers() {
    if let Some(site) = crate::workers::Site::new() {
        let root = Root::absent();
        root.mdos("init . --run").exits(0);
        follow_text("docs/workers.md", &page("docs/workers.md").replace(":4222", &format!(":{}", site.port)), &root);
    }
}

#[test]
fn pages_that_assume_a_peer() {
    if lacks_peer("mcp") || lacks_peer("model.gguf") || lacks_peer("agents") {
        return;
    }
    let chat = Mock::script([Answer::ok("{}")]);
    let model = Running::model();
    for name in ["connectors/http", "connectors/llm", "connectors/mcp", "connectors/agent", "agents", "gateway"] {
        let root = Root::absent();
        let name = format!("docs/{name}.md");
        let text = page(&name)
            .replace(":8080", &format!(":{}", chat.address.port()))
            .replace(
                "[~/.local/bin, ~/.local/share/claude]",
                peers::tools("agents").trim_start_matches("tools:").trim(),
            )
            .replace(":11434", &format!(":{}", model.port));
        let brief = format!("price: 0, options: {{{}}}", peers::ONE_SENTENCE);
        let text = if name == "docs/agents.md" { text.replace("price: 0", &brief) } else { text };
        root.mdos("init . --run").exits(0);
        follow_text(&name, &text.replace("~/.local/mcp", &peers::path("mcp").display().to_string()), &root);
    }
    assert_eq!(chat.heard()[0].json()["text"], "Dinner is at \"seven\"");
}

#[test]
fn pages_that_assume_a_bare_root() {
    for name in ["docs/commands.md", "docs/connectors.md"] {
        if !(page(name).contains("python") && lacks("python3")) {
            follow(name, &Root::new());
        }
    }
}

#[test]
fn the_ledger_page_checks_a_chain_without_mdos() {
    if lacks("python3") {
        return;
    }
    let root = Root::new();
    follow("docs/ledger.md", &root);
    let journal = root.read(crate::ledger::JOURNAL);
    let check = |text: &str| root.write(crate::ledger::JOURNAL, text).shell("python3 check_chain.py ledger");
    root.shell("gzip ledger/*.ndjson; python3 check_chain.py ledger").exits(0);
    check(&journal.replace('\n', "\r\n")).exits(0);
    check(&journal.replace("\"attempt\":1", "\"attempt\":2")).exits(1).says("ndjson:4");
    check(journal.trim_end().rsplit_once('\n').unwrap().0).exits(1).says("HEAD");
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let top = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = walkdir::WalkDir::new(top.join("docs")).into_iter().flatten().map(walkdir::DirEntry::into_path);
    for (path, text) in
        pages.chain([top.join("README.md")]).filter_map(|path| Some((path.clone(), fs::read_to_string(path).ok()?)))
    {
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split_once(')'))
            .map(|(link, _)| link)
            .filter(|link| !link.contains(':'))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
            };
            let has_heading = || {
                fs::read_to_string(&target).unwrap().lines().any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_heading()), "{}: {link}", path.display());
        }
    }
}

#[test]
fn every_event_and_command_is_in_the_manual() {
    let ledger = page("docs/ledger.md");
    let commands = page("docs/commands.md");
    for event_type in mdos_ledger::event::Event::TYPES {
        assert!(ledger.contains(&format!("`{event_type}`")), "{event_type}");
    }
    let help = Root::absent().mdos("--help").stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let listed = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    for command in listed.filter(|command| *command != "help") {
        assert!(commands.contains(&format!("`{command}`")), "{command}");
    }
}
