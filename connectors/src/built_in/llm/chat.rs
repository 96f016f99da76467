//! Sends the requests of one attempt to one model, within the attempt's budget.

use super::Llm;
use mdos_workspace::models::Api;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::question::{ModelMessage, Question};
use super::{anthropic, openai};
use crate::built_in::{Allowed, Findings};
use crate::failure::{Failure, Retry};
use crate::tokens::Tokens;
use crate::web::{Client, HttpRequest, error_message};

const MAX_ANSWER_BYTES: u64 = 16 << 20;
/// An estimate for English text, used until the server reports a count.
const BYTES_PER_TOKEN: usize = 4;
/// No model has a shorter context. A lower count means that the server counted nothing, or only uncached tokens.
const LEAST_CONTEXT_TOKENS: u64 = 250;
/// The default cap on an answer. A budget may far exceed the model's output limit, and servers reject such a cap.
pub const USUAL_MAX_TOKENS: u64 = 8192;

pub struct ModelResponse {
    pub said: ModelMessage,
    pub end: End,
    /// Input and output tokens.
    pub tokens: Option<Tokens>,
}

pub enum End {
    Whole,
    CutOff,
    Refused(String),
    /// Any other stop reason, as the API names it.
    Other(String),
}

pub struct Chat<'a> {
    with: &'a Llm,
    key: Option<&'a String>,
    client: Client,
    allowed: &'a Allowed,
    /// The input and output tokens that the server has reported so far.
    tokens: Tokens,
    /// Like `tokens`, plus an estimate for each response that had no count.
    estimated: Tokens,
    /// The size of the conversation as of the last response.
    counted_bytes: usize,
    counted_tokens: u64,
    is_partial: bool,
    length_key: &'static str,
}

/// Why the body of an answer cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error(transparent)]
    Json(serde_json::Error),
    /// The message of an error object.
    #[error("{0}")]
    ServerError(String),
    #[error("it has no `choices`")]
    NoChoices,
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Malformed> {
    let json: Json = serde_json::from_slice(body).map_err(Malformed::Json)?;
    // Some gateways send an error with the status 200.
    match error_message(&json).filter(|words| !json["error"].is_null() && !words.is_empty()) {
        Some(words) => Err(Malformed::ServerError(words.to_owned())),
        None => serde_json::from_value(json).map_err(Malformed::Json),
    }
}

impl<'a> Chat<'a> {
    pub fn new(with: &'a Llm, key: Option<&'a String>, client: Client, allowed: &'a Allowed) -> Self {
        Self {
            with,
            key,
            client,
            allowed,
            tokens: Tokens::default(),
            estimated: Tokens::default(),
            counted_bytes: 0,
            counted_tokens: 0,
            is_partial: false,
            length_key: openai::length_key(&with.model),
        }
    }

    fn length(&self, question: &Question) -> u64 {
        self.counted_tokens
            .saturating_add((question.bytes().saturating_sub(self.counted_bytes) / BYTES_PER_TOKEN) as u64)
    }

    fn cost(&self, tokens: Tokens) -> Option<f64> {
        self.with.model.price.map(|price| tokens.cost(price))
    }

