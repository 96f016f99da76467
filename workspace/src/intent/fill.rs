//! Fills `${…}` into the paths and settings of a contract. A value is only ever data: it cannot escape its path
//! segment, widen a glob, or be substituted into a script.

use mdos_ledger::WorkPath;
use mdos_ledger::event::When;
use serde_json::Value as Json;

use super::{BindError, Contract, Inputs, Intent, Values, is_variable_name};
use crate::built_in::UrlError;
use crate::calendar::{CalendarError, DatePlaceholder, Period, PeriodicNote, PlaceholderError};
use crate::diagnostic::{ValueError, suggest};
use crate::glob::{Glob, GlobError, escape, is_plain};
use crate::links::wiki_target;
use crate::schema::SchemaError;

/// What filling in has found out about an intent's paths.
#[derive(Clone, Debug, Default)]
pub struct Filled {
    /// The paths that are periodic notes of the vault.
    pub periodic_notes: Vec<PeriodicNote>,
    /// The paths that `${daily}` and its kin gave. Such an input may be missing, since not every day has a note.
    pub optional_inputs: Vec<WorkPath>,
    /// For each path that has a date or a file in it, a glob that also matches the paths of other runs.
    pub globs: Vec<String>,
}

/// Why the values of a run cannot be filled into a contract.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FillError {
    #[error(transparent)]
    Params(#[from] BindError),
    #[error("a `${{` is never closed")]
    Unclosed,
    #[error("`${{{0}}}` has no value in this run")]
    NoValue(String),
    #[error(
        "`{value}` cannot be part of a path: `${{{name}}}` must not be empty, start with `.` or `~`, or have a slash"
    )]
    NotAPathPart { name: String, value: String },
    #[error("{0}")]
    Path(&'static str),
    #[error("`{link}` could be `{one}` or `{other}`; put its folder in the link")]
    AmbiguousLink { link: String, one: WorkPath, other: WorkPath },
    #[error(transparent)]
    Placeholder(#[from] PlaceholderError),
    #[error(transparent)]
    Calendar(#[from] CalendarError),
    #[error(transparent)]
    Glob(#[from] GlobError),
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error("`with` does not suit `{connector}`: {cause}")]
    Settings { connector: String, cause: SchemaError },
}

/// Replaces each `${name}`. `$${` stands for a literal `${`.
pub(crate) fn expand(
    text: &str,
    mut value: impl FnMut(&str) -> Result<String, FillError>,
) -> Result<String, FillError> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        filled += before;
        rest = if before.ends_with('$') {
            filled.push('{');
            after
        } else {
            let (name, after) = after.split_once('}').ok_or(FillError::Unclosed)?;
            filled += &value(name)?;
            after
        };
    }
    Ok(filled + rest)
}

/// Checks that each placeholder in `text` will have a value.
pub(super) fn check(text: &str, contract: &Contract, is_built_in_with: bool) -> Result<(), ValueError> {
    let mut known: Vec<_> = contract.params.names().iter().map(|name| format!("params.{name}")).collect();
    known.extend(["date", "daily", "weekly", "monthly"].map(str::to_owned));
    known.extend((contract.timing.when == When::Schedule).then(|| "slot".into()));
    known.extend((contract.timing.when == When::Each).then(|| "item".into()));
    let facts =
        ["event", "intent", "source", "operation", "state", "reason", "summary"].map(|name| format!("event.{name}"));
    known.extend(facts.into_iter().filter(|_| is_built_in_with));
    let checked = expand(text, |name| {
        if let Some(placeholder) = DatePlaceholder::parse(name) {
            return Ok(placeholder.map(|_| String::new())?);
        }
        let is_known = known.iter().any(|known| known == name) || is_built_in_with && name.starts_with("secrets.");
        if is_known { Ok(String::new()) } else { Err(FillError::NoValue(name.to_owned())) }
    });
    match checked {
        Ok(_) => Ok(()),
        Err(FillError::NoValue(name)) => {
            let fix = match is_built_in_with && is_variable_name(&name) && name.to_uppercase() == name {
                true => format!("for a secret, write `${{secrets.{name}}}`"),
                false => suggest(&name, &known.iter().map(String::as_str).collect::<Vec<_>>()),
            };
            Err(ValueError::new(format!("`${{{name}}}` has no value in this intent"), fix))
        }
        Err(FillError::Placeholder(error)) => {
            Err(ValueError::new(error, "write it like `${daily-1d}` or `${date-7d:YYYY-MM}`"))
        }
        Err(error) => Err(ValueError::new(error, "close it with `}`, or write `$${` for the characters themselves")),
    }
}

