//! Tables of the planner's decisions. Each row is an intent, its past and what is due.

use std::time::Duration;

use jiff::Timestamp;
use mdos_ledger::event::{Ended, Event, Evidence, FileDigest, Inputs, Run, Started};
use mdos_ledger::occasion::Cause;
use mdos_ledger::{Code, Digest, OperationId, Reason};

use super::recovery::attested;
use super::{Due, ObservedFiles, Plan, RetryAdvice, Unfinished, recovery, requested, retry_at};
use crate::fixture::{Fixture, at, path};

const WRITES: &str = "needs: {write: [/srv]}";

#[derive(Clone, Copy, Debug)]
enum End {
    Done,
    Failed,
    /// mdos is killed while the job runs, and then recovers.
    Crash,
}

fn started(due: &Due, attempt: u32, observed: &ObservedFiles) -> Started {
    let intent = &due.intent;
    Started {
        intent: intent.id.clone(),
        source: intent.source.clone(),
        occasion: due.occasion.clone(),
        date: due.values.date,
        slot: due.values.slot.clone(),
        once_key: due.once_key,
        moves: None,
        attempt,
        idempotency_key: "key".to_owned(),
        contract: intent.digest,
        connector: intent.contract.connector.clone(),
        params: due.values.params.clone(),
        effect: intent.effect(),
        idempotent: intent.contract.idempotent,
        reconciles: false,
        inputs: Inputs {
            count: 0,
            digest: observed.inputs.unwrap_or_default(),
            basis: intent.basis(),
            files: Vec::new(),
            commits: Vec::new(),
            list: None,
        },
        context: None,
        memory_sha256: None,
        allowed_by: Vec::new(),
        approval: None,
        granted: Default::default(),
        reserved: Default::default(),
        enforced: Default::default(),
        worker: None,
    }
}

impl Fixture {
    /// Runs the first operation that is due.
    fn run(&mut self, observed: &ObservedFiles, end: End) {
        let due = self.plan(observed).due.remove(0);
        self.record(&due.operation, Event::Started(Box::new(started(&due, 1, observed))));
        let event = match end {
            End::Done => {
                attested(self.state.recent_operation(&due.operation).unwrap(), Evidence::ExitCode, Run::default())
            }
            End::Failed => {
                Event::Failed(Ended::because(&due.intent.id, Reason::new(Code::ExitCode, "it exited with 1")))
            }
            End::Crash => recovery(&self.state).remove(0).1,
        };
        self.record(&due.operation, event);
    }
}

fn causes(plan: &Plan) -> Vec<Cause> {
    plan.due.iter().map(|due| due.occasion.cause).collect()
}

fn held(plan: &Plan) -> Option<Code> {
    plan.steps.iter().find_map(|(_, event)| if let Event::Held(held) = event { Some(held.code) } else { None })
}

#[test]
fn what_runs_once_runs_again_only_if_that_can_do_no_harm() {
    let idempotent = &format!("{WRITES}\nidempotent: true");
    for (keys, past, is_due) in [
        ("", None, true),
        ("when: manual", None, false),
        ("enabled: false", None, false),
        ("", Some(End::Done), false),
        ("", Some(End::Failed), false),
        ("", Some(End::Crash), true),
        (WRITES, Some(End::Crash), false),
        (idempotent, Some(End::Crash), true),
    ] {
        let mut fixture = Fixture::new(keys);
        past.into_iter().for_each(|end| fixture.run(&ObservedFiles::default(), end));
        let expected = Vec::from_iter(is_due.then_some(Cause::Once));
        assert_eq!(causes(&fixture.plan(&ObservedFiles::default())), expected, "{keys} after {past:?}");
    }
}

#[test]
fn a_schedule_runs_the_slots_that_catch_up_allows() {
    for (keys, now, slot, missed) in [
        ("", "07:29", None, 0),
        ("", "07:30", Some("07:30"), 0),
        ("", "10:45", Some("10:30"), 3),
        ("catch_up: 2", "10:45", Some("09:30"), 2),
        ("catch_up: none", "07:31", Some("07:30"), 0),
        ("catch_up: none", "07:45", None, 1),
        ("stop: {until: 2027-01-03}", "07:30", None, 0),
    ] {
        let fixture = Fixture { now: at(now), ..Fixture::new(&format!("schedule: '30 * * * *'\n{keys}")) };
        let Plan { due, notes, .. } = fixture.plan(&ObservedFiles::default());
        let noted = notes.iter().find_map(|event| if let Event::Missed(missed) = event { Some(missed) } else { None });
        let passed_over = noted.or(due.first().and_then(|due| due.missed.as_ref())).map_or(0, |missed| missed.count);
        assert_eq!(due.first().and_then(|due| due.occasion.slot), slot.map(at), "{keys} at {now}");
        assert_eq!(passed_over, missed, "{keys} at {now}");
    }
}

