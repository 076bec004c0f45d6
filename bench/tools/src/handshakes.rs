//! Bare TLS handshakes with the tunnel's set-up: `bench-handshakes COUNT`.
//!
//! The main thread is the server and does nothing else, so its CPU time is their cost. It prints a
//! line when all are done, and holds them open until its input ends.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use towline_shared::tunnel::tls;

const AT_ONCE: usize = 64;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let count = std::env::args().nth(1);
    let count: usize = count.context("usage: bench-handshakes COUNT")?.parse()?;
    let (acceptor, connector) = both_ends()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let dialling = tokio::task::spawn_blocking(move || dial(&connector, address, count));
    let accepting = stream::iter(0..count)
        .then(|_| listener.accept())
        .map(|accepted| accepted.and_then(|(tcp, _)| tcp.set_nodelay(true).map(|()| tcp)))
        .map_ok(|tcp| acceptor.accept(tcp))
        .try_buffer_unordered(AT_ONCE)
        .err_into::<anyhow::Error>()
        .try_collect::<Vec<_>>();
    let _open = tokio::try_join!(accepting, async { dialling.await? })?;
    println!("done");
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn dial(
    connector: &TlsConnector,
    address: SocketAddr,
    count: usize,
) -> anyhow::Result<Vec<std::net::TcpStream>> {
    let one = async |_| {
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        let secured = connector.connect(tls::SERVER_NAME.try_into()?, tcp).await?;
        Ok(secured.into_inner().0.into_std()?)
    };
    let all = stream::iter(0..count).map(one).buffer_unordered(AT_ONCE);
    all.try_collect().await
}

/// As in the frontend: a P-256 certificate followed by its authority's, and no tickets.
fn both_ends() -> anyhow::Result<(TlsAcceptor, TlsConnector)> {
    let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = parameters.self_signed(&authority_key)?;
    let certificate = CertificateParams::new([tls::SERVER_NAME.to_owned()])?
        .signed_by(&key, &Issuer::new(parameters, authority_key))?;

    let chain = vec![certificate.into(), authority.der().clone()];
    let mut server = ServerConfig::builder_with_provider(tls::provider())
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    server.send_tls13_tickets = 0;

    let mut roots = RootCertStore::empty();
    roots.add(authority.into())?;
    let client = ClientConfig::builder_with_provider(tls::provider())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok((Arc::new(server).into(), Arc::new(client).into()))
}
