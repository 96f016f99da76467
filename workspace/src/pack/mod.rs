//! Context packs: what a reader is shown of memory, notes and artifacts. The same state always gives the same bytes.

mod rank;
mod sources;
mod words;

use std::collections::BTreeSet;

use jiff::Timestamp;
use mdos_ledger::event::{Access, Basis, Excerpt, Packed, SourceKind, Tier};
use mdos_ledger::state::{Recalled, State};
use mdos_ledger::text::{clip, count, plain};
use mdos_ledger::{Code, Digest, WorkPath};
use serde::Serialize;

use rank::Ranking;
use words::tokens;

use crate::budget::Limit;
use crate::diagnostic::Fault;
use crate::fields::{Fields, Keys};
use crate::labelled::{Part, labelled, tag};
use crate::layout::Layout;
use crate::policy::Reader;
use crate::settings::Settings;
use crate::yaml::{Node, Value};

pub const USUAL_TOKENS: u64 = 2000;
/// The allowed token budgets. The minimum leaves room for the labels of one part.
pub const BUDGETS: std::ops::RangeInclusive<u64> = 100..=1_000_000;
/// How many of the latest `recall` entries a conversation gets, whether or not they match the query.
const LATEST: usize = 3;
const MAX_LEFT_OUT: usize = 100;

/// An intent's `context`.
#[derive(Clone, Debug, Serialize)]
pub struct ContextSettings {
    /// `None` to use the intent's prose as the query.
    pub query: Option<String>,
    pub budget: u64,
    pub from: Vec<SourceKind>,
}

/// Where packs come from.
pub struct PackSources<'a> {
    pub layout: &'a Layout,
    pub settings: &'a Settings,
    pub state: &'a State,
    pub now: Timestamp,
}

/// What to put in a pack.
pub struct PackRequest<'a> {
    pub query: &'a str,
    pub budget: u64,
    pub from: &'a [SourceKind],
    /// Files that the reader has anyway, or is about to replace.
    pub omits: &'a dyn Fn(&WorkPath) -> bool,
    /// Adds the latest `recall` entries, since a question may refer to the previous one.
    pub is_conversation: bool,
}

#[derive(Debug)]
pub struct Pack {
    pub text: String,
    pub record: Packed,
    /// The text of each of `record.parts`.
    pub texts: Vec<String>,
    /// The first `MAX_LEFT_OUT` of the parts that `record.left_out` counts.
    pub left_out: Vec<LeftOut>,
    pub withheld: Withheld,
}

/// What the policy withholds from the reader, whatever the query. No file names are given.
#[derive(Clone, Copy, Debug)]
pub struct Withheld {
    pub files: usize,
    /// False if the memory is empty.
    pub memory: bool,
}

#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub source: String,
    pub reason: &'static str,
    pub code: Code,
}

#[derive(Clone)]
struct Candidate {
    excerpt: Excerpt,
    part: Part,
    tier: Option<Tier>,
}

pub fn all_source_kinds() -> Vec<SourceKind> {
    SourceKind::WORDS.iter().map(|(_, kind)| *kind).collect()
}

impl ContextSettings {
    pub(crate) fn read(node: &Node) -> Result<Option<Self>, Fault> {
        let usual = Self { query: None, budget: USUAL_TOKENS, from: all_source_kinds() };
        if !matches!(node.value, Value::Map(_)) {
            let query = || Ok(Some(Self { query: Some(node.each(Node::text)?.join(" ")), ..usual.clone() }));
            return node.boolean().map_or_else(|_| query(), |is_on| Ok(is_on.then(|| usual.clone())));
        }
        let fields = Fields::of(node, &Keys { known: &["query", "budget", "from"] })?;
        let budget = fields.read("budget", |node| {
            let budget = Some(Limit::Tokens.read(node)?.floor()).filter(|budget| BUDGETS.contains(budget));
            budget.ok_or_else(|| node.fault("this is not a number of tokens in range", "give one from 100 to 1m"))
        })?;
        Ok(Some(Self {
            query: fields.read("query", Node::text)?.map(str::to_owned),
            budget: budget.unwrap_or(usual.budget),
            from: fields.read("from", |node| node.each(|kind| kind.word(SourceKind::WORDS)))?.unwrap_or(usual.from),
        }))
    }
}

