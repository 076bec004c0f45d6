//! The contract between callers, the frontend and the executor, as types.
//!
//! Each subject's module has its [`Endpoint`]s with their requests and answers, and lists them in
//! `ALL`. The frontend routes by those lists, and [`openapi`] is derived from them.

pub mod agent;
pub mod e2b;
pub mod edit;
mod error;
mod feature;
pub mod files;
pub mod frontend;
pub mod gateway;
pub mod header;
pub mod instances;
pub mod keys;
pub mod launch;
pub mod listeners;
pub mod mcp;
pub mod openapi;
pub mod ports;
pub mod previews;
pub mod process;
mod query;
mod reason;
mod route;
mod schema;
mod scope;
pub mod search;
pub mod snapshots;
pub mod ssh;
pub mod stats;
pub mod templates;
pub mod tus;
mod values;

pub use error::{ApiError, ErrorBody};
pub use feature::Feature;
pub use query::{Query, parse_flag, parse_port, query_pairs};
pub use reason::Reason;
pub use route::{
    Coded, Endpoint, Header, INSTANCE, ReplyKind, RequestBody, Route, Server, Transport, Verb,
};
pub use schema::{Entry, Parameter};
pub use scope::{Access, Scope, Scopes};
pub use values::{Deleted, Labels, Mode, ModeText, PathText, Success, Ttl};

/// Every route that callers can use.
pub fn entries() -> impl Iterator<Item = &'static Entry> {
    let subjects = [
        frontend::ALL,
        instances::ALL,
        snapshots::ALL,
        templates::ALL,
        stats::ALL,
        gateway::ALL,
        keys::ALL,
        files::ALL,
        search::ALL,
        edit::ALL,
        tus::ALL,
        agent::ALL,
        process::ALL,
        ssh::ALL,
        ports::ALL,
        previews::ALL,
        mcp::ALL,
    ];
    subjects.into_iter().flatten()
}
