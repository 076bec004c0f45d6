//! An agent that has been initialized: logging it in, and opening and closing its sessions.

use std::path::PathBuf;
use std::time::Duration;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{self as acp, AGENT_METHOD_NAMES as METHODS};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::timeout;
use towline_shared::VERSION;

use super::call_error::CallError;
use super::connection::Connection;
use crate::agent::protocol::Runner;
use crate::agent::session::Failure;

/// New turns wait while a session closes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Peer {
    pub(super) connection: Connection,
    pub(super) capabilities: acp::AgentCapabilities,
    /// What it calls itself, if it does.
    pub(super) name: Option<String>,
    logins: Vec<acp::AuthMethod>,
    workspace: PathBuf,
}

/// The answer to `initialize`.
#[derive(Deserialize)]
struct Greeting(Option<Map<String, Value>>);

impl Greeting {
    /// Hand-written agents leave out the version, which the schema requires.
    fn parse(self) -> serde_json::Result<acp::InitializeResponse> {
        let mut fields = self.0.unwrap_or_default();
        fields.insert("protocolVersion".to_owned(), 1.into());
        serde_json::from_value(fields.into())
    }
}

impl Peer {
    pub(super) async fn start(runner: &Runner) -> Result<Self, Failure> {
        let (output, stdin) = runner.spawn().await?;
        let connection = Connection::new(output, stdin);
        // The agent is in the sandbox, so it needs no files or terminals from its client. Without
        // notices, it would put its warnings into the answer.
        let session = acp::ClientSessionCapabilities::new().notices(acp::NoticeCapabilities::new());
        let hello = acp::InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(acp::ClientCapabilities::new().session(session))
            .client_info(acp::Implementation::new("towline", VERSION));
        let answer: Greeting = connection.call(METHODS.initialize, &hello).await?;
        let answer = answer.parse().map_err(|error| {
            Failure::Agent(format!(
                "the agent's answer to initialize is not valid: {error}"
            ))
        })?;
        Ok(Self {
            connection,
            capabilities: answer.agent_capabilities,
            name: answer.agent_info.map(|info| info.name),
            logins: answer.auth_methods,
            workspace: runner.workspace.clone(),
        })
    }

    /// The `stored` session and `true` if the agent can load it, or else a new one and `false`.
    pub(super) async fn open(
        &self,
        stored: Option<String>,
    ) -> Result<(acp::SessionId, bool), CallError> {
        if let Some(stored) = stored.map(acp::SessionId::new)
            && self.load(&stored).await
        {
            return Ok((stored, true));
        }
        let request = acp::NewSessionRequest::new(&self.workspace);
        let created: acp::NewSessionResponse = self.call(METHODS.session_new, &request).await?;
        Ok((created.session_id, false))
    }

    /// Whether the agent is now without that session.
    pub(super) async fn close(&self, session: &acp::SessionId) -> bool {
        if self.capabilities.session_capabilities.close.is_none() {
            return false;
        }
        let request = acp::CloseSessionRequest::new(session.clone());
        let call = self.connection.call(METHODS.session_close, &request);
        match timeout(CLOSE_TIMEOUT, call).await {
            Ok(Ok(IgnoredAny)) => true,
            Ok(Err(error)) => error.is_lost_session(),
            Err(_) => false,
        }
    }

    /// Follows the agent's `demand` for a login with each of its ways that needs no person.
    pub(super) async fn log_in(&self, demand: CallError) -> Result<(), CallError> {
        let mut error = None;
        for login in self.logins.iter().filter(|login| uses_a_key(login)) {
            let request = acp::AuthenticateRequest::new(login.id().clone());
            match self.connection.call(METHODS.authenticate, &request).await {
                Ok(IgnoredAny) => return Ok(()),
                Err(refusal) => error = Some(refusal),
            }
        }
        let advice = "put its API key in the executor's environment, or log it in from a shell";
        Err(error.unwrap_or(demand).advise(advice))
    }

    /// Resuming is tried first, since loading also sends the whole history back.
    async fn load(&self, session: &acp::SessionId) -> bool {
        let resume = acp::ResumeSessionRequest::new(session.clone(), &self.workspace);
        let load = acp::LoadSessionRequest::new(session.clone(), &self.workspace);
        let can_resume = self.capabilities.session_capabilities.resume.is_some();
        (can_resume && self.succeeds(METHODS.session_resume, &resume).await)
            || (self.capabilities.load_session && self.succeeds(METHODS.session_load, &load).await)
    }

    async fn succeeds(&self, method: &'static str, request: &impl Serialize) -> bool {
        let answer = self.call::<IgnoredAny>(method, request).await;
        answer
            .inspect_err(|error| tracing::info!("{error}"))
            .is_ok()
    }

    /// Logs in first, if the agent turns out to need that.
    async fn call<Reply: DeserializeOwned>(
        &self,
        method: &'static str,
        request: &impl Serialize,
    ) -> Result<Reply, CallError> {
        match self.connection.call(method, request).await {
            Err(error) if error.needs_login() => self.log_in(error).await?,
            answer => return answer,
        }
        self.connection.call(method, request).await
    }
}

/// ACP does not say which logins open a browser. Those that read a key from the environment are
/// marked `api-key` by Codex and Gemini, in their IDs and their metadata.
fn uses_a_key(login: &acp::AuthMethod) -> bool {
    let id = login.id().0.to_lowercase().replace(['-', '_'], "");
    let is_marked = login
        .meta()
        .is_some_and(|meta| meta.contains_key("api-key"));
    matches!(login, acp::AuthMethod::Agent(_)) && (is_marked || id.contains("apikey"))
}
