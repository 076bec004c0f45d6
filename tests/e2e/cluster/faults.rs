//! The fault suite's load on two instances, through a balancer, while nodes and the database fail.

use std::time::Instant;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use reqwest::Method;
use serde_json::json;
use towline_tests::workload::{Doors, Fact, Origin, Outcome, Plan, Way, Workload, check};
use towline_tests::{Cluster, Database, Executor, Folder, Instance, Postgres, until};

struct Sandbox {
    instance: Instance,
    executor: Executor,
    workload: Workload,
    _notes: Folder,
}

#[tokio::test]
#[ignore = "needs PostgreSQL and HAProxy"]
async fn the_promises_hold_when_a_node_dies_or_freezes_and_the_database_restarts() {
    let mut postgres = Postgres::start().await;
    let database = postgres.database();
    let origin = Origin::start().await;
    let flags = [
        &origin.flags()[..],
        &["--node-lease=2s", "--tunnel-timeout=3s"],
    ]
    .concat();
    let mut cluster = Cluster::start(database.clone(), &flags).await;
    let sandboxes = [
        Sandbox::start(&cluster, &origin, 1).await,
        Sandbox::start(&cluster, &origin, 2).await,
    ];
    let mut faults = Vec::new();

    settle(&cluster, &sandboxes, None).await;
    let victim = cluster.holder(&sandboxes[0].instance).await;
    faults.push(Instant::now());
    cluster.nodes[victim].process.kill().await;
    settle(&cluster, &sandboxes, Some(victim)).await;
    cluster.nodes[victim].start_again().await;

    let victim = cluster.holder(&sandboxes[0].instance).await;
    faults.push(Instant::now());
    cluster.nodes[victim].process.signal(SIGSTOP);
    until("the others forget it", async || {
        let known = database.texts("SELECT address FROM nodes").await;
        !known.contains(&cluster.nodes[victim].tunnel)
    })
    .await;
    for sandbox in &sandboxes {
        sandbox.answers_at(&cluster, Some(victim)).await;
    }
    cluster.nodes[victim].process.signal(SIGCONT);
    settle(&cluster, &sandboxes, None).await;

    faults.push(Instant::now());
    postgres.stop().await;
    settle(&cluster, &sandboxes, None).await;
    postgres.start_again().await;
    until("every node has a lease", async || {
        database.texts("SELECT address FROM nodes").await.len() == 3
    })
    .await;
    settle(&cluster, &sandboxes, None).await;

    for sandbox in sandboxes {
        let verdict = check(&sandbox.workload.finish().await, &faults, 1);
        assert!(verdict.violations.is_empty(), "{verdict}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and HAProxy"]
async fn a_rolling_restart_fails_no_request() {
    let origin = Origin::start().await;
    let flags = [&origin.flags()[..], &["--shutdown-delay=2s"]].concat();
    let mut cluster = Cluster::start(Database::empty().await, &flags).await;
    let sandboxes = [
        Sandbox::start(&cluster, &origin, 1).await,
        Sandbox::start(&cluster, &origin, 2).await,
    ];
    for (place, name) in ["a", "b", "c"].into_iter().enumerate() {
        settle(&cluster, &sandboxes, None).await;
        cluster.nodes[place].process.stop().await;
        cluster.nodes[place].start_again().await;
        cluster.balancer.logs(&format!("api/{name} is UP")).await;
    }
    settle(&cluster, &sandboxes, None).await;
    for sandbox in sandboxes {
        let history = sandbox.workload.finish().await;
        let verdict = check(&history, &[], 1);
        assert!(verdict.violations.is_empty(), "{verdict}");
        let failed = history
            .iter()
            .map(|event| &event.fact)
            .filter(|fact| match fact {
                // A node that stops does not wait for a `CONNECT`.
                Fact::Post {
                    way: Way::Connect, ..
                } => false,
                Fact::Shell { outcome, .. } | Fact::Post { outcome, .. } => {
                    *outcome != Outcome::Done
                }
                fact => matches!(fact, Fact::Failed(_)),
            });
        let failed: Vec<_> = failed.collect();
        assert!(failed.is_empty(), "{failed:?}");
    }
}

/// Waits until every node but `absent` reaches each sandbox, and the load has gone on for a while.
async fn settle(cluster: &Cluster, sandboxes: &[Sandbox], absent: Option<usize>) {
    for sandbox in sandboxes {
        sandbox.answers_at(cluster, absent).await;
    }
    let done = || sandboxes[0].workload.history().len();
    let enough = done() + 30;
    until("the load goes on", async || done() >= enough).await;
}

impl Sandbox {
    async fn start(cluster: &Cluster, origin: &Origin, seed: u64) -> Self {
        let (instance, notes) = (cluster.api.create().await, Folder::empty());
        let ledger = notes.write("ledger", "");
        let executor = Executor::join(&instance, &["--agent", &Workload::agent(&ledger)]).await;
        // Each agent has a ledger of its own, so the checker catches a turn that goes astray.
        let workload = Workload::start(Plan {
            seed,
            entrances: vec![instance.clone()],
            doors: Doors::open(&instance, origin).await,
            directory: executor.workspace.path("load"),
            ledger,
            careless_writer: false,
        });
        Self {
            instance,
            executor,
            workload,
            _notes: notes,
        }
    }

    async fn answers_at(&self, cluster: &Cluster, absent: Option<usize>) {
        for place in (0..cluster.nodes.len()).filter(|&place| Some(place) != absent) {
            let instance = cluster.nodes[place].api().instance(&self.instance.id);
            until("the node reaches the instance", async || {
                let pwd = instance
                    .call(Method::POST, "/exec")
                    .json(json!({"command": "pwd"}))
                    .await;
                if pwd.status == 200 {
                    assert_eq!(
                        pwd.ok()["stdout"],
                        format!("{}\n", self.executor.workspace.root())
                    );
                }
                pwd.status == 200
            })
            .await;
        }
    }
}
