//! Drives the real binary in scratch roots.

mod commands;
mod connectors;
mod crashes;
mod docs;
mod harness;
mod init;
mod intents;
mod ledger;
mod policy;
mod properties;
mod publishing;
mod reports;
mod sandbox;
mod verification;
