//! Policy: the rows under `policies/`, and how they decide a request.

mod front;
mod grants;
mod reader;
mod request;
mod table;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use mdos_ledger::{AgentName, WorkPath, words};
use walkdir::WalkDir;

#[cfg(test)]
pub(crate) use front::KEYS;
pub use front::{DecisionPlace, PolicyFrontMatter};
pub use grants::{Grant, Grants};
pub use reader::{NotAllowed, Reader};
pub use request::PolicyRequest;

use crate::Diagnostic;
use crate::diagnostic::fault;
use crate::glob::Glob;
use crate::layout::{Layout, resolve};
use crate::overlay::Replacement;
use crate::scan::{is_hidden, is_note};
use crate::source::{Source, unreadable};

words! {
    /// Weakest first: where rows disagree, the greatest wins.
    Decision {
        Allow = "allow",
        Ask = "ask",
        Deny = "deny",
    }
}

words! {
    Capability {
        Connector = "connector",
        Input = "input",
        Output = "output",
        Read = "read",
        Write = "write",
        Run = "run",
        Network = "network",
        Secret = "secret",
        Memory = "memory",
        Unconfined = "unconfined",
        Inferred = "inferred",
        Pool = "pool",
        Delete = "delete",
        Socket = "socket",
        Processes = "processes",
        Model = "model",
        Repo = "repo",
    }
}

impl Capability {
    /// Whether its scopes are paths on the machine, and not in the workspace.
    pub fn is_for_machine_paths(self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::Socket | Self::Repo)
    }

    /// What a row with this capability speaks of, and what its scope is.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Connector => "Using a connector. The scope is its name, or `mcp:SERVER:TOOL`",
            Self::Input => "Reading files of the workspace. The scope is a path or a glob",
            Self::Output => "Writing files of the workspace. The scope is a path or a glob",
            Self::Delete => "Deleting files of the workspace, or moving them away. The scope is a path or a glob",
            Self::Read => "Reading a path of the machine, with all that is below it",
            Self::Write => "Writing to a path of the machine, with all that is below it",
            Self::Run => "Calling an intent from a checkbox, a handler, an agent or a webhook. The scope is its id",
            Self::Network => "Connecting to `host` or `host:port`. Only `*` allows the open network",
            Self::Secret => "Being given a secret. The scope is its name",
            Self::Memory => "Using the memory. The scope is `read` or `write`",
            Self::Unconfined => "Running without a sandbox. The scope is the intent's id",
            Self::Inferred => "Acting on what a model made. The scope is that file, or the intent's id",
            Self::Pool => "Running on workers. The scope is the name of their pool",
            Self::Socket => "Connecting to a Unix socket. The scope is its path",
            Self::Processes => "Seeing the machine's processes. The scope is the intent's id",
            Self::Model => "Calling a model through the gateway. The scope is its name in `models`",
            Self::Repo => "Reading a Git repository, and adding a branch to it. The scope is its path",
        }
    }
}

const WEBHOOK_SOURCE: &str = "webhook";

/// The source that a row names to let a webhook run an intent. No note has this path, since it has no `.md`.
pub fn webhook_source() -> WorkPath {
    WorkPath::new(WEBHOOK_SOURCE).expect("it is a plain word")
}

/// The first two lines of a policy's table.
pub const TABLE_HEAD: &str = "| Decision | Source | Capability | Scope |\n|---|---|---|---|\n";

/// The advice to add some rows, each on a line of its own.
pub fn advice_to_add(rows: &[String]) -> String {
    format!("add to a table under policies/:\n{}", rows.join("\n"))
}

#[derive(Clone, Debug)]
pub struct Row {
    pub decision: Decision,
    sources: Vec<Glob>,
    pub capability: Capability,
    scopes: Vec<Glob>,
    /// The last day on which the row applies.
    pub until: Option<Date>,
    /// The row's cells except `Why`. An approval identifies the row by this text, so the row can be moved.
    pub rule: String,
    pub why: String,
    /// `file:line`
    pub place: String,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub rows: Vec<Row>,
    pub front: PolicyFrontMatter,
    /// The files of those approvers' keys that are on this machine: `$MDOS_KEY`, and any in `~/.ssh`.
    pub own_keys: Vec<PathBuf>,
    /// Errors in the policy files. While there is any, everything is denied.
    pub faults: Vec<Diagnostic>,
    /// Each file, with links resolved.
    pub files: Vec<PathBuf>,
}

