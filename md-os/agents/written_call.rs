//! Recognises a tool call that a model has written into its answer as text, which small models often do.

use mdos_connectors::built_in::Tool;
use serde_json::Value as Json;

/// How many opening braces are tried, which bounds the work on a long answer.
const MAX_STARTS: usize = 64;

/// The name of the tool that `answer` tries to call.
pub fn tool_written_in(answer: &str, tools: &[Tool]) -> Option<String> {
    let is_offered = |name: &str| tools.iter().any(|tool| tool.name == name);
    let in_json = answer.match_indices('{').take(MAX_STARTS).find_map(|(start, _)| {
        let mut values = serde_json::Deserializer::from_str(&answer[start..]).into_iter::<Json>();
        let object = values.next()?.ok()?;
        let name = ["name", "tool", "function"].iter().find_map(|key| object[key].as_str())?;
        let has_arguments = ["arguments", "parameters", "args", "input"].iter().any(|key| object.get(key).is_some());
        // A model may also make up a tool. Then the call is all that it says.
        let is_whole = values.byte_offset() == answer.trim().len()
            && object["arguments"].is_object()
            && object.as_object().is_some_and(|members| members.len() == 2)
            && !tools.is_empty();
        (has_arguments && (is_offered(name) || is_whole)).then(|| name.to_owned())
    });
    let in_tags = |tool: &&Tool| {
        let name = &tool.name;
        [format!("<function={name}>"), format!("[TOOL_CALLS]{name}"), format!("<invoke name=\"{name}\"")]
            .iter()
            .any(|opening| answer.contains(opening))
    };
    in_json.or_else(|| tools.iter().find(in_tags).map(|tool| tool.name.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_told_from_an_answer_that_has_json() {
        let tools = [Tool { name: "backup".into(), description: String::new(), schema: Json::Null }];
        for (answer, tool) in [
            (r#"{"name": "backup", "arguments": {}}"#, Some("backup")),
            ("Sure!\n```json\n[{\"name\": \"backup\", \"parameters\": {\"n\": 1}}]\n```", Some("backup")),
            (r#"<tool_call>{"type": "function", "function": {"name": "backup", "arguments": "{}"}}"#, Some("backup")),
            ("<function=backup>\n</function>", Some("backup")),
            (r#" {"name": "made_up", "arguments": {}} "#, Some("made_up")),
            (r#"Call it so: {"name": "other", "arguments": {}}"#, None),
            (r#"{"name": "backup", "size": 3}"#, None),
            (r#"{"name": "Ann", "input": "keyboard"}"#, None),
            ("The backup {is} done.", None),
        ] {
            assert_eq!(tool_written_in(answer, &tools).as_deref(), tool, "{answer}");
        }
        assert_eq!(tool_written_in(r#"{"name": "x", "arguments": {}}"#, &[]), None);
    }
}
