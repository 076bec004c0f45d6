//! SSH, with OpenSSH's stock clients and the programs that are built on them.

mod channels;
mod commands;
mod files;
mod keys;
pub(crate) mod library;
mod login;
mod parity;

use towline_tests::{Desk, Stack};

async fn start() -> (Stack, Desk) {
    let stack = Stack::start().await;
    let desk = Desk::of(&stack).await;
    (stack, desk)
}
