//! The API listener's certificate, which can be replaced while the frontend runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use towline_shared::text::strip_bom;

use crate::settings::TlsFiles;

pub(super) const HTTP2: &[u8] = b"h2";

pub(crate) struct Tls {
    chain: PathBuf,
    key: PathBuf,
    current: Mutex<TlsAcceptor>,
}

impl Tls {
    /// `None` where the API is plain HTTP.
    pub(crate) async fn load(settings: &TlsFiles) -> anyhow::Result<Option<Arc<Self>>> {
        let (chain, key) = match (&settings.tls_cert, &settings.tls_key) {
            (Some(chain), Some(key)) => (chain.clone(), key.clone()),
            (None, None) => return Ok(None),
            _ => bail!("--tls-cert and --tls-key go together; set both or neither"),
        };
        let current = Mutex::new(configure(&chain, &key).await?);
        Ok(Some(Arc::new(Self {
            chain,
            key,
            current,
        })))
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.current.lock().clone()
    }

    /// Gives new connections what the files hold now. Open ones are left alone.
    pub(crate) async fn reload(&self) -> anyhow::Result<()> {
        let acceptor = configure(&self.chain, &self.key).await?;
        *self.current.lock() = acceptor;
        Ok(())
    }
}

async fn configure(chain_file: &Path, key_file: &Path) -> anyhow::Result<TlsAcceptor> {
    let (chain_name, key_name) = (chain_file.display(), key_file.display());
    // The parser's errors are left out, since they can quote a line of a key.
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&read(chain_file, "--tls-cert").await?)
        .collect::<Result<_, _>>()
        .ok()
        .with_context(|| format!("--tls-cert {chain_name} is not valid PEM"))?;
    ensure!(
        !chain.is_empty(),
        "--tls-cert {chain_name} holds no certificate in PEM"
    );
    let key = PrivateKeyDer::from_pem_slice(&read(key_file, "--tls-key").await?)
        .ok()
        .with_context(|| format!("--tls-key {key_name} holds no unencrypted key in PEM"))?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .with_context(|| format!("{chain_name} and {key_name} are not a usable pair"))?;
    config.alpn_protocols = vec![HTTP2.to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

async fn read(file: &Path, flag: &str) -> anyhow::Result<Vec<u8>> {
    let bytes = tokio::fs::read(file).await;
    let bytes = bytes.with_context(|| format!("cannot read {flag} {}", file.display()))?;
    Ok(strip_bom(&bytes).to_vec())
}
