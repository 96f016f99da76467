//! `mdos serve`

use anyhow::Result;

use super::args;
use crate::front::exit::Exit;
use crate::front::web;
use crate::root::Root;

pub fn serve(
    root: &Root,
    args::Serve { listen, hooks, host, keep_token, key }: args::Serve,
    json: bool,
) -> Result<Exit> {
    web::serve(root, web::Options { listen, hooks, hosts: host, keep_token, key, json })
}
