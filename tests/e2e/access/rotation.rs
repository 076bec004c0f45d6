//! Replacing the signing key and the tunnel's certificate under a running frontend.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nix::sys::signal::Signal::SIGHUP;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use towline_tests::{Executor, Frontend, Stack, in_time};

use super::{Streams, mint, probe, signing_key};

#[tokio::test]
async fn a_new_keys_token_works_at_once_and_so_do_old_ones() {
    let frontend = Frontend::start(&["--token-refresh=1h"]).await;
    let first = signing_key(&frontend, "list").await;
    let both = signing_key(&frontend, "rotate").await;
    assert!(both.ends_with(&first.replace("current", "old")), "{both}");
    let new = frontend.caller(&[]).await;
    let kid = jsonwebtoken::decode_header(new.token())
        .unwrap()
        .kid
        .unwrap();
    assert!(both.starts_with(&kid) && !first.starts_with(&kid), "{both}");
    probe(&new).await.ok();
    probe(&frontend.api()).await.ok();
}

#[tokio::test]
async fn retiring_ends_the_old_keys_tokens_their_streams_and_what_they_minted() {
    let stack = Stack::with(&["--token-refresh=200ms"], &[]).await;
    let doomed = Streams::open(&stack, stack.api.token()).await;
    signing_key(&stack.frontend, "rotate").await;
    let mut spared = Streams::open(&stack, &stack.frontend.token(&[]).await).await;
    let late_child = mint(&stack.api, json!({})).await;

    assert_eq!(
        signing_key(&stack.frontend, "retire").await.lines().count(),
        1
    );
    doomed.end().await;
    for api in [&stack.api, &late_child] {
        probe(api).await.error(401, "invalid_token");
    }
    spared.are_open(&stack).await;
}

/// What the tunnel listener shows a client that trusts the stored authority alone.
async fn tunnel_certificate(frontend: &Frontend) -> Vec<u8> {
    let select = sqlx::query_scalar("SELECT material FROM keys WHERE purpose = 'tunnel authority'");
    let stored: String = select
        .fetch_one(&mut frontend.registry().await)
        .await
        .unwrap();
    let authority = STANDARD.decode(stored.split_once(' ').unwrap().0).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(authority.into()).unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(default_provider()));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tcp = TcpStream::connect(&frontend.tunnel).await.unwrap();
    let name = "towline-frontend".try_into().unwrap();
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, tcp);
    let tls = in_time("a handshake", handshake).await.unwrap();
    tls.get_ref().1.peer_certificates().unwrap()[0].to_vec()
}

#[tokio::test]
async fn sighup_reissues_the_tunnel_certificate_and_disturbs_nothing() {
    let mut stack = Stack::start().await;
    let (waiting, before) = (
        stack.api.create().await,
        tunnel_certificate(&stack.frontend).await,
    );
    stack
        .frontend
        .processes()
        .for_each(|node| node.signal(SIGHUP));
    stack
        .frontend
        .holder()
        .logs("tunnel certificate reissued")
        .await;
    assert_ne!(tunnel_certificate(&stack.frontend).await, before);
    let _executor = Executor::join(&waiting, &[]).await;
    stack.info().await.ok();
    assert!(!stack.frontend.holder().log().contains("tunnel down"));
}
