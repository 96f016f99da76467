//! Reads which intent a message asks for. No model is involved.

use mdos_ledger::IntentId;
use mdos_workspace::glob::composed;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::rpc::RpcError;

const MAX_ID_BYTES: usize = 256;
const HOW: &str = "send the data part {\"intent\": ID, \"params\": {…}}, or the text `ID name=value`; \
    the agent card lists the ids";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub message_id: String,
    #[serde(default)]
    pub context_id: String,
    #[serde(default)]
    pub task_id: String,
    parts: Vec<Part>,
    #[serde(default)]
    metadata: Json,
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    data: Option<Json>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedIntent {
    #[serde(alias = "skill", alias = "skillId")]
    intent: String,
    #[serde(default)]
    params: Json,
}

impl Message {
    pub fn check_ids(&self) -> Result<(), RpcError> {
        if self.message_id.trim().is_empty() {
            return Err(RpcError::invalid("`messageId` is empty"));
        } else if self.message_id.len().max(self.context_id.len()) > MAX_ID_BYTES {
            return Err(RpcError::invalid(format!(
                "`messageId` and `contextId` are at most {MAX_ID_BYTES} bytes long"
            )));
        }
        Ok(())
    }

    /// The intent and its parameters.
    pub fn call(&self) -> Result<(IntentId, Json), RpcError> {
        if self.parts.iter().any(|part| part.text.is_none() && part.data.is_none()) {
            return Err(RpcError::ContentTypeNotSupported);
        }
        let data: Vec<_> = self.parts.iter().filter_map(|part| part.data.as_ref()).collect();
        let text = self.parts.iter().filter_map(|part| part.text.as_deref()).collect::<Vec<_>>().join(" ");
        let in_metadata = ["intent", "skill", "skillId"].iter().find_map(|key| self.metadata[key].as_str());
        let named = match (&data[..], in_metadata) {
            ([], Some(intent)) if text.contains('=') => {
                from_words(&format!("_ {text}")).map(|named| NamedIntent { intent: intent.to_owned(), ..named })
            }
            ([] | [_], Some(intent)) => {
                let params = data.first().map_or(&self.metadata["params"], |params| params);
                Ok(NamedIntent { intent: intent.to_owned(), params: params.clone() })
            }
            ([data], None) => NamedIntent::deserialize(*data).map_err(|error| error.to_string()),
            ([], None) if text.trim_start().starts_with('{') => {
                serde_json::from_str(&text).map_err(|error| error.to_string())
            }
            ([], None) => from_words(&text),
            _ => Err("it has more than one data part".to_owned()),
        };
        let unclear = |cause: &str| RpcError::invalid(format!("the message cannot be understood ({cause}); {HOW}"));
        let NamedIntent { intent, mut params } = named.map_err(|cause| unclear(&cause))?;
        params.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(restore_integer);
        Ok((IntentId::new(composed(&intent)).map_err(unclear)?, params))
    }
}

fn from_words(text: &str) -> Result<NamedIntent, String> {
    let mut words = text.split_whitespace();
    let intent = words.next().ok_or("it is empty")?.to_owned();
    let mut params = Map::new();
    for word in words {
        let (name, value) = word.split_once('=').ok_or("a word after the first is not `name=value`")?;
        if value.starts_with(['"', '\'']) {
            return Err("quotes have no meaning in text".to_owned());
        } else if params.insert(name.to_owned(), value.into()).is_some() {
            return Err("a parameter is given twice".to_owned());
        }
    }
    Ok(NamedIntent { intent, params: params.into() })
}

/// Protocol Buffers has only floating-point numbers in `data`, so an SDK sends 3 as 3.0.
fn restore_integer(value: &mut Json) {
    const MAX_EXACT: f64 = (1u64 << 53) as f64;
    if let Some(number) =
        value.as_f64().filter(|number| value.is_f64() && number.fract() == 0.0 && number.abs() < MAX_EXACT)
    {
        *value = (number as i64).into();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn call(parts: Json, metadata: Json) -> Result<(String, Json), RpcError> {
        let message = Message::deserialize(json!({"messageId": "m", "parts": parts, "metadata": metadata})).unwrap();
        message.call().map(|(intent, params)| (intent.to_string(), params))
    }

    #[test]
    fn an_intent_is_named_by_data_by_text_or_by_metadata() {
        for (parts, metadata, params) in [
            (json!([{"data": {"intent": "x"}}]), json!({}), json!(null)),
            (json!([{"text": "Do it"}, {"data": {"skill": "x", "params": {"n": 3.0}}}]), json!({}), json!({"n": 3})),
            (json!([{"text": " x\nn=1.5 url=a=b "}]), json!(null), json!({"n": "1.5", "url": "a=b"})),
            (json!([{"text": r#"{"intent": "x", "params": {"n": 0.5}}"#}]), json!({}), json!({"n": 0.5})),
            (json!([{"text": "n=1"}]), json!({"skillId": "x"}), json!({"n": "1"})),
            (json!([{"data": {"n": 1}}]), json!({"skillId": "x"}), json!({"n": 1})),
        ] {
            assert_eq!(call(parts, metadata), Ok(("x".to_owned(), params)));
        }
    }

    #[test]
    fn a_message_that_could_be_misread_is_refused() {
        for parts in [
            json!([]),
            json!([{"text": "do not run x"}]),
            json!([{"text": "x n=1 n=2"}]),
            json!([{"text": "x n='1'"}]),
            json!([{"data": {"intent": "x", "n": 1}}]),
            json!([{"data": {"intent": "x"}}, {"data": {"intent": "y"}}]),
        ] {
            assert!(matches!(call(parts.clone(), json!({})), Err(RpcError::InvalidParams(_))), "{parts}");
        }
        assert_eq!(call(json!([{"text": "x"}, {"raw": "AA=="}]), json!({})), Err(RpcError::ContentTypeNotSupported));
    }
}
