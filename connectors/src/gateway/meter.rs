//! Counts what the calls of one attempt use, and decides whether another may start.
//!
//! What a call costs is known only from its answer. So a call starts beside others only if all of them together cannot
//! pass a limit, and otherwise waits until it is alone. That is why a limit is passed by one call at most.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mdos_ledger::event::{Amount, ModelUse};
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::models::{Model, Models};

use super::refusal::Refusal;
use super::usage::Progress;
use crate::tokens::Tokens;

const MAX_RUNNING_CALLS: usize = 32;
/// Set aside for what a provider adds to a prompt, such as its own instructions for tools.
const INPUT_MARGIN: u64 = 32_000;
/// Set aside for a prompt whose length its bytes do not tell. It is the largest context window of these providers.
const LONGEST_PROMPT: u64 = 2_000_000;
/// Set aside for an answer whose request names no limit.
const LONGEST_ANSWER: u64 = 128_000;
/// Charged for an answer that was lost, if its request names no limit.
const LOST_ANSWER: u64 = 8192;
/// For text that the provider has not counted. English has about four, so this errs towards too many tokens.
const BYTES_PER_TOKEN: u64 = 2;
/// How long a job that was refused a call has, to print why it ends.
const GRACE_TIME: Duration = Duration::from_secs(1);

/// The limit at which a call was refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UsedUp {
    pub limit: Limit,
    pub spent: Amount,
    pub allowed: Amount,
    /// How many calls in `spent` are estimates.
    pub estimated_calls: u64,
}

impl fmt::Display for UsedUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the job's budget for `{}` is {}, and it has already used {}", self.limit, self.allowed, self.spent)
    }
}

/// What is known of a call before it is sent.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub request_bytes: u64,
    pub max_output: Option<u64>,
    /// See [`Call::is_plain_text`](super::call::Call::is_plain_text).
    pub is_plain_text: bool,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    NotSent,
    /// The provider answered with an error status, for which it charges nothing.
    Rejected,
    Whole,
    /// The request was sent, and its answer did not arrive whole.
    Lost,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallId(u64);

struct Running {
    entry: String,
    size: Size,
    progress: Progress,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    calls: u64,
    tokens: Tokens,
    estimated_calls: u64,
}

#[derive(Default)]
struct State {
    /// By the name of the entry.
    ended: BTreeMap<String, Counts>,
    running: BTreeMap<CallId, Running>,
    started: u64,
    /// The most that one call has used.
    largest: Tokens,
    used_up: Option<(UsedUp, Instant)>,
    is_open: bool,
    last_failure: Option<String>,
}

pub struct Meter {
    models: Models,
    budget: Budget,
    state: Mutex<State>,
    changed: Condvar,
}

fn cost(model: &Model, tokens: Tokens) -> Option<Amount> {
    Amount::try_from(tokens.cost(model.price?)).ok()
}

impl Running {
    /// What the call is charged, and whether that is the provider's own count.
    fn charge(&self, end: End) -> (Tokens, bool) {
        let Progress { tokens, is_final, received_bytes, text_bytes } = self.progress;
        let counted = tokens.unwrap_or_default();
        let received = received_bytes.div_ceil(BYTES_PER_TOKEN);
        let output = match end {
            End::NotSent | End::Rejected => return (counted, true),
            // A stream may break after its last count.
            End::Whole | End::Lost if is_final => return (counted, true),
            End::Whole => self.size.max_output.map_or(received, |most| received.min(most)),
            End::Lost => self.size.max_output.unwrap_or(received.max(LOST_ANSWER)),
        };
        let input = Some(counted.input).filter(|input| *input > 0);
        let input = input.unwrap_or(self.size.request_bytes.div_ceil(BYTES_PER_TOKEN));
        // A server may ignore the limit that the request names.
        let output = output.max(text_bytes.div_ceil(BYTES_PER_TOKEN));
        (Tokens { input, output: output.max(counted.output) }, false)
    }
}

impl State {
    fn settle(&mut self, call: &Running, end: End) {
        let (tokens, is_measured) = call.charge(end);
        let counts = self.ended.entry(call.entry.clone()).or_default();
        counts.calls += u64::from(end != End::NotSent);
        counts.tokens = counts.tokens.plus(tokens);
        counts.estimated_calls += u64::from(!is_measured);
        self.largest = self.largest.greatest(tokens);
    }

    /// The most that a call is expected to use. No token is shorter than a byte.
    fn set_aside(&self, size: Size) -> Tokens {
        let input = size.request_bytes + if size.is_plain_text { INPUT_MARGIN } else { LONGEST_PROMPT };
        let most = Tokens { input, output: size.max_output.unwrap_or(LONGEST_ANSWER) };
        most.greatest(self.largest)
    }
}

