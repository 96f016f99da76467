//! JSON Schemas of the files that people write, for editors. mdos's own readers accept more spellings, and check more
//! rules.

use std::collections::BTreeSet;

use serde_json::{Map, Value as Json, json};

use crate::built_in::Definition;
use crate::fields::EDITOR_KEYS;
use crate::yaml;

const DEFINITIONS: &str = include_str!("formats.yaml");

/// `name` is that of a definition in `formats.yaml`.
pub fn schema(name: &str, built_ins: &[Definition]) -> Json {
    let all = yaml::parse(DEFINITIONS, 0..DEFINITIONS.len()).map(|node| node.to_json()).unwrap_or_default();
    let mut schema = all[name].clone();
    if name != "settings" {
        schema["patternProperties"] =
            json!({format!("^(x-.*|{})$", EDITOR_KEYS.join("|").replace(' ', "[ _-]?")): true});
    }
    if name == "intent" {
        schema["allOf"] = built_ins.iter().map(settings_of).collect();
    }
    let mut used = BTreeSet::new();
    references(&schema, &all, &mut used);
    schema["$defs"] = used.into_iter().map(|name| (name.clone(), all[name].clone())).collect();
    allow_blanks(&mut schema);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema
}

/// Property editors leave keys and items without a value behind, and those count as absent.
fn allow_blanks(schema: &mut Json) {
    let is_closed = schema["additionalProperties"] == false;
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    let or_null = |inner: &mut Json| {
        let description = inner.as_object_mut().and_then(|inner| inner.remove("description"));
        *inner = json!({"anyOf": [inner, {"type": "null"}]});
        description.into_iter().for_each(|text| inner["description"] = text);
    };
    match schema {
        Json::Array(items) => items.iter_mut().for_each(allow_blanks),
        Json::Object(members) => {
            members.values_mut().for_each(allow_blanks);
            let keys = members.get_mut("properties").filter(|_| is_closed).and_then(Json::as_object_mut);
            keys.into_iter()
                .flatten()
                .filter(|(key, _)| !required.contains(&json!(key)))
                .for_each(|(_, key)| or_null(key));
            members.get_mut("items").into_iter().for_each(or_null);
        }
        _ => {}
    }
}

fn settings_of(connector: &Definition) -> Json {
    let keys: Json = connector.settings.iter().map(|(key, meaning)| (*key, json!({"description": meaning}))).collect();
    json!({
        "if": {"properties": {"connector": {"const": connector.name}}, "required": ["connector"]},
        "then": {"properties": {"with": {"properties": keys, "additionalProperties": false}}},
    })
}

fn references(schema: &Json, all: &Json, used: &mut BTreeSet<String>) {
    let named = schema["$ref"].as_str().and_then(|place| place.strip_prefix("#/$defs/"));
    if let Some(name) = named.filter(|name| used.insert((*name).to_owned())) {
        references(&all[name], all, used);
    }
    let members = schema.as_object().into_iter().flat_map(Map::values);
    members.chain(schema.as_array().into_iter().flatten()).for_each(|inner| references(inner, all, used));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{agents, budget, intent, manifest, models, notify, policy, server, settings, workers};

    #[test]
    fn each_schema_has_the_keys_that_its_reader_has() {
        let of_manifests = [manifest::KEYS.known, server::KEYS.known].concat();
        for (name, place, known) in [
            ("intent", "", intent::KEYS.known),
            ("intent", "/$defs/needs", intent::OF_NEEDS.known),
            ("intent", "/$defs/parameter", intent::OF_PARAMETER.known),
            ("intent", "/$defs/budget", budget::OF_BUDGET.known),
            ("policy", "", policy::KEYS.known),
            ("policy", "/$defs/daily", budget::OF_DAY.known),
            ("connector", "", &of_manifests),
            ("agent", "", agents::KEYS.known),
            ("settings", "", settings::KEYS.known),
            ("settings", "/$defs/nats", workers::OF_NATS.known),
            ("settings", "/$defs/worker", workers::OF_WORKER.known),
            ("settings", "/$defs/model", models::KEYS.known),
            ("settings", "/$defs/channel", notify::KEYS.known),
        ] {
            let schema = schema(name, &[]);
            let keys = schema.pointer(place).unwrap()["properties"].as_object().unwrap().keys().map(String::as_str);
            assert_eq!(BTreeSet::from_iter(keys), BTreeSet::from_iter(known.iter().copied()), "{name}{place}");
        }
    }
}
