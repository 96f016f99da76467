//! What a model is asked and what it says, in the terms of no API.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Question {
    pub system: Option<String>,
    pub turns: Vec<Turn>,
    pub schema: Option<Json>,
    pub tools: Vec<Tool>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Turn {
    User(String),
    /// [`ModelMessage::message`]
    Model(Json),
    /// For each tool that the model used, the id of that use and what came of it.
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
    /// As the API gave it. A model wants its reasoning back with the results of its tools, signature and all.
    pub message: Json,
}

#[derive(Serialize, Deserialize)]
pub struct ToolUse {
    pub id: String,
    pub name: String,
    pub arguments: Json,
}

impl Question {
    /// About the most that one request with it can take, under a budget.
    pub fn most_tokens(&self) -> u64 {
        self.bytes() as u64 / 2 + super::chat::USUAL_MAX_TOKENS
    }

    /// `results` puts those as its API wants them.
    pub(super) fn messages(&self, results: impl Fn(&[(String, String)]) -> Vec<Json>) -> impl Iterator<Item = Json> {
        self.turns.iter().flat_map(move |turn| match turn {
            Turn::User(text) => vec![json!({"role": "user", "content": text})],
            Turn::Model(message) => vec![message.clone()],
            Turn::Results(all) => results(all),
        })
    }

    /// Fewer tokens than any model makes of it. What the model has said is left out, since servers may drop that.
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

/// One for each word or number, and more for one too long to be a token, such as a sentence in Chinese.
fn least_tokens(text: &str) -> u64 {
    const LONG_TOKEN_BYTES: usize = 12;
    let words = text.split(|c: char| c.is_whitespace() || c.is_ascii_punctuation());
    let words = words.filter(|word| word.contains(char::is_alphanumeric));
    words.map(|word| (word.len() / LONG_TOKEN_BYTES).max(1) as u64).sum()
}
