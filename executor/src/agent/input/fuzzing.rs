//! The parsers of agent input, for `fuzz/`.

use std::path::Path;
use std::sync::LazyLock;

use clap::{Args, Command, FromArgMatches};
use serde_json::Value;
use towline_shared::api::agent::Input;
use towline_shared::body::parse_json;

use super::canonical::{self, Style};
use super::name::SafeName;
use super::{Draft, Limits, json, signature};
use crate::agent::text::Document;

pub fn attachment_name(given: &str) {
    let name = SafeName::new(given);
    for name in [name.numbered(1), name.numbered(u32::MAX)] {
        assert_eq!(Path::new(&name).file_name(), Some(name.as_ref()));
        assert!(name.len() <= 255 && !name.contains(['\0', '\n', '\\', '<', '>']));
    }
}

/// Attachments are staged in the temporary folder, and never saved.
pub fn input(body: &[u8]) {
    static LIMITS: LazyLock<Limits> = LazyLock::new(|| {
        let defaults = Limits::augment_args(Command::new("fuzz")).get_matches_from(["fuzz"]);
        Limits::from_arg_matches(&defaults).expect("every limit has a default")
    });
    // Space makes it large enough to be outlined.
    let padded = [body, &[b' '; 70_000]].concat();
    let fault = |error: towline_shared::ApiError| error.to_string();
    assert_eq!(
        document(&padded).parse::<Input>().err().map(fault),
        parse_json::<Input>(&padded).err().map(fault)
    );
    match json::read(&document(body), Draft::new(*LIMITS, std::env::temp_dir())) {
        Ok(draft) => assert!(!draft.prompt.is_empty() && draft.signer.is_none()),
        Err(error) => assert!(error.status().is_client_error(), "{error}"),
    }
}

/// Each form means what the payload does, and is its own canonical form.
pub fn canonical(text: &str) {
    let write = canonical::of;
    let meaning = |json: &[u8]| parse_json::<Value>(json).ok();
    for style in Style::ALL {
        if let Some(written) = write(text.as_bytes(), style) {
            assert_eq!(meaning(&written), meaning(text.as_bytes()));
            assert_eq!(write(&written, style).as_ref(), Some(&written));
            assert!(style != Style::Escaped || written.is_ascii());
        }
    }
}

/// `NOW` stands for the time, so that a message gets past the check of its age.
pub fn signature(message: &str) {
    let message = message.replace("NOW", &jiff::Timestamp::now().as_second().to_string());
    assert!(!matches!(
        signature::check(&document(message.as_bytes())),
        Ok(Some(_))
    ));
}

fn document(json: &[u8]) -> Document {
    Document::new(&bytes::Bytes::copy_from_slice(json).into()).expect("it is in memory")
}
