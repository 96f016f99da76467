//! The keys that say when an intent runs, when it stops, and whom it tells.

use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use mdos_ledger::event::When;
use mdos_ledger::{IntentId, WorkPath, words};
use serde::Serialize;

use super::files::{globs_alone, work_path};
use super::{Inputs, Parameters, is_variable_name};
use crate::diagnostic::{Fault, suggest};
use crate::fields::{Fields, Keys};
use crate::glob::Glob;
use crate::links::wiki_target;
use crate::schedule::Schedule;
use crate::settings::timezone;
use crate::yaml::Node;

const MAX_CATCH_UP: u32 = 1000;
const MAX_LOCK_BYTES: usize = 200;

#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    pub when: When,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "zone_name")]
    pub timezone: Option<TimeZone>,
    /// How many past slots to run. One if it is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catch_up: Option<u32>,
    #[serde(skip_serializing_if = "Inputs::is_empty")]
    pub each: Inputs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub move_to: Option<WorkPath>,
    /// How long a file of `each` must have been still.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settle: Option<Duration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub once_per: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<IntentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_recovery: Option<IntentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overdue: Option<Duration>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub record_changes: bool,
    /// Intents with the same lock do not run at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<String>,
    /// `notify: done`
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub notifies_when_done: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Webhook>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Webhook {
    /// The name of a secret. The job itself does not get it.
    pub secret: String,
    pub signature: Signature,
}

words! {
    /// How a caller proves that it has a webhook's secret.
    Signature {
        Github = "github",
        Bearer = "bearer",
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stop {
    pub after: Option<u32>,
    /// The last day on which the intent runs.
    pub until: Option<Date>,
    pub failures: Option<u32>,
}

fn zone_name<S: serde::Serializer>(zone: &Option<TimeZone>, serializer: S) -> Result<S::Ok, S::Error> {
    zone.as_ref().and_then(TimeZone::iana_name).serialize(serializer)
}

impl Timing {
    pub(super) fn read(fields: &Fields<'_>, usual: When, params: &Parameters, faults: &mut Vec<Fault>) -> Self {
        let mut triggers = ["schedule", "each", "when"].into_iter().filter_map(|key| Some((key, fields.get(key)?)));
        if let (Some((first, _)), Some((second, node))) = (triggers.next(), triggers.next()) {
            faults.push(node.fault(format!("`{first}` and `{second}` both say when it runs"), "keep one"));
        }
        for (key, needed) in
            [("timezone", "schedule"), ("catch_up", "schedule"), ("move_to", "each"), ("settle", "each")]
        {
            let stray = fields.get(key).filter(|_| fields.get(needed).is_none());
            faults.extend(stray.map(|node| {
                node.fault(format!("`{key}` has no effect without `{needed}`"), "add that, or remove this")
            }));
        }
        let schedule =
            fields.take("schedule", faults, |node| Schedule::parse(node.text()?).map_err(|error| error.at(&node.span)));
        let each = fields.take("each", faults, each_globs);
        let implied = schedule.as_ref().map(|_| When::Schedule).or(each.as_ref().map(|_| When::Each));
        let parameter = |node: &Node| match node.text()? {
            name if params.names().contains(&name) => Ok(name.to_owned()),
            name => Err(node.fault(format!("there is no parameter `{name}`"), suggest(name, &params.names()))),
        };
        Self {
            when: implied.or(fields.take("when", faults, |node| node.word(&When::WORDS[..4]))).unwrap_or(usual),
            schedule,
            timezone: fields.take("timezone", faults, timezone),
            catch_up: fields.take("catch_up", faults, |node| match node.text()?.parse::<i64>() {
                Ok(0) => Ok(0),
                Ok(_) => node.whole_number(MAX_CATCH_UP),
                Err(_) => node.word(&[("last", 1), ("none", 0)]),
            }),
            each: each.clone().unwrap_or_default(),
            move_to: fields.take("move_to", faults, |node| work_path(node, node.text()?, "name a folder")),
            lock: fields.take("lock", faults, lock_name),
            notifies_when_done: fields.take("notify", faults, |node| node.word(&[("done", true)])).unwrap_or_default(),
            webhook: fields.take("webhook", faults, |node| webhook(node, each.is_some(), params)),
            settle: fields.take("settle", faults, Node::duration),
            once_per: fields.take("once_per", faults, |node| node.each(parameter)).unwrap_or_default(),
            stop: fields.take("stop", faults, stop),
            on_failure: fields.take("on_failure", faults, Node::intent_id),
            on_recovery: fields.take("on_recovery", faults, Node::intent_id),
            overdue: fields.take("overdue", faults, Node::duration),
            record_changes: fields
                .take("record", faults, |node| node.word(&[("all", false), ("changes", true)]))
                .unwrap_or_default(),
        }
    }
}

fn stop(node: &Node) -> Result<Stop, Fault> {
    let fields = Fields::of(node, &Keys { known: &["after", "until", "failures"] })?;
    let number = |key| fields.read(key, |node| node.whole_number(1_000_000_000));
    Ok(Stop { after: number("after")?, until: fields.read("until", Node::date)?, failures: number("failures")? })
}

fn webhook(node: &Node, has_each: bool, params: &Parameters) -> Result<Webhook, Fault> {
    let fix = "write `{secret: NAME, signature: github}`, or `bearer` in place of `github`";
    let fields = Fields::of(node, &Keys { known: &["secret", "signature"] })?;
    let secret = fields.read("secret", |name| match name.text()? {
        text if is_variable_name(text) => Ok(text.to_owned()),
        _ => Err(name
            .fault("this is not the name of a secret", "name one that is under `secrets` in mdos.yaml")
            .private()),
    })?;
    let signature = fields.read("signature", |word| word.word(Signature::WORDS))?;
    if has_each {
        return Err(node.fault("a webhook names no file for `each`", "keep one of the two"));
    } else if params.bind(&Default::default()).is_err() {
        return Err(
            node.fault("a webhook gives no parameters", "give each of `params` a default, and read `$MDOS_EVENT`")
        );
    }
    let (secret, signature) =
        secret.zip(signature).ok_or_else(|| node.fault("a webhook needs a secret and a signature", fix))?;
    Ok(Webhook { secret, signature })
}

fn each_globs(node: &Node) -> Result<Inputs, Fault> {
    let each = globs_alone(node, "each", "inbox/*.csv")?;
    let needs_filling = |glob: &Glob| glob.as_str().contains("${") || wiki_target(glob.as_str()).is_some();
    if each.include.iter().chain(&each.exclude).any(needs_filling) {
        return Err(node.fault("values and links are not filled into `each`", "write a glob, or use `inputs`"));
    }
    Ok(each)
}

fn lock_name(node: &Node) -> Result<String, Fault> {
    match node.text()?.trim() {
        _ if node.boolean().is_ok() => Err(node.fault("`lock` takes a name", "write one such as `backup`")),
        name if name.is_empty() || name.len() > MAX_LOCK_BYTES || name.contains("${") => Err(node
            .fault(format!("a lock has a fixed name of up to {MAX_LOCK_BYTES} bytes"), "write one such as `backup`")),
        name => Ok(crate::glob::composed(name).to_lowercase()),
    }
}
