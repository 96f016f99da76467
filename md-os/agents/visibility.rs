//! What an agent may be told about operations. A reason or a message can quote anything that its job could read, so it
//! is shown only to a reader who could have read the same.

use std::path::Path;

use aho_corasick::AhoCorasick;
use mdos_ledger::event::{Access, Basis, Check, FileDigest, SourceKind, Started, WorkState};
use mdos_ledger::objects::Objects;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::text::clip;
use mdos_ledger::{Code, Digest, IntentId, OperationId, Reason, WorkPath};
use mdos_workspace::document;
use mdos_workspace::pack::PackSources;
use mdos_workspace::policy::Reader;
use mdos_workspace::scan::Workspace;
use serde::Serialize;
use serde_json::Value as Json;

const WITHHELD: &str = "(withheld by policy)";
const MAX_OUTPUTS: usize = 20;
/// The limit for the text of all outputs together.
const MAX_OUTPUT_BYTES: usize = 16 << 10;

pub struct VisibilityFilter<'a> {
    reader: &'a Reader<'a>,
    pack_sources: PackSources<'a>,
    /// Matches the paths that the reader cannot see, so that their names can be hidden too.
    hidden: Option<AhoCorasick>,
}

#[derive(Serialize)]
pub struct VisibleOutput {
    pub path: WorkPath,
    pub sha256: Digest,
    pub basis: Basis,
    /// The start of the file, if it is text.
    pub text: Option<String>,
}

fn is_proposal_of(reader: &Reader<'_>, pack_sources: &PackSources<'_>, file: &WorkPath) -> bool {
    pack_sources.state.drafts.get(file).is_some_and(|agent| agent.source().as_str() == reader.name)
}

impl<'a> VisibilityFilter<'a> {
    pub fn new(reader: &'a Reader<'a>, workspace: &Workspace, pack_sources: PackSources<'a>) -> Self {
        let described = workspace
            .intents
            .values()
            .filter(|intent| reader.may_run(&intent.id) && !reader.is_kept_from(&intent.source));
        let described: std::collections::BTreeSet<_> = described.map(|intent| &intent.source).collect();
        let files = pack_sources.files();
        let hidden = files.iter().filter(|path| {
            !is_proposal_of(reader, &pack_sources, path) && !described.contains(path) && !reader.sees(path)
        });
        let hidden = AhoCorasick::new(hidden.map(WorkPath::as_str)).ok();
        Self { reader, pack_sources, hidden }
    }

    /// Whether the reader may learn that the intent exists.
    pub fn may_know_intent(&self, id: &IntentId) -> bool {
        self.reader.may_run(id)
            || self.source(id).is_some_and(|source| {
                self.reader.sees(source) || is_proposal_of(self.reader, &self.pack_sources, source)
            })
    }

    /// Whether the reader may also see the intent's text.
    pub fn may_read_intent(&self, id: &IntentId) -> bool {
        self.may_know_intent(id) && self.source(id).is_some_and(|source| !self.reader.is_kept_from(source))
    }

    fn source(&self, id: &IntentId) -> Option<&WorkPath> {
        self.pack_sources.state.intents.get(id)?.source()
    }

    /// Whether the reader could have read everything that the operation could.
    pub fn could_read_all_of(&self, operation: &Operation) -> bool {
        let occasion = &operation.occasion;
        let mut named =
            occasion.key().map(|key| &key.note).into_iter().chain(occasion.file.iter().map(|file| &file.path));
        // A `check` block and a secret's command run before the start entry, so nothing records what they could read.
        let is_early = matches!(&operation.phase, Phase::Held(held) if matches!(held.check, Check::Precondition | Check::Capability));
        let quotes = operation.state() != WorkState::Done || operation.run().is_some_and(|run| run.message.is_some());
        let writes_unseen = |Started { granted, .. }: &Started| granted.home || !self.sees_all(&granted.write);
        self.may_read_intent(&operation.intent)
            && !is_early
            && !(quotes && operation.started.as_deref().is_some_and(writes_unseen))
            && occasion.facts.is_none()
            && named.all(|path| self.reader.sees(path))
            && operation.started.as_deref().is_none_or(|started| self.shares_inputs(started))
    }

