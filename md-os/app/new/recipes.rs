//! Ready-made jobs, and the policy rows that they need.

use std::collections::BTreeMap;

use anyhow::Result;
use mdos_decide::gate::named_requests;
use mdos_ledger::WorkPath;
use mdos_workspace::built_in::Address;
use mdos_workspace::glob::Glob;
use mdos_workspace::intent::{Context, Inputs, Intent, read_text};
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::{Capability, PolicyRequest};
use mdos_workspace::scan::Workspace;

use crate::root::{Root, usage};

pub struct Recipe {
    pub name: &'static str,
    /// Each intent, with what its file's name adds to the name that the person chose.
    intents: &'static [(&'static str, &'static str)],
    /// Each value that a person can give as `KEY=VALUE`, with the quoted sample in the front matter that it replaces.
    values: &'static [(&'static str, &'static str)],
    /// The folder from which its first intent removes files. No key of an intent says that in advance.
    deletes: Option<&'static str>,
}

macro_rules! recipe {
    ($name:literal $(, $suffix:literal)*) => {
        Recipe {
            name: $name,
            intents: &[
                ("", include_str!(concat!("../../starter/recipes/", $name, ".md"))),
                $(($suffix, include_str!(concat!("../../starter/recipes/", $name, $suffix, ".md"))),)*
            ],
            values: &[],
            deletes: None,
        }
    };
}

pub const RECIPES: [Recipe; 10] = [
    Recipe { values: &[("feed", "https://example.org/feed.xml")], ..recipe!("news", "-feed") },
    recipe!("clip"),
    recipe!("rollover"),
    recipe!("weekly-review"),
    Recipe { deletes: Some("Inbox/"), ..recipe!("file-inbox", "-tags") },
    recipe!("rename-scans"),
    Recipe {
        values: &[("source", "~/Documents"), ("repository", "~/Backups/restic")],
        ..recipe!("restic", "-check", "-prune")
    },
    Recipe {
        values: &[
            ("database", "postgres"),
            ("socket", "/var/run/postgresql/.s.PGSQL.5432"),
            ("folder", "~/Backups/postgres"),
        ],
        ..recipe!("pg-dump")
    },
    Recipe { values: &[("url", "https://example.org/health")], ..recipe!("health-check") },
    Recipe {
        values: &[("repo", "~/src/app"), ("test", "make test"), ("agent", "claude"), ("model", "default")],
        ..recipe!("nightly-agent")
    },
];

impl Recipe {
    pub(super) fn named(name: &str) -> Result<&'static Self> {
        let names = || RECIPES.iter().map(|recipe| recipe.name).collect::<Vec<_>>().join(", ");
        let found = RECIPES.iter().find(|recipe| recipe.name == name);
        found.ok_or_else(|| usage(format!("there is no recipe `{name}`"), format!("use one of {}", names())))
    }

    /// Each file with its text. `name` has only plain characters.
    pub(super) fn intents(
        &self,
        source: &WorkPath,
        name: &str,
        values: &BTreeMap<String, String>,
    ) -> Result<Vec<(WorkPath, String)>> {
        let replacements = self.replacements(values)?;
        let stem = source.as_ref().with_extension("");
        let file = |(suffix, text): &(&str, &str)| {
            let path = WorkPath::new(format!("{}{suffix}.md", stem.display())).map_err(anyhow::Error::msg)?;
            let replace = |text: String, (sample, value): &(String, String)| text.replace(sample, value);
            let text = replacements.iter().fold(text.replace("NAME", name), replace);
            Ok((if suffix.is_empty() { source.clone() } else { path }, text))
        };
        self.intents.iter().map(file).collect()
    }

    /// Each sample with the value that takes its place, both quoted. A web address also replaces its sample's host.
    fn replacements(&self, given: &BTreeMap<String, String>) -> Result<Vec<(String, String)>> {
        let quoted = |text: &str| serde_json::json!(text).to_string();
        let mut replacements = Vec::new();
        for (key, value) in given {
            let Some((_, sample)) = self.values.iter().find(|(known, _)| known == key) else {
                let fix = "leave it out, and edit the new intent";
                return Err(usage(format!("the recipe `{}` takes no `{key}`", self.name), fix));
            };
            replacements.push((quoted(sample), quoted(value)));
            if let Ok(sample) = Address::parse(sample) {
                let address = Address::parse(value)
                    .map_err(|cause| usage(format!("`{key}`: {cause}"), "give a whole web address"))?;
                replacements.push((quoted(&sample.endpoint().to_string()), quoted(&address.endpoint().to_string())));
            }
        }
        Ok(replacements)
    }

    /// The values that were not given, each as `KEY=SAMPLE`.
    pub(super) fn samples_left(&self, given: &BTreeMap<String, String>) -> Vec<String> {
        self.values
            .iter()
            .filter(|(key, _)| !given.contains_key(*key))
            .map(|(key, sample)| format!("{key}={sample}"))
            .collect()
    }

    /// The row that lets the intent at `source` remove files, if it does.
    pub(super) fn delete_row(&self, source: &WorkPath) -> Option<String> {
        self.deletes.map(|folder| row(Capability::Delete, folder, source))
    }
}

