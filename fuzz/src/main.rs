//! One libFuzzer target for all of Towline's parsers. `PARSER` names the one to run.

#![no_main]

mod archive;
mod frames;
mod text;

// It imports nothing of the frontend's, so it needs no entry point there.
#[path = "../../frontend-proxy/src/serve/ssh/user.rs"]
mod user;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use towline_executor::fuzzing as executor;
use towline_frontend::fuzzing as frontend;
use towline_shared::tunnel::fuzzing as tunnel;

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("PARSER").expect("PARSER names a file in fuzz/seeds"));
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = &String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "acp" => executor::acp(bytes),
        "address" => text::address(text),
        "address_class" => frontend::address_class(bytes),
        "attachment_name" => executor::attachment_name(text),
        "canonical" => executor::canonical(text),
        "command" => RUNTIME.block_on(executor::command(text)),
        "connect" => RUNTIME.block_on(executor::connect(bytes)),
        "cursor" => executor::cursor(text),
        "edit" => executor::edit(text),
        "excerpt" => frontend::excerpt(text),
        "gateway_file" => frontend::gateway_file(text),
        "glob" => executor::glob(text),
        "handshake" => text::handshake(text),
        "host_pattern" => frontend::host_pattern(text),
        "image" => frontend::image(text),
        "input" => executor::input(bytes),
        "join" => text::join(text),
        "launch" => frontend::launch(bytes),
        "manifest" => archive::manifest(bytes),
        "mode" => executor::mode(text),
        "multipart" => RUNTIME.block_on(executor::multipart(bytes)),
        "pass" => RUNTIME.block_on(frontend::pass(bytes)),
        "preview_host" => frontend::preview_host(text),
        "process" => RUNTIME.block_on(frames::process(bytes)),
        "query" => text::query(text),
        "range" => executor::range(text),
        "scopes" => text::scopes(text),
        "search" => executor::search(text),
        "service_path" => frontend::service_path(text),
        "sftp" => executor::sftp(bytes),
        "signature" => executor::signature(text),
        "signed_url" => frontend::signed_url(text),
        "ssh_user" => text::ssh_user(text),
        "tar_bytes" => archive::bytes(bytes),
        "tar_entries" => archive::entries(bytes),
        "templates" => frontend::templates(text),
        "tether" => RUNTIME.block_on(frames::tether(bytes)),
        "tunnel" => RUNTIME.block_on(tunnel::frames(bytes)),
        "tus_metadata" => executor::tus_metadata(text),
        "units" => text::units(text),
        other => panic!("no parser is named {other}"),
    }
});
