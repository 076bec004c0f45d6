//! Child processes.

mod child;
mod pipe;
mod text;

pub(crate) use child::{Child, Output, shell};
pub(crate) use text::whole_characters;
