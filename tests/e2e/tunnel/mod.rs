//! The tunnel: making it, losing it, loading it, and distrusting its far end.

mod connection;
mod cuts;
mod faults;
pub(crate) mod hostile;
mod ingress;
mod load;
mod proxy;
