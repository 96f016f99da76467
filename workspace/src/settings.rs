//! `mdos.yaml`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use jiff::tz::TimeZone;
use mdos_ledger::objects::ObjectLayout;
use mdos_ledger::{AgentName, WorkPath};

use crate::diagnostic::{Diagnostic, Fault};
use crate::fields::{Fields, Keys};
use crate::glob::Glob;
use crate::intent::work_path;
use crate::models::{self, Models};
use crate::notify::{self, Channel};
use crate::overlay::Overlay;
use crate::scan::is_note;
use crate::secrets::{self, Secret};
use crate::source::Source;
use crate::workers::{Nats, Worker};
use crate::yaml::{self, Node};

pub const FILE_NAME: &str = "mdos.yaml";
pub const MAX_JOBS: u32 = 256;

#[rustfmt::skip]
pub(crate) const KEYS: Keys = Keys {
    known: &[
        "workspace", "timezone", "jobs", "ignore", "tools", "heartbeat", "secrets", "models", "resolve_items",
        "signing_key", "retention", "nats", "worker", "status_note", "plain_checkboxes", "notify", "remind",
        "objects",
    ],
};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub workspace: Option<String>,
    pub timezone: Option<TimeZone>,
    pub jobs: Option<u32>,
    pub ignore: Vec<Glob>,
    pub tools: Vec<String>,
    pub heartbeat: Option<String>,
    pub notify: Vec<Channel>,
    pub secrets: BTreeMap<String, Secret>,
    pub models: Models,
    /// The agent that is asked what a `#mdos` item means, if no phrase fits it.
    pub resolve_items: Option<AgentName>,
    pub signing_key: Option<String>,
    pub objects: ObjectLayout,
    pub retention: Retention,
    pub nats: Option<Nats>,
    pub worker: Option<Worker>,
    pub status_note: Option<WorkPath>,
    /// `check` gives one warning for all the mistakes in checkboxes that do not opt in.
    pub sums_up_plain_checkboxes: bool,
}

/// How long `gc` leaves things alone.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// A cycle does a share of `gc`'s work about once a day.
    pub is_automatic: bool,
    pub logs: Duration,
    pub objects: Duration,
    /// How long until a journal file is compressed.
    pub segments: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        let days = |days: u64| Duration::from_hours(24 * days);
        Self { is_automatic: false, logs: days(30), objects: days(90), segments: days(30) }
    }
}

fn retention(node: &Node) -> Result<Retention, Fault> {
    let fields = Fields::of(node, &Keys { known: &["auto", "logs", "objects", "segments"] })?;
    let usual = Retention::default();
    let given = |key| fields.read(key, Node::duration);
    Ok(Retention {
        is_automatic: fields.read("auto", Node::boolean)?.unwrap_or_default(),
        logs: given("logs")?.unwrap_or(usual.logs),
        objects: given("objects")?.unwrap_or(usual.objects),
        segments: given("segments")?.unwrap_or(usual.segments),
    })
}

impl Settings {
    pub fn load(root: &Path) -> Result<Self, Vec<Diagnostic>> {
        Self::load_through(&Overlay::default(), root)
    }

    pub fn load_through(overlay: &Overlay, root: &Path) -> Result<Self, Vec<Diagnostic>> {
        let source = Source::read(overlay, &root.join(FILE_NAME), FILE_NAME).map_err(|diagnostic| vec![diagnostic])?;
        let node = yaml::parse(&source.text, unfenced(&source.text)).map_err(|fault| vec![source.explain(fault)])?;
        let mut faults = Vec::new();
        let fields = Fields::collect(&node, &KEYS, false, &mut faults);
        faults.extend(fields.invalid_bytes(&source));
        let owned = |node: &Node| node.text().map(str::to_owned);
        let secrets = fields.take("secrets", &mut faults, secrets::read).unwrap_or_default();
        let remind = fields.take("remind", &mut faults, Node::duration);
        let settings = Self {
            workspace: fields.take("workspace", &mut faults, owned),
            timezone: fields.take("timezone", &mut faults, timezone),
            heartbeat: fields.take("heartbeat", &mut faults, |node| match node.text()? {
                url if url.starts_with("https://") || url.starts_with("http://") => Ok(url.to_owned()),
                _ => Err(node.fault("this is not a web address", "start it with `https://`")),
            }),
            notify: fields.take("notify", &mut faults, |node| notify::read(node, &secrets, remind)).unwrap_or_default(),
            secrets,
            models: fields.take("models", &mut faults, models::read).unwrap_or_default(),
            resolve_items: fields
                .take("resolve_items", &mut faults, |node| match node.boolean() {
                    Ok(is_on) => Ok(is_on.then(AgentName::usual)),
                    Err(_) => crate::agents::name(node).map(Some),
                })
                .flatten(),
            signing_key: fields.take("signing_key", &mut faults, |node| match node.text()? {
                text if text.contains("PRIVATE KEY") || text.starts_with("ssh-") && text.contains(" AAAA") => {
                    Err(node.fault("`signing_key` holds a key itself", "give the path of its file").private())
                }
                path => Ok(path.to_owned()),
            }),
            objects: fields.take("objects", &mut faults, |node| node.word(ObjectLayout::WORDS)).unwrap_or_default(),
            retention: fields.take("retention", &mut faults, retention).unwrap_or_default(),
            nats: fields.take("nats", &mut faults, Nats::read),
            worker: fields.take("worker", &mut faults, Worker::read),
            status_note: fields.take("status_note", &mut faults, status_note),
            sums_up_plain_checkboxes: fields
                .take("plain_checkboxes", &mut faults, |node| node.word(&[("warn", true), ("error", false)]))
                .unwrap_or_default(),
            jobs: fields.take("jobs", &mut faults, |node| node.whole_number(MAX_JOBS)),
            ignore: fields.take("ignore", &mut faults, |node| node.each(glob)).unwrap_or_default(),
            tools: fields.take("tools", &mut faults, |node| node.each(owned)).unwrap_or_default(),
        };
        if faults.is_empty() { Ok(settings) } else { Err(source.explain_all(faults)) }
    }
}

fn status_note(node: &Node) -> Result<WorkPath, Fault> {
    let path = work_path(node, node.text()?, "name a note such as `mdos.md`")?;
    if !is_note(path.as_ref()) || path.as_str().to_lowercase().starts_with("policies/") {
        return Err(node.fault("the status note must be a note outside policies/", "name one such as `mdos.md`"));
    }
    Ok(path)
}

/// The range of `text` inside a Markdown code fence, if settings pasted from a page came with one.
fn unfenced(text: &str) -> std::ops::Range<usize> {
    let inside = text.trim_end().strip_suffix("```").filter(|inside| inside.trim_start().starts_with("```"));
    inside
        .and_then(|inside| Some(inside.find("```").and_then(|at| Some(at + inside[at..].find('\n')?))?..inside.len()))
        .unwrap_or(0..text.len())
}

pub(crate) fn timezone(node: &Node) -> Result<TimeZone, Fault> {
    let name = node.text()?;
    TimeZone::get(name)
        .map_err(|_| node.fault(format!("`{name}` is not a time zone"), "use a name such as `Europe/Berlin`"))
}

pub(crate) fn glob(node: &Node) -> Result<Glob, Fault> {
    Glob::new(node.text()?)
        .map_err(|cause| node.fault(format!("this is not a glob: {cause}"), "write one like \"templates/**\""))
}
