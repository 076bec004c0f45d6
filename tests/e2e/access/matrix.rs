//! Every route and SSH channel against every kind of token.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use jsonwebtoken::Algorithm;
use serde_json::{Value, json};
use towline_tests::{Api, Stack, in_time};

use super::issuer::{self, Issuer, Key};
use super::rules::{self, Rule};
use super::{id_of, mint, now, revoke, signing_key, ssh};

const ALL: &str = "instances files:read files:write input exec ports";

/// What a valid token is good for.
#[derive(Clone, Copy, Default)]
struct Rights {
    scopes: &'static str,
    is_operator: bool,
    is_confined: bool,
    is_link: bool,
    /// The instance under test is out of its reach.
    is_elsewhere: bool,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    /// Whatever the route then makes of the request.
    Admitted,
    Unauthorized,
    Forbidden,
    NoSuchInstance,
}

fn expected(rights: Option<Rights>, rule: Rule, names_instance: bool) -> Outcome {
    let rights = match (rule, rights) {
        (Rule::Public, _) => return Outcome::Admitted,
        (Rule::Executors, _) | (_, None) => return Outcome::Unauthorized,
        (_, Some(rights)) => rights,
    };
    let has = |scope| rights.scopes.split(' ').any(|held| held == scope);
    let is_allowed = match rule {
        Rule::Download => rights.is_link || has("files:read"),
        _ if rights.is_link => false,
        Rule::Operator => rights.is_operator && !rights.is_confined,
        Rule::Full => rights.scopes == ALL && !rights.is_confined,
        Rule::Manage => has("instances") && !rights.is_confined,
        Rule::Edit => has("files:read") && has("files:write"),
        Rule::Scope(scope) => has(scope),
        Rule::AnyToken | Rule::Public | Rule::Executors => true,
    };
    match (is_allowed, names_instance && rights.is_elsewhere) {
        (false, _) => Outcome::Forbidden,
        (true, true) => Outcome::NoSuchInstance,
        (true, false) => Outcome::Admitted,
    }
}

/// Each with its name, and its rights unless it is not valid.
#[rustfmt::skip]
async fn tokens(stack: &Stack, key: &Key) -> Vec<(&'static str, String, Option<Rights>)> {
    let frontend = &stack.frontend;
    let other = stack.api.create().await.id;
    signing_key(frontend, "rotate").await;
    let (full, operator) = (frontend.caller(&[]).await, frontend.caller(&["--tenant=0"]).await);
    signing_key(frontend, "retire").await;
    let revoked = mint(&full, json!({})).await;
    let orphan = mint(&revoked, json!({})).await;
    revoke(&full, id_of(&revoked)).await.ok();

    let minted = async |api: &Api, fields| mint(api, fields).await.token().to_owned();
    let (file, own) = (stack.disk().write("a", "x"), &stack.id);
    let all = Rights { scopes: ALL, ..Rights::default() };
    let confined = Rights { is_confined: true, ..all };
    let link = Rights { is_link: true, ..confined };
    let provided = full.with_token(&key.sign(json!({})));
    let mut tokens = vec![
        ("none", String::new(), None),
        ("not a JWT", "nonsense".to_owned(), None),
        ("expired", key.sign(json!({"scope": ALL, "exp": now() - 1})), None),
        ("revoked", revoked.token().to_owned(), None),
        ("minted from a revoked one", orphan.token().to_owned(), None),
        ("of a retired key", stack.api.token().to_owned(), None),
        ("a join string", stack.join.clone(), None),
        ("the provider's operator", key.sign(json!({"sub": "0", "scope": ALL})), None),
        ("full", full.token().to_owned(), Some(all)),
        ("minted in full", minted(&full, json!({})).await, Some(all)),
        ("another tenant's", frontend.token(&["--tenant=b"]).await, Some(Rights { is_elsewhere: true, ..all })),
        ("the operator's", operator.token().to_owned(), Some(Rights { is_operator: true, ..all })),
        ("the operator's, without scopes", minted(&operator, json!({"scope": ""})).await, Some(Rights { is_operator: true, scopes: "", ..all })),
        ("the operator's, confined", minted(&operator, json!({"instance": own})).await, Some(Rights { is_operator: true, ..confined })),
        ("the operator's, confined elsewhere", minted(&operator, json!({"instance": other})).await, Some(Rights { is_operator: true, is_elsewhere: true, ..confined })),
        ("confined", minted(&full, json!({"instance": own})).await, Some(confined)),
        ("confined elsewhere", minted(&full, json!({"instance": other})).await, Some(Rights { is_elsewhere: true, ..confined })),
        ("a link", minted(&full, json!({"instance": own, "path": file})).await, Some(link)),
        ("a link elsewhere", minted(&full, json!({"instance": other, "path": file})).await, Some(Rights { is_elsewhere: true, ..link })),
        ("the provider's, by default", provided.token().to_owned(), Some(Rights { scopes: "input", ..all })),
        ("minted from the provider's", minted(&provided, json!({})).await, Some(Rights { scopes: "input", ..all })),
        ("the provider's, in full", key.sign(json!({"scope": ALL})), Some(all)),
        ("the provider's, confined", key.sign(json!({"scope": ALL, "instance": own})), Some(confined)),
        ("the provider's, of another tenant", key.sign(json!({"scope": ALL, "sub": "b"})), Some(Rights { is_elsewhere: true, ..all })),
    ];
    for scopes in ALL.split(' ').chain([""]) {
        tokens.push((scopes, minted(&full, json!({"scope": scopes})).await, Some(Rights { scopes, ..all })));
    }
    tokens
}

