//! Text and JSON of any size. What is small lies in memory, and the rest in spools and files.
//!
//! A [`Document`] is JSON that came from a caller or an agent, and is read as [`Node`]s. [`Json`] is
//! what goes to them.

mod cursor;
mod document;
mod json;
mod node;
mod rope;
mod string;

pub(crate) use document::Document;
pub(crate) use json::{Json, Object};
pub(crate) use node::{MaybeNode, Node};
pub(crate) use rope::{Rope, Source};
pub(crate) use string::{Text, TextSpool};
