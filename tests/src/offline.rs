//! A network of one test's own.

use nix::sched::{CloneFlags, unshare};

use crate::Program;

/// Moves this test, and all that it starts, to a network that has only loopback. No program reaches
/// a public host from there, and each can have its usual port.
pub async fn go_offline() {
    unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace, which takes root");
    let loopback = Program::system("ip").args(&["link", "set", "lo", "up"]);
    loopback.output().await;
}
