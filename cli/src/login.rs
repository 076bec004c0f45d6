//! `login` and `logout`.

use std::io::{self, BufRead, ErrorKind, IsTerminal, Read, Write};
use std::num::NonZeroUsize;

use anyhow::{Context, bail};
use tokio::task::spawn_blocking;
use towline_shared::Reason;
use towline_shared::api::instances::{self, InstanceFilter};
use towline_shared::atomic::write_private;

use crate::client::{Client, has_reason};
use crate::options::Options;
use crate::output;
use crate::process::Terminal;
use crate::server::{Server, login_file, parse_url, variable};
use crate::signals::ExitSignals;

pub(crate) async fn login(url: &str, options: &Options) -> anyhow::Result<()> {
    let url = parse_url(url)?;
    let path = login_file::path()
        .context("there is no home directory; set TOWLINE_URL and TOWLINE_TOKEN instead")?;
    if url.starts_with("http:") && !Server::new(url.clone(), None).is_local() {
        output::notice("This URL is plain HTTP, so the token will cross the network unencrypted.");
    }
    let mut exit_signals = ExitSignals::listen()?;
    let check = async {
        let token = match &options.token {
            Some(token) => token.clone(),
            None => ask_for_token(&url).await?,
        };
        let server = Server::new(url.clone(), Some(&token));
        let one = InstanceFilter {
            limit: Some(NonZeroUsize::MIN),
            ..Default::default()
        };
        match Client::new(server.clone())?
            .call(instances::LIST)
            .query(&one)
            .answer()
            .await
        {
            Err(error) if !has_reason(&error, Reason::InsufficientScope) => Err(error),
            _ => Ok(server),
        }
    };
    let server = tokio::select! {
        server = check => server?,
        _ = exit_signals.next() => bail!("interrupted, so nothing was kept"),
    };
    write_private(&path, &serde_json::to_vec(&server)?)
        .with_context(|| format!("cannot write {}", path.display()))?;
    output::note(&format!(
        "Logged in to {url}. The token is in {}. Try `towline list`.",
        path.display()
    ));
    for name in ["TOWLINE_URL", "TOWLINE_TOKEN"] {
        if variable(name).is_some() {
            output::notice(&format!(
                "{name} is set here, and outranks the login until you unset it."
            ));
        }
    }
    Ok(())
}

pub(crate) fn logout() -> anyhow::Result<()> {
    let path = login_file::path().unwrap_or_default();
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
