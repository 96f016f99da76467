//! Reads the source: imports go one way between the layers, and the code is written plainly.

use std::collections::BTreeSet;
use std::fs;

/// From the bottom up. A folder may import only from rows below its own. `decide/` is a crate, so Cargo sees to that one.
const LAYERS: [&[&str]; 7] =
    [&["root"], &["observe"], &["execute", "publish", "git"], &["cycle"], &["agents", "workers"], &["app"], &["front"]];

/// Each Rust file below these folders, as its path in the repository and its code without comments.
fn sources(folders: &[&str]) -> Vec<(String, String)> {
    let top = env!("CARGO_MANIFEST_DIR");
    let files = folders.iter().flat_map(|folder| walkdir::WalkDir::new(format!("{top}/{folder}"))).map(Result::unwrap);
    let read = |file: walkdir::DirEntry| {
        let text = fs::read_to_string(file.path()).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        (file.path().strip_prefix(top).unwrap().display().to_string(), code)
    };
    files.filter(|file| file.path().extension().is_some_and(|ending| ending == "rs")).map(read).collect()
}

fn layer_of(folder: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&folder))
}

/// The first name of each path that starts at `rest`, which is a path or a group in braces.
fn first_names(rest: &str) -> Vec<&str> {
    fn name(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
    }
    if !rest.starts_with('{') {
        return vec![name(rest)];
    }
    let mut names = Vec::new();
    let mut depth = 0;
    for (at, c) in rest.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (c, depth) {
            (_, 0) => break,
            ('{' | ',', 1) => names.push(name(&rest[at + 1..])),
            _ => {}
        }
    }
    names
}

/// The other layers that a file names, and that are not below its own.
fn upward_imports<'a>(path: &str, code: &'a str) -> BTreeSet<&'a str> {
    let parts: Vec<_> = path.trim_end_matches("/mod.rs").split('/').skip(1).collect();
    let own = layer_of(parts[0]).unwrap_or_else(|| panic!("{path} is in no layer"));
    let to_top = ["crate::".to_owned(), "super::".repeat(parts.len())];
    let paths =
        to_top.iter().flat_map(|start| code.match_indices(start.as_str()).map(|(at, start)| &code[at + start.len()..]));
    paths
        .flat_map(first_names)
        .filter(|name| *name != parts[0] && layer_of(name).is_some_and(|layer| layer >= own))
        .collect()
}

#[test]
fn no_layer_imports_from_above_or_beside_itself() {
    for (path, code) in
        sources(&["md-os"]).iter().filter(|(path, _)| path != "md-os/main.rs" && !path.starts_with("md-os/decide/"))
    {
        assert_eq!(upward_imports(path, code), BTreeSet::new(), "{path}");
        assert!(path.starts_with("md-os/front/cli/") || !code.contains("clap::"), "{path} knows the command line");
        let skips_app = ["Objects::of(", "runs::latest", "cycle::run("].iter().any(|call| code.contains(call));
        assert!(!path.starts_with("md-os/front/") || !skips_app, "{path} does what belongs in app/");
        let prints = ["println!", "stdout().lock", "anstream::"].iter().any(|call| code.contains(call));
        assert!(path.starts_with("md-os/front/") || !prints, "{path} prints");
    }
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for (path, code, expected) in [
        ("md-os/cycle/scan.rs", "use crate::observe::resolve; use crate::cycle::Cycle;", &[][..]),
        ("md-os/cycle/scan.rs", "use crate::app::status;", &["app"]),
        ("md-os/cycle/scan.rs", "use crate::{root::{Root, front}, agents, git};", &["agents"]),
        ("md-os/cycle/scan.rs", "let _ = super::super::workers::roster(root);", &["workers"]),
        ("md-os/git/mod.rs", "use super::publish;", &["publish"]),
    ] {
        assert_eq!(Vec::from_iter(upward_imports(path, code)), expected, "{code}");
    }
}

/// Whether a statement builds a tuple only to take it apart, or to drop a part of it. With `else`, the parts are one
/// condition.
fn has_tuple_trick(code: &str) -> bool {
    let code = code.replace("=>", ";");
    let statements = code.split([';', '{', '}']).map(|statement| statement.split_whitespace().collect::<String>());
    let is_packed = |statement: &str| {
        let is_taken_apart = (statement.starts_with("let(") || statement.starts_with('(')) && statement.contains(")=(");
        (is_taken_apart || statement.starts_with("let_=(")) && !statement.ends_with("else")
    };
    let is_dropped =
        |statement: &str| statement.starts_with('(') && statement.contains("),") && statement.ends_with(").1");
    statements.into_iter().any(|statement| is_packed(&statement) || is_dropped(&statement))
}

#[test]
fn no_tuple_packs_unrelated_values() {
    for trick in [
        "let (a, mut b) =\n (1, 2);",
        "(self.a, self.b) = (1, 2);",
        "{ (all.push(one), one).1 }",
        "Some(c) => (a, b) = (c, 0),",
        "let _ = (child.kill(), child.wait());",
    ] {
        assert!(has_tuple_trick(trick), "{trick}");
    }
    for plain in ["let (a, b) = pair();", "let (Some(a), Ok(b)) = (one, two) else { return };"] {
        assert!(!has_tuple_trick(plain), "{plain}");
    }
    let sources = sources(&["connectors", "ledger", "md-os", "reports", "workspace"]);
    let found: Vec<_> = sources.iter().filter(|(_, code)| has_tuple_trick(code)).map(|(path, _)| path).collect();
    assert!(found.is_empty(), "{found:?}");
}
