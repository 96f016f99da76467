//! Tables of the gate's verdicts. Each row is an intent, a policy and what must follow from them.

use std::path::PathBuf;

use jiff::tz::TimeZone;
use mdos_connectors::supervisor::{NoSandbox, SandboxSupport, Shortfall};
use mdos_ledger::event::{Approved, Enforced, Event, Grant};
use mdos_ledger::{Code, Digest};
use mdos_workspace::intent::Needs;
use mdos_workspace::policy::Policy;

use super::{Clearance, Expiry, Fact, Facts, GateInput, GateTime, NotCleared};
use crate::fixture::{Fixture, at, path};
use crate::hold::Hold;
use crate::paths::{GrantedPath, PathKind, Resolved};

const TABLE: &str = "| Decision | Source | Capability | Scope | Why | Until |\n|---|---|---|---|---|---|\n\
| allow | `**` | connector | `*` |\n| allow | `**` | output | `out/**` |\n";

struct Case {
    fixture: Fixture,
    policy: Policy,
    resolved: Resolved,
    facts: Facts,
}

impl Case {
    /// Every path that the intent names exists, and this machine can enforce everything.
    fn new(keys: &str, policy_keys: &str, rows: &str) -> Self {
        let fixture = Fixture::new(keys);
        let front = if policy_keys.is_empty() { String::new() } else { format!("---\n{policy_keys}\n---\n") };
        let policy = Policy::parse("policies/a.md", &format!("{front}{TABLE}{rows}\n"), &fixture.layout);
        let Needs { read, write, .. } = fixture.intent.needs();
        let places = |paths: Vec<String>| {
            paths.into_iter().map(|path| GrantedPath { path: PathBuf::from(path), kind: PathKind::Folder }).collect()
        };
        let inputs = fixture
            .intent
            .contract
            .inputs
            .include
            .iter()
            .map(|glob| (path(glob.as_str()), fixture.layout.workspace.join(glob.as_str())));
        let resolved =
            Resolved { inputs: inputs.collect(), read: places(read), write: places(write), ..Resolved::default() };
        let facts = Facts {
            input_digests: Some(Ok(resolved.inputs.keys().map(|path| (path.clone(), Digest::of("text"))).collect())),
            programs: Some(Default::default()),
            sandbox: Some(Ok(SandboxSupport { enforced: Enforced::default(), shortfall: None, lacks_broker: None })),
        };
        Self { fixture, policy, resolved, facts }
    }

    fn decide(&self) -> Result<Clearance, NotCleared> {
        let Fixture { settings, layout, state, now, .. } = &self.fixture;
        let today = TimeZone::UTC.to_datetime(*now).date();
        let input = GateInput {
            due: &self.fixture.with_planner(|planner| planner.probe()).unwrap(),
            resolved: &self.resolved,
            facts: &self.facts,
            policy: &self.policy,
            state,
            layout,
            settings,
            guarded: &layout.guarded(),
            linked: &Default::default(),
            agents: &Default::default(),
            conversations: &[],
            time: GateTime { now: *now, today, expiry: Expiry { time: *now, day: today } },
        };
        input.decide()
    }

    fn hold(&self) -> Option<Hold> {
        match self.decide().err()? {
            NotCleared::Held(hold) => Some(hold),
            NotCleared::Needs(fact) => panic!("the gate needs {fact:?}"),
        }
    }

    fn code(&self) -> Option<Code> {
        self.hold().map(|hold| hold.kind().code)
    }

    /// Records the current approval request, and a person's approval of it that expires at 09:00.
    fn approve(&mut self, standing: bool) {
        let due = self.fixture.with_planner(|planner| planner.probe()).unwrap();
        let hold = self.hold().unwrap();
        let (operation, held) = due.held(&hold, &self.fixture.state).unwrap();
        self.fixture.record(&operation, held);
        let grant = Grant { terms: hold.approval_request().unwrap().terms(), standing, expires: at("09:00") };
        self.fixture.record(
            &operation,
            Event::Approved(Approved { intent: due.intent.id.clone(), request: Digest::of("request").into(), grant }),
        );
    }
}

#[test]
fn each_request_needs_a_row_and_the_strictest_row_wins() {
    let input = "inputs: notes/a.md";
    let host = "needs: {network: [example.org]}";
    for (keys, rows, expected) in [
        ("", "", None),
        (input, "", Some(Code::NoPolicyRow)),
        (input, "| allow | `**` | input | `notes/**` |", None),
        (input, "| allow | `other/**` | input | `notes/**` |", Some(Code::NoPolicyRow)),
        (input, "| allow | `**` | input | `**` | | 2027-01-03 |", Some(Code::NoPolicyRow)),
        (input, "| allow | `**` | input | `**` | | 2027-01-04 |", None),
        (input, "| allow | `**` | input | `**` |\n| ask | `**` | input | `notes/a.md` |", Some(Code::ApprovalNeeded)),
        (input, "| ask | `**` | input | `**` |\n| deny | `**` | input | `notes/a.md` |", Some(Code::DeniedByRow)),
        (host, "| allow | `**` | network | `example.com` |", Some(Code::NoPolicyRow)),
        (host, "| allow | `**` | network | `example.org` |", None),
        ("needs: {write: [/srv/a]}", "| allow | `**` | write | `/srv/**` |", None),
        (
            "needs: {write: [/srv/a]}",
            "| allow | `**` | write | `/srv/**` |\n| deny | `**` | read | `/srv/a/**` |",
            Some(Code::DeniedByRow),
        ),
        ("needs: {secrets: [KEY]}", "| allow | `**` | secret | `*` |", None),
        ("needs: {secrets: [OTHER]}", "| allow | `**` | secret | `*` |", Some(Code::SecretUndefined)),
        ("approval: required", "", Some(Code::ApprovalNeeded)),
        ("", "| perhaps | `**` | input | `**` |", Some(Code::PolicyUnreadable)),
    ] {
        assert_eq!(Case::new(keys, "", rows).code(), expected, "{keys} under {rows}");
    }
}

