//! Running the daemons: installing, starting, watching and stopping them, and what holds for every
//! connection and request.

mod console;
pub(crate) mod containers;
mod early_answers;
mod exhaustion;
mod generated;
pub(crate) mod monitoring;
mod notify;
mod packages;
mod requests;
mod shutdown;
mod stalls;
mod startup;
mod stats;
mod tls;
