//! Towline as its users meet it: real binaries, a real tunnel, real clients.
//!
//! Tests that need another program or root are ignored by default, and say what they need.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod access;
mod agent;
mod cli;
mod cluster;
mod e2b;
mod files;
mod gateway;
mod launcher;
mod mcp;
mod operations;
mod ports;
mod previews;
mod process;
mod released;
mod ssh;
mod tunnel;
mod users;
