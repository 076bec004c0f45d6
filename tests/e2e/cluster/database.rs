//! A database that is down, frozen, or changed under a running node.

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use towline_tests::{Database, Executor, Folder, Frontend, Postgres, Relay, until};

use super::{held_by_first, three};

/// After this, every node also knows of the others.
async fn renews_twice(database: &Database) {
    for _ in 0..2 {
        let latest = "SELECT MAX(expires_at)::TEXT FROM nodes";
        let latest = &database.texts(latest).await[0];
        let behind = format!("SELECT id FROM nodes WHERE expires_at <= {latest}");
        until("every lease is renewed", async || {
            database.texts(&behind).await.is_empty()
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn known_routes_serve_while_the_database_is_down_or_frozen() {
    let mut postgres = Postgres::start().await;
    let nodes = three(&postgres.database(), &["--node-lease=3s"]).await;
    let (_executor, entrances) = held_by_first(&nodes).await;
    let api = nodes[1].api();
    let only_tunnels_serve = async || {
        // Each of these waits for the database, so together they outlast the lease.
        for call in [api.post("/api/agent"), entrances[2].get()] {
            call.await.error(503, "registry_unavailable");
        }
        for entrance in &entrances {
            entrance.info().await.ok();
        }
    };
    let all_serves = async || {
        for entrance in &entrances {
            until("it recovers", async || entrance.get().await.status == 200).await;
            entrance.info().await.ok();
        }
    };
    postgres.stop().await;
    only_tunnels_serve().await;
    postgres.start_again().await;
    all_serves().await;
    postgres.signal_all(SIGSTOP);
    only_tunnels_serve().await;
    postgres.signal_all(SIGCONT);
    all_serves().await;
    assert!(!nodes[0].process.log().contains("tunnel down"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_alone_has_lost_the_database_steps_aside_until_it_is_back() {
    let mut postgres = Postgres::start().await;
    let (database, server) = (postgres.database(), postgres.address().to_string());
    let (wire, balancer) = (Relay::start().await, Relay::start().await);
    wire.forward_to(&server);
    let by_wire = Database {
        url: database.url.replace(&server, wire.address()),
    };
    let advertise = format!("--advertise={}", balancer.address());
    let flags = ["--node-lease=2s", &advertise];
    let other = Frontend::node(&database, &flags).await;
    let node = Frontend::node(&by_wire, &flags).await;
    let readiness = || node.api().get("/readyz");

    balancer.forward_to(&node.tunnel);
    let instance = other.api().create().await;
    let _executor = Executor::join(&instance, &[]).await;
    node.process.logs("tunnel up").await;
    balancer.forward_to(&other.tunnel);
    wire.refuse();
    wire.cut();
    until("it is not ready", async || readiness().await.status != 200).await;
    readiness().await.error(503, "registry_unavailable");
    other.process.logs("tunnel up").await;
    instance.info().await.ok();
    balancer.forward_to(&node.tunnel);
    let late = Executor::spawn(Executor::program(&other.api().create().await.join));
    late.process.logs("the others have not").await;

    wire.forward_to(&server);
    late.process.logs("tunnel up").await;
    until("it is ready", async || readiness().await.status == 200).await;
    let entrance = node.api().instance(&instance.id);
    entrance.answers().await;

    // When all have lost it, none does. Each call waits a whole lease for the database.
    renews_twice(&database).await;
    postgres.stop().await;
    for _ in 0..4 {
        other
            .api()
            .get("/api/agent")
            .await
            .error(503, "registry_unavailable");
    }
    readiness().await.ok();
    other.api().get("/readyz").await.ok();
    entrance.info().await.ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lease_is_renewed_though_its_own_connection_hangs() {
    let postgres = Postgres::start().await;
    let database = postgres.database();
    let _node = Frontend::node(&database, &["--node-lease=2s"]).await;
    // A new connection for the lease hangs too.
    for sql in [
        "CREATE TABLE spared AS SELECT pid FROM pg_stat_activity WHERE query NOT LIKE 'WITH renewed%'",
        "CREATE FUNCTION hang() RETURNS TRIGGER LANGUAGE plpgsql AS 'BEGIN
            PERFORM pg_sleep(60) WHERE pg_backend_pid() NOT IN (SELECT pid FROM spared); RETURN NEW; END'",
        "CREATE TRIGGER hang BEFORE INSERT ON nodes FOR EACH ROW EXECUTE FUNCTION hang()",
    ] {
        database.run(sql).await;
    }
    renews_twice(&database).await;
    let hung = "SELECT query FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    assert!(database.texts(hung).await[0].starts_with("WITH renewed"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_query_that_is_never_answered_ends_in_503() {
    let database = Database::empty().await;
    let node = Frontend::node(&database, &[]).await;
    let mut holder = database.connect().await;
    let lock = sqlx::raw_sql("BEGIN; LOCK TABLE join_keys");
    lock.execute(&mut holder).await.unwrap();
    let listing = node.api().get("/api/join-keys").await;
    listing.error(503, "registry_unavailable");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_goes_on_when_a_newer_one_adds_columns() {
    let database = Database::empty().await;
    let node = Frontend::node(&database, &[]).await;
    let (api, instance) = (node.api(), node.api().create().await);
    // Enough for every connection of the pool to have prepared each query.
    let read = async || {
        for _ in 0..10 {
            instance.get().await.ok();
            for path in ["/api/agent", "/api/join-keys", "/api/ssh-keys"] {
                api.get(path).await.ok();
            }
        }
    };
    read().await;
    for table in ["instances", "join_keys", "ssh_keys", "launches"] {
        database
            .run(&format!("ALTER TABLE {table} ADD COLUMN newer TEXT"))
            .await;
    }
    read().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_nul_is_the_callers_fault() {
    let node = Frontend::node(&Database::empty().await, &[]).await;
    let listing = node.api().get("/api/agent").query("name", "a\0b").await;
    assert!(listing.error(400, "invalid_field").contains("NUL"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_wrong_url_is_refused_with_its_cause_and_without_its_password() {
    let url = Database::empty()
        .await
        .url
        .replace("towline@", "stranger:sesame@");
    let state = Folder::empty();
    let said = Frontend::program(&state)
        .args(&["--database-url", &url])
        .refusal()
        .await;
    assert!(
        said.contains("\"stranger\" does not exist") && !said.contains("sesame"),
        "{said}"
    );
}