    /// The most tokens that the answer may have, and the setting that limits it. An error names the setting that leaves
    /// no room for any answer.
    pub fn answer_limit(&self, question: &Question) -> Result<Option<(u64, &'static str)>, &'static str> {
        let input = self.estimated.input.saturating_add(self.length(question));
        let output = self.estimated.output;
        let by_tokens = self.allowed.tokens.map(|tokens| tokens.saturating_sub(input.saturating_add(output)));
        let by_cost =
            self.allowed.cost.zip(self.cost(Tokens { input, output }).zip(self.cost(Tokens { input: 0, output: 1 })));
        let by_cost = by_cost.filter(|(cost, (spent, each))| *each > 0.0 || *spent > cost.number());
        let by_cost = by_cost.map(|(cost, (spent, each))| ((cost.number() - spent) / each) as u64);
        let is_bounded = by_tokens.or(by_cost).is_some() || self.with.model.api == Api::Anthropic;
        let limits = [
            (self.with.max_tokens.or(is_bounded.then_some(USUAL_MAX_TOKENS)), "`max_tokens`"),
            (by_tokens, "`budget.tokens`"),
            (by_cost, "`budget.cost`"),
            ((!self.client.has_calls_left()).then_some(0), "`budget.calls`"),
        ];
        match limits.into_iter().filter_map(|(tokens, key)| Some((tokens?, key))).min() {
            Some((0, key)) => Err(key),
            room => Ok(room),
        }
    }

    /// Asks the model. An answer that is empty, cut off or refused is a failure.
    pub fn ask(&mut self, question: &mut Question) -> Result<ModelMessage, Failure> {
        let length = self.length(question);
        let no_room = |key| format!("{key} leaves no room for an answer to a prompt of about {length} tokens");
        let room = self.answer_limit(question).map_err(|key| Failure::permanent(no_room(key)))?;
        let ModelResponse { said, end, tokens } = loop {
            let failure = match self.send(question, room) {
                Ok(said) => break said,
                Err(failure) => failure,
            };
            let names = |words: &[&str]| {
                failure.retry == Retry::Useless && words.iter().any(|word| failure.cause.to_lowercase().contains(word))
            };
            if self.length_key == openai::OLDER_LENGTH_KEY && names(&[openai::LENGTH_KEY]) {
                self.length_key = openai::LENGTH_KEY;
            } else if question.schema.is_some() && names(&["response_format", "output_config", "schema", "grammar"]) {
                // Retry without structured output. The prompt has the schema too, and the repair rounds enforce it.
                question.schema = None;
            } else if !question.tools.is_empty()
                && !question.has_used_tools()
                && failure.cause.contains("support tools")
            {
                // Ollama gives this error for a model without tool support.
                question.tools.clear();
            } else if let Some(option) = self.with.model.options.keys().find(|option| names(&[option])) {
                let cause = format!("change or remove the option `{option}`, since {}", failure.cause);
                return Err(Failure { cause, ..failure });
            } else if !question.tools.is_empty() && !question.turns_reasoning_off && names(&[openai::REASONING_KEY]) {
                // OpenAI's newer models reason by default, and then take no tools in Chat Completions.
                question.turns_reasoning_off = true;
            } else {
                return Err(failure);
            }
            eprintln!("{}; asking in another way", failure.cause);
        };
        let bytes = said.message.to_string().len();
        let spent = tokens.unwrap_or(Tokens { input: length, output: (bytes / BYTES_PER_TOKEN) as u64 });
        self.estimated = self.estimated.plus(spent);
        self.counted_bytes = question.bytes() + bytes;
        self.counted_tokens = spent.total();
        match tokens {
            Some(reported) => {
                self.tokens = self.tokens.plus(reported);
                check_prompt_is_whole(question, reported.input)?;
            }
            None => self.is_partial = true,
        }
        match (end, without_reasoning(&said.text)) {
            (End::Whole, "") if said.uses.is_empty() => Err(Failure::transient("the model's answer is empty")),
            (End::Whole, text) => Ok(ModelMessage { text: text.to_owned(), ..said }),
            (End::CutOff, _) => Err(Failure::permanent(match room.filter(|(most, _)| spent.output >= *most) {
                Some((most, key)) => format!("the model's answer was cut off at {most} tokens; raise {key}"),
                None => {
                    "the model's answer was cut off at its limit of length; ask for less, or give it less".to_owned()
                }
            })),
            (End::Refused(words), _) => Err(Failure::permanent(format!("the model refused: {words}"))),
            (End::Other(word), _) => {
                Err(Failure::transient(format!("the model's answer is incomplete: it ended with `{word}`")))
            }
        }
    }

    fn send(&mut self, question: &Question, room: Option<(u64, &str)>) -> Result<ModelResponse, Failure> {
        let model = &self.with.model;
        let most = room.map(|(tokens, _)| tokens);
        let request = match model.api {
            Api::OpenAi | Api::Gemini => {
                openai::request(model, self.key, question, most.map(|most| (self.length_key, most)))
            }
            Api::Anthropic => anthropic::request(model, self.key, question, most),
        };
        let read = if model.api == Api::Anthropic { anthropic::parse_response } else { openai::parse_response };
        let request = HttpRequest { timeout: self.with.timeout, retries: self.with.retries, ..request };
        self.client.exchange(request, &|status| status == 200, |mut answer| {
            let mut body = Vec::new();
            let said = answer.copy(&mut body, MAX_ANSWER_BYTES, "the limit for a model").and_then(|_| {
                read(&body).map_err(|cause| match cause {
                    Malformed::ServerError(words) => {
                        Failure::permanent(format!("{} answered with an error: {words}", answer.origin))
                    }
                    _ => Failure::transient(format!("the answer of {} is malformed: {cause}", answer.origin)),
                })
            });
            self.is_partial |= said.is_err();
            said
        })
    }

    pub fn report(&self, findings: &mut Findings) {
        findings.is_usage_partial = self.is_partial || self.client.has_lost.get();
        findings.reckoned = self.estimated.total();
        findings.count("calls", Some(self.client.calls.get()));
        // If the server reported no counts at all, report none: a zero would look like the server's own figure.
        if self.tokens.total() > 0 || !findings.is_usage_partial {
            findings.count("input_tokens", Some(self.tokens.input));
            findings.count("output_tokens", Some(self.tokens.output));
            findings.count("cost", self.cost(self.tokens));
        }
    }
}

/// Ollama silently truncates a prompt that exceeds its context length. Only the token count reveals that.
fn check_prompt_is_whole(question: &Question, counted: u64) -> Result<(), Failure> {
    let least = question.least_tokens();
    if counted < LEAST_CONTEXT_TOKENS || counted >= least - least / 10 {
        return Ok(());
    }
    Err(Failure::permanent(format!(
        "the server read only {counted} tokens of a prompt of at least {least}, so it has cut the prompt to its context length; \
        raise that (for Ollama, `OLLAMA_CONTEXT_LENGTH`), or give it less"
    )))
}

/// Strips the `<think>` block that some servers leave in front of the answer.
fn without_reasoning(text: &str) -> &str {
    match text.trim_start().strip_prefix("<think>") {
        Some(rest) => rest.split_once("</think>").map_or("", |(_, answer)| answer.trim()),
        // A chat template may have opened the block in the prompt.
        None => text.split_once("\n</think>\n").map_or(text, |(_, answer)| answer).trim_start_matches('\n').trim_end(),
    }
}
