//! Lets `jsonschema` check JSON as text. A tree of values can take twenty times the size of its text, so each container
//! is split into its parts only while a keyword looks at it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object};
use jsonschema_value::LazyInstance;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Number, Value};

/// A longer value is not quoted in an error, since that would build its tree.
const MAX_QUOTED_BYTES: usize = 64 << 10;

/// Stands in an error for such a value.
pub const UNQUOTED: &str = "\0unquoted";

pub struct AsText;

/// The text of one valid value, with no space around it.
#[derive(Clone)]
pub struct Text<'a> {
    text: &'a str,
    /// An object is split once, however many keywords look at it.
    members: OnceCell<Members<'a>>,
}

impl<'a> Text<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, members: OnceCell::new() }
    }

    pub fn parse(bytes: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice::<Discarded>(bytes)?;
        serde_json::from_slice::<&RawValue>(bytes).map(|value| Self::new(value.get()))
    }

    fn read<T: Deserialize<'a>>(&self, kind: JsonType) -> Option<T> {
        (self.json_type() == kind).then(|| serde_json::from_str(self.text).ok()).flatten()
    }
}

impl Json for AsText {
    type Node<'a> = Text<'a>;
    type PreparedKey = String;
    type StringBuffer = ();
    const SORTED_MEMBERS: bool = true;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>(_: &mut (), string: &str, look: impl FnOnce(Text<'_>) -> T) -> T {
        look(Text::new(&Value::from(string).to_string()))
    }
}

impl<'a> Node<'a, AsText> for Text<'a> {
    type Object = Members<'a>;
    type Array = Elements<'a>;
    type Number = Number;

    fn as_object(&self) -> Option<Members<'a>> {
        let inside = self.text.strip_prefix('{')?;
        Some(self.members.get_or_init(|| Members::split(inside)).clone())
    }

    fn as_array(&self) -> Option<Elements<'a>> {
        self.text.strip_prefix('[').map(Elements)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let inside = self.text.strip_prefix('"')?.strip_suffix('"')?;
        if inside.contains('\\') { self.read(JsonType::String).map(Cow::Owned) } else { Some(inside.into()) }
    }

    fn as_number(&self) -> Option<Number> {
        self.read(JsonType::Number)
    }

    fn as_boolean(&self) -> Option<bool> {
        self.read(JsonType::Boolean)
    }

    fn is_null(&self) -> bool {
        self.text == "null"
    }

    fn json_type(&self) -> JsonType {
        match self.text.as_bytes().first() {
            Some(b'{') => JsonType::Object,
            Some(b'[') => JsonType::Array,
            Some(b'"') => JsonType::String,
            Some(b't' | b'f') => JsonType::Boolean,
            Some(b'n') => JsonType::Null,
            _ => JsonType::Number,
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(serde_json::from_str(self.text).unwrap_or_default())
    }

    fn lazy_value(&self) -> LazyInstance<'a> {
        LazyInstance::Ready(if self.text.len() > MAX_QUOTED_BYTES {
            Cow::Owned(UNQUOTED.into())
        } else {
            self.to_value()
        })
    }

    /// No two values of a document begin at the same byte.
    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(self.text.as_ptr() as usize))
    }
}

/// The members of an object, sorted by name. As an iterator, it goes on from `next`.
#[derive(Clone)]
pub struct Members<'a> {
    all: Rc<Vec<(Cow<'a, str>, &'a str)>>,
    next: usize,
}

impl<'a> Members<'a> {
    /// Of members with the same name the last counts, as in a tree.
    fn split(inside: &'a str) -> Self {
        let mut parts = Elements(inside);
        let mut all: Vec<_> = std::iter::from_fn(|| Some((parts.next()?.as_string()?, parts.next()?.text))).collect();
        all.sort_unstable_by(|one, other| (&one.0, other.1.as_ptr()).cmp(&(&other.0, one.1.as_ptr())));
        all.dedup_by(|one, other| one.0 == other.0);
        Self { all: Rc::new(all), next: 0 }
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Text<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (name, value) = self.all.get(self.next)?;
        self.next += 1;
        Some((name.clone(), Text::new(value)))
    }
}