impl Policy {
    /// Whether a tick or a button is a decision. Neither has a signature, so it never is under `approvers`.
    pub fn decides_from(&self, place: DecisionPlace) -> bool {
        self.faults.is_empty() && self.front.lists(place) && self.front.approvers.is_none()
    }

    pub fn load(layout: &Layout) -> Self {
        let mut policy = Self::default();
        let folder = layout.workspace.join("policies");
        let name = |path: &Path| path.strip_prefix(&layout.workspace).unwrap_or(path).display().to_string();
        let overlaid_in = |folder: &Path| {
            let is_hidden = |path: &PathBuf| path.ancestors().take_while(|part| *part != folder).any(is_hidden);
            layout.overlay.files_in(folder).into_iter().filter(|path| !is_hidden(path)).collect::<Vec<_>>()
        };
        let mut files = BTreeMap::from_iter(overlaid_in(&folder).into_iter().map(|path| (path, Ok(()))));
        let walk = WalkDir::new(&folder).follow_links(true).into_iter();
        let walk = walk.filter_entry(|entry| !is_hidden(entry.path()));
        for entry in folder.symlink_metadata().is_ok().then_some(walk).into_iter().flatten() {
            match entry {
                // An editor's lock file is a hidden link to nowhere.
                Err(error) if error.path().is_some_and(is_hidden) => {}
                Err(error) => files.extend([(error.path().unwrap_or(&folder).to_owned(), Err(error))]),
                Ok(entry) if layout.overlay.hides(entry.path()) => {}
                Ok(entry) if entry.file_type().is_dir() => {
                    files.extend(overlaid_in(entry.path()).into_iter().map(|path| (path, Ok(()))))
                }
                Ok(entry) => files.extend([(entry.into_path(), Ok(()))]),
            }
        }
        for (path, found) in files {
            match found {
                Err(error) if !matches!(layout.overlay.get(&path), Some(Replacement::Bytes(_))) => policy
                    .faults
                    .extend((!layout.overlay.hides(&path)).then(|| unreadable(&name(&path), &error.into()))),
                _ if !is_note(&path) => {}
                _ => {
                    policy.files.push(resolve(&path));
                    policy.add(&path, &name(&path), layout);
                }
            }
        }
        policy.own_keys = policy.front.own_keys(&layout.home);
        policy
    }

    fn add(&mut self, path: &Path, name: &str, layout: &Layout) {
        if crate::copies::is_conflict_copy(Path::new(name)) {
            return self.faults.push(Diagnostic::new(
                name,
                "this is a sync tool's conflict copy",
                "merge it, then delete it",
            ));
        }
        self.add_source(Source::read(&layout.overlay, path, name), layout);
    }

    /// The policy that one file with this text would give.
    pub fn parse(name: &str, text: &str, layout: &Layout) -> Self {
        let mut policy = Self::default();
        policy.add_source(Source::decode(name, text.as_bytes()), layout);
        policy
    }

    fn add_source(&mut self, source: Result<Source, Diagnostic>, layout: &Layout) {
        match source.map(|source| table::read(&source, layout, &mut self.front)) {
            Ok(Ok(rows)) => self.rows.extend(rows),
            Ok(Err(diagnostics)) => self.faults.extend(diagnostics),
            Err(diagnostic) => self.faults.push(diagnostic),
        }
    }

    /// The rows that apply to `source` on `today`.
    pub fn rules_for(&self, source: &WorkPath, today: Date) -> Rules<'_> {
        let holds = |row: &&Row| row.until.is_none_or(|until| today <= until) && row.is_for(source);
        Rules { rows: self.rows.iter().filter(holds).collect(), is_for_webhook: source.as_str() == WEBHOOK_SOURCE }
    }
}

pub struct Rules<'a> {
    rows: Vec<&'a Row>,
    is_for_webhook: bool,
}

impl<'a> Rules<'a> {
    /// Whether any row lets the source use `capability` for something in `folder`.
    pub fn permit_within(&self, capability: Capability, folder: &str) -> bool {
        let mut rows = self.rows.iter().filter(|row| row.capability == capability && row.decision != Decision::Deny);
        rows.any(|row| row.scopes.iter().any(|glob| glob.reaches_into(folder)))
    }

