//! Reads earlier conversations from the ledger, for `ask --continue`.

use mdos_ledger::chain::{Ledger, Untrusted};
use mdos_ledger::event::{Event, WorkState};
use mdos_ledger::line::Entry;
use mdos_ledger::{AgentName, OperationId};

const MAX_EXCHANGES: usize = 20;
const MAX_BYTES: usize = 64 << 10;

pub struct History {
    /// The conversation that is continued.
    pub latest: OperationId,
    /// The oldest comes first.
    pub exchanges: Vec<Exchange>,
    /// Whether older exchanges were left out.
    pub is_cut: bool,
}

#[derive(Default)]
pub struct Exchange {
    pub message: String,
    pub answer: String,
}

impl History {
    /// The agent's latest conversation with a person, and those that it continues. `None` if there is none.
    pub fn latest(ledger: &Ledger, agent: &AgentName) -> Result<Option<Self>, Untrusted> {
        // A delegated conversation has a parent, and one about a checkbox has no context.
        let is_wanted = |entry: &Entry| match &entry.event {
            Some(Event::Asked(asked)) => asked.agent == *agent && asked.parent.is_none() && asked.context.is_some(),
            _ => false,
        };
        let found = ledger.read_back(0..u64::MAX, None, &|line| line.event_type == b"user.message", &is_wanted, 1)?;
        let Some(latest) = found.into_iter().next().map(|entry| entry.trace) else { return Ok(None) };
        let mut next = Some(latest.clone());
        let mut history = Self { latest, exchanges: Vec::new(), is_cut: false };
        let mut bytes = 0;
        while let Some(trace) = next.take() {
            let mut exchange = Exchange::default();
            ledger.read_trace(&trace, |entry| match &entry.event {
                Some(Event::Asked(asked)) => {
                    exchange.message = asked.text.clone();
                    next = asked.continues.clone();
                }
                Some(Event::Replied(reply)) if reply.state == WorkState::Done => exchange.answer = reply.text.clone(),
                _ => {}
            })?;
            if exchange.answer.trim().is_empty() {
                continue;
            }
            bytes += exchange.message.len() + exchange.answer.len();
            if history.exchanges.len() == MAX_EXCHANGES || bytes > MAX_BYTES && !history.exchanges.is_empty() {
                history.is_cut = true;
                break;
            }
            history.exchanges.insert(0, exchange);
        }
        Ok(Some(history))
    }
}
