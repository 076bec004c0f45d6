//! Text and JSON of any size. What is small lies in memory, and the rest in spools and files.

mod json;
mod rope;
mod string;

pub(crate) use json::{Json, Object};
pub(crate) use rope::{Rope, Source};
pub(crate) use string::Text;
