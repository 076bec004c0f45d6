//! Packing a directory as a tar, and unpacking one into it.

mod incoming;
pub(crate) mod manifest;
mod outgoing;
mod pack;
mod stored;
mod unpack;

pub(crate) use outgoing::Archive;
pub(crate) use pack::pack;
pub(crate) use unpack::unpack;