    fn sees_all(&self, places: &[String]) -> bool {
        places.iter().map(Path::new).all(|place| self.reader.sees_place(place, !place.is_file()))
    }

    fn shares_inputs(&self, Started { inputs, granted, context, .. }: &Started) -> bool {
        let reader = self.reader;
        let objects = Objects::of(&self.pack_sources.layout.ledger);
        let listed = inputs.list.map(|list| serde_json::from_slice::<Vec<FileDigest>>(&objects.read(list).ok()?).ok());
        let is_open = |part: &mdos_ledger::event::Excerpt| match part.from {
            SourceKind::Memory => reader.may_use_memory(Access::Read),
            _ => WorkPath::new(&*part.source).is_ok_and(|path| reader.sees(&path)),
        };
        listed
            .unwrap_or(Some(inputs.files.clone()))
            .is_some_and(|files| files.iter().all(|file| reader.sees(&file.path)))
            && !granted.unconfined
            && self.sees_all(&granted.read)
            && self.sees_all(granted.repo.as_slice())
            && context.iter().flat_map(|pack| &pack.parts).all(is_open)
            && (!granted.memory.contains(&Access::Read) || reader.may_use_memory(Access::Read))
    }

    /// The reason as the reader may see it. The reason for a `done`, or for the gate's denial of an agent, quotes
    /// nothing from the job, so only hidden file names are removed.
    pub fn reason(&self, about: Option<&Operation>, reason: Reason) -> Reason {
        let is_plain = |operation: &Operation| {
            operation.state() == WorkState::Done
                || operation.started.is_none()
                    && operation.occasion.agent.is_some()
                    && operation.state() == WorkState::Denied
        };
        if about.is_none_or(|operation| is_plain(operation) || self.could_read_all_of(operation)) {
            reason.reworded(|text| self.scrub(text))
        } else {
            Reason::new(Code::Withheld, WITHHELD)
        }
    }

    /// Like [`Self::reason`], for the reason in an intent's status.
    pub fn status_reason(&self, id: &IntentId, operation: Option<&OperationId>, reason: Reason) -> Reason {
        let about = operation.map(|operation| self.pack_sources.state.recent_operation(operation));
        if !self.may_read_intent(id) || matches!(about, Some(None)) {
            Reason::new(Code::Withheld, WITHHELD)
        } else {
            self.reason(about.flatten(), reason)
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        let Some(hidden) = &self.hidden else { return WITHHELD.to_owned() };
        let is_in_name = |c: char| c.is_alphanumeric() || "-_".contains(c);
        let mut names: Vec<_> = hidden.find_overlapping_iter(text).map(|found| found.range()).collect();
        names.retain(|name| !text[..name.start].ends_with(is_in_name) && !text[name.end..].starts_with(is_in_name));
        names.sort_by_key(|name| name.start);
        let mut scrubbed = String::new();
        let mut done = 0;
        for name in names {
            scrubbed.extend(text.get(done..name.start).into_iter().flat_map(|before| [before, WITHHELD]));
            done = done.max(name.end);
        }
        scrubbed + &text[done..]
    }

    pub fn scrub_all(&self, json: &mut Json) {
        match json {
            Json::String(text) => *text = self.scrub(text),
            Json::Array(items) => items.iter_mut().for_each(|item| self.scrub_all(item)),
            Json::Object(members) => members.values_mut().for_each(|member| self.scrub_all(member)),
            _ => {}
        }
    }

    /// The operation's artifacts that the reader may see.
    pub fn outputs(&self, operation: &Operation) -> Vec<VisibleOutput> {
        let objects = Objects::of(&self.pack_sources.layout.ledger);
        let mut room = MAX_OUTPUT_BYTES;
        let visible = operation.artifacts().filter(|made| self.reader.sees(&made.path)).take(MAX_OUTPUTS);
        let outputs = visible.map(|made| {
            let text = (room > 0)
                .then(|| document::text(&objects.read(made.sha256).ok()?))
                .flatten()
                .map(|text| clip(&text, room));
            room = room.saturating_sub(text.as_ref().map_or(0, String::len));
            VisibleOutput { path: made.path.clone(), sha256: made.sha256, basis: made.basis, text }
        });
        outputs.collect()
    }
}
