//! `mdos mcp`: an MCP server on stdio, with the handshake up to 2025-11-25 or without it, as from 2026-07-28.

mod catalogue;
mod run;
mod stdio;
mod tools;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use anyhow::Result;
use mdos_connectors::built_in::{STATELESS, WITH_HANDSHAKE};
use mdos_ledger::AgentName;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, serve_directly};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;

use catalogue::Call;
use stdio::Stdio;

use super::exit::Exit;
use super::http::blocking;
use super::term;
use crate::root::{Root, detached};

const INSTRUCTIONS: &str = "This server is an mdos root: jobs that are gated by policy, verified and recorded. \
    Call `boot` first. You can run what policy lets you, and propose more. Only a person approves.";

#[derive(Clone)]
struct Server {
    folder: PathBuf,
    agent: AgentName,
    /// Calls read and write the root in the order of their arrival. Only the wait for a job happens outside this lock.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// The threads that run cycles. The process must not exit before them.
    threads: Arc<Mutex<Vec<JoinHandle<()>>>>,
}

pub fn serve(root: &Path, agent: &AgentName) -> Result<Exit> {
    let server =
        Server { folder: root.to_owned(), agent: agent.clone(), turn: Arc::default(), threads: Arc::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    // A client of the first release may call a tool without a handshake, which rmcp's usual start would refuse.
    runtime.block_on(async { serve_directly(server.clone(), Stdio::open(), None).waiting().await })?;
    drop(runtime);
    let threads = std::mem::take(&mut *server.threads.lock().unwrap_or_else(PoisonError::into_inner));
    threads.into_iter().for_each(|thread| drop(thread.join()));
    // In a container, exiting would kill any detached cycle that this process has started.
    detached::wait_for_cycles();
    Ok(Exit::Success)
}

impl Server {
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Root, &AgentName) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.turn.lock().await;
        let Self { folder, agent, .. } = self.clone();
        blocking(move || work(&Root::open(&folder, term::notify)?, &agent)).await
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        threads.retain(|thread| !thread.is_finished());
        threads.push(std::thread::spawn(work));
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_protocol_version(ProtocolVersion::V_2025_11_25)
            .with_server_info(Implementation::new("mdos", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    /// These are named here, so that a new release of rmcp cannot add a version that is not tested.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        let names = [STATELESS].into_iter().chain(WITH_HANDSHAKE);
        names.filter_map(|name| serde_json::from_value(json!(name)).ok()).collect()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(catalogue::all()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = || ErrorData::invalid_params(format!("there is no tool {}", json!(request.name)), None);
        let result =
            match Call::read(&request.name, request.arguments.clone().unwrap_or_default()).ok_or_else(unknown)? {
                Ok(Call::Run(call)) => run::run(self, call, context).await,
                Ok(Call::Brief(call)) => self.in_turn(move |root, agent| tools::serve(root, agent, call)).await,
                Err(error) => Err(error),
            };
        // A failed call is a tool result, not a JSON-RPC error, so that the model sees it and can correct the call.
        let failure = |error| CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]);
        Ok(result.unwrap_or_else(failure).into())
    }
}