/// Every route, and whether it is a WebSocket.
async fn routes(api: &Api) -> BTreeMap<String, bool> {
    let (document, mut routes) = (api.get("/openapi.json").await.ok(), BTreeMap::new());
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            if let Some(answers) = operation.get("responses") {
                let route = format!("{} {path}", method.to_uppercase());
                routes.insert(route, answers.get("101").is_some());
            }
        }
    }
    routes
}

async fn outcome(
    api: &Api,
    route: &str,
    is_socket: bool,
    id: &str,
    port: &str,
    file: &str,
) -> Outcome {
    let (method, path) = route.split_once(' ').unwrap();
    let path = path
        .replace("{id}", id)
        .replace("{port}", port)
        .replace(['{', '}'], "");
    let mut call = api.call(method.parse().unwrap(), &path);
    if path.starts_with("/serverless") {
        call = call.query("instance", id).query("port", port);
    } else if path.ends_with("/download") {
        call = call.query("path", file);
    } else if method == "POST" && path.ends_with("/processes") {
        // An empty body would start a shell.
        call = call.body("?");
    }
    let reply = match is_socket {
        false => call.await,
        true => match call.socket().await {
            Ok(_) => return Outcome::Admitted,
            Err(refusal) => refusal,
        },
    };
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    match reply.status {
        401 => Outcome::Unauthorized,
        403 => Outcome::Forbidden,
        404 if body.is_null() || body["reason"] == "instance_not_found" => Outcome::NoSuchInstance,
        // An executor's greeting is missing, and no token stands for it.
        400 if path == "/tunnel" => Outcome::Unauthorized,
        500 | 502.. => panic!("{route}: {reply:?}"),
        _ => Outcome::Admitted,
    }
}

#[tokio::test]
async fn every_route_and_ssh_channel_admits_exactly_the_tokens_of_its_rule() {
    let key = Key::new("k", Algorithm::ES256);
    // It also serves as the port in the sandbox.
    let issuer = Issuer::start(&[&key]).await;
    let flags = [&issuer.flag(), "--idp-scopes=input"];
    let stack = Stack::with(&[&flags[..], &issuer::FLAGS].concat(), &[]).await;
    let (routes, rules) = (routes(&stack.api).await, rules::all());
    let unruled: Vec<_> = routes
        .keys()
        .filter(|&route| !rules.contains_key(route))
        .collect();
    assert!(
        unruled.is_empty(),
        "give these a rule in rules.rs: {unruled:?}"
    );
    assert!(rules.keys().eq(routes.keys()), "a rule has no route");

    let tokens = tokens(&stack, &key).await;
    let owner = stack.frontend.caller(&[]).await;
    let (port, file, mut faults) = (issuer.port.to_string(), stack.path("a"), Vec::new());
    for (kind, token, rights) in tokens {
        let api = match token.is_empty() {
            true => owner.anonymous(),
            false => owner.with_token(&token),
        };
        let verdicts = routes.iter().map(async |(route, &is_socket)| {
            let names_instance = route.contains("{id}") || route.contains("/serverless");
            let id = match rules[route] == Rule::Manage && names_instance {
                true => owner.create().await.id,
                false => stack.id.clone(),
            };
            let got = outcome(&api, route, is_socket, &id, &port, &file).await;
            let wanted = expected(rights, rules[route], names_instance);
            (got != wanted).then(|| format!("{kind:?} on {route}: {got:?}, not {wanted:?}"))
        });
        faults.extend(join_all(verdicts).await.into_iter().flatten());

        // Shells, commands and SFTP are all requests on a session channel.
        let mut got = [false; 3];
        if let Some(client) = ssh(&stack, &token).await {
            let forward = client.channel_open_direct_tcpip("127.0.0.1", issuer.port.into(), "", 0);
            got = [
                in_time("a session", client.channel_open_session())
                    .await
                    .is_ok(),
                in_time("a forward", forward).await.is_ok(),
                in_time("a listener", client.tcpip_forward("127.0.0.1", 0))
                    .await
                    .is_ok(),
            ];
            let x11 = in_time("a refusal", client.channel_open_x11("", 0)).await;
            let socket = client.channel_open_direct_streamlocal(stack.path("socket"));
            let socket = in_time("a refusal", socket).await;
            assert!(x11.is_err() && socket.is_err(), "{kind}");
        }
        let wanted = ["exec", "ports", "ports"]
            .map(|scope| expected(rights, Rule::Scope(scope), true) == Outcome::Admitted);
        if got != wanted {
            faults.push(format!("{kind:?} on SSH's session and forwards: {got:?}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
