//! Operations on files, typed in and typed out, for the doors in `serve` to call.
//!
//! An `async` operation keeps whatever may wait for a disk off the tunnel's thread. Any other
//! blocks, and is for a blocking thread. Either has only the rights of its user: a path knows whose
//! it is, and the disk is touched only within that user's `run` or `spawn_blocking`.

pub(crate) mod archive;
mod attributes;
mod cached;
mod commit_options;
pub(crate) mod digest;
pub(crate) mod download;
pub(crate) mod edit;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod in_place;
mod item;
pub(crate) mod list;
pub(crate) mod manage;
pub(crate) mod mkdir;
mod names;
pub(crate) mod open;
mod os_error;
pub(crate) mod own_folder;
mod path;
mod reader;
pub(crate) mod resumable;
pub(crate) mod search;
mod settings;
mod target;
pub(crate) mod tree;
pub(crate) mod upload;
mod walk;
pub(crate) mod watch;
mod writer;

pub(crate) use attributes::Attributes;
pub(crate) use commit_options::CommitOptions;
pub(crate) use in_place::is_mount_point;
pub(crate) use item::{Found, mode_letters};
pub(crate) use os_error::{OnPath, is_missing};
pub(crate) use path::{AbsolutePath, expand_home};
pub(crate) use reader::Reader;
pub(crate) use settings::Settings;
pub(crate) use towline_shared::atomic::{Staged, sync_directory};
pub(crate) use writer::Writer;
