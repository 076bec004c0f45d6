//! Tokens of an identity provider.

use futures_util::future::join_all;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;
use towline_tests::{Folder, Frontend, Stack};

use super::issuer::{self, FLAGS, Issuer, Key};
use super::{Streams, claims, mint, now, probe, revoke};

async fn start(flags: &[&str]) -> Frontend {
    Frontend::start(&[flags, &FLAGS].concat()).await
}

#[tokio::test]
async fn each_kind_of_key_works_from_a_key_set_and_from_a_file() {
    let keys = [Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA]
        .map(|kind| Key::new(&format!("{kind:?}"), kind));
    let (issuer, folder) = (Issuer::start(&keys.each_ref()).await, Folder::empty());
    let mut by_url = start(&[&issuer.flag()]).await;
    for mut key in keys {
        let pem = format!("\u{feff}{}", key.public.replace('\n', "\r\n"));
        let by_file = start(&["--idp-key", &folder.write("key.pem", pem)]).await;
        let named = key.sign(json!({}));
        key.header.kid = None;
        for frontend in [&by_url, &by_file] {
            for token in [&named, &key.sign(json!({}))] {
                probe(&frontend.api().with_token(token)).await.ok();
            }
        }
    }
    let at_start = by_url.processes().count();
    assert!(issuer.requests() <= at_start + 1, "the keys are not cached");
}

#[tokio::test]
async fn the_tenant_and_scopes_come_from_the_claims_or_the_settings() {
    let key = Key::new("k", Algorithm::ES256);
    let issuer = Issuer::start(&[&key]).await;
    let frontend = start(&[
        &issuer.flag(),
        "--idp-tenant-claim=org",
        "--idp-scopes=input,exec",
    ])
    .await;
    for (given, held) in [
        (
            json!({"org": "开发", "aud": ["other", "towline"]}),
            json!(["开发", "input exec"]),
        ),
        (
            json!({"org": 7, "scope": "openid ports"}),
            json!(["7", "ports"]),
        ),
        (json!({"org": "a", "scope": ["exec"]}), json!(["a", "exec"])),
        (json!({"org": "a", "scope": "openid"}), json!(["a", ""])),
    ] {
        let minted = claims(&mint(&frontend.api().with_token(&key.sign(given)), json!({})).await);
        assert_eq!(json!([minted["sub"], minted["scope"]]), held);
    }
}

#[tokio::test]
async fn scopes_come_from_scp_or_from_the_claim_that_the_operator_names() {
    let key = Key::new("k", Algorithm::ES256);
    let issuer = Issuer::start(&[&key]).await;
    let flags = [&issuer.flag(), "--idp-scopes=input,exec"];
    let by_default = start(&flags).await;
    let by_roles = start(&[&flags[..], &["--idp-scope-claim=roles"]].concat()).await;
    let all = "input exec";
    for (given, held) in [
        // As Okta and as Entra ID write it.
        (
            json!({"scp": ["openid", "files:read"]}),
            ["files:read", all],
        ),
        (json!({"scp": "User.Read ports exec"}), ["exec ports", all]),
        (json!({"scp": ["openid"]}), [all, all]),
        (json!({"scp": 1}), [all, all]),
        (json!({"scp": "exec", "scope": "ports"}), ["ports", all]),
        (json!({"scp": "exec", "scope": "openid"}), ["exec", all]),
        (json!({"scp": "openid", "scope": "openid"}), ["", all]),
        (
            json!({"scp": "exec", "roles": ["ports"]}),
            ["exec", "ports"],
        ),
        (json!({"roles": ["Reader"]}), [all, ""]),
    ] {
        for (frontend, held) in [&by_default, &by_roles].into_iter().zip(held) {
            let caller = frontend.api().with_token(&key.sign(given.clone()));
            let minted = claims(&mint(&caller, json!({})).await);
            assert_eq!(minted["scope"], held, "{given}");
        }
    }
    let malformed = by_roles.api().with_token(&key.sign(json!({"roles": 1})));
    probe(&malformed).await.error(401, "invalid_token");
}

#[tokio::test]
async fn a_token_without_jti_is_revoked_by_its_uti() {
    let key = Key::new("k", Algorithm::ES256);
    let issuer = Issuer::start(&[&key]).await;
    let frontend = start(&[&issuer.flag()]).await;
    let (api, id) = (frontend.api(), "fqiBqXLPj0eQa82S-IYFAA");
    let [named, other, with_jti] = [
        json!({"uti": id}),
        json!({"uti": "other"}),
        json!({"uti": id, "jti": "own"}),
    ]
    .map(|given| api.with_token(&key.sign(given)));
    let child = mint(&named, json!({})).await;
    revoke(&api, json!({"jti": id})).await.ok();
    for revoked in [named, child] {
        probe(&revoked).await.error(401, "token_revoked");
    }
    for spared in [other, with_jti] {
        probe(&spared).await.ok();
    }
}

