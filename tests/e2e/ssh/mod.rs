//! SSH, with OpenSSH's stock clients and the programs that are built on them.

mod budget;
mod channels;
mod commands;
mod files;
mod keys;
pub(crate) mod library;
mod login;
mod parity;

use towline_tests::{Stack, Workstation};

async fn start() -> (Stack, Workstation) {
    let stack = Stack::start().await;
    let workstation = Workstation::of(&stack).await;
    (stack, workstation)
}
