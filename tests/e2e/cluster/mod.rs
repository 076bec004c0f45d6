//! Several frontends on PostgreSQL. `tests/hop.sh` runs the rest of the suite on three of them.

mod claims;
mod connecting;
mod database;
mod failover;
mod faults;
mod migrate;
mod nodes;
mod pools;
mod stopping;

use futures_util::future::join_all;
use serde_json::json;
use towline_tests::{Database, Executor, Frontend, Instance, until};

/// Leaves the periodic readings out, so that only news can explain a change.
const BY_NEWS: &[&str] = &["--node-lease=1h", "--token-refresh=1h"];

/// Started at once. An instance's executor dials the one at which it was created.
async fn three(database: &Database, flags: &[&str]) -> Vec<Frontend> {
    join_all([(); 3].map(|()| Frontend::node(database, flags))).await
}

/// An instance that the first node holds, as reached at each node. All of them know the way.
async fn held_by_first(nodes: &[Frontend]) -> (Executor, Vec<Instance>) {
    let instance = nodes[0].api().create().await;
    let executor = Executor::join(&instance, &[]).await;
    let at = |node: &Frontend| Instance {
        api: node.api(),
        ..instance.clone()
    };
    let entrances: Vec<_> = nodes.iter().map(at).collect();
    for entrance in &entrances {
        entrance.info().await.ok();
    }
    (executor, entrances)
}

/// With a long `token_refresh`, only `LISTEN` can bring it to the other nodes.
async fn revocation_reaches_all(nodes: &[Frontend]) {
    let api = nodes[0].api();
    let minted = api
        .post("/api/tokens")
        .json(json!({"ttl": "1h"}))
        .await
        .ok();
    let token = minted["token"].as_str().unwrap();
    let status =
        async |node: &Frontend| node.api().with_token(token).get("/api/agent").await.status;
    for node in nodes {
        assert_eq!(status(node).await, 200);
    }
    let revoke = api.post("/api/tokens/revoke");
    revoke.json(json!({"jti": minted["jti"]})).await.ok();
    for node in nodes {
        until("the node hears of it", async || status(node).await == 401).await;
    }
}
