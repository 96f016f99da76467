//! Context packs: what a reader is shown of memory, notes and artifacts. The same state always gives the same bytes.

mod index;
mod rank;
mod sources;
mod words;

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use mdos_ledger::event::{Access, Basis, Excerpt, Packed, SourceKind, Tier};
use mdos_ledger::state::{Recalled, State};
use mdos_ledger::text::{clip, count, plain};
use mdos_ledger::{Code, Digest, WorkPath};
use serde::Serialize;

use rank::Ranking;
use sources::Passage;
use words::{terms_of, tokens};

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

enum Match {
    Memory(Box<Candidate>),
    Passage(Passage),
}

/// What is left out of a pack: how many parts, and which are the first `MAX_LEFT_OUT`.
#[derive(Default)]
struct Omissions {
    first: Vec<LeftOut>,
    count: usize,
}

impl Omissions {
    fn add(&mut self, source: impl FnOnce() -> String, reason: &'static str, code: Code) {
        self.count += 1;
        self.first.extend((self.count <= MAX_LEFT_OUT).then(|| LeftOut { source: source(), reason, code }));
    }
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
        let memo = &entry.kept.memo;
        ranking.add(&[&terms_of(memo.key.as_deref().unwrap_or_default()), &terms_of(&memo.text)], || item(entry));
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
        rank_memory(&mut ranking, &memory, |entry| Match::Memory(Box::new(Candidate::of_memory(entry))));
        let wanted = |kind, path: &WorkPath| request.from.contains(&kind) && !(request.omits)(path);
        let searched = self.rank(reader, &wanted, &mut ranking);
        let withheld = Withheld { files: searched.withheld, memory: lacks_memory };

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
        let matches = ranking.best(|found| weight(if let Match::Memory(entry) = found { entry.tier } else { None }));
        let mut left_out = Omissions::default();
        // A long line has several passages, which count as one.
        let mut refused_passages = HashSet::new();
        let mut refused_entries = BTreeSet::new();
        for found in matches.into_iter().chain(always.into_iter().map(|entry| Match::Memory(Box::new(entry)))) {
            match found {
                Match::Memory(entry) => {
                    if !choice.take(&entry, room) && refused_entries.insert(entry.excerpt.to_string()) {
                        left_out.add(|| entry.excerpt.to_string(), "budget", Code::OverBudget);
                    }
                }
                Match::Passage(passage) => {
                    let excerpt = || searched.excerpt(&passage);
                    let is_best = left_out.count == 0 && choice.parts.is_empty();
                    // Most matches are too long for what is left, and their files need not be read to see that.
                    let left = room.saturating_sub(choice.tokens);
                    let may_fit =
                        passage.tokens < left && passage.tokens + cost(&file_part(&excerpt(), "")) <= left + 1;
                    let text = (is_best || may_fit).then(|| self.text_of_passage(&searched, &passage)).flatten();
                    let is_taken = text.map(|text| Candidate::of_file(excerpt(), text)).is_some_and(|candidate| {
                        if is_best { choice.take_start_of(candidate, room) } else { choice.take(&candidate, room) }
                    });
                    if !is_taken && refused_passages.insert((passage.file, passage.lines)) {
                        left_out.add(|| excerpt().to_string(), "budget", Code::OverBudget);
                    }
                }
            }
        }
        searched
            .unreadable
            .iter()
            .for_each(|path| left_out.add(|| path.to_string(), "unreadable", Code::InputUnreadable));
        choice.into_pack(left_out, withheld, reader, request)
    }
}

#[derive(Default)]
struct Choice {
    parts: Vec<Candidate>,
    taken: BTreeSet<(String, Digest)>,
    tokens: u64,
}

fn cost(part: &Part) -> u64 {
    tokens(&part.between(&tag(&[])))
}

impl Choice {
    /// Adds `candidate` if it fits in `room`. Returns whether it is in the pack afterwards.
    fn take(&mut self, candidate: &Candidate, room: u64) -> bool {
        let name = (candidate.excerpt.to_string(), Digest::of(&candidate.part.text));
        let cost = cost(&candidate.part);
        if self.tokens + cost <= room && self.taken.insert(name.clone()) {
            self.tokens += cost;
            self.parts.push(candidate.clone());
        }
        self.taken.contains(&name)
    }

    /// Like [`Self::take`], and truncates the text until it fits. That is for the best match.
    fn take_start_of(&mut self, mut candidate: Candidate, room: u64) -> bool {
        while !self.take(&candidate, room) {
            let text = &mut candidate.part.text;
            if text.len() < 40 {
                return false;
            }
            *text = clip(text, text.len() * 3 / 4);
        }
        true
    }

    fn into_pack(
        self,
        Omissions { first: left_out, count: all }: Omissions,
        withheld: Withheld,
        reader: &Reader<'_>,
        request: &PackRequest<'_>,
    ) -> Pack {
        let (excerpts, parts): (Vec<_>, Vec<_>) =
            self.parts.into_iter().map(|chosen| (chosen.excerpt, chosen.part)).unzip();
        let body = labelled(&parts);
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
