//! Converts the result of a tool into the job's output.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mdos_workspace::schema::Compiled;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::built_in::task::{with_newline, write};
use crate::built_in::{Ended, Wanted};
use crate::failure::{Failure, SideEffect};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    content: Option<Vec<Block>>,
    structured_content: Option<Json>,
    is_error: Option<bool>,
}

#[derive(Deserialize, Serialize)]
struct Block {
    #[serde(rename = "type")]
    kind: String,
    #[serde(flatten)]
    rest: Map<String, Json>,
}

impl Outcome {
    /// Checks a structured result against the tool's `outputSchema`.
    pub(super) fn check_schema(&self, tool: &str, schema: Option<&Json>) -> Result<(), Failure> {
        let result = self.structured_content.as_ref().filter(|_| self.is_error != Some(true));
        let misfit = result.zip(schema).and_then(|(result, schema)| Compiled::foreign(schema)?.check(result).err());
        misfit.map_or(Ok(()), |cause| {
            Err(Failure::permanent(format!("the result of `{tool}` breaks its own `outputSchema`: {cause}"))
                .with(SideEffect::Partial))
        })
    }
}

impl Block {
    /// The block's string member `own`, or else the member `embedded` of its embedded resource.
    fn member(&self, own: &str, embedded: &str) -> Option<&str> {
        self.rest.get(own).or_else(|| self.rest.get("resource")?.get(embedded))?.as_str()
    }
}

pub(super) fn deliver(tool: &str, outcome: Outcome, output: Option<&Wanted>) -> Ended {
    let Outcome { content, structured_content, is_error } = outcome;
    if content.is_none() && structured_content.is_none() && is_error != Some(true) {
        return Err(Failure::lost(format!("the answer to `{tool}` is malformed: it has no content")));
    }
    let blocks = content.unwrap_or_default();
    let texts: Vec<_> =
        blocks.iter().filter_map(|block| block.member("text", "text").or(block.member("uri", ""))).collect();
    let text = texts.join("\n");
    // From here on the tool has run.
    let spoilt = |cause: String| Failure::permanent(cause).with(SideEffect::Partial);
    if is_error == Some(true) {
        return Err(spoilt(format!("`{tool}` says that it failed: {text}")));
    }
    let Some(output) = output else { return Ok(Some(text).filter(|text| !text.is_empty())) };
    let binary: Vec<_> = blocks.iter().filter_map(|block| block.member("data", "blob")).collect();
    let is_json = serde_json::from_str::<Json>(&text).is_ok();
    let bytes = match (&*output.ending(), structured_content, &binary[..]) {
        ("json", Some(structured), _) => format!("{structured:#}\n").into_bytes(),
        ("json", None, _) if !is_json => format!("{:#}\n", serde_json::json!({"content": blocks})).into_bytes(),
        (_, Some(structured), []) if texts.is_empty() => format!("{structured:#}\n").into_bytes(),
        (_, _, []) | ("json" | "md" | "txt", ..) if texts.is_empty() => {
            return Err(spoilt(format!("`{tool}` gave no text")));
        }
        (_, _, []) | ("json" | "md" | "txt", ..) => with_newline(text).into_bytes(),
        (_, _, [only]) => STANDARD.decode(only).map_err(|_| spoilt(format!("the data from `{tool}` is not base64")))?,
        _ => return Err(spoilt(format!("`{tool}` gave several files; an output that ends in `.json` holds them all"))),
    };
    write(&output.path, bytes).map_err(|error| spoilt(error.to_string()))?;
    Ok(None)
}
