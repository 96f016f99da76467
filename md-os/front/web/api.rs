//! The API routes that take a query.

use anyhow::Result;
use mdos_ledger::runs::{Filter, Page};
use serde::Serialize;

use super::http::Query;
use crate::app::agenda::Criteria;
use crate::app::{self, history};
use crate::front::json::agenda_json;
use crate::root::{Root, usage};

const DEFAULT_RUNS: u64 = 100;
const MAX_RUNS: u64 = 1000;

pub fn agenda(root: &Root, query: &Query) -> Result<impl Serialize + use<>> {
    let one = |name| Vec::from_iter(query.get(name).map(str::to_owned));
    let all = query.get("all").is_some_and(|all| !matches!(all, "false" | "0"));
    let criteria = Criteria { all, project: one("project"), path: one("path"), tag: one("tag") };
    Ok(agenda_json(&app::agenda::agenda(root, &criteria, None)?))
}

pub fn runs(root: &Root, query: &Query) -> Result<Page> {
    let limit = query.number("limit")?.unwrap_or(DEFAULT_RUNS);
    if !(1..=MAX_RUNS).contains(&limit) {
        return Err(usage(format!("`limit` is from 1 to {MAX_RUNS}"), "ask for the rest with `before`"));
    }
    history::runs(
        root,
        query.get("intent"),
        &Filter { before: query.number("before")?, ..Filter::default() },
        limit as usize,
    )
}
