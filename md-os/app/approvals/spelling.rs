//! Renders the keys of a stored, canonical contract as they are written in an intent, omitting nothing.

use serde_json::{Value, json};

pub fn as_written(key: &str, value: &Value) -> String {
    let mut value = value.clone();
    match key {
        "needs_approval" => return "approval: required".to_owned(),
        "approves_result" => return "approval: result".to_owned(),
        "trust_exit_code" => return "verify: exit-code".to_owned(),
        "record_changes" => return "record: changes".to_owned(),
        "overdue" | "settle" => value = length(&value),
        "inputs" | "each" | "edits" => value = files(&value),
        "budget" => {
            let time = value.as_object_mut().and_then(|budget| budget.remove("time_ms")?.as_u64());
            time.into_iter().for_each(|ms| value["time"] = exactly(ms));
        }
        _ => {}
    }
    format!("{key}: {}", flow(&value))
}

fn exactly(ms: u64) -> Value {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];
    let (unit, size) = units.into_iter().find(|(_, size)| ms.is_multiple_of(*size)).unwrap_or(("ms", 1));
    format!("{}{unit}", ms / size).into()
}

fn length(duration: &Value) -> Value {
    let parts = duration["secs"].as_u64().zip(duration["nanos"].as_u64());
    parts.map_or(duration.clone(), |(secs, nanos)| exactly(secs.saturating_mul(1000).saturating_add(nanos / 1_000_000)))
}

fn files(inputs: &Value) -> Value {
    let list = |name: &str| inputs[name].as_array().cloned().unwrap_or_default().into_iter();
    let excluded = list("exclude").map(|glob| format!("!{}", glob.as_str().unwrap_or_default()).into());
    let edges = list("edges").map(|edge| {
        let given =
            [("from", edge["from"].clone()), ("path", edge["path"].clone()), ("max_age", length(&edge["max_age"]))];
        given.into_iter().filter(|(_, value)| !value.is_null()).collect()
    });
    list("include").chain(excluded).chain(edges).collect()
}

/// As YAML on one line.
fn flow(value: &Value) -> String {
    let pair = |(key, value): (&String, &Value)| match key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true => format!("{key}: {}", flow(value)),
        false => format!("{}: {}", json!(key), flow(value)),
    };
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(members) => format!("{{{}}}", members.iter().map(pair).collect::<Vec<_>>().join(", ")),
        _ => value.to_string(),
    }
}
