//! Reads what people write (settings, intents, checkboxes, policies and manifests) into types, or says exactly what is
//! wrong.

pub mod agenda;
pub mod agents;
pub mod append;
pub mod budget;
pub mod built_in;
pub mod calendar;
pub mod copies;
pub mod crontab;
pub mod dates;
mod diagnostic;
pub mod document;
mod encoding;
mod fields;
pub mod foreign;
pub mod formats;
pub mod glob;
mod graph;
pub mod intent;
pub mod keys;
pub mod labelled;
pub mod layout;
pub mod links;
pub mod listing;
pub mod manifest;
pub mod memory;
pub mod models;
mod note;
pub mod notify;
pub mod pack;
pub mod policy;
pub mod scan;
pub mod schedule;
pub mod schema;
pub mod secrets;
pub mod server;
pub mod settings;
mod shell;
mod source;
pub mod switch;
pub mod walk;
pub mod workers;
mod yaml;

pub use diagnostic::{Diagnostic, ValueError, nearest};
pub use fields::{duration, word};