impl Meter {
    pub fn new(models: Models, budget: Budget) -> Self {
        Self { models, budget, state: Mutex::default(), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What some calls to one entry count towards `limit`.
    fn amount(&self, limit: Limit, entry: &str, calls: u64, tokens: Tokens) -> Amount {
        match limit {
            Limit::Calls => Amount::whole(calls),
            Limit::Cost => self.models.get(entry).and_then(|model| cost(model, tokens)).unwrap_or_default(),
            _ => Amount::whole(tokens.total()),
        }
    }

    /// Whether the call may start now. `false` means that it must wait for a running one.
    fn admits(&self, state: &State, entry: &str, size: Size) -> Result<bool, UsedUp> {
        let mut fits = state.running.len() < MAX_RUNNING_CALLS;
        for (limit, _) in Limit::METERED {
            let own = self.amount(limit, entry, 1, state.set_aside(size));
            // A model that costs nothing is not held to `cost`.
            let Some(allowed) = self.budget.get(limit).filter(|_| own > Amount::ZERO) else { continue };
            let ended =
                state.ended.iter().map(|(entry, counts)| self.amount(limit, entry, counts.calls, counts.tokens));
            let spent = ended.fold(Amount::ZERO, Amount::plus);
            if spent >= allowed {
                let estimates = state.ended.values().filter(|_| limit != Limit::Calls);
                let estimated_calls = estimates.map(|counts| counts.estimated_calls).sum();
                return Err(UsedUp { limit, spent, allowed, estimated_calls });
            }
            let running =
                state.running.values().map(|call| self.amount(limit, &call.entry, 1, state.set_aside(call.size)));
            fits &= running.fold(spent.plus(own), Amount::plus) <= allowed;
        }
        Ok(fits || state.running.is_empty())
    }

    /// Waits until the call may start. A call for which `is_wanted` has become false is not made.
    pub(super) fn start(&self, entry: &str, size: Size, is_wanted: &dyn Fn() -> bool) -> Result<CallId, Refusal> {
        let mut state = self.state();
        loop {
            if !state.is_open || !is_wanted() {
                return Err(Refusal::Ended);
            }
            match state.used_up.map_or_else(|| self.admits(&state, entry, size), |(used_up, _)| Err(used_up)) {
                Ok(true) => break,
                Ok(false) => state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
                Err(used_up) => {
                    state.used_up.get_or_insert((used_up, Instant::now()));
                    return Err(Refusal::UsedUp(used_up));
                }
            }
        }
        state.started += 1;
        let id = CallId(state.started);
        state.running.insert(id, Running { entry: entry.to_owned(), size, progress: Progress::default() });
        Ok(id)
    }

    /// Returns whether the call is still waited for.
    pub(super) fn update(&self, id: CallId, progress: Progress) -> bool {
        self.state().running.get_mut(&id).map(|call| call.progress = progress).is_some()
    }

    pub(super) fn end(&self, id: CallId, end: End) {
        let mut state = self.state();
        if let Some(call) = state.running.remove(&id) {
            state.settle(&call, end);
        }
        self.changed.notify_all();
    }

    pub(super) fn resume(&self) {
        self.state().is_open = true;
    }

    /// Starts no further call. Waits for those that are running while `may_wait` is true, and charges the rest as lost.
    pub(super) fn suspend(&self, may_wait: &dyn Fn() -> bool) {
        self.state().is_open = false;
        self.changed.notify_all();
        while !self.state().running.is_empty() && may_wait() {
            drop(self.changed.wait_timeout(self.state(), Duration::from_millis(20)));
        }
        let mut state = self.state();
        for call in std::mem::take(&mut state.running).values() {
            state.settle(call, End::Lost);
        }
    }

    pub(super) fn note_outcome(&self, failure: Option<String>) {
        self.state().last_failure = failure;
    }

    /// Why the latest call failed, if it did. A job may not say so itself.
    pub fn last_failure(&self) -> Option<String> {
        self.state().last_failure.clone()
    }

    /// Set once a call has been refused for a limit.
    pub fn used_up(&self) -> Option<UsedUp> {
        self.state().used_up.map(|(used_up, _)| used_up)
    }

    pub fn must_stop_job(&self) -> bool {
        self.state().used_up.is_some_and(|(_, since)| since.elapsed() >= GRACE_TIME)
    }

    /// One row for each entry, even if it was never called.
    pub fn uses(&self) -> Vec<ModelUse> {
        let state = self.state();
        let row = |(entry, model): (&String, &Model)| {
            let Counts { calls, tokens, estimated_calls } = state.ended.get(entry).copied().unwrap_or_default();
            ModelUse {
                name: entry.clone(),
                model: model.model.clone(),
                calls,
                input_tokens: tokens.input,
                output_tokens: tokens.output,
                cost: cost(model, tokens).or((calls == 0).then_some(Amount::ZERO)),
                estimated_calls,
            }
        };
        self.models.iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        /// Each step offers a call with a limit for its answer, of which it uses a share, and may end a running one.
        #[test]
        fn calls_in_any_order_pass_the_budget_by_one_call_at_most(
            allowed in 1..600_000u64,
            steps in prop::collection::vec((1..90_000u64, 0..=100u64, prop::option::of(0..8usize)), 0..80),
        ) {
            let meter = Meter::new(Models::new(), Budget([(Limit::Tokens, Amount::whole(allowed))].into()));
            meter.resume();
            let mut running = Vec::new();
            let mut started = Vec::new();
            for (most, percent, ending) in steps {
                let size = Size { request_bytes: 100, max_output: Some(most), is_plain_text: true };
                let is_admitted = meter.admits(&meter.state(), "m", size) == Ok(true);
                if is_admitted {
                    let id = meter.start("m", size, &|| true).unwrap();
                    let tokens = Tokens { input: 100, output: most * percent / 100 };
                    meter.update(id, Progress { tokens: Some(tokens), is_final: true, ..Progress::default() });
                    running.push(id);
                    started.push(tokens.total());
                }
                if let Some(index) = ending.filter(|index| *index < running.len()) {
                    meter.end(running.remove(index), End::Whole);
                }
            }
            meter.suspend(&|| false);
            let spent: u64 = meter.state().ended.values().map(|counts| counts.tokens.total()).sum();
            prop_assert_eq!(spent, started.iter().sum::<u64>());
            prop_assert!(spent - started.last().unwrap_or(&0) <= allowed);
        }
    }
}
