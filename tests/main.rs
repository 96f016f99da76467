//! Drives the real binary in scratch roots.

mod alerts;
mod appending;
mod commands;
mod connectors;
mod crashes;
mod crontab;
mod docs;
mod examples;
mod harness;
mod init;
mod intents;
mod items;
mod ledger;
mod pipelines;
mod policy;
mod properties;
mod publishing;
mod queue;
mod reports;
mod sandbox;
mod schedules;
mod verification;
