//! The arguments of `serve` and `a2a`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use mdos_ledger::AgentName;

#[derive(Args)]
pub struct Serve {
    /// Where to listen: an address with a port, or only a port. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", value_parser = address, default_value = "127.0.0.1:7437")]
    pub listen: SocketAddr,
    /// Serve webhooks, and nothing else, at this second address [default: at the --listen address]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub hooks: Option<SocketAddr>,
    /// Also answer to this host name, as behind a proxy; may be repeated
    #[arg(long, value_name = "NAME", value_parser = host)]
    pub host: Vec<String>,
    /// Use the same access token at each start. It is kept in .mdos/token, and is not printed
    #[arg(long)]
    pub keep_token: bool,
    /// Sign decisions with this SSH key. If the policy has `approvers`, the page cannot decide without it
    #[arg(long, value_name = "PATH")]
    pub key: Option<PathBuf>,
}

#[derive(Args)]
pub struct A2a {
    /// The agent's name. It may do what the policy allows to `agent:NAME`
    #[arg(long, value_name = "NAME", value_parser = super::agents::name)]
    pub agent: AgentName,
    /// Where to listen: an address with a port, or only a port. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", value_parser = address, default_value = "127.0.0.1:7438")]
    pub listen: SocketAddr,
    /// Also answer to this host name, as behind a proxy; may be repeated
    #[arg(long, value_name = "NAME", value_parser = host)]
    pub host: Vec<String>,
    /// Use the same access token at each start. It is kept in .mdos/, and is not printed
    #[arg(long)]
    pub keep_token: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    address.map_err(|_| "write a port such as 7437, or an address such as 127.0.0.1:7437 or [::1]:7437")
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    is_name.then(|| text.to_ascii_lowercase()).ok_or("write only the name, such as mdos.example.org")
}
