//! One caller's view of the tools: which it is shown, and how a call of one runs and ends.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, RequestId,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use towline_shared::api::Transport;
use towline_shared::text::one_line;
use towline_shared::{ApiError, InstanceId, VERSION};

use super::Mcp;
use super::call::Call;
use super::cancel::Key;
use super::failure::Failure;
use super::tools::{self, Outcome, SANDBOX, Tool};
use crate::auth::Caller;
use crate::serve::audit::{Audit, ToolUse};
use crate::serve::events::unless_lapsed;

const PROGRESS_PERIOD: Duration = Duration::from_secs(3);

/// Of a name that is repeated in an error, and of a path in the audit line.
const MAX_QUOTED: usize = 4096;

const INSTRUCTIONS: &str = "These tools work in a Towline sandbox: a Linux machine or container \
    with files and processes of its own, which your other tools may not see. A relative path starts \
    at the sandbox's workspace, where commands start too.";

#[derive(Clone)]
pub(super) struct Handler {
    pub(super) door: Arc<Mcp>,
    pub(super) caller: Arc<Caller>,
    /// That of the path, or the one to which the token is confined. Without it, each call names one.
    pub(super) instance: Option<InstanceId>,
    pub(super) audit: Arc<Audit>,
    /// Ends the request without an answer.
    pub(super) withdrawn: CancellationToken,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let instructions = match self.instance {
            Some(_) => INSTRUCTIONS.to_owned(),
            None => {
                format!("{INSTRUCTIONS} There may be several sandboxes, so each call names one.")
            }
        };
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("towline", VERSION).with_title("Towline"))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.is_some_and(|page| page.cursor.is_some()) {
            let message = "the tools are on one page, so no cursor is valid";
            return Err(ErrorData::invalid_params(message, None));
        }
        let tools = self.allowed_tools();
        let described = tools.map(|tool| tool.describe(self.instance.is_none()));
        Ok(ListToolsResult::with_all_items(described.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = self.tools().find(|tool| tool.name == request.name) else {
            let names: Vec<_> = self.allowed_tools().map(|tool| tool.name).collect();
            let (name, names) = (one_line(&request.name, MAX_QUOTED), names.join(", "));
            let message = format!("there is no tool {name:?} here; the tools are: {names}");
            return Err(ErrorData::invalid_params(message, None));
        };
        let key = self.key_of(context.id.clone());
        let _open = self.door.open_calls.open(key, &self.withdrawn);
        let run = self.run(tool, request.arguments.unwrap_or_default());
        // A tool that is dropped stops its work.
        let outcome = tokio::select! {
            biased;
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("cancelled", None)),
            outcome = unless_lapsed(&self.caller, run) => outcome,
            never = report_progress(&context) => match never {},
        };
        Ok(CallToolResponse::from(match outcome {
            Ok(content) => CallToolResult::success(vec![content]),
            Err(failure) => {
                if let Some(reason) = failure.reason() {
                    let _ = self.audit.tool_failure.set(reason);
                }
                CallToolResult::error(vec![ContentBlock::text(failure.to_string())])
            }
        }))
    }
}

impl Handler {
    pub(super) fn key_of(&self, request: RequestId) -> Key {
        Key {
            tenant: self.caller.tenant.clone(),
            token_id: self.caller.token_id.clone(),
            address: self.audit.peer.ip(),
            instance: self.instance,
            request,
        }
    }

    fn tools(&self) -> impl Iterator<Item = &'static Tool> {
        let all = tools::ALL.iter();
        all.filter(|tool| self.instance.is_none() || !tool.manages_sandboxes())
    }

    fn allowed_tools(&self) -> impl Iterator<Item = &'static Tool> {
        self.tools().filter(|tool| self.permit(tool).is_ok())
    }

    fn permit(&self, tool: &Tool) -> Result<(), ApiError> {
        let access = tool.route.access;
        access.map_or(Ok(()), |access| self.caller.require(access))
    }

    async fn run(&self, tool: &'static Tool, mut arguments: JsonObject) -> Outcome {
        let (began, audit) = (Instant::now(), &self.audit);
        let file = arguments.get("path").and_then(Value::as_str);
        let _ = audit.tool.set(ToolUse {
            name: tool.name,
            file: file.map(|path| one_line(path, MAX_QUOTED)),
        });
        self.permit(tool)?;
        let instance = match self.instance {
            None if tool.is_for_a_sandbox() => Some(self.find(arguments.remove(SANDBOX)).await?),
            instance => instance,
        };
        if let Some(id) = instance {
            let _ = audit.instance.set(id);
        }
        // A tenant at its quota must still be able to stop the work that fills it.
        let is_urgent = tool.route.transport == Transport::Urgent;
        if !(is_urgent || tool.manages_sandboxes() || tool.takes_own_slot) {
            audit.take_slot(&self.door.sandboxes, &self.caller)?;
        }
        let call = Call {
            door: self.door.clone(),
            caller: self.caller.clone(),
            audit: audit.clone(),
            instance,
            began,
        };
        (tool.run)(call, arguments).await
    }

    async fn find(&self, sandbox: Option<Value>) -> Result<InstanceId, Failure> {
        let Some(Value::String(name)) = sandbox else {
            return Err(Failure::of_arguments(
                "`sandbox` is needed: a name or an ID, as sandbox_list shows them",
            ));
        };
        let (fleet, name) = (&self.door.fleet, one_line(name.trim(), MAX_QUOTED));
        Ok(match name.parse() {
            Ok(id) => id,
            Err(_) => fleet.find(&self.caller, &name).await?,
        })
    }
}

/// For a client that has asked for progress, which may then put off its timeout.
async fn report_progress(context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let began = Instant::now();
    loop {
        sleep(PROGRESS_PERIOD).await;
        let seconds = began.elapsed().as_secs();
        let progress = ProgressNotificationParam::new(token.clone(), seconds as f64)
            .with_message(format!("Waiting for the sandbox: {seconds} s"));
        let _ = context.peer.notify_progress(progress).await;
    }
}
