//! Signed URLs, which name no sandbox.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::json;
use towline_tests::{Call, Stack, until};

use super::{Connected, Door, LISTEN, refusal};

pub(super) fn signature(token: &str, path: &str, operation: &str) -> String {
    let hash = digest(&SHA256, format!("{path}:{operation}::{token}").as_bytes());
    format!("v1_{}", STANDARD_NO_PAD.encode(hash))
}

pub(super) fn with_signature(door: &Door, route: &str, path: &str, signature: &str) -> Call {
    let call = door.call(route).query("path", path);
    call.query("signature", signature)
}

/// A download, with a signature for `operation`.
pub(super) fn signed(sandbox: &Connected, path: &str, operation: &str) -> Call {
    let signature = signature(&sandbox.access, path, operation);
    with_signature(&sandbox.door, "GET /files", path, &signature)
}

#[tokio::test]
async fn a_signature_opens_only_what_was_signed_and_what_its_key_could() {
    let stack = Stack::with(&[LISTEN], &[]).await;
    let door = Door::of(&stack.frontend).await;
    let minted = stack
        .api
        .post("/api/tokens")
        .json(json!({"scope": "instances files:read", "ttl": 3600}));
    let minted = minted.await.ok();
    let sandbox = door
        .connect(minted["token"].as_str().unwrap(), &stack.id)
        .await;
    let [path, other] = ["a", "b"].map(|name| stack.disk().write(name, name));
    let read = || signed(&sandbox, &path, "read");
    read().await.holds(200, "a");
    read().query("path", &other).await.holds(200, "a");
    read().basic_auth("no-such-user", "").await.holds(200, "a");

    let [to_read, to_write] = ["read", "write"].map(|it| signature(&sandbox.access, &path, it));
    let by_traffic = signature(&sandbox.traffic, &path, "read");
    for wrong in [
        signed(&sandbox, &path, "write"),
        read().query("username", "root"),
        read().query("signature_expiration", "99999999999"),
        with_signature(&door, "GET /files", &other, &to_read),
        with_signature(&door, "POST /files", &path, &to_read),
        with_signature(&door, "GET /files", &path, &by_traffic),
    ] {
        assert!(refusal(&wrong.await, 401).starts_with("invalid signature"));
    }
    let late = read().query("signature_expiration", "1").await;
    assert_eq!(refusal(&late, 401), "signature is already expired");
    refusal(
        &with_signature(&door, "POST /files", &path, &to_write).await,
        403,
    );

    let revoke = stack.api.post("/api/tokens/revoke");
    revoke.json(json!({"jti": minted["jti"]})).await.ok();
    assert_eq!(refusal(&read().await, 401), "the token was revoked");
}

#[tokio::test]
async fn lookups_are_rationed_and_a_url_in_use_needs_none() {
    let mut stack = Stack::alone(&[LISTEN]).await;
    let door = Door::of(&stack.frontend).await;
    let mut sandbox = door.connect(stack.api.token(), &stack.id).await;
    let path = stack.disk().write("a", "kept");
    // It then has only the registry to go by.
    stack.frontend.stop().await;
    stack.frontend.start_again().await;
    sandbox.door = Door::of(&stack.frontend).await;
    signed(&sandbox, &path, "read").await.holds(200, "kept");

    let guess = || with_signature(&sandbox.door, "GET /files", &path, "v1_guess");
    until("guesses are turned away", async || {
        guess().await.status == 429
    })
    .await;
    for _ in 0..10 {
        signed(&sandbox, &path, "read").await.holds(200, "kept");
    }
    until("the allowance is back", async || {
        guess().await.status == 401
    })
    .await;
}
