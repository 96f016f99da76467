//! Every reason why a person must be asked.

use std::collections::{BTreeMap, BTreeSet};

use mdos_ledger::event::Basis;
use mdos_ledger::occasion::Cause;
use mdos_ledger::state::Author;
use mdos_ledger::{AgentName, Digest, Endpoint, WorkPath};
use mdos_workspace::agenda::Signature;
use mdos_workspace::intent::{Intent, Needs};
use mdos_workspace::policy::{Capability, Decision, PolicyRequest};
use mdos_workspace::settings::Settings;

use super::GateInput;
use super::ask_reason::AskReason;
use super::rows::{Citation, RowMatch};
use crate::hold::Hold;
use crate::plan::{Due, PossibleRepeat, Purpose};

/// The message of each [`AskReason`], by its key.
pub type Asks = BTreeMap<String, String>;

/// Whether an operation can have outside effects. Network access to a configured model does not count, if the
/// connector can only query that model.
pub(super) fn acts(mut needs: Needs, intent: Option<&Intent>, settings: &Settings) -> bool {
    if intent.is_some_and(|intent| intent.profile().only_asks_models) {
        let is_model = |host: &Endpoint| settings.models.values().any(|model| model.url.endpoint() == *host);
        needs.network.retain(|host| !is_model(host));
    }
    needs.acts()
}

impl<'a> GateInput<'a> {
    /// The job-made files and values that the operation can read or was passed, by any route, each with its basis.
    pub(super) fn sources(&self) -> BTreeSet<(WorkPath, Basis)> {
        let workspace = &self.layout.workspace;
        let state = self.state;
        let by_link = self.resolved.inputs.values().filter_map(|real| WorkPath::below(workspace, real).ok());
        let staged = self
            .resolved
            .inputs
            .keys()
            .cloned()
            .chain(by_link)
            .filter_map(|path| state.basis_of(&path).map(|basis| (path, basis)));
        let places = self
            .resolved
            .read
            .iter()
            .filter(|place| place.path.starts_with(workspace) || workspace.starts_with(&place.path));
        let read =
            places.flat_map(|place| state.bases().filter(|(path, _)| workspace.join(path).starts_with(&place.path)));
        let passed =
            self.due.item.as_ref().zip(self.item_author()).map(|(item, author)| (item.note.clone(), author.basis));
        let Due { occasion, item, intent, .. } = self.due;
        let chooser = occasion
            .agent
            .as_ref()
            .map(AgentName::source)
            .or_else(|| item.as_ref().filter(|item| item.is_interpreted(intent)).map(|item| item.note.clone()));
        let chosen = chooser.filter(|_| !occasion.params.is_empty()).map(|chooser| (chooser, Basis::Inferred));
        let files = staged.chain(read.map(|(path, basis)| (path.clone(), basis)));
        files.chain(passed).chain(chosen).chain(self.job_context_sources()).collect()
    }

    fn item_author(&self) -> Option<Author> {
        let item = self.due.item.as_ref()?;
        let Signature { call, line } = Signature::of(&item.fields);
        let proposals = &self.state.proposals;
        // A job must not get a line run by moving it out of a note that may not call the intent.
        let run = PolicyRequest::new(Capability::Run, &self.due.intent.id, false);
        let may_call = |note| self.rules(note).decide(&run).is_some_and(|row| row.decision == Decision::Allow);
        let mover = proposals.origin_of_item(&item.note, call).filter(|(origin, _)| !may_call(origin));
        let author = proposals.author_of_item(&item.note, call, line).or(mover.map(|(_, mover)| mover));
        self.state.drafter_of(&item.note).or(author.cloned())
    }

    /// Collects the reasons to ask a person. Also adds the matching `inferred` rows to `matches`.
    pub(super) fn asks(
        &self,
        matches: &mut Vec<RowMatch<'a>>,
        sources: &BTreeSet<(WorkPath, Basis)>,
    ) -> Result<Asks, Hold> {
        let intent = &self.due.intent;
        let mut reasons = Vec::new();
        let acts = acts(self.needs(), Some(intent), self.settings);
        let rules = self.rules(&intent.source);
        for (path, _) in sources.iter().filter(|(_, basis)| acts && *basis == Basis::Inferred) {
            // A row may name the file, or the intent that takes it.
            let requests =
                [path.as_str(), intent.id.as_str()].map(|scope| PolicyRequest::new(Capability::Inferred, scope, false));
            match requests
                .into_iter()
                .filter_map(|request| Some((rules.decide(&request)?, request)))
                .max_by_key(|(row, _)| row.decision)
            {
                Some((row, _)) if row.decision == Decision::Deny => {
                    return Err(Hold::InferredInputDenied { path: path.clone(), row: Citation::of(row) });
                }
                Some((row, request)) => matches.push(RowMatch { request, row }),
                None => reasons.push(AskReason::ActsOnInferred(path)),
            }
        }
        for RowMatch { request, row } in matches.iter().filter(|found| found.row.decision == Decision::Ask) {
            reasons.push(AskReason::Row { rule: &row.rule, request, citation: Citation::of(row) });
        }
        let author = self.state.author_of(&intent.source).or_else(|| {
            intent
                .script()
                .into_iter()
                .chain([intent.behaviour])
                .find_map(|mark| self.state.proposals.author_of_intent(mark).cloned())
        });
        // A person who requests the run has thereby confirmed a possible repeat, unless the policy names `approvers`.
        let is_answered = self.due.occasion.cause == Cause::Request
            && self.due.occasion.agent.is_none()
            && self.policy.front.approvers.is_none();
        let Due { operation, occasion, once_key, purpose, .. } = self.due;
        let possibly_executed = self.state.possibly_executed.get(&intent.id).filter(|_| *purpose == Purpose::Run);
        // An agent may not repeat a run that may have half happened. Only a person can decide that.
        let record = self.state.intents.get(&intent.id).filter(|_| occasion.agent.is_some());
        let alike = record.and_then(|record| record.half_done.get(&Digest::of_json(&self.due.values.params)));
        let repeat = self.due.possible_repeat.as_ref().filter(|_| !is_answered).map(|repeat| match repeat {
            PossibleRepeat::Reopened(operation) => AskReason::LineReopened(operation),
            PossibleRepeat::HalfHappened(operation) => AskReason::HalfHappened(operation),
            PossibleRepeat::ClosedOn(day) => AskReason::LineClosedOn(*day),
            PossibleRepeat::CopiedLine(operation, note) => AskReason::LineCopied(operation, note),
            PossibleRepeat::CopiedIntent(original) => AskReason::IntentCopied(original),
        });
        let others = [
            alike.map(AskReason::HalfHappened),
            self.due.item.as_ref().filter(|item| item.is_interpreted(intent)).map(|_| AskReason::ChosenByModel),
            intent.contract.needs_approval.then_some(AskReason::ApprovalRequired),
            author.map(|author| AskReason::IntentWrittenBy(author.intent)),
            self.item_author().map(|author| AskReason::ItemWrittenBy(author.intent)),
            self.pin().and_then(|pin| pin.offered.as_ref()).map(AskReason::ToolChanged),
            repeat,
            possibly_executed
                .and_then(|known| known.about(operation, occasion, *once_key))
                .map(AskReason::HeldByRepair),
        ];
        let mut asks = Asks::new();
        for reason in reasons.into_iter().chain(others.into_iter().flatten()) {
            asks.entry(reason.key()).or_insert_with(|| reason.message());
        }
        Ok(asks)
    }
}
