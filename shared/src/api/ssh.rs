//! SSH on the API's listener.

use super::route::Verb::Get;
use super::route::{Endpoint, ReplyKind, Route};
use super::schema::Entry;
use super::scope::Access;

pub(super) const ALL: &[Entry] = &[CONNECT.entry()];

/// Each channel needs its own scope, as on the SSH port.
pub const CONNECT: Endpoint<(), (), ()> =
    Route::local(Get, "/api/agent/{id}/ssh", Some(Access::AnyToken))
        .reply(ReplyKind::WebSocket)
        .named(
            "connect_ssh",
            "SSH in binary WebSocket messages, logged in as the caller",
        );