fn row(capability: Capability, glob: &str, source: &WorkPath) -> String {
    PolicyRequest::new(capability, glob, false).allowing_row(source, Glob::new(glob).ok().as_ref())
}

/// The rows that allow all that the intents declare, on any day. Fails if an intent would be invalid in this root.
pub(super) fn rows(root: &Root, workspace: &Workspace, files: &[(WorkPath, String)]) -> Result<Vec<String>> {
    let context = Context::new(&root.layout, &root.settings, &workspace.manifests);
    let mut rows = Vec::new();
    for (path, text) in files {
        let mut intent = read_text(path, text, &context).map_err(|broken| {
            let fault = &broken.diagnostics[0];
            usage(format!("this recipe cannot run here yet: {}", fault.cause), &fault.fix)
        })?;
        intent.vault.calendar = workspace.agenda.vault.calendar.clone();
        for row in rows_of(&intent, &root.layout) {
            if !rows.contains(&row) {
                rows.push(row);
            }
        }
    }
    Ok(rows)
}

fn rows_of(intent: &Intent, layout: &Layout) -> Vec<String> {
    let contract = &intent.contract;
    let globs = |inputs: &Inputs| {
        inputs
            .include
            .iter()
            .chain(inputs.edges.iter().flat_map(|edge| &edge.path))
            .map(|glob| intent.on_any_day(glob.as_str()))
            .collect::<Vec<_>>()
    };
    let outputs =
        contract.outputs.iter().map(|output| format!("{}{}", output.path, if output.tree { "/" } else { "" }));
    let written = outputs.chain(contract.timing.move_to.iter().map(|folder| format!("{folder}/")));
    let persona = intent.profile().calls_model.then(|| mdos_workspace::agents::PERSONA.to_owned());
    let scopes = [
        (
            Capability::Input,
            [globs(&contract.timing.each), globs(&contract.inputs), globs(&contract.edits), Vec::from_iter(persona)]
                .concat(),
        ),
        (Capability::Output, written.map(|path| intent.on_any_day(&path)).chain(globs(&contract.edits)).collect()),
    ];
    let mut rows: Vec<_> =
        named_requests(intent).iter().map(|request| request.allowing_row(&intent.source, None)).collect();
    for (capability, scopes) in scopes {
        rows.extend(scopes.iter().map(|scope| row(capability, scope, &intent.source)));
    }
    let needs = &contract.needs;
    let repo = Vec::from_iter(contract.repo.iter().map(|repo| repo.path.clone()));
    for (capability, paths) in [
        (Capability::Read, &needs.read),
        (Capability::Write, &needs.write),
        (Capability::Socket, &needs.sockets),
        (Capability::Repo, &repo),
    ] {
        let request = |path: &String| PolicyRequest::new(capability, layout.from_home(&layout.place(path)), false);
        rows.extend(paths.iter().map(|path| request(path).allowing_row(&intent.source, None)));
    }
    if !contract.handles.is_empty() {
        rows.push(format!("| allow | `**/*.md` | run | `{}` |", mdos_workspace::glob::escape(intent.id.as_str())));
    }
    rows
}
