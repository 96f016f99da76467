//! Ready-made jobs for a vault, and the policy rows that they need.

use std::collections::BTreeMap;

use anyhow::Result;
use mdos_decide::gate::named_requests;
use mdos_ledger::WorkPath;
use mdos_workspace::built_in::Address;
use mdos_workspace::glob::Glob;
use mdos_workspace::intent::{Context, Inputs, Intent, read_text};
use mdos_workspace::policy::{Capability, PolicyRequest};
use mdos_workspace::scan::Workspace;

use crate::root::{Root, usage};

pub struct Recipe {
    pub name: &'static str,
    /// Each intent, with what its file's name adds to the name that the person chose.
    intents: &'static [(&'static str, &'static str)],
}

macro_rules! recipe {
    ($name:literal $(, $suffix:literal)*) => {
        Recipe {
            name: $name,
            intents: &[
                ("", include_str!(concat!("../../starter/recipes/", $name, ".md"))),
                $(($suffix, include_str!(concat!("../../starter/recipes/", $name, $suffix, ".md"))),)*
            ],
        }
    };
}

pub const RECIPES: [Recipe; 6] = [
    recipe!("news", "-feed"),
    recipe!("clip"),
    recipe!("rollover"),
    recipe!("weekly-review"),
    recipe!("file-inbox", "-tags"),
    recipe!("rename-scans"),
];

/// The address and the host that `news-feed.md` has until `feed=` gives others.
const SAMPLE_FEED: &str = "https://example.org/feed.xml";
const SAMPLE_HOST: &str = "example.org:443";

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
        let takes_feed = self.intents.iter().any(|(_, text)| text.contains(SAMPLE_FEED));
        if let Some(stray) = values.keys().find(|key| *key != "feed" || !takes_feed) {
            return Err(usage(
                format!("the recipe `{}` takes no `{stray}`", self.name),
                "leave it out, and edit the new intent",
            ));
        }
        let feed = values.get("feed").map_or(SAMPLE_FEED, String::as_str);
        let address =
            Address::parse(feed).map_err(|cause| usage(format!("`feed`: {cause}"), "give the feed's whole address"))?;
        let quoted = |text: &str| serde_json::json!(text).to_string();
        let stem = source.as_ref().with_extension("");
        let file = |(suffix, text): &(&str, &str)| {
            let path = WorkPath::new(format!("{}{suffix}.md", stem.display())).map_err(anyhow::Error::msg)?;
            let text =
                text.replace("NAME", name).replace(&quoted(SAMPLE_HOST), &quoted(&address.endpoint().to_string()));
            Ok((
                if suffix.is_empty() { source.clone() } else { path },
                text.replace(&quoted(SAMPLE_FEED), &quoted(feed)),
            ))
        };
        self.intents.iter().map(file).collect()
    }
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
        for row in rows_of(&intent) {
            if !rows.contains(&row) {
                rows.push(row);
            }
        }
    }
    Ok(rows)
}

fn rows_of(intent: &Intent) -> Vec<String> {
    let contract = &intent.contract;
    let globs =
        |inputs: &Inputs| inputs.include.iter().map(|glob| intent.on_any_day(glob.as_str())).collect::<Vec<_>>();
    let outputs =
        contract.outputs.iter().map(|output| format!("{}{}", output.path, if output.tree { "/" } else { "" }));
    let written = outputs.chain(contract.timing.move_to.iter().map(|folder| format!("{folder}/")));
    // Of these recipes, those that take files out of their folders are the ones that ask first.
    let removed =
        if contract.approves_result { globs(&contract.edits).into_iter().take(1).collect() } else { Vec::new() };
    let persona = intent.profile().calls_model.then(|| mdos_workspace::agents::PERSONA.to_owned());
    let scopes = [
        (
            Capability::Input,
            [globs(&contract.timing.each), globs(&contract.inputs), globs(&contract.edits), Vec::from_iter(persona)]
                .concat(),
        ),
        (Capability::Output, written.map(|path| intent.on_any_day(&path)).chain(globs(&contract.edits)).collect()),
        (Capability::Delete, removed),
    ];
    let mut rows: Vec<_> =
        named_requests(intent).iter().map(|request| request.allowing_row(&intent.source, None)).collect();
    for (capability, scopes) in scopes {
        let row = |scope: String| {
            PolicyRequest::new(capability, &scope, false).allowing_row(&intent.source, Glob::new(&scope).ok().as_ref())
        };
        rows.extend(scopes.into_iter().map(row));
    }
    if !contract.handles.is_empty() {
        rows.push(format!("| allow | `**/*.md` | run | `{}` |", mdos_workspace::glob::escape(intent.id.as_str())));
    }
    rows
}
