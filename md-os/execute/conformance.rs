//! Tests an outside connector against the protocol. The test passes the gate like any run, but is granted nothing
//! beyond its stage, and its results are not kept.

use std::io;

use mdos_connectors::protocol::{self, Reply, Status};
use mdos_connectors::supervisor::Supervisors;
use mdos_connectors::{Exit, Finished};
use mdos_decide::ending::Claim;
use mdos_decide::hold::Hold;
use mdos_decide::plan::Due;
use mdos_ledger::event::Run;
use mdos_ledger::{Code, Reason, WorkPath};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{AttemptId, Gatekeeper, Host, Job, JobRunner};
use crate::observe::resolve;

#[derive(Serialize)]
pub struct TestResult {
    pub check: &'static str,
    pub ok: bool,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Debug, thiserror::Error)]
pub enum CannotTest {
    #[error(transparent)]
    Held(Hold),
    #[error("{0} runs only on an approval")]
    NeedsApproval(WorkPath),
    #[error(transparent)]
    Io(#[from] io::Error),
}

struct Check {
    name: &'static str,
    /// Turns the normal request into the text that this check sends.
    request: fn(Json) -> String,
    is_whole_request: bool,
}

const CHECKS: [Check; 4] = [
    Check { name: "result", request: |request| request.to_string(), is_whole_request: true },
    Check { name: "later-members", request: with_later_members, is_whole_request: true },
    Check { name: "long-request", request: with_long_text, is_whole_request: true },
    Check {
        name: "cut-request",
        request: |request| request.to_string().chars().take(24).collect(),
        is_whole_request: false,
    },
];

fn with_later_members(mut request: Json) -> String {
    request["later"] = json!({"member": [1, "ü", null]});
    request["intent"]["later"] = true.into();
    request["budget"]["later"] = 1.into();
    format!("{request:#}")
}

fn with_long_text(mut request: Json) -> String {
    request["intent"]["text"] =
        format!("{}\n{}", request["intent"]["text"].as_str().unwrap_or_default(), "wörd ".repeat(40 << 10)).into();
    request.to_string()
}

pub fn test(host: &Host<'_>, gatekeeper: &dyn Gatekeeper, due: &Due) -> Result<Vec<TestResult>, CannotTest> {
    let manifest = due.intent.manifest.as_ref().ok_or(io::Error::from(io::ErrorKind::InvalidInput))?;
    let mut supervisors = Supervisors::default();
    let mut results = Vec::new();
    let mut usual_status = None;
    for check in CHECKS {
        let job = Job {
            host,
            gatekeeper,
            due,
            resolved: resolve(due, host.context),
            attempt: AttemptId::first("0".repeat(32)),
        };
        let mut runner = match JobRunner::prepare(job, &mut supervisors) {
            Ok(runner) if runner.clearance.approval.is_none() => runner,
            Err(hold) if hold.approval_request().is_none() => return Err(CannotTest::Held(hold)),
            _ => return Err(CannotTest::NeedsApproval(due.intent.source.clone())),
        };
        let request = runner.request().and_then(|request| serde_json::from_str(&request)).map_err(io::Error::from)?;
        let finished = runner.send_request(manifest, &(check.request)(request))?;
        let status = Reply::parse(finished.reply.as_deref(), &runner.secrets.redactor).ok().map(|reply| reply.status);
        let mut judged = if check.is_whole_request {
            runner.judge_result(finished)
        } else {
            runner.judge_cut_request(&finished, status)
        };
        // Rejecting unknown members gives a valid result, but such a connector would break with a later mdos.
        if check.is_whole_request
            && *usual_status.get_or_insert(status) == Some(Status::Ok)
            && status != Some(Status::Ok)
        {
            judged = judged.and_then(|passed| Err(broken(format!("{passed}, though it took the usual request"))));
        }
        results.push(TestResult {
            check: check.name,
            ok: judged.is_ok(),
            reason: judged.unwrap_or_else(|failed| failed),
        });
    }
    Ok(results)
}

fn passed(text: impl ToString) -> Reason {
    Reason::new(Code::Passed, text)
}

fn broken(text: impl ToString) -> Reason {
    Reason::new(Code::ProtocolBroken, text)
}

impl JobRunner<'_> {
    fn judge_result(&mut self, finished: Finished) -> Result<Reason, Reason> {
        let reply: Json = serde_json::from_str(finished.reply.as_deref().unwrap_or_default()).unwrap_or_default();
        let reason = match self.read_claim(finished, &mut Run::default()) {
            Claim::Ok => self.read_outputs().map(|_| passed("it says `ok`, and its outputs are there"))?,
            Claim::Stopped(failure) | Claim::Lost(failure) => return Err(failure.into()),
            Claim::Failed(failure, _) if reply.is_null() => return Err(failure.into()),
            Claim::Skip(failure) | Claim::Failed(failure, _) | Claim::Unknown(failure) | Claim::Withheld(failure) => {
                passed(format!("its result is sound, but no output was tried: {failure}"))
            }
        };
        match reply.get("usage").filter(|usage| !usage.is_null()) {
            Some(usage) if protocol::parse_usage(usage.to_string().as_bytes(), &self.secrets.redactor).is_none() => {
                Err(broken("a figure of its `usage` is negative, or no number, and would not be counted"))
            }
            _ => Ok(reason),
        }
    }

    fn judge_cut_request(&self, finished: &Finished, status: Option<Status>) -> Result<Reason, Reason> {
        match (&finished.exit, status) {
            (Exit::Code(0), Some(Status::Ok | Status::Skip)) => Err(broken("it claims success for half a request")),
            (Exit::Code(_), _) => Ok(passed("it does not take half a request for a whole one")),
            _ => Err(self.end_of(finished).of("it").into()),
        }
    }
}
