//! A standby is promoted, and the former primary stays up as a read-only server.

use serde_json::json;
use towline_tests::{Database, Folder, Frontend, Instance, Postgres, Relay, until};

use super::{held_by_first, three};

const FLAGS: &[&str] = &["--node-lease=2s", "--token-refresh=1h"];

async fn catches_up(standby: &Postgres, primary: &Postgres) {
    let (standby, primary) = (standby.database(), primary.database());
    let written = &primary.texts("SELECT pg_current_wal_lsn()::TEXT").await[0];
    let has_it = format!("SELECT (pg_last_wal_replay_lsn() >= '{written}')::TEXT");
    until("the standby catches up", async || {
        standby.texts(&has_it).await == ["true"]
    })
    .await;
}

async fn readiness_becomes(nodes: &[Frontend], status: u16) {
    for node in nodes {
        until(&format!("/readyz says {status}"), async || {
            node.api().get("/readyz").await.status == status
        })
        .await;
    }
}

/// Each node writes to `primary` and hears its news, and the tunnel never went down.
async fn all_use(primary: &Postgres, nodes: &[Frontend], entrances: &[Instance]) {
    readiness_becomes(nodes, 200).await;
    for entrance in entrances {
        let mut created = json!(null);
        until("the node writes", async || {
            let reply = entrance.api.post("/api/agent").await;
            created = serde_json::from_slice(&reply.body).unwrap();
            reply.status == 200
        })
        .await;
        let stored = primary.database().texts("SELECT id FROM instances").await;
        assert!(stored.iter().any(|id| created["instance_id"] == **id));
        entrance.answers().await;
    }
    super::revocation_reaches_all(nodes).await;
    assert!(!nodes[0].process.log().contains("tunnel down"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_on_a_read_only_server_are_not_ready_and_leave_when_its_address_moves() {
    let (mut old, address) = (Postgres::start().await, Relay::start().await);
    let (new, server) = (old.standby().await, old.address().to_string());
    address.forward_to(&server);
    let url = old.database().url.replace(&server, address.address());
    let nodes = three(&Database { url }, FLAGS).await;
    let (_executor, entrances) = held_by_first(&nodes).await;
    catches_up(&new, &old).await;

    old.stop().await;
    new.database().run("SELECT pg_promote()").await;
    old.start_as_standby().await;
    readiness_becomes(&nodes, 503).await;
    let said = nodes[0].api().get("/readyz").await;
    assert!(
        said.error(503, "registry_unavailable")
            .contains("read-only")
    );
    entrances[1].info().await.ok();

    // As when a name changes in DNS: open connections stay where they are.
    address.forward_to(&new.address().to_string());
    all_use(&new, &nodes, &entrances).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_find_the_primary_in_a_list_and_leave_one_that_is_fenced_under_them() {
    let old = Postgres::start().await;
    let new = old.standby().await;
    let url = format!(
        "postgres://towline@{},{}/postgres",
        new.address(),
        old.address()
    );
    let nodes = three(&Database { url }, FLAGS).await;
    let (_executor, entrances) = held_by_first(&nodes).await;
    catches_up(&new, &old).await;

    let only_standby = ["--database-url", &new.database().url];
    let state = Folder::empty();
    let said = Frontend::program(&state)
        .args(&only_standby)
        .refusal()
        .await;
    assert!(said.contains("read-only"), "{said}");

    // This closes no connection.
    old.database()
        .run("ALTER SYSTEM SET default_transaction_read_only = on")
        .await;
    old.database().run("SELECT pg_reload_conf()").await;
    new.database().run("SELECT pg_promote()").await;
    for node in &nodes {
        node.process.logs("new primary").await;
    }
    all_use(&new, &nodes, &entrances).await;
}