#[test]
fn only_other_bytes_are_a_change() {
    let inputs = |text: &str| ObservedFiles { inputs: Some(Digest::of(text)), ..ObservedFiles::default() };
    for (end, now, is_due) in
        [(End::Done, "old", false), (End::Done, "new", true), (End::Failed, "old", false), (End::Failed, "new", true)]
    {
        let mut fixture = Fixture::new("when: changed\ninputs: a.md");
        fixture.run(&inputs("old"), end);
        assert_eq!(!fixture.plan(&inputs(now)).due.is_empty(), is_due, "{now} after {end:?}");
    }
}

#[test]
fn each_version_of_a_file_is_processed_once_it_is_whole() {
    let files = |files: &[(&str, &str)]| ObservedFiles {
        items: files.iter().map(|(name, text)| FileDigest { path: path(name), sha256: Digest::of(text) }).collect(),
        unsettled: [(path("in/arriving"), Unfinished::Open)].into(),
        ..ObservedFiles::default()
    };
    for (end, now, expected) in [
        (End::Done, &[("in/a", "old")][..], &[][..]),
        (End::Done, &[("in/a", "new")], &["in/a"]),
        (End::Done, &[("in/a", "old"), ("in/b", "old")], &["in/b"]),
        (End::Failed, &[("in/a", "old")], &[]),
        (End::Failed, &[("in/a", "new")], &["in/a"]),
    ] {
        let mut fixture = Fixture::new("each: 'in/*'");
        fixture.run(&files(&[("in/a", "old")]), end);
        let plan = fixture.plan(&files(now));
        let due: Vec<_> = plan.due.iter().filter_map(|due| Some(due.values.item.as_ref()?.as_str())).collect();
        assert_eq!(due, expected, "{now:?} after {end:?}");
    }
}

#[test]
fn a_request_is_held_with_the_code_of_its_cause() {
    for (keys, has_crashed, expected) in [
        ("when: manual", false, None),
        ("enabled: false", false, Some(Code::Paused)),
        ("when: manual\nparams: {name: string}", false, Some(Code::BadValues)),
        ("each: 'in/*'", false, Some(Code::BadValues)),
        (WRITES, true, Some(Code::EarlierUnknown)),
    ] {
        let mut fixture = Fixture::new(keys);
        if has_crashed {
            fixture.run(&ObservedFiles::default(), End::Crash);
        }
        let (operation, event) =
            requested(&OperationId::from(Digest::of("request")), &fixture.intent.id, Cause::Request.into());
        fixture.record(&operation, event);
        let plan = fixture.plan(&ObservedFiles::default());
        assert_eq!(held(&plan), expected, "{keys}");
        assert_eq!(causes(&plan).contains(&Cause::Request), expected.is_none(), "{keys}");
    }
}

#[test]
fn a_retry_backs_off_and_never_repeats_a_write_unasked() {
    let usual = RetryAdvice::default();
    for (keys, attempt, advice, seconds) in [
        ("", 1, usual, Some(30)),
        ("", 2, usual, Some(60)),
        ("", 3, usual, None),
        ("", 1, RetryAdvice { is_permanent: true, ..usual }, None),
        ("", 1, RetryAdvice { not_before: Some(Duration::from_secs(500)), ..usual }, Some(500)),
        (WRITES, 1, usual, None),
        (WRITES, 1, RetryAdvice { retryable: true, ..usual }, Some(30)),
    ] {
        let observed = ObservedFiles::default();
        let started = started(&Fixture::new(keys).plan(&observed).due[0], attempt, &observed);
        let retry = retry_at(&started, advice, 3, Timestamp::UNIX_EPOCH);
        assert_eq!(retry.map(Timestamp::as_second), seconds, "{keys}, attempt {attempt}");
    }
}
