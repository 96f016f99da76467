//! `needs`: the access that a job requests outside its stage, as written in the intent.

use mdos_ledger::Endpoint;
use mdos_ledger::event::{Access, Effect};
use serde::Serialize;

use crate::diagnostic::Fault;
use crate::fields::{Fields, Keys};
use crate::yaml::Node;

pub(crate) const KEYS: Keys = Keys {
    known: &["read", "write", "network", "models", "sockets", "processes", "secrets", "memory", "home", "unconfined"],
};
/// The proxy holds up to eight sockets for each host.
const MAX_HOSTS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Needs {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub network: Vec<Endpoint>,
    /// The entries of `models` that the job calls through the gateway.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub processes: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<Access>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub home: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unconfined: bool,
}

impl Needs {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_online(&self) -> bool {
        self.unconfined || !self.network.is_empty()
    }

    pub fn has_open_network(&self) -> bool {
        self.unconfined || self.network.iter().any(Endpoint::is_anywhere)
    }

    /// Whether the job can change something outside its stage.
    pub fn acts(&self) -> bool {
        self.is_online() || !self.write.is_empty() || !self.sockets.is_empty()
    }

    pub fn effect(&self) -> Effect {
        match (self.acts(), self.read.is_empty() && self.models.is_empty() && !self.processes) {
            (true, _) => Effect::Write,
            (false, false) => Effect::Read,
            (false, true) => Effect::None,
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.read.extend_from_slice(&other.read);
        self.write.extend_from_slice(&other.write);
        self.network.extend_from_slice(&other.network);
        self.models.extend_from_slice(&other.models);
        self.sockets.extend_from_slice(&other.sockets);
        self.processes |= other.processes;
        self.secrets.extend_from_slice(&other.secrets);
        self.memory.extend_from_slice(&other.memory);
        self.home |= other.home;
        self.unconfined |= other.unconfined;
    }

    pub(crate) fn read(node: &Node) -> Result<Self, Fault> {
        let fields = Fields::of(node, &KEYS)?;
        let hosts = |node: &Node| match node.each(host)? {
            hosts if hosts.len() > MAX_HOSTS => {
                Err(node.fault(format!("there are more than {MAX_HOSTS} hosts"), "ask for \"*\""))
            }
            hosts => Ok(hosts),
        };
        let paths = |name| fields.read(name, |node| node.each(plain_path)).map(Option::unwrap_or_default);
        let owned = |name: &Node| name.text().map(str::to_owned);
        let names = |name| fields.read(name, |node| node.each(owned)).map(Option::unwrap_or_default);
        let flag = |name| fields.read(name, Node::boolean).map(Option::unwrap_or_default);
        Ok(Self {
            read: paths("read")?,
            write: paths("write")?,
            network: fields.read("network", hosts)?.unwrap_or_default(),
            sockets: paths("sockets")?,
            processes: flag("processes")?,
            models: names("models")?,
            secrets: names("secrets")?,
            memory: fields.read("memory", memory)?.unwrap_or_default(),
            home: flag("home")?,
            unconfined: flag("unconfined")?,
        })
    }
}

fn host(node: &Node) -> Result<Endpoint, Fault> {
    let endpoint =
        if node.boolean().is_ok() { Err("`network` is a list of hosts") } else { Endpoint::new(node.text()?) };
    endpoint.map_err(|cause| node.fault(cause, "write `example.org`, `example.org:443`, or \"*\" for the open network"))
}

fn memory(node: &Node) -> Result<Vec<Access>, Fault> {
    match node.boolean() {
        Ok(is_on) => Ok(if is_on { vec![Access::Read, Access::Write] } else { Vec::new() }),
        Err(_) => node.each(|access| access.word(Access::WORDS)),
    }
}

fn plain_path(node: &Node) -> Result<String, Fault> {
    match node.text()? {
        text if text.contains('*') => {
            Err(node.fault("`needs` takes plain paths", "name the folder, which grants all that is in it"))
        }
        text if text.starts_with('$') && !text.starts_with("${") => {
            Err(node.fault("variables are not filled in here", "write `~` for your home"))
        }
        text => Ok(text.to_owned()),
    }
}
