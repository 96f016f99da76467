//! Runs the examples of each page. A block after `<!-- file: PATH -->` is written there, and one after
//! `<!-- add to: PATH -->` is appended. In a `console` block, lines with `$` are run, and each other line must match
//! one of the output, where `…` stands for anything.

use std::fs;
use std::path::Path;

use pulldown_cmark::{Event, Options, Parser, Tag};

use crate::built_in::presets::runs;
use crate::harness::{Root, lacks, skips_without};
use crate::mock::{Answer, Mock};
use crate::peers::{self, Running, lacks_peer};

const GETTING_STARTED: &str = "docs/getting-started.md";
const WORKERS: &str = "docs/running/workers.md";
const LEDGER: &str = "docs/reference/ledger.md";
const GUIDES: [&str; 3] = ["docs/guides/vault.md", "docs/guides/crontab.md", "docs/guides/coding-agent.md"];
const IN_A_BARE_ROOT: [&str; 2] = ["docs/reference/settings.md", "docs/connectors/custom.md"];
/// Each with the address at which it listens.
const WITH_A_SERVER: [(&str, &str); 2] =
    [("docs/reference/api.md", "127.0.0.1:7437"), ("docs/models/a2a.md", "127.0.0.1:7438")];
const WITH_A_PEER: [&str; 6] = [
    "docs/connectors/http.md",
    "docs/connectors/llm.md",
    "docs/connectors/mcp.md",
    "docs/connectors/agent.md",
    "docs/models/agents.md",
    "docs/models/gateway.md",
];