impl Candidate {
    fn of_memory(Recalled { kept, conflict }: &Recalled<'_>) -> Self {
        let memo = &kept.memo;
        let mut part = Part::new("memory", &kept.memo.id, &kept.memo.text);
        part.labels.extend([
            ("tier", memo.tier.to_string()),
            ("source", memo.source.clone()),
            ("basis", memo.basis.to_string()),
        ]);
        part.labels.push(("written", kept.written.strftime("%Y-%m-%d").to_string()));
        part.labels.extend(
            memo.key.clone().map(|key| ("key", key)).into_iter().chain(conflict.then(|| ("conflict", "true".into()))),
        );
        let excerpt = Excerpt { from: SourceKind::Memory, source: memo.id.to_string(), lines: None, basis: memo.basis };
        Self { excerpt, part, tier: Some(memo.tier) }
    }

    fn of_file(excerpt: Excerpt, text: &str) -> Self {
        Self { part: file_part(&excerpt, text), excerpt, tier: None }
    }
}

/// A passage of a file, with the labels that a model is shown.
pub fn file_part(excerpt: &Excerpt, text: &str) -> Part {
    let mut part = Part::new("source", excerpt, text);
    part.labels.push(("basis", excerpt.basis.to_string()));
    part
}

fn weight(tier: Option<Tier>) -> f64 {
    if tier == Some(Tier::Archive) { 0.5 } else { 1.0 }
}

fn rank_memory<'a, T>(ranking: &mut Ranking<T>, memory: &[Recalled<'a>], item: impl Fn(&Recalled<'a>) -> T) {
    for entry in memory {
        ranking.add(&[entry.kept.memo.key.as_deref().unwrap_or_default(), &entry.kept.memo.text], || item(entry));
    }
}

/// The entries that match, the best first.
pub fn search<'a>(memory: &[Recalled<'a>], query: &str) -> Vec<Recalled<'a>> {
    let mut ranking = Ranking::new(query);
    rank_memory(&mut ranking, memory, |entry| *entry);
    ranking.best(|entry| weight(Some(entry.kept.memo.tier)))
}

impl PackSources<'_> {
    pub fn pack(&self, reader: &Reader<'_>, request: &PackRequest<'_>) -> Pack {
        let wants_memory = request.from.contains(&SourceKind::Memory);
        let may_read = reader.may_use_memory(Access::Read);
        let memory = if wants_memory && may_read { self.state.memory.at(self.now) } else { Vec::new() };
        let lacks_memory = wants_memory && !may_read && self.state.memory.has_live(self.now);
        let mut ranking = Ranking::new(request.query);
        rank_memory(&mut ranking, &memory, Candidate::of_memory);
        let wanted = |kind, path: &WorkPath| request.from.contains(&kind) && !(request.omits)(path);
        let unread = self.read(reader, &wanted, |excerpt, text| {
            let name = excerpt.source.rsplit_once('.').map_or(&*excerpt.source, |(name, _)| name);
            ranking.add(&[name, text], || Candidate::of_file(excerpt.clone(), text));
        });
        let withheld = Withheld { files: unread.withheld, memory: lacks_memory };

        let of_tier = |tier| memory.iter().filter(move |entry| entry.kept.memo.tier == tier).map(Candidate::of_memory);
        let mut core: Vec<_> = of_tier(Tier::Core).collect();
        let mut choice = Choice::default();
        core.sort_by_key(|candidate| candidate.excerpt.basis != Basis::Stated);
        // Entries that are always included get at most half of the room at first, so they cannot crowd out matches.
        let room = request.budget.saturating_sub(tokens(&labelled(&[])) + tokens(&footer(&[], usize::MAX, withheld)));
        let room = room - room / 20;
        let latest = of_tier(Tier::Recall).take(if request.is_conversation { LATEST } else { 0 });
        let always: Vec<_> = core.into_iter().chain(latest).collect();
        for candidate in &always {
            choice.take(candidate, room / 2);
        }
        let mut left_out = Vec::new();
        for mut candidate in ranking.best(|candidate| weight(candidate.tier)).into_iter().chain(always) {
            // The best match is truncated rather than left out.
            while left_out.is_empty()
                && choice.parts.is_empty()
                && candidate.tier.is_none()
                && !choice.take(&candidate, room)
            {
                let text = &mut candidate.part.text;
                if text.len() < 40 {
                    break;
                }
                *text = clip(text, text.len() * 3 / 4);
            }
            if !choice.take(&candidate, room) && choice.refused.insert(candidate.excerpt.to_string()) {
                left_out.push(LeftOut {
                    source: candidate.excerpt.to_string(),
                    reason: "budget",
                    code: Code::OverBudget,
                });
            }
        }
        left_out.extend(unread.unreadable.iter().map(|path| LeftOut {
            source: path.to_string(),
            reason: "unreadable",
            code: Code::InputUnreadable,
        }));
        choice.into_pack(left_out, withheld, reader, request)
    }
}

