//! The Model Context Protocol, over its Streamable HTTP transport.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::route::Verb::Post;
use super::route::{Endpoint, Header, ReplyKind, RequestBody, Route};
use super::schema::Entry;
use super::scope::Access;

pub(super) const ALL: &[Entry] = &[OF_INSTANCE.entry(), OF_TENANT.entry()];

pub const PROTOCOL_VERSION: &str = "MCP-Protocol-Version";
pub const METHOD: &str = "Mcp-Method";
pub const NAME: &str = "Mcp-Name";

/// The method of the notification that withdraws a request.
pub const CANCELLED: &str = "notifications/cancelled";

/// Each tool needs the scope of the route that it stands for.
const fn mcp(path: &'static str) -> Route {
    const HEADERS: &[Header] = &[
        Header::new(PROTOCOL_VERSION, "The revision of MCP"),
        Header::new(METHOD, "From 2026-07-28, the message's `method`"),
        Header::new(NAME, "From 2026-07-28, the tool that is called"),
    ];
    Route::local(Post, path, Some(Access::AnyToken))
        .body(RequestBody::Input)
        .reply(ReplyKind::JsonRpc)
        .statuses(&[200, 202])
        .headers(HEADERS)
}

pub const OF_INSTANCE: Endpoint<(), Message, Message> =
    mcp("/api/agent/{id}/mcp").named("instance_mcp", "MCP, with tools for this sandbox");

pub const OF_TENANT: Endpoint<(), Message, Message> = mcp("/mcp").named(
    "tenant_mcp",
    "MCP, with tools for all of the caller's sandboxes",
);

/// One JSON-RPC message
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(inline, extend("required" = ["jsonrpc"]))]
pub struct Message(pub Map<String, Value>);
