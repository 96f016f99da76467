//! Policy: the rows under `policies/`, and what they say to a request.

mod table;

use std::fmt;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use mdos_ledger::{WorkPath, words};
use walkdir::WalkDir;

use crate::Diagnostic;
use crate::glob::{Glob, escape};
use crate::layout::{Layout, resolve};
use crate::scan::{is_conflict_copy, is_hidden, is_note};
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
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub decision: Decision,
    sources: Vec<Glob>,
    capability: Capability,
    scopes: Vec<Glob>,
    /// The last day on which it counts.
    until: Option<Date>,
    pub why: String,
    /// `file:line`
    pub place: String,
}

/// One thing that an operation needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub capability: Capability,
    /// A name, a workspace path, or for `read` and `write` a resolved absolute path.
    pub scope: String,
    /// It takes in all that lies below `scope`.
    pub tree: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub rows: Vec<Row>,
    /// While there is one, everything is denied.
    pub faults: Vec<Diagnostic>,
    /// Each file, with links resolved.
    pub files: Vec<PathBuf>,
}

impl Policy {
    pub fn load(layout: &Layout) -> Self {
        let mut policy = Self::default();
        let folder = layout.workspace.join("policies");
        if folder.symlink_metadata().is_err() {
            return policy;
        }
        let name = |path: &Path| path.strip_prefix(&layout.workspace).unwrap_or(path).display().to_string();
        let walk = WalkDir::new(&folder).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !is_hidden(entry.path())) {
            match entry {
                // An editor's lock file is a hidden link to nowhere.
                Err(error) if error.path().is_some_and(is_hidden) => {}
                Err(error) => policy.faults.push(unreadable(&name(error.path().unwrap_or(&folder)), &error.into())),
                Ok(entry) if entry.file_type().is_dir() || !is_note(entry.path()) => {}
                Ok(entry) => {
                    policy.files.push(resolve(entry.path()));
                    policy.add(entry.path(), &name(entry.path()), layout);
                }
            }
        }
        policy
    }

    fn add(&mut self, path: &Path, name: &str, layout: &Layout) {
        if is_conflict_copy(path) {
            return self.faults.push(Diagnostic::new(
                name,
                "this is a sync tool's conflict copy",
                "merge it, then delete it",
            ));
        }
        match Source::read(path, name).map(|source| table::read(&source, layout)) {
            Ok(Ok(rows)) => self.rows.extend(rows),
            Ok(Err(diagnostics)) => self.faults.extend(diagnostics),
            Err(diagnostic) => self.faults.push(diagnostic),
        }
    }

    /// The rows that hold for `source` on `today`.
    pub fn rules_for(&self, source: &WorkPath, today: Date) -> Rules<'_> {
        let holds = |row: &&Row| {
            row.until.is_none_or(|until| today <= until)
                && row.sources.iter().any(|glob| row.names(glob, source.as_str()))
        };
        Rules(self.rows.iter().filter(holds).collect())
    }
}

pub struct Rules<'a>(Vec<&'a Row>);

impl<'a> Rules<'a> {
    /// The row that decides, if any speaks to the request. No row means denied.
    pub fn decide(&self, request: &Request) -> Option<&'a Row> {
        // Of equals `max_by_key` keeps the last, and a reader looks for the first.
        self.0.iter().rev().copied().filter(|row| row.speaks_to(request)).max_by_key(|row| row.decision)
    }
}

impl Row {
    /// A restriction that ends in the name of a folder is meant for what is in it.
    fn names(&self, glob: &Glob, path: &str) -> bool {
        if self.decision != Decision::Allow && glob.ends_in_name() {
            glob.matches_at_or_above(path)
        } else {
            glob.matches(path)
        }
    }

    /// To allow a folder a row must cover all of it. To deny or ask, it need only reach into it.
    fn speaks_to(&self, request: &Request) -> bool {
        let scope = request.scope.as_str();
        // The kernel grants a folder with all that is below it, so a row for a folder speaks for those too.
        let beyond_stage = matches!(request.capability, Capability::Read | Capability::Write);
        self.capability == request.capability
            && self.scopes.iter().any(|glob| match (self.decision, request.tree) {
                _ if beyond_stage && glob.matches_at_or_above(scope) => true,
                (_, false) => self.names(glob, scope),
                (Decision::Allow, true) => glob.covers(scope),
                (_, true) => self.names(glob, scope) || glob.reaches_into(scope),
            })
    }
}

impl Request {
    pub fn new(capability: Capability, scope: impl ToString, tree: bool) -> Self {
        Self { capability, scope: scope.to_string(), tree }
    }

    /// The narrowest row that allows it, or else all that `widened` matches.
    pub fn allowing_row(&self, source: &WorkPath, widened: Option<&Glob>) -> String {
        let cell = |glob: String| {
            let fence = if glob.contains('`') { "``" } else { "`" };
            format!("{fence}{}{fence}", glob.replace('|', "\\|"))
        };
        let scope = match (escape(&self.scope), self.tree) {
            (scope, true) if scope.is_empty() => "**".to_owned(),
            (scope, true) => format!("{}/**", scope.trim_end_matches('/')),
            (scope, false) => scope,
        };
        let scope = widened.filter(|glob| !glob.is_literal()).map_or(scope, |glob| glob.as_str().to_owned());
        format!("| allow | {} | {} | {} |", cell(escape(source.as_str())), self.capability, cell(scope))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.scope.trim_end_matches('/'), self.tree) {
            ("", _) if self.capability == Capability::Input => write!(f, "input of the whole workspace"),
            (scope, tree) => write!(f, "{} `{scope}{}`", self.capability, if tree { "/" } else { "" }),
        }
    }
}
