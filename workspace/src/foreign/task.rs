//! A `hello.task/v1` contract of HELLO OS. All of its faults are found together, each with its JSON path.

use mdos_ledger::Digest;
use mdos_ledger::text::clip;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::{Imported, inert, intent, section};
use crate::diagnostic::suggest;
use crate::source::Source;
use crate::{Diagnostic, yaml};

pub const MAX_BYTES: u64 = 32 << 10;

/// The form of a value.
enum Shape {
    Word(&'static [&'static str]),
    /// A string of at most this many characters.
    Text(usize),
    Name,
    /// An integer from 1 to this value.
    Count(u64),
    /// The shape of the items, and the minimum and maximum length. A list that may be empty may be omitted.
    List(&'static Shape, usize, usize),
    Object(&'static [(&'static str, Shape)]),
}

const CONTRACT: Shape = {
    use Shape::*;
    Object(&[
        ("schema", Word(&["hello.task/v1"])),
        ("goal", Text(500)),
        ("scope", Object(&[("include", List(&Text(300), 1, 32)), ("exclude", List(&Text(300), 0, 32))])),
        ("capabilities", List(&Name, 0, 32)),
        ("constraints", List(&Text(500), 0, 64)),
        ("success", Object(&[("kind", Word(&["measurable", "human_review"])), ("criteria", List(&Text(500), 1, 32))])),
        ("failureCriteria", List(&Text(500), 0, 32)),
        (
            "budgets",
            Object(&[
                ("tokens", Object(&[("perStep", Count(10_000_000)), ("total", Count(10_000_000))])),
                ("toolCalls", Object(&[("perStep", Count(10_000)), ("total", Count(10_000))])),
                ("wallClockSeconds", Object(&[("perStep", Count(86_400)), ("total", Count(86_400))])),
            ]),
        ),
        ("approval", Word(&["required", "not_required"])),
        (
            "termination",
            Object(&[
                ("onSuccess", Word(&["report"])),
                ("onFailure", Word(&["report", "escalate"])),
                ("onTimeout", Word(&["fail", "pause"])),
            ]),
        ),
    ])
};

/// What an import uses of a valid contract.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    #[serde(skip)]
    pub sha256: Digest,
    goal: String,
    scope: Scope,
    capabilities: Vec<String>,
    constraints: Vec<String>,
    success: Success,
    failure_criteria: Vec<String>,
    budgets: Budgets,
    approval: String,
    termination: Termination,
}

#[derive(Deserialize)]
struct Scope {
    include: Vec<String>,
    exclude: Vec<String>,
}

#[derive(Deserialize)]
struct Success {
    kind: String,
    criteria: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Budgets {
    tokens: Bound,
    tool_calls: Bound,
    wall_clock_seconds: Bound,
}

#[derive(Deserialize)]
struct Bound {
    total: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Termination {
    on_failure: String,
    on_timeout: String,
}

#[derive(Serialize)]
pub struct Flaw {
    /// Such as `$.scope.include[0]`.
    pub path: String,
    pub cause: String,
    pub fix: String,
}

impl Flaw {
    fn new(path: &str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { path: path.to_owned(), cause: cause.into(), fix: fix.into() }
    }

