//! Other projects' formats. Each becomes an intent that is switched off, grants nothing and runs nothing.

pub mod program;
pub mod task;

use mdos_ledger::IntentId;
use mdos_ledger::text::plain;

use crate::Diagnostic;

pub struct Imported {
    pub id: IntentId,
    pub text: String,
    /// What could not be carried over.
    pub losses: Vec<Diagnostic>,
}

const PLACEHOLDER: &str =
    "```sh run\necho 'write the commands, or choose a connector such as agent' >&2\nexit 1\n```\n";

/// Escapes `text` as one line of prose, in which nothing can become a block, a checkbox, a tag or a comment.
fn inert(text: &str) -> String {
    let mut line = String::new();
    for c in plain(text.trim()).chars() {
        line.extend("\\`~[<>#%".contains(c).then_some('\\'));
        line.push(c);
    }
    line
}

fn section(title: &str, items: &[impl AsRef<str>]) -> String {
    let list: String = items.iter().map(|item| format!("- {}\n", inert(item.as_ref()))).collect();
    if list.is_empty() { list } else { format!("## {title}\n\n{list}\n") }
}

/// `keys` are lines of front matter, and `losses` are causes with their fixes.
fn intent(file: &str, name: &str, keys: &str, prose: &str, losses: Vec<(String, &str)>) -> Imported {
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let id = IntentId::nearest(&mdos_ledger::text::clip(&words.collect::<Vec<_>>().join("-"), 100).replace('…', ""));
    let nothing_to_run = (
        "it says what to do, and has no command that does it".to_owned(),
        "replace the `run` block, or choose a `connector`",
    );
    let losses: Vec<_> =
        [nothing_to_run].into_iter().chain(losses).map(|(cause, fix)| Diagnostic::new(file, cause, fix)).collect();
    let lost: Vec<_> = losses.iter().map(|loss| format!("{}; {}", loss.cause, loss.fix).replace('`', "")).collect();
    let output = serde_json::json!(format!("out/{id}.md"));
    let front = format!("---\nmdos: intent\nenabled: false\nwhen: manual\noutputs: [{output}]\n{keys}---\n");
    Imported { text: format!("{front}{prose}{}{PLACEHOLDER}", section("Not carried over", &lost)), id, losses }
}
