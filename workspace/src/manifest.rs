//! `connectors/NAME.md`: how to start an outside connector, and what it needs.

use std::collections::BTreeMap;
use std::path::Path;

use mdos_ledger::Digest;
use mdos_ledger::event::{Basis, Effect};

use crate::diagnostic::{Diagnostic, Fault, fault};
use crate::fields::{Fields, Keys};
use crate::intent::Needs;
use crate::note;
use crate::schema::Schema;
use crate::source::Source;
use crate::yaml::{Node, Value};

/// The one connector that is built in.
pub const SHELL: &str = "shell";
/// Names that are kept for connectors inside the binary.
pub const RESERVED: &[&str] = &["files", "http", "llm", "mcp", "agent"];

/// The built-in connector that `name` is, in any letter case.
pub fn built_in(name: &str) -> Option<&'static str> {
    [SHELL].iter().chain(RESERVED).find(|known| known.eq_ignore_ascii_case(name)).copied()
}

const KEYS: Keys = Keys { known: &["mdos", "command", "needs", "effect", "basis", "with", "sha256"], reserved: &[] };

#[derive(Clone, Debug)]
pub struct Manifest {
    /// Of its own text.
    pub digest: Digest,
    pub command: Vec<String>,
    /// Words of the command that name files, and the digests that those must have.
    pub pins: BTreeMap<String, Digest>,
    pub needs: Needs,
    pub effect: Option<Effect>,
    pub basis: Basis,
    /// What an intent's `with` must look like.
    pub with: Option<Schema>,
}

impl Manifest {
    pub fn load(path: &Path, name: &str) -> Result<Self, Vec<Diagnostic>> {
        let source = Source::read(path, name).map_err(|diagnostic| vec![diagnostic])?;
        let mut faults = Vec::new();
        let (node, _) = note::split(&source.text).map_err(|fault| vec![source.explain(fault)])?;
        let Some(node) = node.map(|node| node.with_json_in(&["needs", "with"])) else {
            let fault =
                fault(&(0..0), "a manifest has no front matter", "start it with `mdos: connector` and a `command`");
            return Err(vec![source.explain(fault)]);
        };
        let fields = Fields::collect(&node, &KEYS, true, &mut faults);
        faults.extend(fields.guesses(&source));
        for (key, example) in [("mdos", "mdos: connector"), ("command", "command: [python3, ./program.py]")] {
            if fields.get(key).is_none() {
                faults.push(node.fault(format!("`{key}` is missing"), format!("add `{example}`")));
            }
        }
        fields.take("mdos", &mut faults, |node| node.word(&[("connector", ())]));
        let command = fields.take("command", &mut faults, |node| {
            let words = node.each(|word| word.verbatim().map(str::to_owned))?;
            if let Some(file) = words.iter().find(|word| word.starts_with("./") && !path.with_file_name(word).exists())
            {
                return Err(node.fault(format!("`{file}` is not in connectors/"), "put it there, or correct the name"));
            }
            match &words[..] {
                [] => Err(node.fault("the command is empty", "name a program")),
                [only] if node.verbatim().is_ok() && only.contains(' ') => Err(node.fault(
                    "a command is a list, since no shell splits it",
                    format!("write [{}]", only.replace(' ', ", ")),
                )),
                _ => Ok(words),
            }
        });
        let command = command.unwrap_or_default();
        let manifest = Self {
            digest: Digest::of(&source.text),
            pins: fields.take("sha256", &mut faults, |node| pins(node, &command)).unwrap_or_default(),
            command,
            needs: fields.take("needs", &mut faults, Needs::read).unwrap_or_default(),
            effect: fields.take("effect", &mut faults, |node| node.word(Effect::WORDS)),
            basis: fields.take("basis", &mut faults, |node| node.word(&Basis::WORDS[1..])).unwrap_or(Basis::Observed),
            with: fields.take("with", &mut faults, |node| {
                let schema = Schema::new(node.to_json());
                let fix = "`with` here is the JSON Schema for the `with` of intents";
                schema.compile().map_err(|cause| node.fault(format!("this is not a usable schema: {cause}"), fix))?;
                Ok(schema)
            }),
        };
        if faults.is_empty() { Ok(manifest) } else { Err(source.explain_all(faults)) }
    }
}

/// One digest is for the command's first file in `connectors/`, or else its program. A map names each file.
fn pins(node: &Node, command: &[String]) -> Result<BTreeMap<String, Digest>, Fault> {
    let digest = |node: &Node| {
        let hex = node.text()?.to_lowercase();
        hex.trim_start_matches("sha256:")
            .parse()
            .map_err(|_| node.fault("this is not a SHA-256 digest", "paste the 64 digits that `sha256sum` prints"))
    };
    if let Value::Map(pairs) = &node.value {
        let word = |name: &str| {
            if command.first().is_some_and(|program| program == name) {
                name.to_owned()
            } else {
                format!("./{}", name.trim_start_matches("./"))
            }
        };
        return pairs.iter().map(|(key, value)| Ok((word(&key.name), digest(value)?))).collect();
    }
    let pinned = command.iter().find(|word| word.starts_with("./")).or(command.first());
    pinned.into_iter().map(|word| Ok((word.clone(), digest(node)?))).collect()
}