    pub fn diagnostic(&self, file: &str) -> Diagnostic {
        Diagnostic::new(file, format!("{}: {}", self.path, self.cause), &*self.fix)
    }
}

impl Shape {
    /// Checks `value`, and normalises it for hashing: strings are trimmed, and omitted lists are added.
    fn check(&self, value: &mut Json, path: &str, flaws: &mut Vec<Flaw>) {
        if let Json::String(text) = value {
            *text = text.trim().to_owned();
        }
        let (cause, fix) = match (self, &mut *value) {
            (Self::Word(_) | Self::Text(_) | Self::Name, Json::String(text)) if text.is_empty() => {
                ("it is empty".into(), "give it text".into())
            }
            (Self::Word(words), Json::String(text)) if !words.contains(&&**text) => {
                (format!("`{}` has no meaning here", clip(text, 64)), suggest(text, words))
            }
            (Self::Text(most), Json::String(text)) if text.chars().count() > *most => {
                (format!("it has more than {most} characters"), "shorten it".into())
            }
            (Self::Name, Json::String(text)) if !is_name(text) => (
                "this is not the name of a capability".into(),
                "write one such as `files.read`, of at most 64 characters".into(),
            ),
            (Self::Word(_) | Self::Text(_) | Self::Name, Json::String(_)) => return,
            (Self::Word(_) | Self::Text(_) | Self::Name, _) => {
                ("it is not a string".into(), "put it in double quotes".into())
            }
            (Self::Count(most), number) => {
                let whole =
                    number.as_f64().filter(|number| number.fract() == 0.0 && (1.0..=*most as f64).contains(number));
                match whole {
                    Some(whole) => return *number = (whole as u64).into(),
                    None => ("it is not an integer in range".into(), format!("give one from 1 to {most}")),
                }
            }
            (Self::List(shape, least, most), Json::Array(items)) => {
                check_items(shape, items, path, flaws);
                if (*least..=*most).contains(&items.len()) {
                    return;
                }
                (format!("it has {} items", items.len()), format!("give it from {least} to {most}"))
            }
            (Self::List(..), _) => ("it is not a list".into(), "write it in square brackets".into()),
            (Self::Object(shapes), Json::Object(members)) => return check_members(shapes, members, path, flaws),
            (Self::Object(_), _) => ("it is not an object".into(), "write it in braces".into()),
        };
        flaws.push(Flaw { path: path.to_owned(), cause, fix });
    }
}

fn is_name(text: &str) -> bool {
    let is_run =
        |run: &str| !run.is_empty() && run.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    text.len() <= 64 && text.starts_with(|c: char| c.is_ascii_lowercase()) && text.split(['.', '_', '-']).all(is_run)
}

fn folded(item: &Json) -> Option<String> {
    item.as_str().map(str::to_lowercase).filter(|text| !text.is_empty())
}

fn check_items(shape: &Shape, items: &mut [Json], path: &str, flaws: &mut Vec<Flaw>) {
    let mut seen = std::collections::BTreeSet::new();
    for (index, item) in items.iter_mut().enumerate() {
        let path = format!("{path}[{index}]");
        shape.check(item, &path, flaws);
        flaws.extend(
            folded(item)
                .filter(|text| !seen.insert(text.clone()))
                .map(|_| Flaw::new(&path, "it repeats an earlier item", "remove one")),
        );
    }
}

fn check_members(shapes: &[(&str, Shape)], members: &mut Map<String, Json>, path: &str, flaws: &mut Vec<Flaw>) {
    let names: Vec<_> = shapes.iter().map(|(name, _)| *name).collect();
    for name in members.keys().filter(|name| !names.contains(&name.as_str())) {
        flaws.push(Flaw::new(&format!("{path}.{}", clip(name, 64)), "unknown member", suggest(name, &names)));
    }
    for (name, shape) in shapes {
        let path = format!("{path}.{name}");
        match members.get_mut(*name) {
            Some(value) => shape.check(value, &path, flaws),
            None if matches!(shape, Shape::List(_, 0, _)) => drop(members.insert((*name).to_owned(), json!([]))),
            None => flaws.push(Flaw::new(&path, "it is missing", "add it")),
        }
    }
    let number = |name| members.get(name)?.as_u64();
    let list = |name| members.get(name).and_then(Json::as_array).into_iter().flatten();
    if names.contains(&"total") && number("total").zip(number("perStep")).is_some_and(|(total, step)| total < step) {
        flaws.push(Flaw::new(&format!("{path}.total"), "it is less than `perStep`", "raise it"));
    }
    let included: std::collections::BTreeSet<_> =
        list("include").filter(|_| names.contains(&"include")).filter_map(folded).collect();
    for (index, _) in
        list("exclude").enumerate().filter(|(_, item)| folded(item).is_some_and(|text| included.contains(&text)))
    {
        flaws.push(Flaw::new(&format!("{path}.exclude[{index}]"), "it is included too", "keep one of the two"));
    }
}

impl Task {
    pub fn read(bytes: &[u8]) -> Result<Self, Vec<Flaw>> {
        let whole = |cause: String, fix: &str| vec![Flaw::new("$", cause, fix)];
        if bytes.len() as u64 > MAX_BYTES {
            return Err(whole("the contract is larger than 32 KiB".into(), "shorten it"));
        }
        let source = Source::decode("", bytes)
            .and_then(Source::require_valid_encoding)
            .map_err(|fault| whole(fault.cause, &fault.fix))?;
        let mut json: Json = serde_json::from_str(&source.text)
            .map_err(|error| whole(format!("this is not JSON: {error}"), "correct it"))?;
        // `serde_json` accepts duplicate members. The YAML reader, which also parses JSON, reports them.
        let twice = yaml::parse(&source.text, 0..source.text.len()).err().filter(|fault| fault.is_duplicate_key);
        let mut flaws = twice.map(|fault| whole(fault.cause, &fault.fix)).unwrap_or_default();
        CONTRACT.check(&mut json, "$", &mut flaws);
        if !flaws.is_empty() {
            return Err(flaws);
        }
        json.sort_all_objects();
        let sha256 = Digest::of_json(&json);
        serde_json::from_value(json)
            .map(|task| Self { sha256, ..task })
            .map_err(|error| whole(error.to_string(), "correct it"))
    }

