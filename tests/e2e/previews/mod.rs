//! A port of a sandbox on a host of its own.

mod apps;
mod ingress;
mod isolation;
mod links;
mod passing;
mod site;

use towline_tests::Stack;
use towline_tests::preview::{Link, ask};

use crate::ports::tcp::Server;

const URL: &str = "--preview-url=http://preview.test:0";

async fn start(flags: &[&str]) -> (Stack, Server, Link) {
    let stack = Stack::with(&[flags, &[URL]].concat(), &[]).await;
    let server = Server::start().await;
    let link = Link::to(&stack, server.port).await;
    (stack, server, link)
}
