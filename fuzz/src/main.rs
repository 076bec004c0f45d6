//! One libFuzzer target for all of Towline's parsers. `PARSER` names the one to run.

#![no_main]

mod archive;
mod frames;
mod text;

// Building the whole frontend for this file would take minutes.
#[path = "../../frontend-proxy/src/serve/ssh/user.rs"]
mod user;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use towline_executor::fuzzing as executor;

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("PARSER").expect("PARSER names a file in fuzz/seeds"));
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = &String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "address" => text::address(text),
        "attachment_name" => executor::attachment_name(text),
        "canonical" => executor::canonical(text),
        "cursor" => executor::cursor(text),
        "handshake" => text::handshake(text),
        "input" => executor::input(bytes),
        "join" => text::join(text),
        "mode" => executor::mode(text),
        "multipart" => RUNTIME.block_on(executor::multipart(bytes)),
        "process" => RUNTIME.block_on(frames::process(bytes)),
        "query" => text::query(text),
        "range" => executor::range(text),
        "scopes" => text::scopes(text),
        "sftp" => executor::sftp(bytes),
        "signature" => executor::signature(text),
        "ssh_user" => text::ssh_user(text),
        "tar_bytes" => archive::bytes(bytes),
        "tar_entries" => archive::entries(bytes),
        "tether" => RUNTIME.block_on(frames::tether(bytes)),
        "tus_metadata" => executor::tus_metadata(text),
        "units" => text::units(text),
        other => panic!("no parser is named {other}"),
    }
});
