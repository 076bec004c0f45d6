//! Child processes.

mod child;
mod pipe;

pub(crate) use child::{Child, Output, shell};
