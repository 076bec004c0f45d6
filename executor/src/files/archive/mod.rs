//! Packing a directory as a tar, and unpacking one into it.

mod pack;
mod stored;
mod unpack;

pub(crate) use pack::pack;
pub(crate) use unpack::unpack;