    /// The row that decides the request. `None` if no row matches, which means denied.
    pub fn decide(&self, request: &PolicyRequest) -> Option<&'a Row> {
        let matching = || self.rows.iter().copied().filter(|row| row.matches(request));
        // Ties are broken by the rule's text, so that reordering rows invalidates no approval.
        let winner = matching().min_by_key(|row| (Reverse(row.decision), &row.rule))?;
        // A glob such as `**` can restrict webhooks, but only a row that names them lets one in.
        let names_webhook = |row: &Row| row.sources.iter().any(|glob| glob.as_str() == WEBHOOK_SOURCE);
        (!self.is_for_webhook || winner.decision == Decision::Deny || matching().any(names_webhook)).then_some(winner)
    }
}

fn names_agents(glob: &Glob) -> bool {
    glob.as_str().starts_with(AgentName::PREFIX) && !is_note(glob.as_str().as_ref())
}

impl Row {
    pub fn file(&self) -> &str {
        self.place.rsplit_once(':').map_or("", |(file, _)| file)
    }

    pub fn remark(&self, cause: String, fix: &str) -> Diagnostic {
        let (file, line) = self.place.rsplit_once(':').unwrap_or_default();
        let text = format!("| {} |", self.rule);
        let diagnostic = Diagnostic::at(file, &text, fault(&(0..text.len()), cause, fix));
        diagnostic.on_line(line.parse().unwrap_or_default()).for_whole_line()
    }

    pub fn is_for(&self, source: &WorkPath) -> bool {
        // A note that is named like an agent does not get that agent's `allow` rows.
        let is_open =
            |glob: &&Glob| !names_agents(glob) || !is_note(source.as_ref()) || self.decision != Decision::Allow;
        self.sources.iter().filter(is_open).any(|glob| self.names(glob, source.as_str()))
    }

    /// Whether the row applies to agents although it names none, as with the source `**`.
    pub fn implies_agents(&self) -> bool {
        !self.sources.iter().any(names_agents) && self.is_for(&AgentName::usual().source())
    }

    pub fn is_for_agents_alone(&self) -> bool {
        self.sources.iter().all(names_agents)
    }

    /// Whether this row overrules `other` everywhere and for as long as `other` applies. In doubt, the answer is false.
    pub fn shadows(&self, other: &Self) -> bool {
        let takes_in = |own: &[Glob], others: &[Glob]| {
            let covers = |glob: &Glob, other: &Glob| match other.is_literal() {
                true => self.names(glob, other.as_str()),
                false => glob.as_str() == other.as_str() || glob.covers(Glob::split_literal(other.as_str()).0),
            };
            others.iter().all(|other| own.iter().any(|glob| covers(glob, other)))
        };
        (self.decision > other.decision && self.capability == other.capability)
            && self.until.is_none_or(|until| other.until.is_some_and(|other| other <= until))
            && takes_in(&self.sources, &other.sources)
            && takes_in(&self.scopes, &other.scopes)
    }

    /// Whether `glob` matches `path`. In an `ask` or `deny` row, a glob that ends in a folder's name also matches the
    /// folder's contents.
    fn names(&self, glob: &Glob, path: &str) -> bool {
        if self.decision != Decision::Allow && glob.ends_in_name() {
            glob.matches_at_or_above(path)
        } else {
            glob.matches(path)
        }
    }

    /// Whether the row matches `request`. To allow a folder, a row must cover all of it. To deny or ask, it need only
    /// match something in it.
    pub fn matches(&self, request: &PolicyRequest) -> bool {
        let scope = request.scope.as_str();
        // The kernel grants a folder with all that is below it, so a row for a folder matches those paths too.
        let beyond_stage = request.capability.is_for_machine_paths();
        // Likewise, a row for `mcp` matches every server, and a row for a server matches all of its tools.
        let is_tool = request.capability == Capability::Connector && scope.starts_with("mcp:");
        self.capability == request.capability
            && self.scopes.iter().any(|glob| match (self.decision, request.tree) {
                _ if is_tool && scope.match_indices(':').any(|(end, _)| glob.matches(&scope[..end])) => true,
                _ if beyond_stage && glob.matches_at_or_above(scope) => true,
                (_, false) => self.names(glob, scope),
                (Decision::Allow, true) => glob.covers(scope),
                (_, true) => self.names(glob, scope) || glob.reaches_into(scope),
            })
    }
}
