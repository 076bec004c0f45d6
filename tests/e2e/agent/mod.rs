//! Input to an agent, whether it speaks text, `jsonl` or the Agent Client Protocol (ACP).

pub(crate) mod acp;
mod acp_sessions;
mod acp_tools;
mod attachments;
mod changes;
mod events;
mod example_agents;
mod foreign_clients;
mod history;
pub(crate) mod input;
mod jsonl;
mod large;
mod multipart_input;
mod real;
mod sandbox;
mod session_files;
mod sessions;
mod signatures;
pub(crate) mod turns;
mod websocket;
