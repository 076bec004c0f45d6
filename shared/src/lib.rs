//! What Towline's daemons have in common: the tunnel, the wire types and the way they start,
//! serve and stop. It is an inner part of those programs, with no stable interface of its own.

mod address;
pub mod api;
pub mod archive;
pub mod atomic;
pub mod body;
pub mod budget;
pub mod daemon;
mod entity_tags;
pub mod gitignore;
pub mod image;
mod instance_id;
mod join;
pub mod limits;
mod log;
pub mod memory;
pub mod process;
pub mod server;
pub mod settings;
pub mod text;
pub mod tunnel;
pub mod units;
pub mod websocket;

pub use address::{TunnelAddress, is_loopback};
pub use api::{ApiError, Query, Reason, parse_flag, parse_port};
pub use entity_tags::EntityTags;
pub use instance_id::InstanceId;
pub use join::{Fingerprint, JoinString, Secret};

/// The version of both daemons and the command.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Names one request in the logs of both daemons and in its answer.
pub const TRACE_ID: http::HeaderName = http::HeaderName::from_static("x-trace-id");
