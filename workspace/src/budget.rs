//! An intent's `budget`, and the `limits` and `daily` of a policy, which are written the same way.

use std::collections::BTreeMap;
use std::time::Duration;

use mdos_ledger::event::{Amount, Meter};
use mdos_ledger::{text, words};
use serde::Serialize;

use crate::diagnostic::Fault;
use crate::fields::{Fields, Keys, word};
use crate::yaml::Node;

const USUAL_TIME: Duration = Duration::from_secs(10 * 60);
const USUAL_PROCESSES: u64 = 4096;
const MAX_ATTEMPTS: u32 = 100;
const MAX_FIGURE: f64 = 4e12;

words! {
    Limit {
        Time = "time",
        Ram = "ram",
        Output = "output",
        Attempts = "attempts",
        Tokens = "tokens",
        Calls = "calls",
        Cost = "cost",
        DailyCost = "daily_cost",
        Files = "files",
        Disk = "disk",
        Processes = "processes",
        /// Only under `daily`.
        Runs = "runs",
    }
}

pub(crate) const OF_BUDGET: Keys = Keys {
    known: &[
        "time",
        "ram",
        "output",
        "attempts",
        "tokens",
        "calls",
        "cost",
        "daily_cost",
        "files",
        "disk",
        "processes",
    ],
};
pub(crate) const OF_DAY: Keys = Keys { known: &["runs", "tokens", "cost"] };

/// The limits that are set. Time is in milliseconds, and sizes are in bytes.
#[derive(Clone, Debug, Default)]
pub struct Budget(pub BTreeMap<Limit, Amount>);

impl Serialize for Budget {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = ("time_ms".to_owned(), Amount::whole(self.time().as_millis() as u64));
        let others = self
            .0
            .iter()
            .filter(|(limit, _)| **limit != Limit::Time)
            .map(|(limit, amount)| (limit.to_string(), *amount));
        serializer.collect_map([time].into_iter().chain(others))
    }
}

impl Budget {
    pub(crate) fn read(node: &Node, keys: &Keys) -> Result<Self, Fault> {
        if let Ok(text) = node.verbatim() {
            return Err(node.fault("keys are expected here", format!("write `{{{}: {text}}}`", keys.known[0])));
        }
        let fields = Fields::of(node, keys)?;
        let mut budget = Self::default();
        for &(name, limit) in Limit::WORDS {
            budget.0.extend(fields.read(name, |node| limit.read(node))?.map(|amount| (limit, amount)));
        }
        Ok(budget)
    }

    pub fn get(&self, limit: Limit) -> Option<Amount> {
        self.0.get(&limit).copied()
    }

    pub fn whole(&self, limit: Limit) -> Option<u64> {
        self.get(limit).map(Amount::floor)
    }

    pub fn time(&self) -> Duration {
        self.whole(Limit::Time).map_or(USUAL_TIME, Duration::from_millis)
    }

    pub fn processes(&self) -> u64 {
        self.whole(Limit::Processes).unwrap_or(USUAL_PROCESSES)
    }

    pub fn narrow(&mut self, limit: Limit, most: Amount) {
        self.0.entry(limit).and_modify(|own| *own = most.min(*own)).or_insert(most);
    }

    pub fn narrow_to(&mut self, other: &Self) {
        other.0.iter().for_each(|(limit, most)| self.narrow(*limit, *most));
    }

    /// If `limit` is not set, sets it to the lower of `ceiling` and its default.
    pub fn lower_to(&mut self, limit: Limit, ceiling: Amount) {
        let usual = match limit {
            Limit::Time => Amount::whole(USUAL_TIME.as_millis() as u64),
            Limit::Attempts => Amount::whole(1),
            Limit::Processes => Amount::whole(USUAL_PROCESSES),
            _ => ceiling,
        };
        self.0.entry(limit).or_insert(usual.min(ceiling));
    }
}

impl Limit {
    /// An amount of tokens, calls or cost, with its unit.
    pub fn with_unit(self, amount: Amount) -> String {
        match self {
            Self::Tokens => text::count(amount.floor() as usize, "token"),
            Self::Calls => text::count(amount.floor() as usize, "call"),
            _ => format!("a cost of {amount}"),
        }
    }

    pub const METERED: [(Self, Meter); 3] =
        [(Self::Tokens, Meter::Tokens), (Self::Calls, Meter::Calls), (Self::Cost, Meter::Cost)];

    pub fn show(self, amount: Amount) -> String {
        match self {
            Self::Time => text::duration(amount.floor()),
            Self::Ram | Self::Output | Self::Disk => text::size(amount.floor()),
            _ => amount.to_string(),
        }
    }

    pub fn read(self, node: &Node) -> Result<Amount, Fault> {
        #[rustfmt::skip]
        const SIZES: [(&str, f64); 15] = [
            ("", 1.0), ("b", 1.0), ("bytes", 1.0),
            ("kb", 1e3), ("k", 1024.0), ("kib", 1024.0),
            ("mb", 1e6), ("m", 1048576.0), ("mib", 1048576.0),
            ("gb", 1e9), ("g", 1073741824.0), ("gib", 1073741824.0),
            ("tb", 1e12), ("t", 1099511627776.0), ("tib", 1099511627776.0),
        ];
        let (units, example): (&[_], _) = match self {
            Self::Time => return Ok(Amount::whole(node.duration()?.as_millis() as u64)),
            Self::Attempts => return Ok(Amount::whole(node.whole_number(MAX_ATTEMPTS)?.into())),
            Self::Ram | Self::Output | Self::Disk => (&SIZES, "a size such as `500MB` or `2GiB`"),
            Self::Cost | Self::DailyCost => (&[("", 1.0)], "a number such as `0.25`"),
            _ => (&[("", 1.0), ("k", 1e3), ("m", 1e6)], "a whole number such as `5000` or `5k`"),
        };
        let text = node.text()?;
        let is_cost = matches!(self, Self::Cost | Self::DailyCost);
        let figure = text.trim_matches(|c| is_cost && "$€£".contains(c)).replace('_', "");
        let (number, unit) =
            figure.split_at(figure.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(figure.len()));
        let number = number.parse::<f64>().ok().zip(word(unit, units).ok()).map(|(number, unit)| number * unit);
        let number =
            number.filter(|number| *number <= MAX_FIGURE && (is_cost || !unit.is_empty() || number.fract() == 0.0));
        let number = number.map(|number| if is_cost { number } else { number.round() });
        match number.and_then(|number| Amount::try_from(number).ok()) {
            Some(amount) if self == Self::Ram && amount.floor() < 1 << 20 => {
                Err(node.fault("no program runs in less than 1 MiB", "add a unit, such as `MB`"))
            }
            Some(amount) if self == Self::Disk && amount.floor() < 1_000_000 => {
                Err(node.fault("a stage needs 1 MB or more", "add a unit, such as `MB`"))
            }
            Some(Amount::ZERO) if self == Self::Processes => {
                Err(node.fault("a job needs a process", "allow 1 or more"))
            }
            Some(amount) => Ok(amount),
            None => Err(node.fault(format!("`{text}` is not a valid amount for `{self}`"), format!("write {example}"))),
        }
    }
}