pub fn page(name: &str) -> String {
    fs::read_to_string(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn matches(pattern: &str, line: &str) -> bool {
    let squeeze = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = squeeze(line);
    squeeze(pattern).split('…').try_fold(line.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

/// The path of each page, from the top of the repository.
fn all_pages() -> Vec<String> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = walkdir::WalkDir::new(top.join("docs")).sort_by_file_name().into_iter().flatten();
    let names = files.map(|file| file.path().strip_prefix(top).unwrap().display().to_string());
    names.filter(|name| name.ends_with(".md")).chain(["README.md".to_owned()]).collect()
}

fn follow(name: &str, root: &Root) -> usize {
    follow_text(name, &page(name), root)
}

/// Returns the number of commands.
fn follow_text(name: &str, text: &str, root: &Root) -> usize {
    let mut folder = ".".to_owned();
    let mut comment = "";
    let mut commands = 0;
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(inside) = line.strip_prefix("<!-- ").and_then(|rest| rest.strip_suffix(" -->")) {
            comment = inside;
        } else if line.starts_with("```") {
            let fence = line.trim_end_matches(char::is_alphabetic);
            let body: Vec<_> = lines.by_ref().take_while(|line| *line != fence).collect();
            if let Some((action, path)) = std::mem::take(&mut comment).split_once(": ") {
                let path = if path.starts_with('~') { path.to_owned() } else { format!("{folder}/{path}") };
                let before = if action == "add to" { root.read(&path) } else { String::new() };
                root.write(&path, before + &body.join("\n") + "\n");
            }
            let mut output = String::new();
            for line in body.iter().filter(|_| line == "```console") {
                commands += usize::from(line.starts_with("$ "));
                match line.strip_prefix("$ ") {
                    Some(command) if command.starts_with("cd ") => folder = command[3..].to_owned(),
                    Some(command) => output = root.shell(&format!("cd {folder}; {command}")).exits(0).stdout,
                    None => {
                        assert!(output.lines().any(|said| matches(line, said)), "{name}: no `{line}` in:\n{output}")
                    }
                }
            }
        }
    }
    assert!(commands > 0, "{name} has no example");
    commands
}

#[test]
fn getting_started() {
    follow(GETTING_STARTED, &Root::absent());
}

#[test]
fn each_guide_reaches_its_result_from_an_empty_folder_within_ten_commands() {
    let [vault, crontab, coding_agent] = GUIDES;
    assert!(follow(vault, &Root::absent()) <= 10);

    let root = Root::absent();
    assert!(follow(crontab, root.write("~/Documents/letter.txt", "Dear all")) <= 10);
    root.shell("tar -tzf ~/Backups/documents.tar.gz").exits(0).says("letter.txt");

    if !lacks("git") && !lacks_peer("agents") {
        let provider = Mock::serve(|heard, _| runs(heard, "echo 2 > VERSION; git add .; git commit -qm Fix", false));
        let text = with_installed_agents(&page(coding_agent)).replace("https://api.anthropic.com", &provider.url());
        assert!(follow_text(coding_agent, &text, &Root::absent()) <= 10);
    }
}

/// Every page with an example is tried here, unless another test names it. So a new page cannot be forgotten.
#[test]
fn pages_that_assume_the_starter() {
    let servers = WITH_A_SERVER.map(|(name, _)| name);
    let others = [&[GETTING_STARTED, WORKERS, LEDGER][..], &GUIDES, &servers, &WITH_A_PEER, &IN_A_BARE_ROOT].concat();
    let has_example = |name: &&String| page(name).contains("```console");
    for name in all_pages().iter().filter(has_example).filter(|name| !others.contains(&name.as_str())) {
        let root = Root::absent();
        root.mdos("init . --run").exits(0);
        let needs = |program: &str| page(name).contains(program.trim_end_matches('3')) && lacks(program);
        if !["python3", "ssh-keygen", "git"].into_iter().any(needs) {
            follow(name, &root);
        }
    }
}

fn with_installed_agents(text: &str) -> String {
    text.replace("[~/.local/bin, ~/.local/share/claude]", peers::tools("agents").trim_start_matches("tools:").trim())
}

#[test]
fn the_skill_is_valid_and_its_examples_run() {
    let validator = peers::path("skills/bin/agentskills");
    if lacks("git") || skips_without("target/peers/skills, from tests/peers/install", validator.exists()) {
        return;
    }
    let root = Root::in_git();
    root.write("workspace/notes/a.md", "Three short words.");
    root.mdos("print skill --into skills/mdos").exits(0);
    root.shell(&format!("'{}' validate skills/mdos", validator.display())).exits(0);
    follow_text("SKILL.md", &root.read("skills/mdos/SKILL.md"), &root);
}

#[test]
fn pages_with_a_server() {
    for (name, address) in WITH_A_SERVER {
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
        follow_text(WORKERS, &page(WORKERS).replace(":4222", &format!(":{}", site.port)), &root);
    }
}

#[test]
fn pages_that_assume_a_peer() {
    if lacks_peer("mcp") || lacks_peer("model.gguf") || lacks_peer("agents") {
        return;
    }
    let chat = Mock::script([Answer::ok("{}")]);
    let model = Running::model();
    for name in WITH_A_PEER {
        let root = Root::absent();
        let text = with_installed_agents(&page(name))
            .replace(":8080", &format!(":{}", chat.address.port()))
            .replace(":11434", &format!(":{}", model.port));
        let brief = format!("price: 0, options: {{{}}}", peers::ONE_SENTENCE);
        let text = if name.ends_with("/agents.md") { text.replace("price: 0", &brief) } else { text };
        root.mdos("init . --run").exits(0);
        follow_text(name, &text.replace("~/.local/mcp", &peers::path("mcp").display().to_string()), &root);
    }
    assert_eq!(chat.heard()[0].json()["text"], "Dinner is at \"seven\"");
}

#[test]
fn pages_that_assume_a_bare_root() {
    for name in IN_A_BARE_ROOT {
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
    follow(LEDGER, &root);
    let journal = root.read(crate::ledger::JOURNAL);
    let check = |text: &str| root.write(crate::ledger::JOURNAL, text).shell("python3 check_chain.py ledger");
    root.shell("gzip ledger/*.ndjson; python3 check_chain.py ledger").exits(0);
    check(&journal.replace('\n', "\r\n")).exits(0);
    check(&journal.replace("\"attempt\":1", "\"attempt\":2")).exits(1).says("ndjson:4");
    check(journal.trim_end().rsplit_once('\n').unwrap().0).exits(1).says("HEAD");
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    for name in all_pages() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&name);
        for link in page(&name)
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
fn the_contents_list_every_page() {
    let contents = page("docs/README.md");
    for name in all_pages().iter().filter_map(|name| name.strip_prefix("docs/")) {
        assert!(name == "README.md" || contents.contains(&format!("]({name})")), "{name}");
    }
}

#[test]
fn every_event_and_command_is_in_the_manual() {
    let ledger = page(LEDGER);
    for event_type in mdos_ledger::event::Event::TYPES {
        assert!(ledger.contains(&format!("`{event_type}`")), "{event_type}");
    }
    let commands = page("docs/reference/commands.md");
    let flags = page("docs/reference/flags.md");
    let headings: Vec<_> = flags.lines().filter_map(|line| line.strip_prefix("## mdos ")).collect();
    assert!(headings.contains(&"run-once"));
    for command in headings.iter().filter(|command| !command.contains(' ')) {
        assert!(commands.contains(&format!("`{command}`")), "{command}");
    }
}

/// Words whose meaning in mdos a reader cannot guess. Each line has the forms of one.
const TERMS: [&[&str]; 11] = [
    &["basis"],
    &["connector", "connectors"],
    &["cycle", "cycles"],
    &["manifest", "manifests"],
    &["operation", "operations"],
    &["publish", "publishes", "published", "publishing"],
    &["runner", "runners"],
    &["slot", "slots"],
    &["stage", "stages"],
    &["unverified"],
    &["worker", "workers"],
];

/// Each word of a page's prose, outside quotes, and whether it is in a link or in bold.
fn words(text: &str) -> Vec<(String, bool)> {
    let mut words = Vec::new();
    let mut open = Vec::new();
    let mut is_quoted = false;
    for event in Parser::new_ext(text, Options::ENABLE_TABLES) {
        let is_prose = !open.iter().any(|tag| matches!(tag, Tag::CodeBlock(_) | Tag::Heading { .. }));
        let is_marked = open.iter().any(|tag| matches!(tag, Tag::Link { .. } | Tag::Image { .. } | Tag::Strong));
        match event {
            Event::Start(tag) => open.push(tag),
            Event::End(_) => drop(open.pop()),
            Event::Code(code) if is_prose && &*code == "unverified" => words.push((code.to_string(), is_marked)),
            Event::Text(text) if is_prose => {
                for (index, part) in text.split('"').enumerate() {
                    is_quoted ^= index > 0;
                    let found = part.split(|c: char| !c.is_alphanumeric() && c != '-').filter(|_| !is_quoted);
                    words.extend(found.map(|word| (word.to_lowercase(), is_marked)));
                }
            }
            _ => {}
        }
    }
    words
}

#[test]
fn each_page_defines_or_links_a_term_where_it_first_uses_it() {
    let exempt = ["docs/README.md", "docs/architecture.md", "docs/concepts.md", "docs/reference/flags.md"];
    let mut unexplained = Vec::new();
    for name in all_pages().into_iter().filter(|name| !exempt.contains(&name.as_str())) {
        let words = words(&page(&name));
        let first_uses = TERMS.iter().filter_map(|forms| words.iter().find(|(word, _)| forms.contains(&word.as_str())));
        unexplained.extend(first_uses.filter(|(_, is_marked)| !is_marked).map(|(word, _)| format!("{name}: {word}")));
    }
    assert!(unexplained.is_empty(), "link these to the glossary: {unexplained:#?}");
}
