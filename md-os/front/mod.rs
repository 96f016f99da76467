//! The front ends. Each parses a request, calls `app/`, and renders what that returns.

mod a2a;
pub mod cli;
mod describe;
mod exit;
mod http;
mod json;
mod lsp;
mod mcp;
mod period;
pub mod term;
mod watch;
mod web;
