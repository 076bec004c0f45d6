//! Every route, MCP tool, SSH channel and way into a preview against every kind of token. E2B's
//! routes meet the same tokens in `e2b/access.rs`.

use std::collections::BTreeMap;
use std::process::Stdio;

use futures_util::future::join_all;
use russh::client::{self, Handle};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use towline_tests::{Api, Build, Reply, in_time};

use super::holders::{Holder, Outcome, Scene};
use super::rules::{self, Rule};
use super::ssh;
use crate::ssh::library::Trusting;

fn outcome_of(reply: &Reply) -> Outcome {
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    match reply.status {
        401 => Outcome::Unauthorized,
        403 => Outcome::Forbidden,
        404 if body.is_null() || body["reason"] == "instance_not_found" => Outcome::NoSuchInstance,
        500 | 502.. => panic!("{reply:?}"),
        _ => Outcome::Admitted,
    }
}

/// Every route, and whether it is a WebSocket.
async fn routes(api: &Api) -> BTreeMap<String, bool> {
    let document = api.get("/openapi.json").await.ok();
    let mut routes = BTreeMap::from([("GET /console/".to_owned(), false)]);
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

async fn try_route(scene: &Scene, api: &Api, route: &str, is_socket: bool, id: &str) -> Outcome {
    let ((method, path), port) = (route.split_once(' ').unwrap(), scene.port().to_string());
    let path = path
        .replace("{id}", id)
        .replace("{port}", &port)
        .replace(['{', '}'], "");
    let mut call = api.call(method.parse().unwrap(), &path);
    if path.starts_with("/serverless") {
        call = call.query("instance", id).query("port", &port);
    } else if path.ends_with("/download") {
        call = call.query("path", &scene.file);
    } else if method == "POST" && path.ends_with("/processes") {
        // An empty body would start a shell.
        call = call.body("?");
    } else if method == "POST" && path.ends_with("/previews") {
        call = call.json(json!({"port": scene.port()}));
    }
    let reply = match is_socket {
        false => call.await,
        true => match call.socket().await {
            Ok(_) => return Outcome::Admitted,
            Err(refusal) => refusal,
        },
    };
    match reply.status {
        // An executor's greeting is missing, and no token stands for it.
        400 if path == "/tunnel" => Outcome::Unauthorized,
        _ => outcome_of(&reply),
    }
}

#[tokio::test]
async fn every_route_admits_exactly_the_tokens_of_its_rule() {
    let scene = Scene::start().await;
    let (routes, rules) = (routes(&scene.owner).await, rules::all());
    let unruled: Vec<_> = routes
        .keys()
        .filter(|&route| !rules.contains_key(route))
        .collect();
    assert!(
        unruled.is_empty(),
        "give these a rule in rules.rs: {unruled:?}"
    );
    assert!(rules.keys().eq(routes.keys()), "a rule has no route");

    let mut faults = Vec::new();
    for holder in &scene.holders {
        let verdicts = routes.iter().map(async |(route, &is_socket)| {
            let names_instance = route.contains("{id}") || route.contains("/serverless");
            let id = match names_instance {
                true => scene.instance_for(rules[route]).await,
                false => String::new(),
            };
            let got = try_route(&scene, &holder.api, route, is_socket, &id).await;
            holder.fault(route, got, holder.expected(rules[route], names_instance))
        });
        faults.extend(join_all(verdicts).await.into_iter().flatten());
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

async fn mcp(api: &Api, path: &str, method: &str, params: Value) -> Reply {
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let call = api.post(path).header("mcp-protocol-version", "2025-11-25");
    let call = call.header("accept", "application/json, text/event-stream");
    call.json(message).await
}

async fn try_tool(api: &Api, path: &str, tool: &str, arguments: Value) -> Outcome {
    let params = json!({"name": tool, "arguments": arguments});
    let reply = mcp(api, path, "tools/call", params).await;
    let answer = String::from_utf8_lossy(&reply.body);
    let says = |words: [&str; 2]| words.iter().any(|&words| answer.contains(words));
    if reply.status != 200 {
        assert!([401, 403, 404].contains(&reply.status), "{reply:?}");
        outcome_of(&reply)
    } else if says(["lacks the scope", "there is no tool"]) {
        Outcome::Forbidden
    } else if says(["instance not found", "unknown field `sandbox`"]) {
        Outcome::NoSuchInstance
    } else {
        assert!(!answer.contains("invalid arguments"), "{tool}: {answer}");
        Outcome::Admitted
    }
}

#[tokio::test]
async fn every_mcp_tool_admits_exactly_the_tokens_of_its_rule() {
    let (scene, tools) = (Scene::start().await, rules::tools());
    let listed = mcp(&scene.owner, "/mcp", "tools/list", json!({})).await;
    let listed = listed.ok();
    let listed = listed["result"]["tools"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(listed.map(|tool| tool["name"].as_str().unwrap())),
        Vec::from_iter(tools.iter().map(|tool| tool.0)),
        "give each tool a rule in rules.rs"
    );

    let (of_instance, mut faults) = (format!("/api/agent/{}/mcp", scene.stack.id), Vec::new());
    for holder in &scene.holders {
        let rights = holder.rights.clone().unwrap_or_default();
        let verdicts = tools.iter().map(async |(tool, rule, arguments)| {
            let got = try_tool(&holder.api, &of_instance, tool, arguments.clone()).await;
            let wanted = match holder.expected(Rule::AnyToken, true) {
                Outcome::Admitted if *rule == Rule::Manage => Outcome::Forbidden,
                Outcome::Admitted => holder.expected(*rule, true),
                refusal => refusal,
            };
            let in_path = holder.fault(&format!("an instance's {tool}"), got, wanted);

            let names_instance = !["sandbox_list", "sandbox_create"].contains(tool);
            let mut arguments = arguments.clone();
            // A confined token names its own sandbox.
            if names_instance && (rights.is_elsewhere || !rights.is_confined) {
                arguments["sandbox"] = scene.instance_for(*rule).await.into();
            }
            let got = try_tool(&holder.api, "/mcp", tool, arguments).await;
            let wanted = holder.expected(*rule, names_instance);
            [in_path, holder.fault(tool, got, wanted)]
        });
        faults.extend(join_all(verdicts).await.into_iter().flatten().flatten());
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// `None` if the WebSocket is refused.
async fn ssh_in_websocket(scene: &Scene, token: &str) -> Option<(Handle<Trusting>, Child)> {
    let mut proxy = Command::new(Build::Today.binary("towline"))
        .args(["ssh-proxy", &scene.stack.id])
        .env_clear()
        .env("HOME", scene.stack.disk().root())
        .envs([("TOWLINE_URL", scene.owner.url()), ("TOWLINE_TOKEN", token)])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let pipes = tokio::io::join(proxy.stdout.take().unwrap(), proxy.stdin.take().unwrap());
    let connect = client::connect_stream(Default::default(), pipes, Trusting);
    let mut client = in_time("an SSH connection", connect).await.ok()?;
    let login = in_time("a login", client.authenticate_password("any", "")).await;
    assert!(login.unwrap().success());
    Some((client, proxy))
}

/// Whether it gets a session, a forward and a listener. Shells, commands, SFTP and agent forwarding
/// are all requests on a session.
async fn try_channels(scene: &Scene, client: Option<Handle<Trusting>>) -> [bool; 3] {
    let Some(client) = client else {
        return [false; 3];
    };
    in_time("the answers", async {
        let socket = client.channel_open_direct_streamlocal(scene.stack.path("socket"));
        assert!(socket.await.is_err() && client.channel_open_x11("", 0).await.is_err());
        let forward = client.channel_open_direct_tcpip("127.0.0.1", scene.port().into(), "", 0);
        [
            client.channel_open_session().await.is_ok(),
            forward.await.is_ok(),
            client.tcpip_forward("127.0.0.1", 0).await.is_ok(),
        ]
    })
    .await
}

#[tokio::test]
async fn every_ssh_channel_needs_its_scope_on_the_port_and_in_a_websocket() {
    let scene = Scene::start().await;
    for holder in &scene.holders {
        let wanted = ["exec", "ports", "ports"]
            .map(|scope| holder.expected(Rule::Scope(scope), true) == Outcome::Admitted);
        let on_port = ssh(&scene.stack, &holder.token).await;
        let (in_socket, _proxy) = ssh_in_websocket(&scene, &holder.token).await.unzip();
        for (way, client) in [("the port", on_port), ("a WebSocket", in_socket)] {
            let got = try_channels(&scene, client).await;
            assert_eq!(got, wanted, "{:?} by {way}", holder.kind);
        }
    }
}

/// The query of a new link, if the holder may make one.
async fn link_of(scene: &Scene, holder: &Holder) -> Option<String> {
    let path = format!("/api/agent/{}/previews", scene.stack.id);
    let asked = holder.api.post(&path).json(json!({"port": scene.port()}));
    let made: Value = serde_json::from_slice(&asked.await.body).unwrap();
    Some(made["url"].as_str()?.split_once('?').unwrap().1.to_owned())
}

#[tokio::test]
async fn a_preview_admits_the_tokens_for_ports_and_the_links_of_those_that_are_still_good() {
    let scene = Scene::before_tokens_end().await;
    let links = join_all(scene.holders.iter().map(|holder| link_of(&scene, holder))).await;
    scene.end_tokens().await;
    let (host, anyone) = (scene.preview_host(), &scene.anyone);
    let visit = |target: &str| anyone.get(target).header("host", &host);
    let (mut faults, mut ended) = (Vec::new(), 0);
    for (holder, link) in scene.holders.iter().zip(links) {
        let mut visits = vec![("X-Auth", visit("/").header("x-auth", &holder.token))];
        if let Some(link) = link {
            ended += usize::from(holder.rights.is_none());
            visits.push(("its link", visit(&format!("/?{link}"))));
            visits.push(("its cookie", visit("/").header("cookie", &link)));
        }
        for (way, visit) in visits {
            let wanted = holder.expected(Rule::Scope("ports"), true);
            faults.extend(holder.fault(way, outcome_of(&visit.await), wanted));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert_eq!(ended, 3, "a revoked token, its heir and a retired key's");
}