    pub fn import(&self, file: &str, stem: &str) -> Imported {
        let Budgets { tokens, tool_calls, wall_clock_seconds } = &self.budgets;
        let approval = if self.approval == "required" { "approval: required\n" } else { "" };
        let tokens = tokens.total;
        let calls = tool_calls.total;
        let seconds = wall_clock_seconds.total;
        let keys = format!(
            "budget: {{tokens: {tokens}, calls: {calls}, time: {seconds}s}}\n{approval}x-contract: \"{}\"\n",
            self.sha256
        );
        let sections = [
            ("In scope", &self.scope.include),
            ("Out of scope", &self.scope.exclude),
            ("Constraints", &self.constraints),
            ("It has succeeded if", &self.success.criteria),
            ("It has failed if", &self.failure_criteria),
        ];
        let prose = sections
            .iter()
            .fold(format!("# {}\n\n", inert(&self.goal)), |prose, (title, items)| prose + &section(title, items));
        let capabilities = format!("`capabilities` grant nothing here: {}", self.capabilities.join(", "));
        let losses = [
            (true, "`scope` is prose, and bounds no file", "declare `inputs` and `outputs`"),
            (!self.capabilities.is_empty(), &capabilities, "declare `needs`, and allow them in the policy"),
            (
                !self.constraints.is_empty(),
                "`constraints` are prose, and nothing enforces them",
                "put them in `needs` and the policy",
            ),
            (true, "`success.criteria` are prose, and nothing checks them", "add a `verify` block"),
            (
                !self.failure_criteria.is_empty(),
                "`failureCriteria` are prose, and nothing checks them",
                "add a `verify` block",
            ),
            (
                self.success.kind == "human_review",
                "`human_review` of a result has no key",
                "have what takes its output ask for approval",
            ),
            (true, "the `perStep` of each budget has no key", "only the totals hold"),
            (
                self.termination.on_failure == "escalate",
                "`onFailure: escalate` names nobody",
                "name an intent in `on_failure`",
            ),
            (self.termination.on_timeout == "pause", "`onTimeout: pause` has no key", "a job that times out is killed"),
        ];
        intent(
            file,
            stem,
            &keys,
            &prose,
            losses.into_iter().filter(|loss| loss.0).map(|(_, cause, fix)| (cause.to_owned(), fix)).collect(),
        )
    }
}
