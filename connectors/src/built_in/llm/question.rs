//! Requests to a model and its responses, independent of any API.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Question {
    pub system: Option<String>,
    pub turns: Vec<Turn>,
    pub schema: Option<Json>,
    pub tools: Vec<Tool>,
    /// The server has said that it takes tools only without reasoning.
    pub turns_reasoning_off: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Turn {
    User(String),
    /// [`ModelMessage::message`]
    Model(Json),
    /// For each tool call of the model, the id of the call and its result.
    Results(Vec<(String, String)>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Json,
}

#[derive(Serialize, Deserialize)]
pub struct ModelMessage {
    pub text: String,
    pub uses: Vec<ToolUse>,
    /// The message as the API returned it. A model needs its signed reasoning sent back with the tool results.
    pub message: Json,
}

#[derive(Serialize, Deserialize)]
pub struct ToolUse {
    pub id: String,
    pub name: String,
    pub arguments: Json,
}

impl Turn {
    /// An earlier answer of which only the text is known.
    pub fn answer(text: &str) -> Self {
        Self::Model(json!({"role": "assistant", "content": text}))
    }
}

impl Question {
    pub(super) fn has_used_tools(&self) -> bool {
        self.turns.iter().any(|turn| matches!(turn, Turn::Results(_)))
    }

    /// A rough upper bound on the tokens, input plus output, that one request uses under a budget.
    pub fn most_tokens(&self) -> u64 {
        self.bytes() as u64 / 2 + super::chat::USUAL_MAX_TOKENS
    }

    /// The turns as API messages. `results` formats tool results for the API in use.
    pub(super) fn messages(&self, results: impl Fn(&[(String, String)]) -> Vec<Json>) -> impl Iterator<Item = Json> {
        self.turns.iter().flat_map(move |turn| match turn {
            Turn::User(text) => vec![json!({"role": "user", "content": text})],
            Turn::Model(message) => vec![message.clone()],
            Turn::Results(all) => results(all),
        })
    }

    /// A lower bound on the prompt's tokens. The model's own turns are left out, since servers may drop them.
    pub(super) fn least_tokens(&self) -> u64 {
        let turns = self.turns.iter().map(|turn| match turn {
            Turn::User(text) => least_tokens(text),
            Turn::Model(_) => 0,
            Turn::Results(all) => all.iter().map(|(_, text)| least_tokens(text)).sum(),
        });
        turns.chain(self.system.as_deref().map(least_tokens)).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        let turns = self.turns.iter().map(|turn| match turn {
            Turn::User(text) => text.len(),
            Turn::Model(message) => message.to_string().len(),
            Turn::Results(all) => all.iter().map(|(_, text)| text.len()).sum(),
        });
        let tools = self.tools.iter().map(|tool| json!(tool).to_string().len());
        turns.chain(tools).chain(self.system.iter().map(String::len)).sum()
    }
}

/// Counts one token per word or number, and more for a run too long to be one token, such as a Chinese sentence.
fn least_tokens(text: &str) -> u64 {
    const LONG_TOKEN_BYTES: usize = 12;
    let words = text.split(|c: char| c.is_whitespace() || c.is_ascii_punctuation());
    let words = words.filter(|word| word.contains(char::is_alphanumeric));
    words.map(|word| (word.len() / LONG_TOKEN_BYTES).max(1) as u64).sum()
}