#[test]
fn no_row_allows_what_is_forbidden() {
    let rows = "| allow | `**` | write | `/**` |\n| allow | `**` | read | `/**` |\n| allow | `**` | input | `**` |";
    for (needs, expected) in [
        ("write: [/no/such/root/ledger]", Some(Code::Forbidden)),
        ("write: [/no/such/root/workspace/notes]", Some(Code::Forbidden)),
        ("write: [/no/such]", Some(Code::Forbidden)),
        ("write: [/no/such/neighbour]", None),
        ("read: [/no/such/root/.mdos/homes]", Some(Code::Forbidden)),
        ("read: [/no/such/root/workspace/notes]", None),
    ] {
        assert_eq!(Case::new(&format!("needs: {{{needs}}}"), "", rows).code(), expected, "{needs}");
    }
}

#[test]
fn a_budget_must_fit_the_limits_and_the_daily_totals() {
    for (keys, policy_keys, expected) in [
        ("budget: {time: 1h}", "limits: {time: 1h}", None),
        ("budget: {time: 2h}", "limits: {time: 1h}", Some(Code::BudgetTooLarge)),
        ("budget: {cost: 1}", "daily: {cost: 1}", None),
        ("budget: {cost: 2}", "daily: {cost: 1}", Some(Code::BudgetTooLarge)),
        ("", "daily: {runs: 1}", None),
        ("", "daily: {runs: 0}", Some(Code::DailyLimit)),
    ] {
        assert_eq!(Case::new(keys, policy_keys, "").code(), expected, "{keys} under {policy_keys}");
    }
}

#[test]
fn a_job_runs_only_where_its_grants_can_be_enforced() {
    let rows = "| allow | `**` | network | `*` |\n| allow | `**` | unconfined | `*` |";
    let no_namespaces = Ok(SandboxSupport {
        enforced: Enforced::default(),
        shortfall: Some(Shortfall { cause: "they are off".to_owned(), fix: "turn them on" }),
        lacks_broker: Some("it is busy".to_owned()),
    });
    for (keys, sandbox, expected) in [
        ("", Err(NoSandbox::Seccomp), Some(Code::NoSandbox)),
        ("needs: {unconfined: true}", Err(NoSandbox::Seccomp), None),
        ("", no_namespaces.clone(), None),
        ("needs: {network: [example.org]}", no_namespaces.clone(), Some(Code::NoNetworkNamespace)),
        ("needs: {network: ['*']}", no_namespaces, None),
    ] {
        let mut case = Case::new(keys, "", rows);
        case.facts.sandbox = Some(sandbox);
        assert_eq!(case.code(), expected, "{keys}");
    }
}

#[test]
fn a_costly_fact_is_asked_for_only_if_the_verdict_turns_on_it() {
    for (keys, expected) in [
        ("", Some(Fact::Sandbox)),
        ("approval: required", Some(Fact::InputDigests)),
        ("context: {budget: 500}", Some(Fact::ContextPack)),
        ("approval: required\ninputs: not/allowed.md", None),
    ] {
        let case = Case { facts: Facts::default(), ..Case::new(keys, "", "") };
        let needed = match case.decide() {
            Err(NotCleared::Needs(fact)) => Some(fact),
            _ => None,
        };
        assert_eq!(needed, expected, "{keys}");
    }
}

#[test]
fn an_approval_covers_what_was_shown_until_it_expires() {
    for (standing, input, time, expected) in [
        (false, "text", "08:59", None),
        (false, "text", "09:00", Some(Code::ApprovalNeeded)),
        (false, "edited", "08:00", Some(Code::ApprovalNeeded)),
        (true, "edited", "08:00", None),
        (true, "edited", "09:00", Some(Code::ApprovalNeeded)),
    ] {
        let mut case = Case::new("approval: required\ninputs: a.md", "", "| allow | `**` | input | `**` |");
        case.approve(standing);
        case.fixture.now = at(time);
        case.facts.input_digests = Some(Ok([(path("a.md"), Digest::of(input))].into()));
        assert_eq!(case.code(), expected, "standing: {standing}, {input}, at {time}");
    }
}

#[test]
fn the_why_of_a_row_is_part_of_the_cause_whatever_it_holds() {
    let case = Case::new("inputs: pay.md", "", "| deny | `**` | input | `pay.md` | payroll; ask first |");
    let status = case.hold().unwrap().status();
    assert!(status.cause().ends_with("(payroll; ask first)"), "{}", status.cause());
    assert_eq!(status.fix, None);
}
