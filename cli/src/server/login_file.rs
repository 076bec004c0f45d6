//! The file in which `towline login` keeps a URL and a token.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Context;
use towline_shared::settings::config_home;

use super::Server;

pub(crate) fn read() -> anyhow::Result<Option<Server>> {
    let path = path().unwrap_or_default();
    let server = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)),
    };
    server.with_context(|| {
        format!(
            "cannot use {}; run `towline login URL` again",
            path.display()
        )
    })
}

pub(crate) fn path() -> Option<PathBuf> {
    Some(config_home()?.join("login.json"))
}
