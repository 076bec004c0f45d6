//! SSH, with OpenSSH's stock clients and the programs that are built on them.

pub(crate) mod agent;
mod budget;
mod channels;
mod commands;
mod config;
mod files;
mod keys;
mod laptop;
pub(crate) mod library;
mod login;
mod parity;
mod remote_forward;
mod reverse_limits;
mod websocket;

use towline_tests::{Stack, Workstation};

async fn start() -> (Stack, Workstation) {
    let stack = Stack::start().await;
    let workstation = Workstation::of(&stack).await;
    (stack, workstation)
}
