//! Agents that speak the Agent Client Protocol: scripted ones, and those that people run.

mod acp;
mod real;
mod sandbox;
mod sessions;
mod tools;
