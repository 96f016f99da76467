//! Looks up keys, their meanings and their fixed values in the schemas that `mdos print schema` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use mdos_connectors::built_in;
use mdos_workspace::formats;
use serde_json::Value as Json;

use super::Kind;

static SCHEMAS: LazyLock<BTreeMap<Kind, Json>> = LazyLock::new(|| {
    let names = [
        (Kind::Settings, "settings"),
        (Kind::Policy, "policy"),
        (Kind::Manifest, "connector"),
        (Kind::Intent, "intent"),
        (Kind::Agent, "agent"),
    ];
    names.map(|(kind, name)| (kind, formats::schema(name, built_in::ALL))).into()
});

/// Every schema that the value below some keys may fit.
pub struct Shapes<'a> {
    whole: &'a Json,
    all: Vec<&'a Json>,
}

impl<'a> Shapes<'a> {
    pub(super) fn of_file(kind: Kind) -> Self {
        Self::of(SCHEMAS.get(&kind).unwrap_or(&Json::Null))
    }

    /// `None` for a connector that is not built in.
    pub fn of_built_in_with(connector: &str) -> Option<Self> {
        let mut cases = SCHEMAS.get(&Kind::Intent)?["allOf"].as_array()?.iter();
        let case = cases.find(|case| case["if"]["properties"]["connector"]["const"] == connector)?;
        Some(Self::of(&case["then"]["properties"]["with"]))
    }

    pub fn of(whole: &'a Json) -> Self {
        Self::expanded(whole, vec![whole])
    }

    /// Follows references and choices. A list takes what its items do.
    fn expanded(whole: &'a Json, mut all: Vec<&'a Json>) -> Self {
        let mut next = 0;
        while let Some(&schema) = all.get(next) {
            let referred = schema["$ref"].as_str().and_then(|place| whole.pointer(place.strip_prefix('#')?));
            let choices = ["anyOf", "oneOf"].into_iter().flat_map(|key| schema[key].as_array()).flatten();
            for inner in referred.into_iter().chain(choices).chain(schema.get("items")) {
                // A connector's own schema may refer to itself.
                if !all.iter().any(|known| std::ptr::eq(*known, inner)) {
                    all.push(inner);
                }
            }
            next += 1;
        }
        Self { whole, all }
    }

    pub fn below(self, keys: &[String]) -> Self {
        keys.iter().fold(self, |shapes, key| shapes.at(key))
    }

    fn at(&self, key: &str) -> Self {
        let inner = |schema: &&'a Json| schema["properties"].get(key).or(schema.get("additionalProperties"));
        Self::expanded(self.whole, self.all.iter().filter_map(inner).collect())
    }

    pub fn meaning(&self) -> Option<&'a str> {
        self.all.iter().find_map(|schema| schema["description"].as_str())
    }

    /// Each with its meaning.
    pub fn keys(&self) -> BTreeMap<&'a str, &'a str> {
        let listed = || self.all.iter().flat_map(|schema| schema["properties"].as_object()).flatten();
        let is_ruled_out = |schema: &Json| *schema == false || schema["anyOf"][0] == false;
        let keys = listed().filter(|(key, _)| !listed().any(|(other, schema)| other == *key && is_ruled_out(schema)));
        keys.map(|(key, _)| (key.as_str(), self.at(key).meaning().unwrap_or_default())).collect()
    }

    /// The fixed words, and examples.
    pub fn values(&self) -> BTreeSet<String> {
        let mut values = BTreeSet::new();
        for schema in &self.all {
            let listed = ["enum", "examples"].into_iter().flat_map(|key| schema[key].as_array()).flatten();
            values.extend(
                listed.chain(schema.get("const")).map(|value| value.as_str().map_or(value.to_string(), str::to_owned)),
            );
            values.extend(["true", "false"].map(str::to_owned).into_iter().filter(|_| schema["type"] == "boolean"));
        }
        // These are only other spellings.
        if values.contains("true") {
            values.retain(|value| !["yes", "no", "on", "off"].contains(&value.as_str()));
        }
        values
    }
}