/// A glob for every path that `template` can become.
pub fn any_filling(template: &str, intent: &Intent) -> Option<Glob> {
    Glob::new(&widen(template, escape, |name| Some(date_glob(name, intent).unwrap_or("*".into())))?).ok()
}

/// The same for a template that is a glob itself, as in `inputs`.
pub fn any_filling_of_glob(template: &Glob, intent: &Intent) -> Option<Glob> {
    Glob::new(&widen(template.as_str(), str::to_owned, |name| Some(date_glob(name, intent).unwrap_or("*".into())))?)
        .ok()
}

fn date_glob(name: &str, intent: &Intent) -> Option<String> {
    Some(DatePlaceholder::parse(name)?.ok()?.glob(&intent.vault.calendar))
}

/// `template` with each placeholder replaced by `glob_of` it, and the text between them passed through `literal`.
fn widen(template: &str, literal: fn(&str) -> String, glob_of: impl Fn(&str) -> Option<String>) -> Option<String> {
    let mut globs = Vec::new();
    let mark = |name: &str| {
        globs.push(glob_of(name));
        Ok("\0".to_owned())
    };
    let marked = expand(template, mark).ok()?;
    let mut globs = globs.into_iter().chain([Some(String::new())]);
    marked.split('\0').map(|text| Some(literal(text) + &globs.next()??)).collect()
}

impl Values {
    pub(crate) fn path(&self, path: &mut WorkPath) -> Result<(), FillError> {
        *path = WorkPath::new(expand(path.as_str(), |name| self.in_path(name))?).map_err(FillError::Path)?;
        Ok(())
    }

    fn globs(&self, Inputs { include, exclude, edges }: &mut Inputs) -> Result<(), FillError> {
        let of_edges = edges.iter_mut().flat_map(|edge| &mut edge.path);
        include.iter_mut().chain(exclude).chain(of_edges).try_for_each(|glob| self.glob(glob))
    }

    fn glob(&self, glob: &mut Glob) -> Result<(), FillError> {
        let text = glob.as_str();
        *glob = if let Some(target) = wiki_target(text) {
            Glob::literal(&self.linked_file(text, target)?)
        } else if !text.contains("${") {
            return Ok(());
        } else if is_plain(&expand(text, |_| Ok("x".into()))?) && !text.ends_with('/') {
            Glob::literal(WorkPath::new(expand(text, |name| self.in_path(name))?).map_err(FillError::Path)?.as_str())
        } else {
            Glob::new(&expand(text, |name| self.in_path(name).map(|value| escape(&value)))?)?
        };
        Ok(())
    }

    /// A link that leads nowhere stands for the note that Obsidian would make of it.
    fn linked_file(&self, link: &str, target: &str) -> Result<String, FillError> {
        match self.vault.links.get(link).map_or(&[][..], Vec::as_slice) {
            [] => Ok(WorkPath::new(format!("{}.md", target.trim_end_matches(".md")))
                .map_err(FillError::Path)?
                .to_string()),
            [only] => Ok(only.to_string()),
            [one, other, ..] => {
                Err(FillError::AmbiguousLink { link: link.to_owned(), one: one.clone(), other: other.clone() })
            }
        }
    }

    fn json(&self, json: &mut Json) -> Result<(), FillError> {
        match json {
            Json::String(text) => expand(text, |name| self.get(name)).map(|filled| *text = filled),
            Json::Array(items) => items.iter_mut().try_for_each(|item| self.json(item)),
            Json::Object(map) => map.values_mut().try_for_each(|value| self.json(value)),
            _ => Ok(()),
        }
    }
}

