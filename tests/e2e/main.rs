//! Towline as its users meet it: real binaries, a real tunnel, real clients.
//!
//! Tests that need another program or root are ignored by default, and say what they need.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod access;
mod acp;
mod archives;
mod attach;
mod attachments;
mod auth;
mod browser;
mod cli;
mod cluster;
mod containers;
mod cors;
mod cuts;
mod dev;
mod download;
mod early_answers;
mod events;
mod example_agents;
mod exec;
mod exhaustion;
mod failing_disk;
mod faults;
mod foreign_clients;
mod generated;
mod hostile;
mod ingress;
mod input;
mod instances;
mod interruptions;
mod join_keys;
mod jsonl;
mod launcher;
mod lifetimes;
mod list;
mod load;
mod manage;
mod mkdir;
mod monitoring;
mod multipart_input;
mod notify;
mod old_registry;
mod packages;
mod ports;
mod processes;
mod proxy;
mod quotas;
mod requests;
mod resumable;
mod sessions;
mod shutdown;
mod signatures;
mod ssh;
mod stalls;
mod startup;
mod tcp;
mod tls;
mod tunnel;
mod turns;
mod upload;
mod upload_limits;
mod watch;
mod websocket;
