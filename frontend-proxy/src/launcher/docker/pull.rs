//! Pulling images, with the operator's credentials.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE;
use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::io::StreamReader;
use towline_shared::limits::MB;
use towline_shared::text::strip_bom;
use towline_shared::units::show_duration;

use super::Docker;
use super::client::unanswered;
use crate::image::{DOCKER_HUB, Image};

/// The name under which `docker login` files Docker Hub.
const HUB_LOGIN: &str = "https://index.docker.io/v1/";

/// A line of a pull's progress.
#[derive(Deserialize)]
struct Progress {
    error: Option<String>,
}

impl Docker {
    pub(super) async fn pull(&self, image: &Image) -> anyhow::Result<()> {
        let pull = async {
            let call = self
                .client
                .call_without_timeout(Method::POST, "/images/create");
            let mut call = call.query("fromImage", &image.to_string());
            if let Some(tag) = image.implied_tag() {
                call = call.query("tag", tag);
            }
            if let Some(file) = self.settings.launcher_credentials.clone() {
                let host = image.host();
                let login = tokio::task::spawn_blocking(move || login(&file, &host));
                if let Some(login) = login.await?? {
                    call = call.with(|request| request.header("x-registry-auth", login));
                }
            }
            let bytes = call.send().await?.bytes_stream();
            let reader = StreamReader::new(bytes.map_err(std::io::Error::other));
            let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MB as usize));
            while let Some(line) = lines.next().await {
                let line = line.map_err(unreadable)?;
                if let Ok(Progress { error: Some(error) }) = serde_json::from_str(&line) {
                    bail!(error);
                }
            }
            Ok(())
        };
        let limit = self.settings.launcher_pull_timeout;
        let pulled = timeout(limit, pull).await;
        let pulled = pulled.map_err(|_| anyhow!("it took more than {}", show_duration(limit)));
        let pulled = pulled.flatten();
        pulled.with_context(|| format!("cannot pull the image {image}"))
    }
}

fn unreadable(error: LinesCodecError) -> anyhow::Error {
    match error {
        LinesCodecError::Io(error) => match error.downcast::<reqwest::Error>() {
            Ok(lost) => unanswered(lost),
            Err(other) => other.into(),
        },
        too_long => too_long.into(),
    }
}

/// Whether `file` could be a Docker credentials file.
pub(super) fn check_credentials(file: &Path) -> anyhow::Result<()> {
    let text = std::fs::read(file)?;
    // The parser's own words could quote a password.
    let parsed = serde_json::from_slice::<serde_json::Map<_, _>>(strip_bom(&text));
    parsed.map_err(|error| anyhow!("it is not a JSON object: see line {}", error.line()))?;
    Ok(())
}

/// The header that logs in to `host`. The file is read each time, so a new login needs no restart.
fn login(file: &Path, host: &str) -> anyhow::Result<Option<String>> {
    let text = std::fs::read(file).context("cannot read --launcher-credentials")?;
    // Podman files Docker Hub under its plain name.
    let names = [HUB_LOGIN].into_iter().filter(|_| host == DOCKER_HUB);
    for name in names.chain([host]) {
        let login = match get_credential_from_reader(strip_bom(&text), name) {
            Ok(DockerCredential::UsernamePassword(username, password)) => {
                json!({"username": username, "password": password, "serveraddress": name})
            }
            Ok(DockerCredential::IdentityToken(token)) => {
                json!({"identitytoken": token, "serveraddress": name})
            }
            Err(CredentialRetrievalError::NoCredentialConfigured) => continue,
            // A store fails in this way for a host that it has nothing for. Its output is not for tenants.
            Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
                tracing::info!(helper, host, "a credential helper gave no login");
                continue;
            }
            Err(error) => bail!("cannot use --launcher-credentials: {error}"),
        };
        return Ok(Some(URL_SAFE.encode(login.to_string())));
    }
    Ok(None)
}
