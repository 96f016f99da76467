//! `connectors/NAME.md`: how to start an outside connector or reach an MCP server, and what it needs.

use std::collections::BTreeMap;
use std::path::Path;

use mdos_ledger::Digest;
use mdos_ledger::event::{Basis, Effect};

use crate::built_in::Definition;
use crate::diagnostic::{Diagnostic, Fault, fault};
use crate::fields::{Fields, Keys};
use crate::intent::Needs;
use crate::note;
use crate::overlay::Overlay;
use crate::schema::Schema;
use crate::server::{self, Server};
use crate::source::Source;
use crate::yaml::{Node, Value};

/// The connector that runs the `run` block.
pub const SHELL: &str = "shell";

/// The manifests, by connector name.
pub type Manifests = BTreeMap<String, Result<Manifest, Vec<Diagnostic>>>;

pub fn built_in_names(built_ins: &[Definition]) -> impl Iterator<Item = &'static str> {
    [SHELL].into_iter().chain(built_ins.iter().map(|definition| definition.name))
}

/// The built-in connector that `name` is, in any letter case.
pub fn built_in_name(built_ins: &[Definition], name: &str) -> Option<&'static str> {
    built_in_names(built_ins).find(|known| known.eq_ignore_ascii_case(name))
}

pub(crate) const KEYS: Keys = Keys { known: &["mdos", "command", "needs", "effect", "basis", "with", "sha256"] };

#[derive(Clone, Debug)]
pub struct Manifest {
    /// The digest of the manifest's text, or of the settings from which it is derived.
    pub digest: Digest,
    pub command: Vec<String>,
    /// Words of the command that name files, and the digests that those must have.
    pub pins: BTreeMap<String, Digest>,
    pub needs: Needs,
    pub effect: Option<Effect>,
    pub basis: Basis,
    /// What an intent's `with` must look like.
    pub with: Option<Schema>,
    pub server: Option<Server>,
}

impl Manifest {
    /// The default manifest of a built-in connector: no grants, the effect `write`, and `inferred` outputs.
    pub fn strictest() -> Self {
        Self {
            digest: Digest::of_json(&()),
            command: Vec::new(),
            pins: BTreeMap::new(),
            needs: Needs::default(),
            effect: Some(Effect::Write),
            basis: Basis::Inferred,
            with: None,
            server: None,
        }
    }

    pub fn effect(&self) -> Effect {
        self.effect.unwrap_or(self.needs.effect())
    }

    pub fn load(overlay: &Overlay, path: &Path, name: &str) -> Result<Self, Vec<Diagnostic>> {
        let source = Source::read(overlay, path, name).map_err(|diagnostic| vec![diagnostic])?;
        let mut faults = Vec::new();
        let (node, _) = note::split(&source.text).map_err(|fault| vec![source.explain(fault)])?;
        let Some(node) = node.map(|node| node.with_json_in(&["needs", "with", "env", "headers"])) else {
            let fault =
                fault(&(0..0), "a manifest has no front matter", "start it with `mdos: connector` and a `command`");
            return Err(vec![source.explain(fault)]);
        };
        let kind = Fields::collect(&node, &KEYS, true, &mut Vec::new()).get("mdos");
        let is_server = kind.is_some_and(|kind| kind.word(&[("mcp", ())]).is_ok());
        let fields = Fields::collect(&node, if is_server { &server::KEYS } else { &KEYS }, true, &mut faults);
        faults.extend(fields.invalid_bytes(&source));
        for (key, example) in [("mdos", "mdos: connector"), ("command", "command: [python3, ./program.py]")] {
            if fields.get(key).is_none() && !is_server {
                faults.push(node.fault(format!("`{key}` is missing"), format!("add `{example}`")));
            }
        }
        fields.take("mdos", &mut faults, |node| node.word(&[("connector", ()), ("mcp", ())]));
        let folder = path.parent().unwrap_or(path);
        let word = |word: &Node| word.verbatim().map(str::to_owned);
        let command = fields.take("command", &mut faults, |node| command(node, folder, word)).unwrap_or_default();
        let mut needs = fields.take("needs", &mut faults, Needs::read).unwrap_or_default();
        let server =
            is_server.then(|| Server::read(&fields, &node, &mut needs).map_err(|fault| faults.push(fault)).ok());
        let manifest = Self {
            digest: Digest::of(&source.text),
            pins: fields.take("sha256", &mut faults, |node| pins(node, &command)).unwrap_or_default(),
            command,
            needs,
            server: server.flatten(),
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

/// Reads a command. A word that starts with `./` is a file in `connectors`.
pub fn command(
    node: &Node,
    connectors: &Path,
    word: impl FnMut(&Node) -> Result<String, Fault>,
) -> Result<Vec<String>, Fault> {
    let words = node.each(word)?;
    if let Some(file) = words.iter().find(|word| word.starts_with("./") && !connectors.join(word).exists()) {
        return Err(node.fault(format!("`{file}` is not in connectors/"), "put it there, or correct the name"));
    }
    match &words[..] {
        [] => Err(node.fault("the command is empty", "name a program")),
        [only] if node.verbatim().is_ok() && only.contains(' ') => {
            Err(node
                .fault("a command is a list, since no shell splits it", format!("write [{}]", only.replace(' ', ", "))))
        }
        _ => Ok(words),
    }
}

/// Reads `sha256`. A single digest pins the command's first file in `connectors/`, or else its program. A map pins each
/// file that it names.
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
