//! The parts of a prompt, other than the intent's prose, that every model gets.

use mdos_workspace::document;
use mdos_workspace::labelled::Part;

use super::task::{Work, read};
use crate::failure::Failure;

const MAX_PERSONA_BYTES: u64 = 1 << 20;

/// The parameters and other values of the operation.
pub(super) fn values(work: &Work) -> Vec<Part> {
    let params = work.task.params.iter().map(|(name, value)| Part::new("parameter", name, value));
    let values = work.values().map(|(name, text)| Part::new("value", name, text));
    params.chain(values).chain(work.event().map(|text| Part::new("value", "event", text))).collect()
}

/// The system prompt: the text of each persona without its front matter, and then `more`.
pub(super) fn system_prompt(work: &Work, more: Option<String>) -> Result<Option<String>, Failure> {
    let mut texts = Vec::new();
    for path in &work.task.personas {
        let text = document::text(&read(path, MAX_PERSONA_BYTES)?)
            .ok_or_else(|| Failure::permanent(format!("`{path}` is not text")))?;
        texts.push(document::parse(path.as_str(), &text).map_err(Failure::permanent)?.1.trim().to_owned());
    }
    texts.extend(more);
    texts.retain(|text| !text.is_empty());
    Ok((!texts.is_empty()).then(|| texts.join("\n\n")))
}
