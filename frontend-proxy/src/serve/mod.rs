//! The doors: each protocol that is spoken to the frontend, as a thin layer over the fleet and its
//! sandboxes.
//!
//! A [`Listener`] accepts a connection. SSH and executors' tunnels have ports of their own. On the
//! API's port, [`connection`] speaks HTTP and audits every request. [`doors`] then chooses who answers it.

mod admission;
mod audit;
mod connection;
mod console;
mod doors;
mod e2b;
mod events;
mod fields;
mod gateway;
mod guard;
mod listener;
mod mcp;
mod pending_connections;
mod ports;
mod preview;
mod proxy;
mod rest;
mod router;
mod routes;
mod servers;
mod socket;
mod splice;
mod ssh;
mod stalls;
mod tls;

use towline_shared::ApiError;

#[cfg(fuzzing)]
pub(crate) use {e2b::fuzzing as e2b_fuzzing, mcp::fuzzing as mcp_fuzzing};

pub(crate) use admission::Admission;
pub(crate) use gateway::GatewayDoor;
pub(crate) use listener::{Listener, Listeners};
pub(crate) use servers::{Servers, Services};
pub(crate) use socket::serve_socket;
pub(crate) use tls::Tls;

/// Goes on if the caller leaves, so that a change in the registry always reaches those whom it concerns.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::spawn(work).await?
}
