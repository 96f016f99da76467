//! The narrowest rows that would allow an intent, for messages and for `mdos allow`.

use std::collections::BTreeSet;

use mdos_ledger::WorkPath;
use mdos_workspace::calendar::Period;
use mdos_workspace::glob::{Glob, escape};
use mdos_workspace::intent::{ANY_VALUE, Intent};
use mdos_workspace::layout::{Layout, expand};
use mdos_workspace::policy::{Capability, Decision, PolicyRequest};

use super::{Citation, GateInput};
use crate::hold::Hold;

#[derive(Debug, Default)]
pub struct MissingRows {
    pub rows: Vec<String>,
    /// What a row denies or asks about. No further row changes that.
    pub restricted: Vec<(PolicyRequest, Decision, Citation)>,
    /// Requests whose host or machine path changes from run to run. A row for them all is wide, so a person must write it.
    pub open_ended: Vec<PolicyRequest>,
}

impl GateInput<'_> {
    /// `callers` are the notes and intents that call this one.
    pub fn missing_rows(&self, callers: &BTreeSet<WorkPath>) -> Result<MissingRows, Hold> {
        self.check_bounds()?;
        let intent = &self.due.intent;
        let contract = &intent.contract;
        let rules = self.rules(&intent.source);
        let (matches, mut unmatched) = self.match_requests(&intent.source);
        let mut decided: Vec<_> = matches.into_iter().map(|found| (found.request, found.row)).collect();

        // A glob that matches no file yet will need its row as soon as it does.
        let mut later_rows = Vec::new();
        for glob in [&contract.inputs, &contract.edits]
            .into_iter()
            .flat_map(|globs| &globs.include)
            .filter(|glob| !glob.is_literal())
        {
            let folder = glob.fixed_part().trim_end_matches('/');
            let request = PolicyRequest::new(Capability::Input, folder, true);
            if !rules.permit_within(Capability::Input, folder) && rules.decide(&request).is_none() {
                later_rows.push(request.allowing_row(&intent.source, Some(glob)));
            }
        }
        let handlers = contract.timing.on_failure.iter().chain(&contract.timing.on_recovery);
        for request in handlers.map(|handler| PolicyRequest::new(Capability::Run, handler, false)) {
            match rules.decide(&request) {
                Some(row) => decided.push((request, row)),
                None => unmatched.push(request),
            }
        }
        for caller in callers {
            let request = PolicyRequest::new(Capability::Run, &intent.id, false);
            match self.rules(caller).decide(&request) {
                Some(row) => decided.push((request, row)),
                None => later_rows.push(row_for_caller(intent, caller)),
            }
        }

        let is_open_ended = |request: &mut PolicyRequest| {
            let is_machine_path = request.capability.is_for_machine_paths();
            (is_machine_path || request.capability == Capability::Network) && request.scope.contains(&*ANY_VALUE)
                || is_machine_path && widening(intent, request, self.layout).is_some()
        };
        let open_ended = unmatched.extract_if(.., is_open_ended).collect();
        let mut seen = BTreeSet::new();
        let rows = suggested_rows(intent, &intent.source, &unmatched, self.layout).chain(later_rows);
        let restricted = decided.into_iter().filter(|(_, row)| row.decision != Decision::Allow);
        let mut cited = BTreeSet::new();
        Ok(MissingRows {
            rows: rows.filter(|row| seen.insert(row.clone())).collect(),
            restricted: restricted
                .filter(|(_, row)| cited.insert(&row.place))
                .map(|(request, row)| (request, row.decision, Citation::of(row)))
                .collect(),
            open_ended,
        })
    }
}

/// The row that lets `caller` run the intent. That of a periodic note also does for the next one.
pub(super) fn row_for_caller(intent: &Intent, caller: &WorkPath) -> String {
    let mut periodic = Period::WORDS.iter().map(|(_, period)| intent.vault.calendar.glob(*period));
    let has_date = caller.as_str().contains(|c: char| c.is_ascii_digit());
    let sources = periodic.find(|text| has_date && Glob::new(text).is_ok_and(|glob| glob.matches(caller.as_str())));
    PolicyRequest::new(Capability::Run, &intent.id, false)
        .allowing_row_for(&sources.unwrap_or(escape(caller.as_str())), None)
}

/// Rows that a person can paste into a policy, each once.
pub(super) fn suggested_rows<'a>(
    intent: &'a Intent,
    source: &'a WorkPath,
    unmatched: &'a [PolicyRequest],
    layout: &'a Layout,
) -> impl Iterator<Item = String> + 'a {
    let mut seen = BTreeSet::new();
    let rows = unmatched.iter().map(|request| request.allowing_row(source, widening(intent, request, layout).as_ref()));
    rows.map(|row| row.replace(&*ANY_VALUE, "*")).filter(move |row| seen.insert(row.clone()))
}

/// The glob or the dated path that a request came from, whose row will also do for the next run.
fn widening(intent: &Intent, request: &PolicyRequest, layout: &Layout) -> Option<Glob> {
    let contract = &intent.contract;
    let is_outside = request.capability.is_for_machine_paths();
    let written = match request.capability {
        Capability::Input => vec![&contract.inputs, &contract.edits, &contract.timing.each],
        Capability::Output | Capability::Delete => vec![&contract.edits],
        _ if is_outside => Vec::new(),
        _ => return None,
    };
    let placed = |text: &String| match is_outside {
        true => expand(text, &layout.workspace, &layout.home).display().to_string(),
        false => text.clone(),
    };
    let of_values = intent.filled.globs.iter().flat_map(|text| [placed(text), format!("{}/**", placed(text))]);
    let fits = |glob: &Glob| if request.tree { glob.covers(&request.scope) } else { glob.matches(&request.scope) };
    let mut written = written.into_iter().flat_map(|globs| &globs.include).filter(|glob| !glob.is_literal());
    // The next file of an `each` gets another name in the same folder.
    let beside = || {
        let is_declared = contract.outputs.iter().any(|output| output.path.as_str() == request.scope);
        let is_moved_item =
            request.capability == Capability::Output && !contract.timing.each.is_empty() && !is_declared;
        let (folder, _) = request.scope.rsplit_once('/').filter(|_| is_moved_item && !request.tree)?;
        Glob::new(&format!("{}/*", escape(folder))).ok()
    };
    let of_values = of_values.filter_map(|text| Glob::new(&text).ok()).find(fits);
    of_values.or_else(|| written.find(|glob| glob.matches(&request.scope)).cloned()).or_else(beside)
}