#[tokio::test]
async fn a_token_with_a_wrong_claim_key_or_algorithm_is_401() {
    let [mut key, mut for_encryption] =
        [("k", Algorithm::RS256), ("e", Algorithm::ES256)].map(|(kid, kind)| Key::new(kid, kind));
    for_encryption.jwk["use"] = "enc".into();
    let shared = json!({"kty": "oct", "kid": "8 letter", "k": "c2VjcmV0"});
    let issuer = Issuer::start(&[]).await;
    issuer.answer(
        200,
        &json!({"keys": [shared, {"kty": "new"}, for_encryption.jwk, key.jwk]}).to_string(),
    );
    let frontend = start(&[&issuer.flag(), "--idp-min-refresh=50ms"]).await;
    let good = key.sign(json!({}));
    probe(&frontend.api().with_token(&good)).await.ok();

    let wrong = json!([
        {"iss": "other"}, {"iss": null}, {"aud": "other"}, {"aud": null}, {"exp": null},
        {"nbf": now() + 300}, {"iat": now() + 300}, {"sub": null}, {"sub": ""}, {"sub": "0"}, {"sub": 0},
        {"sub": "a\nb"}, {"instance": "dev"}, {"scope": 1},
    ]);
    let mut tokens: Vec<_> = wrong
        .as_array()
        .unwrap()
        .iter()
        .map(|changes| key.sign(changes.clone()))
        .collect();
    for (kid, secret) in [("k", &*key.public), ("8 letter", "secret")] {
        let mut header = Header::new(Algorithm::HS256);
        header.kid = Some(kid.to_owned());
        let secret = EncodingKey::from_secret(secret.as_bytes()).unwrap();
        tokens.push(jsonwebtoken::encode(&header, &issuer::claims(json!({})), &secret).unwrap());
    }
    // The first part is `{"alg":"none"}`.
    tokens.push(format!(
        "eyJhbGciOiJub25lIn0.{}.",
        good.split('.').nth(1).unwrap()
    ));
    key.header.alg = Algorithm::PS256;
    tokens.extend(
        [&key, &for_encryption, &Key::new("k", Algorithm::ES256)].map(|key| key.sign(json!({}))),
    );
    for token in tokens {
        probe(&frontend.api().with_token(&token))
            .await
            .error(401, "invalid_token");
    }
}

#[tokio::test]
async fn unknown_keys_share_fetches_and_do_not_keep_a_new_key_out() {
    let [old, new, mut unknown] = ["old", "new", ""].map(|kid| Key::new(kid, Algorithm::ES256));
    let issuer = Issuer::start(&[&old]).await;
    let started = std::time::Instant::now();
    let mut frontend = start(&[&issuer.flag(), "--idp-min-refresh=1s"]).await;
    let call = |key: &Key| probe(&frontend.api().with_token(&key.sign(json!({})))).into_future();
    let flood = (0..50).map(|number| {
        unknown.header.kid = Some(number.to_string());
        call(&unknown)
    });
    for reply in join_all(flood).await {
        reply.error(401, "invalid_token");
    }
    issuer.publish(&[&old, &new]);
    call(&new).await.ok();
    let at_start = frontend.processes().count() as u64;
    assert!(issuer.requests() as u64 <= at_start + started.elapsed().as_secs());
}

#[tokio::test]
async fn a_failing_provider_costs_only_the_keys_that_are_not_yet_known() {
    let [known, new] = ["known", "new"].map(|kid| Key::new(kid, Algorithm::ES256));
    let issuer = Issuer::start(&[]).await;
    issuer.answer(500, "");
    let frontend = start(&[&issuer.flag(), "--idp-min-refresh=50ms"]).await;
    let call = |key: &Key| probe(&frontend.api().with_token(&key.sign(json!({}))));
    probe(&frontend.api()).await.ok();
    call(&known).await.error(503, "keys_unavailable");
    issuer.publish(&[&known]);
    call(&known).await.ok();

    let huge = json!({"keys": [new.jwk], "padding": "x".repeat(300_000)}).to_string();
    let many = json!({"keys": vec![&new.jwk; 65]}).to_string();
    for (status, body, cause) in [
        (302, "", "302"),
        (200, "<html>", "invalid JSON"),
        (200, &huge, "sent more"),
        (200, &many, "lists more"),
    ] {
        issuer.answer(status, body);
        call(&new).await.error(503, "keys_unavailable");
        frontend.process.logs(cause).await;
        call(&known).await.ok();
    }
}

#[tokio::test]
async fn a_providers_token_ends_when_it_is_revoked_or_its_key_is_withdrawn() {
    let key = Key::new("k", Algorithm::ES256);
    let issuer = Issuer::start(&[&key]).await;
    let flags = [
        &issuer.flag(),
        "--idp-refresh=100ms",
        "--idp-min-refresh=50ms",
        "--idp-scopes=exec,input,files:read",
    ];
    let stack = Stack::with(&[&flags[..], &FLAGS].concat(), &[]).await;
    let [first, second] =
        ["First", "second"].map(|id| stack.api.with_token(&key.sign(json!({"jti": id}))));
    let child = mint(&first, json!({})).await;
    let revoked = Streams::open(&stack, first.token()).await;
    let mut withdrawn = Streams::open(&stack, second.token()).await;

    revoke(&stack.api, json!({"jti": "First"})).await.ok();
    revoked.end().await;
    probe(&child).await.error(401, "token_revoked");
    withdrawn.are_open(&stack).await;
    issuer.publish(&[]);
    withdrawn.end().await;
    probe(&second).await.error(401, "invalid_token");
}

#[tokio::test]
async fn an_incomplete_provider_stops_the_start_with_the_cause() {
    let (key, folder) = (Key::new("k", Algorithm::ES256), Folder::empty());
    let file = |name, text: &str| format!("--idp-key={}", folder.write(name, text));
    let (public, [issuer, audience]) = (file("public", &key.public), FLAGS);
    for (flags, cause) in [
        (&[issuer, audience][..], "--idp-jwks-url"),
        (&[&public, issuer], "--idp-audience"),
        (
            &[&public, issuer, audience, "--idp-scope-claim= "],
            "--idp-scope-claim",
        ),
        (&[&public, audience], "--idp-issuer"),
        (
            &[&file("private", &key.private), issuer, audience],
            "private key",
        ),
        (&[&file("text", "text"), issuer, audience], "holds no"),
    ] {
        let said = Frontend::program(&Folder::empty())
            .args(flags)
            .refusal()
            .await;
        assert!(said.contains(cause), "{said}");
    }
}