#[derive(Default)]
struct Choice {
    parts: Vec<Candidate>,
    taken: BTreeSet<(String, Digest)>,
    refused: BTreeSet<String>,
    tokens: u64,
}

impl Choice {
    /// Adds `candidate` if it fits in `room`. Returns whether it is in the pack afterwards.
    fn take(&mut self, candidate: &Candidate, room: u64) -> bool {
        let name = (candidate.excerpt.to_string(), Digest::of(&candidate.part.text));
        let cost = tokens(&candidate.part.between(&tag(&[])));
        if self.tokens + cost <= room && self.taken.insert(name.clone()) {
            self.tokens += cost;
            self.parts.push(candidate.clone());
        }
        self.taken.contains(&name)
    }

    fn into_pack(
        self,
        mut left_out: Vec<LeftOut>,
        withheld: Withheld,
        reader: &Reader<'_>,
        request: &PackRequest<'_>,
    ) -> Pack {
        let (excerpts, parts): (Vec<_>, Vec<_>) =
            self.parts.into_iter().map(|chosen| (chosen.excerpt, chosen.part)).unzip();
        let body = labelled(&parts);
        let all = left_out.len();
        left_out.truncate(MAX_LEFT_OUT);
        let room = request.budget.saturating_sub(tokens(&body));
        let mut footers = (0..=left_out.len().min(20)).rev().map(|named| footer(&left_out[..named], all, withheld));
        let text = body + &footers.find(|footer| tokens(footer) <= room).unwrap_or_default();
        let record = Packed {
            sha256: Digest::of(&text),
            reader: reader.name.clone(),
            query: clip(request.query, 200),
            tokens: tokens(&text),
            parts: excerpts,
            left_out: all,
        };
        Pack { text, record, texts: parts.into_iter().map(|part| part.text).collect(), left_out, withheld }
    }
}

fn footer(named: &[LeftOut], all: usize, withheld: Withheld) -> String {
    // File names are untrusted and appear outside the data tags here, so quote them.
    let names: String = named.iter().map(|left| format!(" {}", serde_json::json!(plain(&left.source)))).collect();
    let parts = (all > 0).then(|| format!("Left out: {}{names}\n", count(all, "part")));
    let kept = match withheld {
        Withheld { files: 0, memory } => memory.then(|| "the memory".to_owned()),
        Withheld { files, memory: false } => Some(count(files, "file")),
        Withheld { files, memory: true } => Some(format!("{} and the memory", count(files, "file"))),
    };
    parts.into_iter().chain(kept.map(|kept| format!("Withheld by policy: {kept}\n"))).collect()
}
