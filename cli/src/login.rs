//! `login` and `logout`, and the file that is kept between them.

use std::io::{self, BufRead, ErrorKind, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, bail};
use reqwest::Method;
use tokio::task::spawn_blocking;
use towline_shared::atomic::write_private;
use towline_shared::settings::config_home;

use crate::client::{Client, Request, Server, has_reason, parse_url};
use crate::commands::Options;
use crate::endings::Endings;
use crate::output;
use crate::process::Terminal;

pub(crate) async fn login(url: &str, options: &Options) -> anyhow::Result<()> {
    let url = parse_url(url)?;
    let path =
        path().context("there is no home directory; set TOWLINE_URL and TOWLINE_TOKEN instead")?;
    if url.starts_with("http:") && !Server::new(url.clone(), None).is_local() {
        output::notice("This URL is plain HTTP, so the token will cross the network unencrypted.");
    }
    let mut endings = Endings::listen()?;
    let check = async {
        let token = match &options.token {
            Some(token) => token.clone(),
            None => ask_for_token(&url).await?,
        };
        let server = Server::new(url.clone(), Some(&token));
        match Client::new(server.clone())?
            .request(Method::GET, "/api/agent?limit=1")
            .answer()
            .await
        {
            Err(error) if !has_reason(&error, "insufficient_scope") => Err(error),
            _ => Ok(server),
        }
    };
    let server = tokio::select! {
        server = check => server?,
        _ = endings.next() => bail!("interrupted, so nothing was kept"),
    };
    write_private(&path, &serde_json::to_vec(&server)?)
        .with_context(|| format!("cannot write {}", path.display()))?;
    output::note(&format!(
        "Logged in to {url}. The token is in {}. Try `towline list`.",
        path.display()
    ));
    for name in ["TOWLINE_URL", "TOWLINE_TOKEN"] {
        if std::env::var_os(name).is_some_and(|value| !value.is_empty()) {
            output::notice(&format!(
                "{name} is set here, and outranks the login until you unset it."
            ));
        }
    }
    Ok(())
}

pub(crate) fn logout() -> anyhow::Result<()> {
    let path = path().unwrap_or_default();
    match std::fs::remove_file(&path) {
        Ok(()) => {
            output::note("Logged out. The token itself works until it expires or is revoked.")
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            output::note("You were not logged in.")
        }
        Err(error) => bail!("cannot remove {}: {error}", path.display()),
    }
    Ok(())
}

pub(crate) fn saved() -> anyhow::Result<Option<Server>> {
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

fn path() -> Option<PathBuf> {
    Some(config_home()?.join("login.json"))
}

async fn ask_for_token(url: &str) -> anyhow::Result<String> {
    let terminal = io::stdin()
        .is_terminal()
        .then(Terminal::without_echo)
        .transpose()?;
    if terminal.is_some() {
        let _ = write!(io::stderr(), "Paste a token for {url} (it will not show): ");
    }
    let read = || {
        let mut line = String::new();
        io::stdin()
            .lock()
            .take(64 * 1024)
            .read_line(&mut line)
            .map(|_| line)
    };
    spawn_blocking(read).await?.context("cannot read the token")
}
