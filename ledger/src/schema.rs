//! The JSON Schema of a line of the journal, from the types that read it.

pub use schemars;
use serde_json::{Value, json};

use crate::event::{Amount, Event};
use crate::line::VERSION;
use crate::{
    AgentName, BranchName, ChannelId, CommitId, Digest, Endpoint, IntentId, MemoId, OperationId, PoolName, SessionId,
    Ticket, WorkPath, WorkerName,
};

/// Implements `JsonSchema` for a type whose JSON form differs from its Rust form.
#[macro_export]
macro_rules! described {
    ($name:ident, $schema:tt) => {
        impl $crate::schema::schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut $crate::schema::schemars::SchemaGenerator) -> $crate::schema::schemars::Schema {
                $crate::schema::schemars::json_schema!($schema)
            }
        }
    };
}

const TOKEN: &str = "^[A-Za-z0-9-]{1,64}$";

/// These stand in for the types of `jiff` 1, which `schemars` does not know.
pub struct Time;
pub struct Day;

described!(Time, {"type": "string", "format": "date-time"});
described!(Day, {"type": "string", "format": "date"});
described!(Digest, {"description": "SHA-256", "type": "string", "pattern": "^[0-9a-f]{64}$"});
described!(OperationId, {"type": "string", "pattern": TOKEN});
described!(SessionId, {"type": "string", "pattern": TOKEN});
described!(MemoId, {"type": "string", "pattern": TOKEN});
described!(Ticket, {"type": "string", "pattern": TOKEN});
described!(PoolName, {"type": "string", "minLength": 1});
described!(WorkerName, {"type": "string", "minLength": 1});
described!(ChannelId, {"type": "string", "minLength": 1});
described!(IntentId, {"type": "string", "minLength": 1});
described!(BranchName, {"type": "string", "minLength": 1});
described!(CommitId, {"description": "The id of a Git commit", "type": "string"});
described!(AgentName, {"type": "string", "minLength": 1});
described!(WorkPath, {"description": "A path below the workspace", "type": "string", "minLength": 1});
described!(Endpoint, {"description": "`host`, `host:port` or `*`", "type": "string"});
described!(Amount, {"type": "number", "minimum": 0});

/// The schema of a line. It allows unknown members and event types, since a later version may add them.
pub fn of_line() -> Value {
    let mut generator = schemars::SchemaGenerator::default();
    let case = |(event_type, payload)| {
        let is_it = json!({"properties": {"event_type": {"const": event_type}}});
        json!({"if": is_it, "then": {"properties": {"payload": payload}}})
    };
    let cases: Vec<_> = Event::payload_schemas(&mut generator).into_iter().map(case).collect();
    let members = json!({
        "v": {"const": VERSION},
        "seq": {"type": "integer", "minimum": 1},
        "timestamp": generator.subschema_for::<Time>(),
        "event_type": {"type": "string", "examples": Event::TYPES},
        "source": {"type": "string"},
        "session_id": generator.subschema_for::<SessionId>(),
        "trace_id": generator.subschema_for::<OperationId>(),
        "payload": {"type": "object"},
        "prev": generator.subschema_for::<Digest>(),
        "hash": generator.subschema_for::<Digest>(),
    });
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "One line of an mdos ledger",
        "type": "object",
        "required": members.as_object().into_iter().flat_map(|members| members.keys()).collect::<Vec<_>>(),
        "properties": members,
        "allOf": cases,
        "$defs": generator.definitions(),
    })
}
