//! The pinned definition of each MCP tool.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::event::ToolSeen;

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Tools(BTreeMap<(String, String), Pin>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Pin {
    pub pinned: ToolSeen,
    /// A different definition that the server offered. The tool is not called until a person approves it.
    pub offered: Option<ToolSeen>,
}

impl Pin {
    /// The digests that the tool's definition may have. The first release hashed a definition as the server had ordered it.
    pub fn digests(&self) -> Vec<Digest> {
        let of_seen = |seen: &ToolSeen| {
            let sorted = serde_json::from_str(&seen.definition).map(ToolSeen::canonical);
            [seen.sha256].into_iter().chain(sorted.map(|definition| Digest::of_json(&definition)))
        };
        let mut digests: Vec<_> = self.offered.iter().chain([&self.pinned]).flat_map(of_seen).collect();
        digests.dedup();
        digests
    }
}

impl Tools {
    pub fn get(&self, server: &str, tool: &str) -> Option<&Pin> {
        self.0.get(&(server.to_owned(), tool.to_owned()))
    }

    pub fn of<'a>(&'a self, server: &'a str) -> impl Iterator<Item = &'a Pin> {
        self.0.values().filter(move |pin| pin.pinned.server == server)
    }

    pub(super) fn pin(&mut self, seen: &ToolSeen) {
        self.0.insert((seen.server.clone(), seen.tool.clone()), Pin { pinned: seen.clone(), offered: None });
    }

    pub(super) fn offer(&mut self, seen: &ToolSeen) {
        self.0.entry((seen.server.clone(), seen.tool.clone())).and_modify(|pin| pin.offered = Some(seen.clone()));
    }
}
