//! The frontend's own certificate authority. Join strings pin it and not the certificate that it
//! issues, so that certificate is made anew at each start and each SIGHUP, and is never stored.

use std::sync::Arc;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::TlsConnector;
use towline_shared::Fingerprint;
use towline_shared::tunnel::tls;

use crate::registry::Registry;

pub(crate) struct Authority {
    certificate: CertificateDer<'static>,
    key: KeyPair,
}

impl Authority {
    /// It is stored as its certificate and its PKCS #8 key, each in base64, with a space between.
    pub(crate) async fn load(registry: &Registry) -> anyhow::Result<Self> {
        let stored = registry.key("tunnel authority", || {
            let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
            let certificate = Self::parameters().self_signed(&key)?;
            let parts = [certificate.der(), key.serialized_der()];
            Ok(parts.map(|der| BASE64_STANDARD.encode(der)).join(" "))
        });
        let stored = stored.await?;
        let (certificate, key) = stored
            .split_once(' ')
            .context("the stored authority is damaged")?;
        Ok(Self {
            certificate: BASE64_STANDARD.decode(certificate)?.into(),
            key: BASE64_STANDARD.decode(key)?.try_into()?,
        })
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.certificate)
    }

    /// TLS with a fresh certificate. It keeps rcgen's span of centuries, because a sandbox's clock
    /// can be far off.
    pub(crate) fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let mut parameters = CertificateParams::new([tls::SERVER_NAME.to_owned()])?;
        parameters
            .distinguished_name
            .push(DnType::CommonName, tls::SERVER_NAME);
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate =
            parameters.signed_by(&key, &Issuer::new(Self::parameters(), &self.key))?;
        let chain = vec![certificate.into(), self.certificate.clone()];
        let mut config = ServerConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        // Executors mostly dial again after a restart, when no session is left to resume.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }

    /// TLS to another frontend that has this authority.
    pub(crate) fn connector(&self) -> anyhow::Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone())?;
        let builder = ClientConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
    }

    /// The name here is in every stored authority's certificate, so it cannot change.
    fn parameters() -> CertificateParams {
        let mut parameters = CertificateParams::default();
        parameters
            .distinguished_name
            .push(DnType::CommonName, "Towline tunnel authority");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        parameters
    }
}