impl<'a> Object<'a, AsText> for Members<'a> {
    type Node = Text<'a>;
    type MemberName = Cow<'a, str>;
    type MembersIter = Self;

    fn len(&self) -> usize {
        self.all.len()
    }

    fn get(&self, name: &String) -> Option<Text<'a>> {
        let index = self.all.binary_search_by(|(other, _)| (**other).cmp(name)).ok()?;
        Some(Text::new(self.all[index].1))
    }

    fn members(&self) -> Self {
        self.clone()
    }
}

/// What is left of a container's text, after its opening or after an element. An object's names count as elements.
#[derive(Clone)]
pub struct Elements<'a>(&'a str);

impl<'a> Iterator for Elements<'a> {
    type Item = Text<'a>;

    fn next(&mut self) -> Option<Text<'a>> {
        let rest = self.0.trim_ascii_start().trim_start_matches([',', ':']).trim_ascii_start();
        let element = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?.get();
        self.0 = &rest[element.len()..];
        Some(Text::new(element))
    }
}

impl<'a> Array<'a, AsText> for Elements<'a> {
    type Node = Text<'a>;
    type ElementsIter = Self;

    fn len(&self) -> usize {
        self.clone().count()
    }

    fn elements(&self) -> Self {
        self.clone()
    }
}

/// Reads a value in full and keeps nothing. Unlike `IgnoredAny`, it refuses what a tree would: deep nesting, a number
/// out of range and a broken escape.
struct Discarded;

impl<'de> Deserialize<'de> for Discarded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for Discarded {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self, A::Error> {
        while elements.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        while members.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::schema::Schema;

    fn any_json() -> impl Strategy<Value = Value> {
        let leaves = vec![json!(null), json!(true), json!(0), json!(-1.5), json!(2.0), json!(""), json!("a\",]é\n")];
        prop::sample::select(leaves).prop_recursive(3, 20, 4, |inner| {
            let array = prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from);
            prop_oneof![array, prop::collection::btree_map("[ab\"]", inner, 0..3).prop_map(|members| json!(members))]
        })
    }

    #[test]
    fn a_text_is_judged_as_its_tree_is() {
        let schemas = [
            json!({"type": "array", "items": {"type": ["integer", "array", "object"], "$ref": "#/$defs/a"}, "$defs": {"a": {"maxItems": 1}}}),
            json!({"required": ["a"], "properties": {"a": {"$ref": "#"}}, "additionalProperties": {"minLength": 2}}),
            json!({"uniqueItems": true, "contains": {"const": 2}, "propertyNames": {"pattern": "[ab]"}}),
            json!({"anyOf": [{"enum": [null, [], {}]}, {"prefixItems": [{"minimum": 0}], "unevaluatedItems": false}]}),
        ];
        let checkers =
            schemas.map(|schema| (jsonschema::validator_for(&schema).unwrap(), Schema::new(schema).compile().unwrap()));
        let config =
            ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() };
        proptest!(config, |(value in any_json())| {
            for (of_tree, of_text) in &checkers {
                for text in [format!("{value}"), format!(" {value:#}\r\n")] {
                    prop_assert_eq!(of_text.check_json(text.as_bytes()).is_ok(), of_tree.is_valid(&value));
                }
            }
        });
    }

    #[test]
    fn the_last_of_two_members_with_one_name_counts() {
        let schema = Schema::new(json!({"properties": {"a": {"const": 2}}, "maxProperties": 1})).compile().unwrap();
        assert!(
            schema.check_json(br#"{"a": 1, "\u0061": 2}"#).is_ok()
                && schema.check_json(br#"{"a": 2, "a": 1}"#).is_err()
        );
    }

    #[test]
    fn what_no_tree_could_hold_is_refused() {
        for text in ["[1,]", "1 2", "1e999", r#""\ud800""#, &("[".repeat(200) + &"]".repeat(200))] {
            assert!(Text::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
