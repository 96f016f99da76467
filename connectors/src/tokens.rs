//! The token counts of a model's answer, from the form in which each API gives them.

use mdos_workspace::models::Price;
use serde_json::Value as Json;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    /// Includes those that were read from a cache or written to one.
    pub input: u64,
    /// Includes those for reasoning.
    pub output: u64,
}

/// The sum of the members that are there. `None` if none is.
fn sum(usage: &Json, names: &[&str]) -> Option<u64> {
    names.iter().filter_map(|name| usage[name].as_u64()).reduce(u64::saturating_add)
}

impl Tokens {
    /// Whatever `total` has beyond the two parts is output: Gemini and xAI count reasoning only in the total.
    fn of_parts(input: Option<u64>, output: Option<u64>, total: Option<u64>) -> Option<Self> {
        input.or(output).or(total)?;
        let input = input.unwrap_or_default();
        Some(Self { input, output: output.unwrap_or_default().max(total.unwrap_or_default().saturating_sub(input)) })
    }

    /// For Chat Completions and Responses.
    pub fn of_openai(usage: &Json) -> Option<Self> {
        let either = |one: &str, other: &str| usage[one].as_u64().max(usage[other].as_u64());
        let input = either("prompt_tokens", "input_tokens");
        Self::of_parts(input, either("completion_tokens", "output_tokens"), usage["total_tokens"].as_u64())
    }

    /// The top of `usage` leaves out the steps that only `iterations` lists, such as a compaction.
    pub fn of_anthropic(usage: &Json) -> Option<Self> {
        let of_step = |step: &Json| {
            let input = sum(step, &["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]);
            Self::of_parts(input, step["output_tokens"].as_u64(), None)
        };
        let steps = usage["iterations"].as_array().into_iter().flatten().filter_map(of_step).reduce(Self::plus);
        of_step(usage).into_iter().chain(steps).reduce(Self::greatest)
    }

    pub fn of_gemini(usage: &Json) -> Option<Self> {
        let input = sum(usage, &["promptTokenCount", "toolUsePromptTokenCount"]);
        let output = sum(usage, &["candidatesTokenCount", "thoughtsTokenCount"]);
        Self::of_parts(input, output, usage["totalTokenCount"].as_u64())
    }

    pub fn plus(self, more: Self) -> Self {
        Self { input: self.input.saturating_add(more.input), output: self.output.saturating_add(more.output) }
    }

    pub fn greatest(self, other: Self) -> Self {
        Self { input: self.input.max(other.input), output: self.output.max(other.output) }
    }

    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }

    pub fn cost(self, price: Price) -> f64 {
        (self.input as f64 * price.input.number() + self.output as f64 * price.output.number()) / 1e6
    }
}
