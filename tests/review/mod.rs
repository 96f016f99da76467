//! `mdos diff` and `mdos trace`.

mod diff;
mod gains;
mod trace;

use serde_json::Value;

use crate::harness::Root;

fn commit(root: &Root) -> &Root {
    root.write("~/.gitconfig", "[user]\nname = test\nemail = test@localhost\n");
    root.shell("git init -q; git add -A; git commit -qm change --allow-empty").exits(0);
    root
}

/// The named members of each row, with a space between them.
fn rows(list: &Value, members: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let row = |row: &Value| members.iter().map(|member| text(&row[member])).collect::<Vec<_>>().join(" ");
    list.as_array().unwrap().iter().map(row).collect()
}
