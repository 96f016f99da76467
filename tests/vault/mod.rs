//! Jobs that work on the notes of a vault, and what a person sees there.

mod answers;
mod daily;
mod edits;
mod held;
mod links;
mod merging;
mod outputs;
mod plugins;
mod recipes;
mod status_note;

use crate::harness::{PAUSE, Ran, Root, finish};

const NOTE_ROWS: &str = "| allow | `**` | output | `**` |\n| allow | `**` | run | `*` |\n";
const DELETE_ROW: &str = "| allow | `**` | delete | `**` |\n";
/// A Wednesday, in ISO week 9.
const NOON: &str = "2027-03-03T12:00";

/// A root in which any job may change or delete any note, and any note may call any job.
fn vault() -> Root {
    let root = Root::new();
    root.policy(&format!("{NOTE_ROWS}{DELETE_ROW}"));
    root
}

impl Root {
    fn note(&self, path: &str, text: &str) -> &Self {
        self.drop_file(&format!("workspace/{path}"), text)
    }

    #[track_caller]
    fn holds(&self, path: &str, text: &str) -> &Self {
        assert_eq!(self.read(&format!("workspace/{path}")), text, "{path}");
        self
    }

    #[track_caller]
    fn lacks(&self, path: &str) -> &Self {
        assert!(!self.has(&format!("workspace/{path}")), "{path} is there");
        self
    }

    /// Saves the settings of one of Obsidian's own plugins, or of a community plugin.
    fn plugin(&self, name: &str, settings: serde_json::Value) -> &Self {
        let file = if name.ends_with(".json") { name.to_owned() } else { format!("plugins/{name}/data.json") };
        self.write(&format!("workspace/.obsidian/{file}"), settings.to_string())
    }

    /// A job that stops at its end until [`Self::meanwhile`] lets it go on.
    fn slow_job(&self, id: &str, keys: &str, script: &str) -> &Self {
        self.job(id, &format!("needs: {{write: ['~/']}}\neffect: none\n{keys}"), &format!("{script}\n{PAUSE}"))
    }

    /// Runs a cycle, in which a person does something after a slow job has read its files.
    fn meanwhile<T>(&self, person: impl FnOnce() -> T) -> Ran {
        let cycle = self.spawn(&format!("run-once --now {NOON}:00Z"));
        self.wait_for("~/begun");
        person();
        self.write("~/go", "");
        let ran = finish(cycle);
        self.remove("~/begun").remove("~/go");
        ran
    }
}
