//! The harness of the end-to-end tests. It starts Towline's real binaries and acts as their user.
//!
//! Most tests begin with [`Stack::start`]. Every request is a [`Call`] made from an [`Api`], and
//! [`Frontend::api`] decides where calls enter. A failure is a panic, after which each child
//! is killed and the end of its log is printed.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod api;
mod balancer;
mod binaries;
mod browser;
mod call;
mod cluster;
mod content;
mod dev;
pub mod e2b;
mod engine;
mod events;
mod exchange;
mod executor;
mod fake_executor;
pub mod faults;
mod folder;
mod frontend;
mod instance;
pub mod mcp;
mod middlebox;
mod offline;
mod podman;
mod port;
mod postgres;
pub mod preview;
mod process;
mod program;
mod relay;
mod reply;
mod rlimits;
mod socket;
mod ssh;
mod stack;
mod tls;
mod wait;
pub mod workload;

pub use api::Api;
pub use binaries::Build;
pub use browser::Page;
pub use call::Call;
pub use cluster::Cluster;
pub use content::{KB, MB, data_url, multipart, noise};
pub use dev::Dev;
pub use engine::Engine;
pub use events::Events;
pub use exchange::Exchange;
pub use executor::Executor;
pub use fake_executor::{FakeExecutor, Frame};
pub use folder::Folder;
pub use frontend::Frontend;
pub use instance::Instance;
pub use middlebox::{Nginx, Tinyproxy};
pub use offline::go_offline;
pub use podman::{Container, Podman};
pub use port::free_port;
pub use postgres::{Database, PgBouncer, Postgres};
pub use process::Process;
pub use program::Program;
pub use relay::Relay;
pub use reply::Reply;
pub use socket::Socket;
pub use ssh::Workstation;
pub use stack::Stack;
pub use tls::{Certificate, TlsClient};
pub use wait::{in_time, until};
