//! `mdos serve` and `a2a`

use anyhow::Result;

use super::args;
use crate::front::exit::Exit;
use crate::front::{a2a, web};
use crate::root::Root;

pub fn a2a(root: &Root, args::A2a { agent, listen, host, keep_token }: args::A2a, json: bool) -> Result<Exit> {
    a2a::serve(root, a2a::Options { agent, listen, hosts: host, keep_token, json })
}

pub fn serve(
    root: &Root,
    args::Serve { listen, hooks, host, keep_token, key }: args::Serve,
    json: bool,
) -> Result<Exit> {
    web::serve(root, web::Options { listen, hooks, hosts: host, keep_token, key, json })
}