impl Contract {
    /// Each text that has something to fill in, with the key that it is under.
    pub fn templates(&self) -> Vec<(&'static str, String)> {
        let inputs = self
            .inputs
            .include
            .iter()
            .chain(&self.inputs.exclude)
            .chain(self.inputs.edges.iter().flat_map(|edge| &edge.path));
        let mut texts: Vec<_> = inputs.map(|glob| ("inputs", glob.as_str().to_owned())).collect();
        texts.extend(
            self.edits.include.iter().chain(&self.edits.exclude).map(|glob| ("edits", glob.as_str().to_owned())),
        );
        texts.extend(self.outputs.iter().map(|output| ("outputs", output.path.to_string())));
        texts.extend(
            self.needs
                .read
                .iter()
                .chain(&self.needs.write)
                .chain(&self.needs.sockets)
                .map(|path| ("needs", path.clone())),
        );
        texts.extend(self.timing.move_to.iter().map(|path| ("move_to", path.to_string())));
        texts.extend(self.repo.iter().map(|repo| ("repo", repo.branch.clone())));
        texts.extend(self.with.iter().map(|with| ("with", serde_json::json!(with).to_string())));
        texts.extend(self.context.iter().flat_map(|settings| &settings.query).map(|query| ("context", query.clone())));
        texts.retain(|(_, text)| text.contains("${") || wiki_target(text).is_some());
        texts
    }
}

impl Intent {
    /// The intent with one operation's values filled in. Its digests remain those of the unfilled intent.
    pub fn filled(&self, values: &Values) -> Result<Self, FillError> {
        let mut intent = Self { filled: self.survey_paths(values), ..self.clone() };
        let Contract { inputs, edits, outputs, repo, needs, timing, with, context, .. } = &mut intent.contract;
        values.globs(inputs)?;
        values.globs(edits)?;
        outputs
            .iter_mut()
            .map(|output| &mut output.path)
            .chain(&mut timing.move_to)
            .try_for_each(|path| values.path(path))?;
        for path in needs.read.iter_mut().chain(&mut needs.write).chain(&mut needs.sockets) {
            *path = expand(path, |name| values.in_path(name))?;
        }
        if let Some(repo) = repo {
            repo.branch = expand(&repo.branch, |name| values.in_path(name))?;
        }
        for query in context.iter_mut().flat_map(|settings| &mut settings.query) {
            *query = expand(query, |name| values.get(name))?;
        }
        if let Some(built_in) = &mut intent.built_in {
            built_in.fill(values)?;
            intent.manifest = Some(built_in.full_manifest(needs)?);
            return Ok(intent);
        }
        with.iter_mut().flat_map(|with| with.values_mut()).try_for_each(|value| values.json(value))?;
        if let Some(schema) = self.manifest.as_ref().and_then(|manifest| manifest.with.as_ref()) {
            let checked = schema.compile().and_then(|schema| schema.check(&with.clone().unwrap_or_default().into()));
            checked.map_err(|cause| FillError::Settings { connector: self.contract.connector.clone(), cause })?;
        }
        Ok(intent)
    }

    /// A glob for what `template` becomes in any run.
    pub fn on_any_day(&self, template: &str) -> String {
        let each = self.contract.timing.each.include.first().map(|glob| glob.as_str().to_owned());
        let glob_of =
            |name: &str| date_glob(name, self).or(each.clone().filter(|_| name == "item")).or(Some("*".into()));
        widen(template, str::to_owned, glob_of).unwrap_or(template.to_owned())
    }

    fn survey_paths(&self, values: &Values) -> Filled {
        let mut filled = Filled::default();
        let calendar = &values.vault.calendar;
        let glob_of = |name: &str| match name {
            "slot" => Some("*".to_owned()),
            "item" => {
                let mut globs = self.contract.timing.each.include.iter();
                globs
                    .find(|glob| values.item.as_ref().is_some_and(|item| glob.matches(item.as_str())))
                    .map(|glob| glob.as_str().into())
            }
            _ => date_glob(name, self).or_else(|| values.in_path(name).ok().map(|value| escape(&value))),
        };
        for (key, template) in
            self.contract.templates().iter().filter(|(key, _)| !matches!(*key, "with" | "context" | "repo"))
        {
            let literal = if matches!(*key, "inputs" | "edits") { str::to_owned } else { escape };
            filled.globs.extend(widen(template, literal, glob_of));
            let mut dates = Vec::new();
            let note_date = |name: &str| {
                dates.extend(
                    DatePlaceholder::parse(name).and_then(Result::ok).map(|date| (date.period, date.day(values.date))),
                );
                values.in_path(name)
            };
            let Ok(path) = expand(template, note_date) else { continue };
            for (named_period, day) in dates {
                let notes = Period::WORDS.iter().filter_map(|(_, period)| calendar.note(*period, day).ok());
                for note in notes.filter(|note| note.path.as_str() == path) {
                    filled.optional_inputs.extend(named_period.map(|_| note.path.clone()));
                    filled.periodic_notes.push(note);
                }
            }
        }
        filled
    }
}
