//! The routes that the gateway forwards, and where each leads at the provider.

use mdos_workspace::built_in::Address;
use mdos_workspace::models::{Api, Model};

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    ChatCompletions,
    Responses,
    /// Has a model shorten a conversation of the Responses API.
    Compaction,
    Messages,
    /// Gemini's API names the model in the path.
    Generate {
        model: String,
        is_streamed: bool,
    },
}

impl Route {
    pub fn of(path: &str) -> Option<Self> {
        match path {
            "/v1/chat/completions" => Some(Self::ChatCompletions),
            "/v1/responses" => Some(Self::Responses),
            "/v1/responses/compact" => Some(Self::Compaction),
            "/v1/messages" => Some(Self::Messages),
            _ => {
                let called = path.strip_prefix("/v1beta/models/").or_else(|| path.strip_prefix("/v1/models/"))?;
                let (model, method) = called.rsplit_once(':')?;
                let is_streamed = method == "streamGenerateContent";
                (is_streamed || method == "generateContent")
                    .then(|| Self::Generate { model: model.into(), is_streamed })
            }
        }
    }

    pub fn api(&self) -> Api {
        match self {
            Self::ChatCompletions | Self::Responses | Self::Compaction => Api::OpenAi,
            Self::Messages => Api::Anthropic,
            Self::Generate { .. } => Api::Gemini,
        }
    }

    /// Nothing of the job's own path or query is copied, so it cannot lead anywhere else.
    pub fn address(&self, model: &Model, query: Option<&str>) -> Address {
        let mut address = model.address(&match self {
            Self::ChatCompletions => "/chat/completions".to_owned(),
            Self::Responses => "/responses".to_owned(),
            Self::Compaction => "/responses/compact".to_owned(),
            Self::Messages => "/messages".to_owned(),
            Self::Generate { is_streamed, .. } => {
                let method = if *is_streamed { "streamGenerateContent" } else { "generateContent" };
                format!("/models/{}:{method}", model.model.trim_start_matches("models/"))
            }
        });
        for known in ["alt=sse", "beta=true"] {
            if query.is_some_and(|query| query.split('&').any(|pair| pair == known)) {
                let separator = if address.target.contains('?') { '&' } else { '?' };
                address.target += &format!("{separator}{known}");
            }
        }
        address
    }
}
