//! What operations spend.

use std::collections::BTreeMap;
use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words;

const PARTS: u64 = 1_000_000;

words! {
    #[derive(BorshSerialize, BorshDeserialize)]
    Meter {
        Seconds = "seconds",
        Tokens = "tokens",
        Calls = "calls",
        Cost = "cost",
    }
}

words! {
    /// How an amount is known.
    #[derive(BorshSerialize, BorshDeserialize)]
    AmountSource {
        Measured = "measured",
        /// Reported by the job.
        Reported = "reported",
        /// The job reported nothing, so the reserved amount is used.
        Estimated = "estimated",
    }
}

/// A fixed-point amount in millionths, so that three times 0.1 is not more than 0.3.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    BorshSerialize,
    BorshDeserialize,
)]
#[serde(try_from = "f64", into = "serde_json::Number")]
pub struct Amount(u64);

pub type Amounts = BTreeMap<Meter, Amount>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Spent {
    pub amount: Amount,
    pub how: AmountSource,
}

/// What the gateway has counted for one entry of `models`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct ModelUse {
    /// The name of the entry.
    pub name: String,
    /// The provider's name for the model.
    pub model: String,
    pub calls: u64,
    /// Includes cached tokens.
    pub input_tokens: u64,
    /// Includes the tokens for reasoning.
    pub output_tokens: u64,
    /// `None` if the entry has no price.
    pub cost: Option<Amount>,
    /// How many answers were cut off or had no counts, so that their tokens are estimates.
    pub estimated_calls: u64,
}

impl ModelUse {
    /// `None` if the gateway cannot tell.
    pub fn spent(&self, meter: Meter) -> Option<Spent> {
        let how = if self.estimated_calls == 0 { AmountSource::Measured } else { AmountSource::Estimated };
        match meter {
            Meter::Calls => Some(Spent { amount: Amount::whole(self.calls), how: AmountSource::Measured }),
            Meter::Tokens => {
                Some(Spent { amount: Amount::whole(self.input_tokens.saturating_add(self.output_tokens)), how })
            }
            Meter::Cost => self.cost.map(|amount| Spent { amount, how }),
            Meter::Seconds => None,
        }
    }
}

impl fmt::Display for ModelUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, model, input_tokens, output_tokens, .. } = self;
        let calls = crate::text::count(self.calls as usize, "call");
        write!(f, "model {name} ({model}): {calls}, {input_tokens} tokens in, {output_tokens} out")?;
        if self.estimated_calls > 0 { write!(f, ", estimated for {} of them", self.estimated_calls) } else { Ok(()) }
    }
}

impl Amount {
    pub const ZERO: Self = Self(0);

    pub fn whole(number: u64) -> Self {
        Self(number.saturating_mul(PARTS))
    }

    pub fn floor(self) -> u64 {
        self.0 / PARTS
    }

    pub fn number(self) -> f64 {
        self.0 as f64 / PARTS as f64
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl TryFrom<f64> for Amount {
    type Error = &'static str;

    /// A tiny positive number rounds up, not to zero. A huge one is capped, so that sums do not overflow.
    fn try_from(number: f64) -> Result<Self, Self::Error> {
        let parts = ((number.min(4e12) * PARTS as f64).round() as u64).max(u64::from(number > 0.0));
        if number >= 0.0 { Ok(Self(parts)) } else { Err("an amount is a number, and not negative") }
    }
}

impl From<Amount> for serde_json::Number {
    fn from(Amount(parts): Amount) -> Self {
        let fraction = Self::from_f64(parts as f64 / PARTS as f64).filter(|_| parts % PARTS != 0);
        fraction.unwrap_or_else(|| (parts / PARTS).into())
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{}.{:06}", self.0 / PARTS, self.0 % PARTS).trim_end_matches('0').trim_end_matches('.'))
    }
}
